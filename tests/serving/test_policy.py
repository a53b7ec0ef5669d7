"""The server and the terminal with an answer policy."""

import io
import sys

import openai
import pytest

from ra2fd_jax import Responder
from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.data.records import Prediction
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.responder_loader import ResponderLoader
from ra2fd_jax.serving import limits
from ra2fd_jax.serving.engine import CompletionRequest, InferenceEngine
from ra2fd_jax.serving.terminal import run_chat
from tests.inference.policy_exports import PARKING, PAYMENT, WIFI, build_policy, write_export
from tests.serving.servers import make_messages, record_compilations, record_requests, run_server

PAYMENT_MESSAGES = make_messages(PAYMENT.question)


@pytest.fixture(scope="module")
def lookup_engine(tiny_encoder, tmp_path_factory):
    directory = write_export(tmp_path_factory.mktemp("lookup"), build_policy(tiny_encoder()))
    responder = ResponderLoader(str(directory), "float32").load_chat_responder()
    return InferenceEngine(responder, max_prompt_tokens=16, max_new_tokens=4)


@pytest.fixture(scope="module")
def client(lookup_engine):
    with run_server(lambda: lookup_engine) as client:
        yield client


def complete_histories(engine, histories):
    completions = dict(engine.generate_completions([*map(CompletionRequest, histories)]))
    return [completions[index] for index in range(len(histories))]


def test_the_response_has_the_entry_its_url_and_the_outcome(client):
    completion = client.create_completion()
    assert (completion.outcome, completion.snippet["url"]) == ("stored", PARKING.url)
    assert completion.snippets == [completion.snippet]
    usage = completion.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (4, 4, 8)


def test_a_long_answer_is_returned_and_streamed_as_typed(client):
    (choice,) = client.create_completion(PAYMENT_MESSAGES).choices
    assert (choice.message.content, choice.finish_reason) == (PAYMENT.answer, "stop")
    *chunks, last_chunk = client.create_completion(PAYMENT_MESSAGES, stream=True)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == PAYMENT.answer
    assert (last_chunk.outcome, last_chunk.snippet["id"]) == ("stored", PAYMENT.id)


@pytest.mark.parametrize(
    ("fields", "expected_reply", "expected_reason"),
    [
        ({"max_tokens": 1}, "Follow", "length"),
        ({"max_tokens": 3}, "Follow These Steps", "length"),
        ({"max_tokens": 7}, "Follow These Steps:\n\n1.\tPay", "length"),
        ({"max_tokens": 10**6}, PAYMENT.answer, "stop"),
        ({"stop": "\n"}, "Follow These Steps:", "stop"),
        ({"max_tokens": 3, "stop": [" These"]}, "Follow", "stop"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_clients_limits_truncate_a_stored_answer(client, fields, expected_reply, expected_reason):
    completion = client.create_completion(PAYMENT_MESSAGES, **fields)
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == (expected_reply, expected_reason)
    assert completion.usage.completion_tokens <= fields.get("max_tokens", 10**6)


def test_a_long_answer_stays_in_the_history(client, lookup_engine, monkeypatch):
    assert len(PAYMENT.answer) > limits.MAX_UTTERANCE_CHARACTERS
    requests = record_requests(lookup_engine, monkeypatch)
    history = PAYMENT.question, PAYMENT.answer, WIFI.question
    completion = client.create_completion(make_messages(*history))
    assert completion.choices[0].message.content == WIFI.answer
    assert requests[0].history == history


def test_only_the_character_limit_rejects_a_message(client):
    assert client.create_completion(make_messages("wifi " * 1500)).outcome
    with pytest.raises(openai.BadRequestError, match="the limit is 8,000"):
        client.create_completion(make_messages("wifi " * 1700))


def test_decoding_options_are_validated_without_a_model(tiny_encoder):
    with pytest.raises(InputError, match="num_beams must be"):
        InferenceEngine(Responder.from_policy(build_policy(tiny_encoder())), num_beams=0)


def test_the_students_limits_never_truncate_an_answer_and_nothing_compiles_after_warm_up(
    student, tiny_encoder, caplog
):
    responder = student.replace(policy=build_policy(tiny_encoder(), uses_student=True))
    engine = InferenceEngine(responder, 16, batch_size=1, num_beams=1, max_new_tokens=4)
    engine.warm_up()
    overlong_question = PARKING.question + "?" * 50
    engine.validate_request(CompletionRequest((overlong_question,)))
    with record_compilations(caplog) as compiled_functions:
        histories = [(PARKING.question,), (overlong_question,), (PAYMENT.question,)]
        completions = complete_histories(engine, histories)
        for request_count, word_count in (1, 300), (2, 40), (5, 9), (32, 9), (32, 40), (32, 100):
            histories = [("wifi " * word_count + f"{index}?",) for index in range(request_count)]
            complete_histories(engine, histories)
    assert compiled_functions == []
    assert [(item.prediction.reply, item.is_truncated) for item in completions] == [
        (snippet.answer, False) for snippet in (PARKING, PARKING, PAYMENT)
    ]
    assert {item.prediction.outcome for item in completions} == {"stored"}


def test_the_terminal_keeps_line_breaks_and_prints_the_source(lookup_engine, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{PAYMENT.question}\n{PARKING.question}"))
    run_chat(lookup_engine)
    assert capsys.readouterr().out == (
        f"{PAYMENT.answer}\n  [payment] How do I pay? (stored)\n"
        "Parking is free.\n  [parking] Is there parking? https://example.com/p (stored)\n"
    )


def test_a_reply_without_an_entry_has_only_an_outcome(client, lookup_engine, monkeypatch, capsys):
    refusal = Prediction("No.", retrieved=(), outcome="declined")
    monkeypatch.setattr(AnswerPolicy, "answer", lambda *_: [refusal])
    assert client.create_completion().model_extra == {"snippets": [], "outcome": "declined"}
    monkeypatch.setattr(sys, "stdin", io.StringIO("Is there a pool?"))
    run_chat(lookup_engine)
    assert capsys.readouterr().out == "No.\n  (declined)\n"

"""Tool fields, token limits and long prompts, as the official OpenAI client sends them."""

import openai
import pytest

from ra2fd_jax import Responder, Retriever
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.serving import limits
from ra2fd_jax.serving.engine import CompletionRequest, InferenceEngine
from ra2fd_jax.storage.files import write_json_lines
from tests.serving.servers import PARKING_MESSAGES, load_student_engine, make_messages, run_server

EXPECTED_REPLY = "Parking is free."
FUNCTION = {"name": "get_time", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"name": "get_time", "arguments": "{}"}
TOOL_EXCHANGE = [
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "call_1", "type": "function", "function": CALL}],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": "12:00"},
]
FUNCTION_EXCHANGE = [
    {"role": "assistant", "content": "One moment.", "function_call": CALL},
    {"role": "function", "name": "get_time", "content": {"hour": 12}},
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
with_and_without_stream = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def client(finished_run):
    with run_server(lambda: load_student_engine(finished_run.directory)) as client:
        yield client


@pytest.fixture
def histories(finished_run, monkeypatch):
    """Records each history that reaches the model."""
    engine, recorded = load_student_engine(finished_run.directory), []
    generate_completions = engine.generate_completions

    def record_and_generate(requests):
        recorded.extend(request.history for request in requests)
        return generate_completions(requests)

    monkeypatch.setattr(engine, "generate_completions", record_and_generate)
    return recorded


def make_allowed_tools(mode):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": TOOLS}}


def get_reply(client, messages=PARKING_MESSAGES, stream=False, **fields):
    """Returns (content, finish_reason)."""
    response = client.create_completion(messages, stream=stream, **fields)
    if not stream:
        (choice,) = response.choices
        assert choice.message.tool_calls is None
        return choice.message.content, choice.finish_reason
    choices = [chunk.choices[0] for chunk in response]
    return "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason


def assert_context_length_exceeded(client, messages, stream, match):
    with pytest.raises(openai.BadRequestError, match=match) as raised:
        client.create_completion(messages, stream=stream)
    error = raised.value
    assert (error.code, error.param) == ("context_length_exceeded", "messages")
    assert error.type == "invalid_request_error"
    assert error.body["message"].startswith("This model's maximum context length is")


@with_and_without_stream
@pytest.mark.parametrize(
    "fields",
    [
        {"tools": TOOLS},
        {"tools": TOOLS, "tool_choice": "auto", "parallel_tool_calls": True},
        {"tools": TOOLS, "tool_choice": "none", "parallel_tool_calls": False},
        {"tools": TOOLS, "tool_choice": make_allowed_tools("auto")},
        {"tools": TOOLS, "tool_choice": {"type": "auto"}},
        {"tools": None, "tool_choice": None, "stop": None, "n": None, "stream_options": None},
        {"functions": [FUNCTION]},
        {"functions": [FUNCTION], "function_call": "auto"},
        {"logit_bias": {}, "logprobs": False, "response_format": {"type": "text"}, "stop": []},
        {"logit_bias": [], "response_format": {}, "modalities": [], "stop": ""},
        {"user": "u", "metadata": {"a": "b"}, "store": False, "reasoning_effort": "low"},
        {"extra_body": {"chat_id": "1", "top_k": 40, "chat_template_kwargs": {}}},
        {"max_tokens": -1},
        {"max_tokens": -2},
        {"max_tokens": 0},
        {"max_tokens": None},
        {"max_tokens": 10**12},
        {"max_tokens": 4096.0},
        {"max_tokens": "4096"},
        {"max_completion_tokens": -1},
    ],
)
def test_optional_fields_get_the_complete_plain_reply(client, fields, stream):
    assert get_reply(client, stream=stream, **fields) == (EXPECTED_REPLY, "stop")


def test_positive_token_limit_applies_when_the_other_is_unlimited(client):
    for max_tokens, max_completion_tokens in (1, -1), (-1, 1):
        completion = client.create_completion(
            max_tokens=max_tokens, max_completion_tokens=max_completion_tokens
        )
        assert completion.usage.completion_tokens == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tool_choice", "required"),
        ("tool_choice", {"type": "function", "function": {"name": "get_time"}}),
        ("tool_choice", make_allowed_tools("required")),
        ("function_call", {"name": "get_time"}),
    ],
)
def test_forced_tool_call_is_rejected(client, histories, name, value):
    with pytest.raises(openai.UnprocessableEntityError, match=f"{name} forces a tool call"):
        client.create_completion(tools=TOOLS, **{name: value})
    assert histories == []


@pytest.mark.parametrize("exchange", [TOOL_EXCHANGE, FUNCTION_EXCHANGE])
def test_trailing_tool_result_gets_the_reply_to_the_last_user_message(client, exchange):
    assert get_reply(client, [*PARKING_MESSAGES, *exchange], tools=TOOLS) == (
        EXPECTED_REPLY,
        "stop",
    )


def test_earlier_tool_calls_and_non_text_parts_are_ignored(client, histories):
    question = {"role": "user", "name": "ann", "content": [{"type": "text", "text": "Hi."}, IMAGE]}
    parts = [{"type": "refusal", "refusal": "No."}, {"type": "text", "text": "Noon."}]
    answer = {"role": "assistant", "content": parts, "tool_calls": [], "reasoning_content": "Hm."}
    client.create_completion(
        [question, *TOOL_EXCHANGE, *FUNCTION_EXCHANGE, answer, *PARKING_MESSAGES], tools=TOOLS
    )
    assert histories == [("Hi.", "One moment. Noon.", "Is there parking?")]


@with_and_without_stream
@pytest.mark.parametrize(
    ("text", "match"),
    [
        ("a" * 8001, "has 8,001 characters; the limit is 8,000"),
        ("a" * 1_000_000, "has 1,000,000 characters"),
        ("wifi " * 200, "reads at most 48"),
    ],
    ids=["characters", "megabyte", "tokens"],
)
def test_long_last_message_exceeds_the_context_length(client, histories, text, match, stream):
    assert_context_length_exceeded(client, make_messages("Hi.", "Hello.", text), stream, match)
    assert histories == []


def test_body_over_the_size_limit_has_the_context_length_code(client):
    with pytest.raises(openai.APIStatusError) as raised:
        client.create_completion(make_messages("a" * limits.MAX_BODY_BYTES))
    assert (raised.value.status_code, raised.value.code) == (413, "context_length_exceeded")


@pytest.mark.parametrize(
    ("prompt", "match"),
    [
        (Prompt(uses_knowledge=True), "the knowledge and last utterance take"),
        (PassagePrompt("reply"), "the title and the first span take"),
    ],
    ids=["teacher", "sarcat"],
)
def test_no_token_budget_for_knowledge_exceeds_the_context_length(
    tiny_model, tmp_path, prompt, match
):
    knowledge_path = tmp_path / "knowledge.jsonl"
    write_json_lines(knowledge_path, [{"question": "Is there wifi?", "answer": "zq " * 500}])
    model_spec = ModelSpec.load(tiny_model("bart")).with_markers()
    model_spec = model_spec.with_generation_config(prompt, max_new_tokens=4)
    retriever = Retriever.load(knowledge_path, "float32", method="bm25")
    params = pretrained.load_params(model_spec.checkpoint_config)
    engine = InferenceEngine(
        Responder(model_spec, params, "float32", None, retriever), 32, 1, num_beams=1
    )
    engine.validate_request(CompletionRequest(("Is there wifi?",)))  # The utterance alone fits.
    with run_server(lambda: engine) as client:
        for stream in False, True:
            assert_context_length_exceeded(client, make_messages("Is there wifi?"), stream, match)


@pytest.mark.parametrize(
    "earlier_messages",
    [
        make_messages("Hi.", "a" * 8001),
        make_messages("Hi.", "Hello.", "a" * 1_000_000),
        make_messages("a" * 8001, ""),
        make_messages("wifi " * 200),
        make_messages([IMAGE]),
        [{"role": "system", "content": "Be brief. " * 100_000}],
    ],
    ids=["assistant", "rejected", "empty_reply", "rejected_tokens", "image", "system"],
)
def test_unreadable_earlier_message_does_not_fail_the_next_turn(
    client, histories, earlier_messages
):
    assert get_reply(client, [*earlier_messages, *PARKING_MESSAGES]) == (EXPECTED_REPLY, "stop")
    assert histories == [("Is there parking?",)]


def test_messages_after_a_long_one_are_kept(client, histories):
    client.create_completion(
        make_messages("Hi.", "Hello.", "a" * 8001, "Too long.", "Is there parking?")
    )
    assert histories == [("Too long.", "Is there parking?")]


def test_long_conversation_keeps_its_newest_messages(client, histories):
    texts = [f"Message {index}." for index in range(501)]
    client.create_completion(make_messages(*texts))
    assert histories == [tuple(texts[-200:])]

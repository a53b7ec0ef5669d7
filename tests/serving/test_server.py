"""The HTTP server end to end, on a loopback port."""

import contextlib
import dataclasses
import json
import re
import socket
import subprocess
import sys
import threading

import openai
import pytest

from ra2fd_jax import Responder, Retriever
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.responder_loader import ResponderLoader
from ra2fd_jax.serving import access, limits
from ra2fd_jax.serving.engine import CompletionRequest, InferenceEngine
from tests.pipeline.tiny_run import FAQ, LAUNCH_DIRECTORY
from tests.serving.servers import (
    COMPLETIONS_PATH,
    JSON_HEADERS,
    PARKING_MESSAGES,
    SMALL_ENGINE_OPTIONS,
    Client,
    make_messages,
    read_reply,
    read_response,
    record_compilations,
    record_requests,
    run_server,
    wait_until,
)


@dataclasses.dataclass
class BlockedEngine:
    batches: list[list[str]] = dataclasses.field(default_factory=list)  # Of last utterances.
    released: threading.Event = dataclasses.field(default_factory=threading.Event)


def count_completions(engine, histories):
    return len(dict(engine.generate_completions(list(map(CompletionRequest, histories)))))


@pytest.fixture(scope="module")
def client(engine):
    with run_server(lambda: engine) as client:
        yield client


@pytest.fixture
def blocked_engine(engine, monkeypatch):
    """Makes `engine` record each batch, block until released, and raise on "Crash"."""
    blocked, generate_completions = BlockedEngine(), engine.generate_completions

    def generate_when_released(requests):
        utterances = [request.history[-1] for request in requests]
        blocked.batches.append(utterances)
        blocked.released.wait(60)
        for utterance in utterances:
            if utterance.startswith("Crash"):
                raise RuntimeError(utterance)
        return generate_completions(requests)

    monkeypatch.setattr(engine, "generate_completions", generate_when_released)
    yield blocked
    blocked.released.set()


def test_openai_client_gets_the_reply_with_and_without_streaming(client, student):
    assert [model.id for model in client.make_openai_client().models.list()] == ["ra2fd"]
    completion = client.create_completion(temperature=0.7, n=1, tools=[], user="someone")
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Parking is free.", "stop")
    tokenizer = student.model_spec.tokenizer
    prompt_tokens = len(tokenizer.encode(["User: Is there parking?"])[0])
    completion_tokens = len(tokenizer.tokenize_phrase("Parking is free."))
    expected_usage = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }
    assert completion.usage.to_dict() == expected_usage

    stream = client.create_completion(stream=True, stream_options={"include_usage": True})
    *chunks, usage_chunk = stream
    deltas = [chunk.choices[0].delta.content for chunk in chunks]
    assert deltas == ["", "Parking", " is", " free.", None]
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert usage_chunk.usage.to_dict() == expected_usage


def test_messages_become_an_alternating_history(client, engine, monkeypatch):
    requests = record_requests(engine, monkeypatch)
    parts = [{"type": "text", "text": text} for text in ("Is", "there")]
    system, developer = ({"role": role, "content": "Shout."} for role in ("system", "developer"))
    dialogue = [*make_messages("Hi.", "Hello.", parts), *make_messages("wifi?")]
    client.create_completion([system, *dialogue, developer])
    assert requests == [CompletionRequest(("Hi.", "Hello.", "Is there wifi?"))]


def test_no_request_triggers_compilation_after_warm_up(client, engine, student, caplog):
    token_limit = len(student.model_spec.tokenizer.tokenize_phrase("Parking is"))
    with record_compilations(caplog) as compiled_functions:
        for field in "max_tokens", "max_completion_tokens":
            (choice,) = client.create_completion(**{field: token_limit}).choices
            assert (choice.message.content, choice.finish_reason) == ("Parking is", "length")
        (choice,) = client.create_completion(stop=[".", " free"]).choices
        assert (choice.message.content, choice.finish_reason) == ("Parking is", "stop")
        long_dialogue = make_messages(*["Is there wifi?"] * 99)
        assert 90 < client.create_completion(long_dialogue).usage.prompt_tokens <= 100
        for request_count in 2, 5:
            histories = [("Hi.",) * (8 * index + 1) for index in range(request_count)]
            assert count_completions(engine, histories) == request_count
    assert compiled_functions == []


def test_reaching_max_new_tokens_counts_as_truncation(student, caplog):
    with record_compilations(caplog) as compiled_functions:
        engine = InferenceEngine(student, num_beams=1, max_new_tokens=4)
        request = CompletionRequest(("Is there parking?",))
        ((_, completion),) = engine.generate_completions([request])
    # BART forces the other two tokens, BOS and EOS.
    assert (completion.is_truncated, completion.completion_tokens) == (True, 2)
    # Shows that `record_compilations` detects a compilation.
    assert any("_generate" in name for name in compiled_functions)


def test_prompt_limit_does_not_modify_the_responder(student):
    InferenceEngine(student, max_prompt_tokens=32)
    assert student.model_spec.max_prompt_tokens == student.model_spec.max_length


def test_teacher_returns_its_snippet_and_warms_up_its_encoders(
    finished_run, teacher_directory, tiny_encoder, caplog
):
    retriever = Retriever.load(
        finished_run.data_directory / "knowledge.jsonl",
        "float32",
        bi_encoder=tiny_encoder(),
        cross_encoder=tiny_encoder(labels=("fit",)),
        bm25_weight=100,  # The encoders are random, so BM25 must decide.
        rerank_weight=0,
    )
    teacher = Responder.load(teacher_directory, "float32", retriever=retriever)
    engine = InferenceEngine(teacher, **SMALL_ENGINE_OPTIONS)
    with run_server(lambda: engine) as client, record_compilations(caplog) as compiled_functions:
        completion = client.create_completion()
        assert completion.choices[0].message.content == "Parking is free."
        assert completion.snippet["answer"] == "Parking is free."
        assert list(client.create_completion(stream=True))[-1].snippet["id"] == "2"
        for request_count, utterance_count in (1, 99), (2, 9), (4, 3), (4, 99):
            histories = [
                (f"Is there wifi in room {index}?",) * utterance_count
                for index in range(request_count)
            ]
            assert count_completions(engine, histories) == request_count
    assert compiled_functions == []


def test_missing_knowledge_is_reported_before_the_weights_are_read(teacher_directory, monkeypatch):
    monkeypatch.setattr(ResponderLoader, "load_responder", None)
    with pytest.raises(InputError, match="Pass --knowledge"):
        ResponderLoader(teacher_directory, retriever="bm25").load_chat_responder()


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"n": 2}, "n is not supported"),
        ({"response_format": {"type": "json_object"}}, "response_format is not supported"),
        ({"max_tokens": True}, "max_tokens: "),
        ({"messages": make_messages([{"type": "image_url"}])}, "part of type 'image_url'"),
        ({"messages": [{"role": "robot", "content": "1"}]}, "messages.0.role: "),
        ({"messages": []}, "must be the user's"),
        ({"messages": make_messages("Hi.", "")}, "must be the user's"),
        ({"messages": make_messages(" ")}, "not blank"),
        ({"messages": make_messages("\ud800")}, "Invalid JSON"),
    ],
)
def test_invalid_request_is_rejected_without_queueing(
    client, blocked_engine, fields, expected_message
):
    request_body = json.dumps({"messages": PARKING_MESSAGES} | fields)
    status, body = client.fetch_json(COMPLETIONS_PATH, request_body)
    assert (status, body["error"]["type"]) == (422, "invalid_request_error")
    assert expected_message in body["error"]["message"]
    assert blocked_engine.batches == []


def test_oversized_or_stalled_body_is_rejected_before_it_ends(client, monkeypatch):
    def send_partial_body(header, value, data):
        connection = client.send_request(COMPLETIONS_PATH, b"", JSON_HEADERS | {header: value})
        connection.send(data)
        with contextlib.closing(connection):
            return read_response(connection)[0]

    size = limits.MAX_BODY_BYTES + 1
    assert send_partial_body("Content-Length", str(size), b"{") == 413
    chunk = b"%x\r\n%s\r\n" % (size, b" " * size)
    assert send_partial_body("Transfer-Encoding", "chunked", chunk) == 413
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.01)
    assert send_partial_body("Content-Length", "9", b"{") == 408


def test_queue_is_batched_bounded_and_drops_disconnected_clients(engine, blocked_engine):
    with run_server(lambda: engine, max_queue_size=5) as client:
        running = client.start_completion("Is there wifi?")
        wait_until(lambda: blocked_engine.batches)
        abandoned = client.start_completion("Never mind.")
        queued = list(map(client.start_completion, FAQ))
        wait_until(lambda: client.get_queue_size() == 5)
        with pytest.raises(openai.RateLimitError) as raised:
            client.create_completion()
        assert raised.value.response.headers["retry-after"] == "1"
        abandoned.close()
        wait_until(lambda: client.get_queue_size() == 4)
        blocked_engine.released.set()
        replies = list(map(read_reply, [running, *queued]))
        assert replies == ["Wifi costs 5 dollars.", *FAQ.values()]
    assert list(map(sorted, blocked_engine.batches)) == [["Is there wifi?"], sorted(FAQ)]


def test_failure_affects_one_request_and_logs_no_dialogue(client, blocked_engine, caplog):
    running = client.start_completion("Is there wifi?")
    wait_until(lambda: blocked_engine.batches)
    failing = client.start_completion("Crash, my secret")
    valid = client.start_completion("Is there parking?")
    wait_until(lambda: client.get_queue_size() == 2)
    blocked_engine.released.set()
    assert (read_reply(running), read_reply(valid)) == ("Wifi costs 5 dollars.", "Parking is free.")
    status, body = read_response(failing)
    assert (status, body["error"]["type"]) == (500, "server_error")
    assert "failed with RuntimeError" in caplog.text
    assert "secret" not in caplog.text + str(body)


def test_server_is_unavailable_until_the_engine_is_loaded(engine):
    loaded = threading.Event()
    with run_server(lambda: loaded.wait(60) and engine, wait_for_ready=False) as client:
        statuses = client.fetch_json("/health")[0], read_response(client.start_completion("Hi."))[0]
        loaded.set()
        assert statuses == (503, 503)
        wait_until(lambda: client.fetch_json("/health") == (200, {"status": "ready", "waiting": 0}))


def test_cross_site_requests_are_rejected_without_an_api_key(client):
    body, host = json.dumps({"messages": PARKING_MESSAGES}), f"localhost:{client.port}"
    for headers, expected_status in [
        ({"Host": host, "Origin": f"http://{host}"}, 200),
        ({"Host": "[::1]:80"}, 200),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ]:
        status, _ = client.fetch_json(COMPLETIONS_PATH, body, JSON_HEADERS | headers)
        assert status == expected_status
    assert client.fetch_json("/v1/embeddings")[1]["error"]["message"] == "Not Found"


def test_api_key_protects_the_api_but_not_the_chat_page(engine):
    with run_server(lambda: engine, api_key="sesame") as client:
        with pytest.raises(openai.AuthenticationError) as raised:
            client.create_completion()
        assert raised.value.code == "invalid_api_key"
        assert client.fetch_json("/v1/models", headers={"Authorization": "Bearer é"})[0] == 401
        assert client.make_openai_client("sesame").models.retrieve("ra2fd").id == "ra2fd"
        assert client.fetch_json("/health", headers={"Host": "bot.example"})[0] == 200
        page = client.send_request("/").getresponse()
        assert "default-src 'none'; script-src 'sha256-" in page.headers["Content-Security-Policy"]
        assert b"innerHTML" not in page.read()


def test_port_in_use_is_reported():
    with (
        access.open_listener("127.0.0.1", 0, "") as listener,
        pytest.raises(InputError, match="in use"),
    ):
        access.open_listener("127.0.0.1", listener.getsockname()[1], "")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "bot.example"])
def test_non_loopback_host_requires_an_api_key(host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", None)  # The test must never bind.
    with pytest.raises(InputError, match="needs an API key"):
        access.open_listener(host, 0, "")


def test_api_key_file_overrides_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("RA2FD_API_KEY", "first")
    (key_path := tmp_path / "key").write_text("second\n")
    assert (access.read_api_key(None), access.read_api_key(key_path)) == ("first", "second")
    key_path.write_text("\n")
    with pytest.raises(InputError, match="must hold one key"):
        access.read_api_key(key_path)


def test_serve_command_completes_a_request_in_flight_on_sigterm(finished_run, monkeypatch):
    monkeypatch.delenv("RA2FD_API_KEY", raising=False)
    command = [
        *(sys.executable, LAUNCH_DIRECTORY / "serve.py"),
        f"--model={finished_run.directory / 'export'}",
        *("--port=0", "--batch_size=1", "--max_prompt_tokens=32", "--num_beams=1"),
        "--cors_origins=http://localhost:3000,https://Shop.example/",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            ready_line = next(line for line in process.stdout if line.startswith("Ready at"))
            client = Client(int(re.search(r":(\d+)", ready_line)[1]))
            idle_connection = client.send_request("/health")
            assert read_response(idle_connection)[0] == 200
            origin_header = {"Origin": "https://shop.example"}
            assert client.fetch_json("/v1/models", headers=origin_header)[0] == 200
            body = json.dumps({"messages": PARKING_MESSAGES}).encode()
            headers = JSON_HEADERS | {"Content-Length": str(len(body)), "Expect": "100-continue"}
            connection = client.send_request(COMPLETIONS_PATH, b"", headers)
            connection.sock.recv(1, socket.MSG_PEEK)  # The server has started on the request.
            process.terminate()
            assert idle_connection.sock.recv(1) == b""  # The server has started to shut down.
            connection.send(body)
            assert read_reply(connection) == "Parking is free."
            assert process.wait(60) == 0
            assert "parking" not in process.stdout.read().lower()
        finally:
            process.kill()

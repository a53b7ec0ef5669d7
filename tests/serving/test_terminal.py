"""The chat loop with piped input."""

import io
import sys

from ra2fd_jax.data.records import Prediction
from ra2fd_jax.inference.responder_loader import ResponderLoader
from ra2fd_jax.serving.engine import Completion, InferenceEngine
from ra2fd_jax.serving.terminal import run_chat
from tests.serving.servers import SMALL_ENGINE_OPTIONS, record_requests


def test_chat_keeps_the_history_and_continues_after_an_invalid_turn(engine, monkeypatch, capsys):
    requests = record_requests(engine, monkeypatch)
    lines = "Is there wifi?", "", "wifi " * 200, "Hi.", "/what", "/reset", "Is there parking?"
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join([*lines, "/quit", "Unread."])))
    run_chat(engine)
    captured = capsys.readouterr()
    assert captured.out.splitlines()[::2] == ["Wifi costs 5 dollars.", "Parking is free."]
    assert [request.history for request in requests[2:]] == [
        ("Is there wifi?", "Wifi costs 5 dollars.", "Hi."),
        ("Is there parking?",),
    ]
    assert "100. That turn was discarded." in captured.err


def test_chat_prints_the_snippet(finished_run, teacher_directory, monkeypatch, capsys):
    knowledge = str(finished_run.data_directory / "knowledge.jsonl")
    loader = ResponderLoader(teacher_directory, "float32", knowledge=knowledge, retriever="bm25")
    monkeypatch.setattr(sys, "stdin", io.StringIO("Is there parking?"))
    run_chat(InferenceEngine(loader.load_chat_responder(), **SMALL_ENGINE_OPTIONS))
    assert capsys.readouterr().out == "Parking is free.\n  [2] Parking is free.\n"


def test_chat_replaces_control_characters(engine, monkeypatch, capsys):
    completion = Completion(Prediction("\x1b[2Ja\rb\x9bc"), 1, 1, False)
    monkeypatch.setattr(engine, "generate_completions", lambda _: [(0, completion)])
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi."))
    run_chat(engine)
    assert capsys.readouterr().out == " [2Ja b c\n"

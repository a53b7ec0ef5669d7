"""The dry run on a user's files, reply linking, and the tutorial's commands."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ra2fd_jax import InputError, Turn, load_config
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.pipeline.finetuning.tokenization import count_repeats
from ra2fd_jax.pipeline.runner import dry_run
from ra2fd_jax.retrieval import linking
from ra2fd_jax.storage.files import write_json_lines
from tests.pipeline.tiny_run import (
    LAUNCH_DIRECTORY,
    TINY_OVERRIDES,
    format_override_flags,
    read_rows,
)

PROJECT_DIRECTORY = LAUNCH_DIRECTORY.parent


@pytest.fixture
def config(tiny_model, tiny_encoder, tmp_path):
    faq = "Our FAQ\r\n\r\nQUESTION;Answer\r\nRoom code?;007\r\nOpen when?;{From} 9\r\nTotal;\r\n"
    (tmp_path / "faq.csv").write_bytes(faq.encode("utf-8-sig"))
    turns = [
        {"history": [f"Code {number}?"], "response": "It is 007.", "knowledge_id": 1}
        for number in range(9)
    ]
    long_history = ["word " * 300, "Yes.", "Open?"]
    turns.append({"history": long_history, "response": "a " * 200, "knowledge_id": 2})
    write_json_lines(tmp_path / "chats.jsonl", turns)
    overrides = {
        "model.name": tiny_model("t5"),
        "retrieval.methods": "bm25",
        "bi_encoder.name": tiny_encoder(),
        "compose.writer": "",
        "data.allow_altered_text": True,  # The tokenizer has no braces.
        "data.knowledge": tmp_path / "faq.csv",
        "data.dialogues": tmp_path / "chats.jsonl",
    }
    return load_config("own_data", overrides=overrides)


def test_a_dry_run_reports_the_data_and_its_truncation_and_creates_no_run(config, tmp_path):
    run_directory, records_path = tmp_path / "run", tmp_path / "records.jsonl"
    summary = dry_run(config, run_directory, records_path=records_path)
    for expected in (
        "Knowledge: 2 snippets",
        "Turns: 8 train, 1 validation, 1 test.",
        "faq.csv, line 6",
        "1 turns lose their oldest utterances",
        "1 replies and answers are truncated to 128 tokens",
        "2 turns and snippets have characters that it cannot encode: { }",
        "Time on",
        "Memory: about",
    ):
        assert expected in summary
    assert {path.name for path in tmp_path.iterdir()} == {"faq.csv", "chats.jsonl", "records.jsonl"}
    snippet, _, *turns = read_rows(records_path)
    assert snippet == {"kind": "snippet", "id": "1", "question": "Room code?", "answer": "007"}
    assert sorted(turn["knowledge"] for turn in turns) == ["007"] * 9 + ["{From} 9"]
    with pytest.raises(InputError, match="already exists"):
        dry_run(config, run_directory, records_path=records_path)
    with pytest.raises(InputError, match="is the data itself"):
        dry_run(config, run_directory, records_path=tmp_path / "chats.jsonl", overwrite=True)


def test_oversized_texts_are_skipped_or_truncated_without_an_error(config, tmp_path):
    with (tmp_path / "faq.csv").open("a") as file:
        file.write(f"Terms?;{'word ' * 5000}\n")
    with (tmp_path / "chats.jsonl").open("a") as file:
        for history in ["word " * 5000], ["log " * 30000, "I see.", "Open?"]:
            print(json.dumps({"history": history, "response": "No.", "knowledge_id": 1}), file=file)
    summary = dry_run(config.with_overrides({"label.decode.max_new_tokens": 60}), tmp_path / "run")
    assert re.search(r"Left out 1 of .* over 4,032 tokens together.*line 11", summary)
    assert re.search(r"Left out 1 of .* 100,000 characters .*line 12", summary)
    assert "1 replies and answers are truncated to 60 tokens (label.decode.max_new" in summary
    assert "1 answers exceed 60 tokens (label.decode.max_new_tokens), so the" in summary


def test_a_dry_run_raises_the_errors_of_a_real_run(config, tmp_path):
    with pytest.raises(InputError, match="trained without LoRA"):
        dry_run(config.with_overrides({"export.format": "peft"}), tmp_path / "run")


def test_a_small_data_set_is_repeated_to_reach_min_steps():
    assert [count_repeats(count, 16, 3, 150) for count in (40, 799, 800, 5000)] == [20, 2, 1, 1]
    assert count_repeats(40, 16, 3, 0) == 1


@pytest.mark.download
def test_replies_are_linked_to_their_snippets_and_weak_links_are_rejected():
    corpus, config = load_corpus("demo"), load_config("own_data")
    rejected_cases = [
        ("Book me a taxi for noon.", "Done, it is a blue car.", linking.NO_SIMILAR_SNIPPET),
        (
            "Are pets allowed at the Harbor Lodge?",
            "Yes, pets are allowed.",
            linking.CONTRADICTS_SNIPPET,
        ),
        ("Thanks!", "Anything else?", linking.NO_SIMILAR_SNIPPET),
        ("Where do I park at the Maple Inn?", "Please hold on.", linking.NO_ANSWER),
        ("Are pets allowed at the Clock Museum?", "Let me check that for you.", linking.NO_ANSWER),
    ]
    rejected_turns = [Turn((question,), response=reply) for question, reply, _ in rejected_cases]
    polite_reply = "Thanks for asking, free parking is available in the yard."
    polite_turn = Turn(("Can I park at the Maple Inn?",), response=polite_reply)
    *matches, polite_match = linking.link_replies(
        [*corpus.validation, *rejected_turns, polite_turn],
        corpus.knowledge_base,
        config.bi_encoder.name,
        config.data.link_threshold,
    )
    assert matches[-len(rejected_cases) :] == [reason for *_, reason in rejected_cases]
    assert polite_match.answer.startswith("Free parking")
    pairs = zip(matches, corpus.validation, strict=False)
    links = [(match, turn) for match, turn in pairs if not isinstance(match, str)]
    assert len(links) >= 18
    assert all(snippet.answer == turn.knowledge for snippet, turn in links)


def read_tutorial_commands(port):
    tutorial = (PROJECT_DIRECTORY / "docs/tutorial.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", tutorial, re.DOTALL))
    return map(shlex.split, script.replace("\\\n", "").replace("8000", str(port)).splitlines())


@pytest.mark.download
def test_the_tutorials_commands(tiny_model, tmp_path):
    """Runs them as written, except for the size of the student and the port."""
    (tmp_path / "examples").symlink_to(PROJECT_DIRECTORY / "examples")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    install, dry_train, train, chat, serve, curl, train_student = read_tutorial_commands(port)
    assert install[:2] == ["pip", "install"]
    overrides = {
        "model.name": tiny_model("bart", weight_std=0.05),
        "data.limit": 8,
        "train.epochs": 1,
        "train.min_steps": 0,
        "teacher.min_steps": 20,
        "student.alpha": 0,
        "student.epochs": 1,
        "compose.writer": "",
        "policy.steps": 2,
    }
    flags = format_override_flags(TINY_OVERRIDES | overrides)
    environment = {
        "HF_HOME": str(Path.home() / ".cache/huggingface"),
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "127.0.0.1",
        "XDG_CACHE_HOME": str(tmp_path),
    }
    options = {"cwd": tmp_path, "env": environment, "text": True, "stdout": subprocess.PIPE}

    def get_output(command, stdin_text=None):
        return subprocess.run(command, input=stdin_text, check=True, **options).stdout

    assert "Knowledge: 40 snippets, about 5 entities" in get_output(dry_train)
    assert not (tmp_path / "runs").exists()
    assert "report.html" in get_output(train)
    assert "report.html" in get_output(train_student + flags)
    question = json.loads(curl[-1])["messages"][0]["content"]
    chat_output = get_output(chat, f"{question}\n")
    with subprocess.Popen(serve, stderr=subprocess.STDOUT, **options) as server:
        try:
            assert any("ready" in line.lower() for line in server.stdout)
            served_reply = json.loads(get_output(curl))["choices"][0]["message"]["content"]
        finally:
            server.terminate()
    assert served_reply == "Free parking is available in the yard behind the inn."
    assert served_reply in chat_output

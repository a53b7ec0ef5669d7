"""The stored keys of ra2fd.json, and the errors for invalid files."""

import json
import re

import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.prompt_file import (
    FallbackPolicy,
    read_needs_policy,
    read_prompt_file,
    write_prompt_file,
)
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.storage.files import write_json

POLICY = FallbackPolicy(
    fallback_threshold=2.0, min_similarity=0.3, refusal="No.", abstention_threshold=0
)
STORED_POLICY = {"confidence": 2.0, "likeness": 0.3, "refusal": "No.", "floor": 0}
STORED_PROMPT = {
    "uses_knowledge": False,
    "history_tokens": 99,
    "knowledge_mark": "Knowledge:",
    "user_mark": "User:",
    "system_mark": "Agent:",
}


def assert_file_content(path, expected):
    """Compares text, so that the key order and the types of numbers are checked too."""
    assert path.read_text() == json.dumps(expected, indent=2) + "\n"


def test_prompt_and_policy_keep_their_stored_keys(tmp_path):
    prompt, path = Prompt(history_tokens=99), tmp_path / "ra2fd.json"
    write_prompt_file(prompt, tmp_path, POLICY, ["tokenizer.json"])
    expected = {"format": 1, "prompt": STORED_PROMPT, "handover": STORED_POLICY}
    assert_file_content(path, expected | {"tokenizer_files": ["tokenizer.json"]})
    assert read_prompt_file(path) == (prompt, POLICY)


@pytest.mark.parametrize(("needs_policy", "version"), [(False, 1), (True, 2)])
def test_the_format_declares_the_answer_policy(needs_policy, version, tmp_path):
    prompt, path = Prompt(history_tokens=99), tmp_path / "ra2fd.json"
    write_prompt_file(prompt, tmp_path, needs_policy=needs_policy)
    assert_file_content(path, {"format": version, "prompt": STORED_PROMPT})
    assert read_prompt_file(path) == (prompt, None)
    assert read_needs_policy(path) == needs_policy


def test_passage_prompt_keeps_its_stored_keys(tmp_path):
    prompt, path = PassagePrompt("reply", ("a", "b"), 64, 32), tmp_path / "ra2fd.json"
    write_prompt_file(prompt, tmp_path)
    stored = {"target": "reply", "acts": ["a", "b"], "source_tokens": 64, "history_tokens": 32}
    assert_file_content(path, {"format": 1, "passage_prompt": stored})
    assert read_prompt_file(path) == (prompt, None)


def test_omitted_optional_keys_get_their_defaults(tmp_path):
    stored_policy = {"confidence": 2.0, "likeness": 0.3, "refusal": "No."}
    path = tmp_path / "ra2fd.json"
    write_json(path, {"format": 1, "prompt": {}, "handover": stored_policy})
    assert read_prompt_file(path) == (Prompt(), POLICY)


@pytest.mark.parametrize(
    ("stored", "expected_message"),
    [
        ({}, '"prompt" is missing'),
        ({"prompt": []}, '"prompt" must be an object'),
        ({"prompt": {"mark": ""}}, '"prompt": "mark" is not a valid key'),
        (
            {"prompt": {"history_tokens": True}},
            '"prompt": "history_tokens" must be an integer, not true',
        ),
        ({"passage_prompt": {"target": "reply"}}, '"passage_prompt": "acts" is missing'),
        (
            {"passage_prompt": {"target": "reply", "acts": [1]}},
            '"passage_prompt": "acts" must be a list of strings, not [1]',
        ),
        ({"prompt": {}, "handover": {"confidence": 1}}, '"handover": "likeness" is missing'),
        (
            {"prompt": {}, "handover": STORED_POLICY | {"floor": "0"}},
            '"handover": "floor" must be a number, not "0"',
        ),
    ],
)
def test_invalid_prompt_file_names_the_file_key_and_cause(stored, expected_message, tmp_path):
    write_json(path := tmp_path / "ra2fd.json", {"format": 1} | stored)
    with pytest.raises(InputError, match=re.escape(f"{path}: {expected_message}")):
        read_prompt_file(path)

"""Writing and reading a retriever directory."""

import dataclasses
import json
import re

import pytest

from ra2fd_jax import Retriever
from ra2fd_jax.data.records import Passage, Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.retrieval.retriever_files import (
    read_retriever_directory,
    read_retriever_source,
    write_retriever_directory,
)
from ra2fd_jax.storage.files import write_json

BM25_CONFIG = RetrieverConfig(method="bm25")
SNIPPETS = [
    Snippet("How do I comment?", "Write <!-- text --> in HTML.", id="a"),
    Snippet("[DRAFT] Is it ready?", "DRAFT: <b>no</b>&nbsp;1.50", "Inko", "app", "", "b", "c"),
    Snippet("", "An entry without\na question.", id="7"),
    Snippet("Title", "One. Two.", id="p", passage=Passage("Title", ("One.", "Two."))),
]


def rewrite_as_version_0_1(directory):
    settings = json.loads((directory / "retriever.json").read_text())["settings"]
    for key in "calibrate", "query_prompt", "document_prompt":
        del settings[key]
    write_json(directory / "retriever.json", {"format": 1, "settings": settings})


def list_identifiers(snippets):
    """Snippet equality ignores these fields."""
    return [(snippet.id, snippet.document) for snippet in snippets]


def test_knowledge_and_config_round_trip(tmp_path):
    config = dataclasses.replace(BM25_CONFIG, query_prompt="query: ")
    write_retriever_directory(tmp_path, SNIPPETS, config)
    snippets, stored_config = read_retriever_source(str(tmp_path), {})
    assert (snippets, stored_config) == (SNIPPETS, config)
    assert list_identifiers(snippets) == list_identifiers(SNIPPETS)


def test_manifest_keeps_its_stored_keys_and_omits_a_copied_encoder(tmp_path):
    (encoder_directory := tmp_path / "encoder").mkdir()
    config = RetrieverConfig(bi_encoder=str(encoder_directory), cross_encoder="org/model")
    write_retriever_directory(directory := tmp_path / "retriever", [], config, ["bi_encoder"])
    settings = {
        "method": "default",
        "cross_encoder": "org/model",
        "rerank": 8,
        "tokens": 256,
        "history_weight": None,
        "bm25_weight": 0.05,
        "rerank_weight": 0.01,
        "utterances": 1,
        "calibrate": True,
        "query_prompt": "",
        "document_prompt": "",
    }
    expected = {"format": 1, "settings": settings, "has_knowledge": False}
    assert (directory / "retriever.json").read_text() == json.dumps(expected, indent=2) + "\n"
    assert {*settings, "bi_encoder"} == {field.name for field in dataclasses.fields(config)}
    assert read_retriever_source(str(directory), {})[1].bi_encoder == str(directory / "bi_encoder")


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"top_k": 1}, '"top_k" is not a valid key'),
        ({"rerank": "8"}, '"rerank" must be an integer, not "8"'),
        ({"tokens": 1}, "tokens must be 16 or more, not 1"),
    ],
)
def test_invalid_manifest_names_the_file_key_and_cause(settings, expected_message, tmp_path):
    write_json(path := tmp_path / "retriever.json", {"format": 1, "settings": settings})
    with pytest.raises(InputError, match=re.escape(f'{path}: "settings": {expected_message}')):
        Retriever.load(tmp_path)


def test_version_0_1_directory_is_not_calibrated(tmp_path):
    write_retriever_directory(tmp_path, SNIPPETS, BM25_CONFIG)
    rewrite_as_version_0_1(tmp_path)
    assert read_retriever_directory(tmp_path, {}, require_knowledge=True)[1].calibrate is False
    assert Retriever.load(tmp_path, calibrate=True).config.calibrate is True


@pytest.mark.parametrize("corrupt", [lambda path: path.unlink(), lambda path: path.write_text("")])
def test_missing_knowledge_fails_at_load(corrupt, tmp_path):
    write_retriever_directory(tmp_path, SNIPPETS, BM25_CONFIG)
    corrupt(tmp_path / "knowledge.jsonl")
    with pytest.raises(InputError, match=r"knowledge\.jsonl is missing or empty"):
        Retriever.load(tmp_path)
    rewrite_as_version_0_1(tmp_path)
    with pytest.raises(InputError, match=r"knowledge\.jsonl is missing or empty"):
        read_retriever_directory(tmp_path, {}, require_knowledge=True)
    (tmp_path / "retriever.json").unlink()
    with pytest.raises(InputError, match=r"retriever\.json"):
        read_retriever_directory(tmp_path, {}, require_knowledge=True)


@pytest.mark.parametrize("is_version_0_1", [False, True])
def test_retriever_for_per_turn_choices_needs_no_knowledge(is_version_0_1, tmp_path):
    write_retriever_directory(tmp_path, [], BM25_CONFIG)
    if is_version_0_1:
        rewrite_as_version_0_1(tmp_path)
    turn = Turn(("Is it ready?",), choices=tuple(SNIPPETS))
    assert Retriever.load(tmp_path).rank_snippets([turn], 1) == [(SNIPPETS[1],)]

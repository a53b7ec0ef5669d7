import dataclasses

import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.knowledge_files import read_knowledge, write_knowledge
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.errors import InputError


def list_all_fields(snippets):
    """Includes `id` and `document`, which Snippet equality ignores."""
    return [dataclasses.asdict(snippet) | {"source_location": ""} for snippet in snippets]


def assert_round_trip(name, directory, file_name, tmp_path):
    expected = list_all_fields(load_corpus(name, str(directory), window=3).knowledge_base)
    snippets = read_knowledge(directory / file_name, window=3)
    write_knowledge(tmp_path / "copy.json", snippets)
    assert (
        list_all_fields(snippets)
        == list_all_fields(read_knowledge(tmp_path / "copy.json"))
        == expected
    )


def test_benchmark_knowledge_matches_corpus_and_round_trips(
    dstc9_directory, multidoc2dial_directory, tmp_path
):
    assert_round_trip("dstc9", dstc9_directory, "data_eval/knowledge.json", tmp_path)
    assert_round_trip("multidoc2dial", multidoc2dial_directory, "multidoc2dial_doc.json", tmp_path)


@pytest.mark.parametrize(
    ("name", "file_name"),
    [("dstc9", "data_eval/knowledge.json"), ("multidoc2dial", "multidoc2dial_doc.json")],
)
def test_official_knowledge_files_round_trip(shared_data, tmp_path, name, file_name):
    assert_round_trip(name, shared_data / name, file_name, tmp_path)


def test_entry_without_question_round_trips(tmp_path):
    write_knowledge(tmp_path / "k", [Snippet("", "Café.")])
    assert (tmp_path / "k").read_text(encoding="utf-8") == '{"answer": "Café."}\n'
    assert [(s, s.id) for s in read_knowledge(tmp_path / "k")] == [(Snippet("", "Café."), "1")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("k.json", " \n", "has no entries"),
        ("k.json", '{"doc_data": {}}', "has no entries"),
        ("k.json", "[]", "has no entries"),
        ("k.json", '{"dial_data": {"park": []}}', "is not a knowledge base"),
        ("k.json", '{\n"hotel": {\n,', "line 3, column 1: not valid JSON"),
        ("k.json", '{"answer": "a"}\n[1]', "line 2 must be an object"),
        ("k.jsonl", '{"answer": "a"\n{"answer": "b"}', "line 1, column 15: .* one complete object"),
    ],
)
def test_files_without_knowledge_are_rejected(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_knowledge(tmp_path / name)

"""Further questions, source URLs and whole answers."""

import json

import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.custom.faq_rows import MAX_ANSWER_CHARACTERS
from ra2fd_jax.data.knowledge_files import load_knowledge, read_knowledge, write_knowledge
from ra2fd_jax.data.own_data import read_own_data
from ra2fd_jax.data.serialization import serialize_snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines

PLAIN_ROW = {"id": "1", "question": "Gym?", "answer": "On floor 2."}
ANNOTATED_ROW = PLAIN_ROW | {"paraphrases": ["Weights?", "Sauna?"], "url": "https://a.example/?b=1"}


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_text


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("question,Question 2,question_3", "Gym?,Weights?,Sauna?"),
        ("Question #1,Question #2,Question #3", "Gym?,Weights?,Sauna?"),
        ("question,paraphrase,paraphrase", "Gym?,Weights?,Sauna?"),
        ("question,Alternative Questions", 'Gym?,"- Weights?\r\n\r\n- Sauna?\r\nGym?"'),
        ("question,variants", 'Gym?,"[""Weights?"", ""Sauna?""]"'),
        ("question,paraphrases", 'Gym?,"Weights? <!-- a\nb -->\nSauna?"'),
        ("questions", '"[""Gym?"", ""Weights?"", ""Sauna?""]"'),
    ],
)
def test_further_question_columns_become_paraphrases(write_file, headings, cells):
    header = f"{headings},answer,Link\n"
    path = write_file("faq.csv", f"{header}{cells},On floor 2.,{ANNOTATED_ROW['url']}\n{header}")
    assert [*map(serialize_snippet, read_knowledge(path))] == [ANNOTATED_ROW]


def test_annotations_round_trip_and_earlier_readers_ignore_them(write_file, jsonl_directory):
    row = {"questions": ["Gym?", "Weights?", "Sauna?"], "answer": "On floor 2."}
    path = write_file("faq.json", json.dumps([row | {"URL": ANNOTATED_ROW["url"]}]))
    write_knowledge(copy_path := jsonl_directory / "knowledge.jsonl", read_knowledge(path))
    for version, expected in (1, PLAIN_ROW), (2, PLAIN_ROW), (3, ANNOTATED_ROW):
        corpus = load_corpus("jsonl", str(jsonl_directory), reader_version=version)
        for snippets in read_knowledge(copy_path, reader_version=version), corpus.snippets:
            assert [*map(serialize_snippet, snippets)] == [expected]


def test_duplicate_rows_merge_only_their_public_annotations(tmp_path):
    rows = [
        PLAIN_ROW | {"paraphrases": ["Weights?"]},
        PLAIN_ROW | {"paraphrases": ["Secret?"], "url": "/internal", "status": "draft"},
        ANNOTATED_ROW,
    ]
    write_json_lines(tmp_path / "faq.jsonl", rows)
    assert [*map(serialize_snippet, read_knowledge(tmp_path / "faq.jsonl"))] == [ANNOTATED_ROW]


def test_unrelated_values_are_skipped_and_counted(tmp_path):
    extra_fields = {"variant": "Red", "related questions": "Pool?", "variants": [{"size": 1}]}
    write_json_lines(tmp_path / "faq.jsonl", [PLAIN_ROW | extra_fields | {"link": "Read more"}])
    snippets, notes, *_ = load_knowledge(tmp_path / "faq.jsonl")
    assert [*map(serialize_snippet, snippets)] == [PLAIN_ROW]
    assert "not being a question's text" in notes[0] and "not being a URL" in notes[1]


def test_numbered_question_with_its_own_answer_is_rejected(write_file):
    path = write_file("faq.csv", "question,answer,question 2,answer 2\nGym?,Yes.,Pool?,No.")
    with pytest.raises(InputError, match=r'line 2: "question 2" .* also "answer 2"'):
        read_knowledge(path)


def test_notes_count_the_rows_that_form_one_entry(write_file):
    rows = "Gym?,It is on floor 2.\nWeights?,It is on floor 2.\nPool?,Yes.\nBar?,Yes."
    corpus = read_own_data(str(write_file("faq.csv", f"question,answer\n{rows}")), "")
    assert len(corpus.snippets) == 4
    assert corpus.notes[0].startswith("4 FAQ rows form 3 entries")


def test_long_section_is_one_answer_with_a_stable_id(write_file):
    steps = (
        f"{n}. Pay 1,200.50 at [the desk](https://a.example/{n}).\n   - Or not." for n in range(40)
    )
    answer = "\n\n".join(steps)
    path = write_file("faq.md", f"---\nlink: /faq\n---\n## Steps?\n{answer}\n## Gym?\nYes.")
    knowledge = load_knowledge(path)
    assert [(s.answer, s.url) for s in knowledge.snippets] == [(answer, "/faq"), ("Yes.", "/faq")]
    assert not knowledge.excluded_ids
    chunks = read_knowledge(path, reader_version=2)
    assert len(chunks) > 3 and chunks == read_knowledge(path, split_long_sections=True)
    assert [snippet.id for snippet in knowledge.snippets] == [chunks[0].id, chunks[-1].id]


def test_answer_over_the_limit_is_rejected(write_file):
    text = "question,answer\nTerms?," + "x" * MAX_ANSWER_CHARACTERS
    assert read_knowledge(write_file("faq.csv", text))
    path = write_file("faq.csv", f"{text}x")
    assert read_knowledge(path, reader_version=2)
    with pytest.raises(InputError, match="line 2: the answer has 50,001 characters"):
        read_knowledge(path)

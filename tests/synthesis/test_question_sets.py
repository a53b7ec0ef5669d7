import json

import pytest

from ra2fd_jax.data.records import Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines
from ra2fd_jax.synthesis.question_sets import (
    ENTRY,
    QuestionSet,
    parse_question_set,
    read_question_sets,
    serialize_question_set,
)
from tests.synthesis.hotel_faq import FAQ

QUESTION_SET = QuestionSet(ENTRY, FAQ[0], ("a?", "b?"), test_questions=("c?",))
ROW = serialize_question_set(QUESTION_SET)


def test_a_question_is_in_the_same_split_of_every_set():
    questions = [f"Question {number}?" for number in range(200)]
    duplicate = "question  7 at {entity}"
    first = QuestionSet.split_by_hash(ENTRY, FAQ[0], ["First?"], [*questions, duplicate])
    second = QuestionSet.split_by_hash(ENTRY, FAQ[1], ["Second?"], questions[::-1])
    assert len(first.all_questions) == 201 and first.train_questions[0] == "First?"
    for split in ("validation", "test"):
        assert set(first.get_questions(split)) == set(second.get_questions(split))
        assert 10 < len(first.get_questions(split)) < 30


def test_stored_keys_and_their_order():
    question_set = QuestionSet(ENTRY, Snippet("Q", "A"), ("a",), ("b",), ("c",), ("d",), ("e",))
    row = serialize_question_set(question_set)
    assert json.dumps(row) == (
        '{"kind": "entry", "question": "Q", "answer": "A", "taught": ["a"], "quiz": ["b"], '
        '"test": ["c"], "replies": ["d"], "excepted": ["e"]}'
    )
    assert parse_question_set(row, "line 1") == question_set


def test_file_round_trip_and_case_insensitive_edits(tmp_path):
    path = tmp_path / "questions.jsonl"
    write_json_lines(path, [ROW])
    assert read_question_sets(path) == [QUESTION_SET]
    write_json_lines(path, [ROW | {"kind": "Entry", "taught": ["At {Entity}?"], "excepted": [""]}])
    expected = QuestionSet(ENTRY, FAQ[0], ("At {entity}?",), (), ("c?",), (), ("",))
    assert read_question_sets(path) == [expected]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"taught": []}, "at least one"),
        ({"quiz": ["a?", " "]}, '"quiz", entry 2 is blank'),
        ({"kind": "x"}, "must be one of"),
    ],
)
def test_invalid_row_is_reported_with_its_line(tmp_path, fields, message):
    write_json_lines(tmp_path / "questions.jsonl", [ROW, ROW | fields])
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read_question_sets(tmp_path / "questions.jsonl")

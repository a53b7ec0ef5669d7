import json

import pytest

from ra2fd_jax.data.formats.dstc9_submissions import (
    SubmissionRecord,
    build_submission,
    read_submission,
    write_submission,
)
from ra2fd_jax.data.records import Prediction, Snippet
from ra2fd_jax.errors import InputError

LABELS = [
    SubmissionRecord(False),
    SubmissionRecord(True, ("hotel/1/2",), "Dogs stay free."),
    SubmissionRecord(True, ("taxi/*/0",), "Cash only."),
    SubmissionRecord(False),
]


def make_snippets(*ids):
    return tuple(Snippet("Q?", "A.", id=name) for name in ids)


def make_reference(domain="hotel", entity_id=1, doc_id=2):
    return {"domain": domain, "entity_id": entity_id, "doc_id": doc_id}


def make_target_row(*knowledge, response="Yes."):
    return {"target": True, "knowledge": list(knowledge), "response": response}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "entry.json"


def test_unknown_keys_are_ignored(path):
    rows = [
        {"target": False, "response": "Left over.", "source": "written"},
        make_target_row(
            make_reference() | {"prob": 0.9}, make_reference("taxi", "*", 0), response=" Yes. "
        ),
    ]
    path.write_text(json.dumps(rows))
    assert read_submission(path) == [
        SubmissionRecord(False),
        SubmissionRecord(True, ("hotel/1/2", "taxi/*/0"), "Yes."),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, ': "target" is missing'),
        ({"target": 1}, ': "target" must be true or false'),
        ({"target": True, "response": "Yes."}, ': "knowledge" is missing'),
        (
            make_target_row(make_reference(), response=None),
            ': "response" must be a string, not null',
        ),
        (make_target_row("hotel/1/2"), ", knowledge 1 must be an object"),
        (
            make_target_row(make_reference(), make_reference(entity_id="1")),
            ', knowledge 2: "entity_id" must be an int',
        ),
        (
            make_target_row(make_reference(doc_id="2")),
            ', knowledge 1: "doc_id" must be an integer, not a string',
        ),
    ],
)
def test_errors_give_the_location(path, row, message):
    path.write_text(json.dumps([{"target": False}, row]))
    with pytest.raises(InputError, match=f"entry.json, entry 2{message}"):
        read_submission(path)


def test_predictions_fill_the_gold_targets_with_their_top_five(path):
    ranking = make_snippets(*(f"hotel/1/{doc}" for doc in range(7)))
    predictions = [Prediction("Oui, café.", retrieved=ranking), Prediction("No.", retrieved=())]
    records = build_submission(predictions, LABELS)
    write_submission(path, records)
    assert json.loads(path.read_text(encoding="utf-8")) == [
        {"target": False},
        make_target_row(*(make_reference(doc_id=doc) for doc in range(5)), response="Oui, café."),
        make_target_row(make_reference("hotel", -1, -1), response="No."),
        {"target": False},
    ]
    assert read_submission(path) == records


def test_empty_reply_is_written_as_a_placeholder_and_read_back_empty(path):
    records = build_submission(
        [Prediction(""), Prediction("", retrieved=make_snippets("taxi/*/0"))], LABELS
    )
    write_submission(path, records)
    assert json.loads(path.read_text())[1:3] == [
        make_target_row(make_reference("hotel", -1, -1), response=" "),
        make_target_row(make_reference("taxi", "*", 0), response=" "),
    ]
    assert read_submission(path) == records


def test_missing_turns_are_rejected():
    with pytest.raises(InputError, match=r"all 2 knowledge-seeking .* 1 are in use.*data\.limit"):
        build_submission([Prediction("Yes.")], LABELS)


def test_invalid_snippet_id_leaves_the_existing_file_unchanged(path):
    path.write_text("old")
    with pytest.raises(InputError, match='entry 1: the snippet id "faq-7" is invalid'):
        write_submission(path, [SubmissionRecord(True, ("faq-7",), "Yes.")])
    assert path.read_text() == "old"

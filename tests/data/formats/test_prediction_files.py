import dataclasses
import json

import pytest

from ra2fd_jax.data.formats.dstc9_submissions import SubmissionRecord
from ra2fd_jax.data.formats.prediction_files import add_prediction_to_row, read_predictions
from ra2fd_jax.data.records import Passage, Prediction, Snippet, Turn
from ra2fd_jax.data.serialization import serialize_turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines

DOGS = Snippet("Dogs?", "Dogs stay free.", id="hotel/1/2")
CASH = Snippet("Cards?", "Cash only.", id="taxi/*/0", passage=Passage("", ("Cash", "only.")))
CHOICE = Snippet("Dogs", "Dogs bark.", id="hotel/1/2")
TURNS = [
    Turn(("Dogs?",), "Dogs stay free.", "They do.", passage=Passage("", ("Dogs", "stay", "free."))),
    Turn(
        ("Hi.", "Hello.", "Cards?"),
        "Cash only.",
        "No.",
        source_location="logs, entry 3",
        choices=(CHOICE,),
    ),
]
LABELS = [
    SubmissionRecord(True, (DOGS.id,), "They do."),
    SubmissionRecord(False),
    SubmissionRecord(True, (CASH.id,), "No."),
]
SUBMISSION = [
    {
        "target": True,
        "knowledge": [
            {"domain": "hotel", "entity_id": 7, "doc_id": 7},
            {"domain": "hotel", "entity_id": 1, "doc_id": 2},
        ],
        "response": "Yes.",
    },
    {"target": True, "knowledge": [], "response": "Not asked."},
    {"target": False},
]


def format_json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="output.json", turns=TURNS, labels=None):
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        (tmp_path / name).write_bytes(text.encode())
        return read_predictions(tmp_path / name, turns, [DOGS, CASH], labels)

    return write_and_read


def test_top_snippet_and_ranking_are_written():
    assert add_prediction_to_row({"id": 4}, Prediction("Yes.", retrieved=(DOGS, CASH))) == {
        "id": 4,
        "prediction": "Yes.",
        "snippet": {"id": "hotel/1/2", "question": "Dogs?", "answer": "Dogs stay free."},
        "retrieved": ["hotel/1/2", "taxi/*/0"],
    }


def test_previous_retrieval_is_removed():
    previous_row = add_prediction_to_row({}, Prediction("Yes.", retrieved=(DOGS,)))
    assert add_prediction_to_row(previous_row, Prediction("No.")) == {"prediction": "No."}
    empty_retrieval = Prediction("No.", retrieved=())
    assert add_prediction_to_row(previous_row, empty_retrieval) == {
        "prediction": "No.",
        "retrieved": [],
    }


@pytest.mark.parametrize(
    "predictions",
    [
        [Prediction("Yes.\u2028Oui."), Prediction("")],
        [Prediction("Yes.", "answer", (1, 3), ("Dogs", "free."), 2), Prediction("", "", (), ())],
        [Prediction("Yes.", retrieved=()), Prediction("No.", retrieved=(CASH,))],
        # An id resolves to the turn's choice before the knowledge base's snippet.
        [Prediction("Yes.", retrieved=(CASH, DOGS)), Prediction("No.", retrieved=(CHOICE, CASH))],
    ],
)
def test_rows_round_trip(tmp_path, predictions):
    path = tmp_path / "output.jsonl"
    write_json_lines(path, map(add_prediction_to_row, map(serialize_turn, TURNS), predictions))
    assert read_predictions(path, TURNS, [DOGS, CASH], LABELS) == (predictions, None)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("output.json", ["Oui, café.", ""]),
        ("output.json", [{"prediction": "Oui, café.", "target": True}, {"prediction": ""}]),
        ("output.json", [{"id": "a_1", "utterance": "Oui, café."}, {"id": "a_3", "utterance": ""}]),
        (
            "output.json",
            format_json_lines({"prediction": "Oui, café.", "history": None}, {"prediction": ""}),
        ),
        ("output.txt", "Oui, café.\n\n"),
        ("output.txt", "Oui, café.\n\n\n \n"),
        ("OUTPUT.TXT", "\ufeffOui, café. \r\n \r\n"),
    ],
)
def test_other_formats_are_read(read_content, name, content):
    assert read_content(content, name) == ([Prediction("Oui, café."), Prediction("")], None)


def test_text_file_is_split_only_at_newlines(read_content):
    assert read_content('\n["Yes"]\u2028No.', "output.txt")[0] == [
        Prediction(""),
        Prediction('["Yes"]\u2028No.'),
    ]


def test_history_may_differ_in_whitespace_and_unicode_form(read_content):
    row = {"history": ["A\u00a0cafe\u0301\n here?"], "prediction": "Yes."}
    assert read_content([row], turns=[Turn(("A café here?",))]) == ([Prediction("Yes.")], None)


def test_span_texts_default_to_those_of_the_input_passage(read_content):
    row = {"prediction": "Yes.", "predicted_grounding": [2]}
    predictions, _ = read_content([row, row | {"retrieved": [CASH.id]}])
    assert [prediction.spans for prediction in predictions] == [("stay",), ("only.",)]


def test_submission_gives_predictions_for_the_gold_targets(read_content):
    (first, missed), records = read_content(SUBMISSION, labels=LABELS)
    assert first.reply == "Yes."
    assert [dataclasses.astuple(snippet) for snippet in first.retrieved] == [
        dataclasses.astuple(Snippet("", "", id="hotel/7/7")),
        dataclasses.astuple(DOGS),
    ]
    assert missed == Prediction("", retrieved=())
    assert records == [
        SubmissionRecord(True, ("hotel/7/7", "hotel/1/2"), "Yes."),
        SubmissionRecord(True, (), "Not asked."),
        SubmissionRecord(False),
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (SUBMISSION, {}, "is a DSTC9 challenge entry, but the data is not DSTC9"),
        (SUBMISSION[:2], {"labels": LABELS}, "has 2 entries, but the split has 3 logs"),
        (SUBMISSION, {"labels": LABELS, "turns": TURNS[:1]}, r"all 2 .* 1 are in use.*data\.limit"),
        (["a", "b", "c"], {"labels": LABELS}, "3 predictions, .* 2 turns.* one for every log"),
        (["a"], {}, "has 1 predictions, but the data has 2 turns"),
        ("", {}, "has 0 predictions"),
        ("", {"name": "output.txt"}, "has 0 predictions"),
        ("a\n\nb\n", {"name": "output.txt"}, "3 predictions.* a blank line is an empty reply"),
        (format_json_lines({"prediction": "a"}) * 2, {"name": "output.txt"}, "contains JSON Lines"),
        ("a\nb\n", {"name": "output.out"}, r"the extension \.txt"),
        (["a", None], {}, "entry 2 must be a string, not null"),
        ([["a"], ["b"]], {}, "entry 1 must be a string, not a list"),
        ([{"id": "a_1", "grounding": "a"}] * 2, {}, 'entry 1: "prediction" is missing'),
        (
            format_json_lines(*map(serialize_turn, TURNS)),
            {},
            'line 1 has "response" but no "prediction"',
        ),
        ([{"utterance": "a", "response": "b"}] * 2, {}, 'has "response" but no "prediction"'),
    ],
)
def test_invalid_files_are_rejected(read_content, content, options, message):
    with pytest.raises(InputError, match=rf"output\.\w+.*{message}"):
        read_content(content, **options)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"history": ["Dogs?"]}, r"\(logs, entry 3\)\. It matches turn 1, .* different order"),
        ({"history": ["Cats?"]}, "No turn has this history, so the predictions are for other data"),
        ({"prediction": None}, '"prediction" must be a string, not null'),
        (
            {"retrieved": ["hotel/7/7"]},
            '"retrieved" contains the id "hotel/7/7", which is in neither',
        ),
        ({"retrieved": "hotel/1/2"}, '"retrieved" must be a list, not a string'),
        ({"predicted_grounding": ["1"]}, '"predicted_grounding", entry 1 must be an integer'),
        ({"predicted_grounding": [0], "retrieved": [CASH.id]}, "span 0, but .* are 1 to 2"),
    ],
)
def test_invalid_rows_are_rejected(read_content, fields, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read_content(format_json_lines({"prediction": "a"}, {"prediction": "b"} | fields))

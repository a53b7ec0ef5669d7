import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.datasets.jsonl import read_jsonl_directory
from ra2fd_jax.data.records import Passage, Snippet, Turn
from ra2fd_jax.data.serialization import parse_turn, serialize_snippet, serialize_turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines

GENERATION_FIELDS = ("history", "passage")
TRAINING_FIELDS = ("response", "passage", "grounding")
GROUNDED_ROW = {
    "history": ["Hi"],
    "response": "r",
    "passage": ["a", " b", "c"],
    "grounding": [3, 1, 3],
}


def test_optional_fields_may_be_absent_or_null_and_others_are_ignored():
    turn = parse_turn({"history": ["", "Hi"], "knowledge": None, "id": 4}, "here")
    assert (turn, turn.source_location) == (Turn(("", "Hi")), "here")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, '"history" is missing'),
        ({"history": "Hi"}, '"history" must be a list, not a string'),
        ({"history": []}, '"history" must end with a non-blank user utterance'),
        ({"history": ["Hi", " "]}, '"history" must end with a non-blank user utterance'),
        ({"history": ["Hi", 3]}, '"history", entry 2 must be a string'),
        ({"history": ["Hi"]}, '"knowledge" is missing'),
        ({"history": ["Hi"], "knowledge": None}, '"knowledge" must be a string, not null'),
        ({"history": ["Hi"], "knowledge": " "}, '"knowledge" is blank'),
        ({"history": ["Hi"], "knowledge": "k", "response": 0}, '"response" must be a string'),
    ],
)
def test_invalid_row_error_names_the_field(row, message):
    with pytest.raises(InputError, match=f"here: {message}"):
        parse_turn(row, "here", required_fields=("knowledge",))


def test_choices_are_read_and_not_written():
    row = {"history": ["Hi"], "choices": [" a ", {"answer": "b", "id": 7}, {"passage": "C. D."}]}
    turn = parse_turn(row, "here")
    passage = Passage("", ("C.", "D."))
    assert turn.choices == (
        Snippet("", "a"),
        Snippet("", "b"),
        Snippet("", "C. D.", passage=passage),
    )
    assert [choice.id for choice in turn.choices] == ["1", "7", "3"]
    assert "choices" not in serialize_turn(turn)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ("a", 'here: "choices" must be a list'),
        (["a", 2], "here, choice 2 must be a string, or an object"),
        ([" "], 'here, choice 1: "answer" is blank'),
    ],
)
def test_invalid_choices_are_rejected(choices, message):
    with pytest.raises(InputError, match=message):
        parse_turn({"history": ["Hi"], "choices": choices}, "here")


def test_jsonl_directory_does_not_require_an_faq(jsonl_directory):
    corpus = read_jsonl_directory(jsonl_directory)
    assert corpus.validation == [Turn(("validation?",), "Open at 9.", "At nine.")]
    assert corpus.snippets == []


def test_faq_entries_need_only_a_question_and_an_answer(jsonl_directory):
    rows = [
        {"question": "q", "answer": "a", **extra_fields} for extra_fields in ({}, {"entity": "e"})
    ]
    write_json_lines(jsonl_directory / "knowledge.jsonl", rows)
    assert read_jsonl_directory(jsonl_directory).snippets == [
        Snippet("q", "a"),
        Snippet("q", "a", "e"),
    ]
    write_json_lines(jsonl_directory / "knowledge.jsonl", [*rows, {"question": "q"}])
    with pytest.raises(InputError, match='line 3: "answer" is missing'):
        read_jsonl_directory(jsonl_directory)


def test_text_fields_are_stripped():
    row = {"history": [" Hi "], "knowledge": " k", "response": "r\n"}
    assert parse_turn(row, "here") == Turn(("Hi",), "k", "r")


def test_empty_knowledge_file_is_rejected(jsonl_directory):
    (jsonl_directory / "knowledge.jsonl").touch()
    with pytest.raises(InputError, match=r"knowledge\.jsonl is empty"):
        read_jsonl_directory(jsonl_directory)


def test_passage_fields_are_ignored_unless_required():
    row = {"history": ["Hi"], "passage": 1, "grounding": "x", "act": 2}
    assert parse_turn(row, "here") == Turn(("Hi",))
    turn = parse_turn(row | {"passage": {"title": "T", "spans": ["a"]}}, "here", GENERATION_FIELDS)
    assert turn == Turn(("Hi",), passage=Passage("T", ("a",)))


def test_passage_defaults_to_the_sentences_of_knowledge():
    spans = ("Fees are $2.50, e.g. for dogs.", 'Ask "why?"', "Go!", "3 left")
    turn = parse_turn({"history": ["Hi"], "knowledge": "  ".join(spans)}, "", GENERATION_FIELDS)
    assert turn.passage == Passage("", spans)
    row = {"history": ["Hi"], "passage": "1. Fill it in. Sign.\r\n\r\n- pay\n- wait"}
    spans = ("1. Fill it in.", "Sign.", "- pay", "- wait")
    assert parse_turn(row, "", GENERATION_FIELDS).passage == Passage("", spans)
    with pytest.raises(InputError, match=r'here: "passage" is missing, .* no "knowledge"'):
        parse_turn({"history": ["Hi"], "knowledge": " "}, "here", GENERATION_FIELDS)


def test_jsonl_directory_with_passages_is_read(jsonl_directory):
    for path in list(jsonl_directory.iterdir()):
        write_json_lines(path, [GROUNDED_ROW, GROUNDED_ROW | {"knowledge": "k", "act": "inform"}])
    passage = Passage("", ("a", "b", "c"))
    assert load_corpus("jsonl", str(jsonl_directory), passages=True).test == [
        Turn(("Hi",), "a c", "r", passage=passage, grounding=(1, 3)),
        Turn(("Hi",), "k", "r", passage=passage, grounding=(1, 3), act="inform"),
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"passage": None, "knowledge": "k"}, r'"passage" is missing.*sar\.target=off'),
        ({"passage": "a b c"}, '"passage" must be a list of spans, or an object'),
        ({"passage": {"title": "T"}}, '"passage": "spans" is missing'),
        ({"passage": []}, '"passage" has no spans'),
        ({"passage": ["a", " ", "c"]}, '"passage": span 2 is blank'),
        ({"grounding": 1}, '"grounding" must be a list'),
        ({"grounding": []}, '"grounding" is empty'),
        ({"grounding": [0]}, '"grounding" names span 0, but .* 1 to 3'),
        ({"grounding": [1, 4]}, '"grounding" names span 4, but .* 1 to 3'),
        ({"grounding": [True]}, '"grounding", entry 1 must be an integer'),
        ({"act": 3}, '"act" must be a string'),
    ],
)
def test_invalid_grounded_row_error_names_the_field(overrides, message):
    with pytest.raises(InputError, match=f"here: {message}"):
        parse_turn(GROUNDED_ROW | overrides, "here", TRAINING_FIELDS)


@pytest.mark.parametrize("act", ["", "inform"])
def test_serialize_turn_round_trips(act):
    turn = Turn(("Hi",), "k", "r", passage=Passage("T", ("a", "b")), grounding=(2,), act=act)
    row = serialize_turn(turn)
    assert parse_turn(row, "here", TRAINING_FIELDS) == turn
    assert ("act" in row) == bool(act)
    assert list(serialize_turn(Turn(("Hi",)))) == ["history", "knowledge", "response"]


def test_stored_keys_and_their_order_are_fixed():
    passage, stored_passage = Passage("T", ("a", "b")), {"title": "T", "spans": ["a", "b"]}
    turn = Turn(("Hi",), "k", "r", "here", passage, (2,), "inform", subject="e")
    assert list(serialize_turn(turn).items()) == [
        ("history", ["Hi"]),
        ("knowledge", "k"),
        ("response", "r"),
        ("passage", stored_passage),
        ("grounding", [2]),
        ("act", "inform"),
    ]
    snippet = Snippet("q", "a", "e", "d", "here", id="7", document="page", passage=passage)
    assert list(serialize_snippet(snippet).items()) == [
        ("id", "7"),
        ("domain", "d"),
        ("entity", "e"),
        ("document", "page"),
        ("question", "q"),
        ("answer", "a"),
        ("passage", stored_passage),
    ]

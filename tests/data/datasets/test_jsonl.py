import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Passage, Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines

FAQ = [
    {"question": "Dogs?", "answer": "No.", "entity": "Ash Inn"},
    {"question": "Dogs?", "answer": "No.", "entity": "The Birch", "id": "b", "document": "trees"},
    {"question": "Cats?", "answer": "No.", "entity": "The Birch", "id": 0},
    {"question": "Gym?", "answer": "Yes.", "entity": "Ash Inn"},
    {"passage": {"title": "Fees", "spans": ["a", "b"]}},
    {"passage": ["a", "b"]},
]


def get_ids(snippets):
    return [snippet.id for snippet in snippets]


@pytest.fixture
def load_single_turn(jsonl_directory):
    """Returns a function that loads a directory in which each split is one turn with `fields`."""

    def write_and_load(fields, faq=FAQ, **options):
        for split in ("train", "validation", "test"):
            row = {"history": ["Hi"], "response": "r"} | fields
            write_json_lines(jsonl_directory / f"{split}.jsonl", [row])
        if faq:
            write_json_lines(jsonl_directory / "knowledge.jsonl", faq)
        return load_corpus("jsonl", str(jsonl_directory), **options)

    return write_and_load


def test_knowledge_file_is_the_knowledge_base_and_entries_with_questions_are_snippets(
    load_single_turn,
):
    corpus = load_single_turn({"knowledge": "No."})
    assert get_ids(corpus.knowledge_base) == ["1", "b", "0", "4", "5", "6"]
    documents = [snippet.document for snippet in corpus.knowledge_base]
    assert documents == ["Ash Inn", "trees", "The Birch", "Ash Inn", "", ""]
    assert corpus.knowledge_base[4] == Snippet("Fees", "a b", passage=Passage("Fees", ("a", "b")))
    assert (corpus.snippets, corpus.retrieval_notes) == (corpus.knowledge_base[:5], ())


@pytest.mark.parametrize(
    ("fields", "knowledge", "cited", "subject"),
    [
        ({"knowledge": "No."}, "No.", ["1", "b", "0"], ""),
        ({"knowledge": "No.", "history": ["Try birch.", "Pets?"]}, "No.", ["b", "0"], "The Birch"),
        ({"knowledge": "No.", "history": ["Birch or Ash Inn?"]}, "No.", ["1", "b", "0"], ""),
        ({"knowledge": "Yes."}, "Yes.", ["4"], "Ash Inn"),
        ({"knowledge": "Maybe."}, "Maybe.", [], ""),
        ({"knowledge_id": 0}, "No.", ["0"], "The Birch"),
        ({"knowledge_id": "4", "knowledge": "No."}, "No.", ["4"], "Ash Inn"),
        ({"knowledge": "No.", "choices": ["Yes.", "No."]}, "No.", ["2"], ""),
        ({"knowledge_id": 1, "choices": ["Yes.", "No."]}, "No.", ["2"], "Ash Inn"),
        ({"knowledge_id": 1, "choices": ["Yes."]}, "No.", [], "Ash Inn"),
    ],
)
def test_citations_are_resolved(load_single_turn, fields, knowledge, cited, subject):
    (turn,) = load_single_turn(fields).test
    assert (turn.knowledge, get_ids(turn.cited), turn.subject) == (knowledge, cited, subject)


@pytest.mark.parametrize(
    ("fields", "cited"), [({"passage": ["a", "b"]}, ["6"]), ({"knowledge_id": 5}, ["5"])]
)
def test_turn_with_a_passage_cites_that_passage(load_single_turn, fields, cited):
    (turn,) = load_single_turn(fields | {"grounding": [2]}, passages=True).test
    assert (turn.knowledge, turn.passage.spans, get_ids(turn.cited)) == ("b", ("a", "b"), cited)


@pytest.mark.parametrize(
    ("knowledge_id", "faq", "message"),
    [
        (2, FAQ, r'train.jsonl, line 1: "knowledge_id" is "2", but .* has no such id'),
        (1, [], r"but there is no knowledge\.jsonl"),
        (True, FAQ, '"knowledge_id" must be a string or an integer'),
        (1, [FAQ[0], FAQ[0] | {"id": 1}], r'line 2: the id "1" is also that of .*line 1\.'),
        (1, [{"answer": "No."}], 'line 1: "question" is missing'),
    ],
)
def test_errors_give_the_location_and_cause(load_single_turn, knowledge_id, faq, message):
    with pytest.raises(InputError, match=message):
        load_single_turn({"knowledge_id": knowledge_id}, faq)


def test_knowledge_base_defaults_to_the_distinct_knowledge_of_all_turns(jsonl_directory):
    rows = [{"history": ["Hi"], "knowledge": text, "response": "r"} for text in "aba"]
    write_json_lines(jsonl_directory / "train.jsonl", rows)
    corpus = load_corpus("jsonl", str(jsonl_directory))
    assert corpus.knowledge_base == [Snippet("", text) for text in ("a", "b", "Open at 9.")]
    assert [get_ids(turn.cited) for turn in corpus.train + corpus.test] == [
        ["1"],
        ["2"],
        ["1"],
        ["3"],
    ]
    assert (corpus.snippets, corpus.notes) == ([], ())
    assert "distinct knowledge texts" in corpus.retrieval_notes[0]
    assert (
        load_corpus("jsonl", str(jsonl_directory), limit=1).knowledge_base == corpus.knowledge_base
    )


def test_knowledge_base_defaults_to_the_distinct_passages(load_single_turn):
    corpus = load_single_turn(FAQ[4] | {"grounding": [1]}, [], passages=True)
    assert corpus.knowledge_base == [Snippet("Fees", "a b", passage=Passage("Fees", ("a", "b")))]
    assert corpus.test[0].cited == tuple(corpus.knowledge_base)
    assert "distinct passages" in corpus.retrieval_notes[0]


def test_every_demo_turn_cites_its_knowledge():
    corpus = load_corpus("demo")
    for turn in corpus.train + corpus.validation + corpus.test:
        assert {snippet.answer for snippet in turn.cited} == {turn.knowledge}

import collections
import json
import re
import shutil

import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.datasets import multidoc2dial
from ra2fd_jax.data.documents import read_documents
from ra2fd_jax.data.records import Passage, Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json


def make_user_row(text="Hi"):
    return {"role": "user", "da": "query_condition", "utterance": text}


def make_agent_row(*cited, text="Yes.", act="respond_solution"):
    """Each of `cited` is a (document id, span id) pair, or a span id of the document "boats"."""
    pairs = [entry if isinstance(entry, tuple) else ("boats", entry) for entry in cited]
    references = [{"doc_id": doc_id, "id_sp": span_id} for doc_id, span_id in pairs]
    return {"role": "agent", "da": act, "utterance": text, "references": references}


@pytest.fixture
def load_dialogues(multidoc2dial_directory):
    """Returns a function that loads the data set with `dialogues` as its training file."""

    def write_and_load(*dialogues, passages=True):
        data = {"dial_data": {"park": [{"turns": turns} for turns in dialogues]}}
        write_json(multidoc2dial_directory / "multidoc2dial_dial_train.json", data)
        return load_corpus(
            "multidoc2dial", str(multidoc2dial_directory), passages=passages, window=3
        )

    return write_and_load


def test_directory_or_its_parent_gives_turns_without_passages(multidoc2dial_directory):
    corpus = load_corpus("multidoc2dial", str(multidoc2dial_directory))
    assert corpus == load_corpus("multidoc2dial", str(multidoc2dial_directory.parent))
    assert (corpus.test, corpus.notes) == ([Turn(("test?",), "b", "B.")], ())


def test_only_agent_utterances_directly_after_the_user_are_turns(load_dialogues):
    dialogue = [make_agent_row("1", text="a0"), make_user_row("u1"), make_user_row("u2")]
    dialogue += [
        make_agent_row("1", text="a1", act="query_condition"),
        make_agent_row("2", text="a2"),
        make_user_row("u3"),
    ]
    dialogue += [make_agent_row(text="a3", act="respond_no_solution"), make_user_row("u4")]
    dialogue += [make_agent_row("2", text=" a4", act=None), make_user_row("u5")]
    corpus = load_dialogues(dialogue)
    assert [(turn.history, turn.response, turn.act) for turn in corpus.train] == [
        (("a0", "u1 u2"), "a1", "query_condition"),
        (("a0", "u1 u2", "a1 a2", "u3", "a3", "u4"), "a4", ""),
    ]
    assert corpus.notes == ()


@pytest.mark.parametrize(
    ("cited", "knowledge", "spans", "grounding"),
    [
        (["2", "1", "2"], "a  b", "ab", (1, 2)),
        (["6", 4], "c d e", "cde", (1, 3)),
        (["3", "4"], "c", "cde", (1,)),
        (["2", "5"], "b  c d", "bcd", (1, 3)),
        (["8", "2"], "b  c d e f g", "bcdefg", (1, 6)),
    ],
)
def test_passage_covers_all_references(load_dialogues, cited, knowledge, spans, grounding):
    (turn,) = load_dialogues([make_user_row(), make_agent_row(*cited)]).train
    assert turn.passage == Passage("Boats-Rafts", tuple(spans))
    assert (turn.knowledge, turn.grounding) == (knowledge, grounding)


@pytest.mark.parametrize("passages", [False, True])
def test_turns_cite_the_passages_that_contain_their_spans(load_dialogues, passages):
    references = [["2", "1"], ["3", "4"], ["8", "2"]]  # Span 3 is blank.
    corpus = load_dialogues(
        *([make_user_row(), make_agent_row(*cited)] for cited in references), passages=passages
    )
    assert [(s.id, s.document, s.answer) for s in corpus.knowledge_base] == [
        ("park/boats/1", "park/boats", "a b"),
        ("park/boats/2", "park/boats", "c d e"),
        ("park/boats/3", "park/boats", "f g"),
        ("park/torn/1", "park/torn", "hi"),
    ]
    first, second, third, _ = corpus.knowledge_base
    assert first == Snippet(
        "Boats-Rafts", "a b", "", "park", passage=Passage("Boats-Rafts", ("a", "b"))
    )
    assert [turn.cited for turn in corpus.train] == [(first,), (second,), (first, third)]
    assert ({turn.subject for turn in corpus.train}, corpus.snippets) == ({"park/boats"}, [])


def test_merged_windows_do_not_leak_the_grounding_position(tmp_path, make_document):
    document = make_document([f"span {number}" for number in range(1, 401)])
    write_json(tmp_path / "doc.json", {"doc_data": {"park": {"d": document}}})
    (document,) = read_documents(tmp_path / "doc.json", 4).values()
    groundings = set()
    for last in range(4, 400, 4):
        cited = [document.spans_by_id[str(number)] for number in (last, last + 1)]
        passage, grounding = document.build_grounded_passage(cited)
        assert len(passage.spans) == 4
        assert [passage.spans[number - 1] for number in grounding] == [s.text for s in cited]
        groundings.add(grounding)
    assert groundings == {(1, 2), (2, 3), (3, 4)}


@pytest.mark.parametrize("passages", [False, True])
@pytest.mark.parametrize(
    ("cited", "reason"),
    [
        ([], "no usable reference"),
        ([None], "no usable reference"),
        (["3"], "references to blank spans only"),
        (["1", ("torn", "1")], "references to several documents"),
        ([("cars", "1")], "a reference to a document that does not exist"),
        (["1", "9"], "a reference to a span that does not exist"),
        (["1", None], "a reference to a span that does not exist"),
        ([("torn", "1")], "a reference to a span whose offsets do not give its text"),
    ],
)
def test_invalid_references_are_skipped_and_counted(load_dialogues, cited, reason, passages):
    corpus = load_dialogues(
        [make_user_row(), make_agent_row("1")],
        [make_user_row(), make_agent_row(*cited)] * 2,
        passages=passages,
    )
    assert [turn.knowledge for turn in corpus.train] == ["a"]
    (note,) = corpus.notes
    assert note.startswith(f"Left out 2 of the train turns for {reason} (the first: ")
    assert note.endswith("multidoc2dial_dial_train.json, park, dialogue 2, turn 2).")


def test_empty_split_error_lists_the_skip_reasons(load_dialogues):
    with pytest.raises(InputError, match=r"train split has no usable.*no usable ref.*blank reply"):
        load_dialogues(
            [make_user_row(), make_agent_row(), make_user_row(), make_agent_row("1", text=" ")]
        )


def test_unknown_role_is_named(load_dialogues):
    with pytest.raises(InputError, match=r'dialogue 1, turn 1: "role" .* not "bot"'):
        load_dialogues([make_user_row() | {"role": "bot"}])


@pytest.mark.parametrize("placeholder", [False, True])
@pytest.mark.parametrize(("count", "held_out"), [(2, [0]), (51, [0, 25, 50])])
def test_validation_file_replaces_a_missing_or_placeholder_test_file(
    multidoc2dial_directory, load_dialogues, placeholder, count, held_out
):
    test_file = multidoc2dial_directory / "multidoc2dial_dial_test.json"
    test_file.unlink()
    if placeholder:
        dummy = {
            "dial_id": multidoc2dial.PLACEHOLDER_DIALOGUE_ID,
            "turns": [make_user_row(), make_agent_row("1")],
        }
        write_json(test_file, {"dial_data": {"park": [dummy]}})
    corpus = load_dialogues(
        *([make_user_row(), make_agent_row("1", text=str(n))] for n in range(count))
    )
    assert [int(turn.response) for turn in corpus.validation] == held_out
    assert [int(t.response) for t in corpus.train] == [n for n in range(count) if n not in held_out]
    assert [turn.history for turn in corpus.test] == [("validation?",)]
    assert corpus.notes == (multidoc2dial.NO_TEST_FILE_NOTE,)


def test_local_copy_counts_and_grounding(shared_data):
    corpus = load_corpus("multidoc2dial", str(shared_data / "multidoc2dial"), passages=True)
    splits = (corpus.train, corpus.validation, corpus.test)
    assert ([len(turns) for turns in splits], corpus.notes) == ([3360, 221, 620], ())
    for turn in corpus.train + corpus.validation + corpus.test:
        assert all(turn.passage.spans[number - 1] in turn.knowledge for number in turn.grounding)
        cited_spans = {span for snippet in turn.cited for span in snippet.passage.spans}
        assert {turn.passage.spans[number - 1] for number in turn.grounding} <= cited_spans
    assert len({snippet.id for snippet in corpus.knowledge_base}) == len(corpus.knowledge_base)
    assert len({snippet.document for snippet in corpus.knowledge_base}) == 274


@pytest.fixture
def official_turns(shared_data, tmp_path):
    """The official sample's turns, with the documents that it lacks taken from the local copy."""
    sample = shared_data / "multidoc2dial_official_sample"
    merged, official = (
        json.loads((directory / "multidoc2dial_doc.json").read_text(encoding="utf-8"))
        for directory in (shared_data / "multidoc2dial", sample)
    )
    merged["doc_data"]["ssa"] |= official["doc_data"]["ssa"]
    write_json(tmp_path / "multidoc2dial_doc.json", merged)
    for path in sample.glob("multidoc2dial_dial_*.json"):
        shutil.copyfile(path, tmp_path / path.name)
    corpus = load_corpus("multidoc2dial", str(tmp_path), passages=True)
    return corpus.train + corpus.validation + corpus.test


def test_official_sample_has_the_agent_acts(official_turns):
    # Three more query_condition turns cite a document that neither copy has.
    acts = collections.Counter(turn.act for turn in official_turns)
    assert acts == {"respond_solution": 57, "query_condition": 7}


def match_passage_by_text(grounding, passages):
    """The official rule: the first passage that contains the grounding, exactly or loosely."""

    def remove_whitespace(text):
        return re.sub(r"\s", "", text.lower())

    for passage in passages:
        text = f"{passage.title} // {' '.join(passage.spans)}"
        if grounding in text or remove_whitespace(grounding)[3:-3] in remove_whitespace(text):
            return passage
    return None


def test_span_ids_agree_with_the_official_text_match(shared_data, official_turns):
    path = shared_data / "multidoc2dial_official_sample/multidoc2dial_doc.json"
    pairs = [
        (turn.passage, match_passage_by_text(turn.knowledge, document.passages))
        for (_, doc_id), document in read_documents(path, 8).items()
        if doc_id.endswith("#1_0")  # No reply cites the third, which repeats parts of the first.
        for turn in official_turns
        if turn.passage in document.passages
    ]
    assert len(pairs) == 19
    assert [by_id for by_id, _ in pairs] == [by_text for _, by_text in pairs]

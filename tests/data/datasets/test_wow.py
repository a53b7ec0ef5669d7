import shutil

import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Passage, Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json


def test_raw_turns_start_with_the_topic_and_require_knowledge(raw_wow_directory):
    corpus = load_corpus("wow", str(raw_wow_directory))
    assert corpus.train == [
        Turn(("train",), "k1", "w1"),
        Turn(("train", "w1", "a1", "w2", "a2"), "k3", "w3"),
        Turn(("train a1", "w1", "a2"), "k2", "w2"),
    ]
    assert (corpus.snippets, corpus.notes) == ([], ())


@pytest.mark.parametrize(("test_split", "name"), [("seen", "random"), ("unseen", "topic")])
def test_raw_test_split(raw_wow_directory, test_split, name):
    corpus = load_corpus("wow", str(raw_wow_directory), test_split)
    assert corpus.validation[0].history == ("valid_random_split",)
    assert corpus.test[0].history == (f"test_{name}_split",)


@pytest.mark.parametrize("test_split", ["seen", "unseen"])
def test_logs_and_labels_test_split(tmp_path, test_split):
    for name in ("train", "val_seen", "test_seen", "test_unseen"):
        write_json(tmp_path / name / "logs.json", [[{"speaker": "U", "text": name}]] * 2)
        labels = [{"target": bool(k), "knowledge": k, "response": "r"} for k in (None, "k")]
        write_json(tmp_path / name / "labels.json", labels)
    corpus = load_corpus("wow", str(tmp_path), test_split)
    assert corpus.validation == [Turn(("val_seen",), "k", "r")]
    assert corpus.test == [Turn((f"test_{test_split}",), "k", "r")]


def test_directory_in_neither_layout_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"neither train\.json"):
        load_corpus("wow", str(tmp_path))


def test_unknown_speaker_is_named(tmp_path):
    write_json(tmp_path / "train.json", [{"dialog": [{"speaker": "0_Bot", "text": "Hi"}]}])
    with pytest.raises(InputError, match=r"dialogue 1, turn 1: .*0_Bot"):
        load_corpus("wow", str(tmp_path))


@pytest.fixture
def load_with_passages(tmp_path):
    """Returns a loader of two wizard turns. The first has a passage; the last checks `sentence`."""

    def make_row(speaker, retrieved, **fields):
        return {"speaker": speaker, "text": "t", "retrieved_passages": retrieved, **fields}

    def write_and_load(sentence, key="self_0", title="no_passages_used", passages=True):
        older = [{"Old news": ["all", "old"]}, {"New": ["shadowed"]}]
        dialog = [
            make_row("0_Apprentice", [{"Stale": ["stale"]}]),
            make_row("1_Wizard", older, checked_sentence={"chosen_Tea_0": "all"}),
            make_row("0_Apprentice", [{"New": [" ", "new ", "all", "old"]}]),
            make_row("1_Wizard", [{"Own": ["own"]}], checked_sentence={key: sentence}),
        ]
        dialog[-1]["checked_passage"] = {"none": title}
        dialogue = {"chosen_topic": "Tea", "chosen_topic_passage": ["all"], "dialog": dialog}
        for name in ("train", "valid_random_split", "test_random_split"):
            write_json(tmp_path / f"{name}.json", [dialogue])
        return load_corpus("wow", str(tmp_path), passages=passages, choices_for=("train",))

    return write_and_load


@pytest.mark.parametrize(
    ("checked", "passage", "number"),
    [
        (("all", "self_Old_news_0", "New"), Passage("New", ("new", "all", "old")), 2),
        (("all", "self_Old_news_0", "Stale"), Passage("Old news", ("all", "old")), 1),
        (("all",), Passage("Tea", ("all",)), 1),
        (("old", "chosen_Tea_0", "Tea"), Passage("New", ("new", "all", "old")), 3),
    ],
)
def test_gold_passage_is_chosen_by_title_then_key_then_order(
    load_with_passages, checked, passage, number
):
    turn = load_with_passages(*checked).train[-1]
    assert (turn.passage, turn.grounding, turn.act) == (passage, (number,), "")


@pytest.mark.parametrize("sentence", ["stale", "own", "shadowed"])
def test_sentence_in_no_candidate_passage_is_skipped_and_counted(load_with_passages, sentence):
    corpus = load_with_passages(sentence)
    assert [turn.knowledge for turn in corpus.train] == ["all"]
    assert corpus.notes[0].startswith("Left out 1 of the train turns for a checked sentence")
    assert corpus.notes[0].endswith("train.json, dialogue 1, turn 4).")


def get_ids(snippets):
    return [snippet.id for snippet in snippets]


def test_choices_are_the_sentences_of_the_topic_and_the_last_two_retrievals(load_with_passages):
    corpus = load_with_passages("old", passages=False)
    first, last = corpus.train
    assert get_ids(first.choices) == ["Tea/1", "Stale/1"]
    assert get_ids(last.choices) == ["Tea/1", "New/1", "New/2", "New/3", "Old news/1", "Old news/2"]
    assert (last.choices[1], last.choices[1].document) == (Snippet("New", "new"), "New")
    assert (get_ids(last.cited), last.subject) == (["New/3", "Old news/2"], "Tea")
    assert first.choices[0] is last.choices[0]
    assert [(turn.choices, turn.subject) for turn in corpus.test] == [((), "Tea")] * 2


def test_sentence_in_no_choice_is_kept_without_citations(load_with_passages):
    turn = load_with_passages("own", passages=False).train[-1]
    assert (turn.knowledge, turn.cited, len(turn.choices)) == ("own", (), 6)


def test_with_passages_the_choices_are_passages_and_the_gold_is_cited_first(load_with_passages):
    turn = load_with_passages("old", "self_Old_news_1").train[-1]
    assert (get_ids(turn.choices), get_ids(turn.cited)) == (
        ["Tea", "New", "Old news"],
        ["Old news", "New"],
    )
    assert turn.cited[0] == Snippet("Old news", "all old", passage=turn.passage)


def test_local_raw_sample_with_choices(shared_data, raw_wow_directory):
    shutil.copyfile(shared_data / "wow_raw_sample/train.json", raw_wow_directory / "train.json")
    corpus = load_corpus("wow", str(raw_wow_directory), choices_for=("train",))
    assert corpus == load_corpus("wow", str(raw_wow_directory))
    for turn in corpus.train:
        assert {snippet.answer for snippet in turn.cited} == {turn.knowledge}
        assert len(set(get_ids(turn.choices))) == len(turn.choices)
    assert get_ids(corpus.train[2].cited) == ["Time travel in fiction/4"]


def test_local_raw_sample_with_passages(shared_data, tmp_path):
    for name in ("train", "valid_random_split", "test_random_split"):
        shutil.copyfile(shared_data / "wow_raw_sample/train.json", tmp_path / f"{name}.json")
    turns = load_corpus("wow", str(tmp_path), passages=True).train
    turns_without_passages = load_corpus("wow", str(tmp_path)).train
    assert [
        Turn(turn.history, turn.knowledge, turn.response) for turn in turns
    ] == turns_without_passages
    assert all(turn.passage.spans[turn.grounding[0] - 1] == turn.knowledge for turn in turns)
    assert (turns[2].passage.title, turns[2].grounding) == ("Time travel in fiction", (4,))


def test_local_copy_counts(shared_data):
    corpus = load_corpus("wow", str(shared_data / "wow"))
    assert (len(corpus.train), len(corpus.test), corpus.notes) == (6995, 3619, ())


def test_local_raw_sample(shared_data, raw_wow_directory):
    shutil.copyfile(shared_data / "wow_raw_sample/train.json", raw_wow_directory / "train.json")
    turns = load_corpus("wow", str(raw_wow_directory)).train
    assert len(turns) == 4 + 4 + 5 + 5 + 5
    assert turns[0].history == ("Science fiction",)
    assert turns[4].history[0].startswith("Internet access ")

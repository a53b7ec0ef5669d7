import dataclasses

import pytest

from ra2fd_jax.data import corpus as corpus_module
from ra2fd_jax.data.corpus import DatasetOptions, load_corpus, register_dataset
from ra2fd_jax.data.corpus_validation import validate_corpus
from ra2fd_jax.data.records import Corpus, Passage, Snippet, Turn
from ra2fd_jax.errors import InputError

TURN = Turn(("When do you open?",), "We open at 9.", "At nine.")
FAQ = [Snippet("Dogs?", "No."), Snippet("Hours?", "We open at 9.", "Ash Inn")]


def make_corpus(*turns, **fields):
    return Corpus(**dict.fromkeys(("train", "validation", "test"), [*turns] or [TURN]) | fields)


@pytest.fixture(autouse=True)
def _isolate_registry(monkeypatch):
    monkeypatch.setattr(corpus_module, "DATASETS", dict(corpus_module.DATASETS))


def test_in_memory_dataset_is_validated_and_limited():
    register_dataset("shop", lambda options: make_corpus(Turn(("Hi",)), TURN, TURN))
    corpus = load_corpus("shop", limit=1)
    assert corpus.train == corpus.test == [TURN]
    assert corpus.notes[0].startswith("Left out 1 of the train turns for blank knowledge")
    assert corpus.notes[0].endswith("(the first: train[0]).")


def test_loader_receives_options_and_download_runs_only_without_a_directory(tmp_path):
    received_options = []
    register_dataset(
        "shop",
        lambda options: received_options.append(options) or make_corpus(),
        test_splits=["seen", "hard"],
        download=lambda test_split: tmp_path / test_split,
    )
    load_corpus("shop", test_split="hard", window=3)
    load_corpus("shop", str(tmp_path))
    assert received_options == [
        DatasetOptions(
            name="shop",
            directory=tmp_path / "hard",
            is_downloaded=True,
            test_split="hard",
            window=3,
        ),
        DatasetOptions(name="shop", directory=tmp_path),
    ]
    with pytest.raises(InputError, match="Choose from: seen, hard"):
        load_corpus("shop", test_split="easy")


def test_registering_a_name_again_replaces_the_loader():
    register_dataset("shop", lambda options: None)
    register_dataset("shop", lambda options: make_corpus())
    assert load_corpus("shop").test == [TURN]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "dstc9"}, '"dstc9" is the name of a built-in'),
        ({"name": "own_data"}, '"own_data" is the name of a built-in'),
        ({"name": "in_memory"}, '"in_memory" is the name of a built-in'),
        ({"name": ""}, "name must be a non-empty string"),
        ({"loader": make_corpus()}, "loader must be callable, not Corpus"),
        ({"test_splits": "seen"}, "test_splits must be a non-empty list"),
    ],
)
def test_invalid_registration_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        register_dataset(**{"name": "shop", "loader": lambda options: make_corpus()} | arguments)


@pytest.mark.parametrize(
    ("loaded_value", "message"),
    [
        (None, "the loaded value must be a Corpus, not None"),
        (make_corpus(train=TURN), "train must be a list of Turn"),
        (make_corpus(test=[TURN, {"history": []}]), r"test\[1\] must be a Turn, not \{"),
        (
            make_corpus(Turn("Hi", "k", "r")),
            r"train\[0\]\.history must be a tuple of str, not 'Hi'",
        ),
        (make_corpus(Turn(("Hi",), "k", 3)), r"train\[0\]\.response must be a str, not 3"),
        (make_corpus(snippets=["No."]), r"snippets\[0\] must be a Snippet"),
        (make_corpus(snippets=[Snippet("Q", None)]), r"snippets\[0\]\.answer must be a str"),
        (make_corpus(snippets=[Snippet("Q", "A", id="7")] * 2), 'two .* have the id "7"'),
        (make_corpus(notes="A note."), "notes must be a tuple of str"),
        (make_corpus(validation=[]), "the validation split has no usable turns"),
    ],
)
def test_invalid_loader_result_is_reported(loaded_value, message):
    register_dataset("shop", lambda options: loaded_value)
    with pytest.raises(InputError, match=f'^The data set "shop": {message}'):
        load_corpus("shop")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "passage must be a Passage, not None"),
        ({"passage": Passage("", ("a",)), "grounding": (2,)}, r"from 1 to 1, not \(2,\)"),
    ],
)
def test_passages_are_validated_only_if_requested(fields, message):
    corpus = make_corpus(dataclasses.replace(TURN, **fields))
    register_dataset("shop", lambda options: corpus, has_passages=True)
    assert load_corpus("shop") == corpus
    with pytest.raises(InputError, match=message):
        load_corpus("shop", passages=True)


@pytest.mark.parametrize("cited", [(), (FAQ[1],)])
def test_knowledge_base_ids_and_citations_have_defaults(cited):
    corpus = validate_corpus(make_corpus(dataclasses.replace(TURN, cited=cited), snippets=FAQ))
    for result in corpus, validate_corpus(corpus):
        assert result.knowledge_base == result.snippets == FAQ
        assert [s.id for s in result.knowledge_base + result.snippets] == ["1", "2", "1", "2"]
        assert [snippet.id for snippet in result.test[0].cited] == ["2"]

import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import read_json


def test_turns_and_snippets(dstc9_directory):
    corpus = load_corpus("dstc9", str(dstc9_directory))
    assert corpus.test == [
        Turn(("Hi. A room.", "Mole's?", "Dogs?"), "No.", "Sorry."),
        Turn(("Visa?",), "Cash only.", "Cash."),
    ]
    assert corpus.snippets == [
        Snippet("Dogs?", "No.", "Mole's Hill-Top Inn", "hotel"),
        Snippet("Gym?", "On floor 2.", "SoHo by KLM", "hotel"),
        Snippet("Cards?", "Cash only.", "", "taxi"),
    ]
    assert "rules forbade" in corpus.injection_notes[0]


def test_turns_cite_the_knowledge_base_which_ignores_the_limit(dstc9_directory):
    corpus = load_corpus("dstc9", str(dstc9_directory))
    assert [(snippet.id, snippet.document) for snippet in corpus.knowledge_base] == [
        ("hotel/7/0", "hotel/7"),
        ("hotel/8/0", "hotel/8"),
        ("taxi/*/3", "taxi/*"),
    ]
    assert [([snippet.id for snippet in turn.cited], turn.subject) for turn in corpus.test] == [
        (["hotel/7/0"], "Mole's Hill-Top Inn"),
        (["taxi/*/3"], "taxi"),
    ]
    assert load_corpus("dstc9", str(dstc9_directory), limit=1).knowledge_base == corpus.snippets


def edit_json_file(path, mutate):
    entries = read_json(path)
    mutate(entries)
    write_json(path, entries)


@pytest.mark.parametrize(
    ("name", "mutate", "message"),
    [
        ("logs", lambda rows: rows.pop(), "have 2 and 3 entries"),
        ("logs", lambda rows: rows[1][2].update(speaker="X"), 'entry 2, utterance 3: "speaker"'),
        ("labels", lambda rows: rows[0].update(target="no"), 'entry 1: "target" must be true'),
        ("labels", lambda rows: rows[2].pop("response"), 'entry 3: "response" is missing'),
        ("labels", lambda rows: rows[1]["knowledge"][0].update(doc_id=5), "no snippet .* doc_id 5"),
    ],
)
def test_errors_give_the_location_and_cause(dstc9_directory, name, mutate, message):
    edit_json_file(dstc9_directory / f"data/val/{name}.json", mutate)
    with pytest.raises(InputError, match=f"val.*{message}"):
        load_corpus("dstc9", str(dstc9_directory))


def test_turn_without_a_final_user_utterance_is_skipped_and_noted(dstc9_directory):
    edit_json_file(dstc9_directory / "data/val/logs.json", lambda rows: rows[1].pop())
    corpus = load_corpus("dstc9", str(dstc9_directory))
    assert [turn.response for turn in corpus.validation] == ["Cash."]
    assert "Left out 1 of the validation turns" in corpus.notes[0]
    assert "logs.json, entry 2" in corpus.notes[0]


def test_local_copy_counts_and_citations(shared_data):
    corpus = load_corpus("dstc9", str(shared_data / "dstc9"))
    parts = (corpus.train, corpus.validation, corpus.test, corpus.snippets, corpus.injection_notes)
    assert [len(part) for part in parts] == [2337, 336, 1981, 12039, 1]
    labels = read_json(shared_data / "dstc9/data_eval/test/labels.json")
    assert [[snippet.id for snippet in turn.cited] for turn in corpus.test] == [
        ["{domain}/{entity_id}/{doc_id}".format(**entry) for entry in label["knowledge"]]
        for label in labels
        if label["target"]
    ]
    assert "Acorn Guest House" in {snippet.entity for snippet in corpus.snippets}
    assert {snippet.domain for snippet in corpus.snippets if not snippet.entity} == {
        "taxi",
        "train",
    }


def test_evaluation_knowledge_base_contains_the_training_knowledge_base(shared_data):
    training, test = (
        read_json(shared_data / "dstc9" / part / "knowledge.json") for part in ("data", "data_eval")
    )
    for domain, entities in training.items():
        for entity_id, entity in entities.items():
            assert entity["docs"].items() <= test[domain][entity_id]["docs"].items()

import random
import shutil

import pyarrow
import pyarrow.parquet
import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.datasets import faithdial
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import read_json


def make_wow_dialogue(topic, knowledge=("k0", "k1", "k2")):
    """Each utterance retrieves one page, named after it. The topic's page has the knowledge."""
    dialog = []
    for number, sentence in enumerate(knowledge):
        for speaker, text in [("0_Apprentice", f"{topic} q"), ("1_Wizard", f'{topic} "r"')]:
            retrieved = [{f"{speaker[2]}{number}": ["other"]}]
            dialog += [
                {"speaker": speaker, "text": f"{text}{number}", "retrieved_passages": retrieved}
            ]
        dialog[-1]["checked_sentence"] = {"chosen_0": sentence}
    return {"chosen_topic": topic, "chosen_topic_passage": sorted({*knowledge}), "dialog": dialog}


def make_faithdial_rows(dialogue, changes=(), rng=None):
    """Converts `dialogue` to FaithDial rows. `changes` are the (row index, field) pairs to edit."""
    rows, history = [], []
    for index, utterance in enumerate(dialogue["dialog"]):
        if "Wizard" in utterance["speaker"] and history:
            texts = {
                "question": history[-1],
                "reply": utterance["text"].replace('"', "''"),
                "knowledge": next(iter(utterance["checked_sentence"].values())),
            }
            texts |= {
                field_name: f"new {field_name} {index}"
                for number, field_name in changes
                if number == len(rows)
            }
            is_faithful = rng is not None and rng.random() < 0.5
            row = {
                "history": [*history[:-1], texts["question"]],
                "knowledge": texts["knowledge"],
                "response": texts["reply"] if is_faithful else "Edited.",
                "original_response": None if is_faithful else texts["reply"],
            }
            rows.append(row)
        history.append(utterance["text"])
    return rows


def edit_all_fields(number):
    return [(number, field_name) for field_name in ("question", "reply", "knowledge")]


def get_page_titles(turn):
    return list(dict.fromkeys(choice.document for choice in turn.choices))


@pytest.fixture
def load_aligned(faithdial_directory, tmp_path):
    """Returns a function that writes both training files, and no other WoW file, and loads them."""

    def write_and_load(originals, dialogues):
        write_json(tmp_path / "wow/train.json", originals)
        write_json(faithdial_directory / "data/train.json", [{"utterances": d} for d in dialogues])
        directories = {"folder": str(faithdial_directory), "wow_folder": str(tmp_path / "wow")}
        return load_corpus("faithdial", **directories, choices_for=("train",))

    return write_and_load


def test_turns_get_the_choices_of_their_originals_and_are_otherwise_unchanged(
    load_aligned, faithdial_directory
):
    tea = make_wow_dialogue("Tea")
    corpus = load_aligned(
        [make_wow_dialogue("Jam"), tea], [make_faithdial_rows(tea, [(2, "knowledge")])]
    )
    expected = [["Tea", "A0"], ["Tea", "A1", "W0"], ["Tea", "A2", "W1"]]
    assert [get_page_titles(turn) for turn in corpus.train] == expected
    assert [[s.id for s in turn.cited] for turn in corpus.train] == [["Tea/1"], ["Tea/2"], []]
    assert {turn.subject for turn in corpus.train} == {"Tea"}
    assert corpus == load_corpus("faithdial", str(faithdial_directory))


def test_alignment_is_robust_to_random_edits(load_aligned):
    rng = random.Random(0)
    originals = [make_wow_dialogue(f"T{n}", rng.choices(["k0", "k1"], k=4)) for n in range(100)]
    dialogues = []
    for dialogue in originals:
        changes = [
            c
            for number in range(1, 4)
            for c in rng.sample(edit_all_fields(number), rng.randrange(2))
        ]
        changes += rng.sample(edit_all_fields(0), 2)
        dialogues.append(make_faithdial_rows(dialogue, changes, rng))
    corpus = load_aligned(rng.sample(originals, 100), dialogues)
    expected = [[f"T{n}", f"A{number}"] for n in range(100) for number in range(4)]
    assert ([get_page_titles(turn)[:2] for turn in corpus.train], corpus.retrieval_notes) == (
        expected,
        (),
    )


def test_repeated_sentence_is_disambiguated_by_position(load_aligned):
    tea = make_wow_dialogue("Tea", ["k"] * 3)
    changes = [(number, field_name) for number in (1, 2) for field_name in ("question", "reply")]
    first, _, third = make_faithdial_rows(tea, changes)
    assert [get_page_titles(turn)[1] for turn in load_aligned([tea], [[first, third]]).train] == [
        "A0",
        "A2",
    ]


def test_unaligned_turns_are_kept_and_never_get_later_candidates(load_aligned):
    tea = make_wow_dialogue("Tea", ["k0", "k1", "k2", "k3"])
    corpus = load_aligned(
        [tea],
        [
            make_faithdial_rows(tea, edit_all_fields(0) + edit_all_fields(2)),
            make_faithdial_rows(make_wow_dialogue("Jam")),
        ],
    )
    second = ["Tea", "A1", "W0"]
    expected = [["Tea"], second, second, ["Tea", "A3", "W2"], [], [], []]
    assert [
        get_page_titles(turn) for turn in corpus.train
    ] == expected  # Jam and Tea match only in knowledge.
    (note,) = corpus.retrieval_notes
    assert note.startswith("5 of FaithDial's 7 train turns match no Wizard of Wikipedia turn")
    assert note.endswith("an earlier point in their dialogue, and 3 have none.")


def test_tie_between_dialogues_is_no_match(load_aligned):
    tea = make_wow_dialogue("Tea")
    corpus = load_aligned([tea, tea | {"chosen_topic": "Jam"}], [make_faithdial_rows(tea)])
    assert [turn.choices for turn in corpus.train] == [()] * 3


def test_parquet_rows_are_grouped_into_dialogues(load_aligned, faithdial_directory, tmp_path):
    originals = [make_wow_dialogue("Tea"), make_wow_dialogue("Jam")]
    dialogues = [make_faithdial_rows(dialogue, edit_all_fields(1)) for dialogue in originals]
    expected = [turn.choices for turn in load_aligned(originals, dialogues).train]
    (faithdial_directory / "data/train.json").unlink()
    rows = [row | {"dialog_idx": n} for n, dialogue in enumerate(dialogues) for row in dialogue]
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, faithdial_directory / "data/train.parquet")
    corpus = faithdial.read_faithdial(faithdial_directory, "seen", tmp_path / "wow", ("train",))
    assert [turn.choices for turn in corpus.train] == expected


@pytest.mark.parametrize(
    ("split", "test_split", "name", "sources"),
    [
        ("validation", "seen", "valid", ["valid_random_split", "valid_topic_split"]),
        ("test", "seen", "test_random_split", ["test_random_split"]),
        ("test", "unseen", "test_topic_split", ["test_topic_split"]),
        ("test", "all", "test", ["test_random_split", "test_topic_split"]),
    ],
)
def test_split_requires_only_its_wow_files(
    faithdial_directory, tmp_path, split, test_split, name, sources
):
    dialogues = [
        {"utterances": make_faithdial_rows(make_wow_dialogue(source, ["k"]))} for source in sources
    ]
    write_json(faithdial_directory / f"data/{name}.json", dialogues)
    arguments = (faithdial_directory, test_split, tmp_path, (split,))
    for source in sources:
        with pytest.raises(InputError, match=rf"has no {source}\.json.*data\.wow_dir"):
            faithdial.read_faithdial(*arguments)
        write_json(tmp_path / f"{source}.json", [make_wow_dialogue(source, ["k"])])
    turns = getattr(faithdial.read_faithdial(*arguments), split)
    assert [turn.subject for turn in turns] == sources


def test_local_copy_without_wow_has_no_choices_and_a_note(faithdial_directory):
    corpus = load_corpus("faithdial", str(faithdial_directory), choices_for=("test",))
    assert [turn.choices for turn in corpus.test] == [(), ()]
    assert corpus.retrieval_notes == (faithdial.NO_WOW_NOTE,)


def test_edited_copies_of_the_local_raw_sample(shared_data, raw_wow_directory, load_aligned):
    sample = shared_data / "wow_raw_sample/train.json"
    shutil.copyfile(sample, raw_wow_directory / "train.json")
    turns = load_corpus("wow", str(raw_wow_directory), choices_for=("train",)).train
    originals = [d for d in read_json(sample) if "Apprentice" in d["dialog"][0]["speaker"]]
    changes = [(0, "question"), (1, "question"), (1, "reply"), (3, "reply")]
    corpus = load_aligned(
        read_json(sample), [make_faithdial_rows(d, changes, random.Random(0)) for d in originals]
    )
    topics = {dialogue["chosen_topic"] for dialogue in originals}
    expected = [(turn.choices, turn.cited) for turn in turns if turn.subject in topics]
    assert len(expected) >= 4
    assert [(turn.choices, turn.cited) for turn in corpus.train] == expected

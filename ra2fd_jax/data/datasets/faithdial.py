"""FaithDial, as its raw JSON files or as the Hub's Parquet files."""

import itertools
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ra2fd_jax.data.datasets import wow
from ra2fd_jax.data.datasets.wow_alignment import EditedTurn, WowAligner
from ra2fd_jax.data.datasets.wow_dialogues import read_wow_dialogues
from ra2fd_jax.data.formats.parquet_files import read_parquet
from ra2fd_jax.data.histories import Utterance, build_alternating_history
from ra2fd_jax.data.records import Corpus, Turn
from ra2fd_jax.data.skipped_records import SPLITS
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import (
    enumerate_with_locations,
    get_field,
    get_string_list_field,
    get_text_field,
    read_json,
)

TEST_FILE_STEMS = {"seen": "test_random_split", "unseen": "test_topic_split", "all": "test"}
NO_WOW_NOTE = (
    "FaithDial's turns have no candidates to retrieve from. They come from Wizard of Wikipedia in "
    "ParlAI's layout: set data.wow_dir to its directory."
)

_DialogueRows = list[tuple[str, Any]]  # The (source location, row) pairs of one dialogue.


def get_json_file_names(test_split: str) -> list[str]:
    """Returns the raw file name of each of `SPLITS`."""
    return [f"{stem}.json" for stem in ("train", "valid", TEST_FILE_STEMS[test_split])]


def read_faithdial(
    directory: Path,
    test_split: str,
    wow_directory: Path | None = None,
    choices_for: Collection[str] = (),
) -> Corpus:
    """Reads `directory`. The splits in `choices_for` get choices from `wow_directory`, if given."""
    if (directory / "data").is_dir():  # A clone of the Hub repository.
        directory /= "data"
    splits = []
    notes = [NO_WOW_NOTE] if choices_for and wow_directory is None else []
    for split, file_name in zip(SPLITS, get_json_file_names(test_split), strict=True):
        dialogues = _read_dialogues(directory / file_name)
        if wow_directory is None or split not in choices_for:
            splits.append([_parse_turn(row, loc) for rows in dialogues for loc, row in rows])
            continue
        results = _align_with_wow(dialogues, wow_directory, _get_wow_file_names(split, test_split))
        splits.append([turn for turn, _ in results])
        if unaligned_turns := [turn for turn, is_aligned in results if not is_aligned]:
            notes.append(_describe_unaligned_turns(split, unaligned_turns, len(results)))
    train, validation, test = splits
    return Corpus(train, validation, test, retrieval_notes=tuple(notes))


def _get_wow_file_names(split: str, test_split: str) -> list[str]:
    if split == "train":
        return ["train.json"]
    if split == "validation":
        return ["valid_random_split.json", "valid_topic_split.json"]
    return [name for wow_split, name in wow.TEST_FILES.items() if test_split in (wow_split, "all")]


def _align_with_wow(
    dialogues: list[_DialogueRows], wow_directory: Path, file_names: list[str]
) -> list[tuple[Turn, bool]]:
    paths = [wow_directory / file_name for file_name in file_names]
    if missing_paths := [path for path in paths if not path.exists()]:
        raise InputError(
            f"{wow_directory} has no {missing_paths[0].name}. data.wow_dir must contain Wizard of "
            "Wikipedia in ParlAI's layout, the only layout with candidates."
        )
    aligner = WowAligner([dialogue for path in paths for dialogue in read_wow_dialogues(path)])
    results = []
    for rows in dialogues:
        results += aligner.add_choices([_parse_edited_turn(row, loc) for loc, row in rows])
    return results


def _describe_unaligned_turns(split: str, unaligned_turns: list[Turn], turn_count: int) -> str:
    with_choices_count = sum(bool(turn.choices) for turn in unaligned_turns)
    return (
        f"{len(unaligned_turns)} of FaithDial's {turn_count} {split} turns match no Wizard of "
        f"Wikipedia turn (the first: {unaligned_turns[0].source_location}). {with_choices_count} "
        "of them have the candidates of an earlier point in their dialogue, and "
        f"{len(unaligned_turns) - with_choices_count} have none."
    )


def _read_dialogues(json_path: Path) -> list[_DialogueRows]:
    """Reads `json_path` if it exists, or else the Parquet shards of the same split."""
    if json_path.exists():
        dialogues = enumerate_with_locations(read_json(json_path), "dialogue", str(json_path))
        return [
            enumerate_with_locations(
                get_field(dialogue, "utterances", list, location), "utterance", location
            )
            for location, dialogue in dialogues
        ]
    split = "validation" if json_path.stem == "valid" else json_path.stem
    patterns = (f"{split}.parquet", f"{split}-*.parquet", f"{split}/*.parquet")
    shards = sorted(path for pattern in patterns for path in json_path.parent.glob(pattern))
    if not shards:
        hint = ' To read the full test set, set data.test_split to "all".' if "_" in split else ""
        raise InputError(
            f"{json_path.parent} has none of {json_path.name}, {', '.join(patterns)}.{hint}"
        )
    rows = [row for shard in shards for row in read_parquet(shard)]
    # Without "dialog_idx", the unique source location makes each row a separate dialogue.
    groups = itertools.groupby(rows, key=lambda row: row[1].get("dialog_idx", row[0]))
    return [list(group) for _, group in groups]


def _parse_edited_turn(row: Any, location: str) -> EditedTurn:
    turn = _parse_turn(row, location)
    # The field is null if the original reply was already faithful.
    original_reply = get_text_field(row, "original_response", location, required=False)
    return EditedTurn(turn, original_reply or turn.response)


def _parse_turn(row: Any, location: str) -> Turn:
    texts = get_string_list_field(row, "history", location)
    # The history has no roles, but its last utterance is the user's.
    utterances = (Utterance((len(texts) - n) % 2 == 0, text) for n, text in enumerate(texts, 1))
    return Turn(
        history=build_alternating_history(utterances),
        knowledge=get_field(row, "knowledge", str, location).strip(),
        response=get_field(row, "response", str, location).strip(),
        source_location=location,
    )

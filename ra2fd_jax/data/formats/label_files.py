"""The labels file: one JSON Lines row per training turn, with the teacher's ranked replies.

A row is a turn plus "candidates", a list of {"text", "score", "kf1", "bleu", "rouge_l"}. Users can
edit or replace the file: only each candidate's "text" and the order are read back.
"""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ra2fd_jax.data.records import Turn
from ra2fd_jax.data.serialization import parse_turn, serialize_turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import (
    enumerate_with_locations,
    get_field,
    get_text_field,
    read_json_lines,
)


@dataclasses.dataclass(frozen=True, slots=True)
class Candidate:
    """A teacher reply, with its scores on a scale of 0 to 100."""

    text: str
    kf1: float
    bleu: float
    rouge_l: float

    @property
    def score(self) -> float:
        """The sum that candidates are ranked by."""
        return sum((self.kf1, self.bleu, self.rouge_l))


@dataclasses.dataclass(frozen=True, slots=True)
class PseudoLabel:
    """A training turn and its distinct candidate replies, best first."""

    turn: Turn
    candidates: tuple[str, ...]


def serialize_label(turn: Turn, candidates: Iterable[Candidate]) -> dict[str, Any]:
    """Returns the labels file's row for `turn`. `candidates` must be sorted, best first."""
    candidate_rows = [
        {
            "text": candidate.text,
            "score": candidate.score,
            "kf1": candidate.kf1,
            "bleu": candidate.bleu,
            "rouge_l": candidate.rouge_l,
        }
        for candidate in candidates
    ]
    return serialize_turn(turn) | {"candidates": candidate_rows}


def parse_label(row: dict[str, Any], source_location: str) -> PseudoLabel:
    """Parses one row of a labels file, dropping repeated candidates."""
    candidate_rows = get_field(row, "candidates", list, source_location)
    texts = [
        get_text_field(candidate, "text", location, required=True)
        for location, candidate in enumerate_with_locations(
            candidate_rows, "candidate", source_location
        )
    ]
    return PseudoLabel(parse_turn(row, source_location), tuple(dict.fromkeys(texts)))


def read_labels(path: Path) -> list[PseudoLabel]:
    """Returns the labels in `path` that have candidates. Raises InputError if there are none."""
    labels = [parse_label(row, location) for location, row in read_json_lines(path)]
    if not (labels := [label for label in labels if label.candidates]):
        raise InputError(f"{path} has no turn with a candidate, so there are no training examples.")
    return labels

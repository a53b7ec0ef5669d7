"""Counts the records that a reader skips. Users cannot fix a published release's invalid turns."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from ra2fd_jax.data.records import Corpus, Turn

SPLITS = ("train", "validation", "test")


class SkippedRecord(NamedTuple):
    """The placeholder for an unusable record. `reason` completes "Left out ... for"."""

    reason: str
    source_location: str


def drop_skipped_turns(
    split: str, records: Iterable[Turn | SkippedRecord]
) -> tuple[list[Turn], list[str]]:
    """Returns the turns among `records`, and one note per reason for skipping the others."""
    records = list(records)
    turns = [record for record in records if not isinstance(record, SkippedRecord)]
    skipped = (record for record in records if isinstance(record, SkippedRecord))
    return turns, summarize_skipped_records(f"{split} turns", skipped)


def summarize_skipped_records(plural_noun: str, records: Iterable[SkippedRecord]) -> list[str]:
    """Returns one note per reason. `plural_noun` describes `records`, such as "train turns"."""
    locations_by_reason = collections.defaultdict(list)
    for record in records:
        locations_by_reason[record.reason].append(record.source_location)
    return [
        f"Left out {len(locations)} of the {plural_noun} for {reason} (the first: {locations[0]})."
        for reason, locations in locations_by_reason.items()
    ]


def build_corpus(splits: Iterable[Iterable[Turn | SkippedRecord]], *notes: str) -> Corpus:
    """Builds a corpus from `splits`, in the order of `SPLITS`, and notes the skipped records."""
    kept_splits = []
    for split, records in zip(SPLITS, splits, strict=True):
        turns, split_notes = drop_skipped_turns(split, records)
        kept_splits.append(turns)
        notes += tuple(split_notes)
    train, validation, test = kept_splits
    return Corpus(train, validation, test, notes=notes)

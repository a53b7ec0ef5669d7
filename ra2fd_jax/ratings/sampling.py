"""Samples turns from finished runs, and writes their replies as a blind sheet with its key."""

import hashlib
import json
import random
from collections.abc import Sequence
from pathlib import Path

from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.run_directories import (
    PredictionRows,
    SystemSource,
    find_evaluated_systems,
    read_aligned_predictions,
)
from ra2fd_jax.ratings.rating_key import RatingItem, RatingKey, get_key_path, write_key
from ra2fd_jax.ratings.workbook import SheetRow, save_workbook
from ra2fd_jax.storage.files import validate_output_path, write_atomically

_ID_PREFIX_LETTERS = "bcdfghjkmnpqrstz"  # No spreadsheet parses these as a number or a date.


def write_sheet(
    run_directories: Sequence[Path],
    sheet_path: Path,
    turn_count: int = 100,
    systems: Sequence[str] = (),
    seed: int = 0,
    overwrite: bool = False,
) -> RatingKey:
    """Writes a rating sheet and its key, and returns the key.

    Args:
        run_directories: Finished runs with the same test turns.
        sheet_path: The .xlsx file to write. The key goes to `get_key_path(sheet_path)`.
        turn_count: The number of turns to sample, or all of them if there are fewer.
        systems: The systems to rate. Empty means all.
        seed: Seeds the sample and the order of the rows.
        overwrite: Whether to replace an existing sheet and key.

    Raises:
        InputError: An argument is invalid, or an output exists and `overwrite` is False.
    """
    if sheet_path.suffix.lower() != ".xlsx":
        raise InputError(f"{sheet_path} must end in .xlsx. Raters can save their copies as CSV.")
    if turn_count < 1:
        raise InputError(f"--turns must be at least 1, not {turn_count}.")
    for path in (sheet_path, get_key_path(sheet_path)):
        validate_output_path(path, overwrite, is_file=True)
    sources = _select_systems(find_evaluated_systems(run_directories), systems)
    predictions = read_aligned_predictions(sources)
    items, rows = zip(*_sample_items(predictions, turn_count, random.Random(seed)), strict=True)
    item_ids = _make_item_ids(rows)
    key = RatingKey(tuple(predictions), dict(zip(item_ids, items, strict=True)), seed)
    with write_atomically(sheet_path) as temporary_path:
        save_workbook(temporary_path, dict(zip(item_ids, rows, strict=True)))
        write_key(get_key_path(sheet_path), key)
    return key


def _select_systems(
    sources: dict[str, SystemSource], names: Sequence[str]
) -> dict[str, SystemSource]:
    for name in names:
        if name not in sources:
            raise InputError(f"--systems: there is no {name!r}. Choose from {', '.join(sources)}.")
    return {name: sources[name] for name in names or sources}


def _sample_items(
    predictions: dict[str, PredictionRows], turn_count: int, rng: random.Random
) -> list[tuple[RatingItem, SheetRow]]:
    turns = next(iter(predictions.values()))
    samples = []
    for index in rng.sample(range(len(turns)), min(turn_count, len(turns))):
        systems_by_reply: dict[str, list[str]] = {}
        for system, rows in predictions.items():
            # Whitespace is normalized, since a tokenizer's extra spaces could identify its system.
            reply = " ".join(rows[index]["prediction"].split())
            systems_by_reply.setdefault(reply, []).append(system)
        history, knowledge = turns[index]["history"], turns[index]["knowledge"]
        samples += [
            (RatingItem(index + 1, tuple(systems)), SheetRow(history, knowledge, reply))
            for reply, systems in sorted(systems_by_reply.items())
        ]
    rng.shuffle(samples)
    return samples


def _make_item_ids(rows: Sequence[SheetRow]) -> list[str]:
    """Returns row numbers, prefixed with a hash that identifies the sheet even in a CSV copy."""
    content = json.dumps([[row.history, row.knowledge, row.reply] for row in rows])
    digest = hashlib.sha256(content.encode()).digest()
    prefix = "".join(_ID_PREFIX_LETTERS[byte % len(_ID_PREFIX_LETTERS)] for byte in digest[:6])
    digit_count = len(str(len(rows)))
    return [f"{prefix}-{number:0{digit_count}}" for number in range(1, len(rows) + 1)]

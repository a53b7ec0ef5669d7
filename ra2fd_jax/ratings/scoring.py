"""Computes each system's mean ratings from completed rating sheets and their key."""

import itertools
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ra2fd_jax.data.tables import read_table
from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics import bootstrap
from ra2fd_jax.metrics.agreement import compute_agreement
from ra2fd_jax.ratings.rating_key import (
    ID_COLUMN,
    MAX_RATING,
    MIN_RATING,
    SCALES,
    RatingKey,
    read_key,
)

_log = logging.getLogger(__name__)
_RATING_PATTERN = re.compile(rf"([{MIN_RATING}-{MAX_RATING}])(?:[.,]0+)?")
_RESULT_FORMAT = 1

_Sheet = dict[str, dict[str, float]]  # Ratings by item id and scale. A blank cell is NaN.


def score_sheets(sheet_paths: Sequence[Path], key_path: Path) -> dict[str, Any]:
    """Returns means, paired differences and agreement as JSON. Each sheet is one rater's.

    A statistic is None if there are too few ratings to compute it.

    Raises:
        InputError: A sheet is repeated or has an invalid cell, or no sheet has a rating.
    """
    key = read_key(key_path)
    resolved_paths = [path.resolve() for path in sheet_paths]
    for path, resolved_path in zip(sheet_paths, resolved_paths, strict=True):
        if resolved_paths.count(resolved_path) > 1:
            raise InputError(f"{path} is listed twice. Each sheet counts as one rater.")
    sheets = [_read_sheet(path, key, key_path) for path in sheet_paths]
    ratings_by_scale = {scale: _stack_ratings(sheets, list(key.items), scale) for scale in SCALES}
    if all(np.isnan(ratings).all() for ratings in ratings_by_scale.values()):
        raise InputError(
            f"There are no ratings in {', '.join(map(str, sheet_paths))}. "
            "Pass the raters' completed copies."
        )
    result: dict[str, Any] = {
        "format": _RESULT_FORMAT,
        "turns": len(key.turns),
        "items": len(key.items),
        "raters": {
            str(path): {
                **{scale: _count_ratings(ratings_by_scale[scale][rater_index]) for scale in SCALES},
                "missing_rows": len(key.items) - len(sheets[rater_index]),
            }
            for rater_index, path in enumerate(sheet_paths)
        },
        "systems": {system: {} for system in key.systems},
        "differences": {},
    }
    for scale in SCALES:
        turn_means = {}
        for system in key.systems:
            ratings = _stack_ratings(sheets, key.get_item_ids(system), scale)
            turn_means[system] = np.ma.masked_invalid(ratings).mean(axis=0).filled(np.nan)
            estimate = _estimate_mean(turn_means[system])
            result["systems"][system][scale] = estimate | _count_ratings(ratings)
        for first, second in itertools.combinations(key.systems, 2):
            difference = result["differences"].setdefault(f"{second} - {first}", {})
            difference[scale] = _estimate_mean(turn_means[second] - turn_means[first])
    if len(sheets) > 1:
        agreements = {scale: compute_agreement(ratings_by_scale[scale]) for scale in SCALES}
        result["agreement"] = {
            scale: {"alpha": agreement.alpha, "items": agreement.item_count}
            for scale, agreement in agreements.items()
        }
    return result


def _read_sheet(path: Path, key: RatingKey, key_path: Path) -> _Sheet:
    sheet: _Sheet = {}
    for location, row in read_table(path, [ID_COLUMN, *SCALES]):
        if not (item_id := row[ID_COLUMN]):
            raise InputError(f'{location}: "{ID_COLUMN}" is blank. Restore it, or clear the row.')
        if item_id not in key.items:
            raise InputError(
                f"{location}: the id {item_id[:40]!r} is not in {key_path}. Either the sheet was "
                "written with another key, or this cell was modified."
            )
        if item_id in sheet:
            raise InputError(f"{location}: the id {item_id} is also on an earlier row. Keep one.")
        sheet[item_id] = {
            scale: _parse_rating(row[scale], f'{location}: "{scale}"') for scale in SCALES
        }
    if missing_count := len(key.items) - len(sheet):
        _log.warning(
            "%s lacks %d of the %d rows, which count as unrated. They may have been deleted, or "
            "sorted above the header.",
            path,
            missing_count,
            len(key.items),
        )
    return sheet


def _parse_rating(text: str, location: str) -> float:
    if not text:
        return np.nan
    if not (match := _RATING_PATTERN.fullmatch(text)):
        raise InputError(
            f"{location} is {text[:40]!r}. Enter an integer from {MIN_RATING} to {MAX_RATING}, "
            "or leave it blank."
        )
    return float(match[1])


def _stack_ratings(sheets: list[_Sheet], item_ids: list[str], scale: str) -> np.ndarray:
    """Returns [rater_count, item_count] ratings, with NaN where an item is unrated."""
    return np.array(
        [
            [sheet[item_id][scale] if item_id in sheet else np.nan for item_id in item_ids]
            for sheet in sheets
        ]
    )


def _estimate_mean(turn_values: np.ndarray) -> dict[str, Any]:
    """Returns the mean of the values other than NaN, with its bootstrap confidence interval."""
    values = turn_values[~np.isnan(turn_values)]
    count = len(values)
    return {
        "mean": float(values.mean()) if count else None,
        "interval": (
            bootstrap.compute_confidence_interval(bootstrap.compute_resampled_sums(values) / count)
            if count > 1
            else None
        ),
        "turns": count,
    }


def _count_ratings(ratings: np.ndarray) -> dict[str, int]:
    unrated_count = int(np.isnan(ratings).sum())
    return {"rated": ratings.size - unrated_count, "unrated": unrated_count}

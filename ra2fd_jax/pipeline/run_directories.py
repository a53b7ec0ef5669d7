"""The file layout of a run directory, and readers of finished runs that load no model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import (
    get_field,
    get_string_list_field,
    read_json_lines,
    read_versioned_json,
)

# Relative to the run directory.
RUN_FILE = "run.json"
REPORT_FILE = "report.json"
LABELS_FILE = "label/labels.jsonl"
QUESTIONS_FILE = "questions/questions.jsonl"
SYNTHETIC_TURNS_FILE = "compose/lessons.jsonl"

REPORT_FORMAT = 1
_TURN_KEYS = ("history", "knowledge", "response")

SystemSource = tuple[Path, str]  # A run directory, and the name of a system within that run.
PredictionRows = list[dict[str, Any]]


def get_predictions_path(run_directory: Path, system: str) -> Path:
    """Returns the path of the JSON Lines file with the test predictions of `system`."""
    return run_directory / "predictions" / f"{system}.jsonl"


def find_evaluated_systems(run_directories: Sequence[Path]) -> dict[str, SystemSource]:
    """Returns each system's source by display name: "student", or "a/student" for several runs.

    Raises:
        InputError: `run_directories` is empty, repeats a run, or has one that was not evaluated.
    """
    if not run_directories:
        raise InputError("Pass at least one run directory.")
    resolved_paths = [directory.resolve() for directory in run_directories]
    sources: dict[str, SystemSource] = {}
    for directory, resolved_path in zip(run_directories, resolved_paths, strict=True):
        if resolved_paths.count(resolved_path) > 1:
            raise InputError(f"The run {directory} is listed twice.")
        is_comparison = len(run_directories) > 1
        prefix = f"{_find_unique_suffix(resolved_path, resolved_paths)}/" if is_comparison else ""
        sources |= {prefix + name: (directory, name) for name in _read_system_names(directory)}
    return sources


def read_aligned_predictions(sources: Mapping[str, SystemSource]) -> dict[str, PredictionRows]:
    """Returns each system's rows. Raises InputError unless all have the same turns in order."""
    paths = {name: get_predictions_path(*source) for name, source in sources.items()}
    rows_by_system = {name: _read_predictions(path) for name, path in paths.items()}
    advice = "Only runs with the same test turns can be compared."
    first_system = next(iter(sources), "")
    for name, rows in rows_by_system.items():
        first_rows = rows_by_system[first_system]
        if len(rows) != len(first_rows):
            raise InputError(
                f"{paths[name]} has {len(rows)} turns, but {paths[first_system]} has "
                f"{len(first_rows)}. {advice}"
            )
        for (location, row), (first_location, first_row) in zip(rows, first_rows, strict=True):
            for key in _TURN_KEYS:
                if row[key] != first_row[key]:
                    raise InputError(f'{location}: "{key}" differs from {first_location}. {advice}')
    return {name: [row for _, row in rows] for name, rows in rows_by_system.items()}


def _find_unique_suffix(path: Path, all_paths: Sequence[Path]) -> str:
    """Returns the fewest trailing components that distinguish `path` from the other paths."""
    other_parts = [other.parts for other in all_paths if other != path]
    length = 1
    while any(parts[-length:] == path.parts[-length:] for parts in other_parts):
        length += 1
    return Path(*path.parts[-length:]).as_posix()


def _read_system_names(run_directory: Path) -> list[str]:
    path = run_directory / REPORT_FILE
    if not run_directory.is_dir():
        raise InputError(f"{run_directory} is not a directory. Pass a finished run's directory.")
    if not path.exists():
        raise InputError(f"{run_directory} has no {REPORT_FILE}. Pass a finished run's directory.")
    systems = get_field(read_versioned_json(path, REPORT_FORMAT), "systems", dict, str(path))
    if not systems:
        raise InputError(f"{path} lists no systems. Run the evaluate stage first.")
    return list(systems)


def _read_predictions(path: Path) -> list[tuple[str, dict[str, Any]]]:
    if not (rows := read_json_lines(path)):
        raise InputError(f"{path} is empty. Delete it, and run the evaluate stage again.")
    for location, row in rows:
        get_string_list_field(row, "history", location)
        for key in ("knowledge", "response", "prediction"):
            get_field(row, key, str, location)
    return rows

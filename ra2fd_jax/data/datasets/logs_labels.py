"""The layout that DSTC9 introduced: logs.json and labels.json, paired by index."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ra2fd_jax.data.histories import Utterance, build_alternating_history
from ra2fd_jax.data.records import Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import enumerate_with_locations, get_field, read_json


def read_logs_and_labels(
    directory: Path, add_knowledge: Callable[[Turn, Any, str], Turn]
) -> list[Turn]:
    """Returns `add_knowledge(turn, label, label_location)` for each knowledge-seeking turn."""
    logs, labels = (
        enumerate_with_locations(read_json(path), "entry", str(path))
        for path in (directory / "logs.json", directory / "labels.json")
    )
    if len(logs) != len(labels):
        raise InputError(
            f"{directory}: logs.json and labels.json are paired by index, "
            f"but have {len(logs)} and {len(labels)} entries."
        )
    turns = []
    for (log_location, log), (label_location, label) in zip(logs, labels, strict=True):
        if get_field(label, "target", bool, label_location):
            response = get_field(label, "response", str, label_location).strip()
            history = _parse_history(log, log_location)
            turn = Turn(history, response=response, source_location=log_location)
            turns.append(add_knowledge(turn, label, label_location))
    return turns


def _parse_history(log: Any, log_location: str) -> tuple[str, ...]:
    utterances = []
    for location, row in enumerate_with_locations(log, "utterance", log_location):
        speaker = get_field(row, "speaker", str, location)
        if speaker not in ("U", "S"):
            raise InputError(f'{location}: "speaker" must be "U" or "S", not "{speaker}".')
        utterances.append(Utterance(speaker == "U", get_field(row, "text", str, location)))
    return build_alternating_history(utterances)

"""The schema of run.json. Importing this module does not import JAX."""

import dataclasses
from pathlib import Path
from typing import Any

from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.run_directories import RUN_FILE
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import check_type, get_field, read_versioned_json

_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskRecord:
    """What a task was started with and, once it has finished, what it produced.

    Attributes:
        settings: `PipelineTask.settings`.
        input_ids: The result ID of each dependency, or its file digest if it is editable.
        result_id: Random, and new each time that the task finishes.
        seconds: The duration of the attempt that finished.
        summary: The return value of `PipelineTask.run`.
        file_digests: Of the result files as written. Version 0.1 recorded none.
    """

    settings: dict[str, Any]
    input_ids: dict[str, str | None]
    result_id: str | None = None
    seconds: float | None = None
    summary: dict[str, Any] | None = None
    file_digests: dict[str, str] | None = None


@dataclasses.dataclass(kw_only=True)
class RunRecord:
    """The content of run.json.

    Attributes:
        config: `Config.to_dict()` of the last command that ran a task. A run from an earlier
            release lacks the keys that were added since.
        model_pins: From a Hub name to "owner/name@commit".
        tasks: By task name.
    """

    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    model_pins: dict[str, str] = dataclasses.field(default_factory=dict)
    tasks: dict[str, TaskRecord] = dataclasses.field(default_factory=dict)


def read_run_record(run_directory: Path) -> RunRecord:
    """Reads run.json. Raises InputError if it is missing, damaged or of a later format."""
    path = run_directory / RUN_FILE
    if not path.exists():
        raise InputError(f"{run_directory} is not a run directory: it has no {RUN_FILE}.")
    stored = read_versioned_json(path, _FORMAT_VERSION)
    return RunRecord(
        config=get_field(stored, "config", dict, str(path)),
        model_pins=stored.get("model_pins", {}),
        tasks={
            name: _parse_task_record(stored_task, f'{path}: task "{name}"')
            for name, stored_task in get_field(stored, "steps", dict, str(path)).items()
        },
    )


def write_run_record(run_directory: Path, record: RunRecord) -> None:
    """Replaces run.json atomically."""
    stored = {
        "format": _FORMAT_VERSION,
        "config": record.config,
        "model_pins": record.model_pins,
        "steps": {name: _serialize_task_record(task) for name, task in record.tasks.items()},
    }
    write_json(run_directory / RUN_FILE, stored)


def _parse_task_record(stored: Any, source_location: str) -> TaskRecord:
    check_type(stored, dict, source_location)
    return TaskRecord(
        settings=get_field(stored, "settings", dict, source_location),
        input_ids=get_field(stored, "inputs", dict, source_location),
        result_id=stored.get("result"),
        seconds=stored.get("seconds"),
        summary=stored.get("summary"),
        file_digests=stored.get("digests"),
    )


def _serialize_task_record(record: TaskRecord) -> dict[str, Any]:
    stored = {
        "settings": record.settings,
        "inputs": record.input_ids,
        "result": record.result_id,
        "seconds": record.seconds,
        "summary": record.summary,
        "digests": record.file_digests,
    }
    return {key: value for key, value in stored.items() if value is not None}

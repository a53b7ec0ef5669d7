"""Tracks what produced each result of a run, so that none is reused or deleted by mistake."""

import contextlib
import dataclasses
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import filelock

from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline import ownership
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.pipeline.run_directories import RUN_FILE
from ra2fd_jax.pipeline.run_records import RunRecord, TaskRecord, read_run_record, write_run_record
from ra2fd_jax.runtime.distributed import all_reduce_max, run_on_primary_host
from ra2fd_jax.storage.files import (
    compute_file_digest,
    remove_atomically,
    remove_scratch_directories,
)
from ra2fd_jax.storage.locks import hold_lock

_LOCK_FILE = ".lock"


class RunManifest:
    """Compares tasks with the run.json in `run_directory`, and records the tasks that it runs."""

    def __init__(self, run_directory: Path) -> None:
        self.run_directory = run_directory
        exists = (run_directory / RUN_FILE).exists()
        self.record = read_run_record(run_directory) if exists else RunRecord()

    @classmethod
    @contextlib.contextmanager
    def acquire_lock(cls, run_directory: Path) -> Iterator[Self]:
        """Creates or opens `run_directory` for exclusive use, and yields its manifest.

        Raises:
            InputError: The directory is locked, holds other files, or is not shared by all hosts.
        """
        with contextlib.ExitStack() as exit_stack:
            run_on_primary_host(lambda: _lock_directory(run_directory, exit_stack))
            if all_reduce_max(not (run_directory / _LOCK_FILE).exists()):
                raise InputError(f"{run_directory} must be on a file system that all hosts share.")
            yield cls(run_directory)

    def get_summary(self, task_name: str) -> dict[str, Any] | None:
        """Returns the summary of a finished task, or None."""
        record = self.record.tasks.get(task_name)
        return record.summary if record else None

    def is_current(self, task: PipelineTask) -> bool:
        """Whether `task` has finished with its present settings and inputs."""
        return self._is_finished(task) and not self._list_differences(task)

    def describe_conflict(self, task: PipelineTask) -> str:
        """Returns why running `task` would delete saved work, or "" if it would not."""
        if not self._has_saved_work(task) or self.is_upgradable(task):
            return ""
        return "; ".join(self._list_differences(task).values())

    def is_upgradable(self, task: PipelineTask) -> bool:
        """Whether the result of `task` differs only in that an earlier release wrote it."""
        record = self.record.tasks.get(task.name)
        if not (task.upgrade and record) or task.upgrade.setting_key in record.settings:
            return False
        return self._list_differences(task).keys() <= set(task.upgrade)

    def is_reusable(self, task: PipelineTask) -> bool:
        """Whether `task` has saved work, finished or not, that running it would keep."""
        return self._has_saved_work(task) and not self._list_differences(task)

    def validate_replaceable(self, tasks: Iterable[PipelineTask]) -> None:
        """Raises InputError if running `tasks` would delete a file that a user added or edited."""
        outputs = [
            (task.output_path, self._get_file_digests(task))
            for task in tasks
            if self._list_differences(task)
        ]
        run_on_primary_host(lambda: ownership.check_removable(outputs))

    def run_task(self, task: PipelineTask) -> None:
        """Runs or resumes `task`, after deleting any output from other settings or inputs."""
        records = self.record.tasks
        # In a run from version 0.1, the record of `task` may hold a dependency's only digest.
        for dependency in task.dependencies:
            if dependency.editable_path and (digests := self._get_file_digests(dependency)):
                records[dependency.name] = dataclasses.replace(
                    records[dependency.name], file_digests=digests
                )
        if differences := self._list_differences(task):
            self.validate_replaceable([task])
            if not differences.keys() <= task.in_place_keys:
                # Before the record is dropped, since files without a record count as the user's.
                run_on_primary_host(lambda: remove_atomically(task.output_path))
            records.pop(task.name, None)
        settings = records[task.name].settings if task.name in records else task.settings
        records[task.name] = TaskRecord(settings=settings, input_ids=self._get_input_ids(task))
        self._save()

        start_time = time.monotonic()
        summary = task.run()
        elapsed_seconds = round(time.monotonic() - start_time, 1)
        result_id, seconds, summary, digests = run_on_primary_host(
            lambda: (
                uuid.uuid4().hex,
                elapsed_seconds,
                summary,
                ownership.hash_results(task.output_path),
            )
        )
        records[task.name] = dataclasses.replace(
            records[task.name],
            result_id=result_id,
            seconds=seconds,
            summary=summary,
            file_digests=digests,
        )
        self._save()

    def _save(self) -> None:
        run_on_primary_host(lambda: write_run_record(self.run_directory, self.record))

    def _has_saved_work(self, task: PipelineTask) -> bool:
        # A file is certainly disposable only in a directory that a task began and did not finish.
        is_unfinished = task.name in self.record.tasks and self.get_summary(task.name) is None
        pattern = task.saved_work_glob if is_unfinished else "*"
        return task.output_path.is_file() or any(task.output_path.glob(pattern))

    def _get_file_digests(self, task: PipelineTask) -> dict[str, str] | None:
        """Returns the digests of the result files as written, or None if `task` has no record.

        A run from version 0.1 has only those that dependent tasks recorded as their inputs.
        """
        if (record := self.record.tasks.get(task.name)) is None:
            return None
        if record.file_digests is not None or not task.editable_path:
            return record.file_digests or {}
        filename = task.editable_path.name
        if ownership.is_newer_than_directory(task.editable_path):
            return {filename: ""}  # Matches no content: dependent tasks saw the edited file.
        digests = (other.input_ids.get(task.name) for other in self.record.tasks.values())
        digest = next(filter(None, digests), None)
        return {filename: digest} if digest else {}

    def _is_finished(self, task: PipelineTask) -> bool:
        result_path = task.editable_path or task.output_path
        return self.get_summary(task.name) is not None and result_path.exists()

    def _get_input_ids(self, task: PipelineTask) -> dict[str, str | None]:
        return {other.name: self._get_result_id(other) for other in task.dependencies}

    def _get_result_id(self, task: PipelineTask) -> str | None:
        if not self.is_current(task):
            return None
        if task.editable_path:
            return compute_file_digest(task.editable_path)
        return self.record.tasks[task.name].result_id

    def _list_differences(self, task: PipelineTask) -> dict[str, str]:
        """Describes each difference from the record, by setting key or dependency name."""
        if not (record := self.record.tasks.get(task.name)):
            return {RUN_FILE: f"{RUN_FILE} has no record of it"}
        differences = {
            key: f"{key} was {record.settings.get(key)}, and is now {task.settings.get(key)}"
            for key in sorted(record.settings | task.settings)
            if not _matches_record(record.settings.get(key), task.settings.get(key))
        }
        input_ids = self._get_input_ids(task)
        return differences | {
            name: f"its dependency {name} has changed"
            for name in sorted(record.input_ids | input_ids)
            if record.input_ids.get(name, "") != input_ids.get(name, "")
        }


def _lock_directory(run_directory: Path, exit_stack: contextlib.ExitStack) -> None:
    if run_directory.is_file():
        raise InputError(f"{run_directory} is not a run directory: it is a file.")
    if any(run_directory.glob("[!.]*")) and not (run_directory / RUN_FILE).exists():
        raise InputError(
            f"{run_directory} is not a run directory: it is not empty and has no {RUN_FILE}. "
            "Choose another --workdir."
        )
    run_directory.mkdir(parents=True, exist_ok=True)
    try:
        exit_stack.enter_context(hold_lock(run_directory / _LOCK_FILE, blocking=False))
    except filelock.Timeout as error:
        raise InputError(
            f"{run_directory} is in use by another process, which holds its {_LOCK_FILE}."
        ) from error
    remove_scratch_directories(run_directory)


def _matches_record(recorded: Any, current: Any) -> bool:
    """Version 0.1 recorded a Hub model without its commit, which matches any commit."""
    return recorded == current or bool(
        re.fullmatch(rf"{re.escape(str(recorded))}@[0-9a-f]{{40}}", str(current))
    )

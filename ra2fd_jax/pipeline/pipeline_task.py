"""A node of the task graph."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

CHECKPOINT_GLOB = "checkpoints/*[0-9]"


class Cost(NamedTuple):
    """The estimated resource use of a task."""

    seconds: float = 0.0
    memory_bytes: float = 0.0
    disk_bytes: float = 0.0
    temporary_disk_bytes: float = 0.0  # Released when the task ends.


class Upgrade(NamedTuple):
    """Identifies an earlier release's result that is replaced without --overwrite.

    Its record lacks `setting_key`, and differs in nothing else but `dependency_name`.
    """

    setting_key: str
    dependency_name: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class PipelineTask:
    """A unit of work whose result depends only on `settings` and on its `dependencies`' results.

    Attributes:
        name: The stage's name, or "stage/variant" if the stage has several tasks.
        output_path: The file or directory that the task writes.
        settings: JSON values that run.json stores and compares. Keys and values are a stored
            format: changing one invalidates the results of existing runs.
        run: Runs or resumes the task, and returns a JSON summary.
        dependencies: The tasks whose results it reads.
        validate: Raises, before any training starts, the InputError that `run` would raise.
        is_validated_by_summary: Whether the run summary finds the same errors, and faster.
        estimate_cost: Returns the estimate that the run summary shows.
        saved_work_glob: Matches the files of an unfinished `output_path` that are worth keeping.
        editable_path: A result file that users may edit, and that is identified by its digest.
        in_place_keys: If only these `settings` differ, `run` starts with the earlier output still
            at `output_path`, and must replace it atomically.
        upgrade: The setting and the dependency that an earlier release's result lacks.
    """

    name: str
    output_path: Path
    settings: dict[str, Any]
    run: Callable[[], dict[str, Any]]
    dependencies: tuple["PipelineTask", ...] = ()
    validate: Callable[[], object] = lambda: None
    is_validated_by_summary: bool = False
    estimate_cost: Callable[[], Cost] = Cost
    saved_work_glob: str = "*"
    editable_path: Path | None = None
    in_place_keys: frozenset[str] = frozenset()
    upgrade: Upgrade | None = None

    @property
    def stage(self) -> str:
        """The stage's name in `stage_registry.STAGES`."""
        return self.name.split("/")[0]

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Returns a copy whose result also depends on `settings`."""
        return dataclasses.replace(self, settings={**self.settings, **settings})

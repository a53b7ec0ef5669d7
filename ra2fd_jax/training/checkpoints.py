"""Saves a stage's latest and best training state asynchronously, with orbax."""

import contextlib
import dataclasses
import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.runtime import distributed
from ra2fd_jax.training.step import TrainState

# The orbax item names, which are the subdirectories of a stored checkpoint.
_PARAMS_ITEM, _OPT_STATE_ITEM, _PROGRESS_ITEM = "params", "optimiser", "progress"
_MAX_CAUSE_CHARACTERS = 200


@dataclasses.dataclass
class TrainingProgress:
    """The position of the training loop. It is part of a checkpoint, so it matches the state.

    Attributes:
        step: The number of completed optimizer steps.
        best_step: The step whose parameters are the stage's result.
        finished: Whether the last epoch, or early stopping, has been reached.
        epochs: For each completed epoch, its last `step` and its validation scores.
    """

    step: int = 0
    best_step: int = 0
    finished: bool = False
    epochs: list[dict[str, float]] = dataclasses.field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Returns the checkpoint's `progress` item. The keys are a stored format."""
        return {
            "step": self.step,
            "best_step": self.best_step,
            "finished": self.finished,
            "epochs": [dict(epoch) for epoch in self.epochs],  # Copied, as saving is asynchronous.
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`. Raises KeyError if a key is missing."""
        return cls(
            step=stored["step"],
            best_step=stored["best_step"],
            finished=stored["finished"],
            epochs=stored["epochs"],
        )

    def make_summary(self, example_count: int, metric: str, notes: list[str]) -> dict[str, Any]:
        """Returns the stage's summary, with the keys of run.json and report.json."""
        return {
            "best_step": self.best_step,
            "epochs": self.epochs,
            "examples": example_count,
            "metric": metric,
            "notes": notes,
        }


class _PreservationPolicy:
    """Makes orbax delete every checkpoint whose step is not in `steps`."""

    steps: tuple[int, ...] = ()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step in self.steps for checkpoint in checkpoints]


def _make_pytree_handler() -> ocp.PyTreeCheckpointHandler:
    # Parameters hardly compress, and compression would compete with training for CPU cores.
    return ocp.PyTreeCheckpointHandler(use_compression=False)


class CheckpointStore:
    """The checkpoints in `directory`, as a context manager that waits for a pending save on exit.

    The `restore_*` methods raise InputError for a damaged checkpoint.
    """

    def __init__(self, directory: Path, read_only: bool = False) -> None:
        self._policy = _PreservationPolicy()
        self._manager = ocp.CheckpointManager(
            directory.resolve(),
            item_handlers={
                _PARAMS_ITEM: _make_pytree_handler(),
                _OPT_STATE_ITEM: _make_pytree_handler(),
                _PROGRESS_ITEM: ocp.JsonCheckpointHandler(),
            },
            options=ocp.CheckpointManagerOptions(
                preservation_policy=self._policy,
                create=not read_only,
                cleanup_tmp_directories=not read_only,
            ),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    def save(self, state: TrainState, progress: TrainingProgress) -> None:
        """Starts to save `progress.step`, unless it is saved. Keeps only it and the best step.

        A finished stage is never resumed, so its last checkpoint has no optimizer state, and has
        parameters only if they are the best.
        """
        self._manager.wait_until_finished()
        # An interrupt just before validation saves the epoch's last step without its scores. They
        # go into the next checkpoint, which needs a new number if training ends with that epoch.
        is_step_saved = progress.step == (self._manager.latest_step() or 0)
        if is_step_saved and not progress.finished:
            return
        checkpoint_step = progress.step + is_step_saved
        self._policy.steps = checkpoint_step, progress.best_step
        items: dict[str, Any] = {_PROGRESS_ITEM: ocp.args.JsonSave(progress.to_json())}
        if not progress.finished or checkpoint_step == progress.best_step:
            items[_PARAMS_ITEM] = ocp.args.PyTreeSave(state.params)
        if not progress.finished:
            items[_OPT_STATE_ITEM] = ocp.args.PyTreeSave(state.opt_state)
        self._manager.save(checkpoint_step, args=ocp.args.Composite(**items))

    def remove_optimizer_state(self) -> None:
        """Deletes the best checkpoint's optimizer state. The stage must be saved as finished."""
        self._manager.wait_until_finished()
        best_step = self.restore_progress().best_step
        directory = Path(self._manager.directory) / str(best_step) / _OPT_STATE_ITEM
        distributed.run_on_primary_host(lambda: shutil.rmtree(directory, ignore_errors=True))

    def check_disk_space(self, abstract_state: TrainState) -> None:
        """Raises InputError if one checkpoint of `abstract_state` does not fit on the disk."""
        leaves = jax.tree.leaves((abstract_state.params, abstract_state.opt_state))
        required_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)

        def check_free_bytes() -> None:
            directory = self._manager.directory
            if (free_bytes := shutil.disk_usage(directory).free) < required_bytes:
                raise InputError(
                    f"{directory}: a checkpoint takes {required_bytes / 1e6:,.1f} MB, and the disk "
                    f"has {free_bytes / 1e6:,.1f} MB free. Free some space, or move the run "
                    "directory."
                )

        distributed.run_on_primary_host(check_free_bytes)

    def restore_progress(self) -> TrainingProgress:
        """Returns the latest checkpoint's progress, or step 0 if there is no checkpoint."""
        if (step := self._manager.latest_step()) is None:
            return TrainingProgress()
        restored = self._restore_items(step, {_PROGRESS_ITEM: ocp.args.JsonRestore()})
        with self._convert_restore_errors(step):
            return TrainingProgress.from_json(restored[_PROGRESS_ITEM])

    def restore_latest_state(self, abstract_state: TrainState) -> TrainState:
        """Restores into the shardings of `abstract_state`, from any mesh. `frozen` is empty."""
        trees = {_PARAMS_ITEM: abstract_state.params, _OPT_STATE_ITEM: abstract_state.opt_state}
        items = {
            name: ocp.args.PyTreeRestore(tree, ocp.checkpoint_utils.construct_restore_args(tree))
            for name, tree in trees.items()
        }
        restored = self._restore_items(self._manager.latest_step(), items)
        return TrainState(restored[_PARAMS_ITEM], restored[_OPT_STATE_ITEM], frozen={})

    def restore_best_params(self) -> Params:
        """Returns the saved parameters of the best step as NumPy arrays."""
        step = self.restore_progress().best_step
        if step not in self._manager.all_steps():
            raise InputError(
                f"{self._manager.directory}: the best checkpoint (step {step}) is missing. "
                "Delete the stage's directory to train the stage again."
            )
        with self._convert_restore_errors(step):
            params_directory = self._manager.directory / str(step) / _PARAMS_ITEM
            metadata = _make_pytree_handler().metadata(params_directory).tree
        restore_args = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), metadata)
        items = {_PARAMS_ITEM: ocp.args.PyTreeRestore(restore_args=restore_args)}
        return self._restore_items(step, items)[_PARAMS_ITEM]

    def _restore_items(self, step: int | None, items: Mapping[str, Any]) -> Any:
        with self._convert_restore_errors(step):
            return self._manager.restore(step, args=ocp.args.Composite(**items))

    @contextlib.contextmanager
    def _convert_restore_errors(self, step: int | None) -> Iterator[None]:
        try:
            yield
        except (MemoryError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # orbax wraps the errors of tensorstore in a plain Exception.
            cause = textwrap.shorten(str(error.__cause__ or error), _MAX_CAUSE_CHARACTERS)
            raise InputError(
                f"{self._manager.directory / str(step)} is truncated or damaged ({cause}). Restore "
                "it from a copy, or delete the stage's directory to train the stage again."
            ) from error

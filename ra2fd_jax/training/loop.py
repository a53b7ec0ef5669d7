"""The training loop: epochs, validation, early stopping, checkpointing and resuming."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from ra2fd_jax.errors import StopRequested
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.runtime import distributed, signals
from ra2fd_jax.training.checkpoints import CheckpointStore, TrainingProgress
from ra2fd_jax.training.monitor import TrainingMonitor
from ra2fd_jax.training.step import Batch, TrainState, TrainStep

_log = logging.getLogger(__name__)

# (all parameters, epoch index from 0) -> validation scores by metric name
EvaluateFunction = Callable[[Params, int], dict[str, float]]


class BatchSequence(Protocol):
    """The batches of all epochs, indexed by step, so that resuming needs no iterator state."""

    steps_per_epoch: int

    def __len__(self) -> int: ...

    def __getitem__(self, step: int) -> Batch: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """The learning rate schedule, and the rules for stopping and checkpointing.

    Attributes:
        epochs: The maximum number of epochs.
        learning_rate: The peak learning rate.
        warmup: The fraction of steps with linear warm-up, which is followed by linear decay.
        patience: Early stopping after this many epochs without a higher `metric`; 0 disables it.
        metric: The validation score that selects the best epoch. Higher is better.
        target_score: Training stops once `metric` reaches this value.
        keep_last_checkpoint: Whether the last epoch is the result, instead of the best.
        seed: The base of each step's dropout seed.
        checkpoint_minutes: The interval between checkpoints within an epoch.
    """

    epochs: int
    learning_rate: float
    warmup: float = 0.0
    patience: int = 0
    metric: str = "kf1"
    target_score: float = math.inf
    keep_last_checkpoint: bool = False
    seed: int = 0
    checkpoint_minutes: float = 10.0

    def get_learning_rate(self, step: int, total_steps: int) -> float:
        """Returns the learning rate of `step`, counted from 0. It is above 0 at every step."""
        warmup_steps = math.ceil(self.warmup * total_steps)
        if step < warmup_steps:
            return self.learning_rate * ((step + 1) / warmup_steps)
        return self.learning_rate * ((total_steps - step) / (total_steps - warmup_steps))


def run_training_loop(
    stage_directory: Path,
    train_step: TrainStep,
    params: Params,
    batches: BatchSequence,
    config: TrainerConfig,
    evaluate: EvaluateFunction,
) -> TrainingProgress:
    """Trains from `params`, or resumes from the latest checkpoint, and returns the final progress.

    Args:
        stage_directory: Receives `checkpoints/` and `tensorboard/`. Its name labels log lines.
        train_step: The model, objective and optimizer.
        params: The initial parameters. A resumed run takes only the frozen ones from here.
        batches: The batches of `config.epochs` epochs.
        config: The learning rate schedule and the stopping rules.
        evaluate: Called after each epoch. Its result must contain `config.metric`.

    Raises:
        InputError: If a metric is not finite, or a checkpoint is damaged or too large for the disk.
        StopRequested: After saving a checkpoint, if a stop signal was received.
    """
    stage_name = stage_directory.name
    with CheckpointStore(stage_directory / "checkpoints") as checkpoints:
        progress = checkpoints.restore_progress()
        if progress.finished:
            checkpoints.remove_optimizer_state()
            return progress
        state = _restore_or_init_state(checkpoints, train_step, params, progress.step, stage_name)
        monitor = TrainingMonitor(stage_directory, progress.step, len(batches))
        last_save_time = time.monotonic()

        def save_checkpoint() -> None:
            nonlocal last_save_time
            monitor.flush()  # Raises if the last step was not finite, before its state is saved.
            checkpoints.save(state, progress)
            last_save_time = time.monotonic()

        with contextlib.closing(monitor):
            try:
                while not progress.finished:
                    if progress.step == (len(progress.epochs) + 1) * batches.steps_per_epoch:
                        monitor.flush()
                        scores = evaluate(state.all_params, len(progress.epochs))
                        monitor.write_scalars("validation", progress.step, scores)
                        _record_epoch(stage_name, progress, scores, config)
                        if progress.finished or not config.keep_last_checkpoint:
                            save_checkpoint()
                        continue
                    # Built first, because the next lines synchronize the hosts.
                    batch = batches[progress.step]
                    signals.raise_if_stop_requested()
                    minutes_since_save = (time.monotonic() - last_save_time) / 60
                    if distributed.all_reduce_max(minutes_since_save >= config.checkpoint_minutes):
                        save_checkpoint()
                    learning_rate = config.get_learning_rate(progress.step, len(batches))
                    seed = config.seed * len(batches) + progress.step
                    state, metrics = train_step(state, batch, learning_rate, seed)
                    progress.step += 1
                    monitor.record_step(progress.step, learning_rate, metrics)
            except StopRequested:
                save_checkpoint()
                raise
        checkpoints.remove_optimizer_state()
    return progress


def _restore_or_init_state(
    checkpoints: CheckpointStore, train_step: TrainStep, params: Params, step: int, stage_name: str
) -> TrainState:
    abstract_state = train_step.make_abstract_state(params)
    checkpoints.check_disk_space(abstract_state)
    if not step:
        return train_step.init_state(params)
    _log.info("%s: resuming from step %d", stage_name, step)
    state = checkpoints.restore_latest_state(abstract_state)
    return state._replace(frozen=train_step.shard_frozen_params(params))


def _record_epoch(
    stage_name: str, progress: TrainingProgress, scores: dict[str, float], config: TrainerConfig
) -> None:
    """Appends `scores` to `progress`, and updates its `best_step` and `finished`."""
    progress.epochs.append({"step": progress.step, **scores})
    epoch = len(progress.epochs)  # Counted from 1, as is best_epoch.
    best_epoch = 1 + int(np.argmax([record[config.metric] for record in progress.epochs]))
    if config.keep_last_checkpoint:
        best_epoch = epoch
    progress.best_step = int(progress.epochs[best_epoch - 1]["step"])
    progress.finished = bool(
        epoch == config.epochs
        or 0 < config.patience <= epoch - best_epoch
        or scores[config.metric] >= config.target_score
    )
    score_text = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
    _log.info(
        "%s: epoch %d, validation %s (best: epoch %d)", stage_name, epoch, score_text, best_epoch
    )

"""Reports training metrics to TensorBoard and a progress bar, and stops at a non-finite one."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import SupportsFloat

import jax
import numpy as np
from jax import Array
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar
from tqdm.auto import tqdm

from ra2fd_jax.errors import InputError
from ra2fd_jax.runtime import distributed


class TrainingMonitor:
    """Fetches each step's metrics one step late, so that the devices never wait for the host.

    Every host checks the metrics, and the primary host writes them.
    """

    def __init__(self, stage_directory: Path, completed_steps: int, total_steps: int) -> None:
        self._stage_name = stage_directory.name
        self._pending_step: tuple[int, float, dict[str, Array]] | None = None
        self._writer = None
        if distributed.is_primary_host():
            log_directory = stage_directory / "tensorboard"
            log_directory.mkdir(parents=True, exist_ok=True)
            # Not SummaryWriter, whose thread dies on a full disk and then blocks every write.
            self._writer = EventsWriter(str(log_directory / "events"))
            # Makes TensorBoard hide what an interrupted run logged after its last checkpoint.
            session_log = SessionLog(status=SessionLog.START)
            self._write_event(step=completed_steps + 1, session_log=session_log)
        self._progress_bar = tqdm(
            desc=self._stage_name,
            total=total_steps,
            initial=completed_steps,
            mininterval=1,
            disable=not distributed.is_primary_host(),
        )

    def close(self) -> None:
        """Closes the progress bar and the event file, without flushing a pending step."""
        self._progress_bar.close()
        if self._writer:
            self._writer.close()

    def record_step(self, step: int, learning_rate: float, metrics: dict[str, Array]) -> None:
        """Flushes the previous step, and queues this one without waiting for its `metrics`."""
        if self._pending_step is None:
            self._progress_bar.unpause()  # Excludes compilation and validation from the step rate.
        self.flush()
        self._pending_step = step, learning_rate, metrics

    def flush(self) -> None:
        """Waits for the queued step's metrics and writes them.

        Raises:
            InputError: If one of them is NaN or infinite.
        """
        if self._pending_step is None:
            return
        (step, learning_rate, metrics), self._pending_step = self._pending_step, None
        metrics = jax.device_get(metrics)
        non_finite = [
            f"{name}={value}" for name, value in metrics.items() if not np.isfinite(value)
        ]
        if non_finite:
            raise InputError(
                f"{self._stage_name}: the loss or its gradient is not finite at step {step} "
                f"({', '.join(non_finite)}). That step is not saved. Lower "
                f"{self._stage_name}.learning_rate, and train the stage again in a new run "
                "directory or by overwriting this one."
            )
        self.write_scalars("train", step, {"learning_rate": learning_rate, **metrics})
        self._progress_bar.set_postfix(loss=f"{metrics['loss']:.3f}", refresh=False)
        self._progress_bar.update()

    def write_scalars(self, group: str, step: int, scalars: Mapping[str, SupportsFloat]) -> None:
        """Writes each of `scalars` under the TensorBoard tag `<group>/<name>`."""
        for name, value in scalars.items():
            self._write_event(step=step, summary=scalar(f"{group}/{name}", float(value)))

    def _write_event(self, **fields: object) -> None:
        if self._writer:
            self._writer.write_event(Event(wall_time=time.time(), **fields))
            self._writer.flush()

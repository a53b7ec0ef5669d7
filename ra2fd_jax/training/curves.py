"""Reads a stage's loss curves from its TensorBoard logs."""

import collections
from pathlib import Path

import numpy as np

_MAX_POINTS = 200
_NON_LOSS_METRICS = ("learning_rate", "gradient_norm")


def read_loss_curves(stage_directory: Path) -> dict[str, list[tuple[int, float]]]:
    """Returns up to 200 (step, value) points for the loss and for each of its terms.

    A point is the mean over a window of steps that ends at its step. An event file is read up to
    its first incomplete record, which a killed process can leave.
    """
    # Slow to import, and it imports TensorFlow if that is installed.
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    curves: dict[str, dict[int, float]] = collections.defaultdict(dict)
    # File names sort by creation time, so a step that was repeated keeps its latest value.
    for path in sorted((stage_directory / "tensorboard").glob("events*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                group, _, name = value.tag.partition("/")
                if group == "train" and name not in _NON_LOSS_METRICS:
                    curves[name][event.step] = value.simple_value
    return {name: _downsample_curve(curve) for name, curve in curves.items()}


def _downsample_curve(values_by_step: dict[int, float]) -> list[tuple[int, float]]:
    points = np.array(sorted(values_by_step.items()))
    windows = np.array_split(points, min(_MAX_POINTS, len(points)))
    return [(int(window[-1, 0]), round(float(window[:, 1].mean()), 4)) for window in windows]

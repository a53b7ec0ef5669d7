"""Positions the labels of a scatter plot so that they overlap neither each other nor a marker.

matplotlib has no such layout. A box is [left, bottom, right, top], in pixels.
"""

from typing import NamedTuple

import numpy as np

_DISTANCES = np.array([9, 16, 26, 38, 52, 70, 90, 115, 145])  # From a point to its label.
_DEGREES = (0, 180, 30, 150, 60, 120, 90, 15, 165, 45, 135, 75, 105)  # In order of preference.
_ANGLES = np.radians([sign * degrees for degrees in _DEGREES for sign in (1, -1)])
_DIRECTIONS = np.tile(np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1), (len(_DISTANCES), 1))
_OFFSETS = _DIRECTIONS * np.repeat(_DISTANCES, len(_ANGLES))[:, None]
# The point of each candidate box that is at its offset, as a fraction of its width and height.
_ALIGNMENTS = np.clip(0.5 - _DIRECTIONS * [2, 1], 0, 1).round(3)
_LEADER_SAMPLE_DISTANCES = np.arange(_DISTANCES[0], _DISTANCES[-1], 6)  # Clear of the marker.
_NEIGHBOR_RADIUS = 40
_CROSSING_COST, _AMBIGUITY_COST = 30, 20  # In pixels of leader line.


class LabelPosition(NamedTuple):
    """`horizontal_alignment` is 0, 0.5 or 1: text narrower than `box` keeps to that side of it."""

    box: np.ndarray
    horizontal_alignment: float
    leader_end: np.ndarray  # The point of `box` that is nearest to the labelled point.


def position_labels(
    points: np.ndarray, sizes: np.ndarray, obstacles: np.ndarray, frame: np.ndarray
) -> list[LabelPosition | None]:
    """Greedily gives each point the best free position, or None if there is none.

    Args:
        points: [point_count, 2] coordinates.
        sizes: [point_count, 2] width and height of each point's label.
        obstacles: [obstacle_count, 4] boxes that no label may overlap.
        frame: The box that contains every label.
    """
    positions: list[LabelPosition | None] = [None] * len(points)
    leader_samples = np.empty((0, 4))
    neighbor_counts = (np.linalg.norm(points[:, None] - points, axis=2) < _NEIGHBOR_RADIUS).sum(1)
    for index in np.argsort(-neighbor_counts, kind="stable"):
        point = points[index]
        lower = point + _OFFSETS - sizes[index] * _ALIGNMENTS
        upper = lower + sizes[index]
        boxes = np.hstack([lower, upper])
        is_free = (lower >= frame[:2]).all(1) & (upper <= frame[2:]).all(1)
        is_free &= ~_find_overlaps(boxes, obstacles).any(1)
        if not is_free.any():
            continue
        leader_ends = point.clip(lower, upper)
        lengths = np.linalg.norm(leader_ends - point, axis=1)
        samples = _sample_leaders(point, leader_ends, lengths)
        crossing_counts = _find_overlaps(samples, obstacles).any(1).sum(1)
        crossing_counts += _find_overlaps(boxes, leader_samples).any(1)
        distances = np.linalg.norm(points[:, None].clip(lower, upper) - points[:, None], axis=2)
        is_nearer_another_point = (distances < distances[index]).any(0)
        costs = (
            lengths + _CROSSING_COST * crossing_counts + _AMBIGUITY_COST * is_nearer_another_point
        )
        best = np.where(is_free, costs.round(), np.inf).argmin()
        positions[index] = LabelPosition(boxes[best], _ALIGNMENTS[best, 0], leader_ends[best])
        obstacles = np.vstack([obstacles, boxes[best]])
        leader_samples = np.vstack([leader_samples, samples[best]])
    return positions


def _find_overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns a [..., other_count] mask for [..., 4] `boxes`. A NaN box overlaps nothing."""
    boxes = boxes[..., None, :]
    return ((boxes[..., :2] < others[:, 2:]) & (others[:, :2] < boxes[..., 2:])).all(-1)


def _sample_leaders(start: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns [line_count, sample_count, 4] empty boxes along each line, and NaN past its end."""
    fractions = _LEADER_SAMPLE_DISTANCES / lengths[:, None]
    fractions[fractions > 0.99] = np.nan
    return np.tile(start + fractions[..., None] * (ends - start)[:, None], 2)

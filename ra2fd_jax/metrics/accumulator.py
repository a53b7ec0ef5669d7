"""Corpus-level scores and bootstrap intervals from additive per-turn statistics."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from ra2fd_jax.metrics import bootstrap, java_meteor, overlap

TurnStatistics = Sequence[Sequence[float]]  # [turns, columns]

# These map summed statistics to a score. Any other metric is a mean.
_CORPUS_LEVEL_METRICS = {
    "bleu": overlap.compute_corpus_bleu,
    "meteor_1_5": java_meteor.compute_corpus_score,
}
_DIALDOC_TOTAL_TERMS = ("f1", "bleu", "meteor", "rouge_l_unstemmed")


def make_mean_statistics(value: float | None) -> tuple[float, int]:
    """Returns a turn's (sum, count) for a mean. None means that the metric does not apply."""
    return (0, 0) if value is None else (value, 1)


class MetricAccumulator:
    """Holds each metric's [turns, columns] `statistics`. A score depends only on the column sums.

    A mean that applies to no turn is dropped. `turns` is any key that identifies the turns: only
    accumulators with equal keys can be compared.
    """

    def __init__(
        self, statistics: Mapping[str, TurnStatistics | np.ndarray], turns: Hashable
    ) -> None:
        tables = {name: np.array(table, float) for name, table in statistics.items()}
        self.statistics = {
            name: table
            for name, table in tables.items()
            if table.any() or name in _CORPUS_LEVEL_METRICS
        }
        self._turns_key = turns

    def select_turns(self, indices: Sequence[int]) -> "MetricAccumulator":
        """Returns an accumulator of the turns at `indices`."""
        statistics = {name: table[list(indices)] for name, table in self.statistics.items()}
        return MetricAccumulator(statistics, (self._turns_key, tuple(indices)))

    def compute_scores(self) -> dict[str, float]:
        """Returns each metric's score, and DialDoc's "total" if all of its terms are present."""
        return dict(self._scores)

    def compute_intervals(self) -> dict[str, tuple[float, float]]:
        """Returns 95% bootstrap intervals. They cover turn sampling, not the training seed."""
        return {
            name: bootstrap.compute_confidence_interval(scores)
            for name, scores in self._resampled_scores.items()
        }

    def compute_differences(
        self, other: "MetricAccumulator"
    ) -> dict[str, tuple[float, float, float]]:
        """Returns (self - other, lower, upper) per common metric, with a paired 95% interval.

        Raises:
            ValueError: If `other` was computed on different turns.
        """
        if self._turns_key != other._turns_key:
            raise ValueError("Only scores of the same turns, in the same order, can be compared.")
        differences = {}
        for name, score in self._scores.items():
            if name in other._scores:
                resampled = self._resampled_scores[name] - other._resampled_scores[name]
                lower, upper = bootstrap.compute_confidence_interval(resampled)
                differences[name] = score - other._scores[name], lower, upper
        return differences

    @functools.cached_property
    def _scores(self) -> dict[str, float]:
        scores = self._reduce_and_score(lambda rows: np.array([[*map(math.fsum, rows.T)]]))
        return {name: score.item() for name, score in scores.items()}

    @functools.cached_property
    def _resampled_scores(self) -> dict[str, np.ndarray]:
        return self._reduce_and_score(bootstrap.compute_resampled_sums)

    def _reduce_and_score(
        self, sum_rows: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Returns [samples] scores. `sum_rows` maps [turns, columns] to [samples, columns]."""
        tables = list(self.statistics.values())
        column_ends = np.cumsum([table.shape[1] for table in tables])
        sums_per_metric = np.hsplit(sum_rows(np.hstack(tables)), column_ends[:-1])
        scores = {
            name: np.array([*map(_CORPUS_LEVEL_METRICS.get(name, _compute_mean), sums.tolist())])
            for name, sums in zip(self.statistics, sums_per_metric, strict=True)
        }
        if scores.keys() >= set(_DIALDOC_TOTAL_TERMS):
            scores["total"] = np.sum([scores[name] for name in _DIALDOC_TOTAL_TERMS], axis=0)
        return scores


def _compute_mean(summed_statistics: Sequence[float]) -> float:
    total, count = summed_statistics
    return total / count if count else math.nan  # A resample can omit every applicable turn.

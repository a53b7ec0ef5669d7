"""The percentile bootstrap over turns."""

import numpy as np

_RESAMPLE_COUNT = 1000
_SEED = 0


def compute_resampled_sums(rows: np.ndarray) -> np.ndarray:
    """Maps `rows` [turns, columns] to the column sums of each resample [resamples, columns].

    The resamples depend only on the number of rows, so tables of the same turns are paired.
    """
    rng, row_count = np.random.default_rng(_SEED), len(rows)
    # A generator, because holding every resample's indices would take 8 kB per turn.
    resamples = (rng.integers(row_count, size=row_count) for _ in range(_RESAMPLE_COUNT))
    return np.stack([np.bincount(indices, minlength=row_count) @ rows for indices in resamples])


def compute_confidence_interval(resampled_scores: np.ndarray) -> tuple[float, float]:
    """Returns the 95% percentile interval of `resampled_scores`, ignoring NaN."""
    lower, upper = np.nanpercentile(resampled_scores, [2.5, 97.5])
    return float(lower), float(upper)

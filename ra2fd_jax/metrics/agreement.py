"""Inter-rater agreement: Krippendorff's alpha for ordinal ratings."""

from typing import NamedTuple

import numpy as np


class Agreement(NamedTuple):
    """Krippendorff's alpha, and the number of items that it covers."""

    alpha: float | None  # 1 is perfect agreement and 0 is chance. None if all ratings are equal.
    item_count: int  # Only items with at least two ratings count.


def compute_agreement(ratings: np.ndarray) -> Agreement:
    """Returns the agreement of `ratings`: [rater_count, item_count], with NaN where unrated."""
    from nltk.metrics import AnnotationTask, interval_distance  # Takes a second to import.

    ratings = ratings[:, (~np.isnan(ratings)).sum(axis=0) > 1]
    raters, items = np.nonzero(~np.isnan(ratings))
    values, value_indices, counts = np.unique(
        ratings[raters, items], return_inverse=True, return_counts=True
    )
    if len(values) < 2:
        return Agreement(None, ratings.shape[1])
    # NLTK has no ordinal distance, which equals the interval distance between mean ranks.
    ranks = (np.cumsum(counts) - counts / 2)[value_indices]
    annotations = list(zip(raters.tolist(), items.tolist(), ranks.tolist(), strict=True))
    return Agreement(AnnotationTask(annotations, interval_distance).alpha(), ratings.shape[1])

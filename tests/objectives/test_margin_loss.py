"""RA2FD eq. 5 and eq. 6 on examples that can be computed by hand."""

import numpy as np
import pytest

from ra2fd_jax.objectives.margin_loss import compute_candidate_scores, compute_margin_loss


def test_scores_are_normalized_by_length_and_zero_for_absent_candidates():
    scores = compute_candidate_scores(np.array([-6.0, -3.0, 0.0]), np.array([4, 1, 0]))
    assert scores.tolist() == [-1.5, -3, 0]


def test_only_pairs_within_the_margin_contribute():
    mask = np.ones(3, bool)
    # The score differences are 0.5, 2 and 1.5. Only the first is below the margin of 1.
    assert compute_margin_loss(np.array([-1, -1.5, -3]), mask, 1.0, 3) == pytest.approx(0.5 / 3)
    # In reverse order, the hinge losses are 2.5, 3 and 1.5.
    assert compute_margin_loss(np.array([-3, -1.5, -1]), mask, 1.0, 3) == pytest.approx(7 / 3)


def test_five_equal_scores_give_twice_the_margin():
    assert compute_margin_loss(np.full(5, -2.0), np.ones(5, bool), 6.0, 5) == 12


def test_masked_candidates_are_excluded_without_changing_the_divisor():
    scores = np.array([[-1, -2, 99, 99, 99], [-1, 99, 99, 99, 99]], float)
    assert compute_margin_loss(scores, scores < 0, 6.0, 5).tolist() == [5 / 5, 0]

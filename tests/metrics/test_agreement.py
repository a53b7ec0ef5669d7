import numpy as np
import pytest

from ra2fd_jax.metrics.agreement import compute_agreement

UNRATED = np.nan


def test_alpha_matches_the_coincidence_matrix_definition():
    ratings = np.array(
        [[1, 1, 3, 5, 2], [1, 3, 3, 5, UNRATED], [UNRATED, UNRATED, 5, UNRATED, UNRATED]]
    )
    # Excluding the unpaired 2 leaves three each of 1, 3 and 5: n = 9. The ordinal distances
    # are 9 between neighbours and 36 between 1 and 5. The second item adds a coincidence of 1 and
    # 3, and the third two halves of 3 and 5.
    observed = 9 + 9
    expected = 3 * 3 * (9 + 9 + 36) / (9 - 1)
    assert compute_agreement(ratings) == (pytest.approx(1 - observed / expected), 4)


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ([[1, 4], [1, 4]], (1, 2)),
        ([[1, 5], [5, 1]], (-0.5, 2)),
        ([[5, 5], [5, 5]], (None, 2)),
        ([[1, UNRATED], [UNRATED, 4]], (None, 0)),
    ],
)
def test_alpha_in_edge_cases(ratings, expected):
    assert compute_agreement(np.array(ratings, float)) == pytest.approx(expected)

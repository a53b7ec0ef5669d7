import pytest

from ra2fd_jax.data.records import Turn
from ra2fd_jax.objectives.candidate_ranking import rank_candidates

TURN = Turn(("Pets?",), knowledge="no dogs", response="sorry no pets")


def test_ranking_merges_duplicates_and_drops_empty_replies():
    candidates = rank_candidates(["yes", "", "no dogs", "yes", "sorry no pets"], TURN)
    assert [candidate.text for candidate in candidates] == ["sorry no pets", "no dogs", "yes"]
    assert candidates[0].score == pytest.approx(40 + 100 + 100)


def test_ties_keep_the_beam_order():
    first, second = rank_candidates(["yes", "maybe"], TURN)
    assert (first.text, second.text, first.score) == ("yes", "maybe", second.score)

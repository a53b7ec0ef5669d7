import pytest

from ra2fd_jax.data.records import Passage, Prediction, Snippet, Turn
from ra2fd_jax.metrics.prediction_metrics import PredictionMetrics


def make_passages(*names):
    return tuple(Snippet("", name, id=name, document=name[0]) for name in names)


def score_rankings(rankings, gold=("a1",)):
    turns = [Turn(("?",), "k", "r", cited=make_passages(*gold))] * len(rankings)
    return PredictionMetrics(
        [Prediction("r", retrieved=make_passages(*r)) for r in rankings], turns
    ).compute_scores()


def test_passage_and_document_recall_on_a_worked_example():
    others = [f"b{n}" for n in range(10)]
    values = score_rankings(
        [["a1", *others[:9]], ["a2", "b0", "a1"], [*others[:4], "a2", "b5", "a1"], []]
    )
    assert {name: values[name] for name in values if "@" in name} == pytest.approx(
        {
            **{"r@1": 25, "r@5": 50, "r@10": 75, "mrr@5": (100 + 100 / 3) / 4},
            **{"document_r@1": 50, "document_r@5": 75, "document_r@10": 75},
        }
    )


def test_ranking_of_five_has_no_recall_at_ten():
    values = score_rankings([["b1", "b2", "b3", "a2", "b4"]], gold=("a1", "a2"))
    assert (values["r@5"], values["mrr@5"], "r@10" in values) == (100, 25, False)


def test_span_numbers_of_another_passage_do_not_match():
    turn = Turn(("?",), "Two.", "r", passage=Passage("", ("One.", "Two.")), grounding=(2,))
    for number, text, expected in (2, "Other.", 0), (5, "Two.", 100):
        prediction = Prediction(
            "r", grounding=(number,), spans=(text,), retrieved=make_passages("a1")
        )
        assert (
            PredictionMetrics([prediction], [turn]).compute_scores()["span_precision"] == expected
        )

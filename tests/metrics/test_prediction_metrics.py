import dataclasses
import json
import math
import random
import statistics
import tracemalloc

import numpy as np
import pytest
import sacrebleu

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Passage, Prediction, Turn
from ra2fd_jax.metrics import bootstrap
from ra2fd_jax.metrics.overlap import compute_knowledge_f1
from ra2fd_jax.metrics.prediction_metrics import PredictionMetrics, get_scorer_versions

REPLY_METRICS = {"kf1", "bleu", "rouge_l", "copied", "f1"}
DIALDOC_METRICS = {"rouge_l_unstemmed"}
GROUNDING_METRICS = {"span_precision", "span_recall", "grounding_em", "grounding_f1"}

PASSAGE = Passage("Hours", ("We open at nine.", "Dogs wait outside.", "Wi-Fi is free."))
PLAIN_TURN = Turn(("When?",), "We open at nine.", "We open at nine.")
GROUNDED_TURN = dataclasses.replace(PLAIN_TURN, passage=PASSAGE, grounding=(1,), act="answer")


def make_prediction(*grounding, reply="Yes", act=None):
    return Prediction(reply, act, grounding, tuple(PASSAGE.spans[n - 1] for n in grounding))


def make_random_sentence(rng):
    return " ".join(rng.choices(["we", "open", "opens", "at", "nine."], k=rng.randint(0, 9)))


def make_random_turns(count):
    rng = random.Random(0)
    return [
        dataclasses.replace(
            GROUNDED_TURN, response=make_random_sentence(rng), act=rng.choice(["", "ask"])
        )
        for _ in range(count)
    ]


def make_random_predictions(count, seed):
    rng = random.Random(seed)
    return [
        make_prediction(
            *sorted(rng.sample([1, 2, 3], rng.randint(0, 3))),
            reply=make_random_sentence(rng),
            act=rng.choice(["ask", "answer"]),
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("prediction", "turn", "extra_metrics"),
    [
        (Prediction("Yes"), PLAIN_TURN, set()),
        (Prediction("Yes", act="answer"), PLAIN_TURN, set()),
        (Prediction("Yes"), GROUNDED_TURN, DIALDOC_METRICS),
        (Prediction("Yes", act=""), GROUNDED_TURN, DIALDOC_METRICS | {"act_accuracy"}),
        (make_prediction(), GROUNDED_TURN, DIALDOC_METRICS | GROUNDING_METRICS),
    ],
)
def test_only_applicable_metrics_are_reported(prediction, turn, extra_metrics):
    scores = PredictionMetrics([prediction], [turn])
    values, intervals, difference = (
        scores.compute_scores(),
        scores.compute_intervals(),
        scores.compute_differences(scores),
    )
    assert values.keys() == intervals.keys() == difference.keys() == REPLY_METRICS | extra_metrics
    for name, value in values.items():
        assert intervals[name] == (value, value)
        assert difference[name] == (0, 0, 0)
        assert {type(number) for number in (value, *intervals[name], *difference[name])} == {float}


def test_total_requires_passages(wordnet):
    assert PredictionMetrics(
        [Prediction("Yes")], [PLAIN_TURN], meteor=True
    ).compute_scores().keys() == {
        *REPLY_METRICS,
        "meteor",
    }


def test_each_reply_metric_uses_the_correct_reference():
    turn = dataclasses.replace(GROUNDED_TURN, response="Doors open at nine o'clock")
    assert PredictionMetrics(
        [Prediction("The door open at nine")], [turn]
    ).compute_scores() == pytest.approx(
        {
            "kf1": 75,  # "open at nine", of 4 and 4 words.
            "copied": 75,
            "f1": 200 * 3 / 9,
            "rouge_l": 200 * 4 / 11,  # "o'clock" is two words, and "the" counts.
            "rouge_l_unstemmed": 200 * 3 / 11,
            "bleu": 100 * (3 / 5 * 2 / 4 * 1 / 3 * 1 / 4) ** 0.25,  # The last is smoothed from 0/2.
        }
    )


def test_grounding_scores():
    turn = dataclasses.replace(
        GROUNDED_TURN, knowledge=" ".join(PASSAGE.spans[:2]), grounding=(1, 2)
    )
    values = PredictionMetrics(
        [make_prediction(1, 2), make_prediction(1, 2, 3), make_prediction(2), make_prediction()],
        [turn] * 4,
    ).compute_scores()
    assert {name: values[name] for name in GROUNDING_METRICS} == pytest.approx(
        {
            "span_precision": (100 + 200 / 3 + 100 + 0) / 4,
            "span_recall": (100 + 100 + 50 + 0) / 4,
            "grounding_em": 25,
            "grounding_f1": (100 + 200 * 7 / 17 + 200 * 3 / 10 + 0) / 4,
        }
    )


def test_empty_grounding_scores_zero_even_if_the_gold_is_empty():
    values = PredictionMetrics(
        [make_prediction()], [Turn(("Hi",), passage=PASSAGE)]
    ).compute_scores()
    assert {values[name] for name in GROUNDING_METRICS} == {0}


def test_acts_are_scored_only_on_turns_with_an_act():
    turns = [dataclasses.replace(GROUNDED_TURN, act=act) for act in ("ask", "answer", "", "")]
    scores = PredictionMetrics([Prediction("Yes", act) for act in ("ask", "ask", "ask", "")], turns)
    assert scores.compute_scores()["act_accuracy"] == 50
    # One resample in sixteen has no act at all.
    assert scores.compute_intervals()["act_accuracy"] == (0, 100)


@pytest.mark.parametrize("wordless", ["", "."])
def test_wordless_replies_are_counted(wordless):
    values = PredictionMetrics(
        [Prediction(PLAIN_TURN.response), Prediction(wordless)], [GROUNDED_TURN] * 2
    ).compute_scores()
    assert values == pytest.approx(
        dict.fromkeys(REPLY_METRICS | DIALDOC_METRICS, 50) | {"bleu": 100 / math.e}
    )


def test_scores_equal_the_corpus_score_and_the_mean():
    predictions, turns = make_random_predictions(200, seed=1), make_random_turns(200)
    replies = [prediction.reply for prediction in predictions]
    values = PredictionMetrics(predictions, turns).compute_scores()
    references = [turn.response for turn in turns]
    assert values["bleu"] == sacrebleu.corpus_bleu(replies, [references]).score
    assert values["kf1"] == statistics.fmean(
        compute_knowledge_f1(r, PLAIN_TURN.knowledge) for r in replies
    )


@pytest.mark.parametrize("meteor", [False, True])
def test_bootstrap_matches_rescoring_each_resample(meteor, monkeypatch, request):
    if meteor:
        request.getfixturevalue("wordnet")
    count, resamples = 16, 40
    monkeypatch.setattr(bootstrap, "_RESAMPLE_COUNT", resamples)
    turns, systems = (
        make_random_turns(count),
        [make_random_predictions(count, seed) for seed in (1, 2)],
    )
    rng = np.random.default_rng(0)
    resampled_indices = [rng.integers(count, size=count) for _ in range(resamples)]
    rescored_first, rescored_second = (
        [
            PredictionMetrics(
                [predictions[i] for i in indices], [turns[i] for i in indices], meteor
            ).compute_scores()
            for indices in resampled_indices
        ]
        for predictions in systems
    )
    first, second = (PredictionMetrics(predictions, turns, meteor) for predictions in systems)
    intervals, difference = first.compute_intervals(), first.compute_differences(second)
    assert ("total" in intervals) == meteor
    for name, value in first.compute_scores().items():
        first_scores, second_scores = (
            np.array([row[name] for row in rescored])
            for rescored in (rescored_first, rescored_second)
        )
        assert intervals[name] == pytest.approx(np.percentile(first_scores, [2.5, 97.5]))
        paired = np.percentile(first_scores - second_scores, [2.5, 97.5])
        assert difference[name] == pytest.approx((value - second.compute_scores()[name], *paired))


def test_interval_width_matches_the_normal_approximation():
    replies = [Prediction(PLAIN_TURN.response), Prediction("No")] * 200
    margin = 1.96 * 50 / math.sqrt(400)
    interval = PredictionMetrics(replies, [PLAIN_TURN] * 400).compute_intervals()["kf1"]
    assert interval == pytest.approx((50 - margin, 50 + margin), abs=0.6)


def test_resampling_does_not_hold_all_indices_in_memory():
    rows = np.ones((10_000, 2))
    tracemalloc.start()
    sums = bootstrap.compute_resampled_sums(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sums.shape == (1000, 2) and (sums == len(rows)).all()
    assert peak < 2e6  # All indices would take 80 MB.


def test_differences_cover_the_common_metrics():
    plain, grounded = (
        PredictionMetrics([Prediction("No")], [GROUNDED_TURN]),
        PredictionMetrics([make_prediction(1, act="")], [GROUNDED_TURN]),
    )
    assert (
        plain.compute_differences(grounded).keys()
        == grounded.compute_differences(plain).keys()
        == REPLY_METRICS | DIALDOC_METRICS
    )


def test_differences_require_the_same_turns():
    with pytest.raises(ValueError, match="same turns"):
        PredictionMetrics([make_prediction()], [PLAIN_TURN]).compute_differences(
            PredictionMetrics([make_prediction()], [GROUNDED_TURN])
        )


def test_predictions_and_turns_must_have_equal_nonzero_length():
    with pytest.raises(ValueError, match="shorter"):
        PredictionMetrics([Prediction("a"), Prediction("b")], [PLAIN_TURN])
    with pytest.raises(ValueError, match="no replies"):
        PredictionMetrics([], [])


def test_scorer_versions():
    assert get_scorer_versions().keys() == {"ra2fd-jax", "sacrebleu", "rouge-score", "nltk"}
    assert get_scorer_versions()["sacrebleu"] == sacrebleu.__version__


def test_reference_replies_on_dstc9(shared_data):
    turns = load_corpus("dstc9", str(shared_data / "dstc9")).test
    values = PredictionMetrics(
        [Prediction(turn.response) for turn in turns], turns
    ).compute_scores()
    assert values["kf1"] == pytest.approx(36.8, abs=0.05)
    assert (values["bleu"], values["rouge_l"]) == pytest.approx((100, 100))


@pytest.fixture
def official_sample(shared_data):
    directory = shared_data / "multidoc2dial_official_sample" / "scorer"
    references, replies, groundings = (
        json.loads((directory / f"{name}.json").read_text(encoding="utf-8"))
        for name in ("references", "utterance_predictions", "grounding_predictions")
    )
    predictions = [
        Prediction(reply["utterance"], grounding=(1,), spans=(grounding["grounding"],))
        for reply, grounding in zip(replies, groundings, strict=True)
    ]
    turns = [Turn(("",), row["grounding"], row["utterance"], passage=PASSAGE) for row in references]
    return predictions, turns


def test_shared_task_sample(official_sample):
    expected = {
        "f1": 13.2586,
        "bleu": 1.5722,
        "rouge_l_unstemmed": 8.8848,
        "grounding_em": 20.0,
        "grounding_f1": 28.0475,
    }
    values = PredictionMetrics(*official_sample).compute_scores()
    assert {name: round(values[name], 4) for name in expected} == expected


def test_meteor_on_the_shared_task_sample(official_sample, wordnet):
    values = PredictionMetrics(*official_sample, meteor=True).compute_scores()
    assert round(values["meteor"], 4) == 8.3403
    assert values["total"] == pytest.approx(13.2586 + 1.5722 + 8.3403 + 8.8848, abs=2e-4)

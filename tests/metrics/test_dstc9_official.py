import json
import math
import sys

import pytest

from ra2fd_jax.data.formats.dstc9_submissions import SubmissionRecord, read_submission
from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics.dstc9_official import compute_official_scores, get_library_versions

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GOLD = ("hotel/1/2",)
PUBLISHED = ["baseline/entry0", "team19/entry2"]


def score_generation(reply, reference, meteor=False):
    scores = compute_official_scores(
        [SubmissionRecord(True, GOLD, reply)], [SubmissionRecord(True, GOLD, reference)], meteor
    )
    return scores["generation"]


def get_computed_and_published_scores(shared_data, name, meteor):
    directory = shared_data / "dstc9"
    records = read_submission(directory / f"results/{name}.json")
    labels = read_submission(directory / "data_eval/test/labels.json")
    published = json.loads((directory / f"results/{name}.score.json").read_text())
    return compute_official_scores(records, labels, meteor), published


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_scores_are_reproduced(shared_data, name):
    computed, published = get_computed_and_published_scores(shared_data, name, meteor=False)
    published["generation"]["meteor"] = None
    assert [*computed] == [*published]
    for task, scores in published.items():
        assert [*computed[task]] == [*scores]
        assert computed[task] == pytest.approx(scores, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "expected_difference"), [*zip(PUBLISHED, (-0.0065, -0.0077), strict=True)]
)
def test_meteor_differs_from_the_published_score_as_documented(
    shared_data, wordnet, name, expected_difference
):
    computed, published = (
        side["generation"] for side in get_computed_and_published_scores(shared_data, name, True)
    )
    assert computed["meteor"] - published["meteor"] == pytest.approx(expected_difference, abs=1e-4)


def test_worked_example():
    # "dogs are welcome here" against "dogs are welcome in rooms".
    brevity_penalty = math.exp(1 - 5 / 4)
    assert score_generation("Dogs are WELCOME, here!", "The dogs are welcome in the rooms.") == (
        pytest.approx(
            {
                "bleu-1": brevity_penalty * 3 / 4,
                "bleu-2": brevity_penalty * (3 / 4 * 2 / 3) ** (1 / 2),
                "bleu-3": brevity_penalty * (3 / 4 * 2 / 3 * 1 / 2) ** (1 / 3),
                "bleu-4": 0,
                "meteor": None,
                "rouge_1": 2 * 3 / (4 + 5),
                "rouge_2": 2 * 2 / (3 + 4),
                "rouge_l": 2 * 3 / (4 + 5),
            }
        )
    )


def test_only_rouge_l_counts_a_repeated_word_once():
    scores = score_generation("no no no pets", "no pets")
    assert (scores["rouge_1"], scores["rouge_l"]) == pytest.approx((2 * 2 / (4 + 2), 1))


def test_meteor_uses_the_normalized_words(wordnet):
    assert score_generation("A car, parked!", "the auto parks", True)["meteor"] == 1 - 1 / 16


def test_detection_errors_reduce_every_score():
    correct_record = SubmissionRecord(True, GOLD, "we open at nine")
    records = [
        correct_record,
        correct_record,
        SubmissionRecord(False),
        SubmissionRecord(False),
        SubmissionRecord(False),
    ]
    labels = [
        correct_record,
        SubmissionRecord(False),
        correct_record,
        correct_record,
        SubmissionRecord(False),
    ]
    scores = compute_official_scores(records, labels, False)
    assert scores["detection"] == pytest.approx({"prec": 1 / 2, "rec": 1 / 3, "f1": 0.4})
    assert scores["selection"] == pytest.approx({"mrr@5": 0.4, "r@1": 0.4, "r@5": 0.4})
    assert scores["generation"]["bleu-4"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("miss_count", "expected"),
    [(0, (1, 1, 1)), (1, (1 / 2, 0, 1)), (4, (1 / 5, 0, 1)), (5, (0, 0, 0))],
)
def test_first_hit_in_the_top_five_is_scored(miss_count, expected):
    record = SubmissionRecord(
        True, ("hotel/9/9",) * miss_count + ("hotel/1/2", "hotel/1/3"), "Yes."
    )
    scores = compute_official_scores(
        [record], [SubmissionRecord(True, ("hotel/1/3", "hotel/1/2"), "Yes.")], False
    )
    assert scores["selection"] == dict(zip(("mrr@5", "r@1", "r@5"), expected, strict=True))


@pytest.mark.parametrize("reply", ["", " \n", ".", "?! ...", "…", "The."])
def test_wordless_replies_score_zero_and_are_counted(reply):
    correct_record = SubmissionRecord(True, GOLD, "we open at nine")
    labels = [correct_record, SubmissionRecord(True, GOLD, f"Well {reply} yes.")]
    scores = compute_official_scores(
        [correct_record, SubmissionRecord(True, GOLD, reply)], labels, False
    )
    assert scores["generation"].pop("meteor") is None
    assert [*scores["generation"].values()] == pytest.approx([0.5] * 7)
    assert scores["selection"]["r@1"] == 1


def test_wordless_reference_scores_zero():
    assert set(score_generation("Yes.", "...", True).values()) == {0}


def test_no_targets_score_zero():
    scores = compute_official_scores([SubmissionRecord(False)], [SubmissionRecord(False)], True)
    assert {value for task in scores.values() for value in task.values()} == {0}


def test_very_long_reply_does_not_overflow_the_stack():
    limit = sys.getrecursionlimit()
    scores = score_generation("we open " + "and " * 49_998, "we open at nine")
    assert scores["bleu-1"] == pytest.approx(2 / 50_000)
    assert scores["rouge_1"] == pytest.approx(2 * 2 / (1000 + 4), abs=1e-8)
    assert scores["rouge_l"] == pytest.approx(2 * 2 / (3 + 4))
    assert sys.getrecursionlimit() == limit


def test_length_mismatch_is_rejected():
    with pytest.raises(InputError, match="cover 1 and 2 logs"):
        compute_official_scores([SubmissionRecord(False)], [SubmissionRecord(False)] * 2, False)


def test_library_versions():
    import nltk

    assert get_library_versions() == {"nltk": nltk.__version__, "rouge": "1.0.0"}

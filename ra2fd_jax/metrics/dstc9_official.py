"""The DSTC9 challenge's official scores. Unlike the other metrics, they range from 0 to 1."""

import functools
import importlib.metadata
import math
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from ra2fd_jax.data.formats.dstc9_submissions import MAX_RANK, SubmissionRecord
from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics.meteor import compute_token_meteor
from ra2fd_jax.metrics.overlap import tokenize_for_overlap

_SELECTION_METRICS = ("mrr@5", "r@1", "r@5")
_BLEU_WEIGHTS = {f"bleu-{order}": (1 / order,) * order for order in (1, 2, 3, 4)}
_ROUGE_LIBRARY_KEYS = {"rouge_1": "rouge-1", "rouge_2": "rouge-2", "rouge_l": "rouge-l"}
_GENERATION_METRICS = (*_BLEU_WEIGHTS, "meteor", *_ROUGE_LIBRARY_KEYS)
# ROUGE-L takes quadratic time and one stack frame per word. The official scorer overflows above it.
_MAX_ROUGE_WORDS = 1000


def compute_official_scores(
    records: Sequence[SubmissionRecord], labels: Sequence[SubmissionRecord], meteor: bool
) -> dict[str, dict[str, float | None]]:
    """Returns the scores of the submission `records`, structured like the challenge's score files.

    METEOR is None unless `meteor` is set, which requires `ensure_wordnet()` to have succeeded.

    Raises:
        InputError: If `records` and `labels` differ in length.
    """
    if len(records) != len(labels):
        raise InputError(
            "A DSTC9 entry and its labels are paired by index, but they cover "
            f"{len(records)} and {len(labels)} logs."
        )
    turn_scores = [
        _score_selection(record, label) | _score_generation(record, label, meteor)
        for record, label in zip(records, labels, strict=True)
        if record.target and label.target
    ]
    true_positive_count = len(turn_scores)
    predicted_count = sum(record.target for record in records)
    gold_count = sum(label.target for label in labels)

    def compute_weighted_score(name: str) -> float | None:
        if name == "meteor" and not meteor:
            return None
        # The harmonic mean of the averages over the predicted targets and over the gold targets.
        total = math.fsum(scores.get(name, 0) for scores in turn_scores)
        return _divide_or_zero(2 * total, predicted_count + gold_count)

    return {
        "detection": {
            "prec": _divide_or_zero(true_positive_count, predicted_count),
            "rec": _divide_or_zero(true_positive_count, gold_count),
            "f1": _divide_or_zero(2 * true_positive_count, predicted_count + gold_count),
        },
        "selection": {name: compute_weighted_score(name) for name in _SELECTION_METRICS},
        "generation": {name: compute_weighted_score(name) for name in _GENERATION_METRICS},
    }


def get_library_versions() -> dict[str, str]:
    """Returns the versions of the libraries that the official scores depend on."""
    return {name: importlib.metadata.version(name) for name in ("nltk", "rouge")}


def _divide_or_zero(numerator: float, denominator: int) -> float:
    return numerator / denominator if denominator else 0.0


def _score_selection(record: SubmissionRecord, label: SubmissionRecord) -> dict[str, float]:
    """Returns {} if no gold snippet is ranked."""
    for rank, snippet_id in enumerate(record.knowledge[:MAX_RANK], 1):
        if snippet_id in label.knowledge:
            return dict(zip(_SELECTION_METRICS, (1 / rank, float(rank == 1), 1.0), strict=True))
    return {}


def _score_generation(
    record: SubmissionRecord, label: SubmissionRecord, meteor: bool
) -> dict[str, float]:
    """Returns {} if either response has no words, where the official scorer raises an error."""
    hypothesis = tokenize_for_overlap(record.response)
    reference = tokenize_for_overlap(label.response)
    if not hypothesis or not reference:
        return {}
    scores = _compute_bleu(hypothesis, reference) | _compute_rouge(hypothesis, reference)
    return scores | {"meteor": compute_token_meteor(hypothesis, reference)} if meteor else scores


def _compute_bleu(hypothesis: list[str], reference: list[str]) -> dict[str, float]:
    from nltk.translate.bleu_score import sentence_bleu

    # NLTK warns about each order without a match, but the challenge uses no smoothing.
    with warnings.catch_warnings(action="ignore"):
        scores = sentence_bleu([reference], hypothesis, list(_BLEU_WEIGHTS.values()))
    return dict(zip(_BLEU_WEIGHTS, scores, strict=True))


def _compute_rouge(hypothesis: list[str], reference: list[str]) -> dict[str, float]:
    texts = (" ".join(tokens[:_MAX_ROUGE_WORDS]) for tokens in (hypothesis, reference))
    recursion_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(recursion_limit + 2 * _MAX_ROUGE_WORDS)
    try:
        [scores] = _get_rouge_scorer().get_scores(*texts)
    finally:
        sys.setrecursionlimit(recursion_limit)
    return {name: scores[library_key]["f"] for name, library_key in _ROUGE_LIBRARY_KEYS.items()}


@functools.cache
def _get_rouge_scorer() -> Any:
    from rouge import Rouge

    return Rouge()

"""All metrics of a system's predictions that require no model. Every score is from 0 to 100."""

import importlib.metadata
from collections.abc import Callable, Mapping, Sequence

from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.records import Prediction, Snippet, Turn
from ra2fd_jax.metrics import faithfulness, overlap
from ra2fd_jax.metrics.accumulator import MetricAccumulator, TurnStatistics, make_mean_statistics
from ra2fd_jax.metrics.meteor import compute_sentence_meteor
from ra2fd_jax.metrics.ranking import compute_ranking_scores

_TurnMetric = Callable[[Prediction, Turn], float | None]  # None if it does not apply to the turn.

_REPLY_METRICS: dict[str, _TurnMetric] = {
    "kf1": lambda pred, turn: overlap.compute_knowledge_f1(pred.reply, turn.knowledge),
    "rouge_l": lambda pred, turn: overlap.compute_rouge_l(pred.reply, turn.response),
    "copied": lambda pred, turn: overlap.compute_copy_rate(pred.reply, turn.knowledge),
    "f1": lambda pred, turn: overlap.compute_dialdoc_f1(pred.reply, turn.response),
}
_DIALDOC_METRICS: dict[str, _TurnMetric] = {
    "rouge_l_unstemmed": lambda pred, turn: overlap.compute_rouge_l(
        pred.reply, turn.response, stemmed=False
    ),
}
_GROUNDING_METRICS: dict[str, _TurnMetric] = {
    "span_precision": lambda pred, turn: _compute_span_precision_recall(pred, turn)[0],
    "span_recall": lambda pred, turn: _compute_span_precision_recall(pred, turn)[1],
    "grounding_em": lambda pred, turn: overlap.compute_dialdoc_exact_match(
        _join_spans(pred), turn.knowledge
    ),
    "grounding_f1": lambda pred, turn: overlap.compute_dialdoc_f1(
        _join_spans(pred), turn.knowledge
    ),
}


class PredictionMetrics(MetricAccumulator):
    """Corpus-level SacreBLEU, and the mean over turns of every other applicable metric.

    Args:
        predictions: One per turn.
        turns: The references. Raises ValueError if there are none.
        meteor: Adds NLTK's METEOR. Requires `ensure_wordnet()` to have succeeded.
        entities: Adds the faithfulness checks.
        extra_statistics: Further metrics by name, as for `MetricAccumulator`.
    """

    def __init__(
        self,
        predictions: Sequence[Prediction],
        turns: Sequence[Turn],
        meteor: bool = False,
        entities: Entities | None = None,
        extra_statistics: Mapping[str, TurnStatistics] | None = None,
    ) -> None:
        pairs = list(zip(predictions, turns, strict=True))
        if not pairs:
            raise ValueError("predictions is empty, so there are no replies to score.")
        statistics: dict[str, TurnStatistics] = {
            "bleu": [overlap.compute_bleu_statistics(p.reply, turn.response) for p, turn in pairs]
        }
        for name, metric in _select_metrics(predictions, turns, meteor).items():
            statistics[name] = [make_mean_statistics(metric(*pair)) for pair in pairs]
        if entities is not None:
            statistics |= _transpose_scores(
                [
                    _score_faithfulness(prediction.reply, turn, entities)
                    for prediction, turn in pairs
                ]
            )
        # With an outcome, `retrieved` is not a ranking: it is empty for every refusal.
        if any(p.retrieved is not None and p.outcome is None for p in predictions):
            rankings = [prediction.retrieved or () for prediction in predictions]
            statistics |= compute_retrieval_statistics(rankings, turns)
        super().__init__(statistics | dict(extra_statistics or {}), tuple(turns))


def compute_retrieval_statistics(
    rankings: Sequence[Sequence[Snippet]], turns: Sequence[Turn]
) -> dict[str, TurnStatistics]:
    """Returns the statistics of the retrieval metrics, given one ranking per turn."""
    top_k = max(1, *map(len, rankings))
    has_documents = any(snippet.document for turn in turns for snippet in turn.cited)
    turn_scores = [
        compute_ranking_scores(ranking, turn.cited, top_k, has_documents)
        for ranking, turn in zip(rankings, turns, strict=True)
    ]
    return _transpose_scores(turn_scores)


def get_scorer_versions(*libraries: str) -> dict[str, str]:
    """Returns the versions of `libraries`, by default of all that the scores depend on."""
    # NLTK provides METEOR and ROUGE's stemmer.
    names = libraries or ("ra2fd-jax", "sacrebleu", "rouge-score", "nltk")
    return {name: importlib.metadata.version(name) for name in names}


def _select_metrics(
    predictions: Sequence[Prediction], turns: Sequence[Turn], meteor: bool
) -> dict[str, _TurnMetric]:
    metrics = dict(_REPLY_METRICS)
    if has_passages := any(turn.passage for turn in turns):
        metrics |= _DIALDOC_METRICS
    if meteor:
        metrics["meteor"] = lambda pred, turn: compute_sentence_meteor(pred.reply, turn.response)
    if any(prediction.act is not None for prediction in predictions):
        metrics["act_accuracy"] = _compute_act_accuracy
    if has_passages and any(prediction.grounding is not None for prediction in predictions):
        metrics |= _GROUNDING_METRICS
    return metrics


def _compute_act_accuracy(prediction: Prediction, turn: Turn) -> float | None:
    return 100 * (prediction.act == turn.act) if turn.act else None


def _score_faithfulness(reply: str, turn: Turn, entities: Entities) -> dict[str, float | None]:
    verdicts = faithfulness.check(reply, turn, entities)
    verdicts["faithful"] = faithfulness.passes(reply, verdicts)
    return {name: None if passed is None else 100 * passed for name, passed in verdicts.items()}


def _transpose_scores(
    turn_scores: Sequence[Mapping[str, float | None]],
) -> dict[str, TurnStatistics]:
    return {
        name: [make_mean_statistics(scores[name]) for scores in turn_scores]
        for name in turn_scores[0]
    }


def _compute_span_precision_recall(prediction: Prediction, turn: Turn) -> tuple[float, float]:
    predicted: set[int] | set[str]
    gold: set[int] | set[str]
    if prediction.retrieved is None or turn.passage is None:
        predicted, gold = set(prediction.grounding or ()), set(turn.grounding)
    else:  # The predicted numbers refer to the retrieved passage, so the texts are compared.
        predicted = set(prediction.spans or ())
        gold = {turn.passage.spans[number - 1] for number in turn.grounding}
    if not (match_count := len(predicted & gold)):
        return 0.0, 0.0
    return 100 * match_count / len(predicted), 100 * match_count / len(gold)


def _join_spans(prediction: Prediction) -> str:
    return " ".join(prediction.spans or ())

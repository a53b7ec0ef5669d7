"""Affine maps from a bi-encoder's cosine similarities to those of the reference encoder.

Every similarity threshold and score weight in the package is on the reference scale. Each type of
comparison has a separate map, since an encoder's range differs for questions and for entries.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ra2fd_jax.retrieval.probes import PROBES

Embed = Callable[[Sequence[str]], np.ndarray]  # Returns one unit vector per text.
Comparison = Literal[
    "query_document",
    "exchange_document",  # An exchange is a question followed by its reply.
    "reply_answer",
    "question_topic",
    "topic_topic",
]
# `compute_moments` of the reference encoder's probe similarities, in float32.
REFERENCE_MOMENTS: dict[Comparison, tuple[float, float]] = {
    "query_document": (0.2688, 0.2173),
    "exchange_document": (0.3776, 0.3025),
    "reply_answer": (0.4069, 0.3455),
    "question_topic": (0.2994, 0.2306),
    "topic_topic": (0.3479, 0.2694),
}
_OPERANDS: dict[Comparison, tuple[str, str]] = {
    "query_document": ("query", "document"),
    "exchange_document": ("exchange", "document"),
    "reply_answer": ("reply", "answer"),
    "question_topic": ("query", "topic"),
    "topic_topic": ("paraphrased_topic", "topic"),
}
# Sentence encoders reach 0.77 to 0.9, plain BERT 0.58, and random weights 0.
_MIN_CORRELATION = 0.3
_ROUNDING_ERROR = 1e-5


class Calibration(NamedTuple):
    """The default is the identity. `scale` is positive, so the order of similarities is kept."""

    scale: float = 1.0
    offset: float = 0.0

    def apply(self, similarities: np.ndarray) -> np.ndarray:
        return similarities * self.scale + self.offset


def fit_calibration(comparison: Comparison, probe_similarities: np.ndarray) -> Calibration:
    """Returns the map that gives `probe_similarities` the reference's moments."""
    mean, deviation = compute_moments(probe_similarities)
    reference_mean, reference_deviation = REFERENCE_MOMENTS[comparison]
    scale = reference_deviation / deviation
    return Calibration(scale, reference_mean - scale * mean)


def separates_probes(probe_similarities: np.ndarray) -> bool:
    """Returns whether similarity correlates with relatedness. If not, a fit amplifies noise."""
    mean, deviation = compute_moments(probe_similarities)
    related_mean = probe_similarities.diagonal().mean(dtype=np.float64)
    return bool(related_mean - mean > _MIN_CORRELATION * deviation + _ROUNDING_ERROR)


def compute_moments(probe_similarities: np.ndarray) -> tuple[float, float]:
    """Returns the mean and standard deviation, with half of the weight on the related pairs."""
    probe_count = len(probe_similarities)
    weights = np.where(np.eye(probe_count, dtype=bool), probe_count - 1.0, 1.0)
    mean = np.average(probe_similarities, weights=weights)
    variance = np.average(np.square(probe_similarities - mean), weights=weights)
    return float(mean), float(np.sqrt(variance))


def compute_probe_similarities(
    comparison: Comparison, embed_queries: Embed, embed_documents: Embed
) -> np.ndarray:
    """Returns [probes, probes] cosine similarities, with the related pairs on the diagonal."""
    questions, paraphrases, answers, replies = zip(*PROBES, strict=True)
    embed_operands: dict[str, Callable[[], np.ndarray]] = {
        "query": lambda: embed_queries(paraphrases),
        "exchange": lambda: embed_queries(_join_entries(paraphrases, replies)),
        "document": lambda: embed_documents(_join_entries(questions, answers)),
        "reply": lambda: embed_queries(replies),
        "answer": lambda: embed_queries(answers),
        "topic": lambda: embed_topics(embed_queries, questions, answers),
        "paraphrased_topic": lambda: embed_topics(embed_queries, paraphrases, replies),
    }
    left, right = _OPERANDS[comparison]
    return np.einsum("lh,rh->lr", embed_operands[left](), embed_operands[right]())


def embed_topics(embed: Embed, questions: Sequence[str], answers: Sequence[str]) -> np.ndarray:
    """Returns a unit vector per entry. The question dominates, as users do not know the answer."""
    sums = embed(questions) + embed(_join_entries(questions, answers))
    return sums / np.linalg.norm(sums, axis=-1, keepdims=True)


def _join_entries(questions: Sequence[str], answers: Sequence[str]) -> list[str]:
    return [f"{question} {answer}" for question, answer in zip(questions, answers, strict=True)]

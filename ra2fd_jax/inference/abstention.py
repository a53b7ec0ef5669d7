"""Replaces a model's reply with a refusal, where there is no answer policy to decide."""

import dataclasses

from ra2fd_jax.data.records import Prediction
from ra2fd_jax.preprocessing.prompt_file import FallbackPolicy
from ra2fd_jax.retrieval.retriever import Match, Retriever


@dataclasses.dataclass(frozen=True)
class Abstention:
    """When a model gives `refusal` instead of its reply.

    Attributes:
        min_confidence: The threshold on the reply's probability, for a model without a retriever.
        min_similarity: The threshold on the best snippet, for a model with a retriever.
    """

    refusal: str
    min_confidence: float = 0
    min_similarity: float = 0

    @classmethod
    def from_fallback_policy(cls, stored: FallbackPolicy | None) -> "Abstention | None":
        """Returns the abstention that a format-1 export records, if any."""
        return cls(stored.refusal, stored.abstention_threshold) if stored else None

    def apply_min_confidence(self, prediction: Prediction) -> Prediction:
        """Returns a copy of `prediction` with the refusal as its reply, or `prediction` itself."""
        if prediction.confidence < self.min_confidence:
            return dataclasses.replace(prediction, reply=self.refusal)
        return prediction

    def get_retrieval_refusal(self, retriever: Retriever, best_match: Match) -> str:
        """Returns the refusal if `best_match` is irrelevant, and otherwise ""."""
        return "" if retriever.is_relevant(best_match, self.min_similarity) else self.refusal

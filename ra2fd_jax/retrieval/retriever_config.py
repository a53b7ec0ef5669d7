"""The retrieval methods and their settings."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

from ra2fd_jax.errors import InputError

# Every similarity threshold and score weight was tuned with this bi-encoder.
REFERENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The output type of the encoder in each role.
ENCODER_ROLES: dict[str, Literal["vectors", "scores"]] = {
    "bi_encoder": "vectors",
    "cross_encoder": "scores",
}
_MIN_VALUES = {"rerank": 0, "tokens": 16, "utterances": 1, "bm25_weight": 0, "rerank_weight": 0}


class RetrievalMethod(NamedTuple):
    """The components that a method combines."""

    history_weight: float  # The default, tuned on DSTC9's training and validation turns.
    uses_entity_matching: bool = False  # Favors the entity that the dialogue mentions.
    uses_bm25: bool = False
    uses_bi_encoder: bool = False
    uses_cross_encoder: bool = False

    @property
    def has_first_stage(self) -> bool:
        return self.uses_bm25 or self.uses_bi_encoder


RETRIEVAL_METHODS = {
    "default": RetrievalMethod(
        0.1,
        uses_entity_matching=True,
        uses_bm25=True,
        uses_bi_encoder=True,
        uses_cross_encoder=True,
    ),
    "bm25": RetrievalMethod(0.5, uses_bm25=True),
    "bi_encoder": RetrievalMethod(0.7, uses_bi_encoder=True),
    # RA2FD's: scores every snippet.
    "cross_encoder": RetrievalMethod(1.0, uses_cross_encoder=True),
    "rerank": RetrievalMethod(0.7, uses_bi_encoder=True, uses_cross_encoder=True),  # SARCAT's.
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetrieverConfig:
    """The keywords of `Retriever.load`. An invalid value raises InputError."""

    method: str = "default"
    bi_encoder: str = REFERENCE_ENCODER
    cross_encoder: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    rerank: int = 8  # The number of first-stage candidates that are reranked. 0 disables it.
    tokens: int = 256  # The maximum length of an encoder's input.
    history_weight: float | None = None  # Of the dialogue against its last utterance.
    bm25_weight: float = 0.05  # Relative to the bi-encoder's similarity.
    rerank_weight: float = 0.01  # Of the cross-encoder's score, with entity matching.
    utterances: int = 1  # The number that the cross-encoder reads, with entity matching.
    calibrate: bool = True  # Also enables the prompts that the bi-encoder declares.
    query_prompt: str = ""  # If not empty, each replaces the one that the bi-encoder declares.
    document_prompt: str = ""

    def __post_init__(self) -> None:
        if self.method not in RETRIEVAL_METHODS:
            raise InputError(
                f"There is no retrieval method {self.method!r}. "
                f"Choose from: {', '.join(RETRIEVAL_METHODS)}."
            )
        for name, min_value in _MIN_VALUES.items():
            if not min_value <= (value := getattr(self, name)) < math.inf:
                raise InputError(f"{name} must be {min_value} or more, not {value}.")
        if not 0 <= (self.history_weight or 0) <= 1:
            raise InputError(f"history_weight must be from 0 to 1, not {self.history_weight}.")

    @property
    def components(self) -> RetrievalMethod:
        """Those of `method`, without the cross-encoder if `rerank` is 0 and it would rerank."""
        method = RETRIEVAL_METHODS[self.method]
        skips_reranking = method.has_first_stage and not self.rerank
        return method._replace(uses_cross_encoder=False) if skips_reranking else method

    @property
    def encoder_names(self) -> dict[str, str]:
        """The directory or Hub name of each encoder in use, by role."""
        names = {}
        if self.components.uses_bi_encoder:
            names["bi_encoder"] = self.bi_encoder
        if self.components.uses_cross_encoder:
            names["cross_encoder"] = self.cross_encoder
        return names

    @property
    def query_weights(self) -> dict[str, float]:
        """The nonzero first-stage weights of the "last" utterance and the entire "dialogue"."""
        history_weight = self.history_weight
        if history_weight is None:
            history_weight = self.components.history_weight
        weights = {"last": 1 - history_weight, "dialogue": history_weight}
        return {name: weight for name, weight in weights.items() if weight}

    def get_effective_settings(self) -> dict[str, Any]:
        """Returns the settings that affect `method`, by the keys that run.json stores."""
        components = self.components
        settings: dict[str, Any] = {"method": self.method}
        if self.encoder_names:
            settings["tokens"] = self.tokens
        if components.uses_bm25 and components.uses_bi_encoder:
            settings["bm25_weight"] = self.bm25_weight
        if components.has_first_stage and components.uses_cross_encoder:
            settings["rerank"] = self.rerank
            if components.uses_entity_matching:
                settings |= {"rerank_weight": self.rerank_weight, "utterances": self.utterances}
        settings |= self.encoder_names
        if components.has_first_stage:
            settings["history_weight"] = self.query_weights.get("dialogue", 0.0)
        return settings

"""Cached bi-encoder embeddings of questions and entries."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ra2fd_jax.retrieval.bi_encoder import BiEncoder
from ra2fd_jax.retrieval.calibration import Comparison, embed_topics
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.runtime import signals
from ra2fd_jax.selection.entity_slots import neutralize_slot

_MAX_TOKENS = 128
_TEXTS_PER_CHUNK = 16384  # A stop request is checked between chunks.


class EmbeddingCache:
    """Embeds each distinct text once with the model `bi_encoder`.

    `options` are the calibration and prompt fields of `RetrieverConfig`.
    """

    def __init__(self, bi_encoder: str, dtype: str, **options: Any) -> None:
        config = RetrieverConfig(bi_encoder=bi_encoder, tokens=_MAX_TOKENS, **options)
        self._bi_encoder = BiEncoder(config, dtype)
        self._embeddings: dict[str, np.ndarray] = {}

    def precompute_embeddings(self, texts: Iterable[str]) -> None:
        """Caches the embeddings of `texts`. One large call is much faster than many small ones."""
        new_texts = [text for text in dict.fromkeys(texts) if text not in self._embeddings]
        for start in range(0, len(new_texts), _TEXTS_PER_CHUNK):
            signals.raise_if_stop_requested()
            chunk = new_texts[start : start + _TEXTS_PER_CHUNK]
            embeddings = self._bi_encoder.embed_queries([*map(neutralize_slot, chunk)], "compare")
            self._embeddings.update(zip(chunk, embeddings, strict=True))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Returns unit-norm embeddings of shape [len(texts), hidden_size]."""
        self.precompute_embeddings(texts)
        rows = np.array([self._embeddings[text] for text in texts], np.float32)
        hidden_size = self._bi_encoder.encoder.checkpoint.model_config.hidden_size
        return rows.reshape(len(texts), hidden_size)

    def embed_entries(self, questions: Sequence[str], answers: Sequence[str]) -> np.ndarray:
        """Returns each entry's topic embedding, of shape [len(questions), hidden_size]."""
        return embed_topics(self.embed_texts, questions, answers)

    def compute_similarities(
        self, comparison: Comparison, left: np.ndarray, right: np.ndarray
    ) -> np.ndarray:
        """Returns `left @ right.T` on the reference scale, which all thresholds use."""
        return self._bi_encoder.get_calibration(comparison).apply(left @ right.T)

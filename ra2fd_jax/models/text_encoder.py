"""BERT and RoBERTa as bi-encoders and cross-encoders, on rows that each pack several texts."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from ra2fd_jax.models.dropout import apply_dropout
from ra2fd_jax.models.encoder_decoder import apply_encoder
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.models.transformer import Transformer
from ra2fd_jax.preprocessing.encoder_batches import EncoderBatch, get_max_texts_per_row
from ra2fd_jax.runtime.matmul import einsum, project

UNPOOLED_TOKEN_TYPE = -1  # Embedded as token type 0, and excluded from pooling.


@dataclasses.dataclass(frozen=True)
class TextEncoder(Transformer):
    """Pools each text by the mean of its hidden states or, with `pools_first`, by its first."""

    pools_first: bool = False

    def compute_hidden_states(
        self, params: Params, batch: EncoderBatch, seed: Array | None = None
    ) -> Array:
        """Returns the last layer's output [rows, length, hidden_size]."""
        type_embeddings = jnp.asarray(params["types"])[jnp.maximum(batch.type_ids, 0)]
        embeddings = self.embed(params, batch.tokens.ids) + type_embeddings
        return apply_encoder(self, params, embeddings, batch.tokens, seed).hidden_states

    def compute_embeddings(
        self, params: Params, batch: EncoderBatch, seed: Array | None = None
    ) -> Array:
        """Returns L2-normalized text embeddings [rows, texts, hidden_size]."""
        pooled = self._pool_texts(params, batch, seed)
        return pooled / jnp.sqrt(jnp.square(pooled).sum(-1, keepdims=True) + 1e-12)

    def compute_label_scores(
        self, params: Params, batch: EncoderBatch, seed: Array | None = None
    ) -> Array:
        """Returns the classification head's logits [rows, texts, labels]."""

        def apply_dense(name: str, inputs: Array) -> Array:
            return project(inputs, params[name]["kernel"], "float32") + params[name]["bias"]

        pooled = self._pool_texts(params, batch, seed)
        if "pooler" in params:
            pooled = jnp.tanh(apply_dense("pooler", pooled))
            pooled = apply_dropout(pooled, self.config.dropout, seed, "pooler")
        return apply_dense("score", pooled)

    def _pool_texts(self, params: Params, batch: EncoderBatch, seed: Array | None) -> Array:
        segments = batch.tokens.segments
        segment_ids = jnp.arange(1, get_max_texts_per_row(segments.shape[1]) + 1)
        mask = segments[:, None] == segment_ids[:, None]  # [rows, texts, length]
        mask &= (batch.type_ids != UNPOOLED_TOKEN_TYPE)[:, None]
        if self.pools_first:
            mask &= jnp.arange(mask.shape[-1]) == mask.argmax(-1, keepdims=True)
        weights = mask / jnp.maximum(mask.sum(-1, keepdims=True), 1)
        hidden_states = self.compute_hidden_states(params, batch, seed)
        return einsum("rtl,rlw->rtw", weights, hidden_states, "float32")

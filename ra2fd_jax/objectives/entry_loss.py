"""The selector's loss: a softmax over the cosines to one learned vector per FAQ entry."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ra2fd_jax.models.protocol import Params
from ra2fd_jax.models.text_encoder import TextEncoder
from ra2fd_jax.preprocessing.encoder_batches import EncoderBatch

ENTRY_VECTORS = "entry_vectors"  # The key in the parameters of [entries, hidden_size].
_COSINE_SCALE = 12.0
_MASKED_LOGIT = -1e9


class EntryBatch(NamedTuple):
    texts: EncoderBatch
    entry_indices: Array | np.ndarray  # [rows, texts per row]; -1 for an empty slot.


@dataclasses.dataclass(frozen=True)
class EntryLoss:
    """The cross-entropy of a question's entry among the entries of the same entity.

    Other entities' entries are masked, since they ask the same questions.

    Attributes:
        entity_ids: For each entry, a number that identifies its entity.
    """

    entity_ids: tuple[int, ...]

    def compute_denominators(self, batch: EntryBatch) -> Array:
        """Returns the number of questions in `batch`."""
        return jnp.sum(batch.entry_indices >= 0)

    def __call__(
        self,
        model: TextEncoder,
        params: Params,
        batch: EntryBatch,
        denominators: Array,
        seed: Array,
    ) -> tuple[Array, dict[str, Array]]:
        """Returns the mean loss over questions, and the metrics. Dropout is off."""
        labels, entry_vectors = batch.entry_indices, params[ENTRY_VECTORS]
        entry_vectors /= jnp.linalg.norm(entry_vectors, axis=-1, keepdims=True)
        logits = _COSINE_SCALE * model.compute_embeddings(params, batch.texts) @ entry_vectors.T
        entity_ids = jnp.array(self.entity_ids)
        logits = jnp.where(entity_ids[labels, None] == entity_ids, logits, _MASKED_LOGIT)
        losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1)[..., 0]
        loss = jnp.where(labels >= 0, losses, 0).sum() / denominators
        return loss, {"loss": loss}

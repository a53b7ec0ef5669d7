"""A retriever's cross-entropy over a gold snippet and negatives: RA2FD eq. 8 and eq. 9."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from ra2fd_jax.models.protocol import Params
from ra2fd_jax.models.text_encoder import TextEncoder
from ra2fd_jax.preprocessing.retrieval_batches import RetrievalBatch

_COSINE_SCALE = 20.0  # The inverse softmax temperature of a bi-encoder.
_MASKED_LOGIT = -1e9


@dataclasses.dataclass(frozen=True)
class RetrievalLoss:
    """The contrastive softmax loss of a cross-encoder (RA2FD appendix A.3) or a bi-encoder.

    For a cross-encoder, a turn's texts are (query, snippet) pairs. For a bi-encoder they are its
    queries, followed by its snippets. The gold snippet precedes the negatives.

    Attributes:
        max_turns: The maximum number of turns in a batch.
        max_snippets: The maximum number of snippets per turn, with the gold one.
        query_weights: The weight of each of a bi-encoder's query embeddings in their sum. Empty
            for a cross-encoder.
    """

    max_turns: int
    max_snippets: int
    query_weights: tuple[float, ...] = ()

    def compute_denominators(self, batch: RetrievalBatch) -> Array:
        """Returns the number of turns in `batch`."""
        return (batch.text_indices[..., 1] == 0).sum()

    def __call__(
        self,
        model: TextEncoder,
        params: Params,
        batch: RetrievalBatch,
        denominators: Array,
        seed: Array,
    ) -> tuple[Array, dict[str, Array]]:
        """Returns the mean over turns of -log softmax(logits)[gold], and the metrics."""
        query_count = len(self.query_weights)

        def group_by_turn(values: Array) -> Array:
            """[rows, texts per row, ...] -> [turns, texts per turn, ...]."""
            shape = self.max_turns, query_count + self.max_snippets, *values.shape[2:]
            slots = jnp.zeros(shape).at[batch.text_indices[..., 0], batch.text_indices[..., 1]]
            return slots.set(values, mode="drop", wrap_negative_indices=False)

        snippet_mask = group_by_turn(jnp.ones(batch.text_indices.shape[:2]))[:, query_count:] > 0
        if query_count:
            embeddings = group_by_turn(model.compute_embeddings(params, batch.texts, seed))
            query = (embeddings[:, :query_count] * jnp.array(self.query_weights)[:, None]).sum(1)
            logits = _COSINE_SCALE * (embeddings[:, query_count:] * query[:, None]).sum(-1)
        else:
            logits = group_by_turn(model.compute_label_scores(params, batch.texts, seed)[..., 0])
        log_probabilities = jax.nn.log_softmax(jnp.where(snippet_mask, logits, _MASKED_LOGIT))
        loss = -jnp.where(snippet_mask[:, 0], log_probabilities[:, 0], 0).sum() / denominators
        return loss, {"loss": loss}

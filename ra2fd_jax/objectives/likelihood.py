"""Teacher forcing and the negative log-likelihood (NLL): RA2FD eq. 1, eq. 3 and eq. 4."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ra2fd_jax.models.protocol import Memory, Model, Params
from ra2fd_jax.preprocessing.batches import Batch


class DecoderOutput(NamedTuple):
    """The decoder's teacher-forced output for each node of the batch's prefix trees."""

    logits: Array  # [rows, nodes, vocab_size]
    log_normalizers: Array  # [rows, nodes]: logsumexp of the logits.
    source_attention: Array  # [rows, nodes, source_length]: the mean over layers and heads.

    def gather_log_probabilities(self, batch: Batch) -> Array:
        """Returns log p(token | prefix, source) for each of `batch.labels`, and 0 for padding.

        The shape is [rows, turns, candidates, tokens].
        """

        def gather_row(logits: Array, log_normalizers: Array, nodes: Array, labels: Array) -> Array:
            return logits[nodes, labels] - log_normalizers[nodes]

        log_probabilities = jax.vmap(gather_row)(
            self.logits, self.log_normalizers, batch.label_nodes, batch.labels
        )
        return jnp.where(batch.label_mask, log_probabilities, 0)


def compute_nll(sequence_log_probabilities: Array, token_count: Array) -> Array:
    """Returns the NLL (cross-entropy) per token of each turn's best candidate.

    This is RA2FD eq. 1 (teacher, MLE), eq. 3 (knowledge injection) and eq. 4 (distillation), which
    differ only in their data. The paper writes sums, but its authors' code takes this mean, and
    eq. 7's alpha was tuned with it.

    Args:
        sequence_log_probabilities: [rows, turns, candidates], best candidate first.
        token_count: The number of best-candidate tokens in the full batch.
    """
    return -sequence_log_probabilities[..., 0].sum() / token_count


def run_teacher_forcing(
    model: Model,
    params: Params,
    memory: Memory,
    batch: Batch,
    seed: Array | None,
    embeddings: Array | None = None,
) -> DecoderOutput:
    """Decodes all of `batch.target` in one pass, with dropout unless `seed` is None.

    `embeddings` [rows, nodes, hidden_size], if given, replace those of the target's token ids.
    """
    attention_mask = make_tree_attention_mask(batch)
    states = model.decode(params, memory, batch.target, attention_mask, seed, embeddings)
    logits = model.compute_logits(params, states.hidden_states)
    return DecoderOutput(logits, jax.nn.logsumexp(logits, axis=-1), states.source_attention)


def make_tree_attention_mask(batch: Batch) -> Array:
    """Returns the causal mask [rows, nodes, nodes]: a node attends to its ancestors and itself."""
    nodes = jnp.arange(batch.subtree_ends.shape[1])
    return (nodes <= nodes[:, None]) & (nodes[:, None] < batch.subtree_ends[:, None, :])


def make_best_candidate_mask(batch: Batch) -> Array:
    """Returns [rows, nodes], true for the nodes that predict a token of a turn's best candidate."""

    def scatter_row(mask: Array, label_nodes: Array, label_mask: Array) -> Array:
        return mask.at[label_nodes[:, 0]].max(label_mask[:, 0])

    empty_mask = jnp.zeros(batch.target.ids.shape, bool)
    return jax.vmap(scatter_row)(empty_mask, batch.label_nodes, batch.label_mask)

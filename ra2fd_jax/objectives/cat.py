"""Copy-enhanced target-side input augmentation (CAT): SARCAT eq. 1, eq. 2, eq. 3 and eq. 4.

The decoder is run again with some of its input tokens replaced by soft words: distributions over
the vocabulary, built from the previous pass and embedded as their expected embedding.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from ra2fd_jax.models.dropout import fold_in_name, sample_uniform
from ra2fd_jax.models.protocol import Memory, Model, Params
from ra2fd_jax.objectives.likelihood import (
    DecoderOutput,
    make_best_candidate_mask,
    make_tree_attention_mask,
    run_teacher_forcing,
)
from ra2fd_jax.preprocessing.batches import Batch

_SOFT_WORDS_PER_CHUNK = 8  # In each row.


@dataclasses.dataclass(frozen=True, kw_only=True)
class CatLoss:
    """The augmented passes of CAT, and their two loss terms.

    Attributes:
        rounds: The number of augmented passes. Each builds its soft words from the previous pass.
        gamma: The probability that a soft word replaces an input token (eq. 4).
        tau: The softmax temperature of the generate-mode soft word (eq. 1).
        beta: The weight of the copy-mode soft word (eq. 3).
        mixup: If not 0, every input is mixup * p_gen + (1 - mixup) * gold, instead of eqs. 2 to 4.
        weight: The weight of the augmented NLL. The clean NLL gets 1 - weight.
    """

    rounds: int = 2
    gamma: float = 0.15
    tau: float = 4.0
    beta: float = 0.3
    mixup: float = 0.0
    weight: float = 0.5

    def __call__(
        self,
        model: Model,
        params: Params,
        memory: Memory,
        batch: Batch,
        clean_output: DecoderOutput,
        seed: Array,
    ) -> tuple[Array, Array]:
        """Returns the augmented NLL and the consistency loss, KL(clean || augmented).

        Each is summed over the tokens of each turn's best candidate, and averaged over the rounds.
        """
        nll, consistency, output = jnp.zeros(()), jnp.zeros(()), clean_output
        for round_index in range(self.rounds):
            dropout_seed = fold_in_name(seed, f"round {round_index}")
            replacement_mask = self.sample_replacement_mask(batch, seed, round_index)
            embeddings = self.build_decoder_inputs(model, params, batch, output, replacement_mask)
            output = run_teacher_forcing(model, params, memory, batch, dropout_seed, embeddings)
            nll -= output.gather_log_probabilities(batch)[..., 0, :].sum()
            consistency += jnp.where(
                make_best_candidate_mask(batch), _compute_kl_divergence(clean_output, output), 0
            ).sum()
        return nll / self.rounds, consistency / self.rounds

    def sample_replacement_mask(self, batch: Batch, seed: Array, round_index: int) -> Array:
        """SARCAT eq. 4's condition, z <= gamma: the inputs [rows, nodes] that become soft words.

        Only inputs of the best candidate are replaced, and never its start token.
        """
        is_eligible = make_best_candidate_mask(batch) & (batch.target.positions > 0)
        if self.mixup:
            return is_eligible
        z = sample_uniform(is_eligible.shape, seed, f"soft words {round_index}")
        return is_eligible & (z < self.gamma)

    def build_decoder_inputs(
        self,
        model: Model,
        params: Params,
        batch: Batch,
        previous_output: DecoderOutput,
        replacement_mask: Array,
    ) -> Array:
        """Returns the augmented decoder input embeddings, [rows, nodes, hidden_size].

        Inside `replacement_mask` they are those of the copy-enhanced soft word of SARCAT eq. 3,
        (1 - beta) * p_gen + beta * p_copy, and elsewhere those of the gold token (eq. 4). A node's
        soft word is its parent's prediction in `previous_output`; no gradient flows through it.
        """
        gold_embeddings = model.embed(params, batch.target.ids)
        parents = _find_parent_nodes(batch)
        params, previous_output = lax.stop_gradient((params, previous_output))
        all_nodes = jnp.broadcast_to(jnp.arange(parents.shape[1]), parents.shape)

        def gather_at_parents(values: Array, nodes: Array) -> Array:
            def gather_row(row_values: Array, row_parents: Array, row_nodes: Array) -> Array:
                return row_values[row_parents[row_nodes]]

            return jax.vmap(gather_row)(values, parents, nodes)

        def embed_generate_mode(nodes: Array) -> Array:
            """SARCAT eq. 1: p_gen = softmax(logits / tau)."""
            p_gen = jax.nn.softmax(gather_at_parents(previous_output.logits, nodes) / self.tau)
            return model.embed_soft(params, p_gen)

        def embed_copy_mode() -> Array:
            """SARCAT eq. 2: p_copy is the cross-attention, averaged over layers and heads.

            Multiplying it by the source's embeddings avoids a scatter into the vocabulary.
            """
            source_embeddings = model.embed(params, batch.source.ids)
            p_copy = gather_at_parents(previous_output.source_attention, all_nodes)
            return jnp.matmul(p_copy, source_embeddings, precision="highest")

        if self.mixup:
            generated = embed_generate_mode(all_nodes)
            soft_words = self.mixup * generated + (1 - self.mixup) * gold_embeddings
        else:
            zeros = jnp.zeros_like(gold_embeddings)
            generated = _compute_in_chunks(embed_generate_mode, replacement_mask, zeros)
            soft_words = (1 - self.beta) * generated
            if self.beta:
                soft_words += self.beta * embed_copy_mode()
        return jnp.where(replacement_mask[..., None], soft_words, gold_embeddings)


def _find_parent_nodes(batch: Batch) -> Array:
    """Returns the index of each node's parent, [rows, nodes]; 0 for a root."""
    nodes = jnp.arange(batch.target.ids.shape[1])
    is_proper_ancestor = make_tree_attention_mask(batch) & (nodes < nodes[:, None])
    return jnp.where(is_proper_ancestor, nodes, 0).max(-1)


def _compute_in_chunks(compute: Callable[[Array], Array], mask: Array, output: Array) -> Array:
    """Writes `compute(nodes)` into `output` for at least the nodes in `mask` [rows, nodes].

    The loop stops after the last chunk with such a node, which saves most of the products with
    the embedding matrix.
    """
    sorted_nodes = jnp.argsort(~mask, axis=1)
    chunk_size = min(_SOFT_WORDS_PER_CHUNK, sorted_nodes.shape[1])
    scatter = jax.vmap(lambda row, nodes, updates: row.at[nodes].set(updates))

    def write_chunk(chunk_index: Array, output: Array) -> Array:
        nodes = lax.dynamic_slice_in_dim(sorted_nodes, chunk_index * chunk_size, chunk_size, axis=1)
        return scatter(output, nodes, compute(nodes))

    chunk_count = -(-mask.sum(1).max() // chunk_size)
    return lax.fori_loop(0, chunk_count, write_chunk, output)


def _compute_kl_divergence(clean: DecoderOutput, augmented: DecoderOutput) -> Array:
    """Returns KL(clean || augmented), [rows, nodes]. Gradients flow through both arguments."""
    probabilities = jnp.exp(clean.logits - clean.log_normalizers[..., None])
    expected_logit_difference = (probabilities * (clean.logits - augmented.logits)).sum(-1)
    return expected_logit_difference - clean.log_normalizers + augmented.log_normalizers

"""Constrained decoding: each hypothesis follows a grammar until its prefix is complete."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ra2fd_jax.preprocessing.batches import Array
from ra2fd_jax.preprocessing.grammar import FREE_STATE, Grammar


class GrammarConstraint(NamedTuple):
    """A grammar, with the number of spans that each source lets the prefix refer to."""

    grammar: Grammar
    span_counts: Array  # [rows]

    def mask_logits(
        self, raw_logits: Array, processed_logits: Array, states: Array, length: Array
    ) -> Array:
        """Sets the logits [rows, N, vocab_size] of the tokens that `states` forbid to -inf.

        Within the prefix the allowed tokens get `raw_logits`, because the other logits processors
        could have banned all of them. After it, `processed_logits` apply.
        """
        grammar = self.grammar
        edge_tokens, is_in_prefix = grammar.tokens[states], (states != FREE_STATE)[..., None]
        has_spans = grammar.min_span_counts[states] <= self.span_counts[:, None, None]
        is_allowed = is_in_prefix & has_spans & (length <= grammar.max_lengths[states])
        edge_logits = jnp.take_along_axis(raw_logits, edge_tokens, -1, mode="clip")
        edge_logits = jnp.where(is_allowed, edge_logits, -jnp.inf)
        scatter = jax.vmap(jax.vmap(lambda row, ids, values: row.at[ids].set(values, mode="drop")))
        return scatter(
            jnp.where(is_in_prefix, -jnp.inf, processed_logits), edge_tokens, edge_logits
        )

    def advance_states(self, states: Array, ids: Array) -> Array:
        """Returns the states [rows, N] that follow `states` after the tokens `ids`."""
        is_taken = self.grammar.tokens[states] == ids[..., None]
        return jnp.where(is_taken, self.grammar.next_states[states], FREE_STATE).max(-1)

"""The state of N partial sequences per source, which beam search and sampling extend."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.grammar_constraint import GrammarConstraint
from ra2fd_jax.models.protocol import KVCache, Memory, Model, Params


class SearchResult(NamedTuple):
    """N generated sequences per source."""

    tokens: Array  # [rows, N, max_new_tokens], padded with EOS.
    log_probabilities: Array  # [rows, N]: the sum over each sequence's tokens, except forced ones.


class Hypotheses(NamedTuple):
    """N partial sequences per source, with their key/value cache.

    The cache is never reordered. Hypothesis n writes slot `step * N + n`, and `beam_indices`
    records which slots belong to its ancestors.
    """

    tokens: Array  # [rows, N, 1 + max_new_tokens]: the start token, generated tokens, EOS padding.
    beam_indices: Array  # [rows, N, cache_steps]: the index of the ancestor at each step.
    cache: KVCache
    length: Array  # The number of generated tokens.
    context_tokens: Array  # [rows, length]: the start token or the prompt, for repetition checks.
    grammar_states: Array  # [rows, N]; unused without a grammar constraint.

    @classmethod
    def create(
        cls,
        model: Model,
        memory: Memory,
        hypothesis_count: int,
        config: GenerationConfig,
        constraint: GrammarConstraint | None,
    ) -> "Hypotheses":
        """Returns empty hypotheses whose cache has length 0; call `grow_cache` before a step."""
        row_count = len(memory.source.ids)
        shape = row_count, hypothesis_count
        tokens = jnp.full((*shape, 1 + config.max_new_tokens), config.eos_token_ids[0])
        return cls(
            tokens=tokens.at[:, :, 0].set(config.decoder_start_token_id),
            beam_indices=jnp.zeros((*shape, 0), int),
            cache=model.init_cache(row_count, 0),
            length=jnp.zeros((), jnp.int32),
            context_tokens=model.get_context_tokens(memory, config.decoder_start_token_id),
            grammar_states=jnp.full(shape, constraint.grammar.start_state if constraint else 0),
        )

    @property
    def cache_steps(self) -> int:
        """The number of steps that the cache can hold."""
        return self.beam_indices.shape[-1]

    def grow_cache(self, cache_steps: int) -> "Hypotheses":
        """Pads the cache so that it holds `cache_steps` steps in total."""
        row_count, hypothesis_count, _ = self.beam_indices.shape
        added_steps = cache_steps - self.cache_steps
        added_indices = jnp.broadcast_to(
            jnp.arange(hypothesis_count)[:, None], (row_count, hypothesis_count, added_steps)
        )
        unpadded, padded = (0, 0), (0, hypothesis_count * added_steps)
        cache = tuple(
            (
                jnp.pad(keys, [unpadded, unpadded, unpadded, padded]),
                jnp.pad(values, [unpadded, unpadded, padded, unpadded]),
            )
            for keys, values in self.cache
        )
        beam_indices = jnp.concatenate([self.beam_indices, added_indices], -1)
        return self._replace(beam_indices=beam_indices, cache=cache)

    def concatenate_tokens(self) -> tuple[Array, Array]:
        """Returns the context and generated tokens [rows, N, length], and the last one's index."""
        context_tokens = self.context_tokens[:, None].repeat(self.tokens.shape[1], axis=1)
        tokens = jnp.concatenate([context_tokens, self.tokens[..., 1:]], axis=-1)
        return tokens, context_tokens.shape[-1] - 1 + self.length


def run_decoder_step(
    model: Model, params: Params, memory: Memory, hypotheses: Hypotheses
) -> tuple[Array, KVCache]:
    """Feeds the last tokens. Returns the logits [rows, N, vocab_size] and the updated cache."""
    row_count, hypothesis_count, cache_steps = hypotheses.beam_indices.shape
    step = hypotheses.length
    is_ancestor = hypotheses.beam_indices[..., None] == jnp.arange(hypothesis_count)
    is_written = (jnp.arange(cache_steps) <= step)[:, None]
    attention_mask = (is_ancestor & is_written).reshape(row_count, hypothesis_count, -1)
    ids = hypotheses.tokens[:, :, step]
    hidden_states, cache = model.decode_step(
        params, memory, hypotheses.cache, ids, step, attention_mask
    )
    return model.compute_logits(params, hidden_states), cache

"""The decoder-only transformer, of which Llama and Mistral are two configurations.

The memory is the prompt's keys and values, which all its targets share. The prompt's last token
replaces each target's start token, so batching and search are the same as for other models.
"""

import dataclasses
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ra2fd_jax.models.attention import make_attention_bias, make_segment_mask
from ra2fd_jax.models.layer_stack import LayerStack
from ra2fd_jax.models.layers import make_norm
from ra2fd_jax.models.protocol import DecoderStates, KVCache, Memory, Params
from ra2fd_jax.models.transformer import Transformer, derive_decoder_seed, make_step_inputs
from ra2fd_jax.preprocessing.batches import Tokens
from ra2fd_jax.preprocessing.grammar import NO_TOKEN


class CausalDecoder(LayerStack):
    """A stack with rotary positions and a final norm."""

    @nn.compact
    def __call__(
        self,
        embeddings: Array,
        positions: Array,
        bias: Array,
        seed: Array | None,
        prompt: tuple[KVCache, Array] | None = None,
        cache: tuple[KVCache, Array] | None = None,
    ) -> tuple[DecoderStates, KVCache]:
        """Decodes `embeddings` [rows, length, hidden_size] at `positions` [rows, length].

        `prompt` is paired with its attention bias, and `cache` with the first slot to write.
        """
        assert self.config.rotary, "A decoder-only model needs rotary positions."
        rotation = self.config.rotary.compute_rotation(positions)
        output = self._apply_layers(embeddings, bias, seed, prompt, cache, rotation)
        hidden_states = make_norm(self.config, "norm")(output.hidden_states)
        return DecoderStates(hidden_states, output.memory_attention), output.key_values


@dataclasses.dataclass(frozen=True)
class DecoderOnly(Transformer):
    """Implements `protocol.Model` with one `CausalDecoder` for both prompts and targets."""

    def encode(self, params: Params, source: Tokens, seed: Array | None = None) -> Memory:
        positions = source.positions
        causal_mask = positions[:, None, :] <= positions[:, :, None]
        mask = causal_mask & make_segment_mask(source.segments, source.segments)
        bias = self._make_windowed_bias(mask, positions, positions)
        embeddings = self.embed(params, source.ids)
        states, key_values = self._apply_decoder(params, embeddings, positions, bias, seed)
        return Memory(key_values, source, states.hidden_states)

    def decode(
        self,
        params: Params,
        memory: Memory,
        target: Tokens,
        attention_mask: Array,
        seed: Array | None = None,
        embeddings: Array | None = None,
    ) -> DecoderStates:
        seed = derive_decoder_seed(seed)
        states, _ = self._continue_prompt(
            params, memory, target, attention_mask, target.positions, seed, embeddings
        )
        return states

    def decode_step(
        self,
        params: Params,
        memory: Memory,
        cache: KVCache,
        ids: Array,
        index: Array,
        attention_mask: Array,
    ) -> tuple[Array, KVCache]:
        target, key_positions, write_index = make_step_inputs(ids, index, attention_mask)
        states, cache = self._continue_prompt(
            params, memory, target, attention_mask, key_positions, cache=(cache, write_index)
        )
        return states.hidden_states, cache

    def get_context_tokens(self, memory: Memory, start_token_id: int) -> Array:
        ids = jnp.where(memory.source.segments > 0, memory.source.ids, NO_TOKEN)
        return jax.vmap(jnp.roll)(ids, (memory.source.segments == 0).sum(-1))

    def _continue_prompt(
        self,
        params: Params,
        memory: Memory,
        target: Tokens,
        attention_mask: Array,
        key_positions: Array,
        seed: Array | None = None,
        embeddings: Array | None = None,
        cache: tuple[KVCache, Array] | None = None,
    ) -> tuple[DecoderStates, KVCache]:
        """Decodes `target` from the position of its prompt's last token, which it recomputes."""
        source = memory.source
        segment_mask = make_segment_mask(target.segments, source.segments)
        last_position = segment_mask.sum(-1, keepdims=True) - 1
        if embeddings is None:
            is_last = segment_mask & (source.positions[:, None] == last_position)
            last_ids = jnp.where(is_last, source.ids[:, None], 0).sum(-1)
            embeddings = self.embed(params, jnp.where(target.positions, target.ids, last_ids))
        positions = last_position[..., 0] + target.positions
        bias = self._make_windowed_bias(attention_mask, target.positions, key_positions)
        prompt_mask = segment_mask & (source.positions[:, None] < last_position)
        prompt_bias = self._make_windowed_bias(prompt_mask, positions, source.positions)
        prompt = memory.key_values, prompt_bias
        return self._apply_decoder(params, embeddings, positions, bias, seed, prompt, cache)

    def _make_windowed_bias(
        self, mask: Array, query_positions: Array, key_positions: Array
    ) -> Array:
        if window := self.config.sliding_window:
            mask &= query_positions[:, :, None] - key_positions[:, None, :] < window
        return make_attention_bias(mask)

    def _apply_decoder(self, params: Params, *args: Any) -> tuple[DecoderStates, KVCache]:
        decoder = CausalDecoder(self.config, self.config.decoder, self.dtype, self.remat)
        outputs = decoder.apply({"params": params["decoder"]}, *args)
        return cast(tuple[DecoderStates, KVCache], outputs)

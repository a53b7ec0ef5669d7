"""The encoder-decoder transformer, of which BART and T5 are two configurations."""

import dataclasses
from typing import Any, cast

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from ra2fd_jax.models.attention import make_attention_bias, make_segment_mask, split_heads
from ra2fd_jax.models.dropout import apply_dropout
from ra2fd_jax.models.layer_stack import LayerStack
from ra2fd_jax.models.layers import Dense, declare_param, make_norm
from ra2fd_jax.models.protocol import DecoderStates, KeyValuePair, KVCache, Memory, Params
from ra2fd_jax.models.relative_positions import compute_relative_bias
from ra2fd_jax.models.transformer import Transformer, derive_decoder_seed, make_step_inputs
from ra2fd_jax.preprocessing.batches import Tokens


class _PositionalStack(LayerStack):
    """A stack with learned or relative positions, and a norm before or after its layers."""

    def _prepare_inputs(self, embeddings: Array, positions: Array, seed: Array | None) -> Array:
        config = self.config
        hidden_states = embeddings * config.embedding_scale
        if not config.num_relative_buckets:
            shape = config.max_length + config.position_offset, config.hidden_size
            table = declare_param(self, "positions", shape)
            hidden_states += table[positions + config.position_offset]
        if not config.pre_norm:
            hidden_states = make_norm(config, "norm")(hidden_states)
        return apply_dropout(hidden_states, config.dropout, seed, "first")

    def _make_self_attention_bias(
        self, mask: Array, query_positions: Array, key_positions: Array, bidirectional: bool
    ) -> Array:
        config, bias = self.config, make_attention_bias(mask)
        if config.num_relative_buckets:
            shape = config.num_relative_buckets, self.stack.num_heads
            table = declare_param(self, "positions", shape)
            bias += compute_relative_bias(
                table, query_positions, key_positions, config.max_relative_distance, bidirectional
            )
        return bias

    def _apply_final_norm(self, hidden_states: Array, seed: Array | None) -> Array:
        if not self.config.pre_norm:
            return hidden_states
        hidden_states = make_norm(self.config, "norm")(hidden_states)
        return apply_dropout(hidden_states, self.config.dropout, seed, "last")


class Encoder(_PositionalStack):
    """A bidirectional encoder. It also projects the cross-attention keys and values."""

    @nn.compact
    def __call__(self, embeddings: Array, source: Tokens, seed: Array | None) -> Memory:
        """Encodes the token `embeddings` [rows, length, hidden_size] of `source`."""
        hidden_states = self._prepare_inputs(embeddings, source.positions, seed)
        # Each source is contiguous, so one row of indices gives the distances within all of them.
        indices = jnp.arange(hidden_states.shape[1])[None]
        mask = make_segment_mask(source.segments, source.segments)
        bias = self._make_self_attention_bias(mask, indices, indices, bidirectional=True)
        hidden_states = self._apply_layers(hidden_states, bias, seed).hidden_states
        hidden_states = self._apply_final_norm(hidden_states, seed)
        key_values = tuple(
            self._project_memory(hidden_states, layer_index, seed)
            for layer_index in range(self.config.decoder.num_layers)
        )
        return Memory(key_values, source, hidden_states)

    def _project_memory(
        self, hidden_states: Array, layer_index: int, seed: Array | None
    ) -> KeyValuePair:
        num_kv_heads, head_dim = self.config.decoder.num_kv_heads, self.config.decoder.head_dim
        name = f"memory_{layer_index}"
        dense = Dense(self.config, 2 * num_kv_heads * head_dim, self.dtype, name=name)
        keys, values = split_heads(dense(hidden_states, seed), [num_kv_heads] * 2, head_dim)
        return keys.mT, values


class Decoder(_PositionalStack):
    """A decoder with cross-attention."""

    @nn.compact
    def __call__(
        self,
        embeddings: Array,
        memory: Memory,
        target: Tokens,
        attention_mask: Array,
        key_positions: Array,
        seed: Array | None = None,
        cache: tuple[KVCache, Array] | None = None,
    ) -> tuple[DecoderStates, KVCache]:
        """Decodes the token `embeddings` [rows, length, hidden_size] of `target`.

        `attention_mask` [rows, length, keys] and `key_positions` refer to the slots of `cache`,
        which is paired with the first slot to write, or to `target` if there is no cache.
        """
        hidden_states = self._prepare_inputs(embeddings, target.positions, seed)
        bias = self._make_self_attention_bias(
            attention_mask, target.positions, key_positions, bidirectional=False
        )
        source_mask = make_segment_mask(target.segments, memory.source.segments)
        source = memory.key_values, make_attention_bias(source_mask)
        output = self._apply_layers(hidden_states, bias, seed, source, cache)
        hidden_states = self._apply_final_norm(output.hidden_states, seed)
        states = DecoderStates(hidden_states * self.config.output_scale, output.memory_attention)
        return states, output.key_values


@dataclasses.dataclass(frozen=True)
class EncoderDecoder(Transformer):
    """Implements `protocol.Model` with an `Encoder` and a `Decoder`."""

    def encode(self, params: Params, source: Tokens, seed: Array | None = None) -> Memory:
        return apply_encoder(self, params, self.embed(params, source.ids), source, seed)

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
        if embeddings is None:
            embeddings = self.embed(params, target.ids)
        states, _ = self._apply_decoder(
            params, embeddings, memory, target, attention_mask, target.positions, seed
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
        inputs = self.embed(params, ids), memory, target, attention_mask, key_positions
        states, cache = self._apply_decoder(params, *inputs, cache=(cache, write_index))
        return states.hidden_states, cache

    def get_context_tokens(self, memory: Memory, start_token_id: int) -> Array:
        return jnp.full((len(memory.source.ids), 1), start_token_id)

    def _apply_decoder(
        self, params: Params, *args: Any, **kwargs: Any
    ) -> tuple[DecoderStates, KVCache]:
        decoder = Decoder(self.config, self.config.decoder, self.dtype, self.remat)
        outputs = decoder.apply({"params": params["decoder"]}, *args, **kwargs)
        return cast(tuple[DecoderStates, KVCache], outputs)


def apply_encoder(
    model: Transformer, params: Params, embeddings: Array, source: Tokens, seed: Array | None
) -> Memory:
    """Applies `model`'s `Encoder` to the `embeddings` [rows, length, hidden_size] of `source`."""
    encoder = Encoder(model.config, model.config.get_stack("encoder"), model.dtype, model.remat)
    return cast(Memory, encoder.apply({"params": params["encoder"]}, embeddings, source, seed))

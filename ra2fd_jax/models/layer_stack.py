"""The transformer layer, and the stack of layers in every encoder and decoder."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from ra2fd_jax.models.attention import CacheSlice, CrossAttention, KVBlock, SelfAttention
from ra2fd_jax.models.dropout import apply_dropout
from ra2fd_jax.models.layers import FeedForward, make_norm
from ra2fd_jax.models.protocol import KeyValuePair, KVCache, Params
from ra2fd_jax.models.rotary import Rotation
from ra2fd_jax.models.transformer_config import StackConfig, TransformerConfig
from ra2fd_jax.runtime.platforms import get_platform
from ra2fd_jax.runtime.sharding import constrain_batch_sharding


class StackOutput(NamedTuple):
    """The result of all layers of a stack."""

    hidden_states: Array  # [rows, length, hidden_size]
    key_values: KVCache  # Of each layer's self-attention.
    memory_attention: Array  # [rows, length, source length]: the mean over layers and heads.


class TransformerLayer(nn.Module):
    """Self-attention and a feed-forward network, each with a residual connection and a norm.

    In an encoder-decoder model, `memory` adds cross-attention between the two. In a decoder-only
    model it holds the prompt's keys and values, which join the self-attention.
    """

    config: TransformerConfig
    stack: StackConfig
    dtype: str
    dropout_scope: str = ""

    @nn.compact
    def __call__(
        self,
        hidden_states: Array,
        bias: Array,
        seed: Array | None,
        memory: KVBlock | None = None,
        cache: CacheSlice | None = None,
        rotation: Rotation | None = None,
    ) -> tuple[Array, KeyValuePair, Array]:
        """Returns the hidden states, the self-attention keys and values, and attention weights."""
        config, scope = self.config, self.dropout_scope

        def apply_pre_norm(sublayer: str, states: Array) -> Array:
            return make_norm(config, f"{sublayer}_norm")(states) if config.pre_norm else states

        def add_residual(sublayer: str, states: Array, outputs: Array) -> Array:
            states += apply_dropout(outputs, config.dropout, seed, scope + sublayer)
            return states if config.pre_norm else make_norm(config, f"{sublayer}_norm")(states)

        self_attention = SelfAttention(config, self.stack, self.dtype, scope, name="self")
        nn.share_scope(self, self_attention)  # Checkpoints have "layer_0/self_input/kernel".
        inputs, prompt = apply_pre_norm("self", hidden_states), None if config.encoder else memory
        outputs, weights, key_values = self_attention(inputs, bias, seed, prompt, cache, rotation)
        hidden_states = add_residual("self", hidden_states, outputs)

        if memory and config.encoder:
            cross_attention = CrossAttention(config, self.stack, self.dtype, scope, name="cross")
            nn.share_scope(self, cross_attention)
            outputs, weights = cross_attention(apply_pre_norm("cross", hidden_states), memory, seed)
            hidden_states = add_residual("cross", hidden_states, outputs)

        feed_forward = FeedForward(
            config,
            self.stack.intermediate_size,
            self.dtype,
            f"{scope}feed_forward/",
            name="feed_forward",
        )
        outputs = feed_forward(apply_pre_norm("feed_forward", hidden_states), seed)
        return add_residual("feed_forward", hidden_states, outputs), key_values, weights


class LayerStack(nn.Module):
    """The base class of encoders and decoders. `remat` enables gradient checkpointing per layer."""

    config: TransformerConfig
    stack: StackConfig
    dtype: str
    remat: bool = False

    def _apply_layers(
        self,
        hidden_states: Array,
        bias: Array,
        seed: Array | None,
        memory: tuple[KVCache, Array] | None = None,
        cache: tuple[KVCache, Array] | None = None,
        rotation: Rotation | None = None,
    ) -> StackOutput:
        """`memory` is paired with its attention bias, and `cache` with the first slot to write."""
        key_values, memory_attention = [], jnp.zeros(())
        for index in range(self.stack.num_layers):
            hidden_states, layer_key_values, weights = self._apply_layer(
                f"layer_{index}",
                constrain_batch_sharding(hidden_states),
                bias,
                seed,
                KVBlock(memory[0][index], memory[1]) if memory else None,
                CacheSlice(cache[0][index], cache[1]) if cache else None,
                rotation,
            )
            key_values.append(layer_key_values)
            memory_attention += weights / self.stack.num_layers
        hidden_states = constrain_batch_sharding(hidden_states)
        return StackOutput(hidden_states, tuple(key_values), memory_attention)

    def _apply_layer(self, name: str, hidden_states: Array, *inputs: Any) -> tuple:
        layer = TransformerLayer(self.config, self.stack, self.dtype, f"{name}/", name=name)
        if not self.remat or self.is_initializing():
            return layer(hidden_states, *inputs)
        unbound_layer, variables = layer.unbind()

        def apply_pure_layer(hidden_states: Array, params: Params, *inputs: Any) -> Any:
            return unbound_layer.apply({"params": params}, hidden_states, *inputs)

        rematerialized_layer = get_platform().remat_layer(apply_pure_layer)
        return rematerialized_layer(hidden_states, variables["params"], *inputs)

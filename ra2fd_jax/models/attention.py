"""Multi-head and grouped-query attention, with masks for packed rows and a key/value cache."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from ra2fd_jax.models.dropout import apply_dropout
from ra2fd_jax.models.layers import Dense
from ra2fd_jax.models.protocol import KeyValuePair
from ra2fd_jax.models.rotary import Rotation, apply_rotation
from ra2fd_jax.models.transformer_config import StackConfig, TransformerConfig
from ra2fd_jax.runtime.matmul import attention_matmul
from ra2fd_jax.runtime.platforms import get_platform

MASK_VALUE = -1e9  # Finite, so that the softmax of a fully masked padding row is not NaN.


class KVBlock(NamedTuple):
    """Keys and values to attend to, with the bias that is added to their scores."""

    key_values: KeyValuePair
    bias: Array  # [rows, heads or 1, queries, keys]


class CacheSlice(NamedTuple):
    """One layer's key/value cache, with the first slot that the current step writes."""

    key_values: KeyValuePair
    write_index: Array


def make_segment_mask(query_segments: Array, key_segments: Array) -> Array:
    """Returns a mask [rows, queries, keys] that is true within each sequence of a packed row."""
    return query_segments[:, :, None] == key_segments[:, None, :]


def make_attention_bias(attention_mask: Array) -> Array:
    """Converts a mask [rows, queries, keys] to an additive bias [rows, 1, queries, keys]."""
    return jnp.where(attention_mask, 0.0, MASK_VALUE)[:, None]


def split_heads(projections: Array, head_counts: Sequence[int], head_dim: int) -> list[Array]:
    """Splits `projections` [rows, length, features] into arrays [rows, count, length, head_dim]."""
    offsets = [count * head_dim for count in itertools.accumulate(head_counts)]
    return [
        projection.reshape(*projections.shape[:2], -1, head_dim).swapaxes(1, 2)
        for projection in jnp.split(projections, offsets[:-1], axis=-1)
    ]


class _Attention(nn.Module):
    """Scaled dot-product attention between the projections `{name}_input` and `{name}_output`.

    The names carry a prefix because the parent layer shares its parameter scope with this module.
    """

    config: TransformerConfig
    stack: StackConfig
    dtype: str
    dropout_scope: str = ""

    def _project_heads(
        self, inputs: Array, head_counts: Sequence[int], seed: Array | None
    ) -> list[Array]:
        features = sum(head_counts) * self.stack.head_dim
        name = f"{self.name}_input"
        dense = Dense(self.config, features, self.dtype, self.dropout_scope, name=name)
        return split_heads(dense(inputs, seed), head_counts, self.stack.head_dim)

    def _attend(
        self, queries: Array, kv_blocks: Sequence[KVBlock], seed: Array | None
    ) -> tuple[Array, Array]:
        """Computes one softmax over all `kv_blocks`, without concatenating their keys and values.

        Returns the output [rows, length, hidden_size] and the attention weights
        [rows, length, keys] on the first block, averaged over heads before dropout.
        """
        config, scope = self.config, self.dropout_scope
        row_count, num_heads, length, _ = queries.shape
        if config.scale_attention:
            queries *= self.stack.head_dim**-0.5

        def matmul_grouped(left: Array, right: Array, float32_output: bool = False) -> Array:
            # The query heads that share a key/value head form one longer sequence of queries.
            grouped = left.reshape(row_count, self.stack.num_kv_heads, -1, left.shape[-1])
            outputs = attention_matmul(grouped, right, self.dtype, float32_output)
            return outputs.reshape(row_count, num_heads, length, -1)

        scores = [
            matmul_grouped(queries, keys, float32_output=True) + bias
            for (keys, _), bias in kv_blocks
        ]
        offsets = list(itertools.accumulate(block_scores.shape[-1] for block_scores in scores))
        weights = jax.nn.softmax(jnp.concatenate(scores, axis=-1))
        dropped_weights = apply_dropout(
            weights, config.attention_dropout, seed, f"{scope}{self.name}_weights"
        )
        weights_by_block = jnp.split(dropped_weights, offsets[:-1], axis=-1)
        block_outputs = (
            matmul_grouped(block_weights, values)
            for block_weights, ((_, values), _) in zip(weights_by_block, kv_blocks, strict=True)
        )
        head_outputs = functools.reduce(jnp.add, block_outputs)
        dense = Dense(config, config.hidden_size, self.dtype, scope, name=f"{self.name}_output")
        outputs = dense(head_outputs.swapaxes(1, 2).reshape(row_count, length, -1), seed)
        return outputs, get_platform().average_heads(weights[..., : offsets[0]])


class SelfAttention(_Attention):
    """Self-attention. The query, key and value projections are one matmul."""

    @nn.compact
    def __call__(
        self,
        inputs: Array,
        bias: Array,
        seed: Array | None,
        prompt: KVBlock | None = None,
        cache: CacheSlice | None = None,
        rotation: Rotation | None = None,
    ) -> tuple[Array, Array, KeyValuePair]:
        """Attends from `inputs` [rows, length, hidden_size] to `prompt` and to `inputs` or `cache`.

        Returns the output, the mean attention weights on `prompt` (or on `inputs` without one),
        and the keys and values: those of `inputs`, or the updated `cache`.
        """
        stack = self.stack
        head_counts = stack.num_heads, stack.num_kv_heads, stack.num_kv_heads
        queries, keys, values = self._project_heads(inputs, head_counts, seed)
        if rotation:
            queries, keys = apply_rotation(queries, rotation), apply_rotation(keys, rotation)
        keys = keys.mT
        if cache:
            (cached_keys, cached_values), write_index = cache
            keys = lax.dynamic_update_slice_in_dim(cached_keys, keys, write_index, axis=3)
            values = lax.dynamic_update_slice_in_dim(cached_values, values, write_index, axis=2)
        block = KVBlock((keys, values), bias)
        outputs, weights = self._attend(queries, [prompt, block] if prompt else [block], seed)
        return outputs, weights, (keys, values)


class CrossAttention(_Attention):
    """Attention to the encoder's output, whose keys and values the encoder has projected."""

    @nn.compact
    def __call__(self, inputs: Array, memory: KVBlock, seed: Array | None) -> tuple[Array, Array]:
        """Returns the output and the mean attention weights [rows, length, source length]."""
        (queries,) = self._project_heads(inputs, [self.stack.num_heads], seed)
        return self._attend(queries, [memory], seed)

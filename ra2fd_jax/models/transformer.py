"""What every model has around its layers: token embeddings, the LM head and the KV cache."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ra2fd_jax.models.protocol import KVCache, Params
from ra2fd_jax.models.transformer_config import TransformerConfig
from ra2fd_jax.preprocessing.batches import Tokens
from ra2fd_jax.runtime.matmul import einsum, project
from ra2fd_jax.runtime.platforms import get_platform

# Aligned matmuls are faster, and the top-k search of decoding works on blocks of this size.
_VOCAB_ALIGNMENT = 128


@dataclasses.dataclass(frozen=True)
class Transformer:
    """The methods common to all architectures. `protocol.Model` documents them.

    `dtype` is the matmul dtype. `remat` recomputes each layer in the backward pass to save memory.
    """

    config: TransformerConfig
    dtype: str
    remat: bool = False

    def embed(self, params: Params, ids: Array) -> Array:
        return params["embedding"][ids].astype(jnp.float32)

    def embed_soft(self, params: Params, probabilities: Array) -> Array:
        rows = probabilities.reshape(-1, probabilities.shape[-1])
        embeddings = einsum("tv,vw->tw", rows, params["embedding"], self.dtype)
        return embeddings.reshape(*probabilities.shape[:-1], -1)

    def compute_logits(self, params: Params, hidden_states: Array) -> Array:
        logits = project(hidden_states, _get_lm_head(params), self.dtype, float32_output=True)
        # BART's logit bias is a constant buffer, not a trained parameter.
        return logits + lax.stop_gradient(params.get("logit_bias", 0.0))

    def init_cache(self, row_count: int, slot_count: int) -> KVCache:
        stack = self.config.decoder
        shape = row_count, stack.num_kv_heads, slot_count, stack.head_dim
        zeros = jnp.zeros(shape, get_platform().kv_cache_dtype or self.dtype)
        return ((zeros.mT, zeros),) * stack.num_layers

    def get_frozen_dtype(self, name: str, stored_dtype: Any) -> Any:
        # Matmuls round their operands anyway, and upcasting bfloat16 embeddings adds no precision.
        is_bfloat16_embedding = name == "embedding" and stored_dtype == jnp.bfloat16
        return jnp.dtype(self.dtype if name == "kernel" or is_bfloat16_embedding else "float32")

    def prepare_decoding_params(self, params: Params) -> Params:
        # Not jitted, so that unchanged parameters are not copied. LoRA adapters stay unmerged,
        # because a small update to a bfloat16 kernel would be lost to rounding.
        vocab_size = self.config.vocab_size
        padding = -vocab_size % _VOCAB_ALIGNMENT
        logit_bias = params.get("logit_bias", np.zeros((1, vocab_size), np.float32))
        lm_head = _get_lm_head(params).astype(self.dtype)
        return params | {
            "head": {"kernel": jnp.pad(lm_head, ((0, padding), (0, 0))) if padding else lm_head},
            "logit_bias": np.pad(logit_bias, ((0, 0), (0, padding)), constant_values=-np.inf),
        }


class StepInputs(NamedTuple):
    """The arguments of `Model.decode_step` in the form that a decoder takes."""

    target: Tokens
    key_positions: Array  # [1, slots]: the target position of each cache slot.
    write_index: Array  # The first cache slot to write.


def make_step_inputs(ids: Array, index: Array, attention_mask: Array) -> StepInputs:
    """Converts the arguments of the same names of `Model.decode_step`."""
    _, hypothesis_count, slot_count = attention_mask.shape
    target = Tokens(ids, positions=jnp.full((1, 1), index), segments=jnp.ones((1, 1), int))
    key_positions = jnp.arange(slot_count)[None] // hypothesis_count
    return StepInputs(target, key_positions, index * hypothesis_count)


def derive_decoder_seed(seed: Array | None) -> Array | None:
    """Returns the seed for targets, whose dropout scopes have the same names as the sources'."""
    return None if seed is None else ~seed


def _get_lm_head(params: Params) -> Array:
    return params["head"]["kernel"] if "head" in params else params["embedding"]

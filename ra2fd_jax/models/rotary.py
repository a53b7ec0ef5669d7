"""Rotary position embeddings (RoPE), with linear, Llama 3 and YaRN frequency scaling."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ra2fd_jax.errors import InputError

Rotation = tuple[Array, Array]  # Cosines and sines, each [rows, 1, length, head_dim / 2].


class RotaryConfig(NamedTuple):
    """The angular frequency of each pair of a head's channels, and YaRN's attention factor."""

    frequencies: tuple[float, ...]
    attention_factor: float = 1.0

    def compute_rotation(self, positions: Array) -> Rotation:
        """Returns the cosines and sines for `positions` [rows, length]."""
        angles = positions[:, None, :, None] * np.array(self.frequencies, np.float32)
        return jnp.cos(angles) * self.attention_factor, jnp.sin(angles) * self.attention_factor


def apply_rotation(heads: Array, rotation: Rotation) -> Array:
    """Rotates `heads` [rows, heads, length, head_dim], pairing channels i and i + head_dim / 2."""
    (first, second), (cos, sin) = jnp.split(heads, 2, axis=-1), rotation
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return rotated.astype(heads.dtype)


def parse_rotary_config(hf_config: dict[str, Any], head_dim: int) -> RotaryConfig:
    """Reads `rope_parameters` (transformers 5), or `rope_theta` and `rope_scaling` (version 4).

    Raises InputError for an unsupported type of scaling.
    """
    rope = {"rope_theta": hf_config.get("rope_theta", 10000.0)}
    rope |= hf_config.get("rope_scaling") or hf_config.get("rope_parameters") or {}
    rope_type = rope.get("rope_type", rope.get("type", "default"))
    frequencies = rope["rope_theta"] ** -(np.arange(0, head_dim, 2) / head_dim)
    # Dynamic scaling starts only beyond max_position_embeddings.
    if rope_type in ("default", "dynamic"):
        return RotaryConfig(tuple(frequencies))
    factor, attention_factor = rope["factor"], 1.0
    original_length = rope.get(
        "original_max_position_embeddings", hf_config["max_position_embeddings"]
    )
    # `ramp` interpolates each frequency between unscaled (0) and divided by `factor` (1).
    if rope_type == "linear":
        ramp = np.ones_like(frequencies)
    elif rope_type == "llama3":
        cycle_counts = original_length * frequencies / (2 * math.pi)
        ramp = np.interp(cycle_counts, [rope["low_freq_factor"], rope["high_freq_factor"]], [1, 0])
    elif rope_type == "yarn" and not rope.get("mscale") and rope.get("truncate", True):
        cycle_counts = np.array([rope.get("beta_fast") or 32, rope.get("beta_slow") or 1])
        log_step = np.log(frequencies[0] / frequencies[1])
        fast_index, slow_index = np.log(original_length / (2 * math.pi * cycle_counts)) / log_step
        bounds = max(math.floor(fast_index), 0), min(math.ceil(slow_index), head_dim - 1) + 1e-9
        ramp = np.interp(np.arange(len(frequencies)), bounds, [0, 1])
        attention_factor = rope.get("attention_factor") or 1 + 0.1 * math.log(max(factor, 1))
    else:
        raise InputError(f"this rotary scaling is not supported: {rope}")
    return RotaryConfig(tuple(frequencies * (1 - ramp + ramp / factor)), attention_factor)

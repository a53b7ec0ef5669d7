"""Dropout from a hash of each element's index, a uint32 seed and a scope name.

The hash fuses with adjacent operations and is the same on any mesh. Threefry bits would take a
noticeable fraction of a step, and their masks would have to be stored for the backward pass.
Renaming a scope changes its masks, and so the result of a run with a fixed seed.
"""

import math
import zlib

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def fold_in_name(seed: Array, name: str) -> Array:
    """Derives a uint32 seed from `seed` that is independent of those for other names."""
    return _mix_bits(seed ^ np.uint32(zlib.crc32(name.encode())))


def sample_uniform(shape: tuple[int, ...], seed: Array, scope: str) -> Array:
    """Returns float32 samples from [0, 1) that are independent between seeds and scopes."""
    return (_sample_bits(shape, seed, scope) >> 8) / np.float32(2**24)


def apply_dropout(values: Array, rate: float, seed: Array | None, scope: str) -> Array:
    """Zeroes a fraction `rate` of `values` and rescales the rest. Does nothing without a `seed`."""
    if seed is None or rate == 0:
        return values
    keep_mask = _sample_bits(values.shape, seed, scope) >= np.uint32(rate * 2**32)
    return jnp.where(keep_mask, values * (1 / (1 - rate)), 0)


def _sample_bits(shape: tuple[int, ...], seed: Array, scope: str) -> Array:
    indices = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    return _mix_bits(indices + fold_in_name(seed, scope))


def _mix_bits(bits: Array) -> Array:
    """Applies MurmurHash3's 32-bit finalizer."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)

"""Mixed-precision matmuls: operands are cast to a compute `dtype`, and the platform picks a kernel.

A result is float32 if `float32_output` is set. Otherwise the kernel chooses float32 or `dtype`.
"""

import functools
import timeit

import jax
import jax.numpy as jnp
from jax import Array

from ra2fd_jax.runtime import generic_kernels
from ra2fd_jax.runtime.hardware import resolve_compute_dtype
from ra2fd_jax.runtime.platforms import get_platform


def einsum(subscripts: str, left: Array, right: Array, dtype: str) -> Array:
    """Contracts `left` and `right` in `dtype`, and returns float32."""
    return generic_kernels.einsum(subscripts, left, right, dtype, float32_output=True)


def project(inputs: Array, kernel: Array, dtype: str, float32_output: bool = False) -> Array:
    """Returns `inputs @ kernel.T`. `kernel` is [outputs, inputs], as in Hugging Face's files."""
    rows = inputs.reshape(-1, inputs.shape[-1])
    outputs = get_platform().project(rows, kernel, dtype, float32_output)
    return outputs.reshape(*inputs.shape[:-1], -1)


def attention_matmul(left: Array, right: Array, dtype: str, float32_output: bool = False) -> Array:
    """Returns `left @ right` for `left` [rows, heads, m, k] and `right` [rows, heads, k, n]."""
    return get_platform().attention_matmul(left, right, dtype, float32_output)


@functools.cache
def measure_matmul_flops(dtype: str) -> float:
    """Times a matmul in `dtype`, which may be "auto", and returns the FLOP/s of all devices."""
    platform, dtype = get_platform(), resolve_compute_dtype(dtype)
    size = platform.flops_probe_size
    matrix, jitted_project = jnp.ones((size, size), dtype), jax.jit(project, static_argnums=2)
    durations = timeit.repeat(
        lambda: jitted_project(matrix, matrix, dtype).block_until_ready(), repeat=12, number=1
    )
    return 2 * size**3 / min(durations) * platform.count_parallel_devices()

"""Matmuls as plain einsums. Accelerators use them as they are, and a CPU falls back to them."""

import jax.numpy as jnp
from jax import Array, lax


def einsum(subscripts: str, left: Array, right: Array, dtype: str, float32_output: bool) -> Array:
    """Contracts `left` and `right` in `dtype`. The result has `dtype` unless `float32_output`."""
    return jnp.einsum(
        subscripts,
        left.astype(dtype),
        right.astype(dtype),
        preferred_element_type=jnp.float32 if float32_output else dtype,
        precision=lax.Precision.HIGHEST if dtype == "float32" else None,
    )


def project(inputs: Array, kernel: Array, dtype: str, float32_output: bool) -> Array:
    """Returns `inputs @ kernel.T` for `inputs` [tokens, inputs] and `kernel` [outputs, inputs]."""
    return einsum("ti,oi->to", inputs, kernel, dtype, float32_output)


def attention_matmul(left: Array, right: Array, dtype: str, float32_output: bool) -> Array:
    """Returns `left @ right` for `left` [rows, heads, m, k] and `right` [rows, heads, k, n]."""
    return einsum("rhqi,rhio->rhqo", left, right, dtype, float32_output)

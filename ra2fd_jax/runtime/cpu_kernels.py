"""Kernels in the forms that XLA runs fast on a CPU. `platforms.Platform` documents their shapes.

Matmuls return float32 whatever `float32_output` is: XLA's CPU kernels are many times slower when
they have to write bfloat16.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from ra2fd_jax.runtime import generic_kernels

_MAX_FUSED_ROWS = 6
_MAX_TRANSPOSED_ROWS = 16
_L1_CACHE_ELEMENTS = 8192  # This many float32 values stay in a core's L1 cache.
_MIN_BFLOAT16_DIMENSION = 32  # Smaller attention matmuls are no faster in bfloat16.


def project(inputs: Array, kernel: Array, dtype: str, float32_output: bool) -> Array:
    """Returns `inputs @ kernel.T`, with the fastest kernel for `dtype` and the row count."""
    if dtype == "bfloat16":
        return _project_bfloat16(inputs, kernel)
    row_count = inputs.shape[0]  # Symbolic in a SavedModel export.
    if isinstance(row_count, int) and row_count <= _MAX_TRANSPOSED_ROWS:
        return _project_transposed(inputs, kernel.astype(dtype))
    return generic_kernels.project(inputs, kernel, dtype, float32_output=True)


def attention_matmul(left: Array, right: Array, dtype: str, float32_output: bool) -> Array:
    """Returns `left @ right`. The operands are rounded to bfloat16 only under differentiation."""
    dimensions = *left.shape[-2:], right.shape[-1]
    # `dtype` is tested first: a SavedModel export is float32, and has symbolic dimensions.
    if dtype == "bfloat16" and min(dimensions) >= _MIN_BFLOAT16_DIMENSION:
        return _attention_matmul_bfloat16(left, right)
    return generic_kernels.attention_matmul(left, right, "float32", float32_output=True)


def average_heads(values: Array) -> Array:
    """Returns `values.mean(1)` as a sum of slices: XLA is slow to reduce any axis but the last."""
    return functools.reduce(jnp.add, jnp.unstack(values, axis=1)) / values.shape[1]


def logsumexp(logits: Array) -> Array:
    """Reduces both halves of the last axis in one loop: four times as fast as jax.nn.logsumexp."""
    halves = jnp.split(logits, 2, axis=-1)
    max_logit = jnp.maximum(*_reduce_in_one_loop(halves, jnp.maximum, -jnp.inf))
    exponentials = [jnp.exp(half - max_logit[..., None]) for half in halves]
    return max_logit + jnp.log(jnp.add(*_reduce_in_one_loop(exponentials, jnp.add, 0.0)))


def remat_layer(layer: Callable[..., tuple]) -> Callable[..., tuple]:
    """Wraps `layer` so that the backward pass recomputes its activations.

    On a CPU, XLA drops the barriers of jax.checkpoint and recomputes many layers at once, which
    saves little memory. The first argument and the first result of `layer` are the hidden states.
    """

    def run_forward(*inputs: Any) -> tuple[tuple, tuple]:
        return layer(*inputs), inputs

    def run_backward(inputs: tuple, cotangents: tuple[Array, ...]) -> tuple:
        hidden_states, *other_inputs = inputs
        # This changes no value, but the data dependency delays the layer until its gradient exists.
        return jax.vjp(layer, hidden_states + 0 * cotangents[0], *other_inputs)[1](cotangents)

    wrapped_layer = jax.custom_vjp(layer)
    wrapped_layer.defvjp(run_forward, run_backward)
    return wrapped_layer


@jax.custom_vjp
def _project_bfloat16(inputs: Array, kernel: Array) -> Array:
    """Has a custom gradient, because XLA would compute the derived one in float32."""
    if len(inputs) > _MAX_FUSED_ROWS or kernel.dtype != "bfloat16":
        return _run_project_forward(inputs, kernel)[0]
    storage_dtype = "bfloat16" if inputs.size > _L1_CACHE_ELEMENTS else "float32"
    inputs = inputs.astype("bfloat16").astype(storage_dtype)
    # If inlined, `kernel` would be upcast before the loop, and `inputs` recomputed for each output.
    return set_xla_metadata(_project_fused(inputs, kernel), inlineable="false")


@jax.jit
def _project_fused(inputs: Array, kernel: Array) -> Array:
    """Reads each weight once, whereas XLA's matmul first repacks `kernel` into another layout."""
    terms = [kernel.astype("float32") * row.astype("float32") for row in inputs]
    return jnp.stack(_reduce_in_one_loop(terms, jnp.add, 0.0))


def _project_transposed(inputs: Array, kernel: Array) -> Array:
    """Has `kernel` as the left operand, which XLA does not repack."""
    return _force_layout(_matmul(kernel, _force_layout(inputs.astype("float32").T))).T


def _run_project_forward(inputs: Array, kernel: Array) -> tuple[Array, tuple[Array, ...]]:
    dtype_carrier = jnp.zeros((), kernel.dtype)  # The gradient needs it, and residuals are arrays.
    inputs, kernel = inputs.astype("bfloat16"), kernel.astype("bfloat16")
    return _matmul(inputs, kernel, "ti,oi->to"), (inputs, kernel, dtype_carrier)


def _run_project_backward(residuals: tuple[Array, ...], cotangent: Array) -> tuple[Array, Array]:
    inputs, kernel, dtype_carrier = residuals
    cotangent = cotangent.astype("bfloat16")
    return _matmul(cotangent, kernel), _contract_rows(cotangent, inputs).astype(dtype_carrier.dtype)


@jax.custom_vjp
def _attention_matmul_bfloat16(left: Array, right: Array) -> Array:
    """Only training gains from bfloat16, so this primal, which decoding runs, stays in float32."""
    return jnp.matmul(left, right, precision="highest")


def _run_attention_forward(left: Array, right: Array) -> tuple[Array, tuple[Array, Array]]:
    left, right = left.astype("bfloat16"), right.astype("bfloat16")
    return _matmul_with_barriers(left, right), (left, right)


def _run_attention_backward(
    residuals: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    left, right = residuals
    cotangent = cotangent.astype("bfloat16")
    return _matmul_with_barriers(cotangent, right.mT), _contract_rows(left, cotangent)


_project_bfloat16.defvjp(_run_project_forward, _run_project_backward)
_attention_matmul_bfloat16.defvjp(_run_attention_forward, _run_attention_backward)


def _contract_rows(left: Array, right: Array) -> Array:
    """Returns `left.mT @ right`. Each transpose is a copy, so this copies the fewest elements."""
    (row_count, left_size), right_size = left.shape[-2:], right.shape[-1]
    if row_count * left_size <= (row_count + left_size) * right_size:
        return _matmul_with_barriers(left.mT, right)
    return _force_layout(_matmul_with_barriers(right.mT, left).mT)


def _matmul_with_barriers(left: Array, right: Array) -> Array:
    """Stops XLA from folding an adjacent transpose into the matmul, which has no fast kernel."""
    return _force_layout(_matmul(_force_layout(left), _force_layout(right)))


def _force_layout(values: Array) -> Array:
    """Materializes `values` in row-major order."""
    return lax.optimization_barrier(values.ravel()).reshape(values.shape)


def _matmul(left: Array, right: Array, subscripts: str = "...ti,...io->...to") -> Array:
    return jnp.einsum(subscripts, left, right, preferred_element_type=jnp.float32)


def _reduce_in_one_loop(
    arrays: list[Array], combine: Callable[[Array, Array], Array], initial_value: float
) -> list[Array]:
    """Reduces the last axis of each array in one loop, which the fast-math options vectorize."""
    # XLA lowers a reduction with a single operand differently, so that operand is duplicated.
    operands = arrays * 2 if len(arrays) == 1 else arrays
    results = lax.reduce(
        operands,
        [initial_value] * len(operands),
        lambda left, right: [*map(combine, left, right)],
        [arrays[0].ndim - 1],
    )
    return results[: len(arrays)]

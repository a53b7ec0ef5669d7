"""T5's relative position bias: one learned scalar per head and bucket of distances."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ra2fd_jax.runtime.matmul import einsum


def compute_relative_bias(
    table: Array,
    query_positions: Array,
    key_positions: Array,
    max_distance: int,
    bidirectional: bool,
) -> Array:
    """Returns the bias [rows, heads, queries, keys] for positions [rows, length].

    `table` is [buckets, heads]. If `bidirectional`, its second half is for keys after the query.
    """
    bucket_count = len(table) // 2 if bidirectional else len(table)
    offsets = query_positions[:, :, None] - key_positions[:, None, :]
    distances = jnp.abs(offsets) if bidirectional else offsets
    boundaries = _compute_bucket_boundaries(bucket_count, max_distance)
    buckets = (distances[..., None] >= boundaries).sum(-1)
    if bidirectional:
        buckets += bucket_count * (offsets < 0)
    # A matmul, because the gradient of a gather would be a scatter in which all writes collide.
    return einsum("rqkb,bh->rhqk", jax.nn.one_hot(buckets, len(table)), table, "float32")


def _compute_bucket_boundaries(bucket_count: int, max_distance: int) -> np.ndarray:
    """Returns the minimum distance of each bucket but the first: linear, then logarithmic."""
    exact_count = bucket_count // 2
    # In float32, to round at the boundaries as transformers does.
    distances = np.arange(exact_count, max_distance + 1, dtype=np.float32)
    log_range = np.float32(np.log(max_distance / exact_count))
    log_buckets = np.log(distances / exact_count) / log_range * (bucket_count - exact_count)
    buckets = np.concatenate([np.arange(exact_count), exact_count + log_buckets.astype(int)])
    return np.searchsorted(buckets, np.arange(1, bucket_count))

"""Generates token ids for any number of sources, in batches of a few compiled shapes."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from ra2fd_jax.decoding.beam_search import beam_search
from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.grammar_constraint import GrammarConstraint
from ra2fd_jax.decoding.hypotheses import SearchResult
from ra2fd_jax.decoding.sampling import sample_sequences
from ra2fd_jax.decoding.shape_buckets import ShapeBuckets
from ra2fd_jax.errors import InputError
from ra2fd_jax.models.protocol import Model, Params
from ra2fd_jax.preprocessing.batches import Tokens, pack_sources
from ra2fd_jax.preprocessing.grammar import Grammar
from ra2fd_jax.runtime import distributed, hardware, signals
from ra2fd_jax.runtime.platforms import get_platform
from ra2fd_jax.runtime.process import trim_heap
from ra2fd_jax.runtime.rounding import round_up_to_power_of_two
from ra2fd_jax.runtime.sharding import MeshConfig, count_parameters

_CACHE_MEMORY_FRACTION = 0.3  # Of a device's free memory.
_MAX_ROWS_PER_DEVICE = 128


class GeneratedSequence(NamedTuple):
    ids: list[int]  # With the EOS token, if one was generated.
    probability: float  # The product over its tokens, except forced ones.


GeneratedSequences = list[GeneratedSequence]  # Those of one source; beams are sorted best first.


class SequenceGenerator:
    """Holds a model's parameters on the devices, in the dtype and layout for decoding."""

    def __init__(self, model: Model, params: Params, sharding: MeshConfig | None = None) -> None:
        self.model = model
        param_bytes = count_parameters(params) * model.get_frozen_dtype("kernel", None).itemsize
        self._sharding = (sharding or MeshConfig()).resolve_for_decoding(param_bytes)
        params = self._sharding.shard_params(params, model.get_frozen_dtype)
        params = model.prepare_decoding_params(params)
        self._params = self._sharding.shard_params(params, model.get_frozen_dtype)

    def generate_batches(
        self,
        sources: Sequence[Sequence[int]],
        config: GenerationConfig,
        batch_size: int = 0,
        seed: int | None = None,
        grammar: Grammar | None = None,
        span_counts: Sequence[int] = (),
        shape_buckets: ShapeBuckets | None = None,
    ) -> Iterator[list[tuple[int, GeneratedSequences]]]:
        """Yields batches of (index into `sources`, generated sequences), on every host.

        The longest sources come first, so that an out-of-memory error occurs at the start.

        Args:
            sources: The token ids of each source.
            config: The decoding strategy and its settings.
            batch_size: The maximum number of sources per batch; 0 selects it for the hardware.
            seed: The sampling seed; None takes one from the operating system.
            grammar: Constrains the beginning of each sequence.
            span_counts: The number of spans in each source. Required with `grammar`.
            shape_buckets: If given, the only shapes that are used, and `batch_size` is ignored.

        Raises:
            InputError: If `batch_size` is negative.
            StopRequested: Between batches, if a stop signal was received.
        """
        if batch_size < 0:
            raise InputError(f"batch_size must be at least 0, not {batch_size}.")
        if not sources:
            return
        order = argsort_by_decreasing_length(sources)
        if not shape_buckets:
            batch_size = batch_size or self._select_batch_size(len(sources[order[0]]), config)
            batch_size = min(batch_size, round_up_to_power_of_two(len(sources)))
        rng, start = np.random.default_rng(seed), 0
        while remaining_count := len(order) - start:
            signals.raise_if_stop_requested()
            max_length = len(sources[order[start]])
            if shape_buckets:
                size, length = shape_buckets.select_shape(max_length, remaining_count)
            else:
                size, length = batch_size, get_platform().pad_source_length(max_length)
            indices = order[start : start + size]
            start += len(indices)
            constraint = None
            if grammar:
                constraint = GrammarConstraint(grammar, np.take(span_counts, indices))
            batch_seed = rng.integers(2**32, dtype=np.uint32)
            batch = [sources[index] for index in indices]
            outputs = self._generate_batch(batch, size, length, config, constraint, batch_seed)
            yield list(zip(indices, outputs, strict=False))  # Drops the padding rows.

    def make_shape_buckets(
        self, max_length: int, config: GenerationConfig, batch_size: int = 0
    ) -> ShapeBuckets:
        """Returns shapes for sources of up to `max_length` tokens. `batch_size` 0 is automatic."""
        return ShapeBuckets.for_max_length(
            max_length, lambda length: batch_size or self._select_batch_size(length, config)
        )

    def warm_up(
        self, shape_buckets: ShapeBuckets, config: GenerationConfig, grammar: Grammar | None
    ) -> None:
        """Compiles and runs every shape, so that an out-of-memory error occurs now."""
        constraint = GrammarConstraint(grammar, np.array([1])) if grammar else None
        for length, sizes in shape_buckets.batch_sizes_by_length.items():
            for size in sizes:
                self._generate_batch([], size, length, config, constraint, np.uint32(0))

    def _generate_batch(
        self,
        sources: list[Sequence[int]],
        batch_size: int,
        length: int,
        config: GenerationConfig,
        constraint: GrammarConstraint | None,
        seed: np.uint32,
    ) -> list[GeneratedSequences]:
        """Returns the sequences of `sources`, followed by those of the padding rows."""
        shard_count = self._sharding.data_parallel_size
        row_count = math.ceil(batch_size / shard_count) * shard_count
        rows = [[source] for source in sources] + [[]] * (row_count - len(sources))
        source_tokens = self._sharding.shard_batch(pack_sources(rows, length))
        if constraint:
            span_counts = np.resize(constraint.span_counts, row_count)
            constraint = constraint._replace(span_counts=span_counts)
        with jax.set_mesh(self._sharding.mesh):
            generate = _get_jitted_generate()
            result = generate(self.model, config, self._params, source_tokens, constraint, seed)
        tokens = np.asarray(result.tokens).tolist()
        probabilities = np.exp(np.asarray(result.log_probabilities)).tolist()
        trim_heap()
        return [
            [
                GeneratedSequence(_truncate_after_eos(ids, config.eos_token_ids), probability)
                for ids, probability in zip(row_tokens, row_probabilities, strict=True)
            ]
            for row_tokens, row_probabilities in zip(tokens, probabilities, strict=True)
        ]

    def _select_batch_size(self, max_length: int, config: GenerationConfig) -> int:
        """Returns the platform's batch size, or a power of two per device whose cache fits."""
        platform = get_platform()
        if platform.decode_batch_size:
            return platform.decode_batch_size
        hypothesis_count = max(config.num_beams, config.num_return_sequences)
        slots = platform.pad_source_length(max_length) + hypothesis_count * config.max_new_tokens
        cache = jax.eval_shape(lambda: self.model.init_cache(1, slots))
        cache_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(cache))
        bytes_per_row = cache_bytes / (self._sharding.tensor or 1)
        available_bytes = _CACHE_MEMORY_FRACTION * hardware.get_device_memory(free_only=True)
        max_rows = int(np.clip(available_bytes / bytes_per_row, 1, _MAX_ROWS_PER_DEVICE))
        max_rows = -distributed.all_reduce_max(-max_rows)  # The minimum over hosts.
        rows_per_device = round_up_to_power_of_two(max_rows + 1) // 2  # Rounds max_rows down.
        return rows_per_device * self._sharding.data_parallel_size


def restore_input_order[T](batches: Iterable[list[tuple[int, T]]]) -> list[T]:
    """Flattens batches of (index, result) into a list of results in index order."""
    results = dict(itertools.chain(*batches))
    return [results[index] for index in range(len(results))]


def argsort_by_decreasing_length(sources: Sequence[Sequence[int]]) -> list[int]:
    """Returns the order in which `generate_batches` decodes `sources`. The sort is stable."""
    return sorted(range(len(sources)), key=lambda index: -len(sources[index]))


def _truncate_after_eos(ids: list[int], eos_token_ids: tuple[int, ...]) -> list[int]:
    eos_ends = (index + 1 for index, token_id in enumerate(ids) if token_id in eos_token_ids)
    return ids[: next(eos_ends, None)]


@functools.cache
def _get_jitted_generate() -> Callable[..., SearchResult]:
    """Not a decorator, because reading the compiler options initializes JAX's backend."""
    compiler_options = dict(get_platform().decode_compiler_options)
    return jax.jit(_generate, static_argnums=(0, 1), compiler_options=compiler_options)


def _generate(
    model: Model,
    config: GenerationConfig,
    params: Params,
    source: Tokens,
    constraint: GrammarConstraint | None,
    seed: Array,
) -> SearchResult:
    memory = model.encode(params, source)
    if config.num_beams > 1:
        result = beam_search(model, params, memory, config, constraint)
    else:
        result = sample_sequences(model, params, memory, config, constraint, seed)
    return jax.lax.with_sharding_constraint(result, jax.P())  # Replicated, for every host to read.

"""A fixed set of batch shapes, which a server compiles before its first request."""

import dataclasses
from collections.abc import Callable

from ra2fd_jax.runtime.platforms import get_platform


@dataclasses.dataclass(frozen=True)
class ShapeBuckets:
    """The batch sizes for each padded source length. Lengths and sizes are in increasing order."""

    batch_sizes_by_length: dict[int, list[int]]

    @classmethod
    def for_max_length(
        cls, max_length: int, get_batch_size: Callable[[int], int]
    ) -> "ShapeBuckets":
        """Covers sources of up to `max_length` tokens.

        Each length gets the batch sizes 1, `get_batch_size(length)` and a quarter of that, as far
        as they fit the platform's token budget.
        """
        platform = get_platform()
        shorter_lengths = [length for length in platform.length_buckets if length < max_length]
        batch_sizes_by_length = {}
        for length in [*shorter_lengths, max_length]:
            max_size = full_size = get_batch_size(length)
            if platform.decode_tokens_per_row:
                max_size = full_size * platform.decode_tokens_per_row // length
            sizes = {size for size in (full_size // 4, full_size) if 1 <= size <= max_size}
            batch_sizes_by_length[length] = sorted({1, *sizes})
        return cls(batch_sizes_by_length)

    @property
    def max_batch_size(self) -> int:
        return max(map(max, self.batch_sizes_by_length.values()))

    def select_shape(self, source_length: int, source_count: int) -> tuple[int, int]:
        """Returns the next batch's (size, length), for `source_count` remaining sources.

        `source_length` is that of the longest of them.
        """
        length = next(length for length in self.batch_sizes_by_length if length >= source_length)
        sizes = self.batch_sizes_by_length[length]
        if padding_factor := get_platform().max_batch_padding_factor:
            sizes = [size for size in sizes if size <= padding_factor * source_count]
        return next((size for size in sizes if size >= source_count), sizes[-1]), length

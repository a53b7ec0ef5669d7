"""Shuffles examples into packed rows and batches for each epoch.

Every row holds the same number of turns, and examples are swapped between rows until the rows have
similar token counts. So a stage compiles one shape, its batch size is constant, and each batch
mixes long and short examples.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ra2fd_jax.preprocessing.batches import Batch, BatchShape, TokenizedExample, pack_batch

_EMPTY_SLOT = -1  # An example index that selects the zeros that end `lengths`.
_MAX_TURNS_PER_ROW = 16
_ATTENTION_PAIRS_PER_TOKEN = 2000  # This many query-key pairs cost about as much as one token.
_LENGTH_MULTIPLE = 8
_BALANCE_ROUNDS, _SHUFFLE_ROUNDS_PER_EPOCH = 600, 40


class PackedBatches:
    """The training batches of all epochs, indexed by step.

    Which examples a batch contains depends on `seed`, and not on `shard_count`.

    Args:
        examples: The training set.
        batch_size: The maximum number of examples per batch.
        epochs: The number of passes over `examples`.
        seed: The seed of the shuffling.
        shard_count: The number that each batch's row count is a multiple of.
        shape_template: Batches whose shape is reused if `examples` fit, to avoid a compilation.
    """

    def __init__(
        self,
        examples: Sequence[TokenizedExample],
        batch_size: int,
        epochs: int,
        seed: int,
        shard_count: int = 1,
        shape_template: "PackedBatches | None" = None,
    ) -> None:
        self._examples = examples
        self.steps_per_epoch = math.ceil(len(examples) / batch_size)
        # [examples + 1, 2]: source and target lengths.
        lengths = np.array(
            [*((len(example.source), example.tree.shape[1]) for example in examples), (0, 0)]
        )
        self._turns_per_row: int = (
            shape_template._turns_per_row
            if shape_template
            else _select_turns_per_row(lengths[:-1], batch_size)
        )
        rng = np.random.default_rng(seed)
        slots = np.full(self.steps_per_epoch * batch_size, _EMPTY_SLOT)
        slots[: len(examples)] = np.arange(len(examples))
        rows = rng.permutation(slots).reshape(-1, self._turns_per_row)
        _balance_rows(rows, lengths, rng)
        rows_by_epoch = _shuffle_epochs(rows, lengths, epochs, rng)

        split_count = _select_row_split(self._turns_per_row, batch_size, shard_count)
        # [steps, rows, turns]
        self._example_indices = rows_by_epoch.reshape(
            epochs * self.steps_per_epoch, -1, self._turns_per_row // split_count
        )
        self._padding_row_count = -self._example_indices.shape[1] % shard_count
        max_row_lengths = lengths[self._example_indices].sum(2).max((0, 1))
        source_length, target_length = _round_up_lengths(max_row_lengths)
        label_length = max(labels.shape[1] for example in examples for labels in example.labels)
        self.batch_shape: BatchShape = BatchShape(
            source_length=int(source_length),
            target_length=int(target_length),
            candidate_count=max(len(example.labels) for example in examples),
            label_length=int(_round_up_lengths(np.array(label_length))),
        )
        if shape_template:
            self.batch_shape = BatchShape(*map(max, self.batch_shape, shape_template.batch_shape))

    def add_padding_margin(self) -> "PackedBatches":
        """Enlarges `batch_shape` in place, so that as a `shape_template` it fits similar data."""
        shape = self.batch_shape
        self.batch_shape = shape._replace(
            source_length=shape.source_length + _LENGTH_MULTIPLE,
            target_length=shape.target_length + _LENGTH_MULTIPLE,
            label_length=2 * shape.label_length,
        )
        return self

    def get_example_indices(self, step: int) -> list[list[int]]:
        """Returns the indices of the examples in each row of the batch for `step`."""
        rows = self._example_indices[step].tolist()
        return [[index for index in row if index != _EMPTY_SLOT] for row in rows]

    def __len__(self) -> int:
        return len(self._example_indices)

    def __getitem__(self, step: int) -> Batch:
        rows = [[self._examples[index] for index in row] for row in self.get_example_indices(step)]
        rows += [[]] * self._padding_row_count
        return pack_batch(rows, self._example_indices.shape[2], self.batch_shape)


def _list_row_sizes(turn_count: int) -> list[int]:
    """Returns the divisors of `turn_count`, up to _MAX_TURNS_PER_ROW."""
    sizes = range(1, min(turn_count, _MAX_TURNS_PER_ROW) + 1)
    return [size for size in sizes if turn_count % size == 0]


def _round_up_lengths(lengths: np.ndarray) -> np.ndarray:
    return lengths + -lengths % _LENGTH_MULTIPLE


def _select_turns_per_row(lengths: np.ndarray, batch_size: int) -> int:
    """Longer rows need less padding for the longest example, but attention is quadratic."""
    short_lengths = np.percentile(lengths, 2, axis=0)
    mean_lengths, max_lengths = lengths.mean(0), lengths.max(0)

    def estimate_cost_per_turn(turn_count: int) -> float:
        source_length, target_length = np.maximum(
            turn_count * mean_lengths, max_lengths + (turn_count - 1) * short_lengths
        )
        pair_count = source_length**2 + source_length * target_length + target_length**2
        row_cost = source_length + target_length + pair_count / _ATTENTION_PAIRS_PER_TOKEN
        return row_cost / turn_count

    return min(_list_row_sizes(batch_size), key=estimate_cost_per_turn)


def _select_row_split(turns_per_row: int, batch_size: int, shard_count: int) -> int:
    """Returns the number of shorter rows per row that gives each shard a row, if any does."""
    row_count, split_counts = batch_size // turns_per_row, _list_row_sizes(turns_per_row)
    return next(
        (count for count in split_counts if row_count * count >= shard_count), turns_per_row
    )


def _balance_rows(rows: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> None:
    mean_row_lengths = lengths[rows].sum(1).mean(0)

    def compute_imbalance(row_lengths: np.ndarray) -> np.ndarray:
        # The eighth power, because the longest row determines the batch shape.
        return np.square(np.square(np.square(row_lengths / mean_row_lengths))).sum((0, 2))

    def reduces_imbalance(old_lengths: np.ndarray, new_lengths: np.ndarray) -> np.ndarray:
        return compute_imbalance(new_lengths) < compute_imbalance(old_lengths)

    _swap_examples(rows, lengths, rng, _BALANCE_ROUNDS, reduces_imbalance)


def _shuffle_epochs(
    rows: np.ndarray, lengths: np.ndarray, epochs: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns [epochs, rows, turns]: regrouped, shuffled rows with the same padded lengths."""
    max_lengths = _round_up_lengths(lengths[rows].sum(1).max(0))

    def fits_shape(_: np.ndarray, new_lengths: np.ndarray) -> np.ndarray:
        return (new_lengths - max_lengths).max((0, 2)) <= 0

    rows_by_epoch = []
    for _ in range(epochs):
        _swap_examples(rows, lengths, rng, _SHUFFLE_ROUNDS_PER_EPOCH, fits_shape)
        rows_by_epoch.append(rng.permutation(rows))
    return np.stack(rows_by_epoch)


def _swap_examples(
    rows: np.ndarray,
    lengths: np.ndarray,
    rng: np.random.Generator,
    round_count: int,
    should_swap: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> None:
    """In each round, pairs up `rows` at random and proposes one swap per pair, in place.

    `should_swap` takes the row lengths before and after, each [2 rows, pairs, (source, target)],
    and returns [pairs].
    """
    row_lengths = lengths[rows].sum(1)
    for _ in range(round_count):
        pairs = rng.permutation(len(rows))[: len(rows) // 2 * 2].reshape(2, -1)
        columns = rng.integers(rows.shape[1], size=pairs.shape)
        proposed = rows[pairs, columns]
        old_lengths, moved_lengths = row_lengths[pairs], lengths[proposed]
        new_lengths = old_lengths - moved_lengths + moved_lengths[::-1]
        is_swapped = should_swap(old_lengths, new_lengths)
        rows[pairs[:, is_swapped], columns[:, is_swapped]] = proposed[::-1, is_swapped]
        row_lengths[pairs[:, is_swapped]] = new_lengths[:, is_swapped]

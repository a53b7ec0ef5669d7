"""A retriever's training batches: each turn's gold snippet and sampled negatives, packed."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ra2fd_jax.preprocessing.batches import Array
from ra2fd_jax.preprocessing.encoder_batches import (
    EncodedText,
    EncoderBatch,
    GreedyPacker,
    get_max_texts_per_row,
    pack_texts,
)
from ra2fd_jax.runtime.rounding import round_up_to_power_of_two

_ROW_COUNT_SAMPLE_STEPS = 32  # The steps from which the default row count is estimated.


class RetrievalBatch(NamedTuple):
    """Packed texts, with the indices that group them by turn."""

    texts: EncoderBatch
    # [rows, texts per row, 2]: the turn's index in its microbatch, and the text's index in that
    # turn. Both are -1 for an empty slot.
    text_indices: Array


class _PackedMicrobatch(NamedTuple):
    texts: list[EncodedText]
    text_indices: list[tuple[int, int]]  # For each text, as in RetrievalBatch.
    rows: list[list[int]]  # Indices into `texts`.


class RetrievalBatches:
    """The training batches of all epochs, indexed by step.

    Which turns a batch contains depends on `seed`, and not on the microbatches or the devices.

    Args:
        sample_texts: Returns the texts of the turn with an index, with new negatives at each call.
        turn_count: The number of training turns.
        batch_size: The maximum number of turns per batch.
        epochs: The number of passes over the turns.
        seed: The seed of the shuffling, and of the generator that `sample_texts` receives.
        max_length: The maximum number of tokens in a text.
        microbatch_count: The number of equal blocks of rows. A turn's texts are all in one block.
        data_parallel_size: The number that each microbatch's row count is a multiple of.
    """

    def __init__(
        self,
        sample_texts: Callable[[int, np.random.Generator], list[EncodedText]],
        turn_count: int,
        *,
        batch_size: int,
        epochs: int,
        seed: int,
        max_length: int,
        microbatch_count: int = 1,
        data_parallel_size: int = 1,
    ) -> None:
        self._sample_texts = sample_texts
        self._seed = seed
        self._microbatch_count = microbatch_count
        self._data_parallel_size = data_parallel_size
        self._row_length = round_up_to_power_of_two(max_length)
        self.steps_per_epoch = math.ceil(turn_count / batch_size)
        rng = np.random.default_rng(seed)
        self._turn_indices_by_step = [
            permutation[start : start + batch_size]
            for permutation in (rng.permutation(turn_count) for _ in range(epochs))
            for start in range(0, turn_count, batch_size)
        ]
        self._default_row_count = max(
            len(microbatch.rows)
            for step in range(min(_ROW_COUNT_SAMPLE_STEPS, len(self)))
            for microbatch in self._pack_microbatches(step)
        )

    def __len__(self) -> int:
        return len(self._turn_indices_by_step)

    def __getitem__(self, step: int) -> RetrievalBatch:
        microbatches, row_count = self._pack_microbatches(step), self._default_row_count
        while row_count < max(len(microbatch.rows) for microbatch in microbatches):
            row_count += math.ceil(row_count / 3)  # Grows geometrically, as each count is compiled.
        row_count += -row_count % self._data_parallel_size
        blocks = [self._build_arrays(microbatch, row_count) for microbatch in microbatches]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *blocks)

    def _pack_microbatches(self, step: int) -> list[_PackedMicrobatch]:
        rng = np.random.default_rng([self._seed, step])
        microbatches = []
        for indices in np.array_split(self._turn_indices_by_step[step], self._microbatch_count):
            texts_by_turn = [self._sample_texts(int(index), rng) for index in indices]
            texts = [text for turn_texts in texts_by_turn for text in turn_texts]
            text_indices = [
                (turn_index, text_index)
                for turn_index, turn_texts in enumerate(texts_by_turn)
                for text_index in range(len(turn_texts))
            ]
            packer, rows = GreedyPacker(texts), []
            while packer.max_remaining_length:
                rows.append(packer.pack_row(self._row_length))
            microbatches.append(_PackedMicrobatch(texts, text_indices, rows))
        return microbatches

    def _build_arrays(self, microbatch: _PackedMicrobatch, row_count: int) -> RetrievalBatch:
        shape = row_count, get_max_texts_per_row(self._row_length), 2
        text_indices = np.full(shape, -1, np.int32)
        for row_index, row in enumerate(microbatch.rows):
            text_indices[row_index, : len(row)] = [microbatch.text_indices[index] for index in row]
        rows = microbatch.rows + [[]] * (row_count - len(microbatch.rows))
        return RetrievalBatch(pack_texts(microbatch.texts, rows, self._row_length), text_indices)

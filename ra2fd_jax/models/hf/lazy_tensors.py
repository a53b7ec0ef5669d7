"""Tensors that stay on disk until they are indexed, so that a host reads only its shards."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

SliceIndex = tuple[slice, ...]


@dataclasses.dataclass(frozen=True)
class FileTensor:
    """The tensor `name` in an open safetensors file."""

    file: Any  # From safetensors.safe_open.
    name: str

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.file.get_slice(self.name).get_shape())

    def __getitem__(self, index: SliceIndex) -> np.ndarray:
        return self.file.get_slice(self.name)[index]


@dataclasses.dataclass(frozen=True)
class ConcatenatedTensor:
    """The lazy concatenation of arrays or `FileTensor`s along axis 0."""

    tensors: Sequence[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return sum(tensor.shape[0] for tensor in self.tensors), *self.tensors[0].shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self[(slice(1),)].dtype

    def __getitem__(self, index: SliceIndex) -> np.ndarray:
        start, stop, _ = index[0].indices(self.shape[0])
        chunks = []
        for tensor in self.tensors:
            row_count = tensor.shape[0]
            if start < row_count and stop > 0:
                chunks.append(tensor[(slice(max(start, 0), min(stop, row_count)), *index[1:])])
            start, stop = start - row_count, stop - row_count
        return np.concatenate(chunks)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[(slice(None),)], dtype)

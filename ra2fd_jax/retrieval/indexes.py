"""The sparse (BM25) and dense first-stage indexes, and their disk cache."""

import contextlib
import dataclasses
import importlib.metadata
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from ra2fd_jax.runtime import distributed
from ra2fd_jax.storage.files import make_cache_path, write_atomically

_CACHE_FORMAT_VERSION = 1
_VECTORS_FILE = "vectors.npy"
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Bm25Index:
    """BM25 over stemmed English terms."""

    CACHE_NAME: ClassVar[str] = "Bm25"
    bm25: Any  # A bm25s.BM25.

    @classmethod
    def build(cls, texts: Sequence[str]) -> "Bm25Index":
        bm25 = _import_bm25s().BM25()
        # A text that consists of stop words still needs one term.
        bm25.index([terms or [" "] for terms in _extract_terms(texts)], show_progress=False)
        return cls(bm25)

    @classmethod
    def load(cls, directory: Path) -> "Bm25Index":
        return cls(_import_bm25s().BM25.load(directory, allow_pickle=False))

    def save(self, directory: Path) -> None:
        self.bm25.save(directory, allow_pickle=False)

    def compute_scores(self, query: str) -> np.ndarray:
        """Returns [texts] scores, divided by their maximum since BM25 has no fixed scale."""
        scores = self.bm25.get_scores(_extract_terms([query])[0] or ["  "])
        return scores / (scores.max() or 1)


@dataclasses.dataclass(frozen=True)
class DenseIndex:
    """Exact inner-product search."""

    CACHE_NAME: ClassVar[str] = "Vectors"
    vectors: np.ndarray  # [texts, hidden_size]

    @classmethod
    def load(cls, directory: Path) -> "DenseIndex":
        return cls(np.load(directory / _VECTORS_FILE, allow_pickle=False))

    def save(self, directory: Path) -> None:
        directory.mkdir()
        np.save(directory / _VECTORS_FILE, self.vectors)

    def compute_scores(self, query_vector: np.ndarray) -> np.ndarray:
        """Returns the [texts] inner products with `query_vector` [hidden_size]."""
        # einsum avoids BLAS, whose threads would keep spinning while the cross-encoder runs.
        return np.einsum("th,h->t", self.vectors, query_vector)


def load_or_build_index[T: ("Bm25Index", "DenseIndex")](
    index_type: type[T], build: Callable[[], T], *cache_key: Any
) -> T:
    """Returns the cached index for `cache_key`, or calls `build` and caches its result."""
    versions = [_CACHE_FORMAT_VERSION, *map(importlib.metadata.version, ("bm25s", "PyStemmer"))]
    path = make_cache_path("indexes", index_type.CACHE_NAME, versions, cache_key)
    with contextlib.suppress(OSError, ValueError, EOFError):  # Missing or corrupt.
        return index_type.load(path)
    index = build()
    if distributed.is_primary_host():
        try:
            with write_atomically(path) as temporary_path:
                index.save(temporary_path)
        except OSError as error:
            _log.warning("Cannot cache the index at %s, so it will be rebuilt: %s", path, error)
    return index


def _extract_terms(texts: Sequence[str]) -> list[list[str]]:
    import Stemmer

    return _import_bm25s().tokenize(
        list(texts), stemmer=Stemmer.Stemmer("english"), return_ids=False, show_progress=False
    )


def _import_bm25s() -> ModuleType:
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.WARNING)  # Importing it sets DEBUG.
    return bm25s

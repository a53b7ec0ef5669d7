"""Only `configure_runtime` changes the allocator. The C library is mocked."""

from unittest import mock

import pytest

from ra2fd_jax import Responder
from ra2fd_jax.runtime import process


@pytest.fixture
def libc(monkeypatch):
    libc = mock.Mock()
    monkeypatch.setattr(process, "ctypes", mock.Mock(CDLL=lambda _: libc))
    monkeypatch.setattr(process, "_should_tune_allocator", lambda: True)
    monkeypatch.setattr(process, "_tuned_libc", None)
    monkeypatch.setattr(process, "_heap_end_at_last_trim", 0)
    return libc


def test_loading_a_model_leaves_the_allocator_unchanged(tiny_model, libc):
    Responder.load(tiny_model("bart"), "float32")
    process.trim_heap()
    assert not libc.mock_calls


def test_configure_runtime_tunes_the_allocator_once(libc):
    process.configure_runtime()
    process.configure_runtime()
    assert libc.mallopt.call_count == 3


def test_the_heap_is_trimmed_only_after_it_has_grown(libc):
    process.configure_runtime()
    trim_counts = []
    for heap_end_mib in (300, 400, 600):
        libc.sbrk.return_value = heap_end_mib * 1024**2
        process.trim_heap()
        trim_counts.append(libc.malloc_trim.call_count)
    assert trim_counts == [1, 1, 2]

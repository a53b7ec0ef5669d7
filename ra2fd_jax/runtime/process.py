"""Process-wide settings: JAX's persistent compilation cache and glibc's allocator."""

import ctypes
import functools
import importlib.util
import platform

import jax

from ra2fd_jax.storage.files import get_cache_directory

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_TRIM_INTERVAL_BYTES = 256 * 1024**2  # The heap growth between two trims.

_tuned_libc: ctypes.CDLL | None = None
_heap_end_at_last_trim = 0


@functools.cache
def enable_compilation_cache() -> None:
    """Stores compiled programs in the user's cache directory, unless JAX already has a cache."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory() / "compiled"))


def configure_runtime() -> None:
    """Enables the compilation cache and, on a CPU with glibc, tunes the allocator for XLA.

    The allocator then keeps freed memory, process-wide. Call this before JAX or any
    thread starts, because a thread that already has an arena keeps it. Further calls do nothing.
    """
    global _tuned_libc
    enable_compilation_cache()
    if _tuned_libc or not _should_tune_allocator():
        return
    libc = ctypes.CDLL(None)
    libc.sbrk.argtypes, libc.sbrk.restype = [ctypes.c_ssize_t], ctypes.c_size_t
    # XLA's CPU runtime allocates its scratch buffers on every call. By default glibc returns such
    # blocks to the kernel, and each step then faults every page in again.
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    _tuned_libc = libc


def trim_heap() -> None:
    """Returns free heap blocks to the kernel, if the heap has grown by 256 MiB since the last trim.

    glibc often cannot reuse a freed block for an aligned allocation of the same size, so the first
    calls leave several times a step's scratch memory unused. Does nothing unless
    `configure_runtime` has tuned the allocator.
    """
    global _heap_end_at_last_trim
    if not _tuned_libc:
        return
    heap_end = _tuned_libc.sbrk(0)
    if heap_end > _heap_end_at_last_trim + _TRIM_INTERVAL_BYTES:
        _heap_end_at_last_trim = heap_end
        _tuned_libc.malloc_trim(0)


def _should_tune_allocator() -> bool:
    # get_platform() would start JAX's threads, each with an arena that the settings do not reach.
    has_accelerator_plugin = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return not has_accelerator_plugin and platform.libc_ver()[0] == "glibc"

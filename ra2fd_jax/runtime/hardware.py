"""Device queries: their description, their memory and their fastest matmul dtype."""

import math
from pathlib import Path

import jax

from ra2fd_jax.errors import InputError

COMPUTE_DTYPES = ("auto", "float32", "bfloat16")


def describe_devices() -> str:
    """Returns a line such as "8 x NVIDIA H100 (gpu) on 2 hosts"."""
    devices = jax.devices()
    host_suffix = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{len(devices)} x {devices[0].device_kind} ({devices[0].platform}){host_suffix}"


def resolve_compute_dtype(dtype: str = "auto") -> str:
    """Returns the matmul dtype. "auto" is bfloat16 where the hardware has instructions for it.

    Raises InputError if `dtype` is not in `COMPUTE_DTYPES`.
    """
    if dtype not in COMPUTE_DTYPES:
        raise InputError(f"dtype must be one of {', '.join(COMPUTE_DTYPES)}, not {dtype!r}.")
    if dtype != "auto":
        return dtype
    return "bfloat16" if _has_native_bfloat16() else "float32"


def get_device_memory(free_only: bool = False) -> float:
    """Returns the bytes that one device may allocate, less those in use if `free_only`.

    The result is infinite on a CPU, whose devices share one memory, so sharding would not help.
    """
    stats = jax.local_devices()[0].memory_stats() or {}
    bytes_in_use = stats.get("bytes_in_use", 0) if free_only else 0
    return stats.get("bytes_limit", math.inf) - bytes_in_use


def _has_native_bfloat16() -> bool:
    device = jax.devices()[0]
    if device.platform == "cpu":
        cpu_info = Path("/proc/cpuinfo")
        return cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()
    if "NVIDIA" in device.device_kind or "Tesla" in device.device_kind:
        return float(device.compute_capability) >= 8
    return True

"""Every kernel and setting that differs between a CPU and an accelerator (GPU or TPU).

Code outside `runtime` reads a field of `get_platform()`, and never tests which platform it is on.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

import jax
import jax.numpy as jnp
from jax import Array

from ra2fd_jax.runtime import cpu_kernels, generic_kernels
from ra2fd_jax.runtime.rounding import round_up_to_power_of_two

# (left, right, compute dtype, float32_output) -> result
MatmulKernel = Callable[[Array, Array, str, bool], Array]
# Takes the hidden states as its first argument, and returns the new ones as its first result.
LayerFunction = Callable[..., tuple]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Platform:
    """The kernels and settings for one class of hardware."""

    name: str  # "cpu" or "accelerator", for benchmarks and tests.

    # Kernels.
    project: MatmulKernel  # [tokens, inputs] x [outputs, inputs] -> [tokens, outputs]
    attention_matmul: MatmulKernel  # [rows, heads, m, k] x [rows, heads, k, n]
    average_heads: Callable[[Array], Array]  # [rows, heads, ...] -> [rows, ...]
    logsumexp: Callable[[Array], Array]  # Over the last axis, whose size must be even.
    remat_layer: Callable[[LayerFunction], LayerFunction]  # Gradient checkpointing.

    # Training.
    synchronizes_steps: bool  # Whether to wait for each step before dispatching the next.

    # Decoding.
    kv_cache_dtype: str | None  # None: the model's compute dtype.
    grows_kv_cache: bool  # Whether beam search may start with a short cache, and compile twice.
    decode_compiler_options: Mapping[str, bool | int]
    decode_batch_size: int | None  # None: as many rows as fit in device memory.
    pad_source_length: Callable[[int], int]  # Rounds a source length up to a compiled length.

    # Precompiled decoding shapes, for serving.
    length_buckets: tuple[int, ...]  # 384 holds the default 256-token history and a snippet.
    decode_tokens_per_row: int | None  # Batches of longer sources have proportionally fewer rows.
    max_batch_padding_factor: int | None  # The limit on padded rows / real rows.

    # Text encoders.
    encoder_token_budget: int  # Per call and device.
    enables_bertscore_by_default: bool

    # Throughput measurement.
    flops_probe_size: int  # The side of the square matrices that are timed.
    count_parallel_devices: Callable[[], int]  # Devices that do not share their arithmetic units.


def _pad_length_finely(length: int) -> int:
    """Rounds up to 32, 48, 64, 96, 128 and so on."""
    power = round_up_to_power_of_two(max(length, 32))
    return power * 3 // 4 if 32 < length <= power * 3 // 4 else power


def _pad_length_coarsely(length: int) -> int:
    """Rounds up to 128, 256, 512 and so on."""
    return round_up_to_power_of_two(max(length, 128))


# Padding costs as much as real data, so shapes fit tightly at the price of more compilations.
CPU = Platform(
    name="cpu",
    project=cpu_kernels.project,
    attention_matmul=cpu_kernels.attention_matmul,
    average_heads=cpu_kernels.average_heads,
    logsumexp=cpu_kernels.logsumexp,
    remat_layer=cpu_kernels.remat_layer,
    synchronizes_steps=True,  # Running ahead gains nothing, and holds the memory of two steps.
    kv_cache_dtype="float32",  # The output dtype of all CPU kernels.
    grows_kv_cache=True,
    # Lets the compiler reorder sums. Infinities and NaNs keep their meaning.
    decode_compiler_options={
        "xla_cpu_enable_fast_math": True,
        "xla_cpu_fast_math_honor_infs": True,
        "xla_cpu_fast_math_honor_nans": True,
        "xla_cpu_prefer_vector_width": 512,
    },
    decode_batch_size=16,
    pad_source_length=_pad_length_finely,
    length_buckets=(48, 128, 384),
    decode_tokens_per_row=128,
    max_batch_padding_factor=2,
    encoder_token_budget=2048,
    enables_bertscore_by_default=False,
    flops_probe_size=1024,
    count_parallel_devices=lambda: 1,
)

# Padding is cheap and compilation is slow, so there are few shapes.
ACCELERATOR = Platform(
    name="accelerator",
    project=generic_kernels.project,
    attention_matmul=generic_kernels.attention_matmul,
    average_heads=functools.partial(jnp.mean, axis=1),
    logsumexp=functools.partial(jax.nn.logsumexp, axis=-1),
    remat_layer=jax.checkpoint,
    synchronizes_steps=False,
    kv_cache_dtype=None,
    grows_kv_cache=False,
    decode_compiler_options={},
    decode_batch_size=None,
    pad_source_length=_pad_length_coarsely,
    length_buckets=(128, 384),
    decode_tokens_per_row=None,
    max_batch_padding_factor=None,
    encoder_token_budget=32768,
    enables_bertscore_by_default=True,
    flops_probe_size=8192,
    count_parallel_devices=jax.device_count,
)

_platform_override: Platform | None = None


def get_platform() -> Platform:
    """Returns the platform of JAX's default backend. This starts it, so avoid import time."""
    return _platform_override or (CPU if jax.default_backend() == "cpu" else ACCELERATOR)


@contextlib.contextmanager
def use_platform(platform: Platform) -> Iterator[None]:
    """Makes `get_platform` return `platform`. Functions that JAX has traced are not retraced."""
    global _platform_override
    previous_override, _platform_override = _platform_override, platform
    try:
        yield
    finally:
        _platform_override = previous_override

"""Multi-host runs: every host computes, and only the primary host (process 0) writes files."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from ra2fd_jax.errors import InputError
from ra2fd_jax.runtime.rounding import round_up_to_power_of_two


def initialize_distributed(
    coordinator: str | None, host_count: int | None, host_index: int | None
) -> None:
    """Connects this process to the other hosts. Must be called before any device is used.

    Without a `coordinator` address, JAX detects the cluster. Raises InputError on failure.
    """
    # The preemption service would handle SIGTERM, which `signals` needs to save a checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
    cluster_options: dict[str, Any] = {}
    if coordinator:
        is_loopback = coordinator.startswith(("127.", "localhost:", "[::1]:"))
        cluster_options = {
            "coordinator_address": coordinator,
            "coordinator_bind_address": coordinator if is_loopback else None,
            "num_processes": host_count,
            "process_id": host_index,
            "cluster_detection_method": "deactivate",
        }
    try:
        jax.distributed.initialize(shutdown_timeout_seconds=30, **cluster_options)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            "Multi-host initialization failed. Outside Slurm and TPU pods, pass --coordinator, "
            f"--hosts and --host. The cause: {error}"
        ) from error


def check_initialized() -> None:
    """Raises InputError if the devices span several hosts, but the hosts are not connected."""
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise InputError(
            f"The devices are on {jax.process_count()} hosts. Pass --distributed on each of them."
        )


def is_primary_host() -> bool:
    """Returns whether this is process 0, which writes all files."""
    return jax.process_index() == 0


def all_reduce_max(value: int) -> int:
    """Returns the maximum of `value` over all hosts, which must all call this at the same point."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())


def run_on_primary_host[T](function: Callable[[], T]) -> T:
    """Calls `function` on the primary host while the others wait, and returns its result on all.

    The result must be JSON-serializable. If `function` raises InputError or OSError, the other
    hosts raise an InputError with its message.
    """
    if jax.process_count() == 1:
        return function()
    all_reduce_max(0)  # A barrier: other hosts may still be reading files that `function` changes.
    message = {}
    if is_primary_host():
        try:
            message = {"result": function()}
        except (InputError, OSError) as error:
            _broadcast_json({"error": f"On the primary host: {error}"})
            raise
    message = _broadcast_json(message)
    if "error" in message:
        raise InputError(message["error"])
    return message["result"]


def _broadcast_json(message: dict[str, Any]) -> dict[str, Any]:
    """Returns the primary host's `message` on every host."""
    payload = json.dumps(message).encode()
    padded_size = round_up_to_power_of_two(all_reduce_max(len(payload)))
    buffer = np.frombuffer(payload.ljust(padded_size), np.uint8)
    return json.loads(np.asarray(multihost_utils.broadcast_one_to_all(buffer), np.uint8).tobytes())

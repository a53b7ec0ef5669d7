"""The device mesh and the sharding rules for data parallelism, FSDP and tensor parallelism."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ra2fd_jax.errors import InputError
from ra2fd_jax.runtime import hardware

BATCH_AXES = ("data", "fsdp")  # The mesh axes over which a batch is sharded.
# The sharding rules: (regex, PartitionSpec of an [outputs, inputs] matrix). The first regex that
# matches the end of a parameter's path applies, so optimizer moments follow their parameters.
# Other parameters are replicated. As in Megatron-LM, the tensor axis splits the first matmul of a
# block by its outputs, and the last by its inputs.
SHARDING_RULES = (
    (r"(_output|down)/kernel$", PartitionSpec("fsdp", "tensor")),
    (r"(kernel|embedding)$", PartitionSpec("tensor", "fsdp")),
)
_PARAMETER_MEMORY_FRACTION = 0.4  # The rest of a device's memory is for activations and caches.


@dataclasses.dataclass(frozen=True)
class MeshConfig:
    """A (data, fsdp, tensor) mesh of all devices. The data axis takes the remaining devices.

    If `fsdp` and `tensor` are both 0, the `resolve_for_*` methods choose their sizes. Otherwise 0
    means 1. Raises InputError unless their product divides the device count.
    """

    fsdp: int = 0
    tensor: int = 0

    def __post_init__(self) -> None:
        device_count = jax.device_count()
        if min(self.fsdp, self.tensor) < 0 or device_count % math.prod(self._model_axis_sizes):
            raise InputError(
                f"fsdp={self.fsdp} times tensor={self.tensor} must divide the number of devices, "
                f"which is {device_count}."
            )

    def resolve_for_training(self, state_bytes: int) -> "MeshConfig":
        """Chooses the fewest FSDP shards in which `state_bytes` fit, unless an axis is set."""
        if self.fsdp or self.tensor:
            return self
        return MeshConfig(fsdp=_compute_min_shard_count(state_bytes))

    def resolve_for_decoding(self, param_bytes: int) -> "MeshConfig":
        """Chooses the fewest tensor shards in which `param_bytes` fit, unless an axis is set.

        FSDP would all-gather every parameter for every generated token.
        """
        if self.fsdp or self.tensor:
            return self
        return MeshConfig(tensor=_compute_min_shard_count(param_bytes))

    @functools.cached_property
    def mesh(self) -> Mesh:
        shape = jax.device_count() // math.prod(self._model_axis_sizes), *self._model_axis_sizes
        # jax.make_mesh rejects GPUs on several hosts.
        devices = mesh_utils.create_device_mesh(shape, allow_split_physical_axes=True)
        return Mesh(devices, (*BATCH_AXES, "tensor"), axis_types=(AxisType.Auto,) * 3)

    @property
    def data_parallel_size(self) -> int:
        """The number of shards of a batch: the product of the data and fsdp axes."""
        return jax.device_count() // (self.tensor or 1)

    def make_named_sharding(self, *axes: str | tuple[str, ...] | None) -> NamedSharding:
        """Returns the sharding of `PartitionSpec(*axes)` on this mesh."""
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def get_param_shardings(self, tree: Any) -> Any:
        """Applies `SHARDING_RULES` to a tree of parameters, or to an optimizer state."""
        mesh = self.mesh

        def get_sharding(key_path: jax.tree_util.KeyPath, param: Any) -> NamedSharding:
            path = jax.tree_util.keystr(key_path, simple=True, separator="/")
            specs = (spec for pattern, spec in SHARDING_RULES if re.search(pattern, path))
            spec = next(specs, PartitionSpec())
            return NamedSharding(mesh, _fit_partition_spec(spec, param.shape, mesh))

        return jax.tree.map_with_path(get_sharding, tree)

    def shard_params(self, tree: Any, get_dtype: Callable[[str, Any], Any]) -> Any:
        """Puts each parameter on the mesh, cast to `get_dtype(leaf name, stored dtype)`."""

        def shard_param(path: jax.tree_util.KeyPath, param: Any, sharding: NamedSharding) -> Array:
            return _put_on_devices(param, sharding, get_dtype(path[-1].key, param.dtype))

        return jax.tree.map_with_path(shard_param, tree, self.get_param_shardings(tree))

    def shard_batch(self, tree: Any, axis: int = 0) -> Any:
        """Puts each array on the mesh, with dimension `axis` sharded over `BATCH_AXES`."""
        sharding = self.make_named_sharding(*[None] * axis, BATCH_AXES)
        return jax.tree.map(lambda array: _put_on_devices(array, sharding, array.dtype), tree)

    @property
    def _model_axis_sizes(self) -> tuple[int, int]:
        return self.fsdp or 1, self.tensor or 1


def constrain_batch_sharding(activations: Array) -> Array:
    """Keeps `activations` sharded by rows, so that FSDP gathers parameters and not activations."""
    if jax.sharding.get_abstract_mesh().size <= 1:
        return activations
    return jax.lax.with_sharding_constraint(activations, PartitionSpec(BATCH_AXES))


def count_parameters(tree: Any) -> int:
    """Returns the total element count of the leaves of `tree`, without reading lazy tensors."""
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


def _put_on_devices(array: Any, sharding: NamedSharding, dtype: Any) -> Array:
    """Of a host array or a lazy tensor, reads only the shards for this host's devices."""
    if isinstance(array, Array):
        return jax.device_put(array, sharding).astype(dtype)
    return jax.make_array_from_callback(
        array.shape, sharding, lambda index: np.array(array[index], dtype)
    )


def _fit_partition_spec(spec: PartitionSpec, shape: tuple[int, ...], mesh: Mesh) -> PartitionSpec:
    """Moves a mesh axis that does not divide its dimension (an odd vocabulary) to the other one.

    An axis that divides neither dimension is dropped.
    """
    axes_by_dimension: list[list[str]] = [[] for _ in spec]
    for preferred_dimension, axis in enumerate(spec):
        for dimension in preferred_dimension, 1 - preferred_dimension:
            axes = [*axes_by_dimension[dimension], axis]
            if shape[dimension] % math.prod(mesh.shape[name] for name in axes) == 0:
                axes_by_dimension[dimension] = axes
                break
    return PartitionSpec(*map(tuple, axes_by_dimension))


def _compute_min_shard_count(total_bytes: int) -> int:
    """Returns the smallest divisor of the device count at which a shard fits, or the count."""
    device_count = jax.device_count()
    budget_bytes = _PARAMETER_MEMORY_FRACTION * hardware.get_device_memory()
    divisors = (count for count in range(1, device_count) if device_count % count == 0)
    return next((count for count in divisors if total_bytes / count <= budget_bytes), device_count)

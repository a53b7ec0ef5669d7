"""Low-rank adaptation (LoRA). The adapters of `{path}/kernel` are at `{path}/lora/{index}`."""

import collections
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from ra2fd_jax.models.hf.weight_mapping import WeightMapping
from ra2fd_jax.models.protocol import Params


@dataclasses.dataclass(frozen=True)
class LoraConfig:
    """Adds `alpha / rank * B @ A` to every projection kernel except the LM head."""

    rank: int = 8
    alpha: float = 32.0
    dropout: float = 0.1

    def stack_factors(self, adapters: Params) -> tuple[Array, Array]:
        """Returns A [n * rank, inputs] and the scaled B [outputs, n * rank] of one kernel.

        Each of the n projections that are stacked in the kernel has a separate pair in `adapters`.
        """
        pairs = [adapters[index] for index in sorted(adapters)]
        lora_b = jax.scipy.linalg.block_diag(*(pair["B"] for pair in pairs))
        return jnp.concatenate([pair["A"] for pair in pairs]), lora_b * (self.alpha / self.rank)

    def get_weight_mappings(self, base_mappings: Iterable[WeightMapping]) -> list[WeightMapping]:
        """Returns the mappings of A and B, with peft's names, for each of the base's kernels."""
        mappings, projection_counts = [], collections.Counter[str]()
        for base in base_mappings:
            module_path, _, leaf_name = base.path.rpartition("/")
            if leaf_name != "kernel" or module_path == "head":
                continue
            name = f"base_model.model.{base.name.removesuffix('.weight')}"
            path = f"{module_path}/lora/{projection_counts[module_path]}"
            output_size, input_size = base.shape
            mappings += [
                WeightMapping(f"{name}.lora_A.weight", f"{path}/A", (self.rank, input_size)),
                WeightMapping(f"{name}.lora_B.weight", f"{path}/B", (output_size, self.rank)),
            ]
            projection_counts[module_path] += 1
        return mappings

    def init_params(self, base_mappings: Iterable[WeightMapping], seed: int) -> Params:
        """Returns new adapters, initialized as in peft: A is uniform and B is zero."""
        rng, flat_params = np.random.default_rng(seed), {}
        for _, path, shape in self.get_weight_mappings(base_mappings):
            bound = shape[1] ** -0.5 if path.endswith("A") else 0
            flat_params[path] = rng.uniform(-bound, bound, shape).astype(np.float32)
        return traverse_util.unflatten_dict(flat_params, sep="/")


def partition_by_path(
    params: Params, predicate: Callable[[tuple[str, ...]], bool]
) -> tuple[Params, Params]:
    """Splits `params` into the leaves whose path satisfies `predicate`, and the others."""
    others = traverse_util.flatten_dict(params)
    matches = {path: others.pop(path) for path in list(others) if predicate(path)}
    return traverse_util.unflatten_dict(matches), traverse_util.unflatten_dict(others)


def partition_params(params: Params) -> tuple[Params, Params]:
    """Splits `params` into (trainable, frozen). Without adapters, all are trainable."""
    if not any("lora" in path for path in traverse_util.flatten_dict(params)):
        return params, {}
    return partition_by_path(params, lambda path: "lora" in path or "span_head" in path)


def combine_params(trainable: Params, frozen: Params) -> Params:
    """Returns the union of both trees: the inverse of `partition_params`."""
    flat_params = traverse_util.flatten_dict(frozen) | traverse_util.flatten_dict(trainable)
    return traverse_util.unflatten_dict(flat_params)


def merge_adapters(params: Any, lora_config: LoraConfig) -> Any:
    """Returns equivalent `params` without adapters. `np.asarray` computes each merged kernel."""
    if not isinstance(params, dict):
        return params
    merged = {
        name: merge_adapters(value, lora_config) for name, value in params.items() if name != "lora"
    }
    if "lora" in params:
        merged["kernel"] = _LazyMergedKernel(lora_config, params["kernel"], params["lora"])
    return merged


@dataclasses.dataclass(frozen=True)
class _LazyMergedKernel:
    """A kernel that is read and merged, in float32 on the host, on conversion to an array."""

    lora_config: LoraConfig
    kernel: Any
    adapters: Params

    def __array__(self, dtype: None = None, copy: bool | None = None) -> np.ndarray:
        factors = self.lora_config.stack_factors(jax.tree.map(np.asarray, self.adapters))
        lora_a, lora_b = map(np.asarray, factors)
        return np.asarray(self.kernel, np.float32) + lora_b @ lora_a

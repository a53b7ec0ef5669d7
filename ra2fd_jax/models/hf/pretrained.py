"""Loads and saves generative models in Hugging Face's format.

`open_*` functions validate tensor names and shapes, and return lazy tensors, which are read when
they are sharded onto devices or converted to arrays. Invalid files raise InputError.
"""

import itertools
import math
from pathlib import Path

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np

from ra2fd_jax.models import lora
from ra2fd_jax.models.hf import adapter_files, weight_files
from ra2fd_jax.models.hf.checkpoint_config import CheckpointConfig, read_checkpoint_config
from ra2fd_jax.models.hf.new_tokens import init_new_token_embeddings
from ra2fd_jax.models.hf.weight_conversion import iterate_named_tensors, open_checkpoint_params
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.storage.files import write_json

_MAX_SHARD_BYTES = 4 * 1024**3


def load_checkpoint_config(name: str, base_model: str = "") -> CheckpointConfig:
    """Reads the config of the model or adapter in the directory or Hub repository `name`.

    `base_model` overrides the name of an adapter's base model, for one that has moved.
    """
    return adapter_files.read_adapter_config(name, base_model) or read_checkpoint_config(name)


def open_base_params(checkpoint_config: CheckpointConfig) -> Params:
    """Returns the parameters without adapters, and with embeddings for any new tokens."""
    if not checkpoint_config.original_config:
        return open_checkpoint_params(checkpoint_config)
    return init_new_token_embeddings(
        open_base_params(checkpoint_config.original_config),
        checkpoint_config.new_token_ids,
        checkpoint_config.model_config.vocab_size,
    )


def open_params(checkpoint_config: CheckpointConfig) -> Params:
    """Returns the base parameters, with the trained adapters if the checkpoint has any."""
    has_adapters = bool(checkpoint_config.adapter_name)
    adapters = adapter_files.open_adapters(checkpoint_config) if has_adapters else {}
    return lora.combine_params(adapters, open_base_params(checkpoint_config))


def load_params(checkpoint_config: CheckpointConfig) -> Params:
    """Reads all of `open_params` into float32 NumPy arrays."""
    return jax.tree.map(lambda param: np.array(param, np.float32), open_params(checkpoint_config))


def save_params(
    checkpoint_config: CheckpointConfig,
    params: Params,
    output_directory: Path,
    dtype: str = "float32",
) -> None:
    """Writes `params` as safetensors in `dtype`, with any adapters merged in.

    A large model is merged and written one shard at a time.
    """
    if lora_config := checkpoint_config.model_config.lora:
        params = lora.merge_adapters(params, lora_config)
    mappings = checkpoint_config.get_weight_mappings(include_lm_head="head" in params)
    bytes_by_name = {
        name: math.prod(shape) * jnp.dtype(dtype).itemsize for name, _, shape in mappings
    }
    shards = huggingface_hub.split_state_dict_into_shards_factory(
        bytes_by_name,
        get_storage_size=int,
        filename_pattern="model{suffix}.safetensors",
        # A tensor that exceeds the limit would be assigned out of the order of `mappings`.
        max_shard_size=max(_MAX_SHARD_BYTES, *bytes_by_name.values()),
    )
    named_tensors = iterate_named_tensors(mappings, params)
    for filename, names in shards.filename_to_tensors.items():
        shard_items = itertools.islice(named_tensors, len(names))
        state_dict = {name: tensor.astype(dtype) for name, tensor in shard_items}
        weight_files.write_safetensors(state_dict, output_directory / filename)
    if shards.is_sharded:
        index = {"metadata": shards.metadata, "weight_map": shards.tensor_to_filename}
        write_json(output_directory / weight_files.SHARD_INDEX_FILE, index)

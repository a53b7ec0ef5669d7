"""LoRA adapters in peft's format, with a record of the base model that they were trained on."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.checkpoint_config import (
    GENERATION_CONFIG_FILE,
    MODEL_CONFIG_FILE,
    CheckpointConfig,
    read_checkpoint_config,
    read_generation_config,
)
from ra2fd_jax.models.hf.weight_conversion import (
    convert_to_params,
    iterate_named_tensors,
    open_checkpoint_params,
)
from ra2fd_jax.models.hf.weight_files import open_weight_file, write_safetensors
from ra2fd_jax.models.hf.weight_mapping import WeightMapping
from ra2fd_jax.models.lora import LoraConfig
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.hub_repos import find_file, split_revision
from ra2fd_jax.storage.json_files import get_field, read_json, read_versioned_json

ADAPTER_CONFIG_FILE = "adapter_config.json"
BASE_RECORD_FILE = "ra2fd_base.json"
_ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"
_BASE_RECORD_FORMAT = 1


def read_adapter_config(name: str, base_model: str = "") -> CheckpointConfig | None:
    """Returns the base model's config with the adapter `name`, or None if `name` is no adapter.

    `base_model` overrides the recorded name of the base. Raises InputError if the adapter's files
    are invalid or from another program, or if the base has other weights than in training.
    """
    if not Path(name).is_dir() and find_file(name, MODEL_CONFIG_FILE):
        return None
    if not (config_path := find_file(name, ADAPTER_CONFIG_FILE)):
        return None
    if not (record_path := find_file(name, BASE_RECORD_FILE)):
        raise InputError(
            f"{name} is an adapter without {BASE_RECORD_FILE}, so ra2fd-jax did not write it. "
            "Merge it into its base model with peft, and pass the merged model."
        )
    peft_config = read_json(config_path)
    record = read_versioned_json(record_path, _BASE_RECORD_FORMAT)
    lora_config = _parse_lora_config(peft_config, config_path)
    base_model = base_model or _parse_base_model_name(peft_config, config_path)
    try:
        base_config = read_checkpoint_config(base_model)
    except InputError as error:
        raise InputError(
            f"{error} It is the base model of {name}. If it has moved, "
            f"change base_model_name_or_path in {config_path}."
        ) from error
    if _compute_fingerprint(base_config) != get_field(record, "fingerprint", str, str(record_path)):
        raise InputError(f"{name} was trained on other weights than those in {base_model}.")
    new_token_ids = get_field(record, "new_tokens", list, str(record_path))
    return dataclasses.replace(
        base_config.with_new_tokens(new_token_ids).with_lora(lora_config),
        hf_generation_config=read_generation_config(name),
        adapter_name=name,
    )


def open_adapters(checkpoint_config: CheckpointConfig) -> Params:
    """Returns the lazy adapters of `checkpoint_config.adapter_name`, or raises InputError."""
    name = checkpoint_config.adapter_name
    if not (path := find_file(name, _ADAPTER_WEIGHTS_FILE)):
        raise InputError(f"{name} has no {_ADAPTER_WEIGHTS_FILE}.")
    return convert_to_params(_get_adapter_mappings(checkpoint_config), open_weight_file(path), name)


def save_adapter_config(checkpoint_config: CheckpointConfig, output_directory: Path) -> None:
    """Writes an adapter's JSON files. A config.json would make transformers expect a full model."""
    model_config = checkpoint_config.model_config
    assert model_config.lora
    tensor_names = [mapping.name for mapping in _get_adapter_mappings(checkpoint_config)]
    base_model, revision = split_revision(checkpoint_config.name)
    if Path(checkpoint_config.name).is_dir():
        base_model = str(Path(base_model).resolve())
    peft_config = {
        "peft_type": "LORA",
        "task_type": "SEQ_2_SEQ_LM" if model_config.encoder else "CAUSAL_LM",
        "base_model_name_or_path": base_model,
        "revision": revision,
        "r": model_config.lora.rank,
        "lora_alpha": model_config.lora.alpha,
        "lora_dropout": model_config.lora.dropout,
        "target_modules": sorted({name.split(".")[-3] for name in tensor_names}),
    }
    write_json(output_directory / ADAPTER_CONFIG_FILE, peft_config)
    write_json(output_directory / GENERATION_CONFIG_FILE, checkpoint_config.hf_generation_config)
    record = {
        "format": _BASE_RECORD_FORMAT,
        "fingerprint": _compute_fingerprint(checkpoint_config.original_config or checkpoint_config),
        "new_tokens": checkpoint_config.new_token_ids,
    }
    write_json(output_directory / BASE_RECORD_FILE, record)


def save_adapters(
    checkpoint_config: CheckpointConfig, params: Params, output_directory: Path
) -> None:
    """Writes the adapters in `params`, and none of the base model's weights."""
    state_dict = dict(iterate_named_tensors(_get_adapter_mappings(checkpoint_config), params))
    write_safetensors(state_dict, output_directory / _ADAPTER_WEIGHTS_FILE)


def _parse_lora_config(peft_config: Any, path: Path) -> LoraConfig:
    rank = get_field(peft_config, "r", int, str(path))
    for key in ("lora_alpha", "lora_dropout"):
        if key not in peft_config:
            raise InputError(f'{path}: "{key}" is missing.')
    return LoraConfig(rank, peft_config["lora_alpha"], peft_config["lora_dropout"])


def _parse_base_model_name(peft_config: dict[str, Any], path: Path) -> str:
    name = get_field(peft_config, "base_model_name_or_path", str, str(path))
    revision = peft_config.get("revision")
    return f"{name}@{revision}" if revision and not Path(name).is_dir() else name


def _get_adapter_mappings(checkpoint_config: CheckpointConfig) -> list[WeightMapping]:
    lora_config = checkpoint_config.model_config.lora
    assert lora_config
    return lora_config.get_weight_mappings(checkpoint_config.get_weight_mappings())


def _compute_fingerprint(checkpoint_config: CheckpointConfig) -> str:
    """Hashes the first row of every tensor, which is cheap and detects a fine-tuned model."""
    digest = hashlib.sha256()
    for param in jax.tree.leaves(open_checkpoint_params(checkpoint_config)):
        for tensor in param.tensors:
            digest.update(np.asarray(tensor[(slice(1),)], np.float32).tobytes())
    return digest.hexdigest()[:16]

"""Finds, reads and writes weight files: safetensors and Flax's msgpack, but never a pickle."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import serialization, traverse_util

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.lazy_tensors import FileTensor
from ra2fd_jax.storage.hub_repos import find_file, find_first_file
from ra2fd_jax.storage.json_files import check_type, get_field, read_json

SHARD_INDEX_FILE = "model.safetensors.index.json"
_WEIGHT_FILENAMES = ("model.safetensors", SHARD_INDEX_FILE, "flax_model.msgpack")


def find_weights(name: str) -> Path:
    """Returns the weight file or shard index of the model `name`, or raises InputError."""
    if path := find_first_file(name, _WEIGHT_FILENAMES):
        return path
    raise InputError(
        f"{name} has none of {', '.join(_WEIGHT_FILENAMES)}. A pytorch_model.bin is a pickle, "
        "which can run code, so it is never loaded. If you trust it, convert it where PyTorch is "
        "installed: transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL)"
        ".save_pretrained(DIRECTORY), or the same with AutoModelForCausalLM,"
        " and save the tokenizer there too."
    )


def list_weight_files(name: str) -> list[Path]:
    """Returns all weight files of the model `name`. Raises InputError if a shard is missing."""
    path = find_weights(name)
    if path.suffix != ".json":
        return [path]
    weight_map = get_field(read_json(path), "weight_map", dict, str(path))
    filenames = {check_type(value, str, f'{path}: "{key}"') for key, value in weight_map.items()}
    shard_paths = []
    for filename in sorted(filenames):
        if not (shard_path := find_file(name, filename)):
            raise InputError(f"{path} lists {filename}, which is missing.")
        shard_paths.append(shard_path)
    return shard_paths


def open_state_dict(name: str) -> dict[str, Any]:
    """Returns all tensors of the model `name`, as `open_weight_file` does."""
    state_dict: dict[str, Any] = {}
    for path in list_weight_files(name):
        state_dict |= open_weight_file(path)
    return state_dict


def open_weight_file(path: Path) -> dict[str, Any]:
    """Returns the tensors in `path` with PyTorch's names and layouts, lazily for safetensors.

    Raises InputError if the file is damaged.
    """
    try:
        if path.suffix == ".safetensors":
            file = safetensors.safe_open(path, "numpy")
            return {name: FileTensor(file, name) for name in file.offset_keys()}
        flax_params = serialization.msgpack_restore(path.read_bytes())
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged or incomplete: {error}") from error
    state_dict = {}
    for (*module_path, flax_name), tensor in traverse_util.flatten_dict(flax_params).items():
        name = "weight" if flax_name in ("kernel", "scale", "embedding") else flax_name
        state_dict[".".join([*module_path, name])] = tensor.T if flax_name == "kernel" else tensor
    return state_dict


def write_safetensors(state_dict: dict[str, np.ndarray], path: Path) -> None:
    """Writes `state_dict` to `path`, with the mode that the umask gives. Raises OSError."""
    # safetensors replaces `path` with a temporary file of mode 0600, whatever the umask is.
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(state_dict, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"{path} cannot be written: {error}") from error
    path.chmod(mode)

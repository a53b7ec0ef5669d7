"""Converts between a Hugging Face state dict and a parameter tree, by `WeightMapping`s."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from flax import traverse_util

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.checkpoint_config import LM_HEAD_NAME, CheckpointConfig
from ra2fd_jax.models.hf.lazy_tensors import ConcatenatedTensor
from ra2fd_jax.models.hf.weight_files import open_state_dict
from ra2fd_jax.models.hf.weight_mapping import WeightMapping
from ra2fd_jax.models.protocol import Params

_EMBEDDING_ALIASES = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
_MAX_REPORTED_MISMATCHES = 10


def open_checkpoint_params(checkpoint_config: CheckpointConfig) -> Params:
    """Returns the lazy parameters in the files of `checkpoint_config.name`.

    Raises InputError as `convert_to_params` does, and if copies of tied embeddings differ.
    """
    family, is_tied = checkpoint_config.family, checkpoint_config.ties_embeddings
    prefix = family.optional_prefix
    state_dict = {
        name.removeprefix(prefix): tensor
        for name, tensor in open_state_dict(checkpoint_config.name).items()
        if not name.endswith(family.ignored_suffixes)
    }
    embedding_name = checkpoint_config.get_weight_mappings()[0].name.removeprefix(prefix)
    mismatches = _deduplicate_embeddings(state_dict, embedding_name, is_tied)
    has_lm_head = LM_HEAD_NAME in state_dict or not is_tied
    mappings = [
        mapping._replace(name=mapping.name.removeprefix(prefix))
        for mapping in checkpoint_config.get_weight_mappings(include_lm_head=has_lm_head)
    ]
    for name, path, shape in mappings:
        if path == "logit_bias":  # Part of the LM head, which bart-base was saved without.
            state_dict.setdefault(name, np.zeros(shape, np.float32))
    return convert_to_params(mappings, state_dict, checkpoint_config.name, mismatches)


def convert_to_params(
    mappings: Iterable[WeightMapping],
    state_dict: dict[str, Any],
    checkpoint_name: str,
    earlier_mismatches: Iterable[str] = (),
) -> Params:
    """Arranges `state_dict` as a tree of `ConcatenatedTensor`s, without reading any weights.

    Raises one InputError for `earlier_mismatches` and all missing, unknown or misshapen tensors.
    """
    mismatches, unused_tensors = list(earlier_mismatches), dict(state_dict)
    tensors_by_path: dict[str, list[Any]] = {}
    for name, path, shape in mappings:
        if (tensor := unused_tensors.pop(name, None)) is None:
            mismatches.append(f"{name} is missing")
        elif tensor.shape != shape:
            mismatches.append(f"{name} has shape {tensor.shape}, not {shape}")
        else:
            tensors_by_path.setdefault(path, []).append(tensor)
    mismatches += [f"{name} is unknown" for name in unused_tensors]
    if mismatches:
        details = "; ".join(mismatches[:_MAX_REPORTED_MISMATCHES])
        if (omitted_count := len(mismatches) - _MAX_REPORTED_MISMATCHES) > 0:
            details += f"; and {omitted_count} more"
        raise InputError(f"The weights of {checkpoint_name} do not match its config: {details}.")
    flat_params = {path: ConcatenatedTensor(tensors) for path, tensors in tensors_by_path.items()}
    return traverse_util.unflatten_dict(flat_params, sep="/")


def iterate_named_tensors(
    mappings: Iterable[WeightMapping], params: Params
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the state dict's items one by one, so that lazy `params` need not fit in memory."""
    remaining_rows = traverse_util.flatten_dict(params, sep="/")
    for name, path, shape in mappings:
        tensor, remainder = np.split(np.asarray(remaining_rows[path]), [shape[0]])
        remaining_rows[path] = remainder if len(remainder) else None  # A view would keep the array.
        yield name, np.ascontiguousarray(tensor)


def _deduplicate_embeddings(
    state_dict: dict[str, Any], embedding_name: str, is_tied: bool
) -> list[str]:
    """Leaves one copy of the embeddings in `state_dict`, under `embedding_name`.

    Returns a description of each copy that differs. An LM head that differs is kept.
    """

    def equals_embeddings(name: str) -> bool:
        return np.array_equal(
            ConcatenatedTensor([state_dict[name]]), ConcatenatedTensor([state_dict[embedding_name]])
        )

    stored_names = [name for name in (embedding_name, *_EMBEDDING_ALIASES) if name in state_dict]
    if not stored_names:
        if is_tied and LM_HEAD_NAME in state_dict:
            state_dict[embedding_name] = state_dict.pop(LM_HEAD_NAME)
        return []
    first_name, *duplicate_names = stored_names
    state_dict[embedding_name] = state_dict.pop(first_name)
    mismatches = [
        f"{name} differs from {first_name}"
        for name in duplicate_names
        if not equals_embeddings(name)
    ]
    if is_tied and LM_HEAD_NAME in state_dict and equals_embeddings(LM_HEAD_NAME):
        duplicate_names.append(LM_HEAD_NAME)
    for name in duplicate_names:
        del state_dict[name]
    return mismatches

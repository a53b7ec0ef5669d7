"""Detects files that are missing from an export, or from a stage's model directory.

A plain Hugging Face checkpoint may lack any of them, so an export is recognized by its other files.
"""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.adapter_files import ADAPTER_CONFIG_FILE, BASE_RECORD_FILE
from ra2fd_jax.models.hf.checkpoint_config import (
    GENERATION_CONFIG_FILE,
    MODEL_CONFIG_FILE,
    read_generation_config,
)
from ra2fd_jax.preprocessing.prompt_file import PROMPT_FILE, read_tokenizer_filenames
from ra2fd_jax.storage.hub_repos import find_file, find_first_file
from ra2fd_jax.storage.json_files import check_type, read_json
from ra2fd_jax.storage.text_files import read_bytes

_CHAT_TEMPLATE_FILE = "chat_template.jinja"
_MODEL_CARD_MARKER = b"<!-- Written by ra2fd-jax"
# An export's generation config has all of these, even if null, and no "transformers_version".
_EXPORT_GENERATION_KEYS = {
    *("max_new_tokens", "min_new_tokens", "no_repeat_ngram_size", "num_return_sequences"),
    *("num_beams", "do_sample", "decoder_start_token_id", "forced_bos_token_id"),
    *("forced_eos_token_id", "bos_token_id", "eos_token_id", "pad_token_id"),
}


def find_prompt_file(name: str, is_export: bool = False) -> Path | None:
    """Returns the ra2fd.json of an export, or None for a plain checkpoint.

    Raises InputError if an export lacks a file that its replies depend on. With `is_export`,
    `name` is never treated as a plain checkpoint.
    """
    path = find_file(name, PROMPT_FILE, optional=True)
    if not (path or is_export or _has_export_marker(name)):
        return None
    filenames = [PROMPT_FILE, GENERATION_CONFIG_FILE, "tokenizer.json", "tokenizer_config.json"]
    if not find_file(name, MODEL_CONFIG_FILE, optional=True):
        if find_file(name, "saved_model.pb", optional=True):
            raise InputError(f"{name} is a TensorFlow SavedModel. Export with --format=hf.")
        adapter_filenames = [ADAPTER_CONFIG_FILE, BASE_RECORD_FILE]
        is_adapter = find_first_file(name, adapter_filenames)
        filenames += adapter_filenames if is_adapter else [MODEL_CONFIG_FILE]
    if path and (recorded_filenames := read_tokenizer_filenames(path)):
        filenames += recorded_filenames
    elif _had_chat_template(name):
        filenames.append(_CHAT_TEMPLATE_FILE)
    missing = [filename for filename in dict.fromkeys(filenames) if not find_file(name, filename)]
    if missing:
        raise InputError(
            f"{name} was written by ra2fd-jax, but is missing {', '.join(missing)}, which its "
            "replies depend on. Copy the entire directory, or export the model again."
        )
    return path


def _has_export_marker(name: str) -> bool:
    """A model that transformers has saved again is a plain checkpoint, even with the model card."""
    if generation_config := read_generation_config(name):
        return (
            generation_config.keys() >= _EXPORT_GENERATION_KEYS
            and "transformers_version" not in generation_config
        )
    return _MODEL_CARD_MARKER in _read_model_card(name)


def _had_chat_template(name: str) -> bool:
    """Infers whether an export of version 0.1, which lists no tokenizer files, had a template.

    The model card names the template. Without a card, a template is detectable only if it ends a
    reply with a token other than the tokenizer's EOS, which is then the first "eos_token_id".
    """
    model_card = _read_model_card(name)
    if _MODEL_CARD_MARKER in model_card:
        return f"`{_CHAT_TEMPLATE_FILE}`".encode() in model_card
    generation_config = read_generation_config(name)
    eos_token_id = generation_config.get("eos_token_id")
    if eos_token_id is None or generation_config.get("decoder_start_token_id") is not None:
        return False
    eos_token = _read_json_object(name, "tokenizer_config.json").get("eos_token")
    return any(
        token["content"] == eos_token and token["id"] != np.ravel(eos_token_id)[0]
        for token in _read_json_object(name, "tokenizer.json").get("added_tokens", ())
    )


def _read_json_object(name: str, filename: str) -> dict[str, Any]:
    path = find_file(name, filename)
    return check_type(read_json(path), dict, str(path)) if path else {}


def _read_model_card(name: str) -> bytes:
    with contextlib.suppress(InputError):  # No model needs its card, so it may be uncached.
        if path := find_file(name, "README.md"):
            return read_bytes(path)
    return b""

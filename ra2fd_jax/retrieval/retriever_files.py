"""A retriever directory: retriever.json, knowledge.jsonl and any fine-tuned encoders."""

import dataclasses
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.data.knowledge_files import read_knowledge, write_knowledge
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.data.serialization import parse_snippets
from ra2fd_jax.errors import InputError
from ra2fd_jax.retrieval.retriever_config import ENCODER_ROLES, RetrieverConfig
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import get_field, read_json_lines, read_versioned_json
from ra2fd_jax.storage.record_schema import StoredField, parse_record, serialize_record

_MANIFEST_FILE = "retriever.json"
_KNOWLEDGE_FILE = "knowledge.jsonl"
_FORMAT_VERSION = 1
_SETTINGS_SCHEMA = (
    StoredField("method", "method", "a string"),
    # An encoder's key is omitted if the encoder is in the subdirectory of that name.
    StoredField("bi_encoder", "bi_encoder", "a string"),
    StoredField("cross_encoder", "cross_encoder", "a string"),
    StoredField("rerank", "rerank", "an integer"),
    StoredField("tokens", "tokens", "an integer"),
    StoredField("history_weight", "history_weight", "a number or null"),
    StoredField("bm25_weight", "bm25_weight", "a number"),
    StoredField("rerank_weight", "rerank_weight", "a number"),
    StoredField("utterances", "utterances", "an integer"),
    StoredField("calibrate", "calibrate", "a boolean"),
    StoredField("query_prompt", "query_prompt", "a string"),
    StoredField("document_prompt", "document_prompt", "a string"),
)


def is_retriever_directory(path: str) -> bool:
    return bool(path) and (Path(path).expanduser() / _MANIFEST_FILE).exists()


def write_retriever_directory(
    directory: Path,
    snippets: Sequence[Snippet],
    config: RetrieverConfig,
    copied_roles: Collection[str] = (),
) -> None:
    """The encoders of `copied_roles` are copied into `directory`, so that it is relocatable."""
    settings = serialize_record(config, _SETTINGS_SCHEMA)
    for role in copied_roles:
        shutil.copytree(settings.pop(role), directory / role)
    manifest = {"format": _FORMAT_VERSION, "settings": settings, "has_knowledge": bool(snippets)}
    write_json(directory / _MANIFEST_FILE, manifest)
    if snippets:
        write_knowledge(directory / _KNOWLEDGE_FILE, snippets)


def read_retriever_source(
    path: str, overrides: dict[str, Any]
) -> tuple[list[Snippet], RetrieverConfig]:
    """Reads a retriever directory or a knowledge file. An empty `path` gives no snippets.

    `overrides` are `RetrieverConfig` fields. An unknown or invalid one raises InputError.
    """
    expanded_path = Path(path).expanduser()
    if is_retriever_directory(path):
        return read_retriever_directory(expanded_path, overrides)
    snippets = read_knowledge(expanded_path, split_long_sections=True) if path else []
    return snippets, _apply_overrides(RetrieverConfig(), overrides)


def read_retriever_directory(
    directory: Path, overrides: dict[str, Any], require_knowledge: bool = False
) -> tuple[list[Snippet], RetrieverConfig]:
    """Reads a stored retriever, without the filtering that users' knowledge files get.

    Raises InputError if retriever.json does not match the schema, or if knowledge.jsonl is missing
    and either retriever.json records it or `require_knowledge` is set.
    """
    manifest_path, knowledge_path = directory / _MANIFEST_FILE, directory / _KNOWLEDGE_FILE
    manifest = read_versioned_json(manifest_path, _FORMAT_VERSION)
    config = _parse_config(manifest, manifest_path)
    rows = read_json_lines(knowledge_path) if knowledge_path.exists() else []
    # Version 0.1 did not record "has_knowledge".
    if not rows and (require_knowledge or manifest.get("has_knowledge")):
        raise InputError(
            f"{knowledge_path} is missing or empty, so this retriever has no knowledge base. "
            "Restore the file, or copy the complete directory again."
        )
    return parse_snippets(rows), _apply_overrides(config, overrides)


def _parse_config(manifest: dict[str, Any], manifest_path: Path) -> RetrieverConfig:
    location = f'{manifest_path}: "settings"'
    settings = get_field(manifest, "settings", dict, str(manifest_path))
    defaults: dict[str, Any] = {role: str(manifest_path.parent / role) for role in ENCODER_ROLES}
    defaults["calibrate"] = False  # Version 0.1 neither recorded it nor calibrated.
    fields = defaults | parse_record(settings, _SETTINGS_SCHEMA, location)
    try:
        return RetrieverConfig(**fields)
    except InputError as error:
        raise InputError(f"{location}: {error}") from error


def _apply_overrides(config: RetrieverConfig, overrides: dict[str, Any]) -> RetrieverConfig:
    field_names = [field.name for field in dataclasses.fields(config)]
    if unknown_names := sorted(overrides.keys() - field_names):
        raise InputError(
            f"A retriever has no setting {unknown_names[0]!r}. "
            f"Valid settings: {', '.join(field_names)}."
        )
    return dataclasses.replace(config, **overrides)

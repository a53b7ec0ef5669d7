"""Content-based identifiers of a task's inputs, so that data and models can move.

run.json stores these strings, so their text is a stored format.
"""

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.config import EXECUTION_ONLY
from ra2fd_jax.config.validation import Section
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.data.serialization import serialize_snippet
from ra2fd_jax.storage.files import compute_file_digest

_DIGEST_LENGTH = 16
_MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".msgpack", ".model", ".txt", ".jinja")
# An enabled switch is recorded as the config section of the same name.
_SWITCH_KEYS = ("cat", "lora")
# Runs from before these keys existed must stay current.
_KEYS_RECORDED_IF_SET = ("loss_terms",)


def fingerprint_sections(**sections: Section) -> dict[str, Any]:
    """Returns the values in config `sections` that affect a result, by dotted config key."""
    return {
        f"{section_name}.{key}": value
        for section_name, section in sections.items()
        for key, value in section.to_dict().items()
        if key not in EXECUTION_ONLY + _SWITCH_KEYS and (value or key not in _KEYS_RECORDED_IF_SET)
    }


def fingerprint_turns(turns: Sequence[Turn]) -> str:
    """Covers each turn's history, knowledge, response and passage annotations."""
    digest = hashlib.sha256()
    for turn in turns:
        digest.update(json.dumps([turn.history, turn.knowledge, turn.response]).encode())
        if passage := turn.passage:
            annotations = [passage.title, passage.spans, turn.grounding, turn.act]
            digest.update(json.dumps(annotations).encode())
    return f"{len(turns)} turns ({digest.hexdigest()[:_DIGEST_LENGTH]})"


def fingerprint_snippets(snippets: Sequence[Snippet]) -> str:
    """Covers every serialized field of `snippets`."""
    digest = hashlib.sha256(json.dumps([*map(serialize_snippet, snippets)]).encode())
    return f"{len(snippets)} snippets ({digest.hexdigest()[:_DIGEST_LENGTH]})"


def fingerprint_citations(turns: Sequence[Turn]) -> str:
    """Covers each turn's subject, cited snippets and retrieval choices."""
    digest = hashlib.sha256()
    for turn in turns:
        groups = [[*map(serialize_snippet, group)] for group in (turn.cited, turn.choices)]
        digest.update(json.dumps([turn.subject, groups]).encode())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def fingerprint_value(value: Any) -> str:
    """Covers a JSON `value`, whose text run.json must not hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def fingerprint_model(name: str) -> str:
    """Identifies a Hub model by its name, and a local directory by its files' content."""
    directory = Path(os.path.expanduser(name))  # noqa: PTH111 (it may be a Hub name)
    if not directory.is_dir():
        return name
    paths = sorted(path for path in directory.iterdir() if path.suffix in _MODEL_FILE_SUFFIXES)
    return f"a folder ({_hash_files(tuple((path, path.stat().st_mtime_ns) for path in paths))})"


@functools.cache
def _hash_files(paths_and_mtimes: tuple[tuple[Path, int], ...]) -> str:
    """The modification times only invalidate the cache."""
    file_digests = "".join(compute_file_digest(path) for path, _ in paths_and_mtimes)
    return hashlib.sha256(file_digests.encode()).hexdigest()[:_DIGEST_LENGTH]

"""Atomic writes, output path validation, file digests and cache paths."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ra2fd_jax.errors import InputError

_SCRATCH_SUFFIX = ".draft"


def get_cache_directory() -> Path:
    """Returns `$XDG_CACHE_HOME/ra2fd-jax`, by default under `~/.cache`. It may not exist."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ra2fd-jax"


def make_cache_path(namespace: str, *key_parts: Any) -> Path:
    """Returns the path of a cache entry.

    The JSON-serializable `key_parts` must cover every input of the result: entries never expire.
    """
    key = hashlib.sha256(json.dumps(key_parts).encode()).hexdigest()[:24]
    return get_cache_directory() / namespace / key


def compute_file_digest(path: Path) -> str:
    """Returns the first 16 hexadecimal digits of the file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def validate_output_path(path: Path, overwrite: bool, is_file: bool = False) -> None:
    """Raises InputError if `path` is not writable, or exists and `overwrite` is False.

    With `is_file`, an existing directory is rejected even with `overwrite`.
    """
    if is_file and path.is_dir():
        raise InputError(f"{path} is a directory, not a file.")
    ancestor = next(parent for parent in path.absolute().parents if parent.exists())
    if not ancestor.is_dir():
        raise InputError(f"{path} cannot be written: {ancestor} is not a directory.")
    if not os.access(ancestor, os.W_OK):
        raise InputError(f"{path} cannot be written: {ancestor} is not writable.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another path, or pass --overwrite.")


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path for a file or directory, which replaces `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _create_scratch_directory(path) as scratch_directory:
        temporary_path = scratch_directory / "new"
        yield temporary_path
        if temporary_path.is_dir() and path.is_dir():
            path.rename(scratch_directory / "old")
        temporary_path.replace(path)


def remove_atomically(path: Path) -> None:
    """Deletes a file or directory, if it exists. A killed process leaves no part at `path`."""
    if path.exists():
        with _create_scratch_directory(path) as scratch_directory:
            path.rename(scratch_directory / "old")


@contextlib.contextmanager
def _create_scratch_directory(path: Path) -> Iterator[Path]:
    directory = Path(tempfile.mkdtemp(_SCRATCH_SUFFIX, f".{path.name}.", dir=path.parent))
    try:
        yield directory
    finally:
        shutil.rmtree(directory)


def is_scratch_directory(path: Path) -> bool:
    """Whether the name and entries of `path` are those of an atomic write or removal."""
    has_scratch_name = re.fullmatch(rf"\..+\.\w{{8}}{re.escape(_SCRATCH_SUFFIX)}", path.name)
    return bool(has_scratch_name) and {entry.name for entry in path.glob("*")} <= {"new", "old"}


def remove_scratch_directories(root: Path) -> None:
    """Deletes the scratch directories that killed processes left anywhere under `root`."""
    for directory in list(filter(is_scratch_directory, root.glob(f"**/.*{_SCRATCH_SUFFIX}/"))):
        shutil.rmtree(directory, ignore_errors=True)


def write_json(path: Path, value: Any) -> None:
    """Atomically writes `value` as indented UTF-8 JSON."""
    with write_atomically(path) as temporary_path:
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        temporary_path.write_text(text, encoding="utf-8")


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    """Atomically writes `rows` as UTF-8 JSON Lines."""
    with write_atomically(path) as temporary_path:
        dump_json_lines(temporary_path, rows)


def dump_json_lines(path: Path, rows: Iterable[Any]) -> None:
    """Like `write_json_lines` but not atomic, for a path that `write_atomically` yielded."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)

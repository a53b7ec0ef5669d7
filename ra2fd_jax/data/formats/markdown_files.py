"""Reads Markdown and text files, with their YAML or TOML front matter."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ra2fd_jax.data.formats.markdown_outline import QUESTION_PREFIX
from ra2fd_jax.data.skipped_records import SkippedRecord, summarize_skipped_records
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.text_files import read_text

DOCUMENT_SUFFIXES = (".md", ".markdown", ".txt")
_FRONT_MATTER = re.compile(
    r"(?P<fence>---|\+\+\+) *\n(?!\n)(?P<body>.*?)\n(?P=fence) *$", re.DOTALL | re.MULTILINE
)
_KEY_VALUE_LINE = re.compile(r"^[\w-]+ *[:=]", re.MULTILINE)


class Document(NamedTuple):
    """A file's content. Blank lines replace the front matter in `text`, to keep line numbers."""

    path: Path
    front_matter: dict[str, Any]
    text: str


def read_documents(path: Path) -> tuple[list[Document], list[str]]:
    """Reads one file, or a directory recursively. Also returns notes on the skipped files.

    Raises InputError if a file is unreadable or has invalid front matter.
    """
    entries = list(_walk_directory(path)) if path.is_dir() else [path]
    documents = [_read_document(entry) for entry in entries if isinstance(entry, Path)]
    skipped = [entry for entry in entries if isinstance(entry, SkippedRecord)]
    return documents, summarize_skipped_records("knowledge files", skipped)


def _walk_directory(directory: Path) -> Iterator[Path | SkippedRecord]:
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"{directory} cannot be read: {error.strerror}.") from error
    for path in paths:
        if path.name.startswith((".", "~$")):
            yield SkippedRecord("being hidden", str(path))
        elif path.is_dir() and not path.is_symlink():
            yield from _walk_directory(path)
        elif path.is_file() and path.suffix.lower() in DOCUMENT_SUFFIXES:
            yield path
        else:
            yield SkippedRecord("not being Markdown or text", str(path))


def _read_document(path: Path) -> Document:
    text = read_text(path)
    match = _FRONT_MATTER.match(text)
    if not match or not _KEY_VALUE_LINE.search(body := match["body"]):
        return Document(path, {}, text)
    if QUESTION_PREFIX.search(body):  # An FAQ entry between two horizontal rules.
        return Document(path, {}, text)
    import yaml

    try:
        # BaseLoader keeps every scalar as a string, so that 007 does not become 7.
        is_yaml = match["fence"] == "---"
        front_matter = yaml.load(body, yaml.BaseLoader) if is_yaml else tomllib.loads(body)
    except (yaml.YAMLError, tomllib.TOMLDecodeError) as error:
        cause = getattr(error, "problem", error)
        raise InputError(f"{path}, line 1: the front matter is not valid ({cause}).") from error
    return Document(path, front_matter, "\n" * match[0].count("\n") + text[match.end() :])

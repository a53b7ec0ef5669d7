"""Reads users' files as bytes or text, with a size limit and encoding detection."""

import codecs
import logging
from pathlib import Path

from ra2fd_jax.errors import InputError

_log = logging.getLogger(__name__)

# Files are parsed in memory. The largest release, Wizard of Wikipedia's train.json, is near 1 GB.
MAX_BYTES = 2 * 1024**3
_ENCODINGS_WITHOUT_BOM = ["utf-8", "windows-1252"]


def read_bytes(path: Path, max_bytes: int = MAX_BYTES) -> bytes:
    """Raises InputError if `path` is not a readable file of at most `max_bytes`."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a directory, not a file.")
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is over the limit of {max_bytes // 1024**2:,} MiB per file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Decodes by the byte-order mark (BOM), else as UTF-8, else as Windows-1252.

    Line endings are converted to "\\n".

    Raises:
        InputError: The file is unreadable, exceeds `max_bytes`, has another encoding, or
            contains a NUL character.
    """
    from bs4.dammit import UnicodeDammit

    content = read_bytes(path, max_bytes)
    if content in (b"", codecs.BOM_UTF8):  # UnicodeDammit treats empty text as a failure.
        return ""
    decoded = UnicodeDammit(content, user_encodings=_ENCODINGS_WITHOUT_BOM)
    text, bom_encoding = decoded.unicode_markup, decoded.detector.sniffed_encoding
    accepted_encodings = [bom_encoding] if bom_encoding else _ENCODINGS_WITHOUT_BOM
    # If those encodings fail, UnicodeDammit guesses another, which is rejected.
    if (
        decoded.original_encoding not in accepted_encodings
        or decoded.contains_replacement_characters
        or text is None
    ):
        raise InputError(
            f"{path} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. "
            "Save the file as UTF-8."
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\n\ufeff", "\n")  # Concatenated files each keep their BOM.
    if (nul_index := text.find("\0")) >= 0:
        line_number = text.count("\n", 0, nul_index) + 1
        raise InputError(
            f"{path}, line {line_number}: there is a NUL character, as in a binary file or in "
            "UTF-16 with no byte-order mark. Remove it, or save the file as UTF-8."
        )
    if decoded.original_encoding == "windows-1252":
        _log.warning("%s is not UTF-8, so it is read as Windows-1252 (Western European).", path)
    return text

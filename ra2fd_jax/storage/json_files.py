"""Reads and validates JSON and JSON Lines. Every InputError names the location and the cause.

A `source_location` is text for error messages, such as "turns.jsonl, line 7".
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.text_files import read_text

_Decoder = Callable[[str], Any]

# Escaped backslashes and complete surrogate pairs are matched only to skip them.
_SURROGATE_ESCAPE = re.compile(
    r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<lone>ud[89a-f]..))", re.IGNORECASE
)
# NaN becomes None, because Python exports an empty cell as NaN.
_VERBATIM_DECODER = json.JSONDecoder(parse_float=str, parse_constant=lambda name: None)
_TYPE_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    int: "an integer",
    float: "a decimal number",
    type(None): "null",
}


def read_json(path: Path) -> Any:
    """Returns the file's single JSON value."""
    return _parse_json(read_text(path), path)


def read_versioned_json(path: Path, version: int) -> dict[str, Any]:
    """Reads an object that this package wrote. Raises InputError unless "format" is `version`."""
    stored = read_json(path)
    stored_version = stored.get("format") if isinstance(stored, dict) else None
    if stored_version is None:
        raise InputError(f'{path} is not in format {version}: it has no "format" key.')
    if stored_version != version:
        raise InputError(
            f'{path} is not in format {version}: its "format" is {stored_version!r:.40}. '
            "A newer ra2fd-jax may have written it."
        )
    return stored


def read_json_lines(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Returns (source_location, object) for each non-blank line."""
    rows = _parse_lines(read_text(path), path)
    return [(location, check_type(row, dict, location)) for location, row in rows]


def read_json_or_lines(path: Path) -> Any:
    """Returns the file's single value, or else an iterator of (source_location, value) by line.

    The content decides, not the suffix. Values are decoded by `decode_json_verbatim`.
    """
    text = read_text(path)
    try:
        return _parse_json(text, path, decode=decode_json_verbatim)
    except InputError as error:
        if not _may_be_json_lines(path, error.__cause__):
            raise
    return _parse_lines(text, path, decode_json_verbatim)


def decode_json_verbatim(text: str) -> Any:
    """Decodes decimals as strings, so that 1.50 keeps its digits. Raises ValueError if invalid."""
    return _VERBATIM_DECODER.decode(text)


def check_type[T](value: Any, expected_type: type[T], source_location: str) -> T:
    """Returns `value`. Raises InputError unless its type is exactly `expected_type`."""
    if type(value) is not expected_type:  # isinstance() would accept a bool as an int.
        actual = _TYPE_NAMES.get(type(value), type(value).__name__)
        raise InputError(f"{source_location} must be {_TYPE_NAMES[expected_type]}, not {actual}.")
    return value


def enumerate_with_locations(items: Any, noun: str, source_location: str) -> list[tuple[str, Any]]:
    """Pairs each item of a list with its location, such as "train.json, dialogue 3"."""
    return [
        (f"{source_location}, {noun} {number}", item)
        for number, item in enumerate(check_type(items, list, source_location), 1)
    ]


def get_field[T](row: Any, name: str, expected_type: type[T], source_location: str) -> T:
    """Returns `row[name]`. Raises InputError if it is missing or not of `expected_type`."""
    if name not in check_type(row, dict, source_location):
        raise InputError(f'{source_location}: "{name}" is missing.')
    return check_type(row[name], expected_type, f'{source_location}: "{name}"')


def get_text_field(row: Any, name: str, source_location: str, *, required: bool) -> str:
    """Returns stripped text. If `required`, it must not be blank; if not, null or absent is ""."""
    if not required and check_type(row, dict, source_location).get(name) is None:
        return ""
    text = get_field(row, name, str, source_location).strip()
    if required and not text:
        raise InputError(f'{source_location}: "{name}" is blank.')
    return text


def get_string_list_field(row: Any, name: str, source_location: str) -> tuple[str, ...]:
    """Returns the stripped strings of the list `row[name]`."""
    items = get_field(row, name, list, source_location)
    entries = enumerate_with_locations(items, "entry", f'{source_location}: "{name}"')
    return tuple(check_type(entry, str, location).strip() for location, entry in entries)


def _parse_lines(text: str, path: Path, decode: _Decoder = json.loads) -> Iterator[tuple[str, Any]]:
    # splitlines() would also split at U+2028 and other characters that JSON strings may contain.
    return (
        (f"{path}, line {line_number}", _parse_json(line, path, line_number, decode))
        for line_number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    )


def _may_be_json_lines(path: Path, error: BaseException | None) -> bool:
    # An error in the first value is the same in both formats, so the suffix selects the message.
    return isinstance(error, json.JSONDecodeError) and (
        error.msg == "Extra data" or not error.doc.strip() or path.suffix == ".jsonl"
    )


def _parse_json(
    text: str, path: Path, line_number: int | None = None, decode: _Decoder = json.loads
) -> Any:
    """`line_number` is None if `text` is the entire file."""
    source_location = f"{path}, line {line_number}" if line_number else path
    try:
        value = decode(text)
        # json accepts lone surrogates, which would fail much later, in a tokenizer or a write.
        for escape in _SURROGATE_ESCAPE.finditer(text):
            if escape["lone"]:
                cause = f"{escape[0]} is a lone surrogate, half of a character"
                raise json.JSONDecodeError(cause, text, escape.start())
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        advice = " Each line must contain one complete object." if line_number else ""
        raise InputError(
            f"{path}, line {line_number or error.lineno}, column {error.colno}: "
            f"not valid JSON ({cause}).{advice}"
        ) from error
    except RecursionError as error:
        raise InputError(f"{source_location}: the JSON is nested too deeply.") from error
    except ValueError as error:
        raise InputError(f"{source_location}: a number has too many digits.") from error
    return value

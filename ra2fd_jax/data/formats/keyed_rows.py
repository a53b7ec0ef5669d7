"""Rows of named fields in a user's JSON or Parquet, whatever their keys' case or values' types."""

import datetime
import decimal
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.data.tables import plain_name, quoted
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import check_type, enumerate_with_locations

Rows = Iterable[tuple[str, Any]]  # Each with its place.
_WORD_BREAK = re.compile(r"(?<=\w)[ _-](?=\w)")  # Not a leading one: "_id" is MongoDB's own.


class FieldMapper:
    """Gives a row's fields under our names. `renamed` has the user's name for some of ours."""

    def __init__(self, names: Sequence[str], renamed: Mapping[str, str] | None = None) -> None:
        theirs = {ours: _plain_key(name) for ours, name in (renamed or {}).items()}
        plain = {name: _plain_key(name) for name in names}
        self._wanted = {n: key for n, key in plain.items() if key not in theirs.values()} | theirs
        self._layouts: dict[tuple[str, ...], dict[str, str]] = {}

    def extract_fields(self, row: Any, place: str) -> dict[str, Any]:
        keys = tuple(check_type(row, dict, place))
        if keys not in self._layouts:
            self._layouts[keys] = self._layout(keys, place)
        return {name: row[key] for name, key in self._layouts[keys].items()}

    def has_found(self, name: str) -> bool:
        return any(name in layout for layout in self._layouts.values())

    def keys_seen(self) -> str:
        return quoted(list(dict.fromkeys(key for keys in self._layouts for key in keys))[:20])

    def _layout(self, keys: tuple[str, ...], place: str) -> dict[str, str]:
        layout = {}
        for name, wanted in self._wanted.items():
            alike = [key for key in keys if _plain_key(key) == wanted]
            if len(alike) > 1:
                raise InputError(f"{place} has the keys {quoted(alike)}. Keep one.")
            if alike:
                layout[name] = alike[0]
        return layout


def rows_in(content: Any, path: Path, columns: FieldMapper, marks: Sequence[str]) -> Rows:
    """`content` is from `read_json_or_lines`. An object with any of `marks` is itself a row."""

    def is_row(value: Any) -> bool:
        return type(value) is dict and not columns.extract_fields(
            value, str(path)
        ).keys().isdisjoint(marks)

    if isinstance(content, Iterator):
        return content
    if isinstance(content, list):
        return enumerate_with_locations(content, "entry", str(path))
    if is_row(check_type(content, dict, str(path))):
        if all(type(held) is dict for held in content.values()):  # As pandas saves by default.
            return enumerate_with_locations(_from_columns(content), "entry", str(path))
        return [(str(path), content)]
    lists = [key for key, held in content.items() if type(held) is list and any(map(is_row, held))]
    if len(lists) > 1:
        raise InputError(f"{path} holds several lists of rows: {quoted(lists)}. Keep one.")
    if not lists:
        return [(str(path), content)]  # Its reader says what it lacks.
    return enumerate_with_locations(content[lists[0]], "entry", f'{path}, "{lists[0]}"')


def as_text(value: Any, name: str, place: str) -> str:
    """What a table's cell with this value would show, stripped."""
    match value:
        case str():
            return value.replace("\r\n", "\n").replace("\r", "\n").strip()
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return ""
        case float():  # A column of whole numbers becomes one of floats once it has a blank.
            return str(value).removesuffix(".0")
        case int() | decimal.Decimal() | datetime.date() | datetime.time():
            return str(value).removesuffix(" 00:00:00")
    return check_type(value, str, f'{place}: "{name}"')


def _from_columns(columns: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    labels = dict.fromkeys(label for cells in columns.values() for label in cells)
    return [{name: cells.get(label) for name, cells in columns.items()} for label in labels]


def _plain_key(key: str) -> str:
    """The same for "knowledge_id", "Knowledge ID" and "knowledgeId"."""
    return _WORD_BREAK.sub("", plain_name(key))

"""Explicit mappings between the keys of a stored JSON object and the fields of a record."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import check_type

JsonType = Literal[
    "a string", "a boolean", "an integer", "a number", "a number or null", "a list of strings"
]
_PYTHON_TYPES: dict[JsonType, tuple[type, ...]] = {
    "a string": (str,),
    "a boolean": (bool,),
    "an integer": (int,),
    "a number": (int, float),
    "a number or null": (int, float, type(None)),
    "a list of strings": (list,),
}


class StoredField(NamedTuple):
    """One key of a file format. If a file omits an optional key, the record's default applies."""

    key: str
    attribute: str
    json_type: JsonType
    required: bool = False


def serialize_record(record: object, schema: Sequence[StoredField]) -> dict[str, Any]:
    """Returns the JSON object for `record`, with its keys in the order of `schema`."""
    return {field.key: getattr(record, field.attribute) for field in schema}


def parse_record(stored: Any, schema: Sequence[StoredField], location: str) -> dict[str, Any]:
    """Returns the values of the JSON object `stored` by attribute name. Lists become tuples.

    Raises InputError, prefixed with `location`, for an unknown, missing or mistyped key.
    """
    keys = [field.key for field in schema]
    if unknown_keys := sorted(check_type(stored, dict, location).keys() - keys):
        raise InputError(
            f'{location}: "{unknown_keys[0]}" is not a valid key. Valid keys: {", ".join(keys)}.'
        )
    values = {}
    for field in schema:
        if field.key in stored:
            values[field.attribute] = _parse_value(stored[field.key], field, location)
        elif field.required:
            raise InputError(f'{location}: "{field.key}" is missing.')
    return values


def _parse_value(value: Any, field: StoredField, location: str) -> Any:
    # Not isinstance(), for which a bool is an int.
    is_valid = type(value) in _PYTHON_TYPES[field.json_type]
    if is_valid and isinstance(value, list):
        is_valid, value = all(isinstance(item, str) for item in value), tuple(value)
    if not is_valid:
        raise InputError(
            f'{location}: "{field.key}" must be {field.json_type}, not {json.dumps(value):.60}.'
        )
    return value

"""Decodes Arrow's JSON type, in which the `datasets` library stores its Json features."""

from typing import Any

from ra2fd_jax.storage.json_files import decode_json_verbatim


def convert_to_rows(table: Any) -> list[dict[str, Any]]:
    """Returns the rows of an Arrow table or record batch, with JSON values decoded at any depth."""
    rows = table.to_pylist()
    for column in table.schema:
        if _contains_json(column.type):
            for row in rows:
                row[column.name] = _decode_value(row[column.name], column.type)
    return rows


def _contains_json(arrow_type: Any) -> bool:
    children = (arrow_type.field(index).type for index in range(arrow_type.num_fields))
    return _is_json(arrow_type) or any(map(_contains_json, children))


def _is_json(arrow_type: Any) -> bool:
    return getattr(arrow_type, "extension_name", "") == "arrow.json"


def _decode_value(value: Any, arrow_type: Any) -> Any:
    if isinstance(value, list):
        return [_decode_value(item, arrow_type.field(0).type) for item in value]
    if isinstance(value, dict):
        return {key: _decode_value(item, arrow_type.field(key).type) for key, item in value.items()}
    if value is None or not _is_json(arrow_type):
        return value
    try:
        return decode_json_verbatim(value)
    except ValueError:  # The library stores a text such as 007 without quotes.
        return value

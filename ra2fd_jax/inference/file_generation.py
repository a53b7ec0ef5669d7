"""Batch inference over a JSON Lines file of turns."""

import logging
from pathlib import Path
from typing import Any

from ra2fd_jax.data.formats.prediction_files import add_prediction_to_row
from ra2fd_jax.data.records import Turn
from ra2fd_jax.data.serialization import parse_turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.responder import describe_unread_spans
from ra2fd_jax.inference.responder_loader import ResponderLoader
from ra2fd_jax.storage.files import dump_json_lines, validate_output_path, write_atomically
from ra2fd_jax.storage.json_files import read_json_lines

_log = logging.getLogger(__name__)


def generate_file(
    model: str,
    input_path: Path,
    output_path: Path,
    overwrite: bool,
    dtype: str,
    fsdp: int = 0,
    tensor: int = 0,
    knowledge: str = "",
    retriever: str = "",
    fallback: bool = True,
    **options: Any,
) -> int:
    """Copies the rows of `input_path` to `output_path` with predictions. Returns the row count.

    `knowledge` enables retrieval from a knowledge base; a `retriever` method alone ranks each
    row's "choices". See `ResponderLoader` for the model arguments and `Responder` for `options`.
    """
    validate_output_path(output_path, overwrite, is_file=True)
    if not (located_rows := read_json_lines(input_path)):
        raise InputError(f"{input_path} has no turns.")
    loader = ResponderLoader(model, dtype, fsdp, tensor, knowledge, retriever, fallback)
    turns = _parse_turns(located_rows, loader)
    # Entered before the weights are loaded, so that an unwritable path fails immediately.
    with write_atomically(output_path) as temporary_path:
        predictions = loader.load_responder().predict_turns(turns, progress="generate", **options)
        output_rows = (
            add_prediction_to_row(row, prediction)
            for (_, row), prediction in zip(located_rows, predictions, strict=True)
        )
        dump_json_lines(temporary_path, output_rows)
    if warning := describe_unread_spans(turns, predictions):
        _log.warning("%s", warning)
    return len(located_rows)


def _parse_turns(
    located_rows: list[tuple[str, dict[str, Any]]], loader: ResponderLoader
) -> list[Turn]:
    """Parses only the keys that the model uses, so that the others may hold any value."""
    export = loader.export
    required_keys = export.model_spec.prompt.input_fields if export.model_spec else ("history",)
    used_keys = (*required_keys, "knowledge") if export.uses_knowledge else required_keys
    if loader.uses_retrieval:
        required_keys, used_keys = ("history",), ("history", "choices")
    return [
        parse_turn({key: row[key] for key in used_keys if key in row}, location, required_keys)
        for location, row in located_rows
    ]

"""Stores an `EntrySelector` in a directory, which holds the whole FAQ as text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.numpy

from ra2fd_jax.data.knowledge_files import write_knowledge
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.data.serialization import parse_snippets
from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.weight_files import write_safetensors
from ra2fd_jax.retrieval.calibration import Calibration
from ra2fd_jax.selection.entries import FaqEntry
from ra2fd_jax.selection.entry_index import EntryIndex
from ra2fd_jax.selection.question_encoder import QuestionEncoder
from ra2fd_jax.selection.selector import EntrySelector
from ra2fd_jax.storage.files import write_json, write_json_lines
from ra2fd_jax.storage.json_files import read_json_lines, read_versioned_json
from ra2fd_jax.storage.record_schema import StoredField, parse_record

_FORMAT_VERSION = 1
_SETTINGS_FILE = "selector.json"
_KNOWLEDGE_FILE = "knowledge.jsonl"
_ENTRIES_FILE = "entries.jsonl"
_INDEX_FILE = "index.safetensors"
_ENCODER_DIRECTORY = "encoder"
_SETTINGS_SCHEMA = (
    StoredField("format", "format", "an integer", required=True),
    StoredField("threshold", "threshold", "a number", required=True),
    StoredField("density", "density", "a number", required=True),
    StoredField("scale", "scale", "a number", required=True),
    StoredField("offset", "offset", "a number", required=True),
    StoredField("out_of_scope", "out_of_scope", "a list of strings", required=True),
)
_ENTRY_SCHEMA = (
    StoredField("ids", "ids", "a list of strings", required=True),
    StoredField("questions", "questions", "a list of strings", required=True),
    StoredField("answer", "answer", "a string", required=True),
)
# From a tensor's stored name to its field in `EntryIndex`.
_INDEX_FIELDS = {
    "questions": "question_vectors",
    "question_offsets": "question_offsets",
    "tokens": "token_vectors",
    "token_offsets": "token_offsets",
    "answers": "answer_vectors",
    "out_of_scope": "out_of_scope_vectors",
}


def save_selector(selector: EntrySelector, directory: Path) -> None:
    """Writes `selector` into `directory`. Its snippets must have distinct ids."""
    index, entries = selector.index, selector.entries
    selector.encoder.save(directory / _ENCODER_DIRECTORY)
    write_knowledge(directory / _KNOWLEDGE_FILE, [s for entry in entries for s in entry.snippets])
    write_json_lines(directory / _ENTRIES_FILE, map(_serialize_entry, entries))
    tensors = {name: getattr(index, field) for name, field in _INDEX_FIELDS.items()}
    write_safetensors(tensors, directory / _INDEX_FILE)
    settings = {
        "format": _FORMAT_VERSION,
        "threshold": selector.threshold,
        "density": index.density,
        "scale": index.scale.scale,
        "offset": index.scale.offset,
        "out_of_scope": selector.out_of_scope_questions,
    }
    write_json(directory / _SETTINGS_FILE, settings)


def load_selector(directory: Path, dtype: str = "auto") -> EntrySelector:
    """Reads what `save_selector` wrote. Raises InputError for a missing or damaged file."""
    for name in _SETTINGS_FILE, _KNOWLEDGE_FILE, _ENTRIES_FILE, _INDEX_FILE, _ENCODER_DIRECTORY:
        if not (directory / name).exists():
            raise InputError(f"{directory / name} is missing. Copy the complete export again.")
    settings_path, index_path = directory / _SETTINGS_FILE, directory / _INDEX_FILE
    stored_settings = read_versioned_json(settings_path, _FORMAT_VERSION)
    settings = parse_record(stored_settings, _SETTINGS_SCHEMA, str(settings_path))
    entries = _read_entries(directory / _ENTRIES_FILE, read_selector_snippets(directory))
    try:
        tensors = safetensors.numpy.load_file(index_path)
        arrays = {field: tensors[name] for name, field in _INDEX_FIELDS.items()}
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(f"{index_path} is damaged: {error}") from error
    scale = Calibration(settings["scale"], settings["offset"])
    index = EntryIndex(**arrays, scale=scale, density=settings["density"])
    question_counts = index.question_offsets[1:] - index.question_offsets[:-1]
    if question_counts.tolist() != [len(entry.search_questions) for entry in entries]:
        raise InputError(
            f"{directory / _ENTRIES_FILE} does not match {index_path}. To change the FAQ, use "
            "`ra2fd update`."
        )
    encoder = QuestionEncoder.load(str(directory / _ENCODER_DIRECTORY), dtype)
    return EntrySelector(entries, encoder, index, settings["threshold"], settings["out_of_scope"])


def read_selector_snippets(directory: Path) -> list[Snippet]:
    """Returns the FAQ rows of the selector in `directory`, ordered by entry."""
    return parse_snippets(read_json_lines(directory / _KNOWLEDGE_FILE))


def _serialize_entry(entry: FaqEntry) -> dict[str, Any]:
    ids = [snippet.id for snippet in entry.snippets]
    return {"ids": ids, "questions": entry.search_questions, "answer": entry.search_answer}


def _read_entries(path: Path, snippets: Sequence[Snippet]) -> list[FaqEntry]:
    snippets_by_id, entries = {snippet.id: snippet for snippet in snippets}, []
    for location, row in read_json_lines(path):
        values = parse_record(row, _ENTRY_SCHEMA, location)
        if missing_ids := [key for key in values["ids"] if key not in snippets_by_id]:
            raise InputError(f"{location}: {_KNOWLEDGE_FILE} has no id {missing_ids[0]!r}.")
        entry_snippets = tuple(snippets_by_id[key] for key in values["ids"])
        entries.append(FaqEntry(entry_snippets, values["questions"], values["answer"]))
    return entries

"""The jsonl data set: one JSON Lines file of turns per split, and an optional knowledge file."""

from pathlib import Path
from typing import Any

from ra2fd_jax.data.citations import CitationIndex, get_snippet_by_id, resolve_citations
from ra2fd_jax.data.custom.entry_annotations import AnnotationReader
from ra2fd_jax.data.custom.faq_rows import validate_answer_lengths
from ra2fd_jax.data.custom.public_entries import (
    CITES_EXCLUDED_CAUSE,
    PublicKnowledge,
    select_public_entries,
)
from ra2fd_jax.data.custom.visibility import (
    ENTRY_VISIBILITY_FIELDS,
    MESSAGE_VISIBILITY_FIELDS,
    PRIVATE_NOTE_CAUSE,
    find_exclusion_causes,
    is_private_note,
)
from ra2fd_jax.data.formats.html_comments import remove_comments
from ra2fd_jax.data.formats.keyed_rows import FieldMapper
from ra2fd_jax.data.reader_versions import READER_VERSION, is_legacy_reader, reads_whole_entries
from ra2fd_jax.data.records import Corpus, Passage, Snippet, Turn
from ra2fd_jax.data.serialization import (
    get_id_field,
    omit_annotations,
    parse_snippets,
    parse_turn,
    serialize_passage,
)
from ra2fd_jax.data.skipped_records import SPLITS, SkippedRecord, summarize_skipped_records
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import read_json_lines

KNOWLEDGE_FILE = "knowledge.jsonl"
NO_KNOWLEDGE_FILE_NOTE = (
    f"There is no {KNOWLEDGE_FILE}, so the knowledge base is the distinct {{}} of the train, "
    "validation and test turns. It therefore contains only gold knowledge."
)

_LocatedRows = list[tuple[str, dict[str, Any]]]  # (source location, row) pairs.


def read_jsonl_directory(
    directory: Path, *, passages: bool = False, reader_version: int = READER_VERSION
) -> Corpus:
    """Reads train.jsonl, validation.jsonl, test.jsonl and any knowledge.jsonl in `directory`."""
    is_legacy = is_legacy_reader(reader_version)
    knowledge = _read_knowledge_file(directory / KNOWLEDGE_FILE, reader_version)
    file_snippets, notes = knowledge.snippets, list(knowledge.notes)
    snippets_by_id = {snippet.id: snippet for snippet in file_snippets}
    splits = []
    for split in SPLITS:
        rows = read_json_lines(directory / f"{split}.jsonl")
        if not is_legacy:
            rows, skipped = _select_public_rows(rows, knowledge)
            notes += summarize_skipped_records(f"{split} turns", skipped)
        splits.append([_parse_row(row, loc, snippets_by_id, passages) for loc, row in rows])
    turns = [turn for pairs in splits for turn, _ in pairs]
    knowledge_base = file_snippets or _collect_distinct_knowledge(turns)
    citation_index = CitationIndex(knowledge_base)
    train, validation, test = (
        [resolve_citations(turn, snippet, citation_index) for turn, snippet in pairs]
        for pairs in splits
    )
    note = NO_KNOWLEDGE_FILE_NOTE.format("passages" if passages else "knowledge texts")
    return Corpus(
        train,
        validation,
        test,
        snippets=[snippet for snippet in file_snippets if snippet.question],
        notes=tuple(notes),
        knowledge_base=knowledge_base,
        retrieval_notes=() if file_snippets or all(turn.choices for turn in turns) else (note,),
    )


def _read_knowledge_file(path: Path, reader_version: int) -> PublicKnowledge:
    if not path.exists():
        return PublicKnowledge([], [])
    if not (rows := read_json_lines(path)):
        raise InputError(f"{path} is empty. Add FAQ entries, or delete it to train without them.")
    annotation_reader = AnnotationReader()
    if reads_whole_entries(reader_version):
        rows = [(loc, _normalize_annotations(row, loc, annotation_reader)) for loc, row in rows]
    else:
        rows = [(location, omit_annotations(row)) for location, row in rows]
    if is_legacy_reader(reader_version):
        return PublicKnowledge(parse_snippets(rows, require_questions=True), [])
    mapper = FieldMapper(ENTRY_VISIBILITY_FIELDS)
    markers = [(location, mapper.extract_fields(row, location)) for location, row in rows]
    causes, notes = find_exclusion_causes(markers)
    knowledge = select_public_entries(rows, causes, require_questions=True)
    if not knowledge.snippets:
        raise InputError(" ".join([f"{path} has no public entry.", *knowledge.notes]))
    if reads_whole_entries(reader_version):
        validate_answer_lengths(knowledge.snippets)
    return knowledge._replace(notes=notes + knowledge.notes + annotation_reader.make_notes())


def _normalize_annotations(
    row: dict[str, Any], location: str, reader: AnnotationReader
) -> dict[str, Any]:
    question, annotations = reader.read_row(row, row.get("question"), location)
    return row | annotations.to_row() | ({"question": question} if question else {})


def _select_public_rows(
    rows: _LocatedRows, knowledge: PublicKnowledge
) -> tuple[_LocatedRows, list[SkippedRecord]]:
    """Also removes comments from "knowledge", so that it still equals its entry's answer."""
    mapper = FieldMapper(MESSAGE_VISIBILITY_FIELDS)
    public_rows, skipped = [], []
    for location, row in rows:
        answer = ""
        if isinstance(row.get("knowledge"), str):
            answer = remove_comments(row["knowledge"], location)[0].strip()
            row = row | {"knowledge": answer}
        if is_private_note(mapper.extract_fields(row, location), location):
            skipped.append(SkippedRecord(PRIVATE_NOTE_CAUSE, location))
        elif knowledge.is_excluded(get_id_field(row, "knowledge_id", location), answer):
            skipped.append(SkippedRecord(CITES_EXCLUDED_CAUSE, location))
        else:
            public_rows.append((location, row))
    return public_rows, skipped


def _parse_row(
    row: dict[str, Any], location: str, snippets_by_id: dict[str, Snippet], passages: bool
) -> tuple[Turn, Snippet | None]:
    """Returns the turn, and the snippet that its "knowledge_id" refers to, if any."""
    snippet_id = get_id_field(row, "knowledge_id", location)
    if snippet := get_snippet_by_id(snippet_id, location, snippets_by_id, KNOWLEDGE_FILE):
        if not passages and row.get("knowledge") is None:
            row = row | {"knowledge": snippet.answer}
        if passages and snippet.passage and row.get("passage") is None:
            row = row | {"passage": serialize_passage(snippet.passage)}
    required = ("response", "passage", "grounding") if passages else ("knowledge", "response")
    return parse_turn(row, location, required), snippet


def _collect_distinct_knowledge(turns: list[Turn]) -> list[Snippet]:
    rows_by_content: dict[str | Passage, tuple[str, dict[str, Any]]] = {}
    for turn in turns:
        row: dict[str, Any] = {"answer": turn.knowledge}
        if turn.passage:
            row = {"passage": serialize_passage(turn.passage), "document": turn.passage.title}
        rows_by_content.setdefault(turn.passage or turn.knowledge, (turn.source_location, row))
    return parse_snippets(list(rows_by_content.values()))

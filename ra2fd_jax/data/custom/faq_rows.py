"""Converts the rows of a user's FAQ to snippets, with the same result for every file format."""

import collections
from collections.abc import Iterable
from typing import Any

from ra2fd_jax.data.custom.entry_annotations import AnnotationReader, Annotations
from ra2fd_jax.data.custom.public_entries import PublicKnowledge, select_public_entries
from ra2fd_jax.data.custom.visibility import ENTRY_VISIBILITY_FIELDS, find_exclusion_causes
from ra2fd_jax.data.formats.keyed_rows import (
    FieldMapper,
    LocatedRows,
    coerce_to_text,
    normalize_name,
)
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.data.serialization import parse_snippets
from ra2fd_jax.data.skipped_records import SkippedRecord, summarize_skipped_records
from ra2fd_jax.errors import InputError

MAX_ANSWER_CHARACTERS = 50_000  # A reply must fit in the history of the next request.
REQUIRED_FIELDS = ("question", "answer")
OPTIONAL_FIELDS = ("entity", "id", "domain", "document")
_TEXT_FIELDS = REQUIRED_FIELDS + OPTIONAL_FIELDS


def make_faq_mapper() -> FieldMapper:
    """Returns a mapper for the fields of an FAQ entry."""
    return FieldMapper([*_TEXT_FIELDS, "passage"])


def parse_faq_rows(
    rows: LocatedRows,
    mapper: FieldMapper,
    public_only: bool = False,
    with_annotations: bool = False,
) -> PublicKnowledge:
    """Returns the snippets of `rows`, and notes on the skipped rows.

    Incomplete and duplicate rows are dropped before the default ids are assigned. `public_only`
    removes unpublished rows and comments afterwards, so it does not change any id.
    `with_annotations` also reads each row's further questions and URL.
    """
    visibility_mapper = FieldMapper(ENTRY_VISIBILITY_FIELDS if public_only else ())
    annotation_reader, entries = AnnotationReader(), []
    for location, row in rows:
        fields, annotations = mapper.extract_fields(row, location), Annotations()
        if with_annotations:
            question, annotations = annotation_reader.read_row(
                row, fields.get("question"), location
            )
            fields |= {} if question is None else {"question": question}
        markers = visibility_mapper.extract_fields(row, location)
        entries.append((location, _coerce_fields(fields, location), markers, annotations))
    has_questions = any("question" in entry for _, entry, _, _ in entries)
    unique_entries: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {}
    skipped, content_keys, marker_rows, row_annotations = [], [], [], []
    for location, entry, markers, annotations in entries:
        if not _is_complete(entry, has_questions):
            skipped.append(SkippedRecord("a blank question or answer", location))
            continue
        content_key = (*(entry.get(name, "") for name in _TEXT_FIELDS), str(entry["passage"]))
        content_keys.append(content_key)
        marker_rows.append((location, markers))
        row_annotations.append(annotations)
        if content_key in unique_entries:
            skipped.append(SkippedRecord("duplicating an earlier entry", location))
        else:
            unique_entries[content_key] = location, entry
    notes = summarize_skipped_records("knowledge entries", skipped)
    row_causes, marker_notes = find_exclusion_causes(marker_rows)
    causes: dict[tuple[str, ...], str] = {}
    public_annotations: dict[tuple[str, ...], Annotations] = collections.defaultdict(Annotations)
    for key, cause, annotations in zip(content_keys, row_causes, row_annotations, strict=True):
        # An entry is public if any of its duplicates is.
        causes[key] = cause and causes.get(key, cause)
        if not cause:
            public_annotations[key] = public_annotations[key].merge(annotations)
    annotated_rows = [
        (location, entry | public_annotations[key].to_row())
        for key, (location, entry) in unique_entries.items()
    ]
    if public_only:
        knowledge = select_public_entries(annotated_rows, list(causes.values()))
    else:
        knowledge = PublicKnowledge(parse_snippets(annotated_rows), [])
    notes += marker_notes + knowledge.notes + annotation_reader.make_notes()
    return knowledge._replace(notes=notes)


def validate_answer_lengths(snippets: Iterable[Snippet]) -> None:
    """Raises InputError if an answer is over `MAX_ANSWER_CHARACTERS`. A passage has no limit."""
    for snippet in snippets:
        if len(snippet.answer) > MAX_ANSWER_CHARACTERS and not snippet.passage:
            raise InputError(
                f"{snippet.source_location}: the answer has {len(snippet.answer):,} characters, "
                f"and the limit is {MAX_ANSWER_CHARACTERS:,}. Split it into several entries, in "
                "a document by adding headings."
            )


def describe_answer_conflicts(snippets: list[Snippet]) -> list[str]:
    """Returns a note if any question has different answers for the same entity, else []."""
    first_snippets: dict[tuple[str, str, str], Snippet] = {}
    conflicts = collections.defaultdict(list)
    for snippet in snippets:
        if snippet.question and not snippet.passage:
            key = (snippet.domain, snippet.entity, normalize_name(snippet.question))
            first = first_snippets.setdefault(key, snippet)
            # The chunks of a long section have the same location, and do not conflict.
            if first.answer != snippet.answer and first.source_location != snippet.source_location:
                conflicts[first.source_location].append(snippet.source_location)
    if not conflicts:
        return []
    first_location, other_locations = next(iter(conflicts.items()))
    return [
        f"{len(conflicts)} of the questions have different answers for the same entity, all of "
        f"which are kept (the first: {first_location} and {other_locations[0]})."
    ]


def _coerce_fields(fields: dict[str, Any], source_location: str) -> dict[str, Any]:
    passage = fields.pop("passage", None)
    texts = {name: coerce_to_text(value, name, source_location) for name, value in fields.items()}
    return texts | {"passage": passage}


def _is_complete(entry: dict[str, Any], has_questions: bool) -> bool:
    # `write_knowledge` stores a retrieval-only entry with an id and without a "question" key.
    is_retrieval_only = not has_questions or ("question" not in entry and entry.get("id"))
    has_valid_question = entry.get("question") or is_retrieval_only
    return bool(entry["passage"] or (entry.get("answer") and has_valid_question))

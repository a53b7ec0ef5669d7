"""Reads documents in MultiDoc2Dial's format and splits them into passages."""

import dataclasses
import itertools
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from ra2fd_jax.data.records import Passage, Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import check_type, enumerate_with_locations, get_field, read_json

_WHITESPACE_TRANSLATION = str.maketrans("\n\r\t", "   ")


class Span(NamedTuple):
    text: str
    start: int  # Character offsets into the document's text.
    end: int
    passage_index: int
    number: int  # 1-based within the passage. 0 for a blank span, which is in no passage.


@dataclasses.dataclass(frozen=True, slots=True)
class Document:
    text: str
    passages: list[Passage]
    snippets: list[Snippet]  # One per passage.
    spans_by_id: dict[str, Span]
    window: int  # Spans per passage, or 0 if the passages follow the document's sections.

    def has_valid_offsets(self, span: Span) -> bool:
        """Returns False if the text at the offsets of `span` differs from `span.text`."""
        return span.start >= 0 and self.get_grounding_text([span]).split() == span.text.split()

    def get_grounding_text(self, spans: Collection[Span]) -> str:
        """Returns the official grounding text, which includes the text between `spans`."""
        start, end = min(span.start for span in spans), max(span.end for span in spans)
        return _clean_text(self.text[start:end])

    def get_containing_snippets(self, spans: Collection[Span]) -> tuple[Snippet, ...]:
        """Returns the snippets that contain `spans`, in document order."""
        indices = sorted({span.passage_index for span in spans if span.number})
        return tuple(self.snippets[index] for index in indices)

    def build_grounded_passage(self, spans: Collection[Span]) -> tuple[Passage, tuple[int, ...]]:
        """Merges the consecutive passages that cover `spans`. Also returns their span numbers."""
        nonblank_spans = [span for span in spans if span.number]
        indices = [span.passage_index for span in nonblank_spans]
        first_index = min(indices)
        passages = self.passages[first_index : max(indices) + 1]
        offsets = [0, *itertools.accumulate(len(passage.spans) for passage in passages)]
        numbers = {offsets[s.passage_index - first_index] + s.number for s in nonblank_spans}
        texts = tuple(text for passage in passages for text in passage.spans)
        start = 0
        if self.window and len(passages) > 1:
            # Merged windows would leak the label, which would always straddle their boundary.
            size = max(self.window, max(numbers) - min(numbers) + 1)
            starts = range(max(max(numbers) - size, 0), min(numbers))
            start = starts[zlib.crc32(self.get_grounding_text(spans).encode()) % len(starts)]
            texts = texts[start : start + size]
        grounding = tuple(sorted(number - start for number in numbers))
        return Passage(passages[0].title, texts), grounding


Documents = dict[tuple[str, str], Document]  # Keyed by (domain, document id).


class _SpanRow(NamedTuple):
    id: str
    start: int
    fields: dict[str, Any]
    location: str


def read_passages(path: Path, window: int = 8) -> list[Passage]:
    """Returns every passage of the documents file at `path`, in order."""
    documents = read_documents(path, window)
    return [passage for document in documents.values() for passage in document.passages]


def read_documents(path: Path, window: int) -> Documents:
    """Reads the documents file at `path`. See `parse_documents`."""
    return parse_documents(read_json(path), path, window)


def parse_documents(content: Any, path: Path, window: int) -> Documents:
    """Parses the JSON `content` of `path`. Without sections, a passage has `window` spans."""
    if window < 1:
        raise InputError(f"data.window must be at least 1, not {window}.")
    return {
        (domain, document_id): _parse_document(row, path, domain, document_id, window)
        for domain, rows in get_field(content, "doc_data", dict, str(path)).items()
        for document_id, row in check_type(rows, dict, f"{path}, {domain}").items()
    }


def collect_snippets(documents: Documents) -> list[Snippet]:
    """Returns one snippet per passage of `documents`."""
    return [snippet for document in documents.values() for snippet in document.snippets]


def _parse_document(
    fields: Any, path: Path, domain: str, document_id: str, window: int
) -> Document:
    location = f'{path}, {domain} document "{document_id}"'
    text, title = (get_field(fields, key, str, location) for key in ("doc_text", "title"))
    rows = _parse_span_rows(fields, location)
    if has_sections := any(row.fields.get("id_sec") is not None for row in rows):
        groups = [
            (_get_parent_titles(section[-1]) or [title], section)
            for section in _group_into_sections(rows)
        ]
    else:
        groups = [([title], rows[start : start + window]) for start in range(0, len(rows), window)]
    passages: list[Passage] = []
    spans_by_id = {}
    for titles, group in groups:
        span_texts: list[str] = []
        for row in group:
            if span_text := _clean_text(get_field(row.fields, "text_sp", str, row.location)):
                span_texts.append(span_text)
            number = len(span_texts) if span_text else 0
            end = get_field(row.fields, "end_sp", int, row.location)
            spans_by_id[row.id] = Span(span_text, row.start, end, len(passages), number)
        if span_texts:
            passages.append(Passage(_format_heading(titles), tuple(span_texts)))
    snippets = [
        Snippet(
            question=passage.title,
            answer=" ".join(passage.spans),
            domain=domain,
            source_location=f"{location}, passage {number}",
            id=f"{domain}/{document_id}/{number}",
            document=f"{domain}/{document_id}",
            passage=passage,
        )
        for number, passage in enumerate(passages, 1)
    ]
    return Document(text, passages, snippets, spans_by_id, 0 if has_sections else window)


def _parse_span_rows(document_fields: Any, location: str) -> list[_SpanRow]:
    rows = []
    for span_id, fields in get_field(document_fields, "spans", dict, location).items():
        span_location = f"{location}, span {span_id}"
        start = get_field(fields, "start_sp", int, span_location)
        rows.append(_SpanRow(span_id, start, fields, span_location))
    # The release is in this order, but a copy saved with sorted keys has span 10 before span 2.
    return sorted(rows, key=lambda row: row.start)


def _group_into_sections(rows: list[_SpanRow]) -> list[list[_SpanRow]]:
    sections: list[list[_SpanRow]] = []
    previous_id = previous_title = None
    for row in rows:
        section_id = get_field(row.fields, "id_sec", str, row.location)
        title = get_field(row.fields, "title", str, row.location).strip()
        # The official rule requires both, because each paragraph under a heading has a new id.
        if section_id != previous_id and title != previous_title:
            sections.append([])
        sections[-1].append(row)
        previous_id, previous_title = section_id, title
    return sections


def _get_parent_titles(row: _SpanRow) -> list[str]:
    """Returns [] if the official rule uses the document's title instead."""
    parent_rows = get_field(row.fields, "parent_titles", list, row.location)
    parents = enumerate_with_locations(parent_rows, "parent", row.location)
    if len(parents) <= 1:
        return []
    return [get_field(parent, "text", str, location) for location, parent in parents]


def _format_heading(titles: list[str]) -> str:
    return _clean_text(" / ".join(title.replace("/", "-").partition("#")[0] for title in titles))


def _clean_text(text: str) -> str:
    return text.translate(_WHITESPACE_TRANSLATION).strip()

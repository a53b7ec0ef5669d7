"""Converts documents to FAQ rows. A section's heading is the question, and its body the answer."""

from collections.abc import Iterator
from typing import Any

from ra2fd_jax.data.custom.entry_annotations import select_url_fields
from ra2fd_jax.data.custom.public_entries import make_comment_notes
from ra2fd_jax.data.custom.visibility import ENTRY_VISIBILITY_FIELDS, find_exclusion_causes
from ra2fd_jax.data.formats.html_comments import remove_comments
from ra2fd_jax.data.formats.keyed_rows import FieldMapper
from ra2fd_jax.data.formats.markdown_files import Document
from ra2fd_jax.data.formats.markdown_outline import (
    ANSWER_PREFIX,
    QUESTION_PREFIX,
    Heading,
    parse_outline,
)
from ra2fd_jax.data.serialization import split_into_passage
from ra2fd_jax.data.skipped_records import SkippedRecord, summarize_skipped_records

MAX_CHUNK_CHARACTERS = 1000
_MIN_CHUNK_CHARACTERS = MAX_CHUNK_CHARACTERS // 4
_MAX_TITLE_CHARACTERS = 79

type _LocatedRow = tuple[str, dict[str, Any]]


def select_public_documents(documents: list[Document]) -> tuple[list[Document], list[str]]:
    """Returns the published documents without their comments, and notes with the counts."""
    mapper = FieldMapper(ENTRY_VISIBILITY_FIELDS)
    locations = [f"{document.path}, line 1" for document in documents]
    markers = map(mapper.extract_fields, (d.front_matter for d in documents), locations)
    causes, notes = find_exclusion_causes(list(zip(locations, markers, strict=True)))
    public_documents, skipped, comments = [], [], []
    for document, cause in zip(documents, causes, strict=True):
        if cause:
            skipped.append(SkippedRecord(cause, str(document.path)))
            continue
        text, removed = remove_comments(document.text, str(document.path), is_document=True)
        public_documents.append(document._replace(text=text))
        comments += removed
    notes += summarize_skipped_records("knowledge files", skipped) + make_comment_notes(comments)
    return public_documents, notes


def split_into_rows(documents: list[Document], split_long_sections: bool) -> list[_LocatedRow]:
    """Returns a (source location, FAQ row) pair per section, or per chunk of a long section."""
    rows = [row for document in documents for row in _split_document(document)]
    if not split_long_sections:
        return rows
    return [
        (location, row | {"answer": chunk})
        for location, row in rows
        for chunk in split_into_chunks(row["answer"])
    ]


def split_into_chunks(text: str) -> Iterator[str]:
    """Yields chunks of at most `MAX_CHUNK_CHARACTERS`, so that each fits a model's input.

    A chunk ends at a paragraph if possible, else at a sentence, a line or a word.
    """
    start = 0
    while len(text) - start > MAX_CHUNK_CHARACTERS:
        window = text[start : start + MAX_CHUNK_CHARACTERS].rstrip()
        last_sentence = "".join(split_into_passage(window.replace("\n", " ")).spans[-1:])
        sentence_end = len(window) - len(last_sentence)
        ends = window.rfind("\n\n"), sentence_end, window.rfind("\n"), window.rfind(" ")
        end = next((end for end in ends if end > _MIN_CHUNK_CHARACTERS), MAX_CHUNK_CHARACTERS)
        yield window[:end].strip()
        start += end
    yield text[start:].strip()


def _split_document(document: Document) -> Iterator[_LocatedRow]:
    metadata = FieldMapper(["title", "entity", "domain"]).extract_fields(
        document.front_matter, f"{document.path}: the front matter"
    )
    lines, headings = parse_outline(document.text)
    boundaries = [*(heading.start for heading in headings), len(lines)]
    preamble = "\n".join(lines[: boundaries[0]]).strip()
    title, preamble = _infer_title(metadata.pop("title", ""), preamble, headings)
    title = title or metadata.get("entity") or document.path.stem
    sections = [(0, title, preamble)] if preamble or not headings else []
    successors = [*headings[1:], None]
    for heading, end, successor in zip(headings, boundaries[1:], successors, strict=False):
        question, answer = _parse_section(heading, "\n".join(lines[heading.end : end]))
        has_subsection = heading.level and successor and not 0 < successor.level <= heading.level
        if answer or not has_subsection:
            sections.append((heading.start, question or title, answer))
    metadata |= select_url_fields(document.front_matter)
    for line_index, question, answer in sections:
        row = metadata | {"document": title, "question": question, "answer": answer}
        yield f"{document.path}, line {line_index + 1}", row


def _infer_title(title: str, preamble: str, headings: list[Heading]) -> tuple[str, str]:
    """Returns (title, preamble). The title defaults to a sole H1 heading, or a short preamble."""
    levels = [heading.level for heading in headings]
    if not title and levels[:1] == [1] and levels.count(1) == 1:
        title = headings[0].text
    is_short_line = "\n" not in preamble and len(preamble) <= _MAX_TITLE_CHARACTERS
    if headings and is_short_line and preamble[-1:] not in ".!?" and title in ("", preamble):
        return preamble, ""
    return title, preamble


def _parse_section(heading: Heading, body: str) -> tuple[str, str]:
    """Returns the question and the answer, without prefixes such as "Q:" and "A:"."""
    question, has_prefix = QUESTION_PREFIX.subn("", heading.text, count=1)
    if has_prefix and (prefix := ANSWER_PREFIX.search(body)):  # A question may have several lines.
        question, body = f"{question}\n{body[: prefix.start()]}", body[prefix.end() :]
    if has_prefix and heading.text.startswith("**"):
        question = question.strip().removesuffix("**")
    return question.strip(), body.strip()

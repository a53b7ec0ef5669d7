"""Reads a knowledge base in any supported format, and writes one as JSON Lines."""

import logging
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ra2fd_jax.data import documents
from ra2fd_jax.data.custom import faq_rows, markdown_faq
from ra2fd_jax.data.custom.entry_annotations import is_annotation_key
from ra2fd_jax.data.custom.public_entries import PublicKnowledge, restore_ids
from ra2fd_jax.data.custom.visibility import ENTRY_VISIBILITY_FIELDS
from ra2fd_jax.data.datasets import dstc9
from ra2fd_jax.data.formats.keyed_rows import LocatedRows, extract_json_rows
from ra2fd_jax.data.formats.markdown_files import DOCUMENT_SUFFIXES, Document, read_documents
from ra2fd_jax.data.formats.parquet_files import PARQUET_SUFFIXES, read_parquet
from ra2fd_jax.data.reader_versions import READER_VERSION, is_legacy_reader, reads_whole_entries
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.data.serialization import serialize_snippet
from ra2fd_jax.data.tables import TABLE_SUFFIXES, has_header, read_table
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json_lines
from ra2fd_jax.storage.json_files import read_json_or_lines
from ra2fd_jax.storage.text_files import read_text

_log = logging.getLogger(__name__)

# `read_table` rejects these with instructions for converting them.
_UNSUPPORTED_TABLE_SUFFIXES = (".xls", ".ods", ".numbers")
_UNSUPPORTED_DOCUMENT_SUFFIXES = (
    ".pdf",
    ".doc",
    ".docx",
    ".odt",
    ".rtf",
    ".pages",
    ".html",
    ".htm",
)
_JSON_START = re.compile(r'[\s\[]*\{\s*"')


def read_knowledge(
    path: str | os.PathLike[str],
    window: int = 8,
    reader_version: int = READER_VERSION,
    *,
    split_long_sections: bool = False,
) -> list[Snippet]:
    """Reads a knowledge base, and logs a warning for each kind of entry that is skipped.

    Args:
        path: A table, a Parquet, JSON or JSON Lines file, a Markdown or text document, or a
            directory of documents. DSTC9's knowledge.json and MultiDoc2Dial's documents file are
            recognized by their content.
        window: Spans per passage, for MultiDoc2Dial documents that have no sections.
        reader_version: With 1, unpublished entries and HTML comments are kept. With 1 or 2,
            further questions and URLs are ignored, and long sections are always split.
        split_long_sections: Whether a document's long section becomes several entries, each of
            which fits in a generator's input.

    Raises:
        InputError: If the file is unreadable or invalid, has no entries, or has an answer of
            over `faq_rows.MAX_ANSWER_CHARACTERS`.
    """
    knowledge = load_knowledge(
        Path(path), window, reader_version, split_long_sections=split_long_sections
    )
    for note in knowledge.notes:
        _log.warning("%s", note)
    return knowledge.snippets


def load_knowledge(
    path: Path,
    window: int = 8,
    reader_version: int = READER_VERSION,
    *,
    split_long_sections: bool = False,
) -> PublicKnowledge:
    """Like `read_knowledge`, but returns the notes and the excluded entries, and logs neither."""
    knowledge = _read_by_format(path, window, reader_version, split_long_sections)
    if not knowledge.snippets:
        message = f"{path} has no entries, so there is nothing to retrieve."
        raise InputError(" ".join([message, *knowledge.notes]))
    if reads_whole_entries(reader_version):
        faq_rows.validate_answer_lengths(knowledge.snippets)
    return knowledge


def write_knowledge(path: Path, snippets: Iterable[Snippet]) -> None:
    """Writes `snippets` as JSON Lines, which `read_knowledge` reads back."""
    write_json_lines(path, map(serialize_snippet, snippets))


def _read_by_format(
    path: Path, window: int, reader_version: int, split_long_sections: bool
) -> PublicKnowledge:
    is_legacy = is_legacy_reader(reader_version)
    with_annotations = reads_whole_entries(reader_version)
    is_extra_heading = is_annotation_key if with_annotations else None
    suffix = ".md" if path.is_dir() else _detect_suffix(path, is_extra_heading)
    if suffix in _UNSUPPORTED_DOCUMENT_SUFFIXES:
        raise InputError(
            f"{path}: {suffix} files are not supported. Save it as Markdown or plain text."
        )
    if suffix in DOCUMENT_SUFFIXES:
        return _read_markdown_faq(path, reader_version, split_long_sections)
    mapper = faq_rows.make_faq_mapper()
    rows: LocatedRows
    if suffix in TABLE_SUFFIXES + _UNSUPPORTED_TABLE_SUFFIXES:
        markers = () if is_legacy else ENTRY_VISIBILITY_FIELDS
        rows = read_table(
            path, faq_rows.REQUIRED_FIELDS, faq_rows.OPTIONAL_FIELDS, markers, is_extra_heading
        )
    elif suffix in PARQUET_SUFFIXES:
        rows = read_parquet(path, decode_json=not is_legacy)
    else:
        content = read_json_or_lines(path)
        if (snippets := _parse_benchmark_knowledge(content, path, window)) is not None:
            return PublicKnowledge(snippets, [])
        rows = extract_json_rows(content, path, mapper, [*faq_rows.REQUIRED_FIELDS, "passage"])
    knowledge = faq_rows.parse_faq_rows(rows, mapper, not is_legacy, with_annotations)
    if knowledge.notes and not (mapper.has_matched("answer") or mapper.has_matched("passage")):
        raise InputError(
            f'{path} is not a knowledge base: its entries need "question" and "answer", and it '
            f"has {mapper.format_source_keys() or 'no keys'}."
        )
    return knowledge


def _read_markdown_faq(
    path: Path, reader_version: int, split_long_sections: bool
) -> PublicKnowledge:
    with_annotations = reads_whole_entries(reader_version)
    is_split = split_long_sections or not with_annotations

    def parse_sections(selection: list[Document], is_split: bool) -> PublicKnowledge:
        rows = markdown_faq.split_into_rows(selection, is_split)
        mapper = faq_rows.make_faq_mapper()
        return faq_rows.parse_faq_rows(rows, mapper, with_annotations=with_annotations)

    all_documents, notes = read_documents(path)
    knowledge = parse_sections(all_documents, is_split=True)
    if not is_split:
        # A section has the id of its first chunk, so that chat logs cite it under every setting.
        sections = restore_ids(parse_sections(all_documents, is_split), knowledge.snippets)
        knowledge = PublicKnowledge(sections.snippets, sections.notes)
    if not is_legacy_reader(reader_version):
        public_documents, privacy_notes = markdown_faq.select_public_documents(all_documents)
        notes += privacy_notes
        if public_documents != all_documents:
            knowledge = restore_ids(parse_sections(public_documents, is_split), knowledge.snippets)
    return knowledge._replace(notes=notes + knowledge.notes)


def _detect_suffix(path: Path, is_extra_heading: Callable[[str], bool] | None) -> str:
    """Returns the lowercase suffix, or for a .txt file the suffix that matches its content."""
    if path.suffix.lower() != ".txt":
        return path.suffix.lower()
    if _JSON_START.match(read_text(path)):
        return ".json"
    return ".tsv" if has_header(path, faq_rows.REQUIRED_FIELDS, is_extra_heading) else ".txt"


def _parse_benchmark_knowledge(content: Any, path: Path, window: int) -> list[Snippet] | None:
    """Returns None unless `content` has the schema of MultiDoc2Dial or DSTC9."""
    if not isinstance(content, dict):
        return None
    if "doc_data" in content:
        return documents.collect_snippets(documents.parse_documents(content, path, window))
    entities = (child for domain in _list_objects(content) for child in _list_objects(domain))
    if any("docs" in entity for entity in entities):
        return dstc9.parse_knowledge(content, path)
    return None


def _list_objects(parent: dict[str, Any]) -> list[dict[str, Any]]:
    return [value for value in parent.values() if isinstance(value, dict)]

"""Reads a user's test questions, and examples of questions that the FAQ does not answer."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.data.custom.masking import mask_questions
from ra2fd_jax.data.entities import contains_name
from ra2fd_jax.data.entry_groups import group_snippets
from ra2fd_jax.data.formats.keyed_rows import (
    FieldMapper,
    LocatedRows,
    coerce_to_text,
    compact_name,
    extract_json_rows,
    normalize_name,
    quote_names,
)
from ra2fd_jax.data.formats.parquet_files import PARQUET_SUFFIXES, read_parquet
from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.data.skipped_records import SkippedRecord, summarize_skipped_records
from ra2fd_jax.data.tables import read_table
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import read_json_or_lines
from ra2fd_jax.storage.text_files import read_text

MAX_QUESTION_CHARACTERS = 10_000
_ID, _QUESTION, _ANSWER = _ANY_FIELD = "id", "question", "answer"
# The columns that may give the expected entry, with the entry's fields that each is compared with.
# Only the first group with a column in the file is read, since "id" often numbers the test rows.
_EXPECTED_COLUMN_GROUPS: tuple[dict[str, tuple[str, ...]], ...] = (
    {
        "expected": _ANY_FIELD,
        "expected_entry": _ANY_FIELD,
        "expected_id": (_ID,),
        "expected_entry_id": (_ID,),
        "expected_question": (_QUESTION,),
        "expected_answer": (_ANSWER,),
    },
    {"entry": _ANY_FIELD, "entry_id": (_ID,), "knowledge_id": (_ID,), "faq_id": (_ID,)},
    {"answer": _ANY_FIELD},
    {"id": (_ID,)},
)
_EXPECTED_COLUMNS = [name for group in _EXPECTED_COLUMN_GROUPS for name in group]
_OUT_OF_SCOPE_VALUES = ("none", "outofscope", "oos", "na", "null")  # After `compact_name`.
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*[\[{][\s{]*"')
_QUESTION_HEADING = re.compile(r'\s*"?questions?:?"?\s*', re.IGNORECASE)
_EXCERPT_LENGTH = 60

type _Row = tuple[str, dict[str, str]]  # The source location, and the texts by column name.


def add_question_files(
    corpus: Corpus, test_questions: str, out_of_scope: str, *, mask_personal_details: bool = True
) -> Corpus:
    """Returns `corpus` with the questions in the files `test_questions` and `out_of_scope`.

    Either path may be empty. Out-of-scope questions are masked, because an export contains them.

    Raises:
        InputError: If a file is invalid, or `corpus` has no FAQ.
    """
    if (test_questions or out_of_scope) and not corpus.snippets:
        key = "test_questions" if test_questions else "out_of_scope"
        raise InputError(f"data.{key} needs an FAQ, and the data has none.")
    snippets = corpus.knowledge_base or corpus.snippets
    if test_questions:
        turns, notes = read_test_questions(Path(test_questions).expanduser(), snippets)
        corpus = dataclasses.replace(
            corpus, test_questions=corpus.test_questions + turns, notes=(*corpus.notes, *notes)
        )
    if out_of_scope:
        located_questions = read_out_of_scope(Path(out_of_scope).expanduser(), snippets)
        questions, notes = [question for _, question in located_questions], []
        if mask_personal_details:
            questions, notes = mask_questions(located_questions, snippets)
        corpus = dataclasses.replace(
            corpus,
            out_of_scope_questions=tuple(
                dict.fromkeys([*corpus.out_of_scope_questions, *questions])
            ),
            notes=(*corpus.notes, *notes),
        )
    return corpus


def read_test_questions(path: Path, snippets: Sequence[Snippet]) -> tuple[list[Turn], list[str]]:
    """Returns a turn for each row of the table at `path`, and notes for the report.

    A turn cites all the rows in `snippets` of its expected entry. An out-of-scope turn cites none,
    and has no knowledge or response.

    Raises:
        InputError: If the file is invalid, or an expected entry is unknown or ambiguous.
    """
    rows = _read_rows(path, ["entity", *_EXPECTED_COLUMNS])
    columns = _select_expected_columns(rows, path)
    lookup = _EntryLookup(snippets)
    turns, skipped = [], []
    for location, row in rows:
        if not (question := row.get("question")):
            skipped.append(SkippedRecord("a blank question", location))
        elif cited := lookup.find_expected_entry(row, columns, location):
            answer, entity = cited[0].answer, cited[0].entity
            turns.append(Turn((question,), answer, answer, location, cited=cited, subject=entity))
        else:
            turns.append(Turn((question,), source_location=location))
    out_of_scope_count = sum(not turn.cited for turn in turns)
    notes = [
        f"Of {len(turns):,} test questions, {out_of_scope_count:,} are out of scope. Their "
        f"expected entries are read from {quote_names(list(columns))}.",
        *summarize_skipped_records("test questions", skipped),
    ]
    if copies := [turn for turn in turns if lookup.find_entries(_QUESTION, turn.history[0])]:
        notes.append(
            f"{len(copies):,} of the test questions are also questions of the FAQ, which inflates "
            f"the scores (the first: {copies[0].source_location})."
        )
    return turns, notes


def read_out_of_scope(path: Path, snippets: Sequence[Snippet]) -> list[tuple[str, str]]:
    """Returns the (source location, question) pairs in a text file or a table.

    Raises:
        InputError: If the file is invalid or has no question, or one of `snippets` has one.
    """
    lookup = _EntryLookup(snippets)
    pairs = [(loc, row["question"]) for loc, row in _read_rows(path, []) if row.get("question")]
    for location, question in pairs:
        if entries := lookup.find_entries(_QUESTION, question):
            raise InputError(
                f'{location}: "{_shorten(question)}" is listed as out of scope, but it is a '
                f"question of {lookup.get_location(min(entries))}. Remove one of them."
            )
    return pairs


class _EntryLookup:
    """Finds entries, as indices, by a row's id, question, paraphrase or answer."""

    def __init__(self, snippets: Sequence[Snippet]) -> None:
        self._groups = group_snippets(snippets)
        self._indices: dict[tuple[str, str], set[int]] = collections.defaultdict(set)
        for index, group in enumerate(self._groups):
            for snippet in group:
                fields = [(_ID, snippet.id), (_ANSWER, snippet.answer)]
                fields += [(_QUESTION, text) for text in (snippet.question, *snippet.paraphrases)]
                for field, text in fields:
                    self._indices[field, _normalize_value(field, text)].add(index)

    def find_entries(self, field: str, text: str) -> set[int]:
        return self._indices.get((field, _normalize_value(field, text)), set())

    def get_location(self, index: int) -> str:
        snippet = self._groups[index][0]
        return snippet.source_location or f'the entry with the id "{snippet.id}"'

    def find_expected_entry(
        self, row: dict[str, str], columns: dict[str, tuple[str, ...]], location: str
    ) -> tuple[Snippet, ...]:
        """Returns the rows of the one entry that matches all `columns`, or () for out of scope."""
        matches = {
            name: self._match_value(name, row[name], fields, location)
            for name, fields in columns.items()
            if row.get(name)
        }
        if not any(matches.values()):
            return ()
        if not (indices := set.intersection(*matches.values())):
            raise InputError(f"{location}: {quote_names(list(matches))} give different entries.")
        entities = {index: self._groups[index][0].entity for index in indices}
        if len(indices) > 1 and (entity := normalize_name(row.get("entity", ""))):
            indices = {i for i in indices if normalize_name(entities[i]) == entity} or indices
        if len(indices) > 1:
            indices = {i for i in indices if contains_name(row["question"], entities[i])} or indices
        first, *others = sorted(indices)
        if others:
            raise InputError(
                f'{location}: the expected entry "{_shorten(row[next(iter(matches))])}" matches '
                f"{len(indices):,} entries, such as {self.get_location(first)} and "
                f'{self.get_location(others[0])}. Give its id in a column named "expected_id", or '
                'add an "entity" column.'
            )
        return tuple(self._groups[first])

    def _match_value(self, name: str, value: str, fields: Sequence[str], location: str) -> set[int]:
        """Returns an empty set if `value` means out of scope."""
        indices = set[int]().union(*(self.find_entries(field, value) for field in fields))
        means_out_of_scope = compact_name(value) in ("", *_OUT_OF_SCOPE_VALUES)
        if indices and means_out_of_scope and tuple(fields) != (_ID,):
            raise InputError(
                f'{location}: "{value}" may mean out of scope, or {self.get_location(min(indices))}'
                '. Leave the cell blank, or give the id in a column named "expected_id".'
            )
        if not indices and not means_out_of_scope:
            raise InputError(
                f'{location}: "{name}" is "{_shorten(value)}", which is not the '
                f"{' or '.join(fields)} of any published FAQ entry. For a question that is out of "
                'scope, leave it blank or write "none".'
            )
        return indices


def _read_rows(path: Path, optional_columns: Sequence[str]) -> list[_Row]:
    """Returns rows with "question" and those `optional_columns` that the file has."""
    mapper = FieldMapper(["question", *optional_columns])
    rows = []
    for location, row in _read_raw_rows(path, mapper, optional_columns):
        fields = mapper.extract_fields({"question": row} if isinstance(row, str) else row, location)
        texts = {name: coerce_to_text(value, name, location) for name, value in fields.items()}
        if not any(map(str.isalnum, texts.get("question", ""))):  # A rule or a code fence.
            texts["question"] = ""
        if (length := len(texts.get("question", ""))) > MAX_QUESTION_CHARACTERS:
            raise InputError(
                f"{location}: the question has {length:,} characters, and the limit is "
                f"{MAX_QUESTION_CHARACTERS:,}."
            )
        rows.append((location, texts))
    if not any(row.get("question") for _, row in rows):
        keys = f" Its keys are {mapper.format_source_keys()}." if rows else ""
        raise InputError(f'{path} has no row with a "question".{keys}')
    return rows


def _read_raw_rows(path: Path, mapper: FieldMapper, optional_columns: Sequence[str]) -> LocatedRows:
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return read_parquet(path)
    text = read_text(path) if suffix in ("", ".txt") else None
    if suffix in _JSON_SUFFIXES or (text and _JSON_START.match(text)):
        return extract_json_rows(read_json_or_lines(path), path, mapper, ["question"])
    if text is not None:
        numbered_lines = enumerate(map(str.strip, text.split("\n")), 1)
        lines: list[tuple[str, Any]] = [(f"{path}, line {n}", s) for n, s in numbered_lines if s]
        cells = re.split(r"[\t,;]", lines[0][1]) if lines else []
        if len(cells) < 2 or not any(map(_QUESTION_HEADING.fullmatch, cells)):
            return [pair for pair in lines if not _QUESTION_HEADING.fullmatch(pair[1])]
    return read_table(path, ["question"], if_present=optional_columns)


def _select_expected_columns(rows: Sequence[_Row], path: Path) -> dict[str, tuple[str, ...]]:
    names = {name for _, row in rows for name in row}
    for group in _EXPECTED_COLUMN_GROUPS:
        if columns := {name: fields for name, fields in group.items() if name in names}:
            return columns
    raise InputError(
        f'{path} has no column for the expected entry. Beside "question", add "expected" with the '
        "entry's id, question or answer, and leave it blank for a question that is out of scope."
    )


def _normalize_value(field: str, text: str) -> str:
    return text if field == _ID else normalize_name(text).rstrip(" .?!") or text


def _shorten(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _EXCERPT_LENGTH else f"{text[:_EXCERPT_LENGTH]}..."

"""Removes unpublished entries and comments from a knowledge base without changing other ids."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ra2fd_jax.data.formats.html_comments import remove_comments
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.data.serialization import get_id_field, parse_snippets
from ra2fd_jax.data.skipped_records import SkippedRecord, summarize_skipped_records

CITES_EXCLUDED_CAUSE = "citing a knowledge entry that is left out"
_TEXT_FIELDS = ("question", "answer", "entity", "domain", "document", "passage")


class PublicKnowledge(NamedTuple):
    """The public snippets, notes for the report, and the excluded entries' ids and answers."""

    snippets: list[Snippet]
    notes: list[str]
    excluded_ids: frozenset[str] = frozenset()
    excluded_answers: frozenset[str] = frozenset()

    def is_excluded(self, entry_id: str, answer: str) -> bool:
        """Returns whether `entry_id` or `answer` belongs only to an excluded entry."""
        return entry_id in self.excluded_ids or answer in self.excluded_answers


def select_public_entries(
    rows: Sequence[tuple[str, dict[str, Any]]],
    causes: Sequence[str],
    require_questions: bool = False,
) -> PublicKnowledge:
    """Parses the (source location, row) pairs in `rows` whose entry in `causes` is "".

    Excluded rows still count toward the default ids. `require_questions` is passed to
    `parse_snippets`.
    """
    public_rows, excluded, skipped = [], [], []
    comments: list[SkippedRecord] = []
    for row_number, ((source_location, row), cause) in enumerate(zip(rows, causes, strict=True), 1):
        entry = row | {"id": get_id_field(row, "id", source_location) or str(row_number)}
        for name in _TEXT_FIELDS:
            if row.get(name):
                entry[name] = _remove_nested_comments(row[name], source_location, comments)
        if any(row.get(name) and not entry[name] for name in ("question", "answer", "passage")):
            cause = cause or "a question or answer that is only a comment"
        if cause:
            skipped.append(SkippedRecord(cause, source_location))
            excluded.append((entry["id"], str(entry.get("answer") or "").strip()))
        else:
            public_rows.append((source_location, entry))
    notes = summarize_skipped_records("knowledge entries", skipped) + make_comment_notes(comments)
    return _make_knowledge(
        parse_snippets(public_rows, require_questions=require_questions), notes, excluded
    )


def restore_ids(public: PublicKnowledge, unfiltered: Sequence[Snippet]) -> PublicKnowledge:
    """Gives each document section in `public` the id that it has in `unfiltered`."""
    originals = dict(_key_by_location(unfiltered))
    snippets, next_number = [], max((int(snippet.id) for snippet in unfiltered), default=0)
    for key, snippet in _key_by_location(public.snippets):
        if not (original := originals.pop(key, None)):  # A comment hid its heading.
            next_number += 1
        entry_id = original.id if original else str(next_number)
        snippets.append(dataclasses.replace(snippet, id=entry_id))
    return _make_knowledge(snippets, public.notes, [(s.id, s.answer) for s in originals.values()])


def make_comment_notes(comments: Iterable[SkippedRecord]) -> list[str]:
    """Returns a note that counts the removed `comments`, or [] if there are none."""
    return summarize_skipped_records("knowledge's text spans", comments)


def _make_knowledge(
    snippets: list[Snippet], notes: list[str], excluded: list[tuple[str, str]]
) -> PublicKnowledge:
    """An id or an answer that a public entry also has is not excluded."""
    ids = frozenset(entry_id for entry_id, _ in excluded).difference(s.id for s in snippets)
    answers = frozenset(answer for _, answer in excluded if answer)
    return PublicKnowledge(snippets, notes, ids, answers.difference(s.answer for s in snippets))


def _key_by_location(snippets: Iterable[Snippet]) -> Iterator[tuple[tuple[str, int], Snippet]]:
    chunk_counts = collections.Counter[str]()  # A long section's chunks have the same location.
    for snippet in snippets:
        chunk_counts[snippet.source_location] += 1
        yield (snippet.source_location, chunk_counts[snippet.source_location]), snippet


def _remove_nested_comments(value: Any, source_location: str, comments: list[SkippedRecord]) -> Any:
    """Appends to `comments`. A passage may be a list of spans, or an object that has one."""
    match value:
        case str():
            text, skipped = remove_comments(value, source_location)
            comments += skipped
            return text.strip() if skipped else value
        case list():
            return [_remove_nested_comments(item, source_location, comments) for item in value]
        case dict():
            items = _remove_nested_comments(list(value.values()), source_location, comments)
            return dict(zip(value, items, strict=True))
    return value

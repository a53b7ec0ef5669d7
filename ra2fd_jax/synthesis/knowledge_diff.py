"""The difference between two versions of a knowledge base."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from ra2fd_jax.data.entry_groups import group_snippets
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.synthesis.question_sets import normalize_text


class KnowledgeDiff(NamedTuple):
    """`changed` and `kept` map each new entry to its old version. Falsy if nothing differs."""

    added: list[Snippet]
    changed: dict[Snippet, Snippet]
    removed: list[Snippet]
    kept: dict[Snippet, Snippet]

    @property
    def annotated(self) -> list[Snippet]:
        """The kept entries whose paraphrases or URL differ."""
        return [
            new
            for new, old in self.kept.items()
            if new.url != old.url or set(new.paraphrases) != set(old.paraphrases)
        ]

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed or self.annotated)

    def __str__(self) -> str:
        count = len(self.annotated)
        annotated = f" ({count:,} with other paraphrases or URLs)" if count else ""
        return (
            f"{len(self.added):,} added, {len(self.changed):,} changed, "
            f"{len(self.removed):,} removed, {len(self.kept):,} kept{annotated}"
        )

    def find_entries_needing_questions(self) -> list[Snippet]:
        """Returns the added entries, and those whose questions an edit affects.

        These have other paraphrases, or have the same question as another, edited entry, or are
        rows of an entry whose rows or paraphrases have changed.
        """
        edited_keys = set(map(_get_question_key, (*self.added, *self.changed, *self.removed)))
        retained = [*self.changed, *self.kept]
        counts = collections.Counter(map(_get_question_key, self.added + self.removed + retained))
        old_versions = self.changed | self.kept
        old_questions = _map_rows_to_entry_questions([*old_versions.values(), *self.removed])
        new_questions = _map_rows_to_entry_questions(retained + self.added)
        return self.added + [
            entry
            for entry in retained
            if ((key := _get_question_key(entry)) in edited_keys and counts[key] > 1)
            or new_questions[entry] != old_questions[old_versions[entry]]
        ]


def diff_knowledge(old_entries: Sequence[Snippet], new_entries: Sequence[Snippet]) -> KnowledgeDiff:
    """Matches entries by their content, because ids are often only row numbers."""
    removed, added = list(dict.fromkeys(old_entries)), list(dict.fromkeys(new_entries))
    kept = _pop_matching_pairs(removed, added, _get_content_key)
    changed = _pop_matching_pairs(removed, added, _get_question_key)
    return KnowledgeDiff(added, changed, removed, kept)


def _pop_matching_pairs(
    old_entries: list[Snippet], new_entries: list[Snippet], get_key: Callable[[Snippet], Hashable]
) -> dict[Snippet, Snippet]:
    """Maps new entries to old entries with the same key, and removes both from their lists."""
    old_entries_by_key = collections.defaultdict(list)
    for entry in old_entries:
        old_entries_by_key[get_key(entry)].append(entry)
    pairs = {
        entry: candidates.pop(0)
        for entry in new_entries
        if (candidates := old_entries_by_key[get_key(entry)])
    }
    matched_old_entries = set(pairs.values())
    old_entries[:] = [entry for entry in old_entries if entry not in matched_old_entries]
    new_entries[:] = [entry for entry in new_entries if entry not in pairs]
    return pairs


def _map_rows_to_entry_questions(rows: Sequence[Snippet]) -> dict[Snippet, frozenset[str]]:
    questions_by_row: dict[Snippet, frozenset[str]] = {}
    for group in group_snippets(rows):
        texts = (text for row in group for text in (row.question, *row.paraphrases))
        questions_by_row |= dict.fromkeys(group, frozenset(map(normalize_text, texts)))
    return questions_by_row


def _get_question_key(entry: Snippet) -> tuple[str, str]:
    return normalize_text(entry.entity or entry.domain), normalize_text(entry.question)


def _get_content_key(entry: Snippet) -> tuple[str, str, str]:
    return *_get_question_key(entry), " ".join(entry.answer.split())

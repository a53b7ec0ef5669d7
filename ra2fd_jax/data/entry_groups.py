"""Finds the rows of an FAQ that are one entry with several questions."""

import collections
from collections.abc import Sequence

from ra2fd_jax.data.records import Snippet

# Unrelated questions have answers such as "Yes." or "No, sorry." in common.
_MIN_SHARED_ANSWER_LENGTH = 12


def group_snippets(snippets: Sequence[Snippet]) -> list[list[Snippet]]:
    """Groups the `snippets` that have the same entity and answer, in order of first occurrence."""
    groups = collections.defaultdict(list)
    for index, snippet in enumerate(snippets):
        is_shareable = len(snippet.answer) >= _MIN_SHARED_ANSWER_LENGTH
        groups[snippet.entity, snippet.answer if is_shareable else index].append(snippet)
    return list(groups.values())


def describe_entry_groups(snippets: Sequence[Snippet]) -> list[str]:
    """Returns a note on how many entries `snippets` form, or [] if each is a separate entry."""
    if (entry_count := len(group_snippets(snippets))) == len(snippets):
        return []
    return [
        f"{len(snippets):,} FAQ rows form {entry_count:,} entries, because rows with the same "
        "answer and entity are the questions of one entry."
    ]

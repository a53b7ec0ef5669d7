"""Deterministic subsets of a corpus, for `data.limit` and `data.entities`."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.data.skipped_records import SPLITS
from ra2fd_jax.errors import InputError


def limit_corpus(corpus: Corpus, limit: int) -> Corpus:
    """Keeps at most `limit` turns per split and `limit` snippets, preferring the cited ones."""
    train, validation, test = (
        subsample_evenly(turns, limit) for turns in (corpus.train, corpus.validation, corpus.test)
    )
    snippets = _limit_snippets(corpus.snippets, train + validation + test, limit)
    return dataclasses.replace(
        corpus, train=train, validation=validation, test=test, snippets=snippets
    )


def filter_corpus_by_entities(corpus: Corpus, names: Sequence[str]) -> Corpus:
    """Keeps the snippets and turns about the entities `names`, and the full knowledge base.

    Raises:
        InputError: If a name is not in the FAQ, or a split is left empty.
    """
    faq_entities = {snippet.entity.casefold() for snippet in corpus.snippets}
    if unknown_names := [name for name in names if name.casefold() not in faq_entities]:
        raise InputError(f"data.entities: the FAQ has no entity {unknown_names[0]!r}.")
    selected_entities = {name.casefold() for name in names}

    def is_selected(snippet: Snippet) -> bool:
        return snippet.entity.casefold() in selected_entities

    splits: dict[str, Any] = {}
    for split in SPLITS:
        turns = getattr(corpus, split) if corpus.has_dialogues else corpus.train
        splits[split] = [turn for turn in turns if any(map(is_selected, turn.cited))]
        if not splits[split]:
            raise InputError(f"data.entities: no {split} turn is about any of {list(names)}.")
    return dataclasses.replace(corpus, snippets=[*filter(is_selected, corpus.snippets)], **splits)


def subsample_evenly[T](items: list[T], count: int) -> list[T]:
    """Returns at most `count` evenly spaced `items`, in order."""
    # Files are grouped by dialogue or entity, so a prefix would not be representative.
    count = min(count, len(items))
    return [items[step * len(items) // count] for step in range(count)]


def _limit_snippets(snippets: list[Snippet], turns: list[Turn], limit: int) -> list[Snippet]:
    used_indices = _find_used_indices(snippets, turns)
    unused_indices = [index for index in range(len(snippets)) if index not in used_indices]
    kept_indices = subsample_evenly(sorted(used_indices), limit)
    kept_indices += subsample_evenly(unused_indices, limit - len(kept_indices))
    return [snippets[index] for index in sorted(kept_indices)]


def _find_used_indices(snippets: list[Snippet], turns: list[Turn]) -> set[int]:
    """Returns the index of one snippet for each distinct knowledge text of `turns`."""
    histories_by_answer: dict[str, str] = collections.defaultdict(str)
    for turn in turns:
        histories_by_answer[turn.knowledge] += "\n".join(turn.history).casefold() + "\n"
    index_by_answer: dict[str, int] = {}
    for index, snippet in enumerate(snippets):
        if snippet.answer in histories_by_answer:
            # Many entities have the same answer, so prefer the one that a dialogue mentions.
            histories = histories_by_answer[snippet.answer]
            is_mentioned = snippet.entity and snippet.entity.casefold() in histories
            if is_mentioned or snippet.answer not in index_by_answer:
                index_by_answer[snippet.answer] = index
    return set(index_by_answer.values())

"""Keeps a student from being trained on a truncated or altered answer."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ra2fd_jax.data.skipped_records import SkippedRecord, summarize_skipped_records
from ra2fd_jax.preprocessing.round_trip import find_altered_texts
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.synthesis.question_sets import ENTRY, QuestionSet


class LearnableSets(NamedTuple):
    """The question sets to train on, the answers of the omitted entries, and notes on those."""

    question_sets: list[QuestionSet]
    omitted_answers: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()


def find_unlearnable_texts(
    texts: Iterable[str], tokenizer: Tokenizer, max_tokens: int
) -> dict[str, str]:
    """Maps each of `texts` that is over `max_tokens`, or that `tokenizer` alters, to the cause."""
    distinct_texts = list(dict.fromkeys(texts))
    causes = {
        distinct_texts[index]: "an answer that the tokenizer alters"
        for index in find_altered_texts(tokenizer, distinct_texts)
    }
    for text, ids in zip(distinct_texts, tokenizer.encode_targets(distinct_texts), strict=True):
        if len(ids) > max_tokens:
            causes[text] = f"an answer of over {max_tokens:,} tokens (text.reply_tokens)"
    return causes


def select_learnable_sets(
    question_sets: Sequence[QuestionSet], tokenizer: Tokenizer, max_tokens: int
) -> LearnableSets:
    """Omits the entries with an unlearnable answer. An unlearnable reply becomes the answer."""
    entry_sets = [item for item in question_sets if item.kind == ENTRY]
    texts = (text for item in entry_sets for text in (item.snippet.answer, *item.replies))
    causes = find_unlearnable_texts(texts, tokenizer, max_tokens)
    kept_sets, skipped, omitted_answers = [], [], set()
    for question_set in question_sets:
        snippet = question_set.snippet
        if question_set.kind == ENTRY and snippet.answer in causes:
            skipped.append(SkippedRecord(causes[snippet.answer], f'id "{snippet.id}"'))
            omitted_answers.add(snippet.answer)
        else:
            replies = tuple(snippet.answer if r in causes else r for r in question_set.replies)
            kept_sets.append(dataclasses.replace(question_set, replies=replies))
    notes = (
        f"{note} An answer policy serves their stored text; the student alone cannot answer them."
        for note in summarize_skipped_records("student's FAQ rows", skipped)
    )
    return LearnableSets(kept_sets, frozenset(omitted_answers), tuple(notes))

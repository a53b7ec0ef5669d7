"""Finds the answers and replies that a tokenizer cannot reproduce."""

import itertools
from collections.abc import Sequence

from ra2fd_jax.data.records import Corpus
from ra2fd_jax.preprocessing.round_trip import find_altered_texts
from ra2fd_jax.preprocessing.tokenizer import Tokenizer

_EXCERPT_LENGTH = 80


def describe_altered_answers(tokenizer: Tokenizer, corpus: Corpus) -> str:
    """Returns the count of altered FAQ answers with the first as an example, or "" if none."""
    entries = corpus.knowledge_base if corpus.snippets else []
    answers = [(entry.answer, entry.source_location) for entry in entries if not entry.passage]
    return _describe_altered_texts(tokenizer, answers, "FAQ answers")


def describe_altered_replies(tokenizer: Tokenizer, corpus: Corpus) -> str:
    """Like `describe_altered_answers`, for the reference replies of the dialogues."""
    turns = corpus.train + corpus.validation + corpus.test if corpus.has_dialogues else []
    replies = [(turn.response, turn.source_location) for turn in turns]
    return _describe_altered_texts(tokenizer, replies, "replies")


def _describe_altered_texts(
    tokenizer: Tokenizer, texts_and_locations: Sequence[tuple[str, str]], plural_noun: str
) -> str:
    altered_texts = find_altered_texts(tokenizer, [text for text, _ in texts_and_locations])
    if not altered_texts:
        return ""
    index, decoded_text = next(iter(altered_texts.items()))
    text, source_location = texts_and_locations[index]
    before, after = _excerpt_difference(text, decoded_text)
    return (
        f"the tokenizer alters {len(altered_texts):,} of {len(texts_and_locations):,} "
        f'{plural_noun} (the first: {source_location}, where "{before}" becomes "{after}").'
    )


def _excerpt_difference(before: str, after: str) -> list[str]:
    """Shortens long texts to a window around their first difference, ignoring whitespace runs."""
    texts = [" ".join(text.split()) for text in (before, after)]
    start = 0
    if max(map(len, texts)) > _EXCERPT_LENGTH:
        pairs = enumerate(itertools.zip_longest(*texts))
        first_difference = next(index for index, (old, new) in pairs if old != new)
        start = max(first_difference - _EXCERPT_LENGTH // 2, 0)
    end = start + _EXCERPT_LENGTH
    return ["..." * (start > 0) + text[start:end] + "..." * (end < len(text)) for text in texts]

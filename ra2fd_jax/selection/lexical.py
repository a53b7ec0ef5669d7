"""TF-IDF similarity over character n-grams, which survives typos and needs no language model."""

import collections
import functools
import math
import re
import unicodedata
from collections.abc import Iterable

_NGRAM_LENGTHS = (3, 4, 5)
_MAX_CHARACTERS = 1000
_EMOJI_SELECTOR = "\ufe0f"  # A combining mark, which follows many emoji.

SparseVector = dict[str, float]


class NgramVectorizer:
    """Weights each n-gram by its inverse frequency among `texts`."""

    def __init__(self, texts: Iterable[str]) -> None:
        distinct_texts = set(texts)
        self._text_count = len(distinct_texts)
        self._text_counts = collections.Counter(
            ngram for text in distinct_texts for ngram in _extract_ngrams(text)
        )

    def vectorize(self, text: str) -> SparseVector:
        """Returns the unit vector of `text`. An n-gram that no text has gets the highest weight."""
        weights = {
            ngram: 1 + math.log((1 + self._text_count) / (1 + self._text_counts[ngram]))
            for ngram in _extract_ngrams(text)
        }
        norm = math.hypot(*weights.values())
        return {ngram: weight / norm for ngram, weight in weights.items()}


def compute_sparse_cosine(first: SparseVector, second: SparseVector) -> float:
    """Returns the dot product of two unit vectors."""
    return math.fsum(first[ngram] * second[ngram] for ngram in first.keys() & second.keys())


def split_words(text: str) -> list[str]:
    """Returns the case-folded words of `text`."""
    return re.findall(r"\w+", text.casefold())


@functools.lru_cache(16384)
def normalize_question(question: str) -> str:
    """Returns a key that ignores letter case and punctuation, for exact matching.

    It keeps the symbols that distinguish questions, as in "C++" and "C#", and the combining marks
    that are the vowels of scripts such as Devanagari.
    """
    text = unicodedata.normalize("NFC", question).casefold()
    characters = (c if _is_significant(c) else " " for c in text)
    return " ".join("".join(characters).split())


def _is_significant(character: str) -> bool:
    category = unicodedata.category(character)
    is_mark = category[0] == "M" and character != _EMOJI_SELECTOR
    return character.isalnum() or character in "_#%" or is_mark or category in ("Sc", "Sm")


def _extract_ngrams(text: str) -> list[str]:
    padded_words = [f" {word} " for word in split_words(text[:_MAX_CHARACTERS])]
    ngrams = (
        word[start : start + length]
        for word in padded_words
        for length in _NGRAM_LENGTHS
        for start in range(len(word) - length + 1)
    )
    return list(dict.fromkeys(ngrams))

"""Imitates a user's letter case and typos."""

import random
import re

_TYPO_PROBABILITY = 0.12
_UPPER_CASE_PROBABILITY = 0.05
_TITLE_CASE_PROBABILITY = 0.02
# In a shorter word, a typo often gives another word.
_LONG_WORD_PATTERN = re.compile(r"\b[^\W\d_]{5,}\b")


def add_typing_noise(utterance: str, rng: random.Random) -> str:
    """Returns `utterance`, sometimes with one typo, and sometimes in upper or title case."""
    if rng.random() < _TYPO_PROBABILITY and (words := [*_LONG_WORD_PATTERN.finditer(utterance)]):
        index = rng.randrange(*_get_inner_span(rng.choice(words)))
        first, second = utterance[index], utterance[index + 1]
        # A deletion, a repetition or a transposition.
        replacement = rng.choice([second, first + first + second, second + first])
        utterance = utterance[:index] + replacement + utterance[index + 2 :]
    draw = rng.random()
    if draw < _UPPER_CASE_PROBABILITY:
        return utterance.upper()
    if draw < _UPPER_CASE_PROBABILITY + _TITLE_CASE_PROBABILITY:
        return " ".join(word[:1].upper() + word[1:] for word in utterance.split(" "))
    return utterance


def _get_inner_span(word: re.Match[str]) -> tuple[int, int]:
    return word.start() + 1, word.end() - 1

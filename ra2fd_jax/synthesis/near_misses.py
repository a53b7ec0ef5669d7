"""Questions that differ from an entry's by an antonym. Embeddings cannot tell the two apart."""

import functools
import re
import zlib
from collections.abc import Iterable, Iterator

from ra2fd_jax.answering import antonyms
from ra2fd_jax.metrics.english.questions import extract_topic_stems

_WORD_PATTERN = re.compile(r"(?<![{\w'])[^\W\d_]+(?![\w'])")
# An answer such as "From 9 to 5" gives both extremes without naming either.
_RANGE_PATTERN = re.compile(
    r"\d[ .apm]{0,6}(?:to|and|until|till|-|\u2013) ?\W?\d|\buntil\b", re.IGNORECASE
)


def substitute_antonyms(question: str) -> Iterator[tuple[str, str]]:
    """For each word with antonyms, yields one, and `question` with it instead of the word."""
    for match in _WORD_PATTERN.finditer(question):
        if choices := _find_antonyms(match[0].lower()):
            antonym = choices[zlib.crc32(question.encode()) % len(choices)]
            replacement = antonym.capitalize() if match[0][0].isupper() else antonym
            yield antonym, question[: match.start()] + replacement + question[match.end() :]


class EntryVocabulary:
    """The words of an entry's real `questions` and of its `answer`."""

    def __init__(self, questions: Iterable[str], answer: str) -> None:
        question_text = " ".join(questions)
        self._question_words = _extract_words(question_text)
        self._words = self._question_words | _extract_words(answer)
        self._stems = extract_topic_stems(f"{question_text} {answer}")
        self._has_range = bool(_RANGE_PATTERN.search(answer))

    def covers(self, word: str) -> bool:
        """Returns whether the entry may answer a question with the lower-case antonym `word`."""
        opposites = _find_antonyms(word)
        is_range_limit = self._has_range and len(opposites) == 1 and self._contains(opposites[0])
        return is_range_limit or self._contains(word)

    def is_opposed_by(self, question: str) -> bool:
        """Returns whether `question` has an uncovered antonym of a word of the real questions."""
        return any(
            not self._question_words.isdisjoint(_find_antonyms(word)) and not self.covers(word)
            for word in _extract_words(question)
        )

    def _contains(self, word: str) -> bool:
        return word in self._words or not self._stems.isdisjoint(extract_topic_stems(word))


@functools.lru_cache(65536)
def _find_antonyms(word: str) -> tuple[str, ...]:
    # "May" is far more often a verb than a month.
    return () if word == "may" else tuple(antonyms.find_antonyms(word))


def _extract_words(text: str) -> set[str]:
    return set(_WORD_PATTERN.findall(text.lower()))

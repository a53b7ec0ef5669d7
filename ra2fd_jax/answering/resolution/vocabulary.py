"""The words of an FAQ, and spelling correction against them."""

import collections
import functools
import re
import string
from collections.abc import Callable, Iterable, Iterator, Sized

from ra2fd_jax.answering.word_lists import FUNCTION_WORDS, LIGHT_WORDS, list_words

_CORRECTABLE_WORD_PATTERN = re.compile(r"(?<![\w'@/.-])[A-Za-z]{4,24}(?![\w@/]|\.\w|'t)")
_MAX_CHECKED_WORDS = 48  # Per text, among those that the FAQ does not have.
_INFLECTION_PATTERN = re.compile(r"(?<=\w{3})(?:(?<!s)s|es|ed|ing|er|ers|ly|able)$")
_KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_SIMILAR_SOUNDS = ("aeiouy", "csz", "ck")
_MIN_PHONETIC_LENGTH = 7  # A shorter word with another vowel is often a real word.
# These are rare in other languages, unlike "a", "in" and "is".
_ENGLISH_MARKERS = ("the", "you", "are", "and", "how", "what", "can", "there", "my", "it", "does")
_MIN_ENGLISH_MARKER_FRACTION = 0.02


class Vocabulary:
    """The words of `texts` and of the entity `names`.

    `tokenize` is the encoder's subword tokenizer. It serves as the dictionary: a word that is one
    token is a real word.

    Attributes:
        is_english: Whether `texts` are in English. If not, no spelling is corrected.
    """

    def __init__(
        self, texts: Iterable[str], names: Iterable[str], tokenize: Callable[[str], Sized]
    ) -> None:
        self._counts = collections.Counter(word for text in texts for word in list_words(text))
        self._name_words = {word for name in names for word in list_words(name)}
        self._words = {*self._counts, *self._name_words, *FUNCTION_WORDS, *LIGHT_WORDS}
        self._tokenize = tokenize
        self._find_correction = functools.lru_cache(16384)(self._search_correction)
        marker_count = sum(self._counts[word] for word in _ENGLISH_MARKERS)
        self.is_english = marker_count >= _MIN_ENGLISH_MARKER_FRACTION * self._counts.total()

    def __contains__(self, word: str) -> bool:
        """Returns whether `texts` have the lower-case `word`, in the singular or the plural."""
        return any(form in self._counts for form in (word, f"{word}s", word.removesuffix("s")))

    def correct_spelling(self, text: str) -> str:
        """Replaces each non-word that is one typo away from a word of the FAQ."""
        remaining_count = _MAX_CHECKED_WORDS if self.is_english else 0

        def correct_word(match: re.Match[str]) -> str:
            nonlocal remaining_count
            word = match[0].lower()
            if word in self._words or not remaining_count:
                return match[0]
            remaining_count -= 1
            correction = self._find_correction(word)
            if correction == word or match[0].islower():
                return match[0] if correction == word else correction
            if match[0].isupper():
                return correction.upper() if is_upper_case else match[0]  # Else an acronym.
            may_be_other_name = match.start() > 0 and correction not in self._name_words
            return match[0] if may_be_other_name else correction.capitalize()

        is_upper_case = text.isupper()
        return _CORRECTABLE_WORD_PATTERN.sub(correct_word, text)

    def is_real_word(self, word: str) -> bool:
        """Returns whether the lower-case `word`, or its uninflected form, is in the dictionary."""
        stem = _INFLECTION_PATTERN.sub("", word)
        forms = (word, stem, f"{stem}e") if stem != word else (word,)
        return any(form in self._words or len(self._tokenize(form)) == 1 for form in forms)

    def _search_correction(self, word: str) -> str:
        if self.is_real_word(word):
            return word
        candidates = self._words.intersection(_generate_edits(word))
        # A letter is more often omitted than added: "ther" is "there", and not "the".
        return max(
            candidates, key=lambda w: (len(w) >= len(word), self._counts[w], w), default=word
        )


def is_typo(word: str, intended_word: str) -> bool:
    """Returns whether one plausible slip turns the lower-case `intended_word` into `word`."""
    is_correctable = _CORRECTABLE_WORD_PATTERN.fullmatch(word)
    return bool(is_correctable) and intended_word in _generate_edits(word)


def _generate_edits(word: str) -> Iterator[str]:
    """The first letter is kept, since it separates words such as "reactivate" and "deactivate"."""
    yield word[1] + word[0] + word[2:]
    is_long = len(word) >= _MIN_PHONETIC_LENGTH
    for index in range(1, len(word) + 1):
        head, tail = word[:index], word[index:]
        yield from (head + letter + tail for letter in string.ascii_lowercase)
        if tail:
            yield head + tail[1:]
            yield head + tail[1:2] + tail[0] + tail[2:]
            yield from (
                head + letter + tail[1:] for letter in _list_confusable_letters(tail[0], is_long)
            )


@functools.cache
def _list_confusable_letters(letter: str, includes_sounds: bool) -> str:
    """Returns the letters on the neighbouring keys, and those that can sound like `letter`."""
    row = next(index for index, keys in enumerate(_KEYBOARD_ROWS) if letter in keys)
    column = _KEYBOARD_ROWS[row].index(letter)
    rows = _KEYBOARD_ROWS[max(row - 1, 0) : row + 2]
    neighbours = "".join(keys[max(column - 1, 0) : column + 2] for keys in rows)
    sounds = (group for group in _SIMILAR_SOUNDS if includes_sounds and letter in group)
    return neighbours + "".join(sounds)

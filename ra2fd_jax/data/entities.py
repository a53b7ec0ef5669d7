"""Finds mentions of a knowledge base's entities, including shortened and misspelled names."""

import collections
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ra2fd_jax.data.records import Snippet

_WORD_PATTERN = re.compile(r"&|[^\W_]+(?:['\u2019][^\W_]+)?")
_STOP_WORDS = frozenset(["a", "an", "and", "at", "by", "de", "for", "in", "of", "on", "the", "to"])
_MAX_NAME_WORDS = 16  # Later words of a name are ignored.
_POSITION_DECAY = 0.7  # Users drop the end of a name, so each word weighs less than the previous.
_MIN_COVERAGE = 0.35
_MIN_SINGLE_WORD_TYPO_LENGTH = 8  # In letters. "Thanks" is not a typo for "Thanh".
_CORRECTABLE_WORD_LENGTHS = range(5, 30)


class Mention(NamedTuple):
    """The characters `text[start:end]`, and each entity that they may refer to.

    An entity's coverage is the weighted fraction of its name in the mention: 1 for the full name.
    """

    start: int
    end: int
    coverage_by_entity: dict[str, float]


class Entities:
    """An index of the entity names of `snippets`. It is falsy if there are none.

    With `include_domains`, the domain of a snippet without an entity is indexed as a name.
    """

    def __init__(self, snippets: Iterable[Snippet], include_domains: bool = False) -> None:
        vocabularies = collections.defaultdict(set)
        for snippet in snippets:
            name = snippet.entity or (snippet.domain if include_domains else "")
            vocabularies[name].update(_WORD_PATTERN.findall(f"{snippet.question} {snippet.answer}"))
        words_by_name = {
            name: words[:_MAX_NAME_WORDS]
            for name in vocabularies
            if (words := normalize_words(name))
        }
        normalized = {word: _normalize_word(word) for word in set().union(*vocabularies.values())}
        # Per word, the number of entities whose entries use it other than in their name.
        self._common_word_counts = collections.Counter(
            word
            for name, vocabulary in vocabularies.items()
            for word in {normalized[w] for w in vocabulary}.difference(words_by_name.get(name, ()))
        )
        name_counts = collections.Counter(w for words in words_by_name.values() for w in set(words))
        self._coverage_by_form: dict[str, dict[str, float]] = collections.defaultdict(dict)
        for name, words in words_by_name.items():
            idf_weights = [math.log1p(len(words_by_name) / name_counts[word]) for word in words]
            for form, coverage in self._generate_name_forms(words, idf_weights):
                coverages = self._coverage_by_form[form]
                coverages[name] = max(coverage, coverages.get(name, 0))
        self._corrections = {
            deletion: word
            for word in sorted(name_counts, reverse=True)
            for deletion in _list_single_deletions(word)
        } | {word: word for word in name_counts}
        self._max_mention_words = max(map(len, words_by_name.values()), default=0) + 1

    def __bool__(self) -> bool:
        return bool(self._coverage_by_form)

    def find_mentions(self, text: str) -> list[Mention]:
        """Returns the mentions in `text` in order, taking the longest match at each start."""
        matches = list(_WORD_PATTERN.finditer(text)) if self else []
        words = [self._correct_spelling(_normalize_word(match[0])) for match in matches]
        mentions, previous_end = [], 0
        for start in range(len(words)):
            # Words are joined without spaces, so that "guesthouse" matches "guest house".
            forms = list(itertools.accumulate(words[start : start + self._max_mention_words]))
            for end in range(start + len(forms), max(start, previous_end), -1):
                coverages = self._coverage_by_form.get(forms[end - start - 1], {})
                if end - start == 1:
                    coverages = self._discount_single_word(coverages, matches[start], words[start])
                elif _STOP_WORDS.issuperset(words[start:end]):
                    continue
                if coverages:
                    offsets = matches[start].start(), matches[end - 1].end()
                    mentions.append(Mention(*offsets, coverages))
                    previous_end = end
                    break
        return mentions

    def _discount_single_word(
        self, coverages: dict[str, float], match: re.Match[str], corrected_word: str
    ) -> dict[str, float]:
        """A word that is not capitalized like a name is often a common word, such as "north"."""
        preceding_text = match.string[max(match.start() - 3, 0) : match.start()]
        starts_sentence = preceding_text.strip()[-1:] in ".!?"
        if not coverages or (match[0][0].isupper() and not starts_sentence):
            return coverages
        was_corrected = _normalize_word(match[0]) != corrected_word
        if was_corrected and len(corrected_word) < _MIN_SINGLE_WORD_TYPO_LENGTH:
            return {}
        is_rare = self._common_word_counts[corrected_word] < 2
        return {
            name: coverage if coverage == 1 and (is_rare or name.islower()) else coverage / 2
            for name, coverage in coverages.items()
        }

    def _generate_name_forms(
        self, words: list[str], idf_weights: list[float]
    ) -> Iterator[tuple[str, float]]:
        """Yields the full name and its distinctive n-grams, each with its coverage."""
        content_indices = [index for index, word in enumerate(words) if word not in _STOP_WORDS]
        content_indices = content_indices or [len(words) - 1]
        weights = [
            idf_weights[index] * _POSITION_DECAY**rank for rank, index in enumerate(content_indices)
        ]
        yield "".join(words), 1.0
        for first, last in itertools.combinations_with_replacement(range(len(weights)), 2):
            ngram = words[content_indices[first] : content_indices[last] + 1]
            coverage = sum(weights[first : last + 1]) / sum(weights)
            is_common = self._common_word_counts[ngram[0]] > 1 or len(ngram[0]) < 3
            if coverage >= _MIN_COVERAGE and not (len(ngram) == 1 < len(words) and is_common):
                yield "".join(ngram), coverage

    def _correct_spelling(self, word: str) -> str:
        if len(word) not in _CORRECTABLE_WORD_LENGTHS or word in self._common_word_counts:
            return word
        candidates = map(self._corrections.get, (word, *_list_single_deletions(word)))
        return next((c for c in candidates if c and c[0] == word[0]), word)


def replace_mentions(text: str, mentions: Iterable[Mention], replacement: str) -> str:
    """Returns `text` with each of `mentions`, which must be in order, replaced."""
    segments, previous_end = [], 0
    for mention in mentions:
        segments.append(text[previous_end : mention.start])
        previous_end = mention.end
    return replacement.join([*segments, text[previous_end:]])


def contains_name(text: str, name: str) -> bool:
    """Returns whether `text` contains the full `name`, ignoring case and punctuation."""
    normalized_name = " ".join(normalize_words(name)).removeprefix("the ")
    if not normalized_name:
        return False
    return f" {normalized_name} " in f" {' '.join(normalize_words(text))} "


def normalize_words(text: str) -> list[str]:
    """Splits `text` into words without case, accents, punctuation or a final "s"."""
    return [_normalize_word(word) for word in _WORD_PATTERN.findall(text)]


def _normalize_word(word: str) -> str:
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", word.casefold())))
    letters = letters or "and"  # "&" has no letters.
    return letters.removesuffix("s") if len(letters) > 3 else letters


def _list_single_deletions(word: str) -> list[str]:
    """Two words are one typo apart if they, or any of their single-letter deletions, are equal."""
    if len(word) not in _CORRECTABLE_WORD_LENGTHS or not word.isalpha():
        return []
    return [word[:index] + word[index + 1 :] for index in range(1, len(word))]

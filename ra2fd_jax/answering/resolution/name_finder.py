"""Finds the names in an utterance: of the FAQ's entities, and of entities that it does not have."""

import collections
import dataclasses
import enum
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ra2fd_jax.answering import word_lists
from ra2fd_jax.answering.resolution.vocabulary import Vocabulary, is_typo
from ra2fd_jax.answering.word_lists import PROPER_NON_ENTITIES, VENUE_NOUNS, make_word_set
from ra2fd_jax.data.entities import Entities, Mention, normalize_words
from ra2fd_jax.selection.entries import FaqEntry

# These can refer to any entity, whatever its name.
GENERIC_NOUNS = make_word_set("hotel restaurant guesthouse house")
# After "the", these are more often a part of an entity than an entity.
_FACILITY_NOUNS = make_word_set(
    "bar kitchen shop store spa gym club grill tower gallery bank plaza"
)
_MODEL_SUFFIXES = make_word_set("pro max plus mini ultra lite xl")
_STREET_NOUNS = make_word_set("road rd street st avenue ave lane way drive square station airport")
# Before a noun, these describe an entity without naming it.
_DESCRIPTORS = word_lists.NATIONALITIES | make_word_set(
    "first second last next earliest latest early late morning evening night same other whole main",
    "nearest closest nearby local cheap cheaper cheapest expensive moderate priced best good nice",
    "recommended suggested chosen particular specific guest star gift coffee onsite site entire",
)
_LOCATIVE_NOUNS = _STREET_NOUNS | make_word_set(
    "moment time weekend end start door desk counter reception entrance gate table front back top",
    "property place location venue facility establishment attraction building premises pool beach",
)
_CONTEXT_CHARACTERS = 48
_MAX_NAME_WORDS = 8
_MAX_SHORT_NAME_ENTITIES = 5
_NEGATION_PATTERN = re.compile(
    r"(?:(?:(?<!why )\bnot|\b\w+n't|\b(?:do|did)nt|\bnever|\bno longer)(?: (?:mean|meant|want|need"
    r"|like|say|care|ask|asking|talking|stay|staying|going|visiting|interested))?|\b(?:instead of"
    r"|rather than|other than|except|forget|never ?mind|skip|ignore|scratch|unlike|apart from"
    r"|besides))(?: (?:at|in|on|to|for|about))? (?:the )?$"
)
# "Doesn't NAME have a pool?" does not reject the name.
_NEGATIVE_QUESTION_PATTERN = re.compile(r"\w+n't (?:the )?")
# Contexts in which a phrase is the entity that is being discussed.
_SUBJECT_CONTEXT_PATTERN = re.compile(
    r"(?:(?<!located )(?<!look )\bat|^\W*(?:and|or)(?: for| in| on)?|\b(?:does|(?:what|how) about"
    r"|question about|recommend|suggest|try|called|named|name is|meant?|booked(?: you)?|found"
    r"|there is|there's|(?:i|we) (?:also )?have)) (?:the )?$"
    r"|\b(?:is|will|on|in|into|aboard|about|for) the $"
)
_SUBJECT_VERB_PATTERN = re.compile(
    r" (?:is (?:an?|located|in|on)|has|offers|serves|allows|(?:\w+[ -])?(?:friendly|accessible))\b"
)
_ADDRESS_CONTEXT_PATTERN = re.compile(
    r"\b(?:located (?:at|in|on)(?: the)?|(?:is|are) at(?: the)?|address is|\d{1,4}[a-z]?"
    rf"|(?:{'|'.join(sorted(_STREET_NOUNS))}),?) $"
)
_INDEFINITE_CONTEXT_PATTERN = re.compile(r"\b(?:an?|any|some|another|my|our) $")
_DEFINITE_CONTEXT_PATTERN = re.compile(r"\b(?:the|this|that) $")


class NameKind(enum.IntEnum):
    """In an utterance with several names, only those of the highest kind count."""

    NOUN = 0  # Such as "the cafe".
    UNCERTAIN = 1  # Not in the FAQ, and possibly not an entity: "at Luigi's".
    SHORT = 2  # A part of the name of an entity.
    FULL = 3  # The name of an entity or, with no `entities`, clearly that of an unknown one.


@dataclasses.dataclass(frozen=True)
class Name:
    """The characters `start:end` of an utterance.

    Attributes:
        entities: Those of the FAQ that it may refer to.
        words: Its normalized words.
        is_introduced: Whether its context presents it as the subject, as in "I suggest NAME".
        is_negated: As in "not the NAME". The range then includes the negation.
    """

    start: int
    end: int
    kind: NameKind
    entities: tuple[str, ...]
    words: frozenset[str]
    is_introduced: bool = False
    is_negated: bool = False


class _Token(NamedTuple):
    start: int
    end: int
    word: str
    is_capitalized: bool  # False in a text whose letter case carries no information.
    starts_sentence: bool
    follows_space: bool  # Only a space or a hyphen separates it from the previous token.


class NameFinder:
    """Finds names by the `entities` index of `entries`, by capitalization and by context."""

    def __init__(
        self, entries: Sequence[FaqEntry], entities: Entities, vocabulary: Vocabulary
    ) -> None:
        self._entities, self._vocabulary = entities, vocabulary
        self._domains = {entry.entity: entry.snippet.domain.lower() for entry in entries}
        self._words = {name: normalize_words(name) for name in self._domains if name}
        self._names_by_word = collections.defaultdict(list)
        for name, words in self._words.items():
            for word in dict.fromkeys(words):
                self._names_by_word[word].append(name)
        last_words = collections.Counter(
            words[-1] for words in map(word_lists.list_words, self._words) if len(words) > 1
        )
        self._head_nouns = VENUE_NOUNS | {
            word
            for word, count in last_words.items()
            if count > 1 and word.isalpha() and word not in vocabulary
        }
        venue_count = sum(count for word, count in last_words.items() if word in VENUE_NOUNS)
        self._has_venues = 4 * venue_count >= len(self._words)
        questions = {question for entry in entries for question in entry.search_questions}
        self._question_bigrams = {
            bigram
            for text in questions
            for bigram in itertools.pairwise(word_lists.list_words(text))
        }

    def find_names(self, text: str) -> list[Name]:
        """Returns the names in `text`, in order."""
        tokens = _tokenize(text)
        if tokens and text in self._words:  # Even a common word is a name if it is all of `text`.
            return [_make_name(tokens, NameKind.FULL, [text])]
        indices_by_start = {token.start: index for index, token in enumerate(tokens)}
        indices_by_end = {token.end: index + 1 for index, token in enumerate(tokens)}
        names: list[Name] = []
        for mention in self._entities.find_mentions(text):
            first, last = indices_by_start.get(mention.start), indices_by_end.get(mention.end)
            if first is None or last is None or (names and mention.start < names[-1].end):
                continue
            if name := self._classify_mention(text, tokens, first, last, mention):
                names.append(name)
        used_offsets = {offset for name in names for offset in range(name.start, name.end)}
        for is_used, group in itertools.groupby(tokens, lambda token: token.start in used_offsets):
            if not is_used:
                names += self._find_other_names(text, list(group))
        return [_read_context(text, name) for name in sorted(names, key=lambda name: name.start)]

    def _classify_mention(
        self, text: str, tokens: list[_Token], first: int, last: int, mention: Mention
    ) -> Name | None:
        coverage = max(mention.coverage_by_entity.values())
        entities = [name for name, value in mention.coverage_by_entity.items() if value == coverage]
        is_full = coverage > 0.999
        span = tokens[first:last]
        if not is_full and not any(map(self._is_distinctive, span)):
            return None
        left, right = self._extend_span(tokens, first, last, is_full)
        if any(self._is_other_word(token, entities[0]) for token in span):
            is_name = len(span) > 1
            return self._make_unknown_name(tokens[left:right], NameKind.FULL) if is_name else None
        extension = tokens[left:first] + tokens[last:right]
        if is_full:
            if any(self._changes_full_name(token, span) for token in extension):
                return self._make_unknown_name(tokens[left:right], NameKind.FULL)
            return _make_name(span, NameKind.FULL, entities)
        context = _get_context(text, tokens[left].start)
        if _INDEFINITE_CONTEXT_PATTERN.search(context) or _is_address(text, tokens[left:right]):
            return None
        if not span[0].is_capitalized and any(token.is_capitalized for token in extension):
            return None  # A common word before a name.
        entities = [
            name
            for name in mention.coverage_by_entity
            if all(self._fits_short_name(token, name) for token in extension)
        ]
        if not entities:
            return self._make_unknown_name(tokens[left:right], NameKind.FULL)
        if self._is_short_name(text, tokens[left:right], tokens[right : right + 1], entities):
            return _make_name(tokens[left:right], NameKind.SHORT, entities)
        return None

    def _extend_span(
        self, tokens: list[_Token], first: int, last: int, is_full: bool
    ) -> tuple[int, int]:
        """Adds the adjacent words that look like a part of the same name."""

        def continues_name(token: _Token) -> bool:
            if token.word in _MODEL_SUFFIXES or (token.word in self._head_nouns and not is_full):
                return True
            if not is_full and (len(token.word) == 1 or not token.word.isalpha()):
                return token.word not in word_lists.FUNCTION_WORDS and "'" not in token.word
            return _is_proper(token) and token.word not in self._vocabulary

        left, right = first, last
        while right < min(len(tokens), last + _MAX_NAME_WORDS) and tokens[right].follows_space:
            if not continues_name(tokens[right]):
                break
            right += 1
        while left > max(first - _MAX_NAME_WORDS, 0) and tokens[left].follows_space:
            if not _is_proper(tokens[left - 1]) or tokens[left - 1].starts_sentence:
                break
            left -= 1
        return left, right

    def _is_other_word(self, token: _Token, entity: str) -> bool:
        """The index matches any word one edit away, but "Crock" is no typo for "Clock"."""
        words = self._words[entity]
        if "".join(normalize_words(token.word)) in "".join(words):
            return False
        is_variant = any(is_typo(token.word, word) or word in token.word for word in words)
        return not is_variant and self._vocabulary.is_real_word(token.word)

    def _changes_full_name(self, token: _Token, span: list[_Token]) -> bool:
        """Other languages capitalize other words, such as every noun."""
        if token.is_capitalized and not span[-1].is_capitalized:
            return False
        is_neutral = token.word in self._head_nouns or token.word in _STREET_NOUNS
        return self._vocabulary.is_english and not is_neutral

    def _fits_short_name(self, token: _Token, entity: str) -> bool:
        if set(normalize_words(token.word)) <= set(self._words[entity]):
            return True
        return not token.is_capitalized and token.word == self._domains[entity]

    def _is_short_name(
        self, text: str, span: list[_Token], following: list[_Token], entities: list[str]
    ) -> bool:
        """A part of a name is often a common word or a town, so its context must mark a name."""
        if len(entities) > _MAX_SHORT_NAME_ENTITIES:
            return False
        context = _get_context(text, span[0].start)
        is_subject = not context.strip() or bool(_SUBJECT_CONTEXT_PATTERN.search(context))
        if span[0].is_capitalized and not span[0].starts_sentence:
            return (
                is_subject or len(span) > 1 or not context.endswith(("in ", "from ", "to ", "of "))
            )
        first_word = normalize_words(span[0].word)[0]
        if not any(
            first_word in self._words[name][: 1 + (self._words[name][0] == "the")]
            for name in entities
        ):
            return False
        if len(span) > 1:
            return is_subject or not all(token.word in self._vocabulary for token in span)
        if not self._vocabulary.is_real_word(span[0].word):
            return True
        is_modifier = any(
            token.follows_space
            and word_lists.is_content_word(token.word)
            and token.word not in self._vocabulary
            for token in following
        )
        return is_subject and not is_modifier and span[0].word not in self._vocabulary

    def _is_distinctive(self, token: _Token) -> bool:
        word = token.word
        is_common = word in self._head_nouns or word in _DESCRIPTORS or word in PROPER_NON_ENTITIES
        return not is_common and word_lists.is_content_word(word)

    def _find_other_names(self, text: str, tokens: list[_Token]) -> Iterator[Name]:
        """`tokens` are consecutive, and are not part of a mention of a known entity."""
        index = 0
        while index < len(tokens):
            end = index + 1
            while _is_proper(tokens[index]) and end < min(len(tokens), index + _MAX_NAME_WORDS):
                token = tokens[end]
                if not token.follows_space or not (_is_proper(token) or token.word in VENUE_NOUNS):
                    break
                end += 1
            name = None
            if _is_proper(tokens[index]):
                name = self._classify_proper_phrase(text, tokens[index:end])
            if not name and tokens[end - 1].word in self._head_nouns:
                name = self._classify_noun_phrase(text, tokens[max(end - 3, 0) : end])
            elif not name and self._is_lower_case_venue(text, tokens[index]):
                name = _make_name([tokens[index]], NameKind.UNCERTAIN, [])
            if name:
                yield name
            index = end

    def _is_lower_case_venue(self, text: str, token: _Token) -> bool:
        """Matches the end of "is there wifi at the ritz?", from a user who types no capitals."""
        return (
            self._has_venues
            and text.endswith("at the ", 0, token.start)
            and text[token.end : token.end + 2] in ("", "?")
            and text.islower()
            and self._is_distinctive(token)
            and token.word not in self._vocabulary
            and token.word not in _LOCATIVE_NOUNS
        )

    def _classify_proper_phrase(self, text: str, span: list[_Token]) -> Name | None:
        context = _get_context(text, span[0].start)
        is_address = _is_address(text, span)
        distinctive = [token for token in span if self._is_distinctive(token)]
        if is_address or not distinctive or _INDEFINITE_CONTEXT_PATTERN.search(context):
            return None
        is_subject = bool(_SUBJECT_CONTEXT_PATTERN.search(context))
        is_new = any(token.word not in self._vocabulary for token in distinctive)
        words = normalize_words(" ".join(token.word for token in span))
        candidates = min((self._names_by_word.get(word, []) for word in words), key=len)
        candidates = candidates if len(candidates) <= _MAX_SHORT_NAME_ENTITIES else []
        entities = [name for name in candidates if set(words) <= set(self._words[name])]
        if is_subject and is_new and entities:  # A later word of a name, which the index lacks.
            return _make_name(span, NameKind.SHORT, entities)
        if not self._vocabulary.is_english and not is_new:
            return None
        if len(span) > 1 and any(t.word in self._head_nouns and t.is_capitalized for t in span):
            return self._make_unknown_name(span, NameKind.FULL)
        has_verb = _SUBJECT_VERB_PATTERN.match(text, span[-1].end)
        if has_verb and span[0].starts_sentence and len(span) == 1:  # As in "Breakfast is in".
            is_new = is_new and not self._vocabulary.is_real_word(span[0].word)
        if is_new and (is_subject or has_verb):
            return self._make_unknown_name(span, NameKind.UNCERTAIN)
        return None

    def _classify_noun_phrase(self, text: str, tokens: list[_Token]) -> Name | None:
        """Classifies "the cafe", "the first ferry" or "the oak cafe", which end `tokens`."""
        noun, span = tokens[-1], tokens[-1:]
        for token in reversed(tokens[:-1]):
            if not span[0].follows_space or not word_lists.is_content_word(token.word):
                break
            span = [token, *span]
        context = _get_context(text, span[0].start)
        is_definite = bool(_DEFINITE_CONTEXT_PATTERN.search(context))
        is_title = all(token.is_capitalized for token in span[-2:]) and len(span) > 1
        if is_title and is_definite:
            return self._make_unknown_name(span, NameKind.FULL)
        if any(self._is_distinctive(t) and t.word not in self._vocabulary for t in span[:-1]):
            if is_definite or _SUBJECT_CONTEXT_PATTERN.search(context):
                return self._make_unknown_name(span, NameKind.UNCERTAIN)
            return None
        if not is_definite or (noun.word in _FACILITY_NOUNS and not noun.is_capitalized):
            return None
        entities = self._names_by_word.get(normalize_words(noun.word)[0], [])
        is_topic = noun.word in self._vocabulary or not _SUBJECT_CONTEXT_PATTERN.search(context)
        if noun.word not in GENERIC_NOUNS and not entities and is_topic:
            return None
        name = _make_name([noun], NameKind.NOUN, [] if noun.word in GENERIC_NOUNS else entities)
        # After a modifier, the noun is a part of the question, so the name has no characters.
        if len(span) > 1:
            return dataclasses.replace(name, end=name.start)
        is_demonstrative = not context.endswith("the ")
        return dataclasses.replace(name, start=noun.start - len("this ") * is_demonstrative)

    def _make_unknown_name(self, span: list[_Token], kind: NameKind) -> Name | None:
        """Returns None if the FAQ's own questions have the phrase, since it is then a topic."""
        bigrams = list(itertools.pairwise(token.word for token in span))
        is_topic = bigrams and self._question_bigrams.issuperset(bigrams)
        return None if is_topic else _make_name(span, kind, [])


def _tokenize(text: str) -> list[_Token]:
    matches = list(word_lists.WORD_PATTERN.finditer(text))
    has_case = any(match[0].islower() for match in matches)
    tokens: list[_Token] = []
    previous_end = 0
    for match in matches:
        gap = text[previous_end : match.start()]
        token = _Token(
            *match.span(),
            word=match[0].lower().removesuffix("'s"),
            is_capitalized=has_case and match[0][0].isupper(),
            starts_sentence=not tokens or any(mark in gap for mark in ".!?:"),
            follows_space=gap in (" ", "-", " & ") and not text.endswith("'s", 0, previous_end),
        )
        tokens.append(token)
        previous_end = match.end()
    return tokens


def _is_proper(token: _Token) -> bool:
    is_excluded = token.word in PROPER_NON_ENTITIES or token.word[:-1] in word_lists.WEEKDAYS
    return token.is_capitalized and not is_excluded and word_lists.is_content_word(token.word)


def _get_context(text: str, offset: int) -> str:
    return text[max(offset - _CONTEXT_CHARACTERS, 0) : offset].lower()


def _make_name(span: list[_Token], kind: NameKind, entities: Sequence[str]) -> Name:
    words = normalize_words(" ".join(token.word for token in span))
    return Name(span[0].start, span[-1].end, kind, tuple(entities), frozenset(words) - {"the"})


def _read_context(text: str, name: Name) -> Name:
    context = _get_context(text, name.start)
    match = _NEGATION_PATTERN.search(context)
    if match and not _NEGATIVE_QUESTION_PATTERN.fullmatch(match[0]):
        return dataclasses.replace(name, start=max(name.start - len(match[0]), 0), is_negated=True)
    is_introduced = _SUBJECT_CONTEXT_PATTERN.search(context) or _SUBJECT_VERB_PATTERN.match(
        text, name.end
    )
    return dataclasses.replace(name, is_introduced=bool(is_introduced))


def _is_address(text: str, span: list[_Token]) -> bool:
    has_street = any(token.word in _STREET_NOUNS for token in span[1:])
    return has_street or bool(_ADDRESS_CONTEXT_PATTERN.search(_get_context(text, span[0].start)))

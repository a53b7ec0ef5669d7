"""Detects a question that differs from an entry in one decisive word, as "close" from "open"."""

import collections
import functools
import itertools
import re
from typing import NamedTuple

from ra2fd_jax.answering import antonyms
from ra2fd_jax.answering.question_types import asks_for_other_value
from ra2fd_jax.answering.word_lists import is_content_word, list_words, make_word_set, stem_word
from ra2fd_jax.selection.entries import FaqEntry
from ra2fd_jax.selection.lexical import normalize_question

_MAX_CHARACTERS = 2000  # Of each text.
_MAX_QUESTIONS = 32  # Of an entry.
_MAX_SHORT_ANSWER_CHARACTERS = 160
_MAX_NARROW_QUESTIONS = 2  # An entry with more questions is about a whole subject.
# Senses that have no antonym.
_IDIOM_PATTERN = re.compile(
    r"\b(?:close (?:to|by)|how close|(?:last|next|this) (?:name|night|week|month|year|time)"
    r"|first (?:name|time)"
    r"|years? old|at least"
    r"|look after|make sure|before (?:i|we|you)|leave (?:my|our|a|the)|in the end)\b"
)
_CLOSING_TIME_PATTERN = re.compile(
    r"\b(?:how late|(?:until|till) (?:when|what time))\b(.{0,40}?)open"
)
# "There is no wifi" also answers a question about its password.
_NEGATION_PATTERN = re.compile(r"^(?:\S+ ){0,4}(?:no|not|\w+n't)\b", re.IGNORECASE)
_PARTICLE_PATTERN = re.compile(
    r"\b(turn|switch|pick|drop|log|sign|check)\w* (?:\w+ ){1,2}?(on|off|up|out)\b(?! \w)"
)
# An entry about a period covers both of its ends.
_PERIOD_PATTERN = re.compile(
    r"\b(?:opening|business|your|the|office) hours\b|\bhours of\b|\b24 ?(?:/7|hours)|\bbetween \d"
    r"|\d ?(?:[ap]\.?m\.?)? ?(?:to|until|till|through|[-\u2013]) ?(?:\d|midnight|noon)"
)
_PERIOD_ENDS = "open close start end"
_DAY_RANGE_PATTERN = re.compile(r"\b(?:every ?day|daily|all (?:week|year)|only)\b|day (?:to|thr|-)")
_NEGATED_WORD_PATTERN = re.compile(
    r"(?:un|non|dis|de)(\w{4,})|(?:in|im|ir|il)(\w{2,}(?:ble|al|ive|ent|id|ect|ete|ar|ure|ate))"
)
_NEGATED_PHRASE_PATTERN = re.compile(r"\b(?:not|without) (?:be\w* )?(\w+)")
_PSEUDO_PREFIXED_STEMS = frozenset(map(stem_word, make_word_set(*antonyms.PSEUDO_PREFIXED_WORDS)))
_NAMED_OBJECT_PATTERN = re.compile(r"\b(on|with|for|to|from) ([A-Z][^\W_]+)")
_YES_NO_PATTERN = re.compile(r"\W*(?:yes|no)\b", re.IGNORECASE)
_GROUPS = (
    *antonyms.QUESTION_GROUPS,
    *antonyms.AMOUNT_GROUPS,
    *antonyms.YES_NO_GROUPS,
    *antonyms.DETAIL_GROUPS,
)

# A group, and the index of an alternative. A negating prefix and a version number make groups too.
_Term = tuple[str, int | str]


class _EntryTerms(NamedTuple):
    covered: frozenset[_Term]  # All that the entry mentions.
    decisive_groups: frozenset[str]  # The entry is about one alternative of each.


def is_near_miss(question: str, entry: FaqEntry) -> bool:
    """Returns whether `question` asks for the opposite of what `entry` gives, or another detail."""
    questions, answer = entry.search_questions[:_MAX_QUESTIONS], entry.search_answer
    if normalize_question(question) in map(normalize_question, questions):
        return False
    if _find_contrasting_terms(question, entry) or _names_other_object(question, questions, answer):
        return True
    texts = (text[:_MAX_CHARACTERS].lower() for text in (question, " ".join(questions), answer))
    return _is_narrow(questions, answer) and asks_for_other_value(*texts)


def is_counterpart(question: str, near_miss: FaqEntry, entry: FaqEntry) -> bool:
    """Returns whether `entry` has the term of `question` whose opposite `near_miss` is about."""
    terms = _find_contrasting_terms(question, near_miss)
    return bool(terms & _get_entry_terms(entry).covered) and not is_near_miss(question, entry)


def shares_alternative(question: str, entry: FaqEntry) -> bool:
    """Returns whether both have a word of one alternative of the tables: "shut" and "close"."""
    terms = _extract_terms(question) & _get_entry_terms(entry).covered
    return any(group in antonyms.QUESTION_GROUPS for group, _ in terms)


def _find_contrasting_terms(question: str, entry: FaqEntry) -> set[_Term]:
    entry_terms, terms = _get_entry_terms(entry), _extract_terms(question)
    groups = entry_terms.decisive_groups - {group for group, _ in terms & entry_terms.covered}
    return {term for term in terms if term[0] in groups}


def _names_other_object(question: str, questions: tuple[str, ...], answer: str) -> bool:
    """Returns whether `question` replaces a name after a preposition: "with Jira", "with Slack"."""
    if len(questions) > _MAX_NARROW_QUESTIONS or len(answer) > _MAX_SHORT_ANSWER_CHARACTERS:
        return False
    objects = _NAMED_OBJECT_PATTERN.findall(question[:_MAX_CHARACTERS])
    entry_objects = _NAMED_OBJECT_PATTERN.findall(questions[0][:_MAX_CHARACTERS])
    entry_text = " ".join([*questions, answer]).lower()
    return any(
        preposition == entry_preposition
        and name.lower() not in entry_text
        and entry_name.lower() not in question.lower()
        and not _get_table_terms(entry_name)
        for (preposition, name), (entry_preposition, entry_name) in itertools.product(
            objects, entry_objects
        )
    )


def _get_table_terms(name: str) -> list[_Term]:
    """A name in the antonym tables, such as a weekday, is compared by its synonyms instead."""
    return _TERMS_BY_PHRASE.get(stem_word(name.lower()), [])


def _get_entry_terms(entry: FaqEntry) -> _EntryTerms:
    return _extract_entry_terms(entry.search_questions[:_MAX_QUESTIONS], entry.search_answer)


def _is_narrow(questions: tuple[str, ...], answer: str) -> bool:
    """Returns whether the entry states one fact, so that it has no details beyond its words."""
    is_short = len(answer) <= _MAX_SHORT_ANSWER_CHARACTERS
    return (
        is_short and len(questions) <= _MAX_NARROW_QUESTIONS and not _NEGATION_PATTERN.match(answer)
    )


@functools.lru_cache(4096)
def _extract_entry_terms(questions: tuple[str, ...], answer: str) -> _EntryTerms:
    question_terms = [_extract_terms(question) for question in questions]
    answer_terms = _extract_terms(answer)
    counts = collections.Counter(term for terms in question_terms for term in terms)
    groups = {group for (group, _), count in counts.items() if 2 * count >= len(questions)}
    is_short = len(answer) <= _MAX_SHORT_ANSWER_CHARACTERS
    if is_short and any(map(str.isdigit, answer)):
        asked_groups = {group for group, _ in counts}
        groups |= {g for g, _ in answer_terms if g in antonyms.AMOUNT_GROUPS} - asked_groups
    if _is_narrow(questions, answer):
        groups.update(antonyms.DETAIL_GROUPS)
    if not _YES_NO_PATTERN.match(answer):
        groups.difference_update(antonyms.YES_NO_GROUPS)
    text = " ".join([*questions, answer[:_MAX_CHARACTERS]]).lower()
    covered = answer_terms.union(counts)
    covered |= {(stem_word(word), "negated") for word in _NEGATED_PHRASE_PATTERN.findall(text)}
    if _PERIOD_PATTERN.search(text):
        covered |= _extract_terms(_PERIOD_ENDS)
    if _DAY_RANGE_PATTERN.search(answer[:_MAX_CHARACTERS].lower()):
        groups = {group for group in groups if "monday" not in group and "weekend" not in group}
    return _EntryTerms(covered, frozenset(groups))


@functools.lru_cache(1024)
def _extract_terms(text: str) -> frozenset[_Term]:
    text = _IDIOM_PATTERN.sub("", text[:_MAX_CHARACTERS].lower())
    text = _CLOSING_TIME_PATTERN.sub(r"\1close", text)
    words = list_words(re.sub(r"\bnon[ -]", "non", _PARTICLE_PATTERN.sub(r"\1 \2 \g<0>", text)))
    stems = [stem_word(word) for word in words]
    phrases = [*stems, *map("_".join, itertools.pairwise(stems))]
    terms: set[_Term] = {term for phrase in phrases for term in _TERMS_BY_PHRASE.get(phrase, ())}
    for word, stem in zip(words, stems, strict=True):
        match = _NEGATED_WORD_PATTERN.fullmatch(word)
        if match and stem not in _PSEUDO_PREFIXED_STEMS:
            terms.add((stem_word(match[1] or match[2]), "negated"))
        terms.add((stem, "plain"))
    for word, following in itertools.pairwise(words):
        if following.isdigit() and word.isalpha() and is_content_word(word):
            terms.add((f"{word} number", following))
    return frozenset(terms)


def _index_groups() -> dict[str, list[_Term]]:
    terms_by_phrase: dict[str, list[_Term]] = collections.defaultdict(list)
    for group in _GROUPS:
        for index, alternative in enumerate(group.split("|")):
            for phrase in alternative.split():
                terms_by_phrase["_".join(map(stem_word, phrase.split("_")))].append((group, index))
    return dict(terms_by_phrase)


_TERMS_BY_PHRASE = _index_groups()

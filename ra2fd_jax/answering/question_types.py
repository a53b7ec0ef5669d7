"""Compares what an English question asks for, such as a price, with what an entry gives."""

import re
from typing import NamedTuple

from ra2fd_jax.metrics.english.questions import extract_topic_stems


class _QuestionType(NamedTuple):
    question_pattern: re.Pattern[str]
    answer_pattern: re.Pattern[str]  # Matches an answer that may have a value of this type.


_TYPES = {
    name: _QuestionType(re.compile(rf"\b(?:{question_regex})\b"), re.compile(answer_regex))
    for name, (question_regex, answer_regex) in {
        "price": (
            r"how much|prices?|pricing|costs?|rates?|fees?|fares?|charges?"
            r"|expensive|cheap|free|pay",
            r"[$£€%]|\b(?:dollar|euro|pound|usd|gbp|eur|free|fee|cost|charg|pric|pay|includ)",
        ),
        "time": (
            r"^when|when (?:is|are|do|does|can|will|should)|times?|hours"
            r"|how (?:early|late|soon)",
            r"\d ?[ap]\.?m|\d[:.]\d\d|\b(?:noon|midnight|hour|minute|morning|evening|after|before"
            r"|until|from|within|daily|week)|\wday",
        ),
        "location": (
            r"where",
            r"\b(?:at|in|on|from|near|by|behind|beside|to|through|online)\b|\w\.\w",
        ),
        "frequency": (
            r"how (?:often|frequent\w*)|frequency",
            r"\b(?:every|each|per|once|twice|times|daily|hourly|weekly|monthly|yearly|annual)",
        ),
        "year": (r"(?:what|which) year", r"\d{4}|\byear"),
        "size": (
            r"size|dimensions?|height|width|how (?:big|large|tall|high|wide|heavy)",
            r"\d ?(?:[cmk]?m|ft|kg|lbs?|[kmgt]b|x)\b|\b(?:size|met|feet|foot"
            r"|inch|squar|large|small)",
        ),
    }.items()
}
# An entry that is asked about by one of these types gives that value, and little else.
_NARROW_TYPES = frozenset(["price", "time"])
# No entry gives one of these in passing, without words that show it.
_EXPLICIT_TYPES = frozenset(["frequency", "year", "size"])
_VALUE_QUESTION_PATTERN = re.compile(r"\b(?:what|when|how much)\b")
_COUNT_PATTERN = re.compile(r"\bhow many (\w{3,}?)s?\b")
_QUANTITY_PATTERN = re.compile(r"\b(?:how (?:many|much|long|often)|number|limit|max|min)")
_NUMERAL_REGEX = r"(?:\d+|one|two|three|four|five|six|seven|eight|nine|ten|unlimited)"


def asks_for_other_value(question: str, entry_question: str, answer: str) -> bool:
    """Returns whether `question` asks for something that the entry does not give.

    "When is lunch?" and "Can I cancel lunch?" both do, for "What is the price of lunch?". The
    texts must be short and in lower case.
    """
    types, entry_types = _find_types(question), _find_types(entry_question)
    if _lacks_count(question, entry_question, answer):
        return True
    missing_types = {t for t in types - entry_types if not _TYPES[t].answer_pattern.search(answer)}
    if missing_types & _EXPLICIT_TYPES:
        return True
    if not entry_types & _NARROW_TYPES or not _VALUE_QUESTION_PATTERN.search(entry_question):
        return False
    if types:
        return missing_types == types
    return not extract_topic_stems(question) <= extract_topic_stems(f"{entry_question} {answer}")


def _find_types(question: str) -> set[str]:
    return {name for name, patterns in _TYPES.items() if patterns.question_pattern.search(question)}


def _lacks_count(question: str, entry_question: str, answer: str) -> bool:
    """Returns whether `answer` has the noun of "how many", but does not count it."""
    match = _COUNT_PATTERN.search(question)
    if not match or match[1] not in answer or _QUANTITY_PATTERN.search(entry_question):
        return False
    return not re.search(rf"\b{_NUMERAL_REGEX} (?:\w+ ){{0,2}}{match[1]}", answer)

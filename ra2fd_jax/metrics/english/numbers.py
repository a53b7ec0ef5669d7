"""Extracts and compares numbers, prices and times of day in English text, in digits or words."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

_WORDS_BELOW_20 = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINAL_WORDS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_WORD_VALUES = {word: n for n, word in enumerate(_WORDS_BELOW_20.split())} | {
    word: 10 * n for n, word in enumerate(_TENS_WORDS.split(), 2)
}
_SCALE_VALUES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_IMPLIED_VALUES = {word: n for n, word in enumerate(_ORDINAL_WORDS.split(), 1)} | {
    "one": 1, "once": 1, "single": 1, "both": 2, "twice": 2, "couple": 2,
    "dozen": 12,
}  # fmt: skip
_IDIOM_REPLACEMENTS = {
    r"\b24 ?[/x-] ?7\b|\b(?:a?round.the.clock)\b": "24 hours",
    r"\b(?:12(?::00)? ?)?(?:noon|midday)\b": "12 pm",
    r"\b(?:12(?::00)? ?)?midnight\b": "12 am",
    r"\bhalf(?=[ -](?:price|off|fare))": "50%",
    r"\b(?:7|seven) days a week|\[\d+\]": "",  # A footnote marker is not a claim.
    r"(?<=\d),(?=\d{3}(?!\d))": "",
}
_SCALE_REGEX = rf"(?:{'|'.join(_SCALE_VALUES)})\b"
_BELOW_100_REGEX = (
    rf"(?:(?:{_TENS_WORDS.replace(' ', '|')})"
    rf"(?:[ -](?:{'|'.join(_WORDS_BELOW_20.split()[1:10])})\b)?"
    rf"|{_WORDS_BELOW_20.replace(' ', '|')})\b"
)
_NUMBER_PATTERN = re.compile(
    r"(?P<sign>[$£€] ?)?"
    r"(?:(?P<hour>[0-2]?\d)(?::|\.(?=\d\d ?[ap]\.?m\b))(?P<minute>[0-5]\d)(?!\d)"
    rf"|(?P<amount>(?:\d{{1,30}}(?:\.\d{{1,30}})?|\b{_BELOW_100_REGEX}|\ba(?= {_SCALE_REGEX}))"
    rf"(?: {_SCALE_REGEX}(?: (?:and )?{_BELOW_100_REGEX})?){{0,4}}))"
    r"(?: o'clock)?(?: ?(?:(?P<am>a\.? ?m\b|in the morning)"
    r"|(?P<pm>p\.? ?m\b|in the (?:aftern|even))"
    r"|(?P<percent>%|per ?cent\b)|(?P<money>(?:dollar|pound|euro|buck|usd|gbp|eur)s?\b)))?"
)
_UNIT_PATTERN = re.compile(r"[ -](?:minute|hour|night|week|month|year|mile|pet|dog|bag|child)\b")
_NOON_MINUTES = 12 * 60

_Quantity = tuple[Decimal, str]  # (value, unit). A time of day is in minutes after midnight.


class Number(NamedTuple):
    """The interpretations of one number in a text."""

    explicit: frozenset[_Quantity]  # "3:00" is either of two times.
    compatible: frozenset[_Quantity]  # A unitless "3" may also be a price, a percentage or a time.


def extract_numbers(text: str) -> list[Number]:
    """Returns the numbers in `text`, in order. "One" needs a unit, as it is usually a pronoun."""
    text = text.lower()
    for idiom, replacement in _IDIOM_REPLACEMENTS.items():
        text = re.sub(idiom, replacement, text)
    return [
        _parse_number(match)
        for match in _NUMBER_PATTERN.finditer(text)
        if match[0] != "one" or _UNIT_PATTERN.match(text, match.end())
    ]


def extract_implied_numbers(text: str) -> list[Number]:
    """Returns the numbers that words such as "third" or "both" support without stating them."""
    words = set(re.findall(r"[a-z]+", text.lower()))
    return [
        _make_unitless_number(Decimal(value))
        for word, value in _IMPLIED_VALUES.items()
        if word in words
    ]


def match_numbers(numbers: Iterable[Number], references: list[Number]) -> list[bool]:
    """Returns, for each of `numbers`, whether it can equal one of `references`."""
    explicit = {quantity for reference in references for quantity in reference.explicit}
    compatible = {quantity for reference in references for quantity in reference.compatible}
    return [
        bool(number.explicit & compatible or number.compatible & explicit) for number in numbers
    ]


def _parse_number(match: re.Match[str]) -> Number:
    value = Decimal(match["hour"]) if match["hour"] else _parse_amount(match["amount"])
    minutes = 60 * value + int(match["minute"] or 0)
    if (match["am"] or match["pm"]) and value <= 24:
        is_afternoon = bool(match["pm"]) or 12 < value < 24
        quantities = {(minutes % _NOON_MINUTES + _NOON_MINUTES * is_afternoon, "time")}
    elif match["hour"]:
        quantities = _make_times(minutes, may_be_12_hour=not match["hour"].startswith("0"))
    elif match["percent"]:
        quantities = {(value, "percent")}
    elif match["sign"] or match["money"]:
        quantities = {(value, "money")}
    else:
        return _make_unitless_number(value)
    return Number(frozenset(quantities), frozenset(quantities))


def _make_unitless_number(value: Decimal) -> Number:
    compatible = {(value, unit) for unit in ("", "money", "percent")}
    if value <= 24:  # As in "10" or "10.30".
        hours, fraction = divmod(value, 1)
        compatible |= _make_times(60 * hours + 100 * fraction, may_be_12_hour=True)
    elif 100 <= value < 2400 and value % 100 < 60:  # As in "1400".
        compatible |= _make_times(value // 100 * 60 + value % 100, may_be_12_hour=False)
    if 1900 <= value < 2000:  # 1950 matches "the 50s".
        compatible.add((value - 1900, ""))
    return Number(frozenset([(value, "")]), frozenset(compatible))


def _make_times(minutes: Decimal, may_be_12_hour: bool) -> set[_Quantity]:
    offsets = (0, _NOON_MINUTES) if may_be_12_hour and minutes < _NOON_MINUTES + 60 else (0,)
    return {((minutes + offset) % (2 * _NOON_MINUTES), "time") for offset in offsets}


def _parse_amount(text: str) -> Decimal:
    total = group = Decimal(0)
    for word in re.split("[ -]", text):
        if word == "hundred":
            group *= 100
        elif word in _SCALE_VALUES:
            total, group = total + group * _SCALE_VALUES[word], Decimal(0)
        elif word != "and":
            group += Decimal(1 if word == "a" else _WORD_VALUES.get(word, word))
    return total + group

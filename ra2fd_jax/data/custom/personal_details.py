"""Finds email addresses and phone, card and account numbers in a text, in linear time."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

EMAIL, PHONE, CARD, ACCOUNT, NAME = (
    "email addresses",
    "phone numbers",
    "card numbers",
    "account numbers",
    "names",
)
# These are plain words instead of special tokens, because a model may copy from its input.
REPLACEMENTS = {
    EMAIL: "an email address",
    PHONE: "a phone number",
    CARD: "a card number",
    ACCOUNT: "a number",
    NAME: "someone",
}

# Not \w: Chinese and Japanese put no space between an address and the words around it.
_ALPHANUMERIC = "0-9A-Za-z\u00c0-\u052f"
_EMAIL = re.compile(
    rf"(?<![{_ALPHANUMERIC}_.+%'-])[.'-]*+([{_ALPHANUMERIC}_.+%'-]++"
    rf"@(?:[{_ALPHANUMERIC}-]++\.)+[A-Za-z]{{2,}})"
)
_DIGIT = re.compile(r"\d")
_DIGITS = re.compile(r"\d+")
_IBAN = re.compile(r"\b[a-z]{2}\d\d(?: ?[a-z\d]){11,30}\b", re.IGNORECASE | re.ASCII)
# The replacements have the same length, so offsets stay valid.
_ASCII_SEPARATORS = str.maketrans("\t\u00a0\u2009\u202f\u2010\u2011\u2012\u2013", "    ----")
_CLOCK = r"(?:[01]\d|2[0-4])[0-5][05]"
_ORDINARY_NUMBER = re.compile(
    rf"""
    [$€£¥₹]\ ?\d[\d.,]*+                                    # A price.
    | (?=\d)(?<![\d+])(?<!\d[./-])(?:
        \d++\ ?(?:[$€£¥₹%]|(?:dollars|euros|pounds|usd|eur|gbp)\b)
        | \d\d?[./-]\d\d?[./-](?:19|20)?\d\d                # A date.
        | (?:19|20)\d\d[./-]\d\d?[./-]\d\d?
        | \d\d?:\d\d(?::\d\d)?(?:\ ?-\ ?\d\d?:\d\d)?        # A time, or opening hours.
        | \d\d?\.\d\d\ ?-\ ?\d\d?\.\d\d
        | \d\d?/\d\d?
        | (?<![\d)]\ )(?:
            {_CLOCK}\ ?-\ ?{_CLOCK}(?:\ {_CLOCK}\ ?-\ ?{_CLOCK})?
            | (?:19|20)\d\d(?:[ /-](?:19|20)\d\d){{1,9}}    # Years.
            | [1-9]\d{{4}}-\d{{4}}                          # A ZIP+4 code.
        )
    )(?![./-]?\d)
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Numbers that their label or unit identifies. They are too short to be card numbers.
_TECHNICAL_NUMBER = re.compile(
    r"""
    \b(?:sku|isbn|ean|upc|gtin|error|version|build|timestamp
        |(?:part|model|item|article|product)(?=\ ?(?:number|no\b|code|id\b|\#)))
    (?:[ .:\#]|(?:number|no|code|id|is)\b){1,8}+\d(?:-?\d){4,12}+(?![ -]?\d)
    | (?<![\d+])(?<![\d)][ -])\d{9,12}\ (?:bytes|rows|(?:milli)?seconds)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CARD_FRAGMENT = re.compile(
    r"(?:[*x\u2022]{4}[ -]?|\b(?:last (?:4|four) digits|cv[vc]2?)\b[^\d.?!\n]{0,25})(\d{3,4})\b",
    re.IGNORECASE,
)
_DIGIT_RUN = re.compile(r"(?<![\dA-Za-z_/=])(?<!\d[.,])\d++(?:(?: - |[ ./-]|[ ]?\(|\)[ -]?)\d++)*+")
_PHONE_CUE = re.compile(
    r"\b(?:(?:tele)?phone|tel|mobile|cell|fax|call|text|whatsapp|reach|my number)\b\D{0,25}$",
    re.IGNORECASE,
)
_DOTTED_PHONE = re.compile(r"(?:1\.)?\d{3}\.\d{3}\.\d{4}|0\d{1,4}(?:\.\d{2,4}){2,4}")
_TRAILING_QUANTITY = re.compile(r"(?<=\d{3}) \d\d?$")  # As in "020 7946 0000 24 hours a day".
_ACCOUNT_NOUN = (
    r"\b(?=[abcimoprstuv])"  # The lookahead for first letters only makes the search faster.
    r"(?:account|acct|order|customer|client|member|membership|subscriber|subscription|booking"
    r"|reservation|confirmation|reference|ref|invoice|ticket|case|claim|policy|tracking|contract"
    r"|transaction|passport|patient|user|routing|sort|iban|(?P<card>card|visa|mastercard|amex))\b"
)
_ACCOUNT_LABEL = r"(?:(?:number|num|no|nr|id|code|reference)\b|#)"
_ACCOUNT = re.compile(
    rf"{_ACCOUNT_NOUN}\.? ?(?P<label>{_ACCOUNT_LABEL})?"
    r"(?(label)(?: of| for (?:the|your|my) [a-z]{1,20}\b)?)"
    r"(?P<suffix> ?(?:that )?(?:ending|ends)(?: in| with)?)?"
    r"(?:[\s.:=#*\"'(-]|is\b|was\b){0,8}+"
    r"(?=(?P<value>(?>[a-z\d]{1,40}(?:[-/][a-z\d]{1,40}){0,6}(?: \d{3,8}\b){0,5}))(?![.,]?\d))",
    re.IGNORECASE,
)
_ACCOUNT_REQUEST = re.compile(rf"{_ACCOUNT_NOUN} {_ACCOUNT_LABEL}", re.IGNORECASE)
_HASH_NUMBER = re.compile(r"(?<![\w&/])#(\d{5,}+)\b")
_IDENTIFIER = re.compile(r"[A-Za-z\d]++(?:[-/][A-Za-z\d]++)*+")
_MAX_CARD_DIGITS = 19
_CUE_CHARACTERS = 40  # The window before a number in which `_PHONE_CUE` is searched.


class Detail(NamedTuple):
    """A personal detail at the character offsets `start`:`end` of a text."""

    kind: str
    start: int
    end: int
    key: str  # The same for every spelling of the detail.


def find_details(text: str) -> list[Detail]:
    """Returns the details in `text`, other than names, in order and without overlaps."""
    details = list(_find_emails(text))
    if _DIGIT.search(text):
        text = normalize_separators(text)
        details += _find_ibans(text)
        labelled_numbers = list(_find_labelled_numbers(text))
        text = _TECHNICAL_NUMBER.sub(_overwrite_match, _hide_ordinary_numbers(text))
        details += [*_find_account_numbers(text), *_find_digit_runs(text), *labelled_numbers]
    return remove_overlaps(details)


def find_requested_numbers(request: str, answer: str) -> list[Detail]:
    """Returns the identifiers in `answer` if `request` mentions an account number or the like."""
    if not (_DIGIT.search(answer) and _ACCOUNT_REQUEST.search(request)):
        return []
    return [
        Detail(ACCOUNT, *match.span(), normalize_identifier(match[0]))
        for match in _IDENTIFIER.finditer(_hide_ordinary_numbers(answer))
        if _is_identifier(match[0], is_labelled=False)
    ]


def collect_keys(text: str) -> Iterator[str]:
    """Yields the key of every candidate detail in `text`, regardless of its context."""
    yield from (detail.key for detail in find_details(text))
    if _DIGIT.search(text):
        text = _hide_ordinary_numbers(text)
        yield from (detail.key for detail in _find_digit_runs(text, assume_cue=True))
        tokens = filter(_DIGIT.search, _IDENTIFIER.findall(text) + _DIGIT_RUN.findall(text))
        yield from map(normalize_identifier, tokens)


def redact_details(text: str) -> str:
    """Replaces the details other than names, so that an error message can quote `text`."""
    return replace_spans(text, ((d.start, d.end, REPLACEMENTS[d.kind]) for d in find_details(text)))


def replace_spans(text: str, replacements: Iterable[tuple[int, int, str]]) -> str:
    """Applies `replacements`, which are sorted (start, end, new text) triples."""
    parts, offset = [], 0
    for start, end, replacement in replacements:
        parts += [text[offset:start], replacement]
        offset = end
    return "".join([*parts, text[offset:]])


def remove_overlaps(details: Iterable[Detail]) -> list[Detail]:
    """Sorts `details`. One that overlaps an earlier or longer one is merged into it."""
    merged: list[Detail] = []
    for detail in sorted(details, key=lambda detail: (detail.start, -detail.end)):
        if not merged or detail.start >= merged[-1].end:
            merged.append(detail)
        elif detail.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=detail.end)
    return merged


def normalize_identifier(identifier: str) -> str:
    """Casefolds `identifier`, and removes its separators and leading zeros."""
    return "".join(filter(str.isalnum, identifier)).casefold().lstrip("0")


def normalize_separators(text: str) -> str:
    """Replaces tabs and typographic spaces and hyphens with ASCII ones, and keeps all offsets."""
    return text if text.isascii() and "\t" not in text else text.translate(_ASCII_SEPARATORS)


def _hide_ordinary_numbers(text: str) -> str:
    """Overwrites prices, dates, times, years and post codes, and keeps all offsets."""
    return _ORDINARY_NUMBER.sub(_overwrite_match, normalize_separators(text))


def _overwrite_match(match: re.Match[str]) -> str:
    return "~" * len(match[0])


def _find_emails(text: str) -> Iterator[Detail]:
    for match in _EMAIL.finditer(text) if "@" in text else ():
        yield Detail(EMAIL, *match.span(1), match[1].casefold())


def _find_ibans(text: str) -> Iterator[Detail]:
    for match in _IBAN.finditer(text):
        from stdnum import iban

        candidate = match[0]  # It may run on into the next words.
        while candidate and not iban.is_valid(candidate, check_country=False):
            candidate = candidate.rpartition(" ")[0]
        if candidate:
            end = match.start() + len(candidate)
            yield Detail(ACCOUNT, match.start(), end, normalize_identifier(candidate))


def _find_labelled_numbers(text: str) -> Iterator[Detail]:
    """Yields numbers whose label overrides their resemblance to a date, a year or a post code."""
    for match in _CARD_FRAGMENT.finditer(text):
        yield Detail(CARD, *match.span(1), normalize_identifier(match[1]))
    for match in _ACCOUNT.finditer(text):
        value = match["value"].partition(" ")[0]
        if match["label"] and not match["card"] and len(_DIGIT.findall(value)) >= 6:
            start = match.start("value")
            yield Detail(ACCOUNT, start, start + len(value), normalize_identifier(value))


def _find_account_numbers(text: str) -> Iterator[Detail]:
    for match in _ACCOUNT.finditer(text):
        if _is_identifier(match["value"], is_labelled=bool(match["label"] or match["suffix"])):
            kind = CARD if match["card"] else ACCOUNT
            yield Detail(kind, *match.span("value"), normalize_identifier(match["value"]))
    for match in _HASH_NUMBER.finditer(text):
        yield Detail(ACCOUNT, *match.span(1), normalize_identifier(match[1]))


def _is_identifier(token: str, is_labelled: bool) -> bool:
    """Without a label such as "number", a short or round number is a quantity."""
    digit_count = len(_DIGIT.findall(token))
    if is_labelled:
        return digit_count >= 3 or (digit_count > 0 and len(token) >= 5)
    is_code = token.isupper() and digit_count > 0 and len(token) >= 6
    return (digit_count >= 5 and not token.endswith("000")) or is_code


def _find_digit_runs(text: str, assume_cue: bool = False) -> Iterator[Detail]:
    """A run of digit groups may hold several numbers. The longest at each group is taken."""
    for run in _DIGIT_RUN.finditer(text):
        if len(run[0]) < 7:
            continue
        prefix = text[max(run.start() - _CUE_CHARACTERS, 0) : run.start()]
        has_cue = assume_cue or bool(_PHONE_CUE.search(prefix))
        groups = list(_DIGITS.finditer(text, *run.span()))
        consumed_end = 0
        for index, group in enumerate(groups):
            if group.start() >= consumed_end:
                window = groups[index : index + _MAX_CARD_DIGITS // 2]
                if detail := _match_longest_number(text, window, has_cue and not index):
                    consumed_end = detail.end
                    yield detail


def _match_longest_number(text: str, groups: list[re.Match[str]], has_cue: bool) -> Detail | None:
    start = groups[0].start()
    prefix = text[max(start - 2, 0) : start]
    is_international = prefix.endswith(("+", "+(", "+ "))
    for group_count in range(len(groups), 0, -1):
        end = groups[group_count - 1].end()
        number = "+" * is_international + text[start:end]
        if kind := _classify_number(number, [g[0] for g in groups[:group_count]], has_cue):
            start -= len(prefix) - len(prefix.rstrip("+(" + " " * (prefix == "+ ")))
            key = _normalize_phone(number) if kind == PHONE else normalize_identifier(number)
            return Detail(kind, start, end, key)
    return None


def _classify_number(number: str, groups: list[str], has_cue: bool) -> str | None:
    digits = "".join(groups)
    if len(digits) < 7 or (len(digits) > _MAX_CARD_DIGITS and len(groups) > 1):
        return None
    if number.startswith(("+", "00")) and _parse_international(number):
        return PHONE
    if "." in number:  # Decimals, versions and IP addresses.
        return PHONE if _DOTTED_PHONE.fullmatch(number) and len(digits) >= 9 else None
    if number.startswith("+") or digits.endswith("000000"):
        return None
    if len(digits) >= 13:
        return _classify_long_number(digits, groups)
    is_national = len(digits) >= 9 and (digits[0] == "0" or len(groups[-1]) >= 4)
    return PHONE if has_cue or (is_national and len(groups) <= 6) else None


def _classify_long_number(digits: str, groups: list[str]) -> str | None:
    from stdnum import ean, luhn

    lengths = list(map(len, groups))
    is_card = len(digits) <= _MAX_CARD_DIGITS and lengths[0] >= 4 and luhn.is_valid(digits)
    if (is_card and digits[0] in "23456") or lengths == [4, 4, 4, 4]:  # Also if it is mistyped.
        return CARD
    return ACCOUNT if len(groups) == 1 and not ean.is_valid(digits) else None


def _parse_international(number: str) -> str:
    """Returns the national significant number, or "" if no country's numbers have its length."""
    import phonenumbers

    try:
        parsed = phonenumbers.parse("+" + number.removeprefix("+").removeprefix("00"))
    except phonenumbers.NumberParseException:
        return ""
    return str(parsed.national_number) if phonenumbers.is_possible_number(parsed) else ""


def _normalize_phone(number: str) -> str:
    """Returns the digits without the country code and the trunk prefix."""
    number = _TRAILING_QUANTITY.sub("", number)
    if number.startswith(("+", "00")) and (national := _parse_international(number)):
        return national
    digits = normalize_identifier(number)
    return digits.removeprefix("1") if len(digits) == 11 and number[0] == "1" else digits

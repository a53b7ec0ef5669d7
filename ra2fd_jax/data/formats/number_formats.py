"""Applies a spreadsheet number format to a value, with English names and a decimal point."""

import datetime
import decimal
import functools
import re

# A quoted or escaped literal, padding, a bracketed code, digits, a date part, or any character.
_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|[#0?][#0?,.]*|\.[#0]+|y+|m+|d+|h+|s+|.',
    re.IGNORECASE | re.DOTALL,
)
_COLOR = re.compile(r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]")
# Longer locale codes do not match, because they select another calendar or other digits.
_CURRENCY_AND_LOCALE = re.compile(
    r"\[\$([^-\]]*)(?:-([0-9a-f]{1,4}|[a-z][-a-z]*))?\]", re.IGNORECASE
)
_DIGIT_PATTERN = re.compile(
    r"(?P<grouping>#+,(?=[#0]))?#*(?P<integer>0*)(?:\.(?P<required>0*)(?P<optional>#*))?"
)
_ENGLISH_LOCALE = re.compile(r"[0-9a-f]{0,2}09|en(-.*)?")
# These depend on the locale of the computer that opens the file. The first two are openpyxl's
# names for Excel's short date, without and with a time.
_SYSTEM_DATE_FORMAT = re.compile(r"mm-dd-yy$|m/d/yy h:mm$|\[\$-(f800|f400|x-sys)")
# openpyxl's copy of Excel's Accounting format lacks the semicolons between its sections.
_OPENPYXL_ACCOUNTING_FORMAT = r'_("$"* #,##0.00_)_("$"* \(#,##0.00\)_("$"* "-"??_)_(@_)'
_ACCOUNTING_FORMAT = r'"$"#,##0.00;"$"\(#,##0.00\);"$"-'
_SIGNIFICANT_DIGITS = 15
_MIN_DATE_SERIAL = 61  # Spreadsheet programs disagree on dates before March 1900.
_SECONDS_PER_DAY = 86_400


class AmbiguousCellError(ValueError):
    """The displayed text cannot be determined. The message is a clause about the cell."""


def format_cell(value: float, number_format: str, epoch: datetime.datetime) -> str:
    """Returns the text that a spreadsheet displays for `value` in `number_format`.

    A date is a serial number of days since the workbook's `epoch`. Raises AmbiguousCellError if
    the format is unsupported or depends on the system locale, or `value` has too many digits.
    """
    if not abs(value) < 10**_SIGNIFICANT_DIGITS:
        raise AmbiguousCellError(
            f"a spreadsheet keeps only {_SIGNIFICANT_DIGITS} digits of a number"
        )
    if _SYSTEM_DATE_FORMAT.match(number_format.lower()):
        raise AmbiguousCellError("its date format depends on the system locale")
    is_accounting = number_format == _OPENPYXL_ACCOUNTING_FORMAT
    sections = _tokenize_sections(_ACCOUNTING_FORMAT if is_accounting else number_format)
    index = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    tokens = sections[index]
    try:
        if any(token[0] in "ymdhsYMDHS" for token in tokens):
            return _format_date(value, tokens, epoch).strip()
        return _format_number(abs(value) if index else value, tokens)
    except (LookupError, OverflowError) as error:
        message = f"its number format, {number_format}, cannot be applied to {value}"
        raise AmbiguousCellError(message) from error


@functools.lru_cache(maxsize=1024)
def _tokenize_sections(number_format: str) -> list[list[str]]:
    """Returns the tokens for positive numbers, then any for negative numbers and for zero."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return [tokens for tokens in sections if "@" not in tokens] or [["General"]]


def _format_literal(token: str) -> str:
    """Raises LookupError if `token` is a format code instead."""
    if token[0] in '"\\':
        return token[1:].removesuffix('"') if token[0] == '"' else token[1:]
    if token[0] in "_*" or _COLOR.fullmatch(token.lower()):
        return ""
    if currency := _CURRENCY_AND_LOCALE.fullmatch(token):
        return currency[1]
    if len(token) == 1 and not (token.isascii() and token.isalnum()):
        return token
    raise LookupError(token)


def _format_number(value: float, tokens: list[str]) -> str:
    magnitude = decimal.Decimal(f"{abs(value):.{_SIGNIFICANT_DIGITS}g}") * 100 ** tokens.count("%")
    patterns = [token for token in tokens if re.match(r"\.?[#0?]|general", token.lower())]
    if len(patterns) > 1:  # A fraction, an exponent or a telephone number.
        raise LookupError(patterns)
    digits = _format_digits(magnitude, patterns[0]) if patterns else ""
    text = "".join(digits if token in patterns else _format_literal(token) for token in tokens)
    return f"-{text.strip()}" if value < 0 and digits.strip("0.,") else text.strip()


def _format_digits(number: decimal.Decimal, pattern: str) -> str:
    if pattern.lower() == "general":
        return f"{number.normalize():f}"
    if not number and not pattern.strip("?"):  # The padding after an accounting format's dash.
        return ""
    if not (parts := _DIGIT_PATTERN.fullmatch(pattern)):
        raise LookupError(pattern)
    min_decimals = len(parts["required"] or "")
    max_decimals = min_decimals + len(parts["optional"] or "")
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        rounded = f"{number:{',' if parts['grouping'] else ''}.{max_decimals}f}"
    integer, _, fraction = rounded.partition(".")
    integer = integer.lstrip("0").zfill(len(parts["integer"]))
    return f"{integer}.{fraction.rstrip('0').ljust(min_decimals, '0')}".removesuffix(".")


def _format_date(value: float, tokens: list[str], epoch: datetime.datetime) -> str:
    from openpyxl.utils.datetime import from_excel

    codes = [token.lower() for token in tokens]
    if value < 0:
        raise OverflowError(value)
    timestamp = from_excel(round(value * _SECONDS_PER_DAY) / _SECONDS_PER_DAY, epoch)
    hour = (timestamp.hour % 12 or 12) if "am/pm" in codes else timestamp.hour
    text_by_code = {"am/pm": "AM" if timestamp.hour < 12 else "PM"}
    numbers = {"h": hour, "n": timestamp.minute, "s": timestamp.second}
    if value >= _MIN_DATE_SERIAL:
        numbers |= {"m": timestamp.month, "d": timestamp.day}
        text_by_code |= {"yy": f"{timestamp:%y}", "yyyy": f"{timestamp:%Y}"}
        locales = [match[2] for match in map(_CURRENCY_AND_LOCALE.fullmatch, codes) if match]
        if all(_ENGLISH_LOCALE.fullmatch(locale or "en") for locale in locales):
            directives = {"mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}
            text_by_code |= {code: timestamp.strftime(d) for code, d in directives.items()}
    for letter, number in numbers.items():
        text_by_code |= {letter: str(number), letter * 2: f"{number:02}"}
    return "".join(
        text_by_code.get(code) or _format_literal(token)
        for code, token in zip(_disambiguate_minutes(codes), tokens, strict=True)
    )


def _disambiguate_minutes(codes: list[str]) -> list[str]:
    """Replaces "m" with "n" where it means minutes: after hours, or before seconds."""
    result = list(codes)
    indices = [index for index, code in enumerate(codes) if code[0] in "ymdhs"]
    letters = " " + "".join(codes[index][0] for index in indices) + " "
    for index, previous, following in zip(indices, letters, letters[2:], strict=False):
        if codes[index] in ("m", "mm") and (previous == "h" or following == "s"):
            result[index] = "n" * len(codes[index])
    return result

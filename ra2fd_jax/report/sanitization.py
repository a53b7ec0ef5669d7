"""Removes the characters that could corrupt a page or control a terminal from untrusted text."""

import re

# Control characters, bidirectional overrides, and code points that XML or UTF-8 cannot represent.
_UNSAFE_IN_MARKUP = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def sanitize_for_markup(text: str) -> str:
    """Replaces unsafe characters with U+FFFD. Keeps the joiners that scripts and emoji need."""
    return _UNSAFE_IN_MARKUP.sub("\N{REPLACEMENT CHARACTER}", text)


def replace_unprintable(text: str) -> str:
    """Replaces each unprintable character, including newlines and escapes, with a space."""
    return "".join(character if character.isprintable() else " " for character in text)

"""Finds the texts that change when a tokenizer encodes and then decodes them."""

import itertools
import unicodedata
from collections.abc import Sequence

from ra2fd_jax.preprocessing.tokenizer import Tokenizer

_WORDS_PER_CHUNK = 32
# Typographic variants: the ellipsis, the no-break hyphen, the micro sign, Latin ligatures, and
# full-width and half-width forms. Superscripts and fractions are not, although NFKC maps them too.
_VARIANTS = {
    code_point: unicodedata.normalize("NFKC", chr(code_point))
    for code_point in (0x2026, 0x2011, 0xB5, *range(0xFB00, 0xFB07), *range(0xFF01, 0xFFEF))
}
# Zero-width and no-break markers, direction marks, the soft hyphen and presentation selectors.
_INVISIBLE = tuple(map(ord, "\u200b\u2060\ufeff\u200e\u200f\xad\ufe0e\ufe0f"))
# A tokenizer may drop an invisible character or turn it into a space.
_TRANSLATIONS = [_VARIANTS | dict.fromkeys(_INVISIBLE, replacement) for replacement in ("", " ")]


def find_altered_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> dict[int, str]:
    """Maps the index of each text whose meaning may change to its decoded form, in index order.

    Tokenizers alter characters and words, so the distinct words are tested first, in chunks, and
    only a text with an altered word is tokenized in full.
    """
    words = sorted({word for text in texts for word in text.split(" ")})
    chunks = list(itertools.batched(words, _WORDS_PER_CHUNK))
    altered_chunks = _run_round_trip(tokenizer, [" ".join(("a", *chunk)) for chunk in chunks])
    words = [word for index in altered_chunks for word in chunks[index]]
    altered_words = {
        words[index] for index in _run_round_trip(tokenizer, [f"a {word}" for word in words])
    }
    if not altered_words:
        return {}
    indices = [
        index for index, text in enumerate(texts) if not altered_words.isdisjoint(text.split(" "))
    ]
    decoded = _run_round_trip(tokenizer, [texts[index] for index in indices])
    return {indices[index]: text for index, text in decoded.items()}


def _run_round_trip(tokenizer: Tokenizer, texts: Sequence[str]) -> dict[int, str]:
    pairs = enumerate(zip(texts, tokenizer.decode(tokenizer.encode_targets(texts)), strict=True))
    return {index: after for index, (before, after) in pairs if not _is_equivalent(before, after)}


def _is_equivalent(before: str, after: str) -> bool:
    return before.split() == after.split() or any(
        _normalize_words(before, table) == _normalize_words(after, table) for table in _TRANSLATIONS
    )


def _normalize_words(text: str, translation: dict[int, str]) -> list[str]:
    return unicodedata.normalize("NFC", text.translate(translation)).split()

"""Tokenizes texts and text pairs for a BERT-style encoder, and packs several into each row."""

import bisect
import collections
from collections.abc import Sequence
from typing import NamedTuple

from ra2fd_jax.preprocessing.batches import Array, Tokens, pack_sources
from ra2fd_jax.preprocessing.tokenizer import Tokenizer

_TOKENS_PER_TEXT_SLOT = 8  # A row has one output slot per this many tokens.
_MAX_CHARACTERS_PER_TOKEN = 32  # Text beyond this bound would be tokenized only to be truncated.


class EncodedText(NamedTuple):
    """One text or pair, with its special tokens."""

    ids: list[int]
    type_ids: list[int]  # Token types, with which BERT marks the second text of a pair.


class EncoderBatch(NamedTuple):
    """Packed texts."""

    tokens: Tokens
    type_ids: Array  # [rows, length]


def get_max_texts_per_row(row_length: int) -> int:
    """Returns the size of the text axis of an encoder's output, for rows of `row_length` tokens."""
    return row_length // _TOKENS_PER_TEXT_SLOT


def encode_texts(tokenizer: Tokenizer, texts: Sequence[str], max_length: int) -> list[EncodedText]:
    """Tokenizes `texts`, truncated on the right to `max_length` tokens with the special ones."""
    max_characters = max_length * _MAX_CHARACTERS_PER_TOKEN
    token_budget = max_length - len(tokenizer.bos_ids) - len(tokenizer.eos_ids)
    sequences = (
        [*tokenizer.bos_ids, *ids[:token_budget], *tokenizer.eos_ids]
        for ids in tokenizer.tokenize([text[:max_characters] for text in texts])
    )
    return [EncodedText(ids, [0] * len(ids)) for ids in sequences]


def encode_pairs(
    tokenizer: Tokenizer, pairs: Sequence[tuple[str, str]], max_length: int
) -> list[EncodedText]:
    """Tokenizes each pair into at most `max_length` tokens, truncating its longer text first."""
    max_characters = max_length * _MAX_CHARACTERS_PER_TOKEN
    pairs = [(first[:max_characters], second[:max_characters]) for first, second in pairs]
    ids_by_text = tokenizer.tokenize_unique(text for pair in pairs for text in pair)
    separator_ids, second_type_id = tokenizer.get_pair_separator()
    token_budget = max_length - len(tokenizer.bos_ids) - len(separator_ids) - len(tokenizer.eos_ids)
    encoded_pairs = []
    for first_text, second_text in pairs:
        first_ids, second_ids = ids_by_text[first_text], ids_by_text[second_text]
        first_ids = first_ids[: max(token_budget // 2, token_budget - len(second_ids))]
        second_ids = second_ids[: token_budget - len(first_ids)]
        first_ids = [*tokenizer.bos_ids, *first_ids, *separator_ids]
        second_ids = [*second_ids, *tokenizer.eos_ids]
        type_ids = [0] * len(first_ids) + [second_type_id] * len(second_ids)
        encoded_pairs.append(EncodedText(first_ids + second_ids, type_ids))
    return encoded_pairs


class GreedyPacker:
    """Bin packing by rows: each row repeatedly takes the longest remaining text that fits."""

    def __init__(self, texts: Sequence[EncodedText]) -> None:
        self._indices_by_length = collections.defaultdict(list)
        for index, text in enumerate(texts):
            self._indices_by_length[len(text.ids)].append(index)
        self._remaining_lengths = sorted(self._indices_by_length)

    @property
    def max_remaining_length(self) -> int:
        """The length of the longest unpacked text; 0 once all are packed."""
        return self._remaining_lengths[-1] if self._remaining_lengths else 0

    def pack_row(self, row_length: int) -> list[int]:
        """Removes texts of at most `row_length` tokens in total, and returns their indices."""
        indices: list[int] = []
        token_budget, max_texts = row_length, get_max_texts_per_row(row_length)
        while len(indices) < max_texts:
            position = bisect.bisect(self._remaining_lengths, token_budget) - 1
            if position < 0:
                break
            length = self._remaining_lengths[position]
            indices.append(self._indices_by_length[length].pop())
            token_budget -= length
            if not self._indices_by_length[length]:
                del self._remaining_lengths[position]
        return indices


def pack_texts(
    texts: Sequence[EncodedText], rows: Sequence[Sequence[int]], row_length: int
) -> EncoderBatch:
    """Builds the arrays [rows, row_length]. Each of `rows` lists indices into `texts`."""
    tokens = pack_sources([[texts[index].ids for index in row] for row in rows], row_length)
    type_ids = pack_sources([[texts[index].type_ids for index in row] for row in rows], row_length)
    return EncoderBatch(tokens, type_ids.ids)

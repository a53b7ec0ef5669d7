"""Converts text to token ids and back. Input text never produces a special token."""

import copy
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ra2fd_jax.errors import InputError

# The tokens that SARCAT adds to the vocabulary.
MARKERS = QUERY_MARKER, DIALOGUE_MARKER, SPAN_MARKER = "<q>", "<d>", "<sp>"
MAX_TEXT_CHARACTERS = 100_000  # Per utterance or knowledge text; far above any model's limit.


def validate_text_length(texts: Iterable[str], source_location: str) -> None:
    """Raises InputError if one of the non-empty sequence `texts` is over MAX_TEXT_CHARACTERS."""
    if (length := max(map(len, texts))) > MAX_TEXT_CHARACTERS:
        raise InputError(
            f"{source_location}: a text is over {MAX_TEXT_CHARACTERS:,} characters long "
            f"({length:,} in the prompt)."
        )


class Tokenizer:
    """Wraps the Hugging Face tokenizer of an encoder-decoder or encoder-only model.

    The `tokenize*` methods return the ids of the text alone, and `encode*` add special tokens.

    Attributes:
        bos_ids: The special tokens before a text: `<s>` for BART, none for T5.
        eos_ids: The special tokens after a text.
        marker_ids: The ids of those `MARKERS` that are in the vocabulary.
    """

    def __init__(self, name: str) -> None:
        """Loads from a directory or a Hub name. Raises InputError for missing or damaged files."""
        # Imports transformers, which takes seconds that --help and flag errors must not wait for.
        from ra2fd_jax.preprocessing.tokenizer_files import load_tokenizer

        self._hf_tokenizer = load_tokenizer(name)
        self._read_vocabulary()
        # For a directory without tokenizer files, transformers creates a nearly empty vocabulary.
        if len(self._hf_tokenizer) <= len(self._control_ids) + 2:
            raise InputError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
        special_ids = self._encode_empty_text()
        self.bos_ids, self.eos_ids = special_ids[:-1], special_ids[-1:]

    @property
    def target_bos_id(self) -> int | None:
        """The token with which every target begins, if there is one."""
        return self.bos_ids[0] if self.bos_ids else None

    def with_markers(self) -> "Tokenizer":
        """Returns a copy whose vocabulary includes `MARKERS`.

        They are not special tokens, so that transformers matches them in prompts and decodes them.
        """
        tokenizer = copy.copy(self)
        tokenizer._hf_tokenizer = copy.deepcopy(self._hf_tokenizer)
        tokenizer._hf_tokenizer.add_tokens(list(MARKERS))
        tokenizer._read_vocabulary()
        return tokenizer

    def get_marker_id(self, marker: str) -> int:
        """Returns the id of one of `MARKERS`. Raises InputError if the vocabulary lacks it."""
        if marker not in self._ids_by_marker:
            raise InputError(
                f"{self._hf_tokenizer.name_or_path}: the tokenizer lacks the added token {marker}."
            )
        return self._ids_by_marker[marker]

    def get_max_token_id(self) -> int:
        """Returns the highest id that a prompt can contain.

        Unused special tokens are left out, since bart-large-cnn has no embedding for its `<mask>`.
        """
        ordinary_ids = set(self._backend.get_vocab().values()) - self._control_ids
        return max(*ordinary_ids, *self.bos_ids, *self.eos_ids, *self.marker_ids)

    def get_pair_separator(self) -> tuple[list[int], int]:
        """Returns the ids between the two texts of a pair, and the second text's token type."""
        encoding = self._backend.encode("", "")
        return encoding.ids[len(self.bos_ids) : -len(self.eos_ids)], encoding.type_ids[-1]

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns the ids of each text, without special tokens."""
        encodings = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [self._escape_control_tokens(encoding.ids) for encoding in encodings]

    def tokenize_unique(self, texts: Iterable[str]) -> dict[str, list[int]]:
        """Maps each distinct text to its ids. An utterance recurs in every later turn's history."""
        unique_texts = list(set(texts))
        return dict(zip(unique_texts, self.tokenize(unique_texts), strict=True))

    def tokenize_phrase(self, text: str) -> tuple[int, ...]:
        """Returns the ids of one text, as a tuple."""
        return tuple(self.tokenize([text])[0])

    def tokenize_suffix(self, punctuation: str) -> tuple[int, ...]:
        """Returns the ids of `punctuation` directly after a word. Alone, T5 prepends a space."""
        return self.tokenize_phrase(f"a{punctuation}")[len(self.tokenize_phrase("a")) :]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns the ids of each source text, between `bos_ids` and `eos_ids`."""
        return [[*self.bos_ids, *ids, *self.eos_ids] for ids in self.tokenize(texts)]

    def encode_targets(self, replies: Sequence[str], prefix: Sequence[int] = ()) -> list[list[int]]:
        """Returns the training labels of each reply, with the ids `prefix` before its text."""
        texts = [f" {reply}" for reply in replies] if prefix else replies
        return [[*self.bos_ids, *prefix, *ids, *self.eos_ids] for ids in self.tokenize(texts)]

    def decode(self, sequences: Iterable[Sequence[int]]) -> list[str]:
        """Returns the text of each sequence of ids, with markers but without special tokens."""
        return [self._hf_tokenizer.decode(ids, skip_special_tokens=True) for ids in sequences]

    def find_unknown_characters(self, texts: Iterable[str]) -> set[str]:
        """Returns the characters in `texts` that are tokenized as the unknown token."""
        characters = sorted(set().union(*texts))
        pairs = zip(characters, self.tokenize(characters), strict=True)
        return {character for character, ids in pairs if self._hf_tokenizer.unk_token_id in ids}

    def list_single_token_words(self) -> list[str]:
        """Returns the lower-case words of four or more letters that are one token, in id order.

        In most vocabularies, that is the order of decreasing frequency.
        """
        sequences = [[token_id] for token_id in range(len(self._hf_tokenizer))]
        texts = self._backend.decode_batch(sequences)
        matches = (text.strip() for text in texts if re.fullmatch(r" ?[a-z]{4,}", text))
        words = list(dict.fromkeys(matches))
        word_ids = self.tokenize([f" {word}" for word in words])
        return [word for word, ids in zip(words, word_ids, strict=True) if len(ids) == 1]

    def save(self, output_directory: Path) -> list[str]:
        """Writes the tokenizer files, and returns their paths relative to `output_directory`."""
        paths = map(Path, self._hf_tokenizer.save_pretrained(output_directory))
        return sorted(
            path.relative_to(output_directory).as_posix() for path in paths if path.is_file()
        )

    def _encode_empty_text(self) -> tuple[int, ...]:
        return tuple(self._backend.encode("").ids)

    def _read_vocabulary(self) -> None:
        self._backend = self._hf_tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        added_tokens = self._hf_tokenizer.get_added_vocab()
        self._ids_by_marker: dict[str, int] = {
            marker: added_tokens[marker] for marker in MARKERS if marker in added_tokens
        }
        self.marker_ids = tuple(self._ids_by_marker.values())
        special_ids = set(self._hf_tokenizer.all_special_ids) - {self._hf_tokenizer.unk_token_id}
        self._control_ids = special_ids | set(self.marker_ids)

    def _escape_control_tokens(self, ids: list[int]) -> list[int]:
        """Replaces each marker or special token by ordinary tokens with the same text.

        Text can match the markers, and T5's special tokens, which are also in its base vocabulary.
        """
        if self._control_ids.isdisjoint(ids):
            return ids
        escaped_ids = []
        for token_id in ids:
            if token_id in self._control_ids:
                text, tokenize = self._backend.id_to_token(token_id), self._backend.model.tokenize
                escaped_ids += [token.id for token in tokenize(text[:-1]) + tokenize(text[-1])]
            else:
                escaped_ids.append(token_id)
        return escaped_ids

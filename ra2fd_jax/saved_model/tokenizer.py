"""T5's tokenizer as TensorFlow operations, with the same ids and texts as `Tokenizer`."""

import base64
import re
from typing import Any

import tensorflow as tf
import tensorflow_text
from sentencepiece import sentencepiece_model_pb2

from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.saved_model.support import get_tokenizer_definition

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_UNKNOWN_CHARACTER = "\U0010fffd"
# SentencePiece sums scores in float32. With scores rounded to this step a word's sum is exact, so
# equally good segmentations, such as those of "00000", tie as they do in transformers' float64.
_SCORE_STEP = 2**-16


def strip_whitespace(texts: tf.Tensor) -> tf.Tensor:
    """Like `str.strip`. `tf.strings.strip` removes only ASCII whitespace."""
    return tf.strings.regex_replace(texts, f"^[{_WHITESPACE}]+|[{_WHITESPACE}]+$", "")


class GraphTokenizer(tf.Module):
    """`vocab_size` is the model's. Ids beyond the tokenizer's vocabulary decode to ""."""

    def __init__(self, tokenizer: Tokenizer, vocab_size: int) -> None:
        super().__init__()
        definition = get_tokenizer_definition(tokenizer)
        pieces = [piece for piece, _ in definition["model"]["vocab"]]
        special_ids = {token["id"] for token in definition["added_tokens"]}
        unknown_id = definition["model"]["unk_id"]
        self._sentencepiece = tensorflow_text.SentencepieceTokenizer(
            _build_sentencepiece_model(definition)
        )
        self._unknown_token_pattern = re.escape(pieces[unknown_id])
        # Other whitespace characters are removed as control characters, or are unknown.
        two_word_ids = tokenizer.tokenize_phrase("a a")
        self._word_separators = "".join(
            character
            for character in _WHITESPACE
            if tokenizer.tokenize_phrase(f"a{character}a") == two_word_ids
        )
        escaped_ids = special_ids - {unknown_id}
        id_expansions = [
            tokenizer.tokenize_suffix(piece) if token_id in escaped_ids else (token_id,)
            for token_id, piece in enumerate(pieces)
        ]
        self._id_expansions = tf.ragged.constant(id_expansions, tf.int32)
        token_texts = [
            "" if token_id in special_ids else piece.replace("▁", " ")
            for token_id, piece in enumerate(pieces)
        ]
        self._token_texts = tf.constant(token_texts + [""] * (vocab_size - len(token_texts)))

    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Maps [texts] strings to [texts, (tokens)] ids, without EOS.

        A special token's text, such as "</s>", is tokenized as ordinary text.
        """
        texts = tf.strings.regex_replace(texts, f"[{self._word_separators}]", " ")
        texts = tf.strings.regex_replace(texts, self._unknown_token_pattern, _UNKNOWN_CHARACTER)
        ids = self._sentencepiece.tokenize(tf.strings.split(texts, " "))
        return tf.gather(self._id_expansions, ids).merge_dims(1, -1)

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        """Maps [texts, tokens] ids to [texts] strings, skipping special tokens."""
        texts = tf.strings.reduce_join(tf.gather(self._token_texts, ids), axis=-1)
        return tf.strings.regex_replace(texts, "^ ", "")


def _build_sentencepiece_model(definition: dict[str, Any]) -> bytes:
    """Rebuilds spiece.model, which transformers 5 no longer saves, from tokenizer.json."""
    model = sentencepiece_model_pb2.ModelProto()
    for piece, score in definition["model"]["vocab"]:
        model.pieces.add(piece=piece, score=round(score / _SCORE_STEP) * _SCORE_STEP)
    model.pieces[definition["model"]["unk_id"]].type = model.SentencePiece.UNKNOWN
    charsmap = (definition["normalizer"] or {}).get("precompiled_charsmap", "")
    model.normalizer_spec.precompiled_charsmap = base64.b64decode(charsmap)
    return model.SerializeToString()

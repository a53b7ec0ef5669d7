"""Encodes a text into a sentence vector and token vectors, in one pass."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ra2fd_jax.models.hf.encoder_checkpoint import EncoderCheckpoint
from ra2fd_jax.models.hf.sentence_transformer_files import read_prompts
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.preprocessing.encoder_batches import EncodedText
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.retrieval.encoder_runner import TextEncoderRunner, tokenize_encoder_inputs

MAX_TOKENS = 128
_MIN_ROW_LENGTH = 16  # A lone question is padded to this, so it sets the latency.
_CHUNK_SIZE = 2048  # Texts whose float32 hidden states are held at once.
# A sentence encoder gives informative tokens longer hidden states. This exponent sharpens that.
_TOKEN_WEIGHT_EXPONENT = 4


class Encoding(NamedTuple):
    text: str
    vector: np.ndarray  # [hidden_size], of unit length.
    token_vectors: np.ndarray  # [tokens, hidden_size], of unit length, in float16.
    token_weights: np.ndarray  # [tokens], which sum to 1.


class QuestionEncoder:
    """A sentence encoder for symmetric comparisons: every text gets the query prompt."""

    def __init__(self, checkpoint: EncoderCheckpoint, params: Params, dtype: str = "auto") -> None:
        self.checkpoint, self.params, self.dtype = checkpoint, params, dtype
        self.tokenizer = Tokenizer(checkpoint.name)
        states_checkpoint = dataclasses.replace(checkpoint, output_type="states")
        self._runner = TextEncoderRunner(
            states_checkpoint, self.tokenizer, params, dtype, _MIN_ROW_LENGTH
        )

    @classmethod
    def load(cls, name: str, dtype: str = "auto") -> "QuestionEncoder":
        """Loads a BERT or RoBERTa from a directory or the Hub. Raises InputError if invalid."""
        checkpoint = open_encoder_checkpoint(name)
        return cls(checkpoint, checkpoint.open_params(), dtype)

    def save(self, output_directory: Path) -> None:
        """Writes the encoder in sentence-transformers' format."""
        self.checkpoint.save(self.params, output_directory, MAX_TOKENS)
        self.tokenizer.save(output_directory)

    def warm_up(self) -> None:
        """Compiles every shape that `encode` can produce."""
        self._runner.warm_up(MAX_TOKENS)

    def tokenize(self, texts: Sequence[str], max_tokens: int) -> list[EncodedText]:
        """Returns the inputs that `encode` would use, truncated to `max_tokens`."""
        prompts = [self.checkpoint.prompts.query] * len(texts)
        texts = [_normalize_case(text) for text in texts]
        return tokenize_encoder_inputs(self.checkpoint, self.tokenizer, texts, max_tokens, prompts)

    def encode(self, texts: Sequence[str], progress: str = "") -> list[Encoding]:
        """Encodes the first `MAX_TOKENS` tokens of each text."""
        distinct_texts, encodings = list(dict.fromkeys(texts)), {}
        for start in range(0, len(distinct_texts), _CHUNK_SIZE):
            chunk = distinct_texts[start : start + _CHUNK_SIZE]
            prompts = [self.checkpoint.prompts.query] * len(chunk)
            outputs = self._runner([*map(_normalize_case, chunk)], MAX_TOKENS, progress, prompts)
            for text, states in zip(chunk, outputs, strict=True):
                encodings[text] = self._pool_states(text, states.astype(np.float32))
        return [encodings[text] for text in texts]

    def embed(self, texts: Sequence[str], progress: str = "") -> np.ndarray:
        """Returns the sentence vectors [texts, hidden_size], without holding the token vectors."""
        chunks = (texts[start : start + _CHUNK_SIZE] for start in range(0, len(texts), _CHUNK_SIZE))
        return np.stack([item.vector for chunk in chunks for item in self.encode(chunk, progress)])

    def _pool_states(self, text: str, states: np.ndarray) -> Encoding:
        vector = states[0] if self.checkpoint.pooling.pools_first else states.mean(0)
        content_states = states[1:-1] if len(states) > 2 else states  # Without CLS and SEP.
        weights = np.linalg.norm(content_states, axis=-1) ** _TOKEN_WEIGHT_EXPONENT
        token_vectors = normalize_vectors(content_states).astype(np.float16)
        return Encoding(text, normalize_vectors(vector), token_vectors, weights / weights.sum())


def open_encoder_checkpoint(name: str) -> EncoderCheckpoint:
    """Reads the configuration and the prompts of the encoder `name`, but not its weights."""
    checkpoint = EncoderCheckpoint.open(name, "vectors")
    return dataclasses.replace(checkpoint, prompts=read_prompts(checkpoint.name))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scales the last axis to unit length."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _normalize_case(text: str) -> str:
    """A cased encoder splits upper-case text into rare tokens."""
    return text.capitalize() if text.isupper() else text

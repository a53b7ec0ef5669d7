"""The `Model` protocol: the one interface that objectives, decoding and training use."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from ra2fd_jax.preprocessing.batches import Tokens

Params = dict[str, Any]
# Keys [rows, kv heads, head_dim, length], transposed as the matmul reads them, and values
# [rows, kv heads, length, head_dim].
KeyValuePair = tuple[Array, Array]
KVCache = tuple[KeyValuePair, ...]  # One pair per layer.


class Memory(NamedTuple):
    """Encoded sources, projected once for all targets that attend to them."""

    key_values: KVCache
    source: Tokens
    hidden_states: Array  # [rows, source length, hidden_size]


class DecoderStates(NamedTuple):
    """The decoder's output for each target token."""

    hidden_states: Array  # [rows, target length, hidden_size]
    # [rows, target length, source length]: the mean over layers and heads, before dropout.
    source_attention: Array


class Model(Protocol):
    """A sequence-to-sequence model. Hashable, so that it can be a static argument of `jax.jit`.

    A `seed` (uint32 scalar) enables dropout.
    """

    def encode(self, params: Params, source: Tokens, seed: Array | None = None) -> Memory:
        """Encodes `source` [rows, source length], whose rows may each pack several sequences."""

    def decode(
        self,
        params: Params,
        memory: Memory,
        target: Tokens,
        attention_mask: Array,
        seed: Array | None = None,
        embeddings: Array | None = None,
    ) -> DecoderStates:
        """Runs the decoder on any number of targets per source, with teacher forcing.

        `attention_mask` [rows, length, length] is true where a target token attends to another.
        `embeddings` [rows, length, hidden_size], if given, replace those of `target.ids`.
        """

    def decode_step(
        self,
        params: Params,
        memory: Memory,
        cache: KVCache,
        ids: Array,
        index: Array,
        attention_mask: Array,
    ) -> tuple[Array, KVCache]:
        """Feeds `ids` [rows, N], the tokens at position `index` of N hypotheses per source.

        Hypothesis n writes cache slot `index * N + n` and reads the slots in `attention_mask`
        [rows, N, slots], so a beam can change its parent without the cache being reordered.
        Returns the hidden states [rows, N, hidden_size] and the updated cache.
        """

    def embed(self, params: Params, ids: Array) -> Array:
        """Returns the float32 embeddings [..., hidden_size] of `ids`."""

    def embed_soft(self, params: Params, probabilities: Array) -> Array:
        """Returns the expected embedding under `probabilities` [..., vocab_size]: a soft word."""

    def compute_logits(self, params: Params, hidden_states: Array) -> Array:
        """Returns the float32 logits [..., vocab_size] of `hidden_states` [..., hidden_size]."""

    def init_cache(self, row_count: int, slot_count: int) -> KVCache:
        """Returns a key/value cache of zeros for `decode_step`."""

    def get_context_tokens(self, memory: Memory, start_token_id: int) -> Array:
        """Returns the token ids [rows, length] that precede the generated ones, left-padded."""

    def get_frozen_dtype(self, name: str, stored_dtype: Any) -> Any:
        """Returns the narrowest dtype for the frozen leaf `name` that changes no output."""

    def prepare_decoding_params(self, params: Params) -> Params:
        """Returns `params` in the layout that `decode_step` and `compute_logits` read fastest."""

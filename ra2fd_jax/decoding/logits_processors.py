"""The rules on the next token that beam search and sampling have in common."""

import jax
import jax.numpy as jnp
from jax import Array

from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.grammar_constraint import GrammarConstraint
from ra2fd_jax.decoding.hypotheses import Hypotheses
from ra2fd_jax.preprocessing.grammar import NO_TOKEN
from ra2fd_jax.runtime.platforms import get_platform


def process_logits(
    raw_logits: Array,
    hypotheses: Hypotheses,
    config: GenerationConfig,
    constraint: GrammarConstraint | None,
) -> Array:
    """Applies the repetition penalty, n-gram blocking, the minimum length and the grammar.

    The logits are [rows, N, vocab_size]. A banned token gets -inf.
    """
    logits = raw_logits
    if config.repetition_penalty != 1:
        logits = _apply_repetition_penalty(logits, hypotheses, config)
    if config.no_repeat_ngram_size:
        logits = _ban_repeated_ngrams(logits, hypotheses, config.no_repeat_ngram_size)
    if config.min_new_tokens:
        is_eos = jnp.isin(jnp.arange(logits.shape[-1]), jnp.array(config.eos_token_ids))
        logits += jnp.where(is_eos & (hypotheses.length < config.min_new_tokens), -jnp.inf, 0)
    if constraint:
        states = hypotheses.grammar_states
        logits = constraint.mask_logits(raw_logits, logits, states, hypotheses.length)
    return logits


def is_last_token(ids: Array, length: Array, config: GenerationConfig) -> Array:
    """Returns whether each of `ids`, as generated token number `length`, ends its sequence."""
    return jnp.isin(ids, jnp.array(config.eos_token_ids)) | (length == config.max_new_tokens)


def get_forced_token(length: Array, config: GenerationConfig) -> Array:
    """Returns the id that must follow `length` generated tokens, or -1 if none is forced."""
    forced_id = jnp.array(-1)
    if config.forced_bos_token_id is not None:
        forced_id = jnp.where(length == 0, config.forced_bos_token_id, forced_id)
    if config.forced_eos_token_id is not None:
        is_last_step = length == config.max_new_tokens - 1
        forced_id = jnp.where(is_last_step, config.forced_eos_token_id, forced_id)
    return forced_id


def _apply_repetition_penalty(
    logits: Array, hypotheses: Hypotheses, config: GenerationConfig
) -> Array:
    """As in transformers, beam search scales log-probabilities, and other strategies logits."""
    tokens, last_index = hypotheses.concatenate_tokens()
    tokens = jnp.where(jnp.arange(tokens.shape[-1]) <= last_index, tokens, NO_TOKEN)
    offsets = get_platform().logsumexp(logits)[..., None] if config.num_beams > 1 else 0
    scores = jnp.take_along_axis(logits, tokens, -1, mode="clip") - offsets
    penalty = config.repetition_penalty
    scores = jnp.where(scores < 0, scores * penalty, scores / penalty) + offsets
    return jnp.put_along_axis(logits, tokens, scores, -1, inplace=False, mode="drop")


def _ban_repeated_ngrams(logits: Array, hypotheses: Hypotheses, ngram_size: int) -> Array:
    """Bans the last token of every earlier n-gram whose other tokens are the sequence's suffix."""
    tokens, last_index = hypotheses.concatenate_tokens()
    ngram_ends = jnp.arange(tokens.shape[-1])
    is_match = (ngram_ends >= ngram_size - 1) & (ngram_ends <= last_index)
    for shift in range(1, ngram_size):
        is_match &= jnp.roll(tokens, shift, axis=-1) == tokens[..., last_index + 1 - shift, None]
    banned_ids = jnp.where(is_match, tokens, logits.shape[-1])  # Out of bounds, and so dropped.
    ban_ids = jax.vmap(jax.vmap(lambda row, ids: row.at[ids].set(-jnp.inf, mode="drop")))
    return ban_ids(logits, banned_ids)

"""Beam search that returns the same tokens as that of transformers.

A sequence's score is its log-probability, RA2FD eq. 2, divided by length ** length_penalty.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.grammar_constraint import GrammarConstraint
from ra2fd_jax.decoding.hypotheses import Hypotheses, SearchResult, run_decoder_step
from ra2fd_jax.decoding.logits_processors import get_forced_token, is_last_token, process_logits
from ra2fd_jax.models.protocol import Memory, Model, Params
from ra2fd_jax.runtime.platforms import get_platform

_TOP_K_BLOCK_SIZE = 128  # Models pad their logits to a multiple of it.
_INITIAL_CACHE_STEPS = 32  # Enough for most replies.
_MIN_SAVED_CACHE_SLOTS = 400  # Below this, a smaller initial cache does not repay its compilation.


class _BeamState(NamedTuple):
    """The loop state. Scores include the repetition penalty, and log-probabilities do not."""

    live: Hypotheses
    live_scores: Array  # [rows, beams], without the length penalty.
    finished_tokens: Array  # [rows, beams, 1 + max_new_tokens]
    finished_log_probabilities: Array  # [rows, beams]
    finished_scores: Array  # [rows, beams], with the length penalty, best first; -inf if unused.
    is_done: Array  # [rows]
    live_log_probabilities: Array | None  # None if they equal `live_scores`.


def beam_search(
    model: Model,
    params: Params,
    memory: Memory,
    config: GenerationConfig,
    constraint: GrammarConstraint | None,
) -> SearchResult:
    """Returns the best `config.num_return_sequences` sequences for each row of `memory`.

    Each row holds one source, or only padding. The sequences are sorted by decreasing score.
    """
    row_count, beam_count = len(memory.source.segments), config.num_beams
    live = Hypotheses.create(model, memory, beam_count, config, constraint)
    empty_scores = jnp.full((row_count, beam_count), -jnp.inf)
    live_scores = empty_scores.at[:, 0].set(0)  # The beams start out equal, so only one is live.
    state = _BeamState(
        live=live,
        live_scores=live_scores,
        finished_tokens=live.tokens,
        finished_log_probabilities=empty_scores,
        finished_scores=empty_scores,
        is_done=memory.source.segments[:, 0] == 0,
        live_log_probabilities=None if config.repetition_penalty == 1 else live_scores,
    )
    for cache_steps in _plan_cache_steps(row_count * beam_count, config.max_new_tokens):
        state = lax.while_loop(
            lambda state: ~state.is_done.all() & (state.live.length < state.live.cache_steps),
            lambda state: _extend_beams(model, params, memory, state, config, constraint),
            state._replace(live=state.live.grow_cache(cache_steps)),
        )
    best = slice(config.num_return_sequences)
    return SearchResult(
        state.finished_tokens[:, best, 1:], state.finished_log_probabilities[:, best]
    )


def _plan_cache_steps(hypothesis_count: int, max_new_tokens: int) -> list[int]:
    """Returns the successive cache lengths. Empty slots cost time, but each length is compiled."""
    saved_slots = hypothesis_count * (max_new_tokens - _INITIAL_CACHE_STEPS)
    if get_platform().grows_kv_cache and saved_slots >= _MIN_SAVED_CACHE_SLOTS:
        return [_INITIAL_CACHE_STEPS, max_new_tokens]
    return [max_new_tokens]


def _extend_beams(
    model: Model,
    params: Params,
    memory: Memory,
    state: _BeamState,
    config: GenerationConfig,
    constraint: GrammarConstraint | None,
) -> _BeamState:
    """Generates one token, and updates the live and the finished beams."""
    live, beam_count = state.live, config.num_beams
    logits, cache = run_decoder_step(model, params, memory, live)
    # Leaves `beam_count` live candidates even if every beam's best tokens are the EOS tokens.
    candidate_count = (1 + len(config.eos_token_ids)) * beam_count
    scores, parents, ids = _select_candidates(logits, state, candidate_count, config, constraint)
    log_probabilities = scores
    if state.live_log_probabilities is not None:
        token_logits = logits[jnp.arange(len(logits))[:, None], parents, ids]
        token_log_probabilities = token_logits - _gather(get_platform().logsumexp(logits), parents)
        is_forced = get_forced_token(live.length, config) >= 0
        log_probabilities = _gather(state.live_log_probabilities, parents) + jnp.where(
            is_forced, 0, token_log_probabilities
        )
    length = live.length + 1
    tokens = _gather(live.tokens, parents).at[:, :, length].set(ids)
    is_finished = is_last_token(ids, length, config)

    # As in transformers, only the first `beam_count` candidates can become finished beams.
    is_accepted = is_finished[:, :beam_count] & ~state.is_done[:, None]
    new_scores = _apply_length_penalty(scores[:, :beam_count], length, config)
    finished_scores, finished_indices = lax.top_k(
        jnp.concatenate([state.finished_scores, jnp.where(is_accepted, new_scores, -jnp.inf)], 1),
        beam_count,
    )

    def merge_finished(previous: Array, candidates: Array) -> Array:
        merged = jnp.concatenate([previous, candidates[:, :beam_count]], 1)
        return _gather(merged, finished_indices)

    finished_tokens = merge_finished(state.finished_tokens, tokens)
    finished_log_probabilities = merge_finished(state.finished_log_probabilities, log_probabilities)

    live_scores, live_indices = lax.top_k(jnp.where(is_finished, -jnp.inf, scores), beam_count)
    is_past_step = jnp.arange(live.cache_steps) < length
    parent_beam_indices = _gather(live.beam_indices, _gather(parents, live_indices))
    beam_indices = jnp.where(is_past_step, parent_beam_indices, live.beam_indices)
    grammar_states = live.grammar_states
    if constraint:
        candidate_states = constraint.advance_states(_gather(grammar_states, parents), ids)
        grammar_states = _gather(candidate_states, live_indices)
    live = live._replace(
        tokens=_gather(tokens, live_indices),
        beam_indices=beam_indices,
        cache=cache,
        length=length,
        grammar_states=grammar_states,
    )
    should_stop = _should_stop(live_scores[:, 0], finished_scores[:, -1], length, config)
    has_penalty = state.live_log_probabilities is not None
    return _BeamState(
        live=live,
        live_scores=live_scores,
        finished_tokens=finished_tokens,
        finished_log_probabilities=finished_log_probabilities,
        finished_scores=finished_scores,
        is_done=state.is_done | should_stop,
        live_log_probabilities=_gather(log_probabilities, live_indices) if has_penalty else None,
    )


def _select_candidates(
    logits: Array,
    state: _BeamState,
    candidate_count: int,
    config: GenerationConfig,
    constraint: GrammarConstraint | None,
) -> tuple[Array, Array, Array]:
    """Returns the scores, parent beams and token ids of the best continuations of the live beams.

    Each is [rows, candidate_count], by decreasing score.
    """
    row_count, beam_count, vocab_size = logits.shape
    beam_offsets = state.live_scores - get_platform().logsumexp(logits)
    logits = process_logits(logits, state.live, config, constraint)
    # A two-level top-k: the k best tokens lie in the k blocks with the highest maxima.
    blocks = logits.reshape(row_count, -1, _TOP_K_BLOCK_SIZE)
    block_offsets = jnp.repeat(beam_offsets, vocab_size // _TOP_K_BLOCK_SIZE, axis=1)
    _, top_blocks = lax.top_k(blocks.max(-1) + block_offsets, min(candidate_count, blocks.shape[1]))
    block_scores = _gather(blocks, top_blocks) + _gather(block_offsets, top_blocks)[..., None]
    scores, indices = lax.top_k(block_scores.reshape(row_count, -1), candidate_count)
    # Otherwise XLA merges the top-k with a later slice, into a full sort.
    scores = lax.optimization_barrier(scores)
    block_starts = _gather(top_blocks, indices // _TOP_K_BLOCK_SIZE) * _TOP_K_BLOCK_SIZE
    parents, ids = jnp.divmod(block_starts + indices % _TOP_K_BLOCK_SIZE, vocab_size)

    # A forced token has log-probability 0, and is each beam's only continuation.
    forced_id = get_forced_token(state.live.length, config)
    padding = (0, 0), (0, candidate_count - beam_count)
    forced_scores = jnp.pad(state.live_scores, padding, constant_values=-jnp.inf)
    return (
        jnp.where(forced_id < 0, scores, forced_scores),
        jnp.where(forced_id < 0, parents, jnp.arange(candidate_count) % beam_count),
        jnp.where(forced_id < 0, ids, forced_id),
    )


def _should_stop(
    best_live_score: Array, worst_finished_score: Array, length: Array, config: GenerationConfig
) -> Array:
    """Applies `config.early_stopping`. The comparisons are negated, so that NaN also stops."""
    if config.early_stopping is True:
        return (worst_finished_score > -jnp.inf) | ~(best_live_score > -jnp.inf)
    if config.early_stopping == "never" and config.length_penalty > 0:
        length = jnp.array(config.max_new_tokens)
    return ~(_apply_length_penalty(best_live_score, length, config) > worst_finished_score)


def _apply_length_penalty(scores: Array, length: Array, config: GenerationConfig) -> Array:
    return scores / length.astype(jnp.float32) ** config.length_penalty


def _gather(values: Array, indices: Array) -> Array:
    """Returns `values[row, indices[row]]` for each row. The indices must be in bounds."""
    gather_row = jax.vmap(
        lambda row, row_indices: row.at[row_indices].get(mode="promise_in_bounds")
    )
    return gather_row(values, indices)

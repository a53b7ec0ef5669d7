"""Greedy decoding, and sampling with temperature, top-k and top-p (nucleus) filtering."""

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


class _SamplingState(NamedTuple):
    hypotheses: Hypotheses
    is_done: Array  # [rows, N]
    log_probabilities: Array  # [rows, N], under the unprocessed logits.


def sample_sequences(
    model: Model,
    params: Params,
    memory: Memory,
    config: GenerationConfig,
    constraint: GrammarConstraint | None,
    seed: Array,
) -> SearchResult:
    """Returns `config.num_return_sequences` independent sequences for each row of `memory`.

    Without `config.do_sample`, decoding is greedy and the uint32 `seed` is unused.
    """

    def extend_hypotheses(state: _SamplingState) -> _SamplingState:
        hypotheses = state.hypotheses
        raw_logits, cache = run_decoder_step(model, params, memory, hypotheses)
        logits = process_logits(raw_logits, hypotheses, config, constraint)
        if config.do_sample:
            key = jax.random.fold_in(jax.random.key(seed), hypotheses.length)
            top_logits, top_ids = filter_top_k_top_p(logits / config.temperature, config)
            ids = _gather_last_axis(top_ids, jax.random.categorical(key, top_logits))
        else:
            ids = logits.argmax(-1)
        forced_id = get_forced_token(hypotheses.length, config)
        token_logits = _gather_last_axis(raw_logits, ids)
        token_log_probabilities = token_logits - get_platform().logsumexp(raw_logits)
        log_probabilities = state.log_probabilities + jnp.where(
            state.is_done | (forced_id >= 0), 0, token_log_probabilities
        )
        ids = jnp.where(forced_id < 0, ids, forced_id)
        ids = jnp.where(state.is_done, config.eos_token_ids[0], ids)
        length = hypotheses.length + 1
        grammar_states = hypotheses.grammar_states
        if constraint:
            grammar_states = constraint.advance_states(grammar_states, ids)
        hypotheses = hypotheses._replace(
            tokens=hypotheses.tokens.at[:, :, length].set(ids),
            cache=cache,
            length=length,
            grammar_states=grammar_states,
        )
        return _SamplingState(hypotheses, is_last_token(ids, length, config), log_probabilities)

    shape = len(memory.source.segments), config.num_return_sequences
    hypotheses = Hypotheses.create(model, memory, config.num_return_sequences, config, constraint)
    state = _SamplingState(
        hypotheses=hypotheses.grow_cache(config.max_new_tokens),
        is_done=jnp.broadcast_to(memory.source.segments[:, :1] == 0, shape),  # Padding rows.
        log_probabilities=jnp.zeros(shape),
    )
    state = lax.while_loop(lambda state: ~state.is_done.all(), extend_hypotheses, state)
    return SearchResult(state.hypotheses.tokens[:, :, 1:], state.log_probabilities)


def filter_top_k_top_p(logits: Array, config: GenerationConfig) -> tuple[Array, Array]:
    """Returns the `top_k` highest logits and their token ids, so that only they need random bits.

    Logits outside the smallest set whose probability reaches `top_p` become -inf.
    """
    vocab_size = logits.shape[-1]
    if not config.top_k and config.top_p == 1:
        return logits, jnp.broadcast_to(jnp.arange(vocab_size), logits.shape)
    top_logits, top_ids = lax.top_k(logits, min(config.top_k or vocab_size, vocab_size))
    probabilities = jax.nn.softmax(top_logits)
    is_in_nucleus = (probabilities.cumsum(-1) - probabilities < config.top_p) | (config.top_p == 1)
    return jnp.where(is_in_nucleus, top_logits, -jnp.inf), top_ids


def _gather_last_axis(values: Array, indices: Array) -> Array:
    return jnp.take_along_axis(values, indices[..., None], -1)[..., 0]

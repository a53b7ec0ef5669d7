"""The encoder's span loss and passage dropout of SARCAT's baseline, after Li et al. (2022)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ra2fd_jax.models.dropout import sample_uniform
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.objectives.loss_terms import LossInputs
from ra2fd_jax.preprocessing.batches import ROLE_GROUNDING, ROLE_OTHER, ROLE_PASSAGE, Batch, Tokens

_MASKED_LOGIT = -1e9


def add_span_head(params: Params) -> Params:
    """Adds the start and end classifiers [2, hidden_size], which are trained but not exported."""
    return params | {"span_head": np.zeros((2, params["embedding"].shape[1]), np.float32)}


def compute_span_loss(inputs: LossInputs) -> Array:
    """The loss term `span`: the cross-entropy of the grounding's start and end positions.

    It is the mean over the two positions and over turns. A turn without grounding adds 0.
    """
    batch, memory = inputs.batch, inputs.memory
    turn_mask = _make_turn_mask(batch, memory.source)
    grounding_mask = turn_mask & (batch.source_roles == ROLE_GROUNDING)[:, None]
    start_positions = grounding_mask.argmax(-1)
    end_positions = grounding_mask.shape[-1] - 1 - grounding_mask[..., ::-1].argmax(-1)
    labels = jnp.stack([start_positions, end_positions])  # [2, rows, turns]
    span_head = inputs.params["span_head"]
    logits = jnp.einsum("rlh,eh->erl", memory.hidden_states, span_head, precision="highest")
    log_probabilities = jax.nn.log_softmax(jnp.where(turn_mask, logits[:, :, None], _MASKED_LOGIT))
    log_likelihoods = jnp.take_along_axis(log_probabilities, labels[..., None], axis=-1)[..., 0]
    total_nll = -jnp.where(grounding_mask.any(-1), log_likelihoods.mean(0), 0).sum()
    return total_nll / inputs.denominators.turn_count


def apply_passage_dropout(batch: Batch, rate: float, seed: Array) -> Tokens:
    """Returns `batch.source` with a random window of each passage turned into padding.

    The window covers the fraction `rate` of the passage's tokens. Grounding tokens are kept.
    """
    turn_mask = _make_turn_mask(batch, batch.source)
    passage_mask = turn_mask & (batch.source_roles != ROLE_OTHER)[:, None]
    passage_lengths = passage_mask.sum(-1, keepdims=True)
    window_lengths = (rate * passage_lengths).astype(int)
    uniform = sample_uniform(passage_lengths.shape, seed, "passage")
    starts = (uniform * (passage_lengths - window_lengths + 1)).astype(int)
    positions = passage_mask.cumsum(-1) - 1
    window_mask = passage_mask & (starts <= positions) & (positions < starts + window_lengths)
    is_dropped = window_mask.any(1) & (batch.source_roles == ROLE_PASSAGE)
    return batch.source._replace(segments=jnp.where(is_dropped, 0, batch.source.segments))


def _make_turn_mask(batch: Batch, source: Tokens) -> Array:
    """Returns [rows, turns, source_length], true for the tokens of each turn's source."""
    return source.segments[:, None] == jnp.arange(1, batch.labels.shape[1] + 1)[:, None]

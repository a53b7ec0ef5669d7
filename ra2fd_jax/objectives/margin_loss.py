"""The contrastive (pairwise margin) loss over ranked candidates: RA2FD eq. 5 and eq. 6."""

import jax
import jax.numpy as jnp
from jax import Array

from ra2fd_jax.objectives.loss_terms import LossInputs


def compute_candidate_scores(sequence_log_probabilities: Array, lengths: Array) -> Array:
    """RA2FD eq. 5: l_m, the length-normalized log-likelihood of each candidate; 0 if absent."""
    return sequence_log_probabilities / jnp.maximum(lengths, 1)


def compute_margin_loss(
    scores: Array, candidate_mask: Array, margin: float, candidate_count: int
) -> Array:
    """RA2FD eq. 6, the contrastive loss: (1/M) * sum over m < n of max(0, rho - (l_m - l_n)).

    Args:
        scores: [..., candidates], l of eq. 5, best candidate first.
        candidate_mask: [..., candidates]. Pairs with a masked candidate are left out.
        margin: rho.
        candidate_count: M. It stays the divisor if candidates are masked.

    Returns:
        The loss of each turn, [...].
    """
    score_differences = scores[..., :, None] - scores[..., None, :]
    pair_mask = jnp.triu(candidate_mask[..., :, None] & candidate_mask[..., None, :], k=1)
    hinge_losses = jnp.where(pair_mask, jax.nn.relu(margin - score_differences), 0)
    return hinge_losses.sum((-2, -1)) / candidate_count


def compute_contrastive_term(inputs: LossInputs, margin: float, candidate_count: int) -> Array:
    """The loss term `contrastive`: the mean of RA2FD eq. 6 over turns."""
    lengths = inputs.batch.label_mask.sum(-1)
    scores = compute_candidate_scores(inputs.sequence_log_probabilities, lengths)
    turn_losses = compute_margin_loss(scores, lengths > 0, margin, candidate_count)
    return turn_losses.sum() / inputs.denominators.turn_count

"""The registry of extra loss terms. It does not import JAX, so a config file can import it.

For example, a z-loss:

    def compute_z_loss(inputs: LossInputs) -> jax.Array:
        squares = inputs.decoder_output.log_normalizers**2
        return (squares * inputs.best_candidate_mask).sum() / inputs.denominators.token_count

    register_loss_term("z_loss", compute_z_loss)
    objective = CombinedObjective(extra_terms=(("z_loss", 1e-4),))
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from ra2fd_jax.errors import InputError

if TYPE_CHECKING:
    from jax import Array

    from ra2fd_jax.models.protocol import Memory, Model, Params
    from ra2fd_jax.objectives.likelihood import DecoderOutput
    from ra2fd_jax.preprocessing.batches import Batch

# A term is logged under its name, beside these metrics of the objective and the training step.
_RESERVED_NAMES = (
    *("loss", "nll", "augmented_nll", "consistency", "contrastive", "span"),
    *("gradient_norm", "learning_rate"),
)


class LossDenominators(NamedTuple):
    """Counts over the full batch. Microbatch losses divided by them add up to the batch's mean."""

    token_count: Array  # The tokens of each turn's best candidate.
    turn_count: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossInputs:
    """One microbatch and the results of its teacher-forced forward pass.

    Attributes:
        model: The model, for a term that needs another forward pass.
        params: All parameters, trainable and frozen.
        batch: The microbatch. It can contain padding rows and empty turns.
        memory: The encoder output. `memory.source` is the source after passage dropout.
        decoder_output: The logits, log normalizers and cross-attention of each target node.
        token_log_probabilities: [rows, turns, candidates, tokens]; 0 outside `batch.label_mask`.
        sequence_log_probabilities: [rows, turns, candidates], their sum over tokens.
        best_candidate_mask: [rows, nodes], true for the nodes that predict a token of a turn's
            best candidate. `denominators.token_count` is its sum over all microbatches.
        denominators: The token and turn counts of the full batch.
        seed: The uint32 dropout seed. `models.dropout.fold_in_name` derives independent ones.
    """

    model: Model
    params: Params
    batch: Batch
    memory: Memory
    decoder_output: DecoderOutput
    token_log_probabilities: Array
    sequence_log_probabilities: Array
    best_candidate_mask: Array
    denominators: LossDenominators
    seed: Array


type LossTerm = Callable[[LossInputs], Array]

LOSS_TERMS: dict[str, LossTerm] = {}


def register_loss_term(name: str, term: LossTerm) -> None:
    """Makes `term` available to `CombinedObjective(extra_terms=...)`, logged as `train/<name>`.

    `term` is a pure, traceable function that returns a scalar. Gradient accumulation adds up its
    values over microbatches, so it must divide a sum by one of `inputs.denominators`; a mean over
    the microbatch would depend on the number of microbatches.

    Registering a name again replaces its term in the objectives that are constructed afterwards.

    Raises:
        InputError: If `name` is reserved or no identifier, or `term` is no hashable callable.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"A loss term's name must be a Python identifier, not {name!r}.")
    if name in _RESERVED_NAMES:
        raise InputError(f"The loss term name {name!r} is reserved for a built-in metric.")
    if not callable(term) or not isinstance(term, Hashable):
        raise InputError(f"The loss term {name!r} must be a hashable callable, not {term!r}.")
    LOSS_TERMS[name] = term


def get_loss_term(name: str) -> LossTerm:
    """Returns the term registered as `name`, or raises an InputError that lists the names."""
    if name not in LOSS_TERMS:
        raise InputError(
            f"Unknown loss term {name!r}. Registered terms: {', '.join(LOSS_TERMS) or 'none'}. "
            "Add one with register_loss_term(name, term)."
        )
    return LOSS_TERMS[name]

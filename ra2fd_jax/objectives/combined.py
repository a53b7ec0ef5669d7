"""The objective of every generator stage: the NLL plus weighted terms, as in RA2FD eq. 7."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.protocol import Model, Params
from ra2fd_jax.objectives.cat import CatLoss
from ra2fd_jax.objectives.likelihood import (
    compute_nll,
    make_best_candidate_mask,
    run_teacher_forcing,
)
from ra2fd_jax.objectives.loss_terms import LossDenominators, LossInputs, LossTerm, get_loss_term
from ra2fd_jax.objectives.margin_loss import compute_contrastive_term
from ra2fd_jax.objectives.span_loss import add_span_head, apply_passage_dropout, compute_span_loss
from ra2fd_jax.preprocessing.batches import Batch


class _WeightedTerm(NamedTuple):
    name: str
    weight: float
    compute: LossTerm


@dataclasses.dataclass(frozen=True)
class CombinedObjective:
    """RA2FD eq. 7, NLL + alpha * contrastive loss, plus SARCAT's terms and registered ones.

    With `augmentation`, the NLL becomes the loss of Xie et al. (2021), which SARCAT uses:
    (1 - weight) * NLL + weight * augmented NLL + KL(clean || augmented).

    Attributes:
        alpha: The weight of the contrastive loss (eq. 6); 0 disables it.
        margin: Eq. 6's rho.
        candidates: Eq. 6's M.
        augmentation: The settings of CAT; None disables it.
        span_loss: The weight of the encoder's span loss; 0 disables it.
        passage_dropout: The fraction of each passage that is masked.
        extra_terms: (name, weight) pairs of terms from `register_loss_term`, which are added last,
            in this order. A term with weight 0 is still logged.

    Raises:
        InputError: If an extra term is unknown or repeated, or its weight is no finite number.
    """

    alpha: float = 0.0
    margin: float = 0.0
    candidates: int = 1
    augmentation: CatLoss | None = None
    span_loss: float = 0.0
    passage_dropout: float = 0.0
    extra_terms: tuple[tuple[str, float], ...] = ()
    # The objective is a static argument of the jitted step. Its hash includes the functions, so
    # that a name that is registered again does not hit the cache entry of the previous function.
    _resolved_terms: tuple[_WeightedTerm, ...] = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        terms = _resolve_extra_terms(self.extra_terms)
        object.__setattr__(self, "_resolved_terms", terms)
        # Lists, as read from JSON, are not hashable.
        object.__setattr__(self, "extra_terms", tuple((term.name, term.weight) for term in terms))

    def compute_denominators(self, batch: Batch) -> LossDenominators:
        """Counts the tokens and turns of `batch`, which can have a leading microbatch axis."""
        best_label_mask = batch.label_mask[..., 0, :]
        return LossDenominators(best_label_mask.sum(), best_label_mask[..., 0].sum())

    def add_auxiliary_params(self, params: Params) -> Params:
        """Returns `params` with the initial values of the parameters that only the loss uses."""
        return add_span_head(params) if self.span_loss else params

    def __call__(
        self,
        model: Model,
        params: Params,
        batch: Batch,
        denominators: LossDenominators,
        seed: Array,
    ) -> tuple[Array, dict[str, Array]]:
        """Returns the loss of a microbatch, and the metrics: `loss` and each unweighted term."""
        inputs = self._run_forward_pass(model, params, batch, denominators, seed)
        loss = compute_nll(inputs.sequence_log_probabilities, denominators.token_count)
        metrics = {"nll": loss}
        if cat := self.augmentation:
            nll, consistency = cat(model, params, inputs.memory, batch, inputs.decoder_output, seed)
            metrics["augmented_nll"] = nll / denominators.token_count
            metrics["consistency"] = consistency / denominators.token_count
            loss += cat.weight * (metrics["augmented_nll"] - loss) + metrics["consistency"]
        for term in self._list_terms():
            metrics[term.name] = _compute_scalar_term(term, inputs)
            loss += term.weight * metrics[term.name]
        return loss, {"loss": loss, **metrics}

    def _list_terms(self) -> list[_WeightedTerm]:
        compute_contrastive = functools.partial(
            compute_contrastive_term, margin=self.margin, candidate_count=self.candidates
        )
        built_in_terms = (
            _WeightedTerm("contrastive", self.alpha, compute_contrastive),
            _WeightedTerm("span", self.span_loss, compute_span_loss),
        )
        return [*(term for term in built_in_terms if term.weight), *self._resolved_terms]

    def _run_forward_pass(
        self,
        model: Model,
        params: Params,
        batch: Batch,
        denominators: LossDenominators,
        seed: Array,
    ) -> LossInputs:
        source = batch.source
        if self.passage_dropout:
            source = apply_passage_dropout(batch, self.passage_dropout, seed)
        memory = model.encode(params, source, seed)
        decoder_output = run_teacher_forcing(model, params, memory, batch, seed)
        token_log_probabilities = decoder_output.gather_log_probabilities(batch)
        return LossInputs(
            model=model,
            params=params,
            batch=batch,
            memory=memory,
            decoder_output=decoder_output,
            token_log_probabilities=token_log_probabilities,
            sequence_log_probabilities=token_log_probabilities.sum(-1),
            best_candidate_mask=make_best_candidate_mask(batch),
            denominators=denominators,
            seed=seed,
        )


def _resolve_extra_terms(extra_terms: Sequence[tuple[str, float]]) -> tuple[_WeightedTerm, ...]:
    terms: dict[str, _WeightedTerm] = {}
    for pair in extra_terms:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"extra_terms must contain (name, weight) pairs, not {pair!r}.")
        name, weight = pair
        if name in terms:
            raise InputError(f"extra_terms contains {name!r} twice.")
        if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
            raise InputError(f"The weight of loss term {name!r} must be finite, not {weight!r}.")
        terms[name] = _WeightedTerm(name, float(weight), get_loss_term(name))
    return tuple(terms.values())


def _compute_scalar_term(term: _WeightedTerm, inputs: LossInputs) -> Array:
    value = term.compute(inputs)
    if value is None or jnp.shape(value):
        actual = "None" if value is None else f"an array of shape {jnp.shape(value)}"
        raise InputError(f"The loss term {term.name!r} must return a scalar, not {actual}.")
    return value

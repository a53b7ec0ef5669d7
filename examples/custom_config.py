"""A config file that adds a loss term and a data set, without editing the package.

ra2fd train --config=examples/custom_config.py
"""

import jax
from ml_collections import ConfigDict

from ra2fd_jax import Corpus, Turn, register_dataset, register_loss_term
from ra2fd_jax.configs import base
from ra2fd_jax.data.datasets.options import DatasetOptions
from ra2fd_jax.objectives.loss_terms import LossInputs

OPENING_HOURS = {"bakery": "7 am", "library": "9 am", "museum": "10 am", "pool": "6 am"}


def compute_z_loss(inputs: LossInputs) -> jax.Array:
    """The mean squared log normalizer of the reply tokens, which keeps the logits small."""
    squares = inputs.decoder_output.log_normalizers**2
    return (squares * inputs.best_candidate_mask).sum() / inputs.denominators.token_count


def make_turns(*questions: str) -> list[Turn]:
    return [
        Turn(
            history=(question.format(venue),),
            knowledge=f"The {venue} opens at {hour}.",
            response=f"It opens at {hour}.",
        )
        for question in questions
        for venue, hour in OPENING_HOURS.items()
    ]


def load_opening_hours(options: DatasetOptions) -> Corpus:
    return Corpus(
        train=make_turns("When does the {} open?", "What time does the {} open?"),
        validation=make_turns("When is the {} open?"),
        test=make_turns("How early does the {} open?"),
    )


register_loss_term("z_loss", compute_z_loss)
register_dataset("opening_hours", load_opening_hours)

SETTINGS = {
    "model.name": "google-t5/t5-small",
    "train.loss_terms": "z_loss=1e-4",
    "train.batch_size": 8,
    "train.learning_rate": 1e-3,
    "train.epochs": 2,
    "train.min_steps": 40,
    "student.alpha": 0.0,
    "retrieval.methods": "bm25",
    "metrics.meteor": False,
}


def get_config(recipe: str = "") -> ConfigDict:
    return base.build("opening_hours", SETTINGS, {}, recipe)

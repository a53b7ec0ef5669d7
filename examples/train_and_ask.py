"""Trains a model on in-memory turns, asks it a question, and exports it.

python examples/train_and_ask.py OUTPUT_DIRECTORY [MODEL]
"""

import argparse
from pathlib import Path

from ra2fd_jax import TrainSection, Turn, train_model

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output_directory", type=Path)
parser.add_argument("model", nargs="?", default="google-t5/t5-small")
parser.add_argument("--learning_rate", type=float, default=1e-3)
parser.add_argument("--steps", type=int, default=40)
arguments = parser.parse_args()

turns = [
    Turn(("Is there parking?",), response="Parking is free."),
    Turn(("Is there wifi?",), response="Wifi costs 5 dollars."),
    Turn(("Are pets allowed?",), response="Pets are not allowed."),
]
train_config = TrainSection(
    batch_size=8, epochs=1, min_steps=arguments.steps, learning_rate=arguments.learning_rate
)
trained_model = train_model(
    arguments.model, turns, arguments.output_directory / "training", train_config=train_config
)
print(trained_model.load_responder().reply(["Is there wifi?"]))
trained_model.save_export(arguments.output_directory / "export")

"""Exports with an answer policy. Its encoder is random, so tests ask the FAQ's exact questions."""

import dataclasses
import functools
import shutil
from pathlib import Path

from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.answering.policy_files import POLICY_DIRECTORY, save_policy
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.selection.building import build_selector

# Longer than the server's limit on a message, with text that no tiny tokenizer can reproduce.
LONG_ANSWER = "Follow These Steps:\n\n" + "\n".join(
    f"{number}.\tPay €{number},50  at https://example.com/Pay?step={number} (10⁶)."
    for number in range(1, 151)
)
PARKING = Snippet(
    "Is there parking?", "Parking is free.", id="parking", url="https://example.com/p"
)
WIFI = Snippet("Is there wifi?", "Wifi costs 7 dollars.", id="wifi")  # The tiny student says 5.
PAYMENT = Snippet("How do I pay?", LONG_ANSWER, id="payment", paraphrases=("Can I pay by card?",))
SNIPPETS = [PARKING, WIFI, PAYMENT]


@functools.cache
def build_policy(encoder_directory, uses_student=False):
    selector = build_selector(SNIPPETS, encoder_directory, max_steps=0, dtype="float32")
    return AnswerPolicy(selector, uses_student=uses_student)


def write_export(output_directory, policy, student_directory=None):
    """Writes `policy`, beside a copy of the student in `student_directory` if that is given."""
    if student_directory:
        shutil.copytree(student_directory, output_directory)
        model_spec = ModelSpec.load(str(student_directory))
        dataclasses.replace(model_spec, needs_policy=True).save(output_directory)
    save_policy(policy, Path(output_directory, POLICY_DIRECTORY))
    return output_directory

"""Generates the student's replies for the answer policy to verify."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from ra2fd_jax.data.records import TokenizedSource, Turn
from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.generator import GeneratedSequence, GeneratedSequences, restore_input_order
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec

# Decodes prompts, and yields batches of (prompt index, generated sequences).
GenerateBatches = Callable[[list[TokenizedSource]], Iterable[list[tuple[int, GeneratedSequences]]]]


def generate_wordings(
    model_spec: ModelSpec,
    turns: Sequence[Turn],
    generation_config: GenerationConfig,
    generate_batches: GenerateBatches,
) -> list[str]:
    """Returns the student's reply to each turn.

    It is "" if the prompt is too long or the reply reaches `max_new_tokens`, so that the policy
    gives the stored answer.
    """
    sources_by_index = {}
    for index, turn in enumerate(turns):
        with contextlib.suppress(InputError):  # A student's prompt can only be too long.
            (sources_by_index[index],) = model_spec.encode_prompts([turn])
    replies = [""] * len(turns)
    outputs = restore_input_order(generate_batches([*sources_by_index.values()]))
    for index, (sequence,) in zip(sources_by_index, outputs, strict=True):
        if not has_reached_token_limit(sequence, generation_config):
            replies[index] = model_spec.tokenizer.decode([sequence.ids])[0].strip()
    return replies


def has_reached_token_limit(sequence: GeneratedSequence, config: GenerationConfig) -> bool:
    """Returns whether `max_new_tokens` ended `sequence`, and not the model."""
    is_full = len(sequence.ids) == config.max_new_tokens
    is_eos_forced = is_full and config.forced_eos_token_id is not None
    return is_eos_forced or sequence.ids[-1] not in config.eos_token_ids

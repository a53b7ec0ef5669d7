"""Tokenizes training examples, and reports what is truncated or dropped."""

import logging
import math
from collections.abc import Iterable, Sequence

from ra2fd_jax.data.formats.label_files import PseudoLabel
from ra2fd_jax.data.records import TokenizedSource, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.preprocessing.batches import TokenizedExample, make_example
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt

_MAX_LISTED_CHARACTERS = 20
_log = logging.getLogger(__name__)


def count_repeats(example_count: int, batch_size: int, epochs: int, min_steps: int) -> int:
    """Returns how often an epoch must repeat the examples for training to take `min_steps`."""
    return max(1, math.ceil(min_steps * batch_size / (epochs * example_count)))


def convert_to_labels(examples: Iterable[Turn | PseudoLabel]) -> list[PseudoLabel]:
    """Gives each `Turn` its reference response as the only candidate."""
    return [
        PseudoLabel(example, (example.response,)) if isinstance(example, Turn) else example
        for example in examples
    ]


def tokenize_examples(
    model_spec: ModelSpec, labels: Sequence[PseudoLabel], max_reply_tokens: int
) -> tuple[list[TokenizedExample], list[str]]:
    """Returns the tokenized `labels`, and notes for the report.

    A reply that is truncated to `max_reply_tokens` has no end token. A turn whose grounding spans
    do not fit in the prompt is dropped.

    Raises:
        InputError: A prompt does not fit in the model, or every turn is dropped.
    """
    tokenizer = model_spec.tokenizer
    start_token_id = model_spec.resolve_generation_config().decoder_start_token_id
    turns = [label.turn for label in labels]
    sources = model_spec.encode_prompts(turns)
    examples, truncated_count = [], 0
    for label, source in zip(labels, sources, strict=True):
        if _is_grounding_truncated(label.turn, source):
            continue
        prefix = model_spec.prompt.encode_target_prefix(label.turn, tokenizer)
        targets = tokenizer.encode_targets(label.candidates, prefix)
        max_length = min(len(prefix) + max_reply_tokens, model_spec.max_length)
        truncated_count += sum(len(target) > max_length for target in targets)
        targets = [target[:max_length] for target in targets]
        examples.append(
            make_example(source.ids, targets, start_token_id, source.spans, label.turn.grounding)
        )
    notes = []
    if truncated_count:
        max_length = min(max_reply_tokens, model_spec.max_length)
        note = (
            f"{truncated_count} replies are truncated to {max_length} tokens (text.reply_tokens)."
        )
        _log.warning("%s", note)  # The other notes were logged when the task was validated.
        notes.append(note)
    if note := _describe_unknown_characters(model_spec, turns):
        notes.append(note)
    return examples, notes + describe_prompt_problems(model_spec, turns, sources)


def describe_prompt_problems(
    model_spec: ModelSpec, turns: Sequence[Turn], sources: Sequence[TokenizedSource]
) -> list[str]:
    """Returns notes on dropped turns and missing dialogue acts. Raises if no turn is left."""
    notes = []
    pairs = zip(turns, sources, strict=True)
    if dropped_turns := [turn for turn, source in pairs if _is_grounding_truncated(turn, source)]:
        note = (
            f"Left out {len(dropped_turns)} training turns whose grounding lies in the part of a "
            "long passage that does not fit in sar.source_tokens "
            f"(the first: {dropped_turns[0].source_location})."
        )
        if len(dropped_turns) == len(turns):
            raise InputError(f"{note} No training turn is left.")
        notes.append(note)
    prompt = model_spec.prompt
    predicts_acts = isinstance(prompt, PassagePrompt) and prompt.target == "spans_act_reply"
    if predicts_acts and not any(turn.act for turn in turns):
        notes.append("The data has no dialogue acts, so the model names spans only.")
    return notes


def _is_grounding_truncated(turn: Turn, source: TokenizedSource) -> bool:
    return bool(source.spans) and max(turn.grounding) > len(source.spans)


def _describe_unknown_characters(model_spec: ModelSpec, turns: Sequence[Turn]) -> str:
    characters = model_spec.tokenizer.find_unknown_characters(turn.knowledge for turn in turns)
    affected_turns = [turn for turn in turns if not characters.isdisjoint(turn.knowledge)]
    if not affected_turns:
        return ""
    # run.json stores this note, and the model card removes the data from it by its wording.
    return (
        f"The tokenizer cannot encode {' '.join(sorted(characters)[:_MAX_LISTED_CHARACTERS])}, so "
        f"the knowledge of {len(affected_turns)} examples loses characters "
        f"(the first: {affected_turns[0].source_location}). BART's tokenizer encodes any text."
    )

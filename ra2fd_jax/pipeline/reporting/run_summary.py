"""The summary that precedes a run: its data, what tokenization will lose, and its cost."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.config import Config
from ra2fd_jax.data.records import Corpus, Turn, make_injection_turn
from ra2fd_jax.data.serialization import serialize_snippet, serialize_turn
from ra2fd_jax.data.skipped_records import SPLITS
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.pipeline.inputs.stage_models import StageModel
from ra2fd_jax.pipeline.inputs.text_check import describe_altered_answers, describe_altered_replies
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.preprocessing.prompts import MAX_PROMPT_OVERHEAD_TOKENS
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.report.sanitization import replace_unprintable
from ra2fd_jax.runtime.hardware import describe_devices
from ra2fd_jax.storage.files import write_json_lines

_MAX_TOKENIZED_TURNS = 4000  # Of those that may be too long. With more, counts are estimates.
_MAX_OVERHEAD_TOKENS_PER_UTTERANCE = 8
_MAX_OVERHEAD_TOKENS_PER_REPLY = 4
_MAX_LISTED_CHARACTERS = 20
_MIN_LISTED_TASK_SECONDS = 5
_TRUNCATED_REPLIES = "replies and answers are truncated to {limit}"
_STORED_ANSWERS = "answers exceed {limit}, so the answer policy serves their stored text"


def describe_run(
    config: Config,
    corpus: Corpus,
    models: Mapping[str, StageModel],
    tasks: Sequence[PipelineTask],
) -> str:
    """Returns the summary of running `tasks`. Raises InputError if a turn exceeds a model."""
    stages = {task.stage for task in tasks}
    turns, entry_turns = corpus.train, []
    if corpus.has_dialogues:
        turns = corpus.train + corpus.validation + corpus.test
        if stages & {"inject", "compose"}:
            entry_turns = [make_injection_turn(snippet) for snippet in corpus.snippets]
    answer_turns = []
    if config.enables_policy and corpus.snippets:  # No answer is cut, since the policy stores it.
        answer_turns, entry_turns = entry_turns, []
        if not corpus.has_dialogues:
            answer_turns, turns = turns, []
    # If both stages have one model, the teacher's prompts are the longer ones.
    distinct_models = {models[s].name: models[s] for s in ("student", "teacher") if s in stages}

    lines = [*_describe_corpus(corpus, config.has_generator)]
    for name, model in distinct_models.items():
        tokenizer = model.spec.tokenizer
        altered_answers = describe_altered_answers(tokenizer, corpus)
        if altered_answers and config.enables_policy:
            altered_answers += " The answer policy serves their stored text."
        findings = [
            _describe_truncated_histories(model.spec, turns),
            _describe_long_replies(tokenizer, turns + entry_turns, config, _TRUNCATED_REPLIES),
            _describe_long_replies(tokenizer, answer_turns, config, _STORED_ANSWERS),
            _describe_unknown_characters(tokenizer, turns + entry_turns + answer_turns),
            altered_answers,
            describe_altered_replies(tokenizer, corpus),
        ]
        findings = [*filter(None, findings)] or ["0 truncated texts, 0 unknown characters."]
        lines += [f"{name}: {finding}" for finding in findings]
    return "\n".join([*map(replace_unprintable, lines), *_describe_costs(tasks)])


def write_corpus_records(corpus: Corpus, path: Path) -> None:
    """Writes the knowledge base and any dialogue turns to `path`, as JSON Lines."""

    def generate_rows() -> Iterator[dict[str, Any]]:
        for snippet in corpus.knowledge_base:
            yield {"kind": "snippet", **serialize_snippet(snippet)}
        for split in SPLITS if corpus.has_dialogues else ():
            for turn in getattr(corpus, split):
                citation = {"knowledge_id": turn.cited[0].id} if len(turn.cited) == 1 else {}
                yield {"kind": "turn", "split": split, **serialize_turn(turn), **citation}

    write_json_lines(path, generate_rows())


def _describe_corpus(corpus: Corpus, has_generator: bool) -> Iterator[str]:
    if snippets := corpus.knowledge_base:
        entity_count = len({snippet.entity for snippet in snippets} - {""})
        yield f"Knowledge: {len(snippets):,} snippets, about {entity_count:,} entities."
    if corpus.has_dialogues:
        sizes = ", ".join(f"{len(getattr(corpus, split)):,} {split}" for split in SPLITS)
        yield f"Turns: {sizes}."
    elif not has_generator:
        yield "Turns: none."
    else:
        yield "Turns: none, so they are synthesized from the FAQ."
    yield from corpus.notes


def _describe_truncated_histories(model_spec: ModelSpec, turns: list[Turn]) -> str:
    token_budget = model_spec.max_length - MAX_PROMPT_OVERHEAD_TOKENS
    # Raises for a turn that does not fit even without its earlier utterances.
    model_spec.encode_prompts(
        [turn for turn in turns if _count_bytes(turn.knowledge, turn.history[-1]) > token_budget]
    )
    long_turns = [
        turn
        for turn in turns
        if len(turn.history) > 1
        and _count_bytes(*turn.history) + _MAX_OVERHEAD_TOKENS_PER_UTTERANCE * len(turn.history)
        > model_spec.prompt.history_tokens
    ]
    sample = subsample_evenly(long_turns, _MAX_TOKENIZED_TURNS)
    shortened_turns = [dataclasses.replace(turn, history=turn.history[1:]) for turn in sample]
    shortened_sources = model_spec.encode_prompts(shortened_turns)
    triples = zip(sample, model_spec.encode_prompts(sample), shortened_sources, strict=True)
    truncated_turns = [turn for turn, source, shortened in triples if source == shortened]
    description = "turns lose their oldest utterances (text.history_tokens)"
    return _format_finding(truncated_turns, description, len(sample), len(long_turns))


def _describe_long_replies(
    tokenizer: Tokenizer, turns: list[Turn], config: Config, template: str
) -> str:
    """`template` describes the turns whose response exceeds its `{limit}`."""
    keys = ["text.reply_tokens", "decode.max_new_tokens"]
    if config.distil:
        keys.append("label.decode.max_new_tokens")
    max_tokens = min(map(config.get_value, keys))
    max_bytes = max_tokens - _MAX_OVERHEAD_TOKENS_PER_REPLY
    long_turns = [turn for turn in turns if _count_bytes(turn.response) > max_bytes]
    sample = subsample_evenly(long_turns, _MAX_TOKENIZED_TURNS)
    pairs = zip(sample, tokenizer.encode_targets([turn.response for turn in sample]), strict=True)
    truncated_turns = [turn for turn, target in pairs if len(target) > max_tokens]
    limiting_keys = ", ".join(key for key in keys if config.get_value(key) == max_tokens)
    description = template.format(limit=f"{max_tokens} tokens ({limiting_keys})")
    return _format_finding(truncated_turns, description, len(sample), len(long_turns))


def _describe_unknown_characters(tokenizer: Tokenizer, turns: list[Turn]) -> str:
    texts = [f"{turn.knowledge}{turn.response}{turn.history[-1]}" for turn in turns]
    if not (characters := tokenizer.find_unknown_characters(texts)):
        return ""
    pairs = zip(turns, texts, strict=True)
    affected_turns = [turn for turn, text in pairs if not characters.isdisjoint(text)]
    listed_characters = " ".join(sorted(characters)[:_MAX_LISTED_CHARACTERS])
    description = f"turns and snippets have characters that it cannot encode: {listed_characters}"
    finding = _format_finding(affected_turns, description, len(turns), len(turns))
    return f"{finding} BART's tokenizer encodes any text."


def _count_bytes(*texts: str) -> int:
    """An upper bound on the token count, which spares most texts from being tokenized."""
    return len("".join(texts).encode())


def _format_finding(
    affected_turns: list[Turn], description: str, sample_size: int, population_size: int
) -> str:
    if not affected_turns:
        return ""
    count = len(affected_turns) * population_size // sample_size
    qualifier = "about " if sample_size < population_size else ""
    return f"{qualifier}{count:,} {description} (example: {affected_turns[0].source_location})."


def _describe_costs(tasks: Sequence[PipelineTask]) -> Iterator[str]:
    costs = {task.name: task.estimate_cost() for task in tasks}
    seconds, memory_bytes, disk_bytes, temporary_disk_bytes = zip(*costs.values(), strict=True)
    breakdown = ", ".join(
        f"{name} {_format_duration(cost.seconds)}"
        for name, cost in costs.items()
        if cost.seconds >= _MIN_LISTED_TASK_SECONDS
    )
    duration = _format_duration(sum(seconds))
    yield f"Time on {describe_devices()}: about {duration} ({breakdown or 'in total'})."
    if any(memory_bytes):
        yield f"Memory: about {max(memory_bytes) / 1e9:.0f} GB."
    yield f"Disk: up to {(sum(disk_bytes) + max(temporary_disk_bytes)) / 1e9:.1f} GB."


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"

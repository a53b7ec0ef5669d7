"""The student stage: distills the teacher's replies into a model that reads no knowledge."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ra2fd_jax.data.formats.label_files import PseudoLabel, read_labels
from ra2fd_jax.data.records import Corpus, Turn
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.pipeline.finetuning.adaptive_batches import AdaptiveBatches
from ra2fd_jax.pipeline.finetuning.round_policies import RoundPolicy
from ra2fd_jax.pipeline.pipeline_task import Cost, PipelineTask
from ra2fd_jax.pipeline.stages.supervised import ModelTask, TrainingSpec
from ra2fd_jax.storage.files import compute_file_digest
from ra2fd_jax.synthesis.learnable_answers import find_unlearnable_texts
from ra2fd_jax.synthesis.synthetic_sampler import SyntheticSampler


@dataclasses.dataclass(frozen=True, kw_only=True)
class SyntheticRounds:
    """The inputs for training in rounds of synthetic dialogues. See `AdaptiveBatches`."""

    compose_task: PipelineTask
    load_sampler: Callable[[], SyntheticSampler]
    get_grader: Callable[[], AnswerGrader]
    policy: RoundPolicy


def make_student_task(
    training_spec: TrainingSpec,
    corpus: Corpus,
    label_source: PipelineTask | Path | None,
    rounds: SyntheticRounds | None,
    inject_task: ModelTask | None,
    load_initial_params: Callable[[], Params] | None,
) -> ModelTask:
    """Returns the task that trains the student.

    Args:
        training_spec: Its objective says how many candidates are ranked.
        corpus: Supplies the validation turns.
        label_source: The task that writes the pseudo-labels, a user's file of them, or None.
        rounds: None to train on the pseudo-labels alone.
        inject_task: If given, training starts from its model.
        load_initial_params: Otherwise replaces the pretrained weights.
    """
    objective = training_spec.objective
    settings: dict[str, Any] = {"label.candidates": objective.candidates}
    dependencies = []
    if isinstance(label_source, PipelineTask):
        labels_path = label_source.editable_path
        dependencies.append(label_source)
    elif labels_path := label_source:
        settings["label.file"] = compute_file_digest(labels_path)
    if rounds:
        compose_config = rounds.policy.compose_config
        settings["compose.dialogues"] = compose_config.dialogues
        settings["compose.declines"] = compose_config.declines
        dependencies.append(rounds.compose_task)
    if inject_task:
        dependencies.append(inject_task)

    def load_labels() -> list[PseudoLabel]:
        # Without the margin loss, only the best candidate has a gradient.
        candidate_count = objective.candidates if objective.alpha else 1
        labels = read_labels(labels_path) if labels_path else []
        return [PseudoLabel(label.turn, label.candidates[:candidate_count]) for label in labels]

    def load_turns() -> list[Turn]:
        has_labels = labels_path and labels_path.exists()
        return [label.turn for label in load_labels()] if has_labels else corpus.train

    return training_spec.make_task(
        corpus.validation,
        load_examples=load_labels,
        load_turns=load_turns,
        data_settings=settings,
        estimate_cost=lambda: _estimate_cost(training_spec, corpus, rounds),
        dependencies=tuple(dependencies),
        load_initial_params=(
            (lambda: inject_task.load_model()[1]) if inject_task else load_initial_params
        ),
        make_adaptive_batches=(
            functools.partial(_make_batches, training_spec, rounds) if rounds else None
        ),
        is_validated_by_summary=not isinstance(label_source, Path),
    )


def _make_batches(
    training_spec: TrainingSpec,
    rounds: SyntheticRounds,
    real_labels: list[PseudoLabel],
    shard_count: int,
) -> AdaptiveBatches:
    return AdaptiveBatches(
        real_labels,
        shard_count,
        model_spec=training_spec.model.spec,
        sampler=rounds.load_sampler(),
        grader=rounds.get_grader(),
        policy=rounds.policy,
        max_reply_tokens=training_spec.model.text_config.reply_tokens,
        seed=training_spec.seed,
        compute_config=training_spec.compute_config,
        output_directory=training_spec.output_directory,
    )


def _estimate_cost(
    training_spec: TrainingSpec, corpus: Corpus, rounds: SyntheticRounds | None
) -> Cost:
    if not rounds:
        return training_spec.estimate_cost(corpus.train, corpus.validation)
    snippets, turns, validation_turns = corpus.snippets, corpus.train, corpus.validation
    if rounds.policy.compose_config.version > 1:  # The student omits these answers.
        model, answers = training_spec.model, (snippet.answer for snippet in snippets)
        omitted = find_unlearnable_texts(
            answers, model.spec.tokenizer, model.text_config.reply_tokens
        )
        snippets = [snippet for snippet in snippets if snippet.answer not in omitted]
        turns, validation_turns = (
            [turn for turn in split if turn.knowledge not in omitted] or split
            for split in (turns, validation_turns)
        )
    real_count = len(turns) if corpus.has_dialogues else 0
    focus_count = rounds.policy.estimate_focus_count()
    round_size = rounds.policy.compute_round_size(
        rounds.policy.count_entries(snippets), real_count, focus_count
    )
    return training_spec.estimate_cost(turns, validation_turns, round_size, len(snippets))

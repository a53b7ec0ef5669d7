"""The evaluate stage of a run with an answer policy: the served bot, and the lookup baseline."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.answering.policy_files import load_policy
from ra2fd_jax.config.sections import ComposeSection, DecodeSection
from ra2fd_jax.data.records import Corpus, Prediction, Snippet, Turn
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.pipeline.fingerprints import (
    fingerprint_citations,
    fingerprint_sections,
    fingerprint_turns,
)
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.pipeline.pipeline_task import Cost, PipelineTask
from ra2fd_jax.pipeline.reporting import policy_diagnostics
from ra2fd_jax.pipeline.reporting.cost_estimates import estimate_decoding_cost
from ra2fd_jax.pipeline.reporting.evaluation_turns import (
    get_faq,
    list_questions,
    needs_holdout,
    select_test_turns,
    split_faq,
)
from ra2fd_jax.pipeline.reporting.lookup_baseline import LOOKUP_THRESHOLD, NearestQuestionLookup
from ra2fd_jax.pipeline.run_directories import get_predictions_path
from ra2fd_jax.pipeline.stages import evaluate
from ra2fd_jax.pipeline.stages.supervised import ModelTask
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.runtime.matmul import measure_matmul_flops
from ra2fd_jax.selection.question_encoder import QuestionEncoder
from ra2fd_jax.storage.files import write_json_lines

_HOLDOUT_WARNING = "The scores are those of a copy of the bot that lacks a part of the FAQ."
_ENCODER_STARTUP_SECONDS = 6  # Loading and compiling.
_ENCODER_FLOPS_PER_TEXT = 1.5e9  # MiniLM on a padded question, at about half of the peak rate.


def make_policy_evaluate_tasks(
    policy_task: PipelineTask,
    student_task: ModelTask | None,
    corpus: Corpus,
    synthetic_split: evaluate.SyntheticTestSplit | None,
    *,
    build_policy: Callable[[list[Snippet]], AnswerPolicy],
    encoder_name: str,
    decode_config: DecodeSection,
    compose_config: ComposeSection,
    compute_config: ComputeConfig,
    run_directory: Path,
) -> list[PipelineTask]:
    """Returns the tasks "evaluate/export" and "evaluate/lookup".

    Args:
        policy_task: Its `output_path` is the stored policy.
        corpus: As it was read, before `select_test_turns`.
        synthetic_split: Supplies all test turns when a task runs, if the corpus has no dialogues.
        build_policy: Builds a policy like that of `policy_task` from other snippets. It is called
            only if test turns must be held out of the FAQ.
        encoder_name: The pretrained encoder, for the lookup.
    """
    refusal, dtype, has_student = compose_config.refusal, compute_config.dtype, bool(student_task)
    test_turns = select_test_turns(corpus, refusal, has_student).test
    uses_holdout = needs_holdout(corpus, has_student)
    faq = get_faq(corpus)
    indexed_faq = split_faq(faq, refusal).snippets if uses_holdout else faq

    def load_turns() -> list[Turn]:
        return synthetic_split.load_turns() if synthetic_split else test_turns

    def select_curve_indices(turns: list[Turn], grader: AnswerGrader) -> list[int]:
        count = len(corpus.test_questions) or len(turns)
        return [index for index in range(count) if grader.is_gradable(turns[index])]

    def evaluate_export(turns: list[Turn]) -> tuple[list[Prediction], dict[str, Any]]:
        if uses_holdout:
            policy = build_policy(indexed_faq)
        else:
            policy = load_policy(policy_task.output_path, dtype)
        predictions, summary = evaluate.predict_and_measure_latency(
            _make_responder(policy, student_task, decode_config, compute_config),
            turns,
            dtype,
            batch_size=compute_config.decode_batch_size,
            progress="evaluate export",
        )
        grader = AnswerGrader(faq, refusal)
        if curve_turns := [turns[index] for index in select_curve_indices(turns, grader)]:
            predict = policy_diagnostics.make_threshold_predictor(policy, curve_turns)
            summary["threshold_curves"] = policy_diagnostics.compute_threshold_curve(
                predict, policy.selector.threshold, curve_turns, grader
            )
        is_indexed = policy_diagnostics.find_indexed_questions(policy.selector, turns)
        summary["notes"] += policy_diagnostics.describe_indexed_questions(is_indexed)
        summary["warnings"] = policy_diagnostics.list_evidence_warnings(
            corpus, turns, is_indexed, grader
        )
        if indexed_faq != faq:
            summary["warnings"].append(_HOLDOUT_WARNING)
        summary["confused_entries"] = policy_diagnostics.list_confused_entries(
            predictions, turns, grader
        )
        return predictions, summary

    def evaluate_lookup(turns: list[Turn]) -> tuple[list[Prediction], dict[str, Any]]:
        encoder = QuestionEncoder.load(encoder_name, dtype)
        lookup = NearestQuestionLookup(indexed_faq, encoder, refusal)
        grader = AnswerGrader(faq, refusal)
        nearest = lookup.find_nearest(turns)
        latency = evaluate.measure_median_latency(lookup.find_nearest, turns)
        summary: dict[str, Any] = {
            "scores": {"seconds_per_reply": latency},
            "notes": [],
            "hardware": evaluate.describe_hardware(dtype),
            "similar_entries": policy_diagnostics.list_similar_entries(faq, encoder),
        }
        if any(len(turn.history) > 1 for turn in turns):
            summary["notes"].append("It reads only the last utterance of a dialogue.")
        if indices := select_curve_indices(turns, grader):
            summary["threshold_curves"] = policy_diagnostics.compute_threshold_curve(
                lambda threshold: lookup.apply_threshold([nearest[i] for i in indices], threshold),
                LOOKUP_THRESHOLD,
                [turns[index] for index in indices],
                grader,
            )
        return lookup.apply_threshold(nearest), summary

    def estimate_export_cost() -> Cost:
        seconds = _estimate_encoding_seconds(2 * len(test_turns), dtype)
        if uses_holdout:
            seconds += policy_task.estimate_cost().seconds
        if student_task and corpus.has_dialogues:
            seconds += estimate_decoding_cost(
                student_task.model, test_turns, len(test_turns), decode_config.num_beams, dtype
            ).seconds
        return Cost(seconds)

    def estimate_lookup_cost() -> Cost:
        text_count = len(test_turns) + 2 * len(list_questions(faq))
        return Cost(_estimate_encoding_seconds(text_count, dtype))

    settings: dict[str, Any] = {
        "the test data": fingerprint_turns(test_turns),
        "the test turns' snippets": fingerprint_citations(test_turns),
        "compose.refusal": refusal,
    }
    dependencies = [policy_task]
    if synthetic_split:
        settings |= synthetic_split.student_model.get_settings(dtype)
        settings["compose.declines"] = compose_config.declines
        dependencies.append(synthetic_split.questions_task)

    def make_task(
        system: str,
        evaluate_system: Callable[[list[Turn]], tuple[list[Prediction], dict[str, Any]]],
        estimate_cost: Callable[[], Cost],
    ) -> PipelineTask:
        path = get_predictions_path(run_directory, system)

        def run() -> dict[str, Any]:
            turns = load_turns()
            predictions, summary = evaluate_system(turns)
            rows = evaluate.serialize_predictions(turns, predictions)
            run_on_primary_host(lambda: write_json_lines(path, rows))
            return summary

        return PipelineTask(
            name=f"evaluate/{system}",
            output_path=path,
            settings=settings,
            dependencies=tuple(dependencies),
            estimate_cost=estimate_cost,
            run=run,
        )

    export_task = make_task("export", evaluate_export, estimate_export_cost)
    if student_task:
        export_task = dataclasses.replace(
            export_task.with_settings(fingerprint_sections(decode=decode_config)),
            dependencies=(*dependencies, student_task),
        )
    return [export_task, make_task("lookup", evaluate_lookup, estimate_lookup_cost)]


def _make_responder(
    policy: AnswerPolicy,
    student_task: ModelTask | None,
    decode_config: DecodeSection,
    compute_config: ComputeConfig,
) -> Responder:
    if not (student_task and policy.uses_student):
        return Responder.from_policy(policy)
    student = student_task.load_responder(compute_config, **decode_config.to_dict())
    return student.replace(policy=policy)


def _estimate_encoding_seconds(text_count: int, dtype: str) -> float:
    flops = text_count * _ENCODER_FLOPS_PER_TEXT
    return _ENCODER_STARTUP_SECONDS + flops / measure_matmul_flops(dtype)

"""The compose stage: a target reply for each training question of the questions stage."""

import logging
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.config.sections import LabelSection
from ra2fd_jax.data.records import Corpus, Snippet
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.pipeline.fingerprints import fingerprint_sections
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.pipeline.pipeline_task import Cost, PipelineTask
from ra2fd_jax.pipeline.reporting.cost_estimates import COPY_SECONDS, estimate_decoding_cost
from ra2fd_jax.pipeline.run_directories import QUESTIONS_FILE, SYNTHETIC_TURNS_FILE
from ra2fd_jax.pipeline.stages.label import get_candidate_decoding_options
from ra2fd_jax.pipeline.stages.shard_writer import ShardWriter
from ra2fd_jax.pipeline.stages.supervised import ModelTask
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.storage.files import write_json_lines
from ra2fd_jax.synthesis.question_sets import (
    ENTRY,
    QuestionSet,
    read_question_sets,
    serialize_question_set,
)
from ra2fd_jax.synthesis.reply_selection import assign_replies

_ESTIMATED_TEACHER_TURNS_PER_ENTRY = 2
_log = logging.getLogger(__name__)


def make_compose_task(
    questions_task: PipelineTask,
    teacher_task: ModelTask | None,
    corpus: Corpus,
    *,
    reusable_replies: Mapping[Snippet, Sequence[str]],
    get_grader: Callable[[], AnswerGrader],
    label_config: LabelSection,
    refusal: str,
    compute_config: ComputeConfig,
    run_directory: Path,
) -> PipelineTask:
    """Returns the task that assigns the teacher's correct replies, or else the FAQ's answers.

    The teacher is not asked about an entry that has `reusable_replies`, or whose answer is over
    `label.decode.max_new_tokens`. Every entry is written, even one that the student cannot learn.
    """
    path = run_directory / SYNTHETIC_TURNS_FILE
    decoding_options = get_candidate_decoding_options(label_config)

    def validate() -> None:
        if teacher_task:
            teacher_task.model.spec.validate_turns([], **decoding_options)

    def estimate_cost() -> Cost:
        if not teacher_task:
            return Cost(COPY_SECONDS)
        new_entry_count = len(corpus.snippets) - len(reusable_replies)
        return estimate_decoding_cost(
            teacher_task.model,
            corpus.train,
            _ESTIMATED_TEACHER_TURNS_PER_ENTRY * new_entry_count,
            label_config.decode.num_beams,
            compute_config.dtype,
        )

    def run() -> dict[str, Any]:
        question_sets = read_question_sets(run_directory / QUESTIONS_FILE)
        teacher, long_answers = None, set[str]()
        if teacher_task:
            teacher = teacher_task.load_responder(compute_config, **decoding_options)
            answers = (item.snippet.answer for item in question_sets)
            ids_by_answer = teacher.model_spec.tokenizer.tokenize_unique(answers)
            max_tokens = label_config.decode.max_new_tokens
            long_answers = {text for text, ids in ids_by_answer.items() if len(ids) > max_tokens}

        def make_rows(chunk: Sequence[QuestionSet]) -> list[dict[str, Any]]:
            answered_sets = assign_replies(
                chunk,
                teacher,
                get_grader(),
                reusable_replies,
                compute_config.decode_batch_size,
                long_answers,
            )
            return [*map(serialize_question_set, answered_sets)]

        shard_writer = ShardWriter(path.parent)
        rows = shard_writer.map_items(question_sets, make_rows)
        run_on_primary_host(lambda: write_json_lines(path, rows))
        shard_writer.remove_shards()
        mean_count = statistics.fmean(
            len(entry.train_questions) for entry in read_question_sets(path) if entry.kind == ENTRY
        )
        _log.info("compose: %.1f answered questions per entry, in %s", mean_count, path)
        return {"wordings_an_entry": mean_count}

    return PipelineTask(
        name="compose",
        output_path=path.parent,
        settings=fingerprint_sections(label=label_config) | {"compose.refusal": refusal},
        dependencies=(questions_task, teacher_task) if teacher_task else (questions_task,),
        validate=validate,
        estimate_cost=estimate_cost,
        run=run,
    )

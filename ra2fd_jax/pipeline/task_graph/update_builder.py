"""Connects the stages of `ra2fd update`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ra2fd_jax.config import Config
from ra2fd_jax.data.records import Corpus, Snippet
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.pipeline.finetuning.round_policies import RoundPolicy, UpdateRoundPolicy
from ra2fd_jax.pipeline.finetuning.trained_models import load_stage_model
from ra2fd_jax.pipeline.inputs.policy_data import PolicyData
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.pipeline.previous_runs import PreviousRun
from ra2fd_jax.pipeline.run_directories import LABELS_FILE
from ra2fd_jax.pipeline.stages.label import make_copied_label_task
from ra2fd_jax.pipeline.stages.questions import ExistingQuestions
from ra2fd_jax.pipeline.stages.retriever import RetrieverSpec
from ra2fd_jax.pipeline.stages.supervised import ModelTask
from ra2fd_jax.pipeline.task_graph.graph import TaskGraph
from ra2fd_jax.pipeline.task_graph.run_builder import RunGraphBuilder


class UpdateGraphBuilder(RunGraphBuilder):
    """Reuses the teacher, labels, questions and replies of a run, and continues its student."""

    def __init__(
        self, config: Config, corpus: Corpus, run_directory: Path, previous_run: PreviousRun
    ) -> None:
        self._previous_run = previous_run
        super().__init__(config, corpus, run_directory)

    def build(self) -> TaskGraph:
        note = f"This run is an update. Entries: {self._previous_run.changes}."
        return dataclasses.replace(super().build(), notes=(note,))

    def _make_teacher(self) -> ModelTask | None:
        if "teacher" not in self._previous_run.result_ids:
            self._disabled_stages["teacher"] = "the previous run has no teacher"
            return None
        task = self._make_copied_teacher(self._previous_run.directory / "teacher")
        return self._add_previous_result(task, "teacher")

    def _make_label_source(self, teacher: ModelTask | None) -> PipelineTask | None:
        if not (rows := self._previous_run.label_rows):
            self._disabled_stages["label"] = "the previous run has no labels that are still valid"
            return None
        task = make_copied_label_task(rows, self._run_directory / LABELS_FILE)
        return self._add_previous_result(task, "student")

    def _make_questions(self) -> PipelineTask | None:
        task = super()._make_questions()
        return self._add_previous_result(task, "compose") if task else None

    def _make_student(
        self,
        label_source: PipelineTask | Path | None,
        compose: PipelineTask | None,
        inject: ModelTask | None,
    ) -> ModelTask:
        task = super()._make_student(label_source, compose, inject)
        return self._add_previous_result(task, "student")

    def _make_retrieval_evaluations(
        self, teacher: ModelTask, specs: list[RetrieverSpec], questions: PipelineTask | None = None
    ) -> list[PipelineTask]:
        return []

    def _make_policy_data(self) -> PolicyData:
        corpus, previous_run = self._corpus, self._previous_run
        # A run that stopped after its student has no policy.
        previous_data = previous_run.policy_data or PolicyData.from_label_rows(
            corpus.knowledge_base, previous_run.label_rows
        )
        return previous_data.carry_over(corpus.knowledge_base, corpus.out_of_scope_questions)

    def _make_grader(self) -> AnswerGrader:
        outdated_entries = self._previous_run.changes.changed
        refusal = self._config.compose.refusal
        return AnswerGrader(self._corpus.knowledge_base, refusal, outdated_entries)

    def _list_real_histories(self) -> list[tuple[str, ...]]:
        return [tuple(row["history"]) for row in self._previous_run.label_rows]

    def _get_existing_questions(self) -> ExistingQuestions:
        return ExistingQuestions(
            self._previous_run.get_reusable_question_sets(),
            self._previous_run.get_removed_question_sets(),
            self._previous_run.changes.find_entries_needing_questions(),
        )

    def _get_reusable_replies(self) -> Mapping[Snippet, Sequence[str]]:
        return self._previous_run.get_reusable_replies()

    def _make_round_policy(self) -> RoundPolicy:
        return UpdateRoundPolicy(self._config.compose, self._config.student, self._previous_run)

    def _get_initial_params_loader(self) -> Callable[[], Params]:
        student_directory = self._previous_run.directory / "student"
        return lambda: load_stage_model(student_directory, self._models["student"].name)[1]

    def _add_previous_result[T: PipelineTask](self, task: T, previous_task_name: str) -> T:
        result_id = self._previous_run.result_ids.get(previous_task_name)
        return task.with_settings({f"the earlier {previous_task_name}": result_id})

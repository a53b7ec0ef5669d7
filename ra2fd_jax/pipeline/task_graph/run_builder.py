"""Connects the stages of a new run."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ra2fd_jax.answering.policy_files import POLICY_DIRECTORY
from ra2fd_jax.config import Config
from ra2fd_jax.data.records import Corpus, Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.pipeline.finetuning.round_policies import RoundPolicy
from ra2fd_jax.pipeline.inputs.corpus_loading import NOTHING_TO_RETRIEVE, has_retrieval_candidates
from ra2fd_jax.pipeline.inputs.policy_data import PolicyData
from ra2fd_jax.pipeline.inputs.synthetic_dialogues import SamplerFactory, add_synthetic_test_split
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.pipeline.reporting.evaluation_turns import select_test_turns
from ra2fd_jax.pipeline.run_directories import LABELS_FILE, QUESTIONS_FILE, SYNTHETIC_TURNS_FILE
from ra2fd_jax.pipeline.stage_registry import STAGES
from ra2fd_jax.pipeline.stages.baseline import make_baseline_task
from ra2fd_jax.pipeline.stages.compose import make_compose_task
from ra2fd_jax.pipeline.stages.evaluate import SyntheticTestSplit, make_evaluate_task
from ra2fd_jax.pipeline.stages.evaluate_policy import make_policy_evaluate_tasks
from ra2fd_jax.pipeline.stages.export import make_export_task, make_policy_export_task
from ra2fd_jax.pipeline.stages.fallback import PolicySpec, make_fallback_task
from ra2fd_jax.pipeline.stages.inject import make_inject_task
from ra2fd_jax.pipeline.stages.label import make_label_task
from ra2fd_jax.pipeline.stages.questions import ExistingQuestions, make_questions_task
from ra2fd_jax.pipeline.stages.retriever import RetrieverSpec, make_retriever_task
from ra2fd_jax.pipeline.stages.student import SyntheticRounds, make_student_task
from ra2fd_jax.pipeline.stages.supervised import ModelTask, TrainingSpec
from ra2fd_jax.pipeline.stages.teacher import make_copied_teacher_task, make_teacher_task
from ra2fd_jax.pipeline.task_graph.graph import TaskGraph
from ra2fd_jax.pipeline.task_graph.model_settings import (
    make_compute_config,
    make_stage_models,
    make_training_spec,
)
from ra2fd_jax.pipeline.task_graph.retrieval_specs import list_encoder_tasks, make_retriever_specs
from ra2fd_jax.retrieval.retriever_config import ENCODER_ROLES
from ra2fd_jax.synthesis.synthetic_sampler import SyntheticSampler

_NO_FAQ = "the data has no FAQ"
_NO_DIALOGUES = "the data has no dialogues"
_log = logging.getLogger(__name__)


class RunGraphBuilder:
    """Each `_make_*` method returns its tasks, or records why its stage is disabled."""

    def __init__(self, config: Config, corpus: Corpus, run_directory: Path) -> None:
        self._config = config
        self._corpus = corpus
        self._run_directory = run_directory
        self._compute_config = make_compute_config(config)
        self._models = make_stage_models(config, corpus)
        self._get_grader = functools.cache(self._make_grader)
        self._real_histories = self._list_real_histories()
        self._sampler_factory = SamplerFactory(
            corpus.knowledge_base, self._real_histories, self._models["student"], config.compose
        )
        self._disabled_stages: dict[str, str] = {}

    def build(self) -> TaskGraph:
        specs: list[RetrieverSpec] = []
        if not self._config.has_generator:
            tasks = self._make_lookup_tasks()
        else:
            teacher = self._make_teacher()
            specs = self._make_retriever_specs(teacher)
            if teacher and not self._config.distil:
                tasks = self._make_teacher_only_tasks(teacher, specs)
            else:
                tasks = self._make_distillation_tasks(teacher, specs)
        return TaskGraph(
            tasks=[task for task in tasks if task],
            disabled_stages=self._disabled_stages,
            models=self._models,
            retriever_specs=specs,
            get_grader=self._get_grader,
            load_test_corpus=self._load_test_corpus,
        )

    def _make_lookup_tasks(self) -> list[PipelineTask | None]:
        for stage in STAGES.keys() - {"fallback", "evaluate", "export"}:
            self._disabled_stages[stage] = "model.name is empty"
        fallback = self._make_fallback()
        assert fallback, "A run without a generator requires a policy."
        export = make_policy_export_task(fallback, self._config.export, self._run_directory)
        return [fallback, export, *self._make_policy_evaluations(fallback)]

    def _make_teacher_only_tasks(
        self, teacher: ModelTask, specs: list[RetrieverSpec]
    ) -> list[PipelineTask | None]:
        for stage in "label", "questions", "compose", "inject", "student", "baseline", "fallback":
            self._disabled_stages[stage] = "distil=False"
        return [
            teacher,
            self._make_evaluation(teacher),
            self._make_export(teacher),
            *list_encoder_tasks(specs),
            self._make_retriever(specs),
            *self._make_retrieval_evaluations(teacher, specs),
        ]

    def _make_distillation_tasks(
        self, teacher: ModelTask | None, specs: list[RetrieverSpec]
    ) -> list[PipelineTask | None]:
        fallback, questions = self._make_fallback(), self._make_questions()
        compose = self._make_compose(questions, teacher)
        label_source, inject = self._make_label_source(teacher), self._make_inject()
        student = self._make_student(label_source, compose, inject)
        baseline = self._make_baseline()

        systems = [teacher, baseline, student] if self._corpus.has_dialogues else [student]
        label = label_source if isinstance(label_source, PipelineTask) else None
        tasks = [fallback, teacher, label, questions, compose, inject, student, baseline]
        tasks += [self._make_evaluation(system, None, questions) for system in systems if system]
        tasks.append(self._make_export(student, fallback))
        tasks += [*list_encoder_tasks(specs), self._make_retriever(specs)]
        if teacher:
            tasks += self._make_retrieval_evaluations(teacher, specs, questions)
        if fallback:
            tasks += self._make_policy_evaluations(fallback, student, questions)
        return tasks

    def _make_teacher(self) -> ModelTask | None:
        config = self._config
        if config.label.file:
            self._disabled_stages["teacher"] = f"label.file={config.label.file} replaces it"
            return None
        if not config.teacher.epochs:
            return self._make_copied_teacher(None)
        is_requested = config.compose.train_teacher or config.model.teacher or not config.distil
        if not (self._corpus.has_dialogues or is_requested):  # It would only copy the answers.
            self._disabled_stages["teacher"] = _NO_DIALOGUES
            return None
        return make_teacher_task(self._make_training_spec("teacher"), self._corpus)

    def _make_copied_teacher(self, source_directory: Path | None) -> ModelTask:
        return make_copied_teacher_task(
            self._models["teacher"],
            self._config.sar,
            self._config.model.dtype,
            self._run_directory / "teacher",
            source_directory,
        )

    def _make_label_source(self, teacher: ModelTask | None) -> PipelineTask | Path | None:
        if self._config.label.file:
            self._disabled_stages["label"] = self._disabled_stages["teacher"]
            return Path(self._config.label.file).expanduser()
        if not (teacher and self._corpus.has_dialogues):
            self._disabled_stages["label"] = _NO_DIALOGUES
            return None
        path = self._run_directory / LABELS_FILE
        return make_label_task(
            teacher, self._corpus.train, self._config.label, self._compute_config, path
        )

    def _make_questions(self) -> PipelineTask | None:
        config = self._config
        if not config.compose.dialogues:
            self._disabled_stages["questions"] = "compose.dialogues=0"
            return None
        if not self._corpus.snippets:
            raise InputError(
                f"compose.dialogues={config.compose.dialogues} needs an FAQ, and the data has none."
            )
        return make_questions_task(
            self._corpus,
            self._models["student"],
            self._get_existing_questions(),
            compose_config=config.compose,
            encoder_config=config.make_retriever_config("bi_encoder"),
            seed=config.seed,
            compute_config=self._compute_config,
            questions_path=self._run_directory / QUESTIONS_FILE,
        )

    def _make_compose(
        self, questions: PipelineTask | None, teacher: ModelTask | None
    ) -> PipelineTask | None:
        if not questions:
            self._disabled_stages["compose"] = self._disabled_stages["questions"]
            return None
        return make_compose_task(
            questions,
            teacher,
            self._corpus,
            reusable_replies=self._get_reusable_replies(),
            get_grader=self._get_grader,
            label_config=self._config.label,
            refusal=self._config.compose.refusal,
            compute_config=self._compute_config,
            run_directory=self._run_directory,
        )

    def _make_inject(self) -> ModelTask | None:
        config = self._config
        if not self._corpus.snippets or not config.inject.epochs:
            self._disabled_stages["inject"] = _NO_FAQ if config.inject.epochs else "inject.epochs=0"
            return None
        if config.inject.lora != config.student.lora:
            raise InputError(
                f"inject.lora={config.inject.lora} and student.lora={config.student.lora} must "
                "agree, since the student starts from the injected model."
            )
        return make_inject_task(self._make_training_spec("inject"), self._corpus)

    def _make_student(
        self,
        label_source: PipelineTask | Path | None,
        compose: PipelineTask | None,
        inject: ModelTask | None,
    ) -> ModelTask:
        config, spec = self._config, self._make_training_spec("student")
        objective = dataclasses.replace(
            spec.objective,
            alpha=config.student.alpha,
            margin=config.student.margin,
            candidates=config.label.candidates,
        )
        rounds = None
        if compose:
            rounds = SyntheticRounds(
                compose_task=compose,
                load_sampler=self._load_training_sampler,
                get_grader=self._get_grader,
                policy=self._make_round_policy(),
            )
        spec = dataclasses.replace(spec, objective=objective)
        return make_student_task(
            spec, self._corpus, label_source, rounds, inject, self._get_initial_params_loader()
        )

    def _make_baseline(self) -> ModelTask | None:
        if not (self._corpus.has_dialogues and self._config.baseline.epochs):
            reason = "baseline.epochs=0" if self._corpus.has_dialogues else _NO_DIALOGUES
            self._disabled_stages["baseline"] = reason
            return None
        return make_baseline_task(self._make_training_spec("baseline"), self._corpus)

    def _make_training_spec(self, stage: str) -> TrainingSpec:
        return make_training_spec(
            self._config, self._models[stage], self._compute_config, self._run_directory
        )

    def _make_retriever_specs(self, teacher: ModelTask | None) -> list[RetrieverSpec]:
        if not teacher:
            reason = "the run has no teacher"
        elif not self._config.retrieval.method_names:
            reason = "retrieval.methods is empty"
        elif not has_retrieval_candidates(self._corpus):
            _log.info("%s", NOTHING_TO_RETRIEVE)
            reason = "the data has no knowledge base and no choices"
        else:
            specs, disabled_stages = make_retriever_specs(
                self._config, self._corpus, self._run_directory
            )
            self._disabled_stages |= disabled_stages
            return specs
        self._disabled_stages |= dict.fromkeys([*ENCODER_ROLES, "retriever"], reason)
        return []

    def _make_retriever(self, specs: list[RetrieverSpec]) -> PipelineTask | None:
        return make_retriever_task(specs[0], self._run_directory / "retriever") if specs else None

    def _make_evaluation(
        self,
        model_task: ModelTask,
        retriever_spec: RetrieverSpec | None = None,
        questions: PipelineTask | None = None,
    ) -> PipelineTask:
        return make_evaluate_task(
            model_task,
            retriever_spec,
            self._select_test_turns(self._corpus).test,
            self._make_synthetic_split(questions),
            decode_config=self._config.decode,
            compose_config=self._config.compose,
            compute_config=self._compute_config,
            run_directory=self._run_directory,
        )

    def _make_retrieval_evaluations(
        self, teacher: ModelTask, specs: list[RetrieverSpec], questions: PipelineTask | None = None
    ) -> list[PipelineTask]:
        return [self._make_evaluation(teacher, spec, questions) for spec in specs]

    def _make_policy_evaluations(
        self,
        fallback: PipelineTask,
        student: ModelTask | None = None,
        questions: PipelineTask | None = None,
    ) -> list[PipelineTask]:
        return make_policy_evaluate_tasks(
            fallback,
            student,
            self._corpus,
            self._make_synthetic_split(questions),
            build_policy=self._policy_spec.build_policy,
            encoder_name=self._policy_spec.policy_config.encoder,
            decode_config=self._config.decode,
            compose_config=self._config.compose,
            compute_config=self._compute_config,
            run_directory=self._run_directory,
        )

    def _make_synthetic_split(self, questions: PipelineTask | None) -> SyntheticTestSplit | None:
        if not questions or self._corpus.has_dialogues:
            return None
        student_model = self._models["student"]
        return SyntheticTestSplit(questions, lambda: self._load_test_corpus().test, student_model)

    def _make_fallback(self) -> PipelineTask | None:
        config, mode = self._config, self._config.export.fallback
        if mode == "off":
            self._disabled_stages["fallback"] = "export.fallback=off"
            return None
        if not self._corpus.snippets:
            if mode == "on" or not config.has_generator:
                cause = "export.fallback=on" if config.has_generator else "An empty model.name"
                raise InputError(f"{cause} needs an FAQ, but {_NO_FAQ}.")
            _log.warning("The student is exported without an answer policy, because %s.", _NO_FAQ)
            self._disabled_stages["fallback"] = _NO_FAQ
            return None
        return make_fallback_task(self._policy_spec, self._run_directory / POLICY_DIRECTORY)

    @functools.cached_property
    def _policy_spec(self) -> PolicySpec:
        uses_student = self._config.has_generator and bool(self._real_histories)
        return PolicySpec.from_config(self._config, self._make_policy_data(), uses_student)

    def _make_export(
        self, model_task: ModelTask, fallback: PipelineTask | None = None
    ) -> PipelineTask:
        return make_export_task(
            model_task,
            fallback,
            export_config=self._config.export,
            decode_config=self._config.decode,
            run_directory=self._run_directory,
        )

    def _load_training_sampler(self) -> SyntheticSampler:
        return self._sampler_factory.load_sampler(self._run_directory / SYNTHETIC_TURNS_FILE)

    def _load_test_corpus(self) -> Corpus:
        corpus, path = self._corpus, self._run_directory / QUESTIONS_FILE
        if self._config.has_generator and not corpus.has_dialogues and path.exists():
            corpus = add_synthetic_test_split(corpus, self._sampler_factory.load_sampler(path))
        return self._select_test_turns(corpus)

    def _select_test_turns(self, corpus: Corpus) -> Corpus:
        return select_test_turns(corpus, self._config.compose.refusal, self._config.has_generator)

    # The inputs that an update takes from its previous run.

    def _make_policy_data(self) -> PolicyData:
        return PolicyData.from_corpus(self._corpus, self._config.data)

    def _make_grader(self) -> AnswerGrader:
        return AnswerGrader(self._corpus.knowledge_base, self._config.compose.refusal)

    def _list_real_histories(self) -> list[tuple[str, ...]]:
        return [turn.history for turn in self._corpus.train] if self._corpus.has_dialogues else []

    def _get_existing_questions(self) -> ExistingQuestions:
        return ExistingQuestions()

    def _get_reusable_replies(self) -> Mapping[Snippet, Sequence[str]]:
        return {}

    def _make_round_policy(self) -> RoundPolicy:
        return RoundPolicy(self._config.compose, self._config.student)

    def _get_initial_params_loader(self) -> Callable[[], Params] | None:
        return None

"""The tasks of a run, and the reasons why other stages are disabled."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from ra2fd_jax.data.records import Corpus
from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.pipeline.inputs.stage_models import StageModel
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.pipeline.stage_registry import STAGES
from ra2fd_jax.pipeline.stages.retriever import RetrieverSpec


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskGraph:
    """The tasks of a run, and what its summary and report need besides their results.

    Attributes:
        tasks: In execution order, each after its dependencies.
        disabled_stages: Why each of the other stages has no task.
        models: By stage, whether or not it is enabled.
        retriever_specs: One for each of `retrieval.methods`.
        get_grader: Returns the grader of FAQ answers.
        load_test_corpus: Returns the corpus, with synthetic test turns if it needs and has them.
        notes: What the report must state about the kind of run.
    """

    tasks: list[PipelineTask]
    disabled_stages: Mapping[str, str]
    models: Mapping[str, StageModel]
    retriever_specs: Sequence[RetrieverSpec]
    get_grader: Callable[[], AnswerGrader]
    load_test_corpus: Callable[[], Corpus]
    notes: tuple[str, ...] = ()

    def validate_stages_enabled(self, stages: Sequence[str]) -> None:
        """Raises InputError if one of `stages` has no task."""
        for stage in filter(self.disabled_stages.__contains__, stages):
            enabled_stages = [name for name in STAGES if name not in self.disabled_stages]
            raise InputError(
                f"--stages includes {stage!r}, which is disabled because "
                f"{self.disabled_stages[stage]}. Enabled stages: {', '.join(enabled_stages)}."
            )

"""The task that the teacher, inject, student and baseline stages have in common."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.config.sections import TrainSection, ValidationSection
from ra2fd_jax.config.validation import Section
from ra2fd_jax.data.formats.label_files import PseudoLabel
from ra2fd_jax.data.records import Turn
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.pipeline.finetuning.tokenization import count_repeats, describe_prompt_problems
from ra2fd_jax.pipeline.finetuning.trained_models import load_stage_model
from ra2fd_jax.pipeline.finetuning.trainer import (
    AdaptiveBatchesFactory,
    subsample_validation_turns,
    train_model,
)
from ra2fd_jax.pipeline.fingerprints import fingerprint_sections, fingerprint_turns
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.pipeline.inputs.stage_models import StageModel
from ra2fd_jax.pipeline.pipeline_task import CHECKPOINT_GLOB, Cost, PipelineTask
from ra2fd_jax.pipeline.reporting import cost_estimates

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelTask(PipelineTask):
    """A task that leaves a dialogue model in its `output_path`."""

    model: StageModel

    def load_model(self, **decoding_options: Any) -> tuple[ModelSpec, Params]:
        """Returns the finished task's spec, with `decoding_options`, and its parameters."""
        return load_stage_model(self.output_path, self.model.name, **decoding_options)

    def load_responder(self, compute_config: ComputeConfig, **decoding_options: Any) -> Responder:
        """Returns a `Responder` for the finished task's model."""
        model_spec, params = self.load_model(**decoding_options)
        return Responder(model_spec, params, compute_config.dtype, compute_config.mesh)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    """How one stage trains its model, whatever its examples are.

    Attributes:
        method_sections: The `cat`, `sar` and `lora` sections that `model` and `objective` were
            built from, if enabled. They are only recorded.
    """

    model: StageModel
    objective: CombinedObjective
    train_config: TrainSection
    validation_config: ValidationSection
    method_sections: Mapping[str, Section]
    seed: int
    compute_config: ComputeConfig
    output_directory: Path

    def make_task(
        self,
        validation_turns: list[Turn],
        *,
        load_examples: Callable[[], Sequence[Turn | PseudoLabel]],
        load_turns: Callable[[], list[Turn]],
        data_settings: dict[str, Any],
        estimate_cost: Callable[[], Cost],
        dependencies: tuple[PipelineTask, ...] = (),
        load_initial_params: Callable[[], Params] | None = None,
        make_adaptive_batches: AdaptiveBatchesFactory | None = None,
        is_validated_by_summary: bool = False,
    ) -> ModelTask:
        """Returns the task that calls `train_model`.

        Args:
            validation_turns: Before subsampling.
            load_examples: Called when the `dependencies` have finished.
            load_turns: Returns those examples' turns, before the `dependencies` have run.
            data_settings: The task settings that identify the examples.
            load_initial_params: Replaces the pretrained weights.
        """
        model, dtype = self.model, self.compute_config.dtype
        validation_sample = subsample_validation_turns(validation_turns, self.validation_config)

        def validate() -> None:
            turns = load_turns()
            model.spec.validate_turns(validation_sample)
            sources = model.spec.encode_prompts(turns)
            for note in describe_prompt_problems(model.spec, turns, sources):
                _log.warning("%s: %s", model.stage, note)

        def run() -> dict[str, Any]:
            return train_model(
                model.spec,
                load_examples(),
                self.output_directory,
                validation_turns=validation_turns,
                objective=self.objective,
                train_config=self.train_config,
                validation_config=self.validation_config,
                text_config=model.text_config,
                compute_config=self.compute_config,
                seed=self.seed,
                resume=True,  # The run manifest has verified the settings.
                initial_params=load_initial_params() if load_initial_params else None,
                make_adaptive_batches=make_adaptive_batches,
            ).summary

        sections = {
            model.stage: self.train_config,
            "text": model.text_config,
            "validation": self.validation_config,
            **self.method_sections,
        }
        return ModelTask(
            name=model.stage,
            model=model,
            output_path=self.output_directory,
            settings=data_settings
            | fingerprint_sections(**sections)
            | model.get_settings(dtype)
            | {"seed": self.seed, "the validation data": fingerprint_turns(validation_sample)},
            dependencies=dependencies,
            validate=validate,
            is_validated_by_summary=is_validated_by_summary,
            estimate_cost=estimate_cost,
            run=run,
            saved_work_glob=CHECKPOINT_GLOB,
        )

    def make_supervised_task(
        self, turns: list[Turn], validation_turns: list[Turn], *, is_validated_by_summary: bool
    ) -> ModelTask:
        """Returns the task that trains on the reference responses of `turns`."""
        return self.make_task(
            validation_turns,
            load_examples=lambda: turns,
            load_turns=lambda: turns,
            data_settings={"the training data": fingerprint_turns(turns)},
            estimate_cost=lambda: self.estimate_cost(turns, validation_turns),
            is_validated_by_summary=is_validated_by_summary,
        )

    def estimate_cost(
        self,
        turns: list[Turn],
        validation_turns: list[Turn],
        epoch_size: int | None = None,
        validation_size: int | None = None,
    ) -> Cost:
        """Estimates training on `turns`, or on `epoch_size` similar ones per epoch."""
        config, dtype = self.train_config, self.compute_config.dtype
        if epoch_size is None:
            repeats = count_repeats(len(turns), config.batch_size, config.epochs, config.min_steps)
            epoch_size = len(turns) * repeats
        if validation_size is None:
            sample = subsample_validation_turns(validation_turns, self.validation_config)
            validation_size = len(sample)
        cost = cost_estimates.estimate_training_cost(
            self.model, turns, config.epochs * epoch_size, config, self.objective, dtype
        )
        num_beams = self.validation_config.decode.num_beams
        validation_cost = cost_estimates.estimate_decoding_cost(
            self.model, validation_turns, config.epochs * validation_size, num_beams, dtype
        )
        return cost._replace(seconds=cost.seconds + validation_cost.seconds)

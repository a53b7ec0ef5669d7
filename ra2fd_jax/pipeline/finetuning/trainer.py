"""`train_model`, which fine-tunes one dialogue model. Every training stage calls it."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.config.sections import (
    CatSection,
    LoraSection,
    TextSection,
    TrainSection,
    ValidationSection,
)
from ra2fd_jax.data.formats.label_files import PseudoLabel
from ra2fd_jax.data.records import Turn
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.metrics.prediction_metrics import PredictionMetrics
from ra2fd_jax.models import lora
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.objectives.cat import CatLoss
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.pipeline import exporting
from ra2fd_jax.pipeline.finetuning.adaptive_batches import AdaptiveBatches
from ra2fd_jax.pipeline.finetuning.optimization import make_train_step, make_trainer_config
from ra2fd_jax.pipeline.finetuning.tokenization import (
    convert_to_labels,
    count_repeats,
    tokenize_examples,
)
from ra2fd_jax.pipeline.finetuning.trained_models import (
    MODEL_DIRECTORY,
    load_stage_params,
    load_stage_spec,
)
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.pipeline.inputs.stage_models import load_pretrained_spec, validate_trainable
from ra2fd_jax.pipeline.ownership import replace_directory
from ra2fd_jax.preprocessing.batches import TokenizedExample
from ra2fd_jax.preprocessing.packing import PackedBatches
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.runtime.hardware import resolve_compute_dtype
from ra2fd_jax.runtime.process import configure_runtime
from ra2fd_jax.training import loop
from ra2fd_jax.training.step import estimate_training_bytes

# Takes the real examples and `TrainStep.shard_count`.
AdaptiveBatchesFactory = Callable[[list[PseudoLabel], int], AdaptiveBatches]

_DEFAULT_TRAIN_CONFIG = TrainSection(batch_size=16, epochs=3, min_steps=150, warmup=0.1)
_DEFAULT_VALIDATION_CONFIG = ValidationSection(metric="f1")  # KF1 needs turns with knowledge.
_DEFAULT_TEXT_CONFIG = TextSection()
_TRAINING_SAMPLE_SIZE = 16  # The training turns that are scored if there are no validation turns.


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """The result of `train_model`. Its weights are read from `directory` when they are needed.

    Attributes:
        directory: Holds the checkpoints, the tokenizer and the TensorBoard events.
        summary: "epochs" has each epoch's validation scores, and "notes" any truncation.
        base_model: The pretrained model's pinned Hub name or directory.
        compute_config: The one that training used.
    """

    directory: Path
    summary: dict[str, Any]
    base_model: str
    compute_config: ComputeConfig

    def load_responder(self) -> Responder:
        """Returns a `Responder` with the weights of the selected epoch."""
        model_spec = load_stage_spec(self.directory, self.base_model)
        params = load_stage_params(self.directory, model_spec)
        return Responder(model_spec, params, self.compute_config.dtype, self.compute_config.mesh)

    def save_export(
        self,
        output_directory: str | os.PathLike[str],
        *,
        format: str = "hf",
        dtype: str = "float32",
        overwrite: bool = False,
    ) -> Path:
        """Writes a directory that `Responder.load` and transformers can read, and returns it.

        `format`, `dtype` and `overwrite` are as in `ra2fd export`. There is no model card.

        Raises:
            InputError: `output_directory` is in use, or `format` does not suit the model.
        """
        path = Path(output_directory).expanduser()
        model_spec = load_stage_spec(self.directory, self.base_model)
        exporting.validate_export_format(model_spec, format, dtype)
        run_on_primary_host(lambda: exporting.validate_export_directory(path, overwrite))
        params = load_stage_params(self.directory, model_spec)

        def write_directory() -> None:
            with replace_directory(path.resolve()) as temporary_path:
                exporting.write_model_files(model_spec, params, temporary_path, format, dtype)

        run_on_primary_host(write_directory)
        return path


def train_model(
    model: str | os.PathLike[str] | ModelSpec,
    examples: Sequence[Turn | PseudoLabel],
    output_directory: str | os.PathLike[str],
    *,
    validation_turns: Sequence[Turn] = (),
    objective: CombinedObjective | None = None,
    train_config: TrainSection = _DEFAULT_TRAIN_CONFIG,
    validation_config: ValidationSection = _DEFAULT_VALIDATION_CONFIG,
    text_config: TextSection = _DEFAULT_TEXT_CONFIG,
    compute_config: ComputeConfig | None = None,
    uses_knowledge: bool = False,
    seed: int = 0,
    resume: bool = False,
    initial_params: Params | None = None,
    make_adaptive_batches: AdaptiveBatchesFactory | None = None,
) -> TrainedModel:
    """Fine-tunes `model` on `examples`.

    Args:
        model: A Hub name, a directory, or a `ModelSpec`, which keeps its prompt, adapters and
            decoding options.
        examples: Turns, whose `response` is the target, or `PseudoLabel`s with ranked candidates.
        output_directory: For checkpoints. It must be new or empty, unless `resume` is set.
        validation_turns: They select the best epoch. Without any, the last epoch is kept, and the
            logged scores are of a few training turns.
        objective: By default the negative log-likelihood, plus `train_config.loss_terms`, plus CAT
            with its default settings if `train_config.cat` is set.
        train_config: The optimizer and its schedule. By default, 3 epochs in batches of 16, with
            the examples repeated to reach 150 steps. `lora=True` adds default adapters.
        validation_config: The metric, the maximum number of turns, and the decoding options.
        text_config: The token limits of histories and replies.
        compute_config: The dtype and the sharding. By default, they suit the hardware.
        uses_knowledge: Whether the prompt includes each turn's `knowledge`, as a teacher's does.
        seed: Of the example order, dropout and the adapters' initial values.
        resume: Continue from the checkpoint in `output_directory`. The other arguments must be
            those of the interrupted call, which is not verified.
        initial_params: Replaces the pretrained weights.
        make_adaptive_batches: Supplies the batches and the validation, for the student's rounds.

    Raises:
        InputError: The model cannot be loaded, an example is invalid or too long, or
            `output_directory` is in use.
    """
    configure_runtime()
    directory = Path(output_directory).expanduser()
    compute = compute_config or ComputeConfig()
    objective = objective or make_objective(train_config, CatSection())
    labels = convert_to_labels(examples)
    if not make_adaptive_batches:
        _validate_labels(labels, objective)
    if not resume:
        run_on_primary_host(lambda: _validate_empty_directory(directory))
    if not isinstance(model, ModelSpec):
        model = load_pretrained_spec(os.fspath(model)).with_generation_config(
            Prompt(uses_knowledge, text_config.history_tokens), **validation_config.decode.to_dict()
        )
    model_spec = _prepare_spec(model, train_config, objective)
    turns = subsample_validation_turns(validation_turns, validation_config)
    turns = turns or _sample_training_turns(labels)
    model_spec.validate_turns(turns)

    # Adaptive batches select and tokenize their examples.
    static_labels = [] if make_adaptive_batches else labels
    tokenized_examples, notes = tokenize_examples(
        model_spec, static_labels, text_config.reply_tokens
    )
    run_on_primary_host(lambda: _save_or_verify_spec(model_spec, directory))
    params = objective.add_auxiliary_params(initial_params or _init_params(model_spec, seed))
    module = model_spec.checkpoint_config.build_model(
        resolve_compute_dtype(compute.dtype), train_config.remat, train_config.dropout
    )
    mesh = compute.mesh.resolve_for_training(estimate_training_bytes(module, params))
    train_step = make_train_step(train_config, module, objective, mesh)
    trainer_config = make_trainer_config(train_config, validation_config.metric, seed)

    if make_adaptive_batches:
        rounds = make_adaptive_batches(labels, train_step.shard_count)
        train_step = dataclasses.replace(train_step, frozen_prefixes=rounds.frozen_prefixes)
        trainer_config = rounds.adjust_trainer_config(trainer_config)
        progress = loop.run_training_loop(
            directory, train_step, params, rounds, trainer_config, rounds.evaluate_round
        )
        summary = rounds.make_summary(progress)
    else:
        if not validation_turns:
            trainer_config = dataclasses.replace(trainer_config, keep_last_checkpoint=True)
        progress = loop.run_training_loop(
            directory,
            train_step,
            params,
            _pack_batches(tokenized_examples, train_config, seed, train_step.shard_count),
            trainer_config,
            lambda params, _: _compute_validation_scores(model_spec, params, turns, compute),
        )
        summary = progress.make_summary(len(tokenized_examples), trainer_config.metric, notes)
    return TrainedModel(directory, summary, model_spec.checkpoint_config.name, compute)


def make_objective(train_config: TrainSection, cat_config: CatSection) -> CombinedObjective:
    """Returns the likelihood with the terms that `train_config.cat` and `loss_terms` enable."""
    uses_cat = train_config.cat and cat_config.rounds
    return CombinedObjective(
        augmentation=CatLoss(**cat_config.to_dict()) if uses_cat else None,
        extra_terms=train_config.loss_term_weights,
    )


def subsample_validation_turns(turns: Sequence[Turn], config: ValidationSection) -> list[Turn]:
    """Returns at most `config.limit` evenly spaced turns, or all if the limit is 0."""
    return subsample_evenly(list(turns), config.limit or len(turns))


def _validate_labels(labels: Sequence[PseudoLabel], objective: CombinedObjective) -> None:
    if not labels:
        raise InputError("examples is empty.")
    for index, label in enumerate(labels):
        if not isinstance(label, PseudoLabel):
            type_name = type(label).__name__
            raise InputError(f"examples[{index}] must be a Turn or a PseudoLabel, not {type_name}.")
        if isinstance(label.turn.history, str) or not label.turn.history:
            raise InputError(f"examples[{index}]: history must be a non-empty tuple of utterances.")
        if isinstance(label.candidates, str):
            raise InputError(f"examples[{index}]: candidates must be a tuple of replies.")
        if not any(label.candidates):
            raise InputError(f"examples[{index}] has no response or candidate to train on.")
        if objective.alpha and len(label.candidates) > objective.candidates:
            raise InputError(
                f"examples[{index}] has {len(label.candidates)} candidates, but "
                f"objective.candidates={objective.candidates}."
            )


def _validate_empty_directory(directory: Path) -> None:
    if directory.is_file() or any(directory.glob("*")):
        raise InputError(
            f"output_directory={directory} already exists and is not an empty directory. Choose "
            "another, or pass resume=True to continue the training in it."
        )


def _prepare_spec(
    model_spec: ModelSpec, train_config: TrainSection, objective: CombinedObjective
) -> ModelSpec:
    validate_trainable(model_spec)
    checkpoint_config = model_spec.checkpoint_config
    if objective.augmentation and not checkpoint_config.model_config.encoder:
        raise InputError(f"CAT needs BART or T5, and {checkpoint_config.name} has no encoder.")
    if train_config.lora and not checkpoint_config.model_config.lora:
        return model_spec.with_lora(lora.LoraConfig(**LoraSection().to_dict()))
    return model_spec


def _sample_training_turns(labels: list[PseudoLabel]) -> list[Turn]:
    return [
        dataclasses.replace(label.turn, response=label.candidates[0])
        for label in subsample_evenly(labels, _TRAINING_SAMPLE_SIZE)
    ]


def _save_or_verify_spec(model_spec: ModelSpec, output_directory: Path) -> None:
    """Resumed training keeps its model directory, whose loading detects a changed LoRA base."""
    if (model_directory := output_directory / MODEL_DIRECTORY).exists():
        load_stage_spec(output_directory, model_spec.checkpoint_config.name)
        return
    with replace_directory(model_directory) as temporary_path:
        model_spec.save(temporary_path)


def _init_params(model_spec: ModelSpec, seed: int) -> Params:
    checkpoint_config = model_spec.checkpoint_config
    params = pretrained.open_base_params(checkpoint_config)
    if lora_config := checkpoint_config.model_config.lora:
        adapters = lora_config.init_params(checkpoint_config.get_weight_mappings(), seed)
        return lora.combine_params(adapters, params)
    return params


def _pack_batches(
    examples: list[TokenizedExample], config: TrainSection, seed: int, shard_count: int
) -> PackedBatches:
    repeat_count = count_repeats(len(examples), config.batch_size, config.epochs, config.min_steps)
    return PackedBatches(
        examples * repeat_count, config.batch_size, config.epochs, seed, shard_count
    )


def _compute_validation_scores(
    model_spec: ModelSpec, params: Params, turns: list[Turn], compute: ComputeConfig
) -> dict[str, float]:
    predictions = Responder(model_spec, params, compute.dtype, compute.mesh).predict_turns(
        turns, batch_size=compute.decode_batch_size, progress="validate"
    )
    return run_on_primary_host(lambda: PredictionMetrics(predictions, turns).compute_scores())

"""Derives each stage's model, objective and compute settings from the config."""

import dataclasses
import functools
import os
from pathlib import Path

from ra2fd_jax.config import GENERATOR_STAGES, Config
from ra2fd_jax.config.validation import Section
from ra2fd_jax.data.records import Corpus
from ra2fd_jax.errors import InputError
from ra2fd_jax.models.lora import LoraConfig
from ra2fd_jax.pipeline.finetuning.trainer import make_objective
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.pipeline.inputs.stage_models import StageModel, load_pretrained_spec
from ra2fd_jax.pipeline.stages.supervised import TrainingSpec
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.prompt_file import AnyPrompt
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.runtime.sharding import MeshConfig


def make_compute_config(config: Config) -> ComputeConfig:
    """Raises InputError if `config.mesh` does not fit the devices."""
    try:
        mesh = MeshConfig(config.mesh.fsdp, config.mesh.tensor)
    except InputError as error:
        raise InputError(f"config.mesh: {error}") from error
    return ComputeConfig(config.model.dtype, mesh, config.decode_batch_size)


def make_stage_models(config: Config, corpus: Corpus) -> dict[str, StageModel]:
    """Returns the model of each stage that trains a dialogue model."""
    load_pretrained = functools.cache(load_pretrained_spec)
    models = {}
    for stage in GENERATOR_STAGES:
        is_teacher, train_config = stage == "teacher", config.get_stage(stage)
        name = (is_teacher and config.model.teacher) or config.model.name
        prompt: AnyPrompt = Prompt(is_teacher, config.text.history_tokens)
        if is_teacher and (sar := config.sar).target != "off":
            turns_with_acts = corpus.train if sar.target == "spans_act_reply" else []
            acts = tuple(sorted({turn.act for turn in turns_with_acts})) or ("",)
            prompt = PassagePrompt(sar.target, acts, sar.source_tokens, config.text.history_tokens)
        models[stage] = StageModel(
            stage=stage,
            name=os.path.expanduser(name),  # noqa: PTH111 (it may be a Hub name)
            prompt=prompt,
            lora=LoraConfig(**config.lora.to_dict()) if train_config.lora else None,
            uses_cat=bool(train_config.cat and config.cat.rounds),
            text_config=config.text,
            decode_config=config.validation.decode,
            load_pretrained=load_pretrained,
        )
    return models


def make_training_spec(
    config: Config, model: StageModel, compute_config: ComputeConfig, run_directory: Path
) -> TrainingSpec:
    """Returns the objective and the config sections with which `model.stage` trains `model`."""
    stage = model.stage
    objective = make_objective(config.get_stage(stage), config.cat)
    method_sections: dict[str, Section] = {"cat": config.cat} if model.uses_cat else {}
    if isinstance(model.prompt, PassagePrompt):
        method_sections["sar"] = sar = config.sar
        objective = dataclasses.replace(
            objective, span_loss=sar.span_loss, passage_dropout=sar.passage_dropout
        )
    if model.lora:
        method_sections["lora"] = config.lora
    return TrainingSpec(
        model=model,
        objective=objective,
        train_config=config.get_stage(stage),
        validation_config=config.validation,
        method_sections=method_sections,
        seed=config.seed,
        compute_config=compute_config,
        output_directory=run_directory / stage,
    )

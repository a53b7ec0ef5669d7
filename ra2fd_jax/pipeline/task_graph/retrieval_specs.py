"""Decides which encoders are fine-tuned, and which retrieval methods use them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from ra2fd_jax.config import Config
from ra2fd_jax.data.records import Corpus
from ra2fd_jax.pipeline.finetuning.trainer import subsample_validation_turns
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.pipeline.stages.encoders import make_encoder_task
from ra2fd_jax.pipeline.stages.retriever import RetrieverSpec
from ra2fd_jax.retrieval.retriever_config import ENCODER_ROLES


def make_retriever_specs(
    config: Config, corpus: Corpus, run_directory: Path
) -> tuple[list[RetrieverSpec], dict[str, str]]:
    """Returns a spec per method of `retrieval.methods`, and why each encoder stage is disabled.

    An encoder is fine-tuned once, for the first method that uses it. A method with entity matching
    removes the names from its texts, so it shares a fine-tuned encoder only with other such
    methods.
    """
    specs, disabled_stages = [], {}
    fine_tuned: dict[str, tuple[bool, PipelineTask]] = {}
    for method in config.retrieval.method_names:
        retriever_config = config.make_retriever_config(method)
        spec = RetrieverSpec(retriever_config, corpus.knowledge_base, config.model.dtype)
        matches_entities = retriever_config.components.uses_entity_matching
        for role in retriever_config.encoder_names:
            if not config.get_encoder(role).epochs:
                continue
            if role not in fine_tuned:
                task = _make_encoder(role, spec, config, corpus, run_directory)
                fine_tuned[role] = matches_entities, task
            was_trained_with_matching, task = fine_tuned[role]
            if was_trained_with_matching == matches_entities:
                spec = dataclasses.replace(spec, encoder_tasks=(*spec.encoder_tasks, task))
        specs.append(spec)
    for role in ENCODER_ROLES.keys() - fine_tuned.keys():
        disabled_stages[role] = (
            f"retrieval.methods={config.retrieval.methods} does not use it"
            if config.get_encoder(role).epochs
            else f"{role}.epochs=0"
        )
    return specs, disabled_stages


def _make_encoder(
    role: str, spec: RetrieverSpec, config: Config, corpus: Corpus, run_directory: Path
) -> PipelineTask:
    return make_encoder_task(
        role,
        spec,
        corpus.train,
        subsample_validation_turns(corpus.validation, config.validation),
        encoder_config=config.get_encoder(role),
        seed=config.seed,
        output_directory=run_directory / role,
    )


def list_encoder_tasks(specs: Sequence[RetrieverSpec]) -> list[PipelineTask]:
    """Returns the distinct fine-tuning tasks of `specs`, in order of first use."""
    return [*{task.name: task for spec in specs for task in spec.encoder_tasks}.values()]

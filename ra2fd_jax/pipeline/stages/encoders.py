"""The bi_encoder and cross_encoder stages, which fine-tune a retriever's encoders."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from ra2fd_jax.config.sections import EncoderSection
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics.accumulator import MetricAccumulator
from ra2fd_jax.metrics.prediction_metrics import compute_retrieval_statistics
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.objectives.retrieval_loss import RetrievalLoss
from ra2fd_jax.pipeline.finetuning.optimization import make_train_step, make_trainer_config
from ra2fd_jax.pipeline.finetuning.trained_models import MODEL_DIRECTORY, load_best_params
from ra2fd_jax.pipeline.fingerprints import (
    fingerprint_citations,
    fingerprint_sections,
    fingerprint_turns,
)
from ra2fd_jax.pipeline.ownership import replace_directory
from ra2fd_jax.pipeline.pipeline_task import CHECKPOINT_GLOB, PipelineTask
from ra2fd_jax.pipeline.reporting.cost_estimates import estimate_encoder_training_cost
from ra2fd_jax.pipeline.stages.retriever import RetrieverSpec, open_encoder_checkpoint
from ra2fd_jax.preprocessing.encoder_batches import EncodedText
from ra2fd_jax.preprocessing.retrieval_batches import RetrievalBatches
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.retrieval.bi_encoder import BiEncoder
from ra2fd_jax.retrieval.encoder_runner import TextEncoderRunner, tokenize_encoder_inputs
from ra2fd_jax.retrieval.negative_sampler import NegativeSampler
from ra2fd_jax.retrieval.retriever import Retriever
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.runtime.hardware import resolve_compute_dtype
from ra2fd_jax.runtime.sharding import MeshConfig
from ra2fd_jax.training import loop

_VALIDATION_METRIC = "r@1"
# For a method without a first stage, which would otherwise score every snippet for every turn.
_VALIDATION_NEGATIVE_COUNT = 49


def make_encoder_task(
    role: str,
    spec: RetrieverSpec,
    train_turns: list[Turn],
    validation_turns: list[Turn],
    *,
    encoder_config: EncoderSection,
    seed: int,
    output_directory: Path,
) -> PipelineTask:
    """Returns the task that fine-tunes the encoder for `role` within the method of `spec`."""
    if role == "bi_encoder":  # It is trained and validated without the reranker.
        first_stage_config = dataclasses.replace(spec.pretrained_config, rerank=0)
        spec = dataclasses.replace(spec, pretrained_config=first_stage_config)

    def validate() -> None:
        checkpoint = open_encoder_checkpoint(spec.pretrained_config, role)
        checkpoint.validate_single_score()
        checkpoint.open_params(init_missing_head=True)
        for split, turns in ("training", train_turns), ("validation", validation_turns):
            if not any(turn.cited for turn in turns):
                raise InputError(
                    f"{role}: no {split} turn's knowledge is in the knowledge base or among its "
                    f"choices, so there are no positive examples. Pass --config.{role}.epochs=0."
                )

    settings = fingerprint_sections(**{role: encoder_config}) | spec.get_settings()
    del settings[f"{role}.name"]  # `spec` records its fingerprint.
    all_turns = train_turns + validation_turns
    turn_count = encoder_config.epochs * len(train_turns)
    return PipelineTask(
        name=role,
        output_path=output_directory,
        settings=settings
        | {
            "seed": seed,
            "model.dtype": spec.dtype,
            "the turns": fingerprint_turns(all_turns),
            "their snippets": fingerprint_citations(all_turns),
        },
        dependencies=spec.encoder_tasks,
        validate=validate,
        estimate_cost=lambda: estimate_encoder_training_cost(turn_count, spec.dtype),
        run=lambda: _train_encoder(
            role, spec, train_turns, validation_turns, encoder_config, seed, output_directory
        ),
        saved_work_glob=CHECKPOINT_GLOB,
    )


def _train_encoder(
    role: str,
    spec: RetrieverSpec,
    train_turns: list[Turn],
    validation_turns: list[Turn],
    encoder_config: EncoderSection,
    seed: int,
    output_directory: Path,
) -> dict[str, Any]:
    config, dtype, is_cross_encoder = spec.config, spec.dtype, role == "cross_encoder"
    checkpoint = open_encoder_checkpoint(config, role)
    tokenizer = Tokenizer(checkpoint.name)
    validation_snippets = spec.knowledge_base
    if not config.components.has_first_stage:
        validation_turns = _add_sampled_choices(validation_turns, spec.knowledge_base, config)
        validation_snippets = []
    sampler = NegativeSampler(train_turns, spec.knowledge_base, config, dtype)
    query_weights = () if is_cross_encoder else _compute_query_weights(config)

    def sample_texts(turn_index: int, generator: np.random.Generator) -> list[EncodedText]:
        snippets = sampler.sample_snippets(turn_index, encoder_config.negatives, generator)
        texts = sampler.build_encoder_inputs(turn_index, snippets, is_cross_encoder)
        prompts = checkpoint.prompts.repeat(len(query_weights), len(texts) - len(query_weights))
        return tokenize_encoder_inputs(checkpoint, tokenizer, texts, config.tokens, prompts)

    def evaluate(params: Params, _: int) -> dict[str, float]:
        encoders = {role: TextEncoderRunner(checkpoint, tokenizer, params, dtype)}
        retriever = Retriever(validation_snippets, config, dtype, encoders=encoders)
        rankings = retriever.rank_snippets(validation_turns)
        statistics = compute_retrieval_statistics(rankings, validation_turns)
        return run_on_primary_host(lambda: MetricAccumulator(statistics, ()).compute_scores())

    loss = RetrievalLoss(encoder_config.batch_size, 1 + encoder_config.negatives, query_weights)
    model = checkpoint.build_model(resolve_compute_dtype(dtype), encoder_config.remat)
    mesh = MeshConfig(fsdp=1)
    train_step = make_train_step(encoder_config, model, loss, mesh)
    batches = RetrievalBatches(
        sample_texts,
        len(sampler.turns),
        batch_size=encoder_config.batch_size,
        epochs=encoder_config.epochs,
        seed=seed,
        max_length=checkpoint.resolve_max_length(config.tokens),
        microbatch_count=train_step.microbatch_count,
        data_parallel_size=mesh.data_parallel_size,
    )
    trainer_config = make_trainer_config(encoder_config, _VALIDATION_METRIC, seed)
    params = checkpoint.open_params(init_missing_head=True)
    progress = loop.run_training_loop(
        output_directory, train_step, params, batches, trainer_config, evaluate
    )
    best_params = load_best_params(output_directory)

    def save_model() -> None:
        with replace_directory(output_directory / MODEL_DIRECTORY) as temporary_path:
            checkpoint.save(best_params, temporary_path, config.tokens)
            tokenizer.save(temporary_path)

    run_on_primary_host(save_model)
    notes = []
    if dropped_count := len(train_turns) - len(sampler.turns):
        notes.append(f"Left out {dropped_count} turns whose knowledge matches no snippet.")
    return progress.make_summary(len(sampler.turns), _VALIDATION_METRIC, notes)


def _compute_query_weights(config: RetrieverConfig) -> tuple[float, ...]:
    """Includes the calibration's scale: the loss's temperature is on the reference scale."""
    scale = BiEncoder(config, "float32").get_calibration("query_document").scale
    return tuple(scale * weight for weight in config.query_weights.values())


def _add_sampled_choices(
    turns: list[Turn], knowledge_base: list[Snippet], config: RetrieverConfig
) -> list[Turn]:
    sampler, generator = NegativeSampler(turns, knowledge_base, config), np.random.default_rng(0)
    turns_with_choices = []
    for index, turn in enumerate(sampler.turns):
        snippets = sampler.sample_snippets(index, _VALIDATION_NEGATIVE_COUNT, generator)
        # The positive goes last, so that a tie does not count in its favor.
        turns_with_choices.append(dataclasses.replace(turn, choices=tuple(reversed(snippets))))
    return turns_with_choices

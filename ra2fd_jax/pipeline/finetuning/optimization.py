"""Converts a stage's config section into the arguments of the training loop."""

import math

from ra2fd_jax.config.sections import OptimizationSection
from ra2fd_jax.runtime.sharding import MeshConfig
from ra2fd_jax.training.loop import TrainerConfig
from ra2fd_jax.training.step import Loss, TrainableModel, TrainStep


def make_train_step(
    config: OptimizationSection, model: TrainableModel, loss: Loss, mesh: MeshConfig
) -> TrainStep:
    """Uses enough microbatches for both `config.accumulation` and `config.device_turns`."""
    max_microbatch_size = config.device_turns * mesh.data_parallel_size or config.batch_size
    microbatch_count = max(config.accumulation, math.ceil(config.batch_size / max_microbatch_size))
    return TrainStep(model, loss, config.weight_decay, config.clip_norm, microbatch_count, mesh)


def make_trainer_config(config: OptimizationSection, metric: str, seed: int) -> TrainerConfig:
    """The validation `metric` selects the best epoch."""
    return TrainerConfig(
        epochs=config.epochs,
        learning_rate=config.learning_rate,
        warmup=config.warmup,
        patience=config.patience,
        checkpoint_minutes=config.checkpoint_minutes,
        metric=metric,
        seed=seed,
    )

"""Reads the model that training leaves in a stage directory."""

from pathlib import Path
from typing import Any

from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models import lora
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.training.checkpoints import CheckpointStore

MODEL_DIRECTORY = "model"


def load_best_params(stage_directory: Path) -> Params:
    """Returns the trained parameters of the best epoch, as host arrays."""
    with CheckpointStore(stage_directory / "checkpoints", read_only=True) as checkpoint_store:
        return checkpoint_store.restore_best_params()


def load_stage_spec(stage_directory: Path, base_model: str = "") -> ModelSpec:
    """Loads the stage's spec. `base_model` locates a LoRA stage's base model if it has moved."""
    return ModelSpec.load(str(stage_directory / MODEL_DIRECTORY), base_model, is_export=True)


def load_stage_params(stage_directory: Path, model_spec: ModelSpec) -> Params:
    """Returns all parameters of the best epoch. `model_spec` is from `load_stage_spec`."""
    checkpoint_config = model_spec.checkpoint_config
    if any((stage_directory / MODEL_DIRECTORY).glob("*.safetensors")):  # Copied, not trained.
        params = pretrained.open_base_params(checkpoint_config)
    else:
        params = load_best_params(stage_directory)
    if checkpoint_config.model_config.lora:
        return lora.combine_params(params, pretrained.open_base_params(checkpoint_config))
    return params


def load_stage_model(
    stage_directory: Path, base_model: str = "", /, **decoding_options: Any
) -> tuple[ModelSpec, Params]:
    """Returns the stage's spec, with `decoding_options`, and the parameters of its best epoch."""
    model_spec = load_stage_spec(stage_directory, base_model)
    params = load_stage_params(stage_directory, model_spec)
    return model_spec.with_generation_config(model_spec.prompt, **decoding_options), params

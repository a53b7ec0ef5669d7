"""Faithful dialogue models that answer without retrieval.

The public API is imported lazily, so that the readers and metrics can be used without JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ra2fd_jax.config.loading import load_config as load_config
    from ra2fd_jax.config.schema import Config as Config
    from ra2fd_jax.config.sections import TrainSection as TrainSection
    from ra2fd_jax.data.corpus import register_dataset as register_dataset
    from ra2fd_jax.data.formats.label_files import PseudoLabel as PseudoLabel
    from ra2fd_jax.data.records import Corpus as Corpus
    from ra2fd_jax.data.records import Prediction as Prediction
    from ra2fd_jax.data.records import Snippet as Snippet
    from ra2fd_jax.data.records import Turn as Turn
    from ra2fd_jax.errors import InputError as InputError
    from ra2fd_jax.inference.model_spec import ModelSpec as ModelSpec
    from ra2fd_jax.inference.responder import Responder as Responder
    from ra2fd_jax.models.families.registry import register_model_family as register_model_family
    from ra2fd_jax.objectives.combined import CombinedObjective as CombinedObjective
    from ra2fd_jax.objectives.loss_terms import register_loss_term as register_loss_term
    from ra2fd_jax.pipeline.finetuning.trainer import TrainedModel as TrainedModel
    from ra2fd_jax.pipeline.finetuning.trainer import train_model as train_model
    from ra2fd_jax.pipeline.runner import PipelineResult as PipelineResult
    from ra2fd_jax.pipeline.runner import run_pipeline as run_pipeline
    from ra2fd_jax.retrieval.retriever import Retriever as Retriever
    from ra2fd_jax.runtime.process import configure_runtime as configure_runtime

_MODULE_BY_NAME = {
    "CombinedObjective": "objectives.combined",
    "Config": "config.schema",
    "Corpus": "data.records",
    "InputError": "errors",
    "ModelSpec": "inference.model_spec",
    "PipelineResult": "pipeline.runner",
    "Prediction": "data.records",
    "PseudoLabel": "data.formats.label_files",
    "Responder": "inference.responder",
    "Retriever": "retrieval.retriever",
    "Snippet": "data.records",
    "TrainSection": "config.sections",
    "TrainedModel": "pipeline.finetuning.trainer",
    "Turn": "data.records",
    "configure_runtime": "runtime.process",
    "load_config": "config.loading",
    "register_dataset": "data.corpus",
    "register_loss_term": "objectives.loss_terms",
    "register_model_family": "models.families.registry",
    "run_pipeline": "pipeline.runner",
    "train_model": "pipeline.finetuning.trainer",
}

if not TYPE_CHECKING:  # A type checker would otherwise accept any attribute of the package.
    __all__ = list(_MODULE_BY_NAME)

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

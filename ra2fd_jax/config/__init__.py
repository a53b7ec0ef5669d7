"""The typed config: frozen dataclasses, loaded from ml-collections files. It imports no JAX."""

from ra2fd_jax.config.loading import load_config
from ra2fd_jax.config.schema import Config
from ra2fd_jax.config.sections import EXECUTION_ONLY, GENERATOR_STAGES, TRAINED_STAGES

__all__ = ["EXECUTION_ONLY", "GENERATOR_STAGES", "TRAINED_STAGES", "Config", "load_config"]

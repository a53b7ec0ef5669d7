"""Decides which tasks a config calls for, and gives each its config sections and inputs."""

from pathlib import Path

from ra2fd_jax.config import Config
from ra2fd_jax.data.records import Corpus
from ra2fd_jax.pipeline.previous_runs import PreviousRun
from ra2fd_jax.pipeline.task_graph.graph import TaskGraph
from ra2fd_jax.pipeline.task_graph.model_settings import make_compute_config, make_stage_models
from ra2fd_jax.pipeline.task_graph.run_builder import RunGraphBuilder
from ra2fd_jax.pipeline.task_graph.update_builder import UpdateGraphBuilder

__all__ = ["TaskGraph", "build_task_graph", "make_compute_config", "make_stage_models"]


def build_task_graph(
    config: Config, corpus: Corpus, run_directory: Path, previous_run: PreviousRun | None = None
) -> TaskGraph:
    """Returns the tasks of a run, or of an update of `previous_run`. No model is loaded.

    Raises:
        InputError: `config` requires a stage that `corpus` or another setting rules out.
    """
    if previous_run:
        return UpdateGraphBuilder(config, corpus, run_directory, previous_run).build()
    return RunGraphBuilder(config, corpus, run_directory).build()

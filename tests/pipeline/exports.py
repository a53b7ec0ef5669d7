"""Exports of untrained models, and the code blocks in their model cards."""

import re

from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.pipeline.exporting import write_export


def export_untrained_model(
    model, prompt, output_directory, run, format="hf", params=None, **generation_options
):
    """Exports `model`, a ModelSpec or a directory, as the teacher of `run`. Returns its spec."""
    model_spec = model if isinstance(model, ModelSpec) else ModelSpec.load(str(model))
    generation_options = {"max_new_tokens": 8} | generation_options
    model_spec = model_spec.with_generation_config(prompt, **generation_options)
    params = params or pretrained.load_params(model_spec.checkpoint_config)
    write_export(model_spec, params, output_directory, run.directory / "teacher", format, "float32")
    return model_spec


def read_model_card(directory):
    return (directory / "README.md").read_text()


def extract_code_blocks(directory, language):
    return re.findall(f"```{language}\n(.*?)```", read_model_card(directory), re.DOTALL)

"""The teacher stage: a model that replies from the history and the knowledge."""

from pathlib import Path
from typing import Any

from ra2fd_jax.config.sections import SarSection
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Corpus
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.pipeline.finetuning.trained_models import MODEL_DIRECTORY, load_stage_model
from ra2fd_jax.pipeline.fingerprints import fingerprint_sections
from ra2fd_jax.pipeline.inputs.stage_models import StageModel
from ra2fd_jax.pipeline.ownership import replace_directory
from ra2fd_jax.pipeline.pipeline_task import Cost
from ra2fd_jax.pipeline.reporting.cost_estimates import COPY_SECONDS
from ra2fd_jax.pipeline.stages.supervised import ModelTask, TrainingSpec
from ra2fd_jax.runtime.distributed import run_on_primary_host

_DEMO_TURNS_PER_FAQ_TURN = 3


def make_teacher_task(training_spec: TrainingSpec, corpus: Corpus) -> ModelTask:
    """If `corpus` has no dialogues, trains on the demo's dialogues and on some FAQ entries."""
    turns = corpus.train
    if not corpus.has_dialogues:
        demo_turns = load_corpus("demo").train
        turns = demo_turns + subsample_evenly(turns, len(demo_turns) // _DEMO_TURNS_PER_FAQ_TURN)
    return training_spec.make_supervised_task(
        turns, corpus.validation, is_validated_by_summary=True
    )


def make_copied_teacher_task(
    model: StageModel,
    sar_config: SarSection,
    dtype: str,
    output_directory: Path,
    source_directory: Path | None = None,
) -> ModelTask:
    """Copies a teacher without training it, so that the run directory is self-contained.

    The source is the stage in `source_directory`, or else the pretrained model.
    """

    def copy_model() -> None:
        if source_directory:
            model_spec, params = load_stage_model(source_directory, model.name)
        else:
            model_spec = model.spec.with_lora(None)
            params = pretrained.open_base_params(model_spec.checkpoint_config)
        with replace_directory(output_directory / MODEL_DIRECTORY) as temporary_path:
            model_spec.save_merged(params, temporary_path)

    def run() -> dict[str, Any]:
        run_on_primary_host(copy_model)
        return {"examples": 0}

    return ModelTask(
        name="teacher",
        model=model,
        output_path=output_directory,
        settings=model.get_settings(dtype)
        | fingerprint_sections(text=model.text_config, sar=sar_config),
        validate=lambda: model.spec,
        estimate_cost=lambda: Cost(COPY_SECONDS),
        run=run,
    )

"""The export stage: the run's final model and its answer policy, with a model card."""

import functools
from pathlib import Path
from typing import Any

from ra2fd_jax.config.sections import DecodeSection, ExportSection
from ra2fd_jax.pipeline import exporting
from ra2fd_jax.pipeline.fingerprints import fingerprint_sections
from ra2fd_jax.pipeline.pipeline_task import Cost, PipelineTask, Upgrade
from ra2fd_jax.pipeline.reporting.cost_estimates import COPY_SECONDS, estimate_export_cost
from ra2fd_jax.pipeline.stages.supervised import ModelTask
from ra2fd_jax.runtime.distributed import run_on_primary_host

# An export from before the answer policy lacks this setting. It holds copies of the run's student,
# teacher and retriever, so replacing it loses nothing.
_POLICY_SETTING = "whether it has an answer policy"


def make_export_task(
    model_task: ModelTask,
    fallback_task: PipelineTask | None,
    *,
    export_config: ExportSection,
    decode_config: DecodeSection,
    run_directory: Path,
) -> PipelineTask:
    """Returns the task that exports the model, with the policy of any `fallback_task`."""
    output_directory = run_directory / exporting.EXPORT_DIRECTORY
    format, dtype = export_config.format, export_config.dtype
    settings = fingerprint_sections(decode=decode_config, export=export_config)
    write_policy = None
    if fallback_task:
        settings[_POLICY_SETTING] = True
        write_policy = functools.partial(exporting.copy_run_policy, run_directory)

    def validate() -> None:
        model_task.model.spec.validate_turns([], **decode_config.to_dict())
        exporting.validate_export_format(model_task.model.spec, format, dtype)

    def run() -> dict[str, Any]:
        model_spec, params = model_task.load_model(**decode_config.to_dict())
        run_on_primary_host(
            lambda: exporting.write_export(
                model_spec,
                params,
                output_directory,
                model_task.output_path,
                format,
                dtype,
                write_policy,
            )
        )
        return {}

    return PipelineTask(
        name="export",
        output_path=output_directory,
        settings=settings,
        dependencies=(model_task, fallback_task) if fallback_task else (model_task,),
        upgrade=Upgrade(_POLICY_SETTING, fallback_task.name) if fallback_task else None,
        validate=validate,
        estimate_cost=lambda: estimate_export_cost(model_task.model),
        run=run,
    )


def make_policy_export_task(
    fallback_task: PipelineTask, export_config: ExportSection, run_directory: Path
) -> PipelineTask:
    """Returns the task that exports the answer policy of a run without a generator."""
    output_directory = run_directory / exporting.EXPORT_DIRECTORY

    def run() -> dict[str, Any]:
        run_on_primary_host(lambda: exporting.write_policy_export(output_directory, run_directory))
        return {}

    return PipelineTask(
        name="export",
        output_path=output_directory,
        settings={_POLICY_SETTING: True},
        dependencies=(fallback_task,),
        validate=lambda: exporting.validate_policy_export_format(
            export_config.format, export_config.dtype
        ),
        estimate_cost=lambda: Cost(COPY_SECONDS),
        run=run,
    )

"""Selects the tasks that a command must run, validates all of them, and runs them."""

import dataclasses
import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from ra2fd_jax.config import TRAINED_STAGES, Config
from ra2fd_jax.data.records import Corpus
from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.exporting import refresh_model_card
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.pipeline.planning import RunPlan, plan_dry_run, plan_run
from ra2fd_jax.pipeline.reporting.prediction_scoring import PredictionScorer
from ra2fd_jax.pipeline.reporting.run_report import write_run_report
from ra2fd_jax.pipeline.reporting.run_summary import describe_run, write_corpus_records
from ra2fd_jax.pipeline.run_directories import REPORT_FILE
from ra2fd_jax.pipeline.run_manifest import RunManifest
from ra2fd_jax.pipeline.stage_registry import STAGES
from ra2fd_jax.runtime import signals
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.runtime.process import configure_runtime
from ra2fd_jax.storage.files import validate_output_path

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class PipelineResult:
    """The outcome of `run_pipeline`.

    Attributes:
        run_directory: Holds every stage's output.
        export_directory: For `Responder.load`, or None if the run has no current export.
        metrics: Test scores by system and metric, such as `metrics["student"]["kf1"]`.
        report: Sample replies and score tables, as the command prints them. This and `metrics`
            are empty if the call wrote no report, which it always does if it includes `evaluate`.
    """

    run_directory: Path
    export_directory: Path | None
    metrics: dict[str, dict[str, float]]
    report: str = dataclasses.field(repr=False)


def run_pipeline(
    config: Config,
    run_directory: str | os.PathLike[str],
    *,
    corpus: Corpus | None = None,
    stages: Sequence[str] = (),
    overwrite: bool = False,
) -> PipelineResult:
    """Trains, evaluates and exports, reusing the current results in `run_directory`.

    Args:
        config: From `load_config`.
        run_directory: New, empty, or that of an earlier call, which is then resumed.
        corpus: Replaces the data set that `config.data` names. `data.limit`, `data.entities` and
            `data.mask_personal_details` still apply.
        stages: The names of the stages to run. By default, all that `config` enables.
            "export" implies "fallback".
        overwrite: Whether to delete and recompute results from other settings or data.

    Raises:
        InputError: The config, the data or a model is invalid, the directory is in use, or results
            are outdated and `overwrite` is False.
        StopRequested: SIGINT or SIGTERM arrived, and progress has been saved.
    """
    if not isinstance(config, Config):
        raise InputError(f"config must be a Config from load_config, not {type(config).__name__}.")
    if isinstance(stages, str):
        raise InputError(f"stages must be a list of stage names, not the string {stages!r}.")
    configure_runtime()
    directory, selected_stages = Path(run_directory).expanduser(), _expand_stages(stages)
    plan, model_pins = plan_run(config, directory, stages, corpus)
    tasks = plan.graph.tasks
    with RunManifest.acquire_lock(directory) as manifest:
        pending_tasks = _select_pending_tasks(tasks, selected_stages, manifest)
        kept_tasks = [task for task in pending_tasks if _must_keep_old_result(task, manifest)]
        pending_tasks = [task for task in pending_tasks if task not in kept_tasks]
        has_outdated_report = bool(pending_tasks) and (directory / REPORT_FILE).exists()
        writes_report = "evaluate" in selected_stages or has_outdated_report
        if pending_tasks:
            _validate_outputs(pending_tasks, manifest, overwrite)
            _validate_inputs(plan, pending_tasks, writes_report)
            manifest.record.config, manifest.record.model_pins = plan.config.to_dict(), model_pins
        _run_tasks(pending_tasks, manifest)
        if paths := [str(task.output_path) for task in tasks if manifest.describe_conflict(task)]:
            _log.warning("Outdated results were kept: %s", ", ".join(paths))

        current_tasks = [task for task in tasks if manifest.is_current(task)]
        report, metrics = (
            _write_report(plan, current_tasks, manifest) if writes_report else ("", {})
        )
        run_on_primary_host(lambda: refresh_model_card(directory))  # It quotes the report.
    exports = (task.output_path for task in current_tasks + kept_tasks if task.stage == "export")
    return PipelineResult(directory, next(exports, None), metrics, report)


def dry_run(
    config: Config,
    run_directory: Path,
    stages: Sequence[str] = (),
    records_path: Path | None = None,
    overwrite: bool = False,
) -> str:
    """Validates a run from the start, and returns its summary. `run_directory` is not touched.

    `records_path` receives the snippets and turns as they were read, as JSON Lines.
    """
    configure_runtime()
    if records_path:
        validate_output_path(records_path, overwrite, is_file=True)
        for data_path in (config.data.knowledge, config.data.dialogues):
            if records_path.resolve() == Path(data_path).expanduser().resolve():
                raise InputError(
                    f"{records_path} is the data itself. Choose another --dump_records."
                )
    config, corpus, graph = plan_dry_run(config, run_directory, stages, not records_path)
    tasks = [task for task in graph.tasks if task.stage in _expand_stages(stages)]
    for task in tasks:
        if not task.is_validated_by_summary:
            task.validate()
    if records_path:
        write_corpus_records(corpus, records_path)
    return describe_run(config, corpus, graph.models, tasks)


def _expand_stages(stages: Sequence[str]) -> Collection[str]:
    """No stages means all. An export includes the answer policy, which has no dependencies."""
    return {*stages, "fallback"} if "export" in stages else stages or STAGES.keys()


def _select_pending_tasks(
    tasks: list[PipelineTask], stages: Collection[str], manifest: RunManifest
) -> list[PipelineTask]:
    pending_tasks: dict[str, PipelineTask] = {}

    def is_available(task: PipelineTask) -> bool:
        return task.name in pending_tasks or manifest.is_current(task)

    for task in tasks:
        if task.stage not in stages or manifest.is_current(task):
            continue
        missing_task = next((other for other in task.dependencies if not is_available(other)), None)
        if not missing_task:
            pending_tasks[task.name] = task
        elif conflict := manifest.describe_conflict(missing_task):
            raise InputError(
                f"{task.name} needs {missing_task.output_path}, which is outdated: {conflict}. "
                f"Restore those settings, or add {missing_task.name} to --stages."
            )
        elif task.stage != "evaluate":  # That stage covers whichever systems exist.
            raise InputError(f"{task.name} needs {missing_task.name}. Add it to --stages.")
    if "evaluate" in stages and not any(t.stage == "evaluate" and is_available(t) for t in tasks):
        raise InputError("There is nothing to evaluate. Add a model's stage to --stages.")
    return list(pending_tasks.values())


def _must_keep_old_result(task: PipelineTask, manifest: RunManifest) -> bool:
    """An earlier release's result still opens, so the user's changes to it do not stop the run."""
    if manifest.is_upgradable(task):
        try:
            manifest.validate_replaceable([task])
        except InputError:
            _log.warning(
                "%s is from an earlier release. It is kept, since you added or modified files in "
                "it. To write a current one, use `ra2fd export` with another --output.",
                task.output_path,
            )
            return True
    return False


def _validate_outputs(tasks: list[PipelineTask], manifest: RunManifest, overwrite: bool) -> None:
    conflicts = [
        f"  {task.output_path}: {conflict}\n"
        for task in tasks
        if (conflict := manifest.describe_conflict(task))
    ]
    if conflicts and not overwrite:
        raise InputError(
            f"These results come from other settings or inputs:\n{''.join(conflicts)}"
            "Pass --overwrite to delete and recompute them, or choose another --workdir."
        )
    manifest.validate_replaceable(tasks)


def _validate_inputs(plan: RunPlan, tasks: list[PipelineTask], writes_report: bool) -> None:
    config, corpus, graph = plan
    if any(task.stage in (*TRAINED_STAGES, "fallback") for task in tasks):
        _log.info("%s", describe_run(config, corpus, graph.models, tasks))
    for task in tasks:
        task.validate()
    if writes_report:
        scorer = PredictionScorer(config, corpus, graph.get_grader())
        scorer.validate()
        for note in scorer.notes:
            _log.warning("%s", note)


def _run_tasks(tasks: list[PipelineTask], manifest: RunManifest) -> None:
    _log.info("Pending tasks: %s", ", ".join(task.name for task in tasks) or "none")
    with signals.defer_stop_signals():
        for task in tasks:
            signals.raise_if_stop_requested()
            # A task becomes current if its editable input was rewritten with the same content.
            if not manifest.is_current(task):
                manifest.run_task(task)


def _write_report(
    plan: RunPlan, current_tasks: list[PipelineTask], manifest: RunManifest
) -> tuple[str, dict[str, dict[str, float]]]:
    config, _, graph = plan
    scorer = PredictionScorer(config, graph.load_test_corpus(), graph.get_grader())
    return run_on_primary_host(
        lambda: write_run_report(manifest, current_tasks, scorer, config.data, graph.notes)
    )

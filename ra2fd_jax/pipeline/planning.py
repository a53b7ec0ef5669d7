"""Resolves a config and a run directory into the corpus and the tasks of a run."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ra2fd_jax.config import TRAINED_STAGES, Config
from ra2fd_jax.data.corpus import IN_MEMORY_DATASET
from ra2fd_jax.data.records import Corpus
from ra2fd_jax.data.skipped_records import SPLITS
from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.inputs import corpus_loading, recorded_settings
from ra2fd_jax.pipeline.inputs.stage_models import StageModel
from ra2fd_jax.pipeline.inputs.text_check import describe_altered_answers
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.pipeline.previous_runs import PreviousRun
from ra2fd_jax.pipeline.run_manifest import RunManifest
from ra2fd_jax.pipeline.stage_registry import validate_stage_names
from ra2fd_jax.pipeline.stages.fallback import choose_policy_encoder
from ra2fd_jax.pipeline.task_graph import TaskGraph, build_task_graph, make_compute_config
from ra2fd_jax.report.sanitization import replace_unprintable
from ra2fd_jax.retrieval.retriever_config import ENCODER_ROLES
from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.runtime.hardware import describe_devices, resolve_compute_dtype

_log = logging.getLogger(__name__)


class RunPlan(NamedTuple):
    """`config` has pinned model names, and any defaults that a stored run keeps."""

    config: Config
    corpus: Corpus
    graph: TaskGraph


def plan_run(
    config: Config, run_directory: Path, stages: Sequence[str], corpus: Corpus | None = None
) -> tuple[RunPlan, dict[str, str]]:
    """Returns the plan of a new or a stored run, and the pinned commits of its Hub models.

    `corpus` replaces the data set that `config` names.
    """
    _validate_request(config, run_directory, stages)
    if corpus is not None:
        paths = dict.fromkeys(["data.dir", "data.knowledge", "data.dialogues"], "")
        data_name = {"data.name": IN_MEMORY_DATASET}
        config = config.with_overrides(paths | data_name, explicit=False)
    manifest = RunManifest(run_directory)
    stage_values = recorded_settings.find_previous_defaults(
        config, {} if config.revision_of else manifest.record.config, enables_stage=True
    )
    config = config.with_overrides(stage_values, explicit=False)
    pins = dict(manifest.record.model_pins)

    def pin_models(model_names: Mapping[str, str]) -> dict[str, str]:
        names = [*model_names.values()]
        pins.update(run_on_primary_host(lambda: recorded_settings.pin_models(names, pins)))
        return {key: pins.get(name, name) for key, name in model_names.items()}

    def try_build_plan(candidate: Config) -> RunPlan | InputError:
        """Each version of the readers accepts some files that another rejects."""
        try:
            loaded_corpus = _load_or_prepare_corpus(candidate, corpus)
            if candidate.enables_policy and loaded_corpus.snippets:  # It depends on the FAQ.
                snippets = loaded_corpus.knowledge_base or loaded_corpus.snippets
                encoder = {"policy.encoder": choose_policy_encoder(candidate, snippets)}
                candidate = candidate.with_overrides(pin_models(encoder), explicit=False)
            return _build_plan(candidate, run_directory, loaded_corpus)
        except InputError as error:
            return error

    pinned_names = pin_models({key: config.get_value(key) for key in _list_model_keys(config)})
    config = config.with_overrides(pinned_names, explicit=False)
    plan, kept_keys = _choose_plan(config, manifest, try_build_plan)
    if kept_keys := [*kept_keys, *stage_values]:
        _warn_about_changed_defaults(config, kept_keys)
    plan.graph.validate_stages_enabled(stages)
    return plan, pins


def plan_dry_run(
    config: Config, run_directory: Path, stages: Sequence[str], allow_unlinked: bool
) -> RunPlan:
    """Returns the plan of a new run. For `allow_unlinked`, see `load_custom_corpus`."""
    _validate_request(config, run_directory, stages)
    corpus = load_run_corpus(config, _list_splits_with_choices(config), allow_unlinked)
    plan = _build_plan(config, run_directory, corpus)
    plan.graph.validate_stages_enabled(stages)
    return plan


def load_run_corpus(
    config: Config, splits_with_choices: tuple[str, ...], allow_unlinked: bool = False
) -> Corpus:
    """Reads the data set that `config` names. See `load_configured_corpus`."""
    return corpus_loading.load_configured_corpus(
        config.data,
        config.model,
        config.make_retriever_config("bi_encoder"),
        with_passages=config.sar.target != "off",
        splits_with_choices=splits_with_choices,
        allow_unlinked=allow_unlinked,
        has_policy=config.enables_policy,
    )


def validate_answer_round_trip(
    config: Config,
    corpus: Corpus,
    models: Mapping[str, StageModel],
    previous_run: PreviousRun | None = None,
) -> None:
    """Raises InputError if the student's or the teacher's tokenizer alters a user's FAQ answer.

    A run with an answer policy serves such an answer as stored text.
    """
    if config.enables_policy and corpus.snippets:
        return
    if not corpus_loading.is_user_dataset(config.data.name) or config.data.allow_altered_text:
        return
    advice = (
        "Use a model whose tokenizer is lossless, such as facebook/bart-base, edit the text, or "
        "accept the change with --config.data.allow_altered_text=True."
    )
    if previous_run:  # An update accepts the answers that its previous run was trained on.
        kept_answers = {entry.answer for entry in previous_run.changes.kept}
        entries = [entry for entry in corpus.knowledge_base if entry.answer not in kept_answers]
        corpus = dataclasses.replace(corpus, knowledge_base=entries)
        advice = (
            "Edit the text. An update has no --config flags, so to accept the change, train a new "
            "run with --config.data.allow_altered_text=True."
        )
    is_enabled = {"student": config.distil, "teacher": not config.label.file}
    distinct_models = {models[s].name: models[s] for s in is_enabled if is_enabled[s]}
    for name, model in distinct_models.items():
        if description := describe_altered_answers(model.spec.tokenizer, corpus):
            raise InputError(f"{name}: {replace_unprintable(description)} {advice}")


def _validate_request(config: Config, run_directory: Path, stages: Sequence[str]) -> None:
    make_compute_config(config)  # Raises before any data is read.
    validate_stage_names(stages)
    dtype = resolve_compute_dtype(config.model.dtype)
    _log.info(
        "Devices: %s. Compute dtype: %s. Run directory: %s",
        describe_devices(),
        dtype,
        run_directory,
    )


def _choose_plan(
    config: Config, manifest: RunManifest, try_build_plan: Callable[[Config], RunPlan | InputError]
) -> tuple[RunPlan, list[str]]:
    """Applies the current defaults, unless the recorded ones keep saved work that they do not.

    Returns the plan, and the keys that keep their recorded values in it.
    """
    previous_values = recorded_settings.find_previous_defaults(
        config, manifest.record.config, enables_stage=False
    )
    current_plan = try_build_plan(config)
    current_tasks = [] if isinstance(current_plan, InputError) else current_plan.graph.tasks
    loses_work = not current_tasks or any(map(manifest.describe_conflict, current_tasks))
    if previous_values and loses_work:
        plan = try_build_plan(config.with_overrides(previous_values, explicit=False))
        if isinstance(plan, RunPlan) and _keeps_more_work(
            plan.graph.tasks, current_tasks, manifest
        ):
            return plan, [*previous_values]
    if isinstance(current_plan, InputError):
        raise current_plan
    return current_plan, []


def _load_or_prepare_corpus(config: Config, in_memory_corpus: Corpus | None) -> Corpus:
    if in_memory_corpus is None:
        return load_run_corpus(config, _list_splits_with_choices(config))
    return corpus_loading.prepare_in_memory_corpus(
        in_memory_corpus, config.data, with_passages=config.sar.target != "off"
    )


def _build_plan(config: Config, run_directory: Path, corpus: Corpus) -> RunPlan:
    previous_run = None
    if config.revision_of:
        previous_run = _load_previous_run(config, corpus)
        corpus = dataclasses.replace(corpus, notes=corpus.notes + previous_run.notes)
    graph = build_task_graph(config, corpus, run_directory, previous_run)
    validate_answer_round_trip(config, corpus, graph.models, previous_run)
    return RunPlan(config, corpus, graph)


def _load_previous_run(config: Config, corpus: Corpus) -> PreviousRun:
    previous_run = PreviousRun.load(Path(config.revision_of), corpus.snippets)
    policy_data = previous_run.policy_data
    has_same_faq = not policy_data or policy_data.has_same_faq(corpus.knowledge_base)
    if not previous_run.changes and has_same_faq and not corpus.out_of_scope_questions:
        raise InputError(
            f"No entries were added, changed or removed: --knowledge={config.data.knowledge} "
            f"matches the knowledge base of --workdir={previous_run.directory}."
        )
    _log.info("Entries: %s.", previous_run.changes)
    if config.data.mask_personal_details:
        return previous_run.mask_labels(corpus.knowledge_base)
    return previous_run


def _keeps_more_work(
    tasks: Sequence[PipelineTask], other_tasks: Sequence[PipelineTask], manifest: RunManifest
) -> bool:
    reusable_names = {task.name for task in other_tasks if manifest.is_reusable(task)}
    keeps_more = any(manifest.is_reusable(t) and t.name not in reusable_names for t in tasks)
    return keeps_more and not _discards_every_model(tasks, manifest)


def _discards_every_model(tasks: Sequence[PipelineTask], manifest: RunManifest) -> bool:
    """Such a run starts again, so a result that is cheap to rebuild must not keep old defaults."""
    training_tasks = [task for task in tasks if task.stage in TRAINED_STAGES]
    has_conflict = any(map(manifest.describe_conflict, training_tasks))
    return has_conflict and not any(map(manifest.is_reusable, training_tasks))


def _warn_about_changed_defaults(config: Config, keys: Sequence[str]) -> None:
    advice = (
        "To apply that, choose another --workdir, or pass those flags and --overwrite, which "
        "discards the results that they outdate."
    )
    if config.revision_of:  # The update command has no --config flags.
        advice = "To apply that, choose another --output."
    _log.warning("%s\n%s", recorded_settings.describe_changed_defaults(keys), advice)


def _list_model_keys(config: Config) -> list[str]:
    """Only those of models that the run may load, so that no other model is downloaded."""
    if not config.has_generator:
        return ["bi_encoder.name"] if config.data.dialogues else []
    keys = {"model.name", "model.teacher"}
    if config.compose.dialogues:
        keys |= {"compose.writer", "bi_encoder.name"}
    if config.data.dialogues:
        keys.add("bi_encoder.name")
    for method in config.retrieval.method_names:
        keys |= {f"{role}.name" for role in config.make_retriever_config(method).encoder_names}
    return sorted(keys)


def _list_splits_with_choices(config: Config) -> tuple[str, ...]:
    if config.label.file or not (config.has_generator and config.retrieval.method_names):
        return ()
    return SPLITS if any(config.get_encoder(role).epochs for role in ENCODER_ROLES) else ("test",)

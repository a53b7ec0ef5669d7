"""Writes a run's model as a Hugging Face directory, an adapter or a SavedModel, with its policy."""

import dataclasses
import functools
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from ra2fd_jax.answering.policy_files import POLICY_DIRECTORY, POLICY_FILE, save_policy
from ra2fd_jax.config import Config
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf import adapter_files
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.pipeline import ownership
from ra2fd_jax.pipeline.finetuning.trained_models import load_stage_model, load_stage_spec
from ra2fd_jax.pipeline.inputs.policy_data import EXAMPLES_FILE
from ra2fd_jax.pipeline.reporting.card_facts import find_exported_stage
from ra2fd_jax.pipeline.reporting.model_card import write_model_card
from ra2fd_jax.pipeline.run_records import RunRecord, read_run_record
from ra2fd_jax.pipeline.stages.fallback import PolicySpec
from ra2fd_jax.pipeline.stored_policies import (
    has_finished_fallback,
    has_legacy_fallback,
    read_policy_data,
)
from ra2fd_jax.preprocessing.prompt_file import PROMPT_FILE
from ra2fd_jax.saved_model import support
from ra2fd_jax.storage.files import validate_output_path

WritePolicy = Callable[[Path], None]  # Creates the given policy directory.

POLICY_STAGE = "fallback"
EXPORT_DIRECTORY = "export"  # The export stage's, in a run directory.
_FORMATS = ("hf", "peft", "savedmodel")
_DTYPES = ("float32", "bfloat16")
_log = logging.getLogger(__name__)


def export_stage(
    run_directory: Path,
    stage: str | None,
    output_directory: Path,
    overwrite: bool = False,
    format: str = "hf",
    dtype: str = "float32",
    base_model: str = "",
) -> str:
    """Exports the best epoch of a finished `stage`, and returns the stage's name.

    Args:
        run_directory: The run, which is only read.
        stage: By default the student, or else the teacher, or else `POLICY_STAGE`. A student gets
            the run's answer policy, which is built now if the run predates it.
        output_directory: New, empty, or with `overwrite` an earlier export.
        format: "hf", "peft" or "savedmodel".
        dtype: Of the weights in the "hf" format.
        base_model: Where a LoRA stage's base model is, if it has moved.

    Raises:
        InputError: The stage is unfinished, the output is in use, or `format` does not suit.
    """
    run_record = read_run_record(run_directory)
    config = run_record.config
    if not stage:
        model_stage = "student" if config.get("distil", True) else "teacher"
        stage = model_stage if config["model"]["name"] else POLICY_STAGE
    if stage == POLICY_STAGE and config["model"]["name"]:
        raise InputError(
            f"{run_directory} has a generator. Its policy is exported with the student."
        )
    task_record = run_record.tasks.get(stage)
    stage_directory = run_directory / (POLICY_DIRECTORY if stage == POLICY_STAGE else stage)
    if not task_record or task_record.summary is None or not stage_directory.is_dir():
        advice = f"Train it with --stages={stage}."
        if stage != POLICY_STAGE and not config["model"]["name"]:
            advice = "It has only an answer policy, so omit --stage."
        raise InputError(f"{run_directory} has no finished {stage}. {advice}")
    if output_directory.resolve() == (run_directory / EXPORT_DIRECTORY).resolve():
        raise InputError(
            f"{output_directory} is reserved for the run's own export. Choose another --output."
        )
    validate_export_directory(output_directory, overwrite)
    if stage == POLICY_STAGE:
        validate_policy_export_format(format, dtype)
        write_policy_export(output_directory.resolve(), run_directory)
        return stage
    validate_export_format(load_stage_spec(stage_directory, base_model), format, dtype)
    model_spec, params = load_stage_model(stage_directory, base_model, **config["decode"])
    write_policy = (
        _get_policy_writer(run_directory, run_record, format) if stage == "student" else None
    )
    write_export(
        model_spec, params, output_directory.resolve(), stage_directory, format, dtype, write_policy
    )
    return stage


def write_export(
    model_spec: ModelSpec,
    params: Params,
    output_directory: Path,
    stage_directory: Path,
    format: str,
    dtype: str,
    write_policy: WritePolicy | None = None,
) -> None:
    """Atomically writes the model, any answer policy, and a model card on `stage_directory`."""
    model_spec = dataclasses.replace(model_spec, needs_policy=bool(write_policy))
    with ownership.replace_directory(output_directory) as temporary_path:
        write_model_files(model_spec, params, temporary_path, format, dtype)
        if write_policy:
            write_policy(temporary_path / POLICY_DIRECTORY)
        write_model_card(temporary_path, stage_directory.parent, stage_directory.name)


def write_policy_export(output_directory: Path, run_directory: Path) -> None:
    """Atomically writes the answer policy of a run without a generator, and a model card."""
    with ownership.replace_directory(output_directory) as temporary_path:
        copy_run_policy(run_directory, temporary_path / POLICY_DIRECTORY)
        write_model_card(temporary_path, run_directory, POLICY_STAGE)


def copy_run_policy(run_directory: Path, output_directory: Path) -> None:
    """Copies the fallback stage's result, without the files that only the run needs."""
    source_directory = run_directory / POLICY_DIRECTORY
    if not (source_directory / POLICY_FILE).exists():
        raise InputError(f"{source_directory} is incomplete. Rebuild it with --stages=fallback.")
    ignore = shutil.ignore_patterns(ownership.MANIFEST_FILE, EXAMPLES_FILE)
    shutil.copytree(source_directory, output_directory, ignore=ignore)


def write_model_files(
    model_spec: ModelSpec, params: Params, output_directory: Path, format: str, dtype: str
) -> None:
    """Writes the weights, the tokenizer and the prompt settings in `format`."""
    if format == "savedmodel":
        from ra2fd_jax.saved_model import graph  # It imports TensorFlow, which is optional.

        graph.export_saved_model(model_spec, params, output_directory)
    elif format == "peft":
        model_spec.save(output_directory)
        adapter_files.save_adapters(model_spec.checkpoint_config, params, output_directory)
    else:
        model_spec.save_merged(params, output_directory, dtype)


def refresh_model_card(run_directory: Path) -> None:
    """Rewrites the card of the run's export, unless the user has edited it."""
    export_directory = run_directory / EXPORT_DIRECTORY
    if _is_export(export_directory) and (stage := find_exported_stage(run_directory)):
        write_model_card(export_directory, run_directory, stage)


def validate_export_directory(path: Path, overwrite: bool) -> None:
    """Raises InputError unless `path` is new, empty, or an unmodified export to `overwrite`."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not _is_export(path):
        raise InputError(f"{path} exists and is not an export. Choose another output directory.")
    ownership.check_removable([(path.resolve(), {})])
    validate_output_path(path, overwrite)


def validate_export_format(model_spec: ModelSpec, format: str, dtype: str) -> None:
    """Raises InputError if the model cannot be written in `format` with `dtype`."""
    if format not in _FORMATS:
        raise InputError(f"format must be one of {', '.join(_FORMATS)}, not {format!r}.")
    if dtype not in _DTYPES:
        raise InputError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}.")
    if format == "peft" and not model_spec.checkpoint_config.model_config.lora:
        raise InputError("The peft format holds adapters, and this model is trained without LoRA.")
    if format == "peft" and model_spec.checkpoint_config.new_token_ids:
        raise InputError("An adapter cannot hold this model's marker tokens. Use the hf format.")
    if format == "savedmodel" and dtype != "float32":
        raise InputError(f"A SavedModel is in float32. Omit --dtype={dtype}.")
    if format == "savedmodel":
        support.validate_exportable(model_spec)


def validate_policy_export_format(format: str, dtype: str) -> None:
    """Raises InputError unless `format` and `dtype`, a generator's options, are the defaults."""
    for name, value, default in ("format", format, _FORMATS[0]), ("dtype", dtype, _DTYPES[0]):
        if value != default:
            raise InputError(
                f"The export {name} {value!r} needs a generator, and this run has none."
            )


def _is_export(path: Path) -> bool:
    if (path / PROMPT_FILE).exists():
        return any(path.glob("*.safetensors")) or (path / support.GRAPH_FILE).exists()
    # A run directory has a policy too, but no manifest.
    return all((path / name).exists() for name in (POLICY_DIRECTORY, ownership.MANIFEST_FILE))


def _get_policy_writer(
    run_directory: Path, run_record: RunRecord, format: str
) -> WritePolicy | None:
    """Returns None, with a warning if the config asks for a policy, to export the student alone."""
    if not has_finished_fallback(run_directory):
        if run_record.config["export"]["fallback"] != "off":
            _log.warning(
                "The student is exported alone, since its run has no current fallback stage."
            )
        return None
    if format == "savedmodel":
        _log.warning("A SavedModel holds the student alone, without the answer policy.")
        return None
    if not has_legacy_fallback(run_record):
        return functools.partial(copy_run_policy, run_directory)
    _log.info("%s is from an earlier release, so its answer policy is built now.", run_directory)
    config, uses_student = Config.from_dict(run_record.config), "label" in run_record.tasks
    spec = PolicySpec.from_config(config, read_policy_data(run_directory), uses_student)
    return functools.partial(save_policy, spec.build_policy())

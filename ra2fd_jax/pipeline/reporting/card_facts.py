"""Reads the facts about a run that its model card may publish.

They include no outdated result, no path and no text from the data.
"""

import contextlib
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from ra2fd_jax.data.corpus import IN_MEMORY_DATASET
from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.run_directories import REPORT_FILE, REPORT_FORMAT
from ra2fd_jax.pipeline.run_records import RunRecord, TaskRecord, read_run_record
from ra2fd_jax.storage.hub_repos import split_revision
from ra2fd_jax.storage.json_files import read_versioned_json

POLICY_STAGE = "fallback"
_POLICY_SYSTEM = "export"  # Its name in a report.
_TaskRecords = dict[str, TaskRecord]  # By task name.
_EDITABLE_TASKS = ("label", "questions")  # Identified by a content digest, not by a result id.
_DATASET_CREDITS = {
    "demo": "the model-written demo data of ra2fd-jax (Apache-2.0)",
    "dstc9": "DSTC9 Track 1, by Kim et al., Amazon Alexa AI (Apache-2.0)",
    "wow": "Wizard of Wikipedia, by Dinan et al. (CC BY 4.0)",
    "faithdial": "FaithDial, by Dziri et al. (MIT)",
    "multidoc2dial": "MultiDoc2Dial, by Feng et al., IBM (Apache-2.0)",
}
# The parts of a note that quote the data. Notes from version 0.1 say "cannot spell".
_NOTE_EXAMPLE = re.compile(r" \(the first: .*\)", re.DOTALL)
_UNKNOWN_CHARACTERS = re.compile(r"(cannot (?:spell|encode) ).*(?=, so )", re.DOTALL)
_PATH_OR_QUOTATION = re.compile(r"""[/\\"“]|\s'""")


def find_exported_stage(run_directory: Path) -> str | None:
    """Returns the stage in the run's export, or None if the export is unfinished or outdated."""
    records = read_run_record(run_directory).tasks
    return next(iter(records["export"].input_ids)) if _is_current("export", records) else None


def read_current_result_ids(run_directory: Path) -> dict[str, str]:
    """Returns the result id of each task that is finished and not outdated, by task name."""
    records = read_run_record(run_directory).tasks
    return {
        task: record.result_id
        for task, record in records.items()
        if record.result_id and _is_current(task, records)
    }


def read_run_facts(
    run_directory: Path, stage: str, generation_config: dict[str, Any], has_policy: bool = False
) -> dict[str, Any]:
    """Returns the card template's variables about `stage`.

    Scores are included only if they were measured with the export's `generation_config`.
    `has_policy` is whether the export also holds the run's answer policy.
    """
    run_record = read_run_record(run_directory)
    records = run_record.tasks
    settings, inputs = records[stage].settings, records[stage].input_ids
    report = _read_current_report(run_directory, stage, records, generation_config)
    is_injected = "inject" in inputs and _is_current(stage, records)
    return _collect_common_facts(run_record, stage, report) | {
        "system": _POLICY_SYSTEM if has_policy else stage,
        "base_model": _redact_model(settings["the pretrained model"]),
        "example_count": _get_summary(records[stage])["examples"],
        "validation_count": settings.get("the validation data", "").partition(" ")[0],
        "is_trained_to_decline": bool(settings.get("compose.declines")),
        "has_synthetic_dialogues": "compose" in inputs,
        "injected_count": _get_summary(records["inject"])["examples"] if is_injected else 0,
    }


def read_policy_facts(run_directory: Path) -> dict[str, Any]:
    """Returns the template's variables for an export that has only an answer policy."""
    run_record = read_run_record(run_directory)
    summary = _get_summary(run_record.tasks[POLICY_STAGE])
    report = _read_current_report(run_directory, _POLICY_SYSTEM, run_record.tasks, {})
    return _collect_common_facts(run_record, POLICY_STAGE, report) | {
        "system": _POLICY_SYSTEM,
        "base_model": _redact_model(summary["encoder"]),
        "entry_count": summary["entries"],
        "question_count": summary["questions"],
    }


def _collect_common_facts(
    run_record: RunRecord, stage: str, report: dict[str, Any] | None
) -> dict[str, Any]:
    data_config, record = run_record.config["data"], run_record.tasks[stage]
    # A corpus passed to `run_pipeline` replaces the files that the config names.
    path_keys = () if data_config["name"] == IN_MEMORY_DATASET else ("knowledge", "dialogues")
    data_paths = filter(None, map(data_config.get, path_keys))
    # Settings whose keys start with "the " are fingerprints of inputs, not config values.
    config_values = {k: value for k, value in record.settings.items() if not k.startswith("the ")}
    source = report or _get_summary(record)
    notes = [*source.get("warnings", []), *source.get("notes", [])]
    return {
        "stage": stage,
        "data_config": data_config,
        "dataset_credit": _DATASET_CREDITS.get(data_config["name"]),
        "data_filenames": [PureWindowsPath(path).name for path in data_paths],  # Splits at / too.
        "settings": _flatten_settings(config_values),
        "report": report,
        "notes": [*filter(None, map(_redact_note, notes))],
    }


def _redact_model(fingerprint: str) -> str:
    """Returns the Hub name without its revision, or "" for a local directory."""
    return "" if fingerprint.startswith("a folder (") else split_revision(fingerprint)[0]


def _get_result_id(task: str, records: _TaskRecords) -> str | None:
    return records[task].result_id if task in records else None


def _get_summary(record: TaskRecord) -> dict[str, Any]:
    assert record.summary is not None, "Only a finished task has a summary."
    return record.summary


def _is_current(task: str, records: _TaskRecords) -> bool:
    """Whether `task` finished, and its inputs are the run's present results."""
    if _get_result_id(task, records) is None:
        return False
    return all(
        _get_result_id(dependency, records) == result_id
        for dependency, result_id in records[task].input_ids.items()
        if dependency not in _EDITABLE_TASKS
    )


def _read_current_report(
    run_directory: Path, stage: str, records: _TaskRecords, generation_config: dict[str, Any]
) -> dict[str, Any] | None:
    """Returns the report without its outdated systems, if it scores this model and config."""

    def has_current_scores(system: str, scores: dict[str, float]) -> bool:
        if not _is_current(task := f"evaluate/{system}", records):
            return False
        # The measured latencies distinguish one evaluation from another.
        return _get_summary(records[task])["scores"].items() <= scores.items()

    with contextlib.suppress(InputError):  # The report is missing or corrupt.
        report = read_versioned_json(run_directory / REPORT_FILE, REPORT_FORMAT)
        systems = {
            system: scores
            for system, scores in report["systems"].items()
            if has_current_scores(system, scores)
        }
        if stage in systems and all(
            records[f"evaluate/{stage}"].settings.get(f"decode.{key}", value) == value
            for key, value in generation_config.items()
        ):
            return report | {"systems": systems}
    return None


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flattened: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flattened |= _flatten_settings(value, f"{prefix}{key}.")
        else:
            flattened[prefix + key] = value
    return flattened


def _redact_note(note: str) -> str:
    """Removes the note's examples. Returns "" if it may still contain a path or a quotation."""
    note = _UNKNOWN_CHARACTERS.sub(r"\1some characters", _NOTE_EXAMPLE.sub("", note))
    return "" if _PATH_OR_QUOTATION.search(note) else note

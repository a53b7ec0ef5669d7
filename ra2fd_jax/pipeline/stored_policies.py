"""Reads what a stored run's answer policy is built from, also if the run predates the policy."""

from pathlib import Path

from ra2fd_jax.answering.policy_files import POLICY_DIRECTORY
from ra2fd_jax.data.custom.masking import mask_label_rows
from ra2fd_jax.pipeline.inputs.corpus_loading import is_user_dataset
from ra2fd_jax.pipeline.inputs.policy_data import PolicyData
from ra2fd_jax.pipeline.reporting.card_facts import read_current_result_ids
from ra2fd_jax.pipeline.run_directories import LABELS_FILE
from ra2fd_jax.pipeline.run_records import RunRecord, read_run_record
from ra2fd_jax.retrieval.retriever_files import read_retriever_directory
from ra2fd_jax.storage.json_files import read_json_lines


def has_legacy_fallback(run_record: RunRecord) -> bool:
    """Whether the run's fallback stage is the earlier one, which routed turns to the teacher."""
    task_record = run_record.tasks.get("fallback")
    return task_record is not None and "retriever" in task_record.input_ids


def has_finished_fallback(run_directory: Path) -> bool:
    """Whether the run's config enables the fallback stage, and that stage has a current result."""
    is_enabled = read_run_record(run_directory).config["export"]["fallback"] != "off"
    return is_enabled and "fallback" in read_current_result_ids(run_directory)


def read_policy_data(run_directory: Path) -> PolicyData:
    """Requires `has_finished_fallback`. Raises InputError for a missing or damaged file.

    A legacy fallback holds the FAQ in its retriever, and the chat questions in its labels.
    """
    run_record = read_run_record(run_directory)
    if not has_legacy_fallback(run_record):
        return PolicyData.read(run_directory / POLICY_DIRECTORY)
    snippets, _ = read_retriever_directory(run_directory / "retriever", {}, require_knowledge=True)
    path, data_config = run_directory / LABELS_FILE, run_record.config["data"]
    rows = [row for _, row in read_json_lines(path)] if path.exists() else []
    if is_user_dataset(data_config["name"]) and not data_config.get("mask_personal_details"):
        rows, _ = mask_label_rows(rows, snippets)
    return PolicyData.from_label_rows(snippets, rows)

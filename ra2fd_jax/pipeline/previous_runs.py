"""The finished run that `ra2fd update` starts from, and the results that the update reuses."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from ra2fd_jax.data.custom.masking import mask_label_rows
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.inputs.corpus_loading import is_user_dataset
from ra2fd_jax.pipeline.inputs.policy_data import PolicyData
from ra2fd_jax.pipeline.reporting.card_facts import read_current_result_ids
from ra2fd_jax.pipeline.run_directories import LABELS_FILE, QUESTIONS_FILE, SYNTHETIC_TURNS_FILE
from ra2fd_jax.pipeline.run_records import read_run_record
from ra2fd_jax.pipeline.stored_policies import has_finished_fallback, read_policy_data
from ra2fd_jax.storage.json_files import read_json_lines
from ra2fd_jax.synthesis.knowledge_diff import KnowledgeDiff, diff_knowledge
from ra2fd_jax.synthesis.question_sets import (
    ENTRY,
    REMOVED,
    QuestionSet,
    read_question_sets,
    strip_passage,
)


@dataclasses.dataclass(frozen=True)
class PreviousRun:
    """A finished run, compared with a new version of its FAQ.

    Attributes:
        directory: Its run directory, which is only read.
        result_ids: Of its current tasks, by task name.
        changes: From its FAQ to the new one.
        question_sets: The output of its questions stage.
        answered_question_sets: The output of its compose stage.
        label_rows: Its labelled real dialogues, without those whose knowledge has changed.
        policy_data: What its answer policy was built from, if it has one.
        notes: What the report must state about `label_rows`.
    """

    directory: Path
    result_ids: dict[str, str]
    changes: KnowledgeDiff
    question_sets: list[QuestionSet]
    answered_question_sets: list[QuestionSet]
    label_rows: list[dict[str, Any]]
    policy_data: PolicyData | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def load(cls, directory: Path, new_entries: Sequence[Snippet]) -> Self:
        """Reads the run in `directory`. Raises InputError if it cannot be updated."""
        result_ids = read_updatable_result_ids(directory)
        policy_data = read_policy_data(directory) if has_finished_fallback(directory) else None
        if policy_data and not _has_generator(directory):
            old_entries = [entry for entry in policy_data.snippets if entry.question]
            changes = diff_knowledge(old_entries, new_entries)
            return cls(directory, result_ids, changes, [], [], [], policy_data)
        question_sets = read_question_sets(directory / QUESTIONS_FILE)
        answered_sets = read_question_sets(directory / SYNTHETIC_TURNS_FILE)
        changes = diff_knowledge(
            [*_index_by_entry(answered_sets)], [*map(strip_passage, new_entries)]
        )
        outdated_answers = {old.answer for old in (*changes.changed.values(), *changes.removed)}
        valid_answers = {old.answer for old in changes.kept.values()} - outdated_answers
        rows = read_json_lines(path) if (path := directory / LABELS_FILE).exists() else []
        label_rows = [row for _, row in rows if row.get("knowledge") in valid_answers]
        return cls(
            directory, result_ids, changes, question_sets, answered_sets, label_rows, policy_data
        )

    def mask_labels(self, knowledge_base: Sequence[Snippet]) -> Self:
        """Returns a copy with masked labels, if the run was trained on unmasked user dialogues."""
        data_config = read_run_record(self.directory).config["data"]
        if not is_user_dataset(data_config["name"]) or data_config.get("mask_personal_details"):
            return self
        label_rows, notes = mask_label_rows(self.label_rows, knowledge_base)
        if notes:
            notes.append(
                "The previous run was trained on personal details, and the student and the teacher "
                "that this update starts from may repeat them. Train a new run to remove them."
            )
        return dataclasses.replace(self, label_rows=label_rows, notes=tuple(notes))

    def get_reusable_question_sets(self) -> dict[Snippet, QuestionSet]:
        """Returns the question sets that are still valid, by new entry."""
        by_old_entry = _index_by_entry(self.question_sets)
        excluded_entries = set(self.changes.find_entries_needing_questions())
        return {
            new: by_old_entry[old]
            for new, old in (self.changes.kept | self.changes.changed).items()
            if old in by_old_entry and new not in excluded_entries
        }

    def get_reusable_replies(self) -> dict[Snippet, Sequence[str]]:
        """Returns the distinct replies of each unchanged entry, by new entry."""
        by_old_entry = _index_by_entry(self.answered_question_sets)
        return {
            new: [*dict.fromkeys(by_old_entry[old].replies)]
            for new, old in self.changes.kept.items()
        }

    def get_removed_question_sets(self) -> list[QuestionSet]:
        """Returns those of the entries that this update or an earlier one removed."""
        removed_entries = set(self.changes.removed)
        return [
            question_set
            for question_set in self.question_sets
            if question_set.kind == REMOVED or question_set.snippet in removed_entries
        ]

    def find_affected_indices(self, question_sets: Sequence[QuestionSet]) -> set[int]:
        """Returns the indices of edited entries, and of those whose excluded entities changed."""
        changes = self.changes
        edited = {*changes.find_entries_needing_questions(), *changes.changed, *changes.removed}
        previous_sets = self.get_reusable_question_sets()
        return {
            index
            for index, current in enumerate(question_sets)
            if current.snippet in edited
            or current.excluded_entities
            != previous_sets.get(current.snippet, current).excluded_entities
        }


def read_updatable_result_ids(run_directory: Path) -> dict[str, str]:
    """Returns a run's current result IDs. Raises InputError if the run cannot be updated."""
    result_ids = read_current_result_ids(run_directory)
    if not _has_generator(run_directory):
        if "fallback" not in result_ids:
            raise InputError(
                f"{run_directory} has no finished policy. Run its command again to finish it."
            )
        return result_ids
    if "student" not in result_ids:
        raise InputError(
            f"{run_directory} has no finished student. Run its command again to finish it."
        )
    if "compose" not in result_ids:
        raise InputError(
            f"The student in {run_directory} was trained without the compose stage, so it cannot "
            "be updated. Train it with own_data, a :best recipe, or --config.compose.dialogues."
        )
    return result_ids


def _has_generator(run_directory: Path) -> bool:
    return bool(read_run_record(run_directory).config["model"]["name"])


def _index_by_entry(question_sets: Sequence[QuestionSet]) -> dict[Snippet, QuestionSet]:
    return {
        question_set.snippet: question_set
        for question_set in question_sets
        if question_set.kind == ENTRY
    }

"""Stores an `AnswerPolicy` in a directory: its settings beside its selector's files."""

from pathlib import Path

from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.answering.policy_config import PolicyReplies
from ra2fd_jax.selection.selector_files import load_selector, save_selector
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import get_field, read_versioned_json
from ra2fd_jax.storage.record_schema import StoredField, parse_record, serialize_record

POLICY_DIRECTORY = "policy"  # In a run directory, and in an export.
POLICY_FILE = "policy.json"
_FORMAT_VERSION = 1
_REPLIES_SCHEMA = (
    StoredField("refusal", "refusal", "a string", required=True),
    StoredField("clarification", "clarification", "a string"),
    StoredField("greeting", "greeting", "a string"),
    StoredField("thanks", "thanks", "a string"),
    StoredField("farewell", "farewell", "a string"),
    StoredField("handoff", "handoff", "a string"),
)


def save_policy(policy: AnswerPolicy, directory: Path) -> None:
    """Writes `policy` into `directory`, which then holds the whole FAQ as text."""
    save_selector(policy.selector, directory)
    replies = serialize_record(policy.replies, _REPLIES_SCHEMA)
    stored = {"format": _FORMAT_VERSION, "replies": replies, "uses_student": policy.uses_student}
    write_json(directory / POLICY_FILE, stored)


def load_policy(directory: Path, dtype: str = "auto") -> AnswerPolicy:
    """Reads what `save_policy` wrote. Raises InputError for a missing or damaged file."""
    path = directory / POLICY_FILE
    stored = read_versioned_json(path, _FORMAT_VERSION)
    replies = parse_record(stored.get("replies"), _REPLIES_SCHEMA, f'{path}: "replies"')
    uses_student = get_field(stored, "uses_student", bool, str(path))
    return AnswerPolicy(load_selector(directory, dtype), PolicyReplies(**replies), uses_student)

"""The schema of ra2fd.json, which says how to run a model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import check_type, get_field, read_json, read_versioned_json
from ra2fd_jax.storage.record_schema import StoredField, parse_record, serialize_record

PROMPT_FILE = "ra2fd.json"
FALLBACK_DIRECTORY = "fallback"  # In a format-1 export. Contains teacher/ and retriever/.
AnyPrompt = Prompt | PassagePrompt

_FORMAT_VERSION = 1
# Format 1, in an export that needs its answer policy. Version 0.1 ignores unknown keys, so with a
# key for that it would run the student alone.
_FORMAT_VERSION_WITH_POLICY = 2
_PROMPT_SCHEMA = (
    StoredField("uses_knowledge", "uses_knowledge", "a boolean"),
    StoredField("history_tokens", "history_tokens", "an integer"),
    StoredField("knowledge_mark", "knowledge_mark", "a string"),
    StoredField("user_mark", "user_mark", "a string"),
    StoredField("system_mark", "system_mark", "a string"),
)
_PASSAGE_PROMPT_SCHEMA = (
    StoredField("target", "target", "a string", required=True),
    StoredField("acts", "acts", "a list of strings", required=True),
    StoredField("source_tokens", "source_tokens", "an integer"),
    StoredField("history_tokens", "history_tokens", "an integer"),
)
_FALLBACK_KEY = "handover"
_FALLBACK_SCHEMA = (
    StoredField("confidence", "fallback_threshold", "a number", required=True),
    StoredField("likeness", "min_similarity", "a number", required=True),
    StoredField("refusal", "refusal", "a string", required=True),
    StoredField("floor", "abstention_threshold", "a number"),
)


@dataclasses.dataclass(frozen=True)
class FallbackPolicy:
    """The thresholds of a format-1 export, which predates the answer policy.

    Attributes:
        fallback_threshold: If it is not 0, the export has `FALLBACK_DIRECTORY`. The value is no
            longer used.
        min_similarity: The teacher's threshold for a retrieved snippet. It is no longer used.
        refusal: The reply of a model that abstains.
        abstention_threshold: A student's reply with a lower probability is replaced by `refusal`.
    """

    fallback_threshold: float
    min_similarity: float
    refusal: str
    abstention_threshold: float = 0


def write_prompt_file(
    prompt: AnyPrompt,
    output_directory: Path,
    fallback_policy: FallbackPolicy | None = None,
    tokenizer_filenames: Sequence[str] = (),
    needs_policy: bool = False,
) -> None:
    """Writes ra2fd.json. The last two arguments let a reader detect an incomplete copy."""
    version = _FORMAT_VERSION_WITH_POLICY if needs_policy else _FORMAT_VERSION
    stored: dict[str, Any] = {"format": version}
    if isinstance(prompt, PassagePrompt):
        stored["passage_prompt"] = serialize_record(prompt, _PASSAGE_PROMPT_SCHEMA)
    else:
        stored["prompt"] = serialize_record(prompt, _PROMPT_SCHEMA)
    if fallback_policy:
        stored[_FALLBACK_KEY] = serialize_record(fallback_policy, _FALLBACK_SCHEMA)
    if tokenizer_filenames:
        stored["tokenizer_files"] = list(tokenizer_filenames)
    write_json(output_directory / PROMPT_FILE, stored)


def read_prompt_file(path: Path) -> tuple[AnyPrompt, FallbackPolicy | None]:
    """Reads a ra2fd.json. Raises InputError, naming the key, if it does not match the schema."""
    stored = _read_stored_object(path)
    if passage_prompt := stored.get("passage_prompt"):
        location = f'{path}: "passage_prompt"'
        return PassagePrompt(**parse_record(passage_prompt, _PASSAGE_PROMPT_SCHEMA, location)), None
    prompt = get_field(stored, "prompt", dict, str(path))
    prompt_fields = parse_record(prompt, _PROMPT_SCHEMA, f'{path}: "prompt"')
    return Prompt(**prompt_fields), _parse_fallback_policy(stored.get(_FALLBACK_KEY), path)


def read_needs_policy(path: Path) -> bool:
    """Returns whether the ra2fd.json at `path` declares that its export has an answer policy."""
    stored = read_json(path)
    return isinstance(stored, dict) and stored.get("format") == _FORMAT_VERSION_WITH_POLICY


def read_tokenizer_filenames(path: Path) -> list[str]:
    """Returns the tokenizer files that the ra2fd.json at `path` lists. Version 0.1 listed none."""
    location = f'{path}: "tokenizer_files"'
    stored = _read_stored_object(path)
    filenames = check_type(stored.get("tokenizer_files", []), list, location)
    return [check_type(filename, str, f"{location}: each entry") for filename in filenames]


def _read_stored_object(path: Path) -> dict[str, Any]:
    version = _FORMAT_VERSION_WITH_POLICY if read_needs_policy(path) else _FORMAT_VERSION
    return read_versioned_json(path, version)


def _parse_fallback_policy(stored: Any, path: Path) -> FallbackPolicy | None:
    if stored is None:
        return None
    return FallbackPolicy(**parse_record(stored, _FALLBACK_SCHEMA, f'{path}: "{_FALLBACK_KEY}"'))

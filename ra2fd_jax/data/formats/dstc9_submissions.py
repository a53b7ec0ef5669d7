"""The DSTC9 challenge's submission ("entry") format, which its labels.json also uses."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.data.records import Prediction
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.json_files import enumerate_with_locations, get_field, read_json

MAX_RANK = 5  # The challenge scores only the top 5 snippets.

# The challenge's schema allows neither an empty ranking nor an empty response.
_PLACEHOLDER_SNIPPET_ID = "hotel/-1/-1"
_PLACEHOLDER_RESPONSE = " "
_SNIPPET_ID_PATTERN = re.compile(r"(.*)/(\*|-?[0-9]+)/(-?[0-9]+)")


@dataclasses.dataclass(frozen=True, slots=True)
class SubmissionRecord:
    """A system's output, or the label, for one dialogue log.

    Attributes:
        target: Whether the turn seeks knowledge. If not, the other fields are empty.
        knowledge: Snippet ids of the form "domain/entity_id/doc_id", best first.
        response: The reply.
    """

    target: bool
    knowledge: tuple[str, ...] = ()
    response: str = ""


def read_submission(path: Path) -> list[SubmissionRecord]:
    """Reads a submission or a labels.json."""
    rows = enumerate_with_locations(read_json(path), "entry", str(path))
    return [parse_submission_record(row, location) for location, row in rows]


def write_submission(path: Path, records: Sequence[SubmissionRecord]) -> None:
    """Writes `records` atomically. Raises InputError if a snippet id is not in DSTC9's form."""
    rows = [_serialize_record(record, f"{path}, entry {n}") for n, record in enumerate(records, 1)]
    write_json(path, rows)


def parse_submission_record(row: Any, source_location: str) -> SubmissionRecord:
    """Parses one row of a submission, ignoring unknown keys."""
    if not get_field(row, "target", bool, source_location):
        return SubmissionRecord(False)
    references = enumerate_with_locations(
        get_field(row, "knowledge", list, source_location), "knowledge", source_location
    )
    snippet_ids = tuple(
        _parse_snippet_id(reference, location) for location, reference in references
    )
    response = get_field(row, "response", str, source_location).strip()
    return SubmissionRecord(True, snippet_ids, response)


def build_submission(
    predictions: Sequence[Prediction], labels: Sequence[SubmissionRecord]
) -> list[SubmissionRecord]:
    """Returns one record per label, with gold detection. `predictions` has one item per target."""
    validate_target_count(len(predictions), labels, "A DSTC9 entry cannot be built")
    remaining_predictions = iter(predictions)
    return [
        _build_record(next(remaining_predictions)) if label.target else SubmissionRecord(False)
        for label in labels
    ]


def validate_target_count(
    turn_count: int, labels: Sequence[SubmissionRecord], error_prefix: str
) -> None:
    """Raises InputError unless `turn_count` equals the number of targets in `labels`."""
    if turn_count != (target_count := sum(label.target for label in labels)):
        raise InputError(
            f"{error_prefix}: an entry covers all {target_count} knowledge-seeking turns of "
            f"labels.json, but {turn_count} are in use. It requires data.limit=0, and no turns "
            "that are filtered out or skipped."
        )


def _build_record(prediction: Prediction) -> SubmissionRecord:
    snippet_ids = tuple(snippet.id for snippet in (prediction.retrieved or ())[:MAX_RANK])
    return SubmissionRecord(True, snippet_ids or (_PLACEHOLDER_SNIPPET_ID,), prediction.reply)


def _parse_snippet_id(reference: Any, location: str) -> str:
    # Strings of digits are rejected: the schema forbids them, and the scorer never matches them.
    domain = get_field(reference, "domain", str, location)
    doc_id = get_field(reference, "doc_id", int, location)
    if reference.get("entity_id") == "*":
        return f"{domain}/*/{doc_id}"
    return f"{domain}/{get_field(reference, 'entity_id', int, location)}/{doc_id}"


def _serialize_record(record: SubmissionRecord, location: str) -> dict[str, Any]:
    if not record.target:
        return {"target": False}
    return {
        "target": True,
        "knowledge": [_serialize_snippet_id(entry_id, location) for entry_id in record.knowledge],
        "response": record.response or _PLACEHOLDER_RESPONSE,
    }


def _serialize_snippet_id(snippet_id: str, location: str) -> dict[str, Any]:
    if not (match := _SNIPPET_ID_PATTERN.fullmatch(snippet_id)):
        raise InputError(
            f'{location}: the snippet id "{snippet_id}" is invalid in a DSTC9 entry, '
            'which requires ids such as "hotel/12/3" or "taxi/*/3".'
        )
    domain, entity_id, doc_id = match.groups()
    return {
        "domain": domain,
        "entity_id": entity_id if entity_id == "*" else int(entity_id),
        "doc_id": int(doc_id),
    }

"""Writes predictions as fields of JSON Lines turns, and reads any system's predictions."""

import dataclasses
import unicodedata
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from ra2fd_jax.data.formats.dstc9_submissions import (
    SubmissionRecord,
    parse_submission_record,
    validate_target_count,
)
from ra2fd_jax.data.records import Outcome, Passage, Prediction, Snippet, Turn
from ra2fd_jax.data.serialization import serialize_snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import (
    check_type,
    enumerate_with_locations,
    get_field,
    get_string_list_field,
    read_json,
    read_json_lines,
)
from ra2fd_jax.storage.text_files import read_text

_LocatedRows = list[tuple[str, Any]]  # (source location, row) pairs.


def add_prediction_to_row(row: dict[str, Any], prediction: Prediction) -> dict[str, Any]:
    """Returns `row` with the stored fields of `prediction`, and none of a previous prediction."""
    fields = _serialize_prediction(prediction)
    if not (prediction.outcome or _parse_outcome(row)):  # Any "outcome" is the user's.
        del fields["outcome"]
    unset_keys = [key for key, value in fields.items() if value is None]
    if "prediction" not in row:  # A field with one of these keys is then the user's, and is kept.
        return row | {key: value for key, value in fields.items() if key not in unset_keys}
    return {key: value for key, value in (row | fields).items() if key not in unset_keys}


def serialize_cited_snippet(snippet: Snippet) -> dict[str, Any]:
    """Returns the JSON object of a reply's source, without its possibly numerous paraphrases."""
    return serialize_snippet(dataclasses.replace(snippet, paraphrases=()))


def read_predictions(
    path: Path,
    turns: Sequence[Turn],
    knowledge_base: Sequence[Snippet],
    labels: list[SubmissionRecord] | None,
) -> tuple[list[Prediction], list[SubmissionRecord] | None]:
    """Reads a JSON list, JSON Lines, one reply per line (.txt), or a DSTC9 submission.

    Args:
        path: The predictions file.
        turns: The turns that were predicted, in the file's order.
        knowledge_base: The snippets that retrieved ids refer to.
        labels: The records of DSTC9's labels.json, or None for any other data set.

    Returns:
        One prediction per turn, and the file's records if it is a DSTC9 submission, else None.

    Raises:
        InputError: If the file is malformed or does not match `turns`.
    """
    rows = _read_rows(path, len(turns))
    snippets_by_id = _index_by_id(knowledge_base)
    if rows and _is_submission_row(rows[0][1]):
        return _parse_submission(path, rows, len(turns), snippets_by_id, labels)
    if len(rows) != len(turns):
        raise _make_row_count_error(path, len(rows), len(turns), labels)
    for (location, row), turn in zip(rows, turns, strict=True):
        _validate_history(row, location, turn, turns)
    predictions = [
        _parse_prediction(row, location, turn, snippets_by_id)
        for (location, row), turn in zip(rows, turns, strict=True)
    ]
    return predictions, None


def _serialize_prediction(prediction: Prediction) -> dict[str, Any]:
    """The stored schema of a prediction, which `_parse_prediction` reads. None omits a key."""
    snippet, retrieved = prediction.snippet, prediction.retrieved
    return {
        "prediction": prediction.reply,
        "predicted_act": prediction.act,
        "predicted_grounding": prediction.grounding,
        "predicted_spans": prediction.spans,
        "unread_spans": prediction.unread_spans or None,
        "snippet": None if snippet is None else serialize_cited_snippet(snippet),
        "retrieved": None if retrieved is None else [entry.id for entry in retrieved],
        "outcome": prediction.outcome,
    }


def _parse_prediction(
    row: Any, location: str, turn: Turn, snippets_by_id: dict[str, Snippet]
) -> Prediction:
    if not isinstance(row, dict):
        return Prediction(check_type(row, str, location))
    reply = _parse_reply(row, location)
    retrieved = _parse_retrieved(row, location, turn, snippets_by_id)
    input_passage = retrieved[0].passage if retrieved else turn.passage
    grounding = _get_optional_list(row, "predicted_grounding", int, location)
    spans = _get_optional_list(row, "predicted_spans", str, location)
    if grounding is not None and spans is None and input_passage is not None:
        spans = _get_span_texts(grounding, input_passage, location)
    return Prediction(
        reply=reply,
        act=_get_optional_field(row, "predicted_act", str, location),
        grounding=grounding,
        spans=spans,
        unread_spans=_get_optional_field(row, "unread_spans", int, location) or 0,
        retrieved=retrieved,
        outcome=_parse_outcome(row),
    )


def _parse_outcome(row: dict[str, Any]) -> Outcome | None:
    """Another value is ignored, since other systems' files may use this key for anything."""
    return row["outcome"] if row.get("outcome") in get_args(Outcome) else None


def _parse_reply(row: dict[str, Any], location: str) -> str:
    if "response" in row and "prediction" not in row:
        raise InputError(
            f'{location} has "response" but no "prediction". "response" is the reference reply, '
            'which is not scored. Put the system\'s reply in "prediction".'
        )
    is_dialdoc_row = "utterance" in row and "prediction" not in row
    return get_field(row, "utterance" if is_dialdoc_row else "prediction", str, location)


def _parse_retrieved(
    row: dict[str, Any], location: str, turn: Turn, snippets_by_id: dict[str, Snippet]
) -> tuple[Snippet, ...] | None:
    if (snippet_ids := _get_optional_list(row, "retrieved", str, location)) is None:
        return None
    candidates = ChainMap(_index_by_id(turn.choices), snippets_by_id)
    for snippet_id in snippet_ids:
        if snippet_id not in candidates:
            raise InputError(
                f'{location}: "retrieved" contains the id "{snippet_id}", which is in neither the '
                "turn's choices nor the knowledge base."
            )
    return tuple(candidates[snippet_id] for snippet_id in snippet_ids)


def _get_span_texts(grounding: tuple[int, ...], passage: Passage, location: str) -> tuple[str, ...]:
    for number in grounding:
        if not 1 <= number <= len(passage.spans):
            raise InputError(
                f'{location}: "predicted_grounding" contains span {number}, '
                f"but the passage's spans are 1 to {len(passage.spans)}."
            )
    return tuple(passage.spans[number - 1] for number in grounding)


def _read_rows(path: Path, turn_count: int) -> _LocatedRows:
    text = read_text(path)
    if _is_text_file(path):
        return _split_text_rows(text, path, turn_count)
    # The content decides the format, because many tools write JSON Lines to a .json file.
    match text.lstrip()[:1]:
        case "[":
            return enumerate_with_locations(read_json(path), "entry", str(path))
        case "{" | "":
            return read_json_lines(path)
    raise InputError(
        f"{path} is neither a JSON list nor JSON Lines of objects. "
        "If it has one reply per line, use the extension .txt."
    )


def _is_text_file(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def _split_text_rows(text: str, path: Path, turn_count: int) -> _LocatedRows:
    lines = [line.strip() for line in text.removesuffix("\n").split("\n")] if text else []
    if not any(lines[turn_count:]):  # Editors append blank lines.
        del lines[turn_count:]
    if lines and all(line.startswith('{"') for line in lines):
        raise InputError(
            f"{path} contains JSON Lines, not one reply per line. Use the extension .jsonl."
        )
    return enumerate_with_locations(lines, "line", str(path))


def _make_row_count_error(
    path: Path, row_count: int, turn_count: int, labels: list[SubmissionRecord] | None
) -> InputError:
    hint = "Expected one per turn, in order, for the same split and data.limit."
    if labels is not None and row_count == len(labels):
        hint = "That is one for every log, but only knowledge-seeking turns are scored."
    elif _is_text_file(path):
        hint += " Each line is one reply, and a blank line is an empty reply."
    return InputError(
        f"{path} has {row_count} predictions, but the data has {turn_count} turns. {hint}"
    )


def _is_submission_row(row: Any) -> bool:
    # The type matters, because other tools store the reference reply under "target".
    return isinstance(row, dict) and isinstance(row.get("target"), bool) and "prediction" not in row


def _parse_submission(
    path: Path,
    rows: _LocatedRows,
    turn_count: int,
    snippets_by_id: Mapping[str, Snippet],
    labels: list[SubmissionRecord] | None,
) -> tuple[list[Prediction], list[SubmissionRecord]]:
    if labels is None:
        raise InputError(f"{path} is a DSTC9 challenge entry, but the data is not DSTC9.")
    if len(rows) != len(labels):
        raise InputError(
            f"{path} has {len(rows)} entries, but the split has {len(labels)} logs. "
            "A DSTC9 entry has one for every log, knowledge-seeking or not."
        )
    validate_target_count(turn_count, labels, f"{path} cannot be scored")
    records = [parse_submission_record(row, location) for location, row in rows]

    def get_snippet(snippet_id: str) -> Snippet:
        # As in the official scorer, an unknown id is a miss that still occupies its rank.
        return snippets_by_id.get(snippet_id, Snippet("", "", id=snippet_id))

    predictions = [
        Prediction(record.response, retrieved=tuple(map(get_snippet, record.knowledge)))
        for record, label in zip(records, labels, strict=True)
        if label.target
    ]
    return predictions, records


def _validate_history(row: Any, location: str, turn: Turn, turns: Sequence[Turn]) -> None:
    if not isinstance(row, dict) or row.get("history") is None:
        return
    history = _normalize_history(get_string_list_field(row, "history", location))
    if history == _normalize_history(turn.history):
        return
    cause = "No turn has this history, so the predictions are for other data or another split."
    for number, other_turn in enumerate(turns, 1):
        if _normalize_history(other_turn.history) == history:
            cause = f"It matches turn {number}, so the rows are in a different order."
            break
    raise InputError(
        f'{location}: "history" does not match its turn ({turn.source_location}). {cause}'
    )


def _normalize_history(history: Sequence[str]) -> list[list[str]]:
    """Removes the differences in whitespace and Unicode form that other tools introduce."""
    return [unicodedata.normalize("NFKC", text).split() for text in history]


def _get_optional_field[T](
    row: dict[str, Any], key: str, value_type: type[T], location: str
) -> T | None:
    return None if row.get(key) is None else get_field(row, key, value_type, location)


def _get_optional_list[T](
    row: dict[str, Any], key: str, item_type: type[T], location: str
) -> tuple[T, ...] | None:
    if row.get(key) is None:
        return None
    items = enumerate_with_locations(row[key], "entry", f'{location}: "{key}"')
    return tuple(check_type(item, item_type, item_location) for item_location, item in items)


def _index_by_id(snippets: Sequence[Snippet]) -> dict[str, Snippet]:
    return {snippet.id: snippet for snippet in snippets}

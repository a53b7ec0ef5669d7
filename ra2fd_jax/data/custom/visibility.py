"""Reads the fields that mark a message as a private note, or an FAQ entry as unpublished."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ra2fd_jax.data.custom.personal_details import redact_details
from ra2fd_jax.data.formats.keyed_rows import coerce_to_text
from ra2fd_jax.errors import InputError

PRIVATE_NOTE_CAUSE = "being a private note"
_DRAFT, _ARCHIVED, _INTERNAL = "being a draft", "being archived", "being internal"
_PUBLIC = ""

# For each flag, the value that excludes a row, and the cause.
_PRIVACY_FLAGS = {
    "public": (False, _INTERNAL),
    "private": (True, _INTERNAL),
    "private_note": (True, _INTERNAL),
    "internal": (True, _INTERNAL),
    "internal_note": (True, _INTERNAL),
    "internal_only": (True, _INTERNAL),
    "confidential": (True, _INTERNAL),
    "draft": (True, _DRAFT),
    "deleted": (True, _ARCHIVED),
}
_FLAGS = _PRIVACY_FLAGS | {
    "hidden": (True, _INTERNAL),
    "visible": (False, _INTERNAL),
    "published": (False, _DRAFT),
    "publish": (False, _DRAFT),
    "unpublished": (True, _DRAFT),
    "archived": (True, _ARCHIVED),
    "active": (False, _ARCHIVED),
    "enabled": (False, _ARCHIVED),
}
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1", "on", "x", "✓"], True)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "0", "off"], False)
_STATUS_WORDS = {
    _PUBLIC: "published, publish, public, live, active, online, approved, visible, enabled, final, "
    "current, stable, done, external, all, everyone, anyone, all users, customers",
    _DRAFT: "draft, drafts, unpublished, not published, pending, pending review, review, "
    "in review, needs review, in progress, wip, todo, scheduled, rejected",
    _ARCHIVED: "archived, archive, deleted, trash, retired, obsolete, outdated, deprecated, "
    "expired, inactive, disabled, offline",
    _INTERNAL: "internal, internal only, private, hidden, confidential, restricted, staff, "
    "staff only, agents, agents only, admins, employees",
}
_STATUSES = {word: cause for cause, words in _STATUS_WORDS.items() for word in words.split(", ")}
_STATUS_FIELDS = (
    *("status", "state", "visibility"),
    *(
        f"{subject}_{suffix}"
        for subject in ("article", "post", "publish", "publication", "workflow")
        for suffix in ("status", "state")
    ),
)
_DATE_FLAGS = ("published", "archived", "deleted")
# Any other audience, such as "admins", may be a group of customers.
_INTERNAL_AUDIENCES = ("internal", "internal only", "agents only", "staff only")
_DELIVERY_FIELDS = ("status", "state")  # Of a message. "pending" or "closed" is not private.
_TYPE_FIELDS = ("type", "part_type", "message_type")
# Intercom also has "note_and_reopen" and the like. A "voice_note" is not private.
_NOTE_TYPE = re.compile(r"note( and .*)?|(private|internal)( ?(note|comment|message))?|whisper")
_DATE = re.compile(r"\d{1,4}[./-]\d\d?[./-]\d|.{0,20}\b(?:19|20)\d\d\b|\d{10}")
_NULL = re.compile(r"null|\\n|0000-00-00.*")  # As databases export it.


def _list_spellings(flags: Mapping[str, Any]) -> dict[str, str]:
    """Maps field names such as "is_draft" and "deleted_at" to their flags."""
    spellings = {form.format(flag): flag for flag in flags for form in ("{}", "is_{}", "{}?")}
    return spellings | {f"{flag}_at": flag for flag in _DATE_FLAGS if flag in flags}


_FLAG_NAMES = _list_spellings(_FLAGS)
ENTRY_VISIBILITY_FIELDS = (*_FLAG_NAMES, *_STATUS_FIELDS, "audience")
_MESSAGE_MARKERS = (*_list_spellings(_PRIVACY_FLAGS), "visibility")
MESSAGE_VISIBILITY_FIELDS = (*_MESSAGE_MARKERS, *_TYPE_FIELDS, *_DELIVERY_FIELDS)


def is_private_note(fields: Mapping[str, Any], source_location: str) -> bool:
    """Returns whether a message or a row is hidden from the customer.

    `fields` is keyed by "role" and the names in `MESSAGE_VISIBILITY_FIELDS`. Raises InputError for
    an unrecognized flag value.
    """
    for name in fields:
        if name in _MESSAGE_MARKERS:
            value = _normalize_value(fields[name])
            if value and _parse_marker(name, value, source_location):
                return True
        elif name in (*_TYPE_FIELDS, "role") and _NOTE_TYPE.fullmatch(
            _normalize_value(fields[name])
        ):
            return True
    return any(
        _normalize_value(fields[name]) == "draft" for name in _DELIVERY_FIELDS if name in fields
    )


def find_exclusion_causes(
    rows: Sequence[tuple[str, Mapping[str, Any]]],
) -> tuple[list[str], list[str]]:
    """Returns each entry's exclusion cause, which is "" if it is public, and notes.

    `rows` are (source location, fields) pairs, and only `ENTRY_VISIBILITY_FIELDS` are read. Raises
    InputError for an unrecognized value, or a blank in a field that marks other entries as public.
    """
    causes, notes = [_PUBLIC] * len(rows), []
    present_names = {name for _, fields in rows for name in fields}
    for name in filter(present_names.__contains__, ENTRY_VISIBILITY_FIELDS):
        values = {i: _normalize_value(row[name]) for i, (_, row) in enumerate(rows) if name in row}
        if name == "state" and _STATUSES.keys().isdisjoint(values.values()):
            notes += [  # It may be a region.
                f'"state" holds no publication status such as "draft", so it excludes no entry '
                f"(the first: {rows[index][0]})."
                for index in [index for index, value in values.items() if value][:1]
            ]
            continue
        parsed = {i: _parse_marker(name, value, rows[i][0]) for i, value in values.items() if value}
        is_public_flag = name in _FLAG_NAMES and not _FLAGS[_FLAG_NAMES[name]][0]
        marks_public_rows = name in _STATUS_FIELDS or is_public_flag
        blank_index = next((index for index in values if index not in parsed), None)
        if marks_public_rows and blank_index is not None and _PUBLIC in parsed.values():
            raise InputError(
                f'{rows[blank_index][0]}: "{name}" is blank, while it marks other entries as '
                f"public. {_describe_fix(name)}"
            )
        for index, cause in parsed.items():
            causes[index] = causes[index] or cause
    return causes, notes


def _parse_marker(name: str, value: str, source_location: str) -> str:
    """Returns the cause of exclusion that a field's non-blank `value` states, or ""."""
    if name == "audience":
        return _INTERNAL if value in _INTERNAL_AUDIENCES else _PUBLIC
    if name in _FLAG_NAMES:
        excluding_value, cause = _FLAGS[_FLAG_NAMES[name]]
        is_date = _FLAG_NAMES[name] in _DATE_FLAGS and _DATE.match(value)
        if (flag := True if is_date else _BOOLEANS.get(value)) is not None:
            return cause if flag == excluding_value else _PUBLIC
    if value in _STATUSES:
        return _STATUSES[value]
    if name in ("internal_note", "private_note") and " " in value:
        return _PUBLIC  # The field holds the text of a note, which is never read.
    raise InputError(
        f'{source_location}: "{name}" is "{redact_details(value)[:40]}", which does not say '
        f"whether this is public. {_describe_fix(name)}"
    )


def _describe_fix(name: str) -> str:
    values = "true or false" if name in _FLAG_NAMES else "public, draft, archived or internal"
    return f"Set it to {values}, or rename the field if it has another meaning."


def _normalize_value(value: Any) -> str:
    """An object or a list is metadata, and counts as blank."""
    text = "" if isinstance(value, dict | list | bytes) else coerce_to_text(value, "", "")
    if _NULL.fullmatch(text.casefold()):
        return ""
    return " ".join(re.sub(r"(?<=[a-z])[_-](?=[a-z])", " ", text.casefold()).split())

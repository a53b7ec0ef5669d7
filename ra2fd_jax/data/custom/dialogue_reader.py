"""Parses a user's dialogue rows, as single turns or message lists, with their knowledge labels."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ra2fd_jax.data.citations import CitationIndex, get_snippet_by_id, resolve_citations
from ra2fd_jax.data.custom.dialogue_sources import read_dialogue_rows
from ra2fd_jax.data.custom.dialogue_splits import Thread
from ra2fd_jax.data.custom.personal_details import redact_details
from ra2fd_jax.data.custom.public_entries import CITES_EXCLUDED_CAUSE, PublicKnowledge
from ra2fd_jax.data.custom.visibility import (
    MESSAGE_VISIBILITY_FIELDS,
    PRIVATE_NOTE_CAUSE,
    is_private_note,
)
from ra2fd_jax.data.formats.html_comments import remove_comments
from ra2fd_jax.data.formats.keyed_rows import FieldMapper, coerce_to_text, quote_names
from ra2fd_jax.data.histories import Utterance, build_alternating_history
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.data.skipped_records import SkippedRecord, summarize_skipped_records
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import check_type, enumerate_with_locations

# Untruncated histories would take memory quadratic in the length of a chat.
MAX_HISTORY_UTTERANCES = 64
_RENAMABLE_FIELDS = (
    *("history", "response", "messages", "role", "content", "dialogue_id"),
    *("knowledge", "knowledge_id"),
)
_DIALOGUE_ID_FIELDS = (
    *("dialogue_id", "dialog_id", "conversation_id"),
    *("chat_id", "thread_id", "session_id"),
)
_USER_ROLES = ("user", "customer", "human", "client", "visitor")
_AGENT_ROLES = ("assistant", "agent", "bot", "gpt", "ai", "model", "chatbot", "operator", "support")
_IGNORED_ROLES = ("system", "developer", "tool", "function")
_NO_USER_TEXT_CAUSE = "having no preceding user text"


class _KnowledgeLabel(NamedTuple):
    knowledge: str
    snippet: Snippet | None  # The entry that "knowledge_id" refers to.


_NO_LABEL = _KnowledgeLabel("", None)


class _Message(NamedTuple):
    from_user: bool
    text: str
    label: _KnowledgeLabel
    source_location: str


class _ExcludedEntryError(Exception):
    """A label cites an unpublished entry, so its row may repeat that entry's text."""


class DialogueReader:
    """Converts dialogue rows to threads, and counts what it skips.

    Args:
        knowledge: The entries that knowledge labels refer to.
        knowledge_name: Identifies the knowledge base in error messages.
        columns: The value of `data.columns`, such as "history=context,response=reply".
        is_legacy: Whether to read as `data.reader_version=1`, which keeps private content.
    """

    def __init__(
        self,
        knowledge: PublicKnowledge,
        knowledge_name: str,
        columns: str = "",
        is_legacy: bool = False,
    ) -> None:
        self._knowledge = knowledge
        self._knowledge_name = knowledge_name
        self._is_legacy = is_legacy
        self._source_keys = _parse_column_mapping(columns)
        markers = () if is_legacy else MESSAGE_VISIBILITY_FIELDS
        names = _RENAMABLE_FIELDS + _DIALOGUE_ID_FIELDS + markers
        self._mapper = FieldMapper(names, self._source_keys)
        self._snippets_by_id = {snippet.id: snippet for snippet in knowledge.snippets}
        self._citation_index = CitationIndex(knowledge.snippets)
        self._skipped: dict[str, list[SkippedRecord]] = collections.defaultdict(list)
        self._warning_locations: dict[str, list[str]] = collections.defaultdict(list)

    def read_threads(self, source: str) -> Iterator[Thread]:
        """Yields a thread per row of `source` that has a turn. See `read_dialogue_rows`.

        Raises InputError for a malformed row, or if no row has a key that `columns` names.
        """
        rows = read_dialogue_rows(source, self._mapper, decode_json=not self._is_legacy)
        for location, row in rows:
            try:
                if thread := self._parse_row(row, location):
                    yield thread
            except _ExcludedEntryError:
                self._record_skip("rows", CITES_EXCLUDED_CAUSE, location)
        for name, source_key in self._source_keys.items():
            if not self._mapper.has_matched(name):
                raise InputError(
                    f'{source} has no "{source_key}", which data.columns names. '
                    f"It has {redact_details(self._mapper.format_source_keys()) or 'no rows'}."
                )

    def make_notes(self) -> list[str]:
        """Summarizes the skipped records and the warnings of all rows read so far."""
        notes = [
            note
            for record_type, skipped in self._skipped.items()
            for note in summarize_skipped_records(record_type, skipped)
        ]
        return notes + [
            f"{len(locations)} of the turns {warning} (the first: {locations[0]})."
            for warning, locations in self._warning_locations.items()
        ]

    def _record_skip(self, record_type: str, cause: str, location: str) -> None:
        self._skipped[record_type].append(SkippedRecord(cause, location))

    def _parse_row(self, row: Any, location: str) -> Thread | None:
        is_message_list = type(row) is list
        fields = (
            {"messages": row} if is_message_list else self._mapper.extract_fields(row, location)
        )
        if not self._is_legacy and is_private_note(fields, location):
            self._record_skip("rows", PRIVATE_NOTE_CAUSE, location)
            return None
        id_fields = (name for name in _DIALOGUE_ID_FIELDS if name in fields)
        ids = (coerce_to_text(fields[name], name, location) for name in id_fields)
        dialogue_id = next(filter(None, ids), "")
        if fields.get("messages") is not None and "history" not in self._source_keys:
            utterances, turns = self._parse_chat(fields, location)
            dialogue_id = dialogue_id or location
        elif "history" in fields and "response" in fields:
            utterances, turns = self._parse_single_turn(fields, location)
        elif "messages" in fields or not row:
            self._record_skip("rows", "having no dialogue", location)
            return None
        else:
            raise InputError(
                f'{location} has neither "messages" nor "history" and "response". It has '
                f"{redact_details(quote_names(list(row)[:20]))}. To map other keys, set for "
                "example data.columns=history=context,response=reply or "
                "data.columns=messages=conversations,role=from,content=value."
            )
        return Thread(utterances, turns, dialogue_id) if turns else None

    def _parse_single_turn(
        self, fields: dict[str, Any], location: str
    ) -> tuple[list[str], dict[int, Turn]]:
        entries = fields["history"] if type(fields["history"]) is list else [fields["history"]]
        history: Sequence[str] = [coerce_to_text(entry, "history", location) for entry in entries]
        if "" in history:
            from_user = [offset % 2 == 0 for offset in reversed(range(len(history)))]
            history = build_alternating_history(map(Utterance, from_user, history))
        response = coerce_to_text(fields["response"], "response", location)
        if not (history and response):
            cause = "a blank reply" if history else _NO_USER_TEXT_CAUSE
            self._record_skip("turns", cause, location)
            return [], {}
        turn = self._make_turn(history, response, self._parse_label(fields, location), location)
        return [*history, response], {len(history): turn}

    def _parse_chat(
        self, fields: dict[str, Any], location: str
    ) -> tuple[list[str], dict[int, Turn]]:
        """Joins consecutive messages of one speaker, and makes a turn of each agent reply."""
        rows = check_type(_transpose_messages(fields["messages"]), list, f'{location}: "messages"')
        located_rows = enumerate_with_locations(rows, "message", location)
        messages = filter(None, itertools.starmap(self._parse_message, located_rows))
        chat_label = self._parse_label(fields, location)
        utterances: list[str] = []
        turns = {}
        last_from_user = None
        for from_user, grouper in itertools.groupby(messages, lambda message: message.from_user):
            group = list(grouper)
            if not (text := " ".join(message.text for message in group if message.text)):
                continue
            group_location = group[0].source_location
            if from_user == last_from_user:  # The agent again, after a user message without text.
                self._record_skip("turns", _NO_USER_TEXT_CAUSE, group_location)
                utterances[-1] += f" {text}"
                continue
            if last_from_user:
                label = self._select_first_label(group) or chat_label
                turns[len(utterances)] = self._make_turn(utterances, text, label, group_location)
            utterances.append(text)
            last_from_user = from_user
        if not turns:
            self._record_skip("chats", "having no reply to a user", location)
        return utterances, turns

    def _parse_message(self, location: str, row: Any) -> _Message | None:
        fields = self._mapper.extract_fields(row, location)
        if is_private_note(fields, location):
            self._record_skip("messages", PRIVATE_NOTE_CAUSE, location)
            return None
        raw_role = coerce_to_text(fields.get("role"), "role", location)
        role = raw_role.casefold()
        if role in _IGNORED_ROLES or _is_tool_result(fields.get("content")):
            self._record_skip("messages", "having a system or tool role", location)
            return None
        if not role:
            raise InputError(
                f'{location}: "role" is missing. To map other keys, set for example '
                "data.columns=role=from,content=value."
            )
        if role not in _USER_ROLES + _AGENT_ROLES:
            raise InputError(
                f'{location}: "role" is "{redact_details(raw_role)}". It must be one of: '
                f"{', '.join(_USER_ROLES + _AGENT_ROLES + _IGNORED_ROLES)}."
            )
        is_tool_call = role in _AGENT_ROLES and ("tool_calls" in row or "function_call" in row)
        if "content" not in fields and not is_tool_call:
            raise InputError(
                f'{location}: "content" is missing. To map another key, set for example '
                "data.columns=content=text."
            )
        if not (text := self._parse_content(fields.get("content"), location)):
            self._record_skip("messages", "having no text", location)
        if role in _USER_ROLES:  # Even without text, it separates two replies of the agent.
            return _Message(True, text, _NO_LABEL, location)
        if not text:
            return None
        return _Message(False, text, self._parse_label(fields, location), location)

    def _parse_content(self, content: Any, location: str) -> str:
        if type(content) is not list:
            return coerce_to_text(content, "content", location)
        texts = []
        for part_location, part in enumerate_with_locations(content, "part", location):
            text = part.get("text") if type(part) is dict else part
            if text is None:
                self._record_skip("parts of messages", "not being text", part_location)
            texts.append(coerce_to_text(text, "text", part_location))
        return " ".join(filter(None, texts))

    def _parse_label(self, fields: dict[str, Any], location: str) -> _KnowledgeLabel:
        knowledge = coerce_to_text(fields.get("knowledge"), "knowledge", location)
        entry_id = coerce_to_text(fields.get("knowledge_id"), "knowledge_id", location)
        if entry_id not in self._snippets_by_id and entry_id not in self._knowledge.excluded_ids:
            entry_id = entry_id.removesuffix(".0")  # pandas writes 7 as 7.0 in a nullable column.
        if not self._is_legacy:
            knowledge = remove_comments(knowledge, location)[0].strip()
        if self._knowledge.is_excluded(entry_id, knowledge):
            raise _ExcludedEntryError
        snippet = get_snippet_by_id(entry_id, location, self._snippets_by_id, self._knowledge_name)
        return _KnowledgeLabel(knowledge or (snippet.answer if snippet else ""), snippet)

    def _select_first_label(self, messages: list[_Message]) -> _KnowledgeLabel | None:
        labelled = [message for message in messages if message.label != _NO_LABEL]
        for message in labelled[1:]:
            if message.label != labelled[0].label:
                self._record_skip(
                    "labels", "differing from a reply's first label", message.source_location
                )
        return labelled[0].label if labelled else None

    def _make_turn(
        self, history: Sequence[str], response: str, label: _KnowledgeLabel, location: str
    ) -> Turn:
        if len(history) > MAX_HISTORY_UTTERANCES:
            warning = f"keep only their last {MAX_HISTORY_UTTERANCES} utterances"
            self._warning_locations[warning].append(location)
        turn = Turn(tuple(history[-MAX_HISTORY_UTTERANCES:]), label.knowledge, response, location)
        if label.knowledge:
            turn = resolve_citations(turn, label.snippet, self._citation_index)
            if not turn.cited:
                warning = "have knowledge that matches no snippet's answer"
                self._warning_locations[warning].append(location)
        return turn


def _transpose_messages(messages: Any) -> Any:
    """Converts an object of lists, as `datasets` may store messages, to a list of objects."""
    columns = list(messages.values()) if type(messages) is dict else []
    if not columns or any(type(c) is not list or len(c) != len(columns[0]) for c in columns):
        return messages
    return [dict(zip(messages, values, strict=True)) for values in zip(*columns, strict=True)]


def _is_tool_result(content: Any) -> bool:
    """Anthropic's API logs tool results under the user role."""
    parts = content if type(content) is list else []
    return bool(parts) and all(type(p) is dict and p.get("type") == "tool_result" for p in parts)


def _parse_column_mapping(columns: str) -> dict[str, str]:
    """Parses `data.columns` into a mapping from field name to the user's key."""
    source_keys: dict[str, str] = {}
    for pair in filter(str.strip, columns.split(",")):
        name, _, source_key = (part.strip() for part in pair.partition("="))
        name = name.casefold()
        if not source_key:
            cause = 'which is not a field=key pair such as "history=context"'
        elif name not in _RENAMABLE_FIELDS:
            cause = f'but "{name}" is not one of the fields: {", ".join(_RENAMABLE_FIELDS)}'
        elif name in source_keys:
            cause = f'but "{name}" is already mapped to "{source_keys[name]}"'
        else:
            source_keys[name] = source_key
            continue
        raise InputError(f'data.columns has "{pair.strip()}", {cause}.')
    return source_keys

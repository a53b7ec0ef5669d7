"""The JSON schema of turns, snippets and passages.

Each stored key is spelled out here, so renaming a field of a record does not change a file.
"""

import dataclasses
import re
from typing import Any

from ra2fd_jax.data.records import Passage, Snippet, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import (
    check_type,
    enumerate_with_locations,
    get_field,
    get_string_list_field,
    get_text_field,
)

# Whitespace after ".", "!" or "?" and an optional closing quote, unless a lowercase letter follows
# or the period belongs to the number of a list item.
_SENTENCE_BREAK = re.compile(
    r"""(?<!^\d\.)(?<!^\d\d\.)(?:(?<=[.!?])|(?<=[.!?]["')”]))\s+(?![\sa-z])"""
)


def parse_turn(
    row: dict[str, Any], source_location: str, required_fields: tuple[str, ...] = ()
) -> Turn:
    """Converts a JSON object to a Turn. Raises InputError if a field is missing or invalid.

    Args:
        row: The object. "history" is always required.
        source_location: Identifies the row in error messages.
        required_fields: "knowledge" and "response" make those fields required and non-blank.
            With "passage", a passage is read, or else built from the sentences of "knowledge".
            With "grounding" as well, the row must have both, and "knowledge" defaults to the
            text of the grounding spans.
    """
    history = get_string_list_field(row, "history", source_location)
    if not history or not history[-1]:
        raise InputError(f'{source_location}: "history" must end with a non-blank user utterance.')
    requires_knowledge = "knowledge" in required_fields and "grounding" not in required_fields
    requires_response = "response" in required_fields
    turn = Turn(
        history=history,
        knowledge=get_text_field(row, "knowledge", source_location, required=requires_knowledge),
        response=get_text_field(row, "response", source_location, required=requires_response),
        source_location=source_location,
        choices=_parse_choices(row, source_location),
    )
    if "passage" not in required_fields:
        return turn
    if "grounding" in required_fields:
        return _add_grounding(turn, row)
    passage = _parse_optional_passage(row, source_location, turn.knowledge)
    if passage is None:
        raise InputError(
            f'{source_location}: "passage" is missing, and there is no "knowledge" text to build '
            "one from."
        )
    return dataclasses.replace(turn, passage=passage)


def serialize_turn(turn: Turn) -> dict[str, Any]:
    """Returns the JSON object that `parse_turn` reads. Choices and citations are omitted."""
    row: dict[str, Any] = {
        "history": list(turn.history),
        "knowledge": turn.knowledge,
        "response": turn.response,
    }
    if turn.passage is not None:
        row["passage"] = serialize_passage(turn.passage)
        row["grounding"] = list(turn.grounding)
        if turn.act:
            row["act"] = turn.act
    return row


def parse_snippets(
    rows: list[tuple[str, Any]], *, require_questions: bool = False
) -> list[Snippet]:
    """Converts (source location, JSON object) pairs to snippets. Ids default to row numbers.

    With `require_questions`, a row without a passage must have a question. Raises InputError for
    an invalid row or a duplicate id.
    """
    snippets_by_id: dict[str, Snippet] = {}
    for row_number, (source_location, row) in enumerate(rows, 1):
        snippet = _parse_snippet(row, source_location, str(row_number), require_questions)
        if duplicate := snippets_by_id.get(snippet.id):
            raise InputError(
                f'{source_location}: the id "{snippet.id}" is also that of '
                f'{duplicate.source_location}. Give each entry a unique "id". The default is the '
                "entry's number."
            )
        snippets_by_id[snippet.id] = snippet
    return list(snippets_by_id.values())


def serialize_snippet(snippet: Snippet) -> dict[str, Any]:
    """Returns the JSON object that `parse_snippets` reads, without the empty fields."""
    row = {
        "id": snippet.id,
        "domain": snippet.domain,
        "entity": snippet.entity,
        "document": snippet.document,
        "question": snippet.question,
        "answer": snippet.answer,
        "passage": snippet.passage and serialize_passage(snippet.passage),
        "paraphrases": list(snippet.paraphrases),
        "url": snippet.url,
    }
    return {key: value for key, value in row.items() if value}


def parse_paraphrases(row: dict[str, Any], source_location: str) -> tuple[str, ...]:
    """Returns the non-blank strings of the optional list `row["paraphrases"]`."""
    if row.get("paraphrases") is None:
        return ()
    return tuple(filter(None, get_string_list_field(row, "paraphrases", source_location)))


def omit_annotations(row: dict[str, Any]) -> dict[str, Any]:
    """Returns `row` without "paraphrases" and "url", for a reader that ignores them."""
    return {key: value for key, value in row.items() if key not in ("paraphrases", "url")}


def serialize_passage(passage: Passage) -> dict[str, Any]:
    """Returns the value of a turn's or a snippet's "passage" key."""
    return {"title": passage.title, "spans": list(passage.spans)}


def get_id_field(row: dict[str, Any], name: str, source_location: str) -> str:
    """Returns the string or integer `row[name]` as a string, or "" if it is absent or null."""
    value = row.get(name)
    if value is not None and type(value) not in (str, int):
        raise InputError(
            f'{source_location}: "{name}" must be a string or an integer, not {value!r}.'
        )
    return "" if value is None else str(value).strip()


def split_into_passage(text: str) -> Passage:
    """Returns an untitled passage with one span per sentence or line of `text`."""
    lines = filter(None, map(str.strip, text.splitlines()))
    return Passage("", tuple(span for line in lines for span in _SENTENCE_BREAK.split(line)))


def _parse_snippet(
    row: dict[str, Any], source_location: str, default_id: str, require_question: bool
) -> Snippet:
    passage = _parse_optional_passage(row, source_location)
    question = get_text_field(
        row, "question", source_location, required=require_question and not passage
    )
    answer = get_text_field(row, "answer", source_location, required=not passage)
    if passage:
        question, answer = question or passage.title, answer or " ".join(passage.spans)
    entity = get_text_field(row, "entity", source_location, required=False)
    return Snippet(
        question=question,
        answer=answer,
        entity=entity,
        domain=get_text_field(row, "domain", source_location, required=False),
        source_location=source_location,
        id=get_id_field(row, "id", source_location) or default_id,
        document=get_id_field(row, "document", source_location) or entity,
        passage=passage,
        paraphrases=parse_paraphrases(row, source_location),
        url=get_text_field(row, "url", source_location, required=False),
    )


def _parse_choices(row: dict[str, Any], source_location: str) -> tuple[Snippet, ...]:
    if row.get("choices") is None:
        return ()
    choices = get_field(row, "choices", list, source_location)
    choice_rows = []
    for location, choice in enumerate_with_locations(choices, "choice", source_location):
        if not isinstance(choice, str | dict):
            raise InputError(f'{location} must be a string, or an object with an "answer".')
        fields = {"answer": choice} if isinstance(choice, str) else omit_annotations(choice)
        choice_rows.append((location, fields))
    return tuple(parse_snippets(choice_rows))


def _add_grounding(turn: Turn, row: dict[str, Any]) -> Turn:
    if row.get("passage") is None:
        raise InputError(
            f'{turn.source_location}: "passage" is missing. To train on turns without passages, '
            "set sar.target=off."
        )
    passage = _parse_passage(row["passage"], turn.source_location)
    grounding = _parse_grounding(row, turn.source_location, len(passage.spans))
    return dataclasses.replace(
        turn,
        knowledge=turn.knowledge or " ".join(passage.spans[number - 1] for number in grounding),
        passage=passage,
        grounding=grounding,
        act=get_text_field(row, "act", turn.source_location, required=False),
    )


def _parse_optional_passage(
    row: dict[str, Any], source_location: str, default_text: str = ""
) -> Passage | None:
    """Also accepts a string. Returns None if it and `default_text` are absent or blank."""
    if not isinstance(value := row.get("passage"), str | None):
        return _parse_passage(value, source_location)
    passage = split_into_passage(value or default_text)
    return passage if passage.spans else None


def _parse_passage(value: Any, source_location: str) -> Passage:
    location = f'{source_location}: "passage"'
    if not isinstance(value, dict | list):
        raise InputError(
            f'{location} must be a list of spans, or an object with "spans" and "title".'
        )
    fields = {"spans": value} if isinstance(value, list) else value
    spans = get_string_list_field(fields, "spans", location)
    if not spans:
        raise InputError(f"{location} has no spans.")
    if "" in spans:
        # Dropping it would shift the numbers of the later spans.
        raise InputError(f"{location}: span {spans.index('') + 1} is blank.")
    return Passage(get_text_field(fields, "title", location, required=False), spans)


def _parse_grounding(row: dict[str, Any], source_location: str, span_count: int) -> tuple[int, ...]:
    location = f'{source_location}: "grounding"'
    span_numbers = get_field(row, "grounding", list, source_location)
    if not span_numbers:
        raise InputError(f"{location} is empty. List the numbers of the spans that the reply uses.")
    for entry_location, number in enumerate_with_locations(span_numbers, "entry", location):
        if not 1 <= check_type(number, int, entry_location) <= span_count:
            raise InputError(
                f"{location} names span {number}, but the passage's spans are 1 to {span_count}."
            )
    return tuple(sorted(set(span_numbers)))

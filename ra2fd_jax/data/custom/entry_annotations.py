"""Reads an FAQ row's annotations: its further questions and its source URL."""

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ra2fd_jax.data.formats.html_comments import remove_comments
from ra2fd_jax.data.formats.keyed_rows import coerce_to_text, compact_name, quote_names
from ra2fd_jax.data.skipped_records import SkippedRecord, summarize_skipped_records
from ra2fd_jax.errors import InputError

# These match the result of `compact_name`. "Related questions" are those of other entries, and a
# single "variant" is usually that of a product.
_PARAPHRASE_KEY = re.compile(
    r"(question\d+|questions|variants|variations|(variant|variation)\d+"
    r"|question(variant|variation)s?"
    r"|(question)?(paraphrase|rephrasing|rewording|phrasing|utterance)s?"
    r"|(alt|alternate|alternative|additional|example|extra|further|more|other|sample|similar"
    r"|training)(question|phrase|phrasing|utterance|wording)s?)\d*"
)
_NUMBERED_ANSWER_KEY = re.compile(r"answer(\d+)")
# By priority: a help desk's export has the page in "html_url" and its API address in "url".
_URL_KEYS = ("htmlurl", "url", "link", "sourceurl", "sourcelink", "permalink")
_URL = re.compile(r"https?://\S.*|\S*[./]\S+|mailto:\S+", re.IGNORECASE)
_BULLET = re.compile(r"^[-*\u2022] +")


class Annotations(NamedTuple):
    paraphrases: tuple[str, ...] = ()
    url: str = ""

    def merge(self, other: "Annotations") -> "Annotations":
        """Returns the paraphrases of both, and the first URL."""
        paraphrases = tuple(dict.fromkeys(self.paraphrases + other.paraphrases))
        return Annotations(paraphrases, self.url or other.url)

    def to_row(self) -> dict[str, Any]:
        """Returns the fields that `parse_snippets` reads."""
        return {"paraphrases": list(self.paraphrases), "url": self.url}


class AnnotationReader:
    """Reads the annotations of one file's rows, and records the values that it skips."""

    def __init__(self) -> None:
        self._paraphrase_keys: dict[str, None] = {}
        self._skipped: list[SkippedRecord] = []

    def read_row(
        self, row: Mapping[str, Any], question: Any, source_location: str
    ) -> tuple[Any, Annotations]:
        """Returns the main question and the annotations of `row`, whose question is `question`.

        If `question` is blank or a list, the row's first question becomes the main one.

        Raises:
            InputError: If a numbered question has an answer with the same number.
        """
        _validate_numbered_keys(row, source_location)
        paraphrases = []
        if isinstance(_decode_list(question), list):
            paraphrases, question = self._split_questions(question, source_location), ""
        for key in filter(_is_paraphrase_key, row):
            if questions := self._split_questions(row[key], source_location):
                self._paraphrase_keys[key] = None
                paraphrases += questions
        if paraphrases and not coerce_to_text(question, "question", source_location):
            question = paraphrases[0]
        distinct = tuple(text for text in dict.fromkeys(paraphrases) if text != question)
        return question, Annotations(distinct, self._read_url(row, source_location))

    def make_notes(self) -> list[str]:
        """Names the keys that held paraphrases, and counts the skipped values."""
        notes = summarize_skipped_records("knowledge's values", self._skipped)
        if self._paraphrase_keys:
            names = quote_names(list(self._paraphrase_keys)[:20])
            notes.insert(0, f"Further questions of an entry are read from {names}.")
        return notes

    def _split_questions(self, value: Any, source_location: str) -> list[str]:
        """`value` is a list, a JSON list in a string, or a string with one question per line."""
        items = _decode_list(value)
        if isinstance(items, str):
            text, comments = remove_comments(items, source_location)
            self._skipped += comments
            lines = (_BULLET.sub("", line.strip()) for line in text.splitlines())
            return [line for line in lines if line]
        questions = []
        for item in items if isinstance(items, list) else [items]:
            if isinstance(item, str):
                text, comments = remove_comments(item, source_location)
                self._skipped += comments
                questions.append(text.strip())
            elif not _is_null(item):
                self._skipped.append(SkippedRecord("not being a question's text", source_location))
        return [question for question in questions if question]

    def _read_url(self, row: Mapping[str, Any], source_location: str) -> str:
        values = {compact_name(key): value for key, value in select_url_fields(row).items()}
        for value in map(values.get, _URL_KEYS):
            text = value.strip() if isinstance(value, str) else None
            if text and _URL.fullmatch(text):
                return text
            if text != "" and not _is_null(value):  # Such as the label of a cell's hyperlink.
                self._skipped.append(SkippedRecord("not being a URL", source_location))
        return ""


def is_annotation_key(key: str) -> bool:
    """Returns whether `AnnotationReader` needs the column or key `key`."""
    name = compact_name(key)
    return _is_paraphrase_key(key) or name in _URL_KEYS or bool(_NUMBERED_ANSWER_KEY.match(name))


def select_url_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the items of `row` that may hold its source URL."""
    return {key: value for key, value in row.items() if compact_name(key) in _URL_KEYS}


@functools.lru_cache(1024)
def _is_paraphrase_key(key: str) -> bool:
    return bool(_PARAPHRASE_KEY.fullmatch(compact_name(key)))


def _validate_numbered_keys(keys: Iterable[str], source_location: str) -> None:
    key_by_name = {compact_name(key): key for key in keys}
    for name, key in key_by_name.items():
        match = _NUMBERED_ANSWER_KEY.fullmatch(name)
        if match and (question_key := key_by_name.get(f"question{match[1]}")):
            raise InputError(
                f'{source_location}: "{question_key}" would be read as a paraphrase of the first '
                f'question, but there is also "{key}". Put each question and answer in a row.'
            )


def _decode_list(value: Any) -> Any:
    """Returns the list if `value` is a JSON list of strings in a string, and otherwise `value`."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            items = json.loads(value)
            if all(isinstance(item, str) for item in items):
                return items
    return value


def _is_null(value: Any) -> bool:
    return value is None or value != value  # NaN differs from itself.

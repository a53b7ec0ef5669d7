"""Four public FAQs with people's queries, some of which no entry answers."""

import collections
import csv
import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

NO_ENTRY = -1
HALVES = ("development", "test")
_FEW_SHOT_QUESTION_COUNT = 5
_OMITTED_ENTRY_INTERVAL = 4  # Every fourth entry is omitted, which makes its queries near misses.


class Query(NamedTuple):
    text: str
    entry_index: int  # NO_ENTRY if it must be declined.


class FaqSet(NamedTuple):
    questions: list[list[str]]  # By entry.
    answers: list[str]
    queries: list[Query]

    def list_labelled_questions(self) -> tuple[list[str], list[int]]:
        """Returns all questions, and the entry index of each."""
        entry_indices = [index for index, texts in enumerate(self.questions) for _ in texts]
        return [text for texts in self.questions for text in texts], entry_indices

    def select_half(self, half: str) -> list[Query]:
        """Returns the queries of one of `HALVES`, which depends only on a query's text."""
        remainder = HALVES.index(half)
        return [query for query in self.queries if zlib.crc32(query.text.encode()) % 2 == remainder]


def load_stackfaq(directory: Path) -> FaqSet:
    rows = _read_columns(directory / "faq.csv", "question", "id", "answer")
    rows = [row for row in rows if int(row[1]) % _OMITTED_ENTRY_INTERVAL]
    faq_set = _build_set(
        {entry_id: [question] for question, entry_id, _ in rows},
        _read_columns(directory / "queries.csv", "query", "id"),
    )
    return faq_set._replace(answers=[answer for _, _, answer in rows])


def load_sofmattress(directory: Path) -> FaqSet:
    train, test = (
        _read_columns(directory / name, "sentence", "label") for name in ("train.csv", "test.csv")
    )
    return _build_set(_group_by_label(train), test)


def load_banking77(directory: Path) -> FaqSet:
    train, test = (
        _read_columns(directory / name, "text", "category") for name in ("train.csv", "test.csv")
    )
    questions = _group_by_label(train, _FEW_SHOT_QUESTION_COUNT)
    labels = [label for n, label in enumerate(sorted(questions), 1) if n % _OMITTED_ENTRY_INTERVAL]
    return _build_set({label: questions[label] for label in labels}, test)


def load_clinc150(directory: Path) -> FaqSet:
    splits = json.loads((directory / "data_small.json").read_text(encoding="utf-8"))
    questions = _group_by_label(splits["train"], _FEW_SHOT_QUESTION_COUNT)
    return _build_set(questions, splits["test"] + splits["oos_test"])


# By the name of the set's directory.
LOADERS = {
    "stackfaq": load_stackfaq,
    "sofmattress": load_sofmattress,
    "banking77": load_banking77,
    "clinc150": load_clinc150,
}


def _read_columns(path: Path, *columns: str) -> list[tuple[str, ...]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def _group_by_label(
    rows: Iterable[tuple[str, ...]], max_count: int | None = None
) -> dict[str, list[str]]:
    questions = collections.defaultdict(list)
    for text, label in rows:
        questions[label].append(text)
    return {label: texts[:max_count] for label, texts in questions.items()}


def _build_set(questions: dict[str, list[str]], queries: Iterable[tuple[str, ...]]) -> FaqSet:
    """The answers are neutral, so that they reveal nothing about their entries."""
    indices = {label: index for index, label in enumerate(questions)}
    return FaqSet(
        list(questions.values()),
        [f"Please see help article {index + 1}." for index in indices.values()],
        [Query(text, indices.get(label, NO_ENTRY)) for text, label in queries],
    )

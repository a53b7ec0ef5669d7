"""A knowledge base entry with its paraphrased questions, and the JSON Lines file of these."""

import dataclasses
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from ra2fd_jax.data.entities import normalize_words
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.data.serialization import get_id_field, parse_paraphrases, serialize_snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.selection.entity_slots import ENTITY_SLOT, neutralize_slot
from ra2fd_jax.storage.json_files import (
    check_type,
    get_string_list_field,
    get_text_field,
    read_json_lines,
)

# The stored values of `QuestionSet.kind`. The reply to every kind but ENTRY is the refusal.
ENTRY = "entry"  # Questions that the entry answers.
REMOVED = "removed"  # Questions about an entry that an update removed.
OTHER_TOPIC = "other_topic"  # Questions that only other entities' entries answer.
NO_TOPIC = "no_topic"  # Questions that no entry answers.
NEAR_MISS = "near_miss"  # Questions with an antonym that none of the entity's entries covers.
KINDS = ENTRY, REMOVED, OTHER_TOPIC, NO_TOPIC, NEAR_MISS

Split = Literal["train", "validation", "test"]

_SLOT_PATTERN = re.compile(re.escape(ENTITY_SLOT), re.IGNORECASE)
_HASH_BUCKET_COUNT = 10
_VALIDATION_BUCKET, _TEST_BUCKET = 1, 2  # The other buckets are for training.


@dataclasses.dataclass(frozen=True, slots=True)
class QuestionSet:
    """The questions about one snippet, by split. They may contain `ENTITY_SLOT`.

    Attributes:
        kind: One of `KINDS`.
        snippet: The entry, without its passage.
        train_questions: The only questions that are trained on.
        validation_questions: Held out for the evaluation after each training round.
        test_questions: Held out for the test split of an FAQ without dialogues.
        replies: One per training question, once replies are assigned.
        excluded_entities: The entities ("" for none) that have a separate entry on this topic.
    """

    kind: str
    snippet: Snippet
    train_questions: tuple[str, ...]
    validation_questions: tuple[str, ...] = ()
    test_questions: tuple[str, ...] = ()
    replies: tuple[str, ...] = ()
    excluded_entities: tuple[str, ...] = ()

    @classmethod
    def split_by_hash(
        cls, kind: str, snippet: Snippet, train_questions: Sequence[str], paraphrases: Iterable[str]
    ) -> "QuestionSet":
        """Deduplicates `paraphrases` and splits them 80/10/10, adding to `train_questions`.

        The split depends only on a question's text, so that it is the same in every question set.
        """
        train, validation, test = list(train_questions), list[str](), list[str]()
        held_out_buckets = {_VALIDATION_BUCKET: validation, _TEST_BUCKET: test}
        seen_keys = set(map(_make_deduplication_key, train_questions))
        for question in paraphrases:
            if (key := _make_deduplication_key(question)) not in seen_keys:
                seen_keys.add(key)
                bucket = zlib.crc32(key.encode()) % _HASH_BUCKET_COUNT
                held_out_buckets.get(bucket, train).append(question)
        return cls(kind, snippet, tuple(train), tuple(validation), tuple(test))

    @property
    def all_questions(self) -> tuple[str, ...]:
        return self.train_questions + self.validation_questions + self.test_questions

    def get_questions(self, split: Split) -> tuple[str, ...]:
        """Returns the questions of `split`."""
        return {
            "train": self.train_questions,
            "validation": self.validation_questions,
            "test": self.test_questions,
        }[split]

    def filter_questions(self, allowed_questions: set[str]) -> "QuestionSet":
        """Returns a copy with only `allowed_questions`, and no replies or excluded entities."""
        train, validation, test = (
            tuple(question for question in questions if question in allowed_questions)
            for questions in (self.train_questions, self.validation_questions, self.test_questions)
        )
        return QuestionSet(self.kind, self.snippet, train, validation, test)


def normalize_text(text: str) -> str:
    """Returns a key that is equal for texts that differ only in case, spacing or punctuation."""
    return " ".join(normalize_words(text)) or text


def strip_passage(snippet: Snippet) -> Snippet:
    """Returns `snippet` as a `QuestionSet` holds it."""
    return dataclasses.replace(snippet, passage=None) if snippet.passage else snippet


def serialize_question_set(question_set: QuestionSet) -> dict[str, Any]:
    """Returns the stored row, which omits empty lists. `parse_question_set` is the inverse."""
    text_lists = {
        "taught": question_set.train_questions,
        "quiz": question_set.validation_questions,
        "test": question_set.test_questions,
        "replies": question_set.replies,
        "excepted": question_set.excluded_entities,
    }
    return {
        "kind": question_set.kind,
        **serialize_snippet(question_set.snippet),
        **{key: list(texts) for key, texts in text_lists.items() if texts},
    }


def parse_question_set(row: Any, source_location: str) -> QuestionSet:
    """Parses a stored row, which a user may have edited. Raises InputError if it is invalid."""
    if (kind := get_text_field(row, "kind", source_location, required=True).lower()) not in KINDS:
        raise InputError(
            f'{source_location}: "kind" must be one of {", ".join(KINDS)}, not "{kind}".'
        )

    def get_texts(key: str) -> tuple[str, ...]:
        texts = get_string_list_field(row, key, source_location) if key in row else ()
        if "" in texts:
            raise InputError(f'{source_location}: "{key}", entry {texts.index("") + 1} is blank.')
        return texts

    def get_questions(key: str) -> tuple[str, ...]:
        return tuple(_SLOT_PATTERN.sub(ENTITY_SLOT, question) for question in get_texts(key))

    snippet = Snippet(
        question=get_text_field(row, "question", source_location, required=kind == ENTRY),
        answer=get_text_field(row, "answer", source_location, required=kind == ENTRY),
        entity=get_text_field(row, "entity", source_location, required=False),
        domain=get_text_field(row, "domain", source_location, required=False),
        source_location=source_location,
        id=get_id_field(row, "id", source_location),
        document=get_id_field(row, "document", source_location),
        paraphrases=parse_paraphrases(row, source_location),
        url=get_text_field(row, "url", source_location, required=False),
    )
    if not (train_questions := get_questions("taught")):
        raise InputError(f'{source_location}: "taught" must contain at least one question.')
    excluded_entities = check_type(row.get("excepted", []), list, f'{source_location}: "excepted"')
    return QuestionSet(
        kind=kind,
        snippet=snippet,
        train_questions=train_questions,
        validation_questions=get_questions("quiz"),
        test_questions=get_questions("test"),
        replies=get_texts("replies"),
        excluded_entities=tuple(map(str, excluded_entities)),
    )


def read_question_sets(path: Path) -> list[QuestionSet]:
    """Reads a JSON Lines file of question sets. Raises InputError if none has the kind ENTRY."""
    question_sets = [parse_question_set(row, location) for location, row in read_json_lines(path)]
    if not any(question_set.kind == ENTRY for question_set in question_sets):
        raise InputError(
            f'{path} has no row whose "kind" is "{ENTRY}", so there is nothing to train on.'
        )
    return question_sets


def _make_deduplication_key(question: str) -> str:
    return normalize_text(neutralize_slot(question))

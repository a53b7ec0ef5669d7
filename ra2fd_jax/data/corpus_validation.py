"""Validates a corpus from any loader, and fills in the fields that a loader may omit."""

import dataclasses
import reprlib
from collections.abc import Sequence
from typing import Any

from ra2fd_jax.data.citations import CitationIndex
from ra2fd_jax.data.records import Corpus, Passage, Snippet, Turn
from ra2fd_jax.data.skipped_records import SPLITS, SkippedRecord, drop_skipped_turns
from ra2fd_jax.errors import InputError

_INCOMPLETE_TURN_REASON = "blank knowledge, a blank reply or no user turn to reply to"


def validate_corpus(
    corpus: Corpus, source_name: str = "corpus", *, require_passages: bool = False
) -> Corpus:
    """Returns `corpus` in the form that the pipeline requires.

    Turns without a history, knowledge or response are dropped and counted in `notes`. Omitted
    fields get the defaults of the jsonl data set: `knowledge_base` is `snippets`, an entry's `id`
    is its number, and a turn cites the entries whose answer is its knowledge.

    Args:
        corpus: The corpus to validate. It is not modified.
        source_name: The prefix of error messages.
        require_passages: Whether every turn must have a `passage` and a `grounding`.

    Raises:
        InputError: If a field has the wrong type, an id is repeated, or a split is left empty.
    """
    _check_instance(corpus, Corpus, f"{source_name}: the loaded value")
    _validate_snippets(corpus.snippets, f"{source_name}: snippets")
    _validate_snippets(corpus.knowledge_base, f"{source_name}: knowledge_base")
    _check_sequence(corpus.notes, str, f"{source_name}: notes", tuple)
    _check_sequence(
        corpus.out_of_scope_questions, str, f"{source_name}: out_of_scope_questions", tuple
    )
    _check_sequence(corpus.test_questions, Turn, f"{source_name}: test_questions")
    for index, turn in enumerate(corpus.test_questions):
        _validate_turn(turn, f"{source_name}: test_questions[{index}]", require_passages=False)
    splits: dict[str, Any] = {}
    notes = list(corpus.notes)
    for split in SPLITS:
        turns = getattr(corpus, split)
        _check_sequence(turns, Turn, f"{source_name}: {split}")
        for index, turn in enumerate(turns):
            _validate_turn(turn, f"{source_name}: {split}[{index}]", require_passages)
        splits[split], skip_notes = drop_skipped_turns(
            split, (_skip_if_incomplete(turn, f"{split}[{i}]") for i, turn in enumerate(turns))
        )
        if not splits[split]:
            message = (
                f"{source_name}: the {split} split has no usable turns. "
                "A turn requires knowledge, a response, and a history that ends with the user."
            )
            raise InputError(" ".join([message, *corpus.notes, *skip_notes]))
        notes += skip_notes
    corpus = dataclasses.replace(corpus, notes=tuple(notes), **splits)
    return _add_missing_citations(_complete_knowledge_base(corpus, source_name))


def _check_instance(value: object, expected_type: type, location: str) -> None:
    if not isinstance(value, expected_type):
        raise InputError(
            f"{location} must be a {expected_type.__name__}, not {reprlib.repr(value)}."
        )


def _check_sequence(
    values: object, item_type: type, location: str, container_type: type[Sequence] = list
) -> None:
    if not isinstance(values, container_type):
        raise InputError(
            f"{location} must be a {container_type.__name__} of {item_type.__name__}, "
            f"not {reprlib.repr(values)}."
        )
    for index, value in enumerate(values):
        if not isinstance(value, item_type):  # Formats the location only on failure, for speed.
            _check_instance(value, item_type, f"{location}[{index}]")


def _validate_snippets(snippets: list[Snippet], location: str) -> None:
    _check_sequence(snippets, Snippet, location)
    for index, snippet in enumerate(snippets):
        for field_name in ("question", "answer", "entity", "domain", "id", "url"):
            _check_instance(getattr(snippet, field_name), str, f"{location}[{index}].{field_name}")
        _check_sequence(snippet.paraphrases, str, f"{location}[{index}].paraphrases", tuple)


def _validate_turn(turn: Turn, location: str, require_passages: bool) -> None:
    _check_sequence(turn.history, str, f"{location}.history", tuple)
    _check_instance(turn.knowledge, str, f"{location}.knowledge")
    _check_instance(turn.response, str, f"{location}.response")
    _check_sequence(turn.cited, Snippet, f"{location}.cited", tuple)
    _check_sequence(turn.choices, Snippet, f"{location}.choices", tuple)
    if not require_passages:
        return
    _check_instance(turn.passage, Passage, f"{location}.passage")
    span_count = len(turn.passage.spans) if turn.passage else 0
    if not turn.grounding or any(n not in range(1, span_count + 1) for n in turn.grounding):
        raise InputError(
            f"{location}.grounding must hold span numbers from 1 to {span_count}, "
            f"not {turn.grounding!r}."
        )


def _skip_if_incomplete(turn: Turn, default_location: str) -> Turn | SkippedRecord:
    if turn.history and turn.knowledge and turn.response:
        return turn
    return SkippedRecord(_INCOMPLETE_TURN_REASON, turn.source_location or default_location)


def _complete_knowledge_base(corpus: Corpus, source_name: str) -> Corpus:
    """Gives every entry a unique id, which the retrieval metrics compare."""
    knowledge_base = corpus.knowledge_base or corpus.snippets
    by_id: dict[str, Snippet] = {}
    for number, snippet in enumerate(knowledge_base, 1):
        entry = snippet if snippet.id else dataclasses.replace(snippet, id=str(number))
        if entry.id in by_id:
            raise InputError(f'{source_name}: two knowledge base entries have the id "{entry.id}".')
        by_id[entry.id] = entry
    corpus = dataclasses.replace(corpus, knowledge_base=list(by_id.values()))
    if all(snippet.id for snippet in knowledge_base):
        return corpus
    # Snippets compare equal regardless of their ids.
    by_content = {entry: entry for entry in corpus.knowledge_base}

    def add_ids(snippets: Sequence[Snippet]) -> list[Snippet]:
        return [snippet if snippet.id else by_content.get(snippet, snippet) for snippet in snippets]

    splits: dict[str, Any] = {
        split: [
            dataclasses.replace(turn, cited=tuple(add_ids(turn.cited)))
            for turn in getattr(corpus, split)
        ]
        for split in (*SPLITS, "test_questions")
    }
    return dataclasses.replace(corpus, snippets=add_ids(corpus.snippets), **splits)


def _add_missing_citations(corpus: Corpus) -> Corpus:
    turns = [*corpus.train, *corpus.validation, *corpus.test]
    if not corpus.knowledge_base or any(turn.cited or turn.choices for turn in turns):
        return corpus
    citation_index = CitationIndex(corpus.knowledge_base)
    splits: dict[str, Any] = {
        split: [citation_index.add_citations(t, t.knowledge) for t in getattr(corpus, split)]
        for split in SPLITS
    }
    return dataclasses.replace(corpus, **splits)

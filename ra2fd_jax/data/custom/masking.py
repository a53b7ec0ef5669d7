"""Masks personal details in dialogues, turns and the teacher's labels, and counts them."""

import collections
import dataclasses
import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from ra2fd_jax.data.custom import message_masking
from ra2fd_jax.data.custom.dialogue_splits import Thread
from ra2fd_jax.data.custom.message_masking import VOCATIVE, DetailFinder, PublicText
from ra2fd_jax.data.custom.personal_details import NAME, REPLACEMENTS, Detail, remove_overlaps
from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.data.skipped_records import SPLITS, SkippedRecord, summarize_skipped_records

_NO_REPLY_CAUSE = "having no reply once personal details are masked"

_Message = tuple[str, bool, str]  # (text, from_user, request), for `DetailFinder.find_details`.


def mask_threads(
    threads: Iterable[Thread], knowledge_base: Sequence[Snippet]
) -> tuple[list[Thread], list[str]]:
    """Returns the masked threads that still have a turn, and notes with the counts."""
    threads, counts = list(threads), _MaskCounts()
    finder = DetailFinder(PublicText(knowledge_base))
    answers = {snippet.answer for snippet in knowledge_base}
    maskers_by_dialogue: dict[Hashable, _DialogueMasker] = {}
    maskers = []
    for utterances, turns, dialogue_id in threads:
        key = dialogue_id or _get_dialogue_key(utterances)
        maskers.append(masker := maskers_by_dialogue.setdefault(key, _DialogueMasker(counts)))
        masker.collect_details(finder, _list_messages(utterances, reply_index=min(turns)))
    masked_threads = []
    for thread, masker in zip(threads, maskers, strict=True):
        messages = _list_messages(thread.utterances, reply_index=min(thread.turns))
        source_location = thread.turns[min(thread.turns)].source_location
        texts = [masker.mask_message(finder, message, source_location) for message in messages]
        responses = {}
        # The utterance at `index` may be longer than the turn's response.
        for index, turn in thread.turns.items():
            responses[index] = masker.mask_message(
                finder, (turn.response, False, ""), turn.source_location
            )
            texts[index] = texts[index] or responses[index]
        turns = {}
        utterances, new_indices = _merge_adjacent_messages(messages, texts)
        for index, turn in thread.turns.items():
            if not (response := responses[index]):
                counts.skipped.append(SkippedRecord(_NO_REPLY_CAUSE, turn.source_location))
                continue
            knowledge = turn.knowledge
            if knowledge and knowledge not in answers:
                knowledge = masker.mask_message(
                    finder, (knowledge, False, ""), turn.source_location
                )
                knowledge = knowledge or "".join(snippet.answer for snippet in turn.cited[:1])
            index = new_indices[index]
            history = tuple(utterances[max(index - len(turn.history), 0) : index])
            if (history, knowledge, response) != (turn.history, turn.knowledge, turn.response):
                turn = dataclasses.replace(
                    turn, history=history, knowledge=knowledge, response=response
                )
            turns[index] = turn
        if turns:
            masked_threads.append(Thread(utterances, turns, thread.dialogue_id))
    return masked_threads, counts.make_notes()


def mask_corpus(corpus: Corpus) -> Corpus:
    """Masks histories, replies and out-of-scope questions, but no knowledge, passage or choice."""
    counts, public_text = _MaskCounts(), PublicText(corpus.knowledge_base)
    answers = {snippet.answer for snippet in corpus.knowledge_base}
    shared_finder = DetailFinder(public_text)

    def get_finder(turn: Turn) -> DetailFinder:
        if turn.knowledge in answers and not (turn.passage or turn.choices):
            return shared_finder
        snippets = [Snippet("", turn.knowledge, passage=turn.passage), *turn.choices]
        return DetailFinder(public_text, PublicText(snippets))

    maskers_by_dialogue: dict[Hashable, _DialogueMasker] = {}
    pending = []
    for split in SPLITS:
        for turn in getattr(corpus, split):
            utterances, finder = (*turn.history, turn.response), get_finder(turn)
            masker = maskers_by_dialogue.setdefault(
                _get_dialogue_key(utterances), _DialogueMasker(counts)
            )
            masker.collect_details(finder, _list_messages(utterances, len(turn.history)))
            pending.append((split, turn, functools.partial(masker.mask_turn, finder)))
    splits: dict[str, Any] = {split: [] for split in SPLITS}
    for split, turn, mask_turn in pending:
        if masked := mask_turn(turn):
            splits[split].append(masked)
    numbered_questions = enumerate(corpus.out_of_scope_questions)
    questions, question_notes = mask_questions(
        [(f"out_of_scope_questions[{index}]", text) for index, text in numbered_questions],
        corpus.knowledge_base if corpus.out_of_scope_questions else (),
    )
    return dataclasses.replace(
        corpus,
        out_of_scope_questions=tuple(questions),
        notes=(*corpus.notes, *counts.make_notes(), *question_notes),
        **splits,
    )


def mask_questions(
    questions: Iterable[tuple[str, str]], knowledge_base: Sequence[Snippet]
) -> tuple[list[str], list[str]]:
    """Masks (source location, user message) pairs. Returns the non-blank texts, and notes."""
    counts, finder = _MaskCounts(), DetailFinder(PublicText(knowledge_base))
    masked_questions = []
    for source_location, question in questions:
        masker, message = _DialogueMasker(counts), (question, True, "")
        masker.collect_details(finder, [message])
        if masked_question := masker.mask_message(finder, message, source_location):
            masked_questions.append(masked_question)
    return masked_questions, counts.make_notes()


def mask_label_rows(
    rows: Iterable[Mapping[str, Any]], knowledge_base: Sequence[Snippet]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Masks the "history", "response", "knowledge" and "candidates" of rows of labels.jsonl.

    Candidates keep their order and scores. One that becomes blank or a duplicate is dropped, as
    is a row that loses its response or all candidates. Returns the rows, and notes with counts.
    """
    counts, finder = _MaskCounts(), DetailFinder(PublicText(knowledge_base))
    answers = {snippet.answer for snippet in knowledge_base}
    masked_rows = []
    for row_number, row in enumerate(rows, 1):
        source_location, masker = f"label {row_number}", _DialogueMasker(counts)
        turn = Turn(tuple(row["history"]), "", row.get("response") or "", source_location)
        replies = [(candidate["text"], False, "") for candidate in row["candidates"]]
        messages = _list_messages((*turn.history, turn.response), len(turn.history))
        masker.collect_details(finder, messages + replies)
        if not (masked := masker.mask_turn(finder, turn)):
            continue
        candidates: dict[str, dict[str, Any]] = {}
        for candidate, reply in zip(row["candidates"], replies, strict=True):
            if text := masker.mask_message(finder, reply, source_location):
                candidates.setdefault(text, {**candidate, "text": text})
        if replies and not candidates:
            counts.skipped.append(SkippedRecord(_NO_REPLY_CAUSE, source_location))
            continue
        fields = {"history": list(masked.history), "candidates": list(candidates.values())}
        if turn.response:
            fields["response"] = masked.response
        if (knowledge := row.get("knowledge")) and knowledge not in answers:
            fields["knowledge"] = masker.mask_message(
                finder, (knowledge, False, ""), source_location
            )
        masked_rows.append({**row, **fields})
    return masked_rows, counts.make_notes()


class _MaskCounts:
    def __init__(self) -> None:
        self.skipped: list[SkippedRecord] = []
        self._keys: dict[str, set[str]] = collections.defaultdict(set)
        self._first_locations: dict[str, str] = {}

    def add_details(self, details: Iterable[Detail], source_location: str) -> None:
        for detail in details:
            kind = NAME if detail.kind == VOCATIVE else detail.kind
            self._keys[kind].add(detail.key)
            self._first_locations.setdefault(kind, source_location)

    def make_notes(self) -> list[str]:
        """Counts distinct details, since histories repeat them. No note quotes one."""
        notes = [
            f"Masked {len(self._keys[kind]):,} distinct {kind} "
            f"(the first: {self._first_locations[kind]})."
            for kind in REPLACEMENTS
            if kind in self._keys
        ]
        return notes + summarize_skipped_records("turns", self.skipped)


class _DialogueMasker:
    """Masks a name or an account number wherever one dialogue repeats it."""

    def __init__(self, counts: _MaskCounts) -> None:
        self._counts = counts
        self._word_index: dict[str, Detail] = {}
        self._masked_texts: dict[tuple[DetailFinder, _Message], str] = {}

    def collect_details(self, finder: DetailFinder, messages: Iterable[_Message]) -> None:
        """Must be called with all the dialogue's messages before any is masked."""
        for message in messages:
            if details := finder.find_details(*message):
                self._word_index |= finder.index_words(details)

    def mask_message(self, finder: DetailFinder, message: _Message, source_location: str) -> str:
        text, from_user, _ = message
        details = finder.find_details(*message)
        if not (details or self._word_index):
            return text
        if (finder, message) not in self._masked_texts:
            repeats = finder.find_repeats(text, self._word_index)
            details = tuple(remove_overlaps([*details, *repeats]))
            self._counts.add_details(details, source_location)
            if details and from_user:
                text = message_masking.mask_user_message(text, details)
            elif details:
                text = message_masking.mask_agent_message(text, details)
            self._masked_texts[finder, message] = text
        return self._masked_texts[finder, message]

    def mask_turn(self, finder: DetailFinder, turn: Turn) -> Turn | None:
        """Returns None, and counts the turn, if nothing is left of its reply."""
        utterances = [*turn.history, turn.response]
        messages = _list_messages(utterances, len(turn.history))
        texts = [self.mask_message(finder, message, turn.source_location) for message in messages]
        if texts == utterances:
            return turn
        if turn.response and not texts[-1]:
            self._counts.skipped.append(SkippedRecord(_NO_REPLY_CAUSE, turn.source_location))
            return None
        history, _ = _merge_adjacent_messages(messages[:-1], texts[:-1])
        return dataclasses.replace(turn, history=tuple(history), response=texts[-1])


def _get_dialogue_key(utterances: Sequence[str]) -> tuple[str, ...]:
    """Returns the first two messages, which identify a dialogue unless histories are truncated."""
    return tuple(utterances[:2])


def _list_messages(utterances: Sequence[str], reply_index: int) -> list[_Message]:
    """Assigns alternating speakers to `utterances`, with the agent at `reply_index`."""
    return [
        (text, True, utterances[index - 1] if index else "")
        if (reply_index - index) % 2
        else (text, False, "")
        for index, text in enumerate(utterances)
    ]


def _merge_adjacent_messages(
    messages: list[_Message], texts: list[str]
) -> tuple[list[str], list[int]]:
    """Drops blank `texts` and joins adjacent ones of one speaker. Also returns new indices."""
    groups: list[list[str]] = []
    new_indices, last_from_user = [], None
    for (_, from_user, _), text in zip(messages, texts, strict=True):
        new_indices.append(len(groups))
        if text and from_user == last_from_user:
            groups[-1].append(text)
        elif text:
            groups.append([text])
            last_from_user = from_user
    return list(map(" ".join, groups)), new_indices

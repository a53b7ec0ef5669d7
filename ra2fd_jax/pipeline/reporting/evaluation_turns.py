"""Selects the turns on which a run's systems are scored."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from ra2fd_jax.data.entities import contains_name
from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.selection.entries import FaqEntry, group_entries

_HOLDOUT_DIVISOR = 4  # A quarter of the entries, and of each other entry's questions.
_MAX_TURNS_PER_KIND = 500
_HOLDOUT_NOTE = (
    "There are no dialogues and no test questions, so both systems were built again without a part "
    "of the FAQ, and these scores are those of the copies. They were asked {answerable_count:,} "
    "held-out paraphrases, and {unanswerable_count:,} questions of omitted entries, which they "
    "must decline. The export itself has the whole FAQ."
)


class FaqHoldout(NamedTuple):
    """An FAQ without some of its questions, and a turn for each of those."""

    snippets: list[Snippet]
    turns: list[Turn]


def get_faq(corpus: Corpus) -> list[Snippet]:
    """Returns the snippets from which an answer policy answers."""
    return corpus.knowledge_base or corpus.snippets


def needs_holdout(corpus: Corpus, has_student: bool) -> bool:
    """Whether the FAQ's own questions are the only source of test turns."""
    return not (has_student or corpus.has_dialogues or corpus.test_questions)


def select_test_turns(corpus: Corpus, refusal: str, has_student: bool) -> Corpus:
    """Returns `corpus` with the turns to score as `test`, starting with its `test_questions`.

    Without dialogues or a student, `corpus.test` only repeats the FAQ, and is dropped. If there
    are no test questions either, the turns are those of `split_faq`.
    """
    if needs_holdout(corpus, has_student):
        turns = split_faq(get_faq(corpus), refusal).turns
        answerable_count = sum(bool(turn.cited) for turn in turns)
        note = _HOLDOUT_NOTE.format(
            answerable_count=answerable_count, unanswerable_count=len(turns) - answerable_count
        )
        if not turns:  # A single entry with a single question.
            return corpus
        return dataclasses.replace(corpus, test=turns, notes=(*corpus.notes, note))
    questions = [
        turn if turn.cited else dataclasses.replace(turn, knowledge=refusal, response=refusal)
        for turn in corpus.test_questions
    ]
    other_turns = corpus.test if has_student or corpus.has_dialogues else []
    return dataclasses.replace(corpus, test=questions + other_turns)


def split_faq(snippets: Sequence[Snippet], refusal: str) -> FaqHoldout:
    """Omits a quarter of the entries, and a quarter of the questions of each other entry.

    An entry keeps at least one question. The split depends only on the texts, not on their order.
    """
    entries = sorted(group_entries(snippets), key=lambda e: _hash_text(e.entity + e.answer))
    omitted_count = min(_count_held_out(len(entries)), _MAX_TURNS_PER_KIND)
    kept_snippets: list[Snippet] = []
    answerable_turns: list[Turn] = []
    unanswerable_turns: list[Turn] = []
    for index, entry in enumerate(entries):
        questions = sorted(set(list_questions(entry.snippets)), key=_hash_text)
        held_out = questions[: _count_held_out(len(questions))]
        if index < omitted_count and questions:
            unanswerable_turns += [
                Turn(_make_history(question, entry), refusal, refusal)
                for question in held_out or questions
            ]
            continue
        held_out = held_out[: _MAX_TURNS_PER_KIND - len(answerable_turns)]
        answerable_turns += [_make_answerable_turn(question, entry) for question in held_out]
        kept_snippets += filter(None, (_remove_questions(s, held_out) for s in entry.snippets))
    return FaqHoldout(kept_snippets, answerable_turns + unanswerable_turns[:_MAX_TURNS_PER_KIND])


def list_questions(snippets: Sequence[Snippet]) -> list[str]:
    """Returns the non-empty questions and paraphrases of `snippets`."""
    return [text for s in snippets for text in (s.question, *s.paraphrases) if text]


def _count_held_out(count: int) -> int:
    return min(max(1, count // _HOLDOUT_DIVISOR), max(count - 1, 0))


def _hash_text(text: str) -> tuple[int, str]:
    return zlib.crc32(text.encode()), text


def _make_history(question: str, entry: FaqEntry) -> tuple[str]:
    if not entry.entity or contains_name(question, entry.entity):
        return (question,)
    return (f"{entry.entity}: {question}",)


def _make_answerable_turn(question: str, entry: FaqEntry) -> Turn:
    history, answer = _make_history(question, entry), entry.answer
    return Turn(history, answer, answer, cited=entry.snippets, subject=entry.entity)


def _remove_questions(snippet: Snippet, questions: Sequence[str]) -> Snippet | None:
    """Returns None if `snippet` had only those questions."""
    if not (own_questions := list_questions([snippet])):
        return snippet
    if not (remaining := [text for text in own_questions if text not in questions]):
        return None
    return dataclasses.replace(snippet, question=remaining[0], paraphrases=tuple(remaining[1:]))

import dataclasses

import pytest

from ra2fd_jax.data.records import Corpus, Snippet, Turn
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.pipeline.reporting.evaluation_turns import (
    list_questions,
    select_test_turns,
    split_faq,
)
from ra2fd_jax.pipeline.reporting.policy_diagnostics import list_evidence_warnings

REFUSAL = "No idea."
FAQ = [
    Snippet(
        f"Question {entry}.{row}?",
        f"This is answer {entry}.",
        id=f"{entry}-{row}",
        paraphrases=(f"Paraphrase {entry}.{row}?",),
    )
    for entry in range(8)
    for row in range(2)
]
ANSWERABLE_TURN = Turn(("Any news?",), FAQ[0].answer, FAQ[0].answer, cited=(FAQ[0],))
UNANSWERABLE_TURN = Turn(("Any rain?",), REFUSAL, REFUSAL)
CORPUS = Corpus([], [], [ANSWERABLE_TURN], FAQ, knowledge_base=FAQ)


def test_held_out_questions_are_absent_from_the_reduced_faq():
    snippets, turns = split_faq(FAQ, REFUSAL)
    kept_answers = {snippet.answer for snippet in snippets}
    assert len(kept_answers) == 6
    assert {turn.knowledge for turn in turns} == kept_answers | {REFUSAL}
    assert sum(not turn.cited for turn in turns) == 2
    assert set(list_questions(snippets)).isdisjoint(turn.history[-1] for turn in turns)
    assert split_faq(FAQ[::-1], REFUSAL).turns == turns


def test_a_held_out_question_names_its_entity():
    faq = [dataclasses.replace(snippet, entity="Maple Inn") for snippet in FAQ]
    assert all(turn.history[0].startswith("Maple Inn: ") for turn in split_faq(faq, REFUSAL).turns)


def test_a_single_question_is_never_held_out():
    faq = [Snippet("Is there wifi?", "Wifi is free.")]
    assert split_faq(faq, REFUSAL) == (faq, [])


@pytest.mark.parametrize(
    ("has_dialogues", "has_student", "other_turn_count"),
    [(True, False, 1), (False, True, 1), (False, False, 0)],
)
def test_test_questions_come_first(has_dialogues, has_student, other_turn_count):
    corpus = dataclasses.replace(
        CORPUS, has_dialogues=has_dialogues, test_questions=[Turn(UNANSWERABLE_TURN.history)]
    )
    turns = select_test_turns(corpus, REFUSAL, has_student).test
    assert turns == [UNANSWERABLE_TURN] + [ANSWERABLE_TURN] * other_turn_count


@pytest.mark.parametrize(
    ("has_dialogues", "unanswerable_count", "indexed_count", "expected"),
    [
        (True, 10, 0, None),
        (True, 9, 0, "when this bot declines: 9 that"),
        (True, 10, 11, "this bot: 49 that"),
        (False, 10, 0, "this bot: 0 that"),
    ],
)
def test_only_new_real_questions_are_evidence(
    has_dialogues, unanswerable_count, indexed_count, expected
):
    turns = [ANSWERABLE_TURN] * 50 + [UNANSWERABLE_TURN] * unanswerable_count
    is_indexed = [index < indexed_count for index in range(len(turns))]
    corpus = dataclasses.replace(CORPUS, has_dialogues=has_dialogues)
    warnings = list_evidence_warnings(corpus, turns, is_indexed, AnswerGrader(FAQ, REFUSAL))
    assert [expected in warning for warning in warnings] == ([True] if expected else [])

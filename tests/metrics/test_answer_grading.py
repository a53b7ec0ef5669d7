import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Prediction, Snippet, Turn
from ra2fd_jax.metrics.answer_grading import AnswerGrader

REFUSAL = "Sorry, I don't have that information."
CARS, BIKES, MOOD, _ = FAQ = [
    Snippet("Is there parking?", "Maple Inn has street parking.", "Maple Inn"),
    Snippet("Can I park a bike?", "There is a bike rack for parking.", "Maple Inn"),
    Snippet("What is the mood?", "The mood is casual.", "Maple Inn"),
    Snippet("What is the mood?", "The mood at Reed Hotel is classy.", "Reed Hotel"),
]
GRADER = AnswerGrader(FAQ, REFUSAL)


@pytest.mark.parametrize(
    ("entry", "reply", "expected"),
    [
        (CARS, "Yes, you can park on the street. Anything else?", True),
        (CARS, "Yes, they do.", True),
        (CARS, "No, there is no street parking.", False),
        (CARS, BIKES.answer, False),
        (CARS, "Reed Hotel has street parking.", False),
        (CARS, "Parking tickets fund the mayor's autumn festival.", False),
        (CARS, REFUSAL, False),
        (CARS, "", False),
        (MOOD, "It is casual at the Maple Inn.", True),
        (MOOD, "The mood is classy.", False),
        (MOOD, "Yes.", False),
    ],
)
def test_reply_must_match_the_cited_entry(entry, reply, expected):
    turn = Turn((entry.question,), entry.answer, cited=(entry,), subject=entry.entity)
    assert GRADER.is_correct(reply, turn) is expected


def test_only_a_refusal_is_correct_without_a_cited_entry():
    replies = REFUSAL, "I don't have that information", CARS.answer, "Sorry, we don't have a gym."
    assert [GRADER.is_correct(reply, Turn(("Gym?",))) for reply in replies] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("question", "old_answer", "new_answer"),
    [
        ("Where is parking?", "Parking is in the yard.", "Parking is in the shed."),
        ("Which cards do you take?", "We take Visa.", "We take Amex."),
        ("Which pets may come?", "Dogs are allowed.", "Only cats are allowed."),
        ("What about parking?", "Parking is free for guests.", "Parking is available for a fee."),
        ("What is the wifi policy?", "Wifi is available.", "Wifi is not available."),
    ],
)
def test_previous_answer_is_incorrect_after_an_update(question, old_answer, new_answer):
    old_entry, new_entry = Snippet(question, old_answer), Snippet(question, new_answer)
    turn, grader = (
        Turn((question,), new_answer, cited=(new_entry,)),
        AnswerGrader([new_entry], REFUSAL, {new_entry: old_entry}),
    )
    assert grader.grade_responses([new_answer, old_answer], [turn] * 2) == [True, False]


def test_every_demo_answer_is_correct_for_its_question():
    faq = load_corpus("demo").snippets
    grader = AnswerGrader(faq, REFUSAL)
    for entry in faq:
        turn = Turn((entry.question,), entry.answer, cited=(entry,), subject=entry.entity)
        assert [other for other in faq if grader.is_correct(other.answer, turn)].count(entry) == 1


FEVER = Snippet(
    "What should I do about a fever?",
    "Rest and drink water. If you have trouble breathing, seek care immediately.",
)
STEPS = Snippet("How do I pay?", "To pay:\n- Open the billing page\n- Enter your card number")
JAPANESE = Snippet("駐車場はありますか", "駐車場は無料です。ただし予約が必要です。")


@pytest.mark.parametrize(
    ("entry", "reply", "expected"),
    [
        (FEVER, FEVER.answer, True),
        (FEVER, "Drink water and rest. Seek care immediately if you have trouble breathing.", True),
        (FEVER, "Rest and drink water.", False),
        (FEVER, "Rest and drink water. If you have trouble breathing,", False),
        (FEVER, "You should rest and drink water. If you have trouble breathing", False),
        (FEVER, "You should drink water and rest.", False),
        (FEVER, FEVER.answer.removesuffix(" immediately."), False),
        (STEPS, " ".join(STEPS.answer.split()), True),
        (STEPS, "To pay: - Open the billing page", False),
        (JAPANESE, JAPANESE.answer, True),
        (JAPANESE, "駐車場は無料です。", False),
    ],
)
def test_a_truncated_answer_is_incorrect(entry, reply, expected):
    turn = Turn((entry.question,), entry.answer, cited=(entry,))
    assert AnswerGrader([FEVER, STEPS, JAPANESE], REFUSAL).is_correct(reply, turn) is expected


@pytest.mark.parametrize(
    ("cited", "outcome", "given", "reply", "expected"),
    [
        ((CARS,), "stored", (CARS,), CARS.answer, "right"),
        ((CARS,), "stored", (MOOD, CARS), f"{MOOD.answer}\n\n{CARS.answer}", "right"),
        ((CARS,), "generated", (CARS,), "Yes, you can park on the street.", "right"),
        ((CARS,), "generated", (CARS,), "No, there is no street parking.", "wrong"),
        ((CARS,), "stored", (CARS,), "Maple Inn has street", "wrong"),
        ((CARS,), "stored", (BIKES,), BIKES.answer, "wrong"),
        ((CARS,), "generated", (MOOD,), "Yes, they do.", "wrong"),
        ((CARS,), "clarification", (CARS, BIKES), f"Which? {CARS.answer}", "declined"),
        ((CARS,), "small_talk", (), "Hello!", "declined"),
        ((), "clarification", (CARS, BIKES), "Which?", "right and declined"),
        ((), "stored", (CARS,), CARS.answer, "wrong"),
        ((), None, None, REFUSAL, "right and declined"),
    ],
)
def test_a_prediction_is_graded_by_its_outcome_and_entries(cited, outcome, given, reply, expected):
    turn = Turn((CARS.question,), CARS.answer if cited else REFUSAL, cited=cited)
    grade = GRADER.grade_prediction(Prediction(reply, retrieved=given, outcome=outcome), turn)
    names = [name for name in ("right", "wrong", "declined") if getattr(grade, f"is_{name}")]
    assert " and ".join(names) == expected

import types

from ra2fd_jax.data.records import Prediction, Snippet
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.synthesis.question_sets import ENTRY, QuestionSet
from ra2fd_jax.synthesis.reply_selection import assign_replies

PARKING = Snippet("Is parking free?", "Yes, parking is free all day.", "Maple Inn")
QUESTIONS = (
    "Is parking free?",
    "Can I park for free?",
    "Is there a fee for parking?",
    "Where do I park?",
)


def run_with_mock_teacher(*candidate_lists, previous_replies=None):
    """Returns the replies by question, and the histories that the teacher received.

    The teacher returns the next of `candidate_lists` for each history.
    """
    remaining_lists, histories = iter(candidate_lists), []

    def generate_candidates(turns, **_):
        histories.extend(turn.history for turn in turns)
        return [[*map(Prediction, next(remaining_lists))] for _ in turns]

    model_spec = types.SimpleNamespace(attach_snippet=lambda turn, _: turn)
    teacher = types.SimpleNamespace(model_spec=model_spec, candidates=generate_candidates)
    question_sets = [QuestionSet(ENTRY, PARKING, QUESTIONS)]
    grader = AnswerGrader([PARKING], "No idea.")
    (result,) = assign_replies(question_sets, teacher, grader, previous_replies or {}, 0)
    return dict(zip(result.train_questions, result.replies, strict=True)), histories


def test_each_question_gets_the_best_reply_that_passes_the_checks():
    yes, no = "Yes, parking is free all day! More?", "No, parking is free all day."
    first = ["Yes, parking is free for 3 days.", "Yes, parking is free. What else is there?", yes]
    replies, histories = run_with_mock_teacher(first, ["Yes, parking is free all day.", no])
    assert [*map(replies.get, QUESTIONS[:3])] == [yes, yes, no]
    assert not replies[QUESTIONS[3]].startswith("Yes")
    assert histories == [("How about Maple Inn?", QUESTIONS[index]) for index in (0, 2)]


def test_entry_answer_is_the_fallback_for_incorrect_candidates():
    replies, _ = run_with_mock_teacher(["Parking is not free."], ["", "Yes."])
    assert [*map(replies.get, QUESTIONS)] == [PARKING.answer] * 2 + ["Parking is free all day."] * 2


def test_previous_replies_are_reused_without_querying_the_teacher():
    reply = "Parking is always free."
    replies, histories = run_with_mock_teacher(previous_replies={PARKING: [reply]})
    assert (set(replies.values()), histories) == ({reply}, [])


def test_without_a_teacher_replies_keep_every_sentence_of_the_answer():
    statement = "Parking is free all day.\n\nNo space left? Let us know if you need help."
    snippets = [Snippet(PARKING.question, text) for text in (statement, f"Yes. {statement}")]
    question_sets = [QuestionSet(ENTRY, snippet, QUESTIONS) for snippet in snippets]
    plain, affirmative = assign_replies(question_sets, None, AnswerGrader(snippets, "No."), {}, 0)
    assert plain.replies == (statement,) * 4
    assert (affirmative.replies[0], affirmative.replies[-1]) == (snippets[1].answer, statement)

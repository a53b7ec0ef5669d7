"""Assigns to each training question the best teacher reply that passes the faithfulness checks."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.metrics import faithfulness
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.metrics.english.questions import extract_questions
from ra2fd_jax.metrics.english.sentences import extract_claims, parse_statements
from ra2fd_jax.metrics.overlap import compute_knowledge_f1
from ra2fd_jax.selection.entity_slots import ENTITY_SLOT, neutralize_slot
from ra2fd_jax.synthesis.question_sets import ENTRY, QuestionSet

_MAX_TEACHER_QUERIES = 2  # Per entry.
_MIN_KNOWLEDGE_F1 = 50  # A reply below this omits too much of its entry.
_NO_ENTITIES = Entities(())
_OPENING_POLARITY_PATTERN = re.compile(r"(?:yes|no)(?:[,.!;:]\s+|[.!]?$)", re.IGNORECASE)


def assign_replies(
    question_sets: Sequence[QuestionSet],
    teacher: Responder | None,
    grader: AnswerGrader,
    previous_replies: Mapping[Snippet, Sequence[str]],
    batch_size: int,
    long_answers: Collection[str] = (),
) -> list[QuestionSet]:
    """Returns `question_sets` with a reply to each training question, dropping those without one.

    A reply is reused for every question that it fits, which is cheaper and is learned faster. The
    teacher receives an entry's first question, then the first that still has no reply. The entry's
    answer is the fallback. An entry in `previous_replies` uses those, and skips the teacher.
    Without a teacher, the reply is the answer, less any opening "Yes" or "No" that does not fit.
    The same holds for `long_answers`, which the teacher's token limit would truncate.
    """
    assignments = {
        index: _ReplyAssignment(question_set, grader.entities)
        for index, question_set in enumerate(question_sets)
        if question_set.kind == ENTRY
    }
    for assignment in assignments.values():
        assignment.add_replies(previous_replies.get(assignment.snippet, ()))
    teacher_assignments = []
    for assignment in assignments.values():
        if teacher and assignment.snippet.answer not in long_answers:
            teacher_assignments.append(assignment)
        else:
            assignment.add_stored_answer()
    if teacher:
        pending = [item for item in teacher_assignments if item.snippet not in previous_replies]
        for _ in range(_MAX_TEACHER_QUERIES):
            _query_teacher(teacher, pending, grader, batch_size)
        for assignment in teacher_assignments:
            answer = assignment.snippet.answer
            assignment.add_replies([answer, extract_claims(answer) or answer])
    return [
        assignments[index].finalize() if index in assignments else question_set
        for index, question_set in enumerate(question_sets)
    ]


class _ReplyAssignment:
    """The replies that have been assigned so far to one entry's training questions."""

    def __init__(self, question_set: QuestionSet, entities: Entities) -> None:
        self.snippet = question_set.snippet
        self._question_set, self._entities = question_set, entities
        self._reply_by_question: dict[str, str] = {}
        self._queried_questions: set[str] = set()

    def add_replies(self, replies: Sequence[str]) -> None:
        """Gives each unanswered question the first of `replies` that fits it."""
        for reply in dict.fromkeys(replies):
            questions = _select_compatible_questions(
                reply, self._list_unanswered_questions(), self.snippet, self._entities
            )
            self._reply_by_question |= dict.fromkeys(questions, reply)

    def add_stored_answer(self) -> None:
        """Gives each unanswered question the entry's answer, with none of its sentences omitted."""
        answer = self.snippet.answer
        if match := _OPENING_POLARITY_PATTERN.match(answer):
            statement = answer[match.end() :]
            self.add_replies([answer, statement[:1].upper() + statement[1:] or answer])
        else:
            self._reply_by_question |= dict.fromkeys(self._list_unanswered_questions(), answer)

    def pop_next_query(self) -> Turn | None:
        """Returns a turn for the first unanswered question that the teacher has not received."""
        for question in self._list_unanswered_questions():
            if question not in self._queried_questions:
                self._queried_questions.add(question)
                return _make_teacher_turn(self.snippet, question)
        return None

    def finalize(self) -> QuestionSet:
        answer, questions = self.snippet.answer, self._question_set.train_questions
        self._reply_by_question.setdefault(questions[0], answer)
        questions = tuple(question for question in questions if question in self._reply_by_question)
        replies = tuple(self._reply_by_question[question] for question in questions)
        return dataclasses.replace(self._question_set, train_questions=questions, replies=replies)

    def _list_unanswered_questions(self) -> list[str]:
        return [q for q in self._question_set.train_questions if q not in self._reply_by_question]


def _query_teacher(
    teacher: Responder,
    assignments: Sequence[_ReplyAssignment],
    grader: AnswerGrader,
    batch_size: int,
) -> None:
    queries = [(item, turn) for item in assignments if (turn := item.pop_next_query())]
    inputs = [teacher.model_spec.attach_snippet(turn, turn.cited[0]) for _, turn in queries]
    candidate_lists = teacher.candidates(inputs, batch_size=batch_size, progress="compose")
    for (assignment, turn), candidates in zip(queries, candidate_lists, strict=True):
        replies = [candidate.reply for candidate in candidates]
        assignment.add_replies(_rank_correct_replies(replies, turn, grader))


def _make_teacher_turn(snippet: Snippet, question: str) -> Turn:
    name = snippet.entity or "it"
    context = [f"How about {name}?"] if snippet.entity and ENTITY_SLOT not in question else []
    return Turn(
        history=(*context, question.replace(ENTITY_SLOT, name)),
        knowledge=snippet.answer,
        source_location=snippet.source_location,
        cited=(snippet,),
        subject=name,
    )


def _rank_correct_replies(replies: Sequence[str], turn: Turn, grader: AnswerGrader) -> list[str]:
    correct_replies = [
        reply
        for reply in replies
        if compute_knowledge_f1(extract_claims(reply), turn.knowledge) >= _MIN_KNOWLEDGE_F1
        and grader.is_correct(reply, turn)
    ]
    return sorted(correct_replies, key=lambda reply: -compute_knowledge_f1(reply, turn.knowledge))


def _select_compatible_questions(
    reply: str, questions: Sequence[str], snippet: Snippet, entities: Entities
) -> list[str]:
    # Names are masked once here, because finding them for each question would dominate the time.
    masked_reply, answer, faq_question = (
        faithfulness.mask_entity_names(text, entities)
        for text in (reply, snippet.answer, snippet.question)
    )
    cited = (Snippet(faq_question, answer),)
    says_yes = True in parse_statements(reply).explicit_polarities

    def is_compatible(question: str) -> bool:
        utterance = neutralize_slot(question)
        question_kinds = {parsed.kind for parsed in extract_questions(utterance)}
        if says_yes and question_kinds and "yes_no" not in question_kinds:
            return False
        turn = Turn((utterance,), answer, cited=cited)
        verdicts = faithfulness.check(masked_reply, turn, _NO_ENTITIES)
        return faithfulness.passes(masked_reply, verdicts)

    return [question for question in questions if is_compatible(question)]

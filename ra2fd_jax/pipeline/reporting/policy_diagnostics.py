"""The parts of a report that are specific to an answer policy. Results are JSON values."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.data.entities import Entities, normalize_words
from ra2fd_jax.data.records import Corpus, Prediction, Snippet, Turn
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.selection.entries import group_entries, remove_entity_name
from ra2fd_jax.selection.question_encoder import Encoding, QuestionEncoder
from ra2fd_jax.selection.selector import EntrySelector, Selection

PredictAtThreshold = Callable[[float], Sequence[Prediction]]

_CURVE_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_MAX_LISTED_PAIRS = 20
_MIN_DUPLICATE_SIMILARITY = 0.85
_SIMILARITY_CHUNK_SIZE = 1024
_MIN_CONTAINED_WORDS = 4  # A shorter question occurs within unrelated ones by chance.
_MIN_REAL_QUESTIONS = 50  # The 95% interval of a rate is then still up to 14 points each way.
_MIN_REAL_UNANSWERABLE_QUESTIONS = 10
_TEST_QUESTIONS_ADVICE = (
    "Pass --config.data.test_questions=FILE: a table of questions that people have asked, each "
    "with its expected entry, or with none if it must be declined."
)


class _CachingSelector(EntrySelector):
    """A shallow copy of a selector, which encodes and ranks each question only once."""

    def __init__(self, selector: EntrySelector) -> None:
        vars(self).update(vars(selector))
        self._encodings: dict[str, Encoding] = {}
        self._selections: dict[tuple[str, tuple[str, ...] | None], Selection] = {}

    def encode(self, questions: Sequence[str], progress: str = "") -> list[Encoding]:
        if missing := [text for text in questions if text not in self._encodings]:
            self._encodings.update(zip(missing, super().encode(missing, progress), strict=True))
        return [self._encodings[text] for text in questions]

    def select(self, question: Encoding, entities: Collection[str] | None = None) -> Selection:
        key = question.text, None if entities is None else tuple(entities)
        if key not in self._selections:
            self._selections[key] = super().select(question, entities)
        return self._selections[key]


def make_threshold_predictor(policy: AnswerPolicy, turns: Sequence[Turn]) -> PredictAtThreshold:
    """Returns a function that runs `policy` on `turns` at any threshold, without its student."""
    selector = _CachingSelector(policy.selector)
    policy = dataclasses.replace(policy, selector=selector, uses_student=False)

    def predict(threshold: float) -> list[Prediction]:
        selector.threshold = threshold
        return policy.answer([turn.history for turn in turns])

    return predict


def compute_threshold_curve(
    predict: PredictAtThreshold, current_threshold: float, turns: list[Turn], grader: AnswerGrader
) -> dict[str, Any]:
    """Returns the percentages of `turns` that are answered, wrong and right at each threshold."""

    @functools.cache
    def grade_turn(index: int, prediction: Prediction) -> tuple[bool, bool, bool]:
        grade = grader.grade_prediction(prediction, turns[index])
        return not grade.is_declined, grade.is_wrong, grade.is_right

    points = []
    for threshold in sorted({*_CURVE_THRESHOLDS, current_threshold}):
        grades = [grade_turn(*pair) for pair in enumerate(predict(threshold))]
        coverage, wrong, right = (100 * np.mean(grades, axis=0)).tolist()
        points.append(
            {"threshold": threshold, "coverage": coverage, "wrong": wrong, "right": right}
        )
    return {"threshold": current_threshold, "turns": len(turns), "points": points}


def list_confused_entries(
    predictions: Sequence[Prediction], turns: Sequence[Turn], grader: AnswerGrader
) -> list[dict[str, Any]]:
    """Returns the most frequent pairs of an expected entry and the entry that was given instead.

    "expected" is None for the questions that should have been declined.
    """
    questions_by_pair = collections.defaultdict(list)
    for prediction, turn in zip(predictions, turns, strict=True):
        given, expected = prediction.snippet, turn.cited[0] if turn.cited else None
        if not given or given in turn.cited or not grader.is_gradable(turn):
            continue
        if grader.grade_prediction(prediction, turn).is_wrong:
            questions_by_pair[expected, given].append(turn.history[-1])
    ranked_pairs = sorted(questions_by_pair.items(), key=lambda i: (not i[0][0], -len(i[1])))
    return [
        {
            "expected": expected and _describe_entry(expected),
            "given": _describe_entry(given),
            "count": len(questions),
            "example": questions[0],
        }
        for (expected, given), questions in ranked_pairs[:_MAX_LISTED_PAIRS]
    ]


def list_similar_entries(
    snippets: Sequence[Snippet], encoder: QuestionEncoder
) -> list[dict[str, Any]]:
    """Returns the pairs of one entity's entries with nearly equal questions and unequal answers."""
    entries = group_entries(snippets)
    rows = [(index, text) for index, e in enumerate(entries) for text in e.search_questions]
    vectors = encoder.embed([text for _, text in rows], "compare entries")
    row_entries = np.array([index for index, _ in rows])
    entity_ids = _assign_ids([entry.entity for entry in entries])[row_entries]
    answer_ids = _assign_ids([entry.answer for entry in entries])[row_entries]
    nearest_pairs = []
    for start in range(0, len(rows), _SIMILARITY_CHUNK_SIZE):
        chunk = slice(start, start + _SIMILARITY_CHUNK_SIZE)
        is_rival = (entity_ids[chunk, None] == entity_ids) & (answer_ids[chunk, None] != answer_ids)
        similarities = np.where(is_rival, vectors[chunk] @ vectors.T, -1)
        nearest_pairs += [
            (float(similarities[offset, other]), sorted([start + offset, int(other)]))
            for offset, other in enumerate(similarities.argmax(-1))
            if similarities[offset, other] >= _MIN_DUPLICATE_SIMILARITY
        ]
    pairs: dict[tuple[int, ...], dict[str, Any]] = {}
    for similarity, row_indices in sorted(nearest_pairs, key=lambda pair: -pair[0]):
        pair_rows = [rows[index] for index in row_indices]
        described = [_describe_entry(entries[i].snippet) | {"question": q} for i, q in pair_rows]
        key = tuple(index for index, _ in pair_rows)
        pairs.setdefault(key, {"entries": described, "similarity": similarity})
        if len(pairs) == _MAX_LISTED_PAIRS:
            break
    return list(pairs.values())


def find_indexed_questions(selector: EntrySelector, turns: Sequence[Turn]) -> list[bool]:
    """Returns, for each turn, whether `selector` was built from its question with its label."""
    entities = Entities([snippet for entry in selector.entries for snippet in entry.snippets])
    questions_by_answer: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for entry in selector.entries:
        questions_by_answer[entry.entity, entry.answer] += entry.search_questions

    def is_indexed(turn: Turn) -> bool:
        question = turn.history[-1]
        if not turn.cited:
            return _contains_question(question, selector.out_of_scope_questions)
        return any(
            _contains_question(text, questions_by_answer[s.entity, s.answer])
            for s in turn.cited
            for text in (question, remove_entity_name(question, s.entity, s.domain, entities))
        )

    return [*map(is_indexed, turns)]


def describe_indexed_questions(is_indexed: Sequence[bool]) -> list[str]:
    """Returns a note on the result of `find_indexed_questions`, if any turn is indexed."""
    note = (
        f"{sum(is_indexed):,} of the {len(is_indexed):,} test turns repeat a question that the "
        "selector was built from, which raises its scores."
    )
    return [note] if any(is_indexed) else []


def list_evidence_warnings(
    corpus: Corpus, turns: Sequence[Turn], is_indexed: Sequence[bool], grader: AnswerGrader
) -> list[str]:
    """Returns what a report must state first if too few of `turns` are real and new.

    `turns` start with `corpus.test_questions`. The rest are real only if `corpus` has dialogues.
    """
    real_count = len(turns) if corpus.has_dialogues else len(corpus.test_questions)
    new_turns = [
        turn
        for index, turn in enumerate(turns[:real_count])
        if grader.is_gradable(turn) and not is_indexed[index]
    ]
    unanswerable_count = sum(not turn.cited for turn in new_turns)
    if len(new_turns) < _MIN_REAL_QUESTIONS:
        warning = (
            f"Too few real questions to judge this bot: {len(new_turns)} that it was not built "
            f"from, of at least {_MIN_REAL_QUESTIONS} needed. "
        )
        if not any(turn.cited for turn in turns):
            warning += "No test turn has an answer, so a bot that always declines would score 100. "
    elif unanswerable_count < _MIN_REAL_UNANSWERABLE_QUESTIONS:
        warning = (
            f"Too few real questions to judge when this bot declines: {unanswerable_count} that "
            f"the FAQ does not answer, of at least {_MIN_REAL_UNANSWERABLE_QUESTIONS} needed. "
        )
    else:
        return []
    return [warning + _TEST_QUESTIONS_ADVICE]


def _contains_question(text: str, questions: Sequence[str]) -> bool:
    words = normalize_words(text)
    return any(
        question_words == words
        or (
            len(question_words) >= _MIN_CONTAINED_WORDS
            and f" {' '.join(question_words)} " in f" {' '.join(words)} "
        )
        for question_words in map(normalize_words, questions)
    )


def _assign_ids(texts: Sequence[str]) -> np.ndarray:
    ids: dict[str, int] = {}
    return np.array([ids.setdefault(text, len(ids)) for text in texts])


def _describe_entry(snippet: Snippet) -> dict[str, str]:
    return {"id": snippet.id, "entity": snippet.entity, "question": snippet.question}

"""Ranks FAQ entries for a question, and estimates the probability that the best one answers it."""

import collections
import functools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ra2fd_jax.selection.entries import FaqEntry, scope_questions
from ra2fd_jax.selection.entry_index import EntryIndex
from ra2fd_jax.selection.lexical import (
    NgramVectorizer,
    compute_sparse_cosine,
    normalize_question,
)
from ra2fd_jax.selection.question_encoder import Encoding, QuestionEncoder

DEFAULT_THRESHOLD = 0.6
_CANDIDATE_COUNT = 5
_NEAREST_QUESTION_COUNT = 5  # Per candidate, for the token and n-gram similarities.
# The following weights were fitted on the development queries of six FAQs; see docs/answering.md.
_SCORE_WEIGHTS = np.array([0.05, 0.5, 0.05, 0.3, 0.1])  # Of a candidate's `Similarities`.
# A logistic model of the best score, the root of its margin over the next, and the FAQ's density.
_CONFIDENCE_WEIGHTS = np.array([9.29, 6.03, -7.11])
_CONFIDENCE_BIAS = -2.82
# In a tiny FAQ the margin is large and the density is low even for an unrelated question.
_MAX_MARGIN, _MIN_DENSITY = 0.2, 0.35
_TYPICAL_MARGIN = 0.1  # Of a correct selection.


class Similarities(NamedTuple):
    """Between a question and an entry."""

    nearest_question: float
    centroid: float
    answer: float
    tokens: float  # The weighted mean, over the question's tokens, of their best matches.
    ngrams: float


class Candidate(NamedTuple):
    entry: FaqEntry
    score: float  # Comparable to a cosine similarity.
    similarities: Similarities


class Selection(NamedTuple):
    """The result for one question.

    Attributes:
        candidates: Up to five entries, best first. Empty if no entry is in scope.
        confidence: The probability that the best candidate answers the question.
        coverage: That probability without the competition of the other candidates. If only this
            one is high, the question is ambiguous rather than out of scope.
    """

    candidates: tuple[Candidate, ...]
    confidence: float = 0.0
    coverage: float = 0.0


class EntrySelector:
    """Selects among `entries`, whose vectors under `encoder` are in `index`.

    Attributes:
        threshold: The confidence from which the best entry should be given as the answer.
        out_of_scope_questions: Examples of questions that no entry answers.
    """

    def __init__(
        self,
        entries: Sequence[FaqEntry],
        encoder: QuestionEncoder,
        index: EntryIndex,
        threshold: float = DEFAULT_THRESHOLD,
        out_of_scope_questions: Sequence[str] = (),
    ) -> None:
        self.entries, self.encoder, self.index = entries, encoder, index
        self.threshold, self.out_of_scope_questions = threshold, tuple(out_of_scope_questions)
        self._questions = [text for entry in entries for text in entry.search_questions]
        vectorizer = NgramVectorizer(self._questions)
        self._vectorize = functools.lru_cache(4096)(vectorizer.vectorize)
        examples = scope_questions(out_of_scope_questions, entries)
        self._example_entities = np.array([example.entity for example in examples], str)
        self._indices_by_entity = collections.defaultdict(list)
        for entry_index, entry in enumerate(entries):
            self._indices_by_entity[entry.entity].append(entry_index)

    def encode(self, questions: Sequence[str], progress: str = "") -> list[Encoding]:
        """Encodes `questions`, from which the entity's name must have been removed."""
        return self.encoder.encode(questions, progress)

    def select(self, question: Encoding, entities: Collection[str] | None = None) -> Selection:
        """Ranks the entries of `entities`, in which "" stands for no entity. None means all."""
        candidates = self._rank_candidates(question, entities)
        if not candidates:
            return Selection(())
        best = candidates[0]
        if _is_exact_match(question.text, best.entry):
            rivals = [other for other in candidates if _is_exact_match(question.text, other.entry)]
            return Selection(candidates, 1 / len({other.entry.answer for other in rivals}), 1.0)
        if self._is_out_of_scope(question, best):
            return Selection(candidates)
        rival_scores = [c.score for c in candidates if c.entry.answer != best.entry.answer]
        margin = best.score - max(rival_scores, default=best.score - _TYPICAL_MARGIN)
        confidence = self._compute_confidence(best.score, margin)
        coverage = self._compute_confidence(best.score, max(margin, _TYPICAL_MARGIN))
        return Selection(candidates, confidence, coverage)

    def _compute_confidence(self, score: float, margin: float) -> float:
        features = score, math.sqrt(min(margin, _MAX_MARGIN)), max(self.index.density, _MIN_DENSITY)
        return 1 / (1 + math.exp(-_CONFIDENCE_BIAS - float(_CONFIDENCE_WEIGHTS @ features)))

    def _is_out_of_scope(self, question: Encoding, best: Candidate) -> bool:
        """Whether an example for this entity is nearer than every question of the best entry."""
        similarities = self.index.compare_out_of_scope(question.vector)
        entity = best.entry.entity
        is_applicable = (self._example_entities == "") | (self._example_entities == entity)
        return bool((similarities[is_applicable] > best.similarities.nearest_question).any())

    def _rank_candidates(
        self, question: Encoding, entities: Collection[str] | None
    ) -> tuple[Candidate, ...]:
        if entities is None:
            indices = np.arange(len(self.entries))
        else:
            scopes = (self._indices_by_entity.get(entity, ()) for entity in dict.fromkeys(entities))
            indices = np.array([index for scope in scopes for index in scope], int)
        if not indices.size:
            return ()
        question_similarities, similarities = self.index.compare_vector(question.vector)
        order = np.argsort(-similarities[indices] @ _SCORE_WEIGHTS[:3], kind="stable")
        nearest_index = indices[similarities[indices, 0].argmax()]  # It has any exact match.
        candidates = [
            self._score_candidate(question, int(index), question_similarities, similarities[index])
            for index in dict.fromkeys([*indices[order[:_CANDIDATE_COUNT]], nearest_index])
        ]
        candidates.sort(key=lambda c: (not _is_exact_match(question.text, c.entry), -c.score))
        return tuple(candidates[:_CANDIDATE_COUNT])

    def _score_candidate(
        self,
        question: Encoding,
        entry_index: int,
        question_similarities: np.ndarray,
        vector_similarities: np.ndarray,
    ) -> Candidate:
        start, end = self.index.question_offsets[entry_index : entry_index + 2]
        nearest = start + np.argsort(-question_similarities[start:end])[:_NEAREST_QUESTION_COUNT]
        ngrams = self._vectorize(question.text)
        nearest_similarity, centroid_similarity, answer_similarity = vector_similarities.tolist()
        similarities = Similarities(
            nearest_question=nearest_similarity,
            centroid=centroid_similarity,
            answer=answer_similarity,
            tokens=self.index.compare_tokens(question, nearest),
            ngrams=max(
                compute_sparse_cosine(ngrams, self._vectorize(self._questions[index]))
                for index in nearest
            ),
        )
        score = float(_SCORE_WEIGHTS @ similarities)
        return Candidate(self.entries[entry_index], score, similarities)


def _is_exact_match(question: str, entry: FaqEntry) -> bool:
    return normalize_question(question) in map(normalize_question, entry.search_questions)

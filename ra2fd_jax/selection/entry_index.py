"""The vectors of an FAQ's questions and answers, and their similarities to a question."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np

from ra2fd_jax.retrieval import calibration
from ra2fd_jax.selection.entries import FaqEntry
from ra2fd_jax.selection.question_encoder import Encoding, QuestionEncoder, normalize_vectors

_DENSITY_SAMPLE_SIZE = 512


@dataclasses.dataclass(frozen=True)
class EntryIndex:
    """Vectors have unit length. Similarities are mapped to the reference encoder's scale.

    Attributes:
        question_vectors: [questions, hidden_size], ordered by entry.
        question_offsets: [entries + 1], where each entry's questions start.
        token_vectors: [tokens, hidden_size] in float16, ordered by question.
        token_offsets: [questions + 1], where each question's tokens start.
        answer_vectors: [entries, hidden_size].
        out_of_scope_vectors: [examples, hidden_size].
        scale: The map to the reference scale.
        density: The result of `_measure_density` before any fine-tuning.
    """

    question_vectors: np.ndarray
    question_offsets: np.ndarray
    token_vectors: np.ndarray
    token_offsets: np.ndarray
    answer_vectors: np.ndarray
    out_of_scope_vectors: np.ndarray
    scale: calibration.Calibration
    density: float = 0.0

    @functools.cached_property
    def centroids(self) -> np.ndarray:
        """[entries, hidden_size], the normalized mean of each entry's question vectors."""
        return normalize_vectors(np.add.reduceat(self.question_vectors, self.question_offsets[:-1]))

    def compare_vector(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the similarities to the questions [questions], and to the entries [entries, 3].

        The latter are to an entry's nearest question, its centroid and its answer.
        """
        similarities = self.question_vectors @ vector
        nearest = np.maximum.reduceat(similarities, self.question_offsets[:-1])
        columns = nearest, self.centroids @ vector, self.answer_vectors @ vector
        return similarities, self.scale.apply(np.stack(columns, -1))

    def compare_tokens(self, question: Encoding, question_indices: Iterable[int]) -> float:
        """Returns how well the tokens of those questions cover the tokens of `question`."""
        offsets = self.token_offsets
        blocks = [self.token_vectors[offsets[i] : offsets[i + 1]] for i in question_indices]
        tokens = np.concatenate(blocks, dtype=np.float32)
        # Not a BLAS call, whose threads compete with XLA's for the cores.
        similarities = np.einsum("qh,th->qt", question.token_vectors.astype(np.float32), tokens)
        best_matches = similarities.max(-1)
        return float(self.scale.apply(question.token_weights @ best_matches))

    def compare_out_of_scope(self, vector: np.ndarray) -> np.ndarray:
        """Returns the similarities to the out-of-scope examples [examples]."""
        return self.scale.apply(self.out_of_scope_vectors @ vector)


def build_entry_index(
    entries: Sequence[FaqEntry],
    encoder: QuestionEncoder,
    out_of_scope_texts: Sequence[str] = (),
) -> EntryIndex:
    """Encodes every question and answer of `entries`, which must not be empty."""
    questions = [text for entry in entries for text in entry.search_questions]
    encodings = encoder.encode(questions, "index questions")
    other_texts = [*(entry.search_answer for entry in entries), *out_of_scope_texts]
    other_vectors = encoder.embed(other_texts, "index answers")
    index = EntryIndex(
        question_vectors=np.stack([encoding.vector for encoding in encodings]),
        question_offsets=np.cumsum([0, *(len(entry.search_questions) for entry in entries)]),
        token_vectors=np.concatenate([encoding.token_vectors for encoding in encodings]),
        token_offsets=np.cumsum([0, *(len(encoding.token_vectors) for encoding in encodings)]),
        answer_vectors=other_vectors[: len(entries)],
        out_of_scope_vectors=other_vectors[len(entries) :],
        scale=_fit_scale(encoder),
    )
    return dataclasses.replace(index, density=_measure_density(index, entries))


def _fit_scale(encoder: QuestionEncoder) -> calibration.Calibration:
    comparison: calibration.Comparison = "question_topic"
    similarities = calibration.compute_probe_similarities(comparison, encoder.embed, encoder.embed)
    if not calibration.separates_probes(similarities):
        return calibration.Calibration()
    return calibration.fit_calibration(comparison, similarities)


def _measure_density(index: EntryIndex, entries: Sequence[FaqEntry]) -> float:
    """Returns the mean similarity of a question to the best other entry of its entity.

    Leaving its entry out makes a question out of scope, so this is what an unanswerable question
    on a related topic scores. `index` must come from an encoder that was not trained on `entries`.
    """
    entity_ids = np.unique([entry.entity for entry in entries], return_inverse=True)[1]
    question_count = len(index.question_vectors)
    sample = np.unique(np.linspace(0, question_count - 1, _DENSITY_SAMPLE_SIZE, dtype=int))
    entry_indices = np.searchsorted(index.question_offsets, sample, side="right") - 1
    similarities = index.question_vectors[sample] @ index.centroids.T
    is_rival = entity_ids[entry_indices, None] == entity_ids
    is_rival[np.arange(len(sample)), entry_indices] = False
    return float(index.scale.apply(similarities.max(-1, where=is_rival, initial=0)).mean())

"""The nearest-question lookup, which a report shows as the baseline of an answer policy."""

from collections.abc import Sequence

import numpy as np

from ra2fd_jax.data.records import Prediction, Snippet, Turn
from ra2fd_jax.pipeline.reporting.evaluation_turns import list_questions
from ra2fd_jax.selection.question_encoder import QuestionEncoder

LOOKUP_THRESHOLD = 0.6  # A cosine similarity.


class NearestQuestionLookup:
    """Answers with the snippet whose question, after its entity's name, is the most similar.

    It reads only the last utterance, and `encoder` is not fine-tuned.
    """

    def __init__(self, snippets: Sequence[Snippet], encoder: QuestionEncoder, refusal: str) -> None:
        self._encoder, self._refusal = encoder, refusal
        rows = [(s, text) for s in snippets for text in list_questions([s]) or [s.answer]]
        self._snippets = [snippet for snippet, _ in rows]
        texts = [f"{snippet.entity} {text}".strip() for snippet, text in rows]
        self._vectors = encoder.embed(texts, "index the lookup")

    def find_nearest(self, turns: Sequence[Turn]) -> list[Prediction]:
        """Returns each turn's nearest answer, with its cosine similarity as the confidence."""
        predictions = []
        for vector in self._encoder.embed([turn.history[-1] for turn in turns]):
            similarities = self._vectors @ vector
            snippet = self._snippets[np.argmax(similarities)]
            confidence = float(similarities.max())
            predictions.append(
                Prediction(
                    snippet.answer, retrieved=(snippet,), confidence=confidence, outcome="stored"
                )
            )
        return predictions

    def apply_threshold(
        self, predictions: Sequence[Prediction], threshold: float = LOOKUP_THRESHOLD
    ) -> list[Prediction]:
        """Replaces each result of `find_nearest` that is below `threshold` with the refusal."""
        return [
            prediction
            if prediction.confidence >= threshold
            else Prediction(
                self._refusal, retrieved=(), confidence=prediction.confidence, outcome="declined"
            )
            for prediction in predictions
        ]

"""Computes the metrics that `config.metrics` selects, for predictions on the test turns."""

import collections
import functools
from collections.abc import Sequence

from ra2fd_jax.config import Config
from ra2fd_jax.data.entities import contains_name
from ra2fd_jax.data.records import Corpus, Prediction
from ra2fd_jax.inference.neural_scorers import BertScorer, EntailmentScorer
from ra2fd_jax.metrics import answer_grading, faithfulness, java_meteor, meteor
from ra2fd_jax.metrics.accumulator import MetricAccumulator, TurnStatistics, make_mean_statistics
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.metrics.prediction_metrics import PredictionMetrics, get_scorer_versions
from ra2fd_jax.pipeline.fingerprints import fingerprint_model
from ra2fd_jax.report.systems import TEST_QUESTIONS_GROUP
from ra2fd_jax.runtime.hardware import resolve_compute_dtype
from ra2fd_jax.runtime.platforms import get_platform


class PredictionScorer:
    """Scores predictions for `corpus.test`, which starts with any `corpus.test_questions`.

    Attributes:
        corpus: Holds the test turns and the knowledge base.
        has_meteor: Whether METEOR is enabled and its data is available.
        notes: Why any metric is omitted.
    """

    def __init__(self, config: Config, corpus: Corpus, grader: AnswerGrader) -> None:
        self.corpus = corpus
        self.notes: list[str] = []
        self._grader = grader
        self._metrics_config = metrics_config = config.metrics
        self._dtype = config.model.dtype
        self._reports_refusals = bool(config.compose.declines or corpus.test_questions)

        meteor_error = meteor.ensure_wordnet() if metrics_config.meteor else ""
        if meteor_error:
            self.notes.append(f"METEOR and the totals that include it are omitted. {meteor_error}")
        self.has_meteor = metrics_config.meteor and not meteor_error
        self._meteor_jar = (
            java_meteor.find_jar(metrics_config.meteor_jar) if metrics_config.meteor else None
        )

        self._has_bertscore = metrics_config.bertscore != "off"
        if metrics_config.bertscore == "auto" and not get_platform().enables_bertscore_by_default:
            self._has_bertscore = False
            self.notes.append("BERTScore is omitted on a CPU. Pass --config.metrics.bertscore=on.")

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        """Everything that the scores depend on, besides the replies and the data."""
        config, dtype = self._metrics_config, resolve_compute_dtype(self._dtype)
        versions = get_scorer_versions() | {"checks": str(faithfulness.VERSION)}
        if self.corpus.snippets:
            versions["judge"] = str(answer_grading.VERSION)
        if self.has_meteor:
            versions["meteor"] = f"NLTK {versions['nltk']}"
        if self._meteor_jar:
            versions["meteor_1_5"] = "METEOR 1.5, -l en -norm"
        if self._has_bertscore:
            model = fingerprint_model(config.bertscore_model)
            versions["bertscore"] = f"{model}, layer {config.bertscore_layer}, no idf, {dtype}"
        if config.entailment:
            versions["entailed"] = f"{fingerprint_model(config.entailment_model)}, {dtype}"
        return versions

    @functools.cached_property
    def groups(self) -> dict[str, list[int]]:
        """The indices of the test turns in each non-empty group that the report breaks out."""
        turns = self.corpus.test
        question_count = len(self.corpus.test_questions)
        if self.corpus.has_dialogues:
            train_subjects = {turn.subject for turn in self.corpus.train} - {""}
            unseen_subjects = {turn.subject for turn in turns} - train_subjects - {""}
            masks = {
                "seen": [turn.subject in train_subjects for turn in turns],
                "unseen": [bool(train_subjects) and t.subject in unseen_subjects for t in turns],
                "named": [
                    any(contains_name(text, s.entity) for s in turn.cited for text in turn.history)
                    for turn in turns
                ],
            }
        else:
            masks = {
                "answerable": [bool(turn.cited) for turn in turns],
                "unanswerable": [not turn.cited for turn in turns],
            }
        # In a corpus with dialogues, the test questions belong to no other group.
        start = question_count if self.corpus.has_dialogues else 0
        groups = {TEST_QUESTIONS_GROUP: [*range(question_count)]} | {
            name: [index for index in range(start, len(turns)) if mask[index]]
            for name, mask in masks.items()
        }
        return {name: indices for name, indices in groups.items() if indices}

    def validate(self) -> None:
        """Raises InputError now if a neural scorer cannot be loaded."""
        self._load_neural_scorers()

    def __call__(self, predictions: Sequence[Prediction]) -> MetricAccumulator:
        """Returns the per-turn statistics of `predictions`, one for each test turn."""
        turns, replies = self.corpus.test, [prediction.reply for prediction in predictions]
        statistics: dict[str, TurnStatistics] = {}
        if jar := self._meteor_jar:
            references = [turn.response for turn in turns]
            statistics["meteor_1_5"] = java_meteor.compute_statistics(replies, references, jar)
        for name, scorer in self._load_neural_scorers().items():
            statistics[name] = [*map(make_mean_statistics, scorer.compute_scores(replies, turns))]
        if self.corpus.snippets:
            statistics |= self._grade_answers(predictions)
        return PredictionMetrics(
            predictions, turns, self.has_meteor, self._grader.entities, statistics
        )

    def list_retrieval_notes(self) -> list[str]:
        """Returns what a report must state beside retrieval scores."""
        notes = [*self.corpus.retrieval_notes]
        if uncited_count := sum(not turn.cited for turn in self.corpus.test):
            notes.append(
                f"The knowledge of {uncited_count} test turns cannot be retrieved, so they count "
                "as misses."
            )
        return notes

    def _grade_answers(self, predictions: Sequence[Prediction]) -> dict[str, TurnStatistics]:
        reports_refusals = self._reports_refusals or any(p.outcome for p in predictions)
        statistics = collections.defaultdict(list)
        for prediction, turn in zip(predictions, self.corpus.test, strict=True):
            grade = self._grader.grade_prediction(prediction, turn)
            is_gradable = self._grader.is_gradable(turn)
            for metric, value in ("right", grade.is_right), ("wrong", grade.is_wrong):
                statistics[metric].append(
                    make_mean_statistics(100 * value if is_gradable else None)
                )
            if reports_refusals:
                statistics["declined"].append(make_mean_statistics(100 * grade.is_declined))
        return dict(statistics)

    def _load_neural_scorers(self) -> dict[str, BertScorer | EntailmentScorer]:
        """Not cached, since they would hold device memory throughout training."""
        config = self._metrics_config
        scorers: dict[str, BertScorer | EntailmentScorer] = {}
        if self._has_bertscore:
            scorers["bertscore"] = BertScorer(
                config.bertscore_model, config.bertscore_layer, self._dtype
            )
        if config.entailment:
            scorers["entailed"] = EntailmentScorer(config.entailment_model, self._dtype)
        return scorers

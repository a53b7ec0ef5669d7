"""`ra2fd evaluate`: scores a predictions file, a model or a retriever outside any run."""

import collections
import contextlib
from pathlib import Path
from typing import Any

from ra2fd_jax.config import Config
from ra2fd_jax.data.corpus import resolve_data_directory
from ra2fd_jax.data.datasets import dstc9
from ra2fd_jax.data.formats import dstc9_submissions
from ra2fd_jax.data.formats.dstc9_submissions import SubmissionRecord
from ra2fd_jax.data.formats.prediction_files import read_predictions
from ra2fd_jax.data.records import Corpus, Prediction
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.responder import Responder
from ra2fd_jax.metrics import dstc9_official
from ra2fd_jax.metrics.accumulator import MetricAccumulator
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.metrics.prediction_metrics import compute_retrieval_statistics, get_scorer_versions
from ra2fd_jax.pipeline.inputs.corpus_loading import NOTHING_TO_RETRIEVE, has_retrieval_candidates
from ra2fd_jax.pipeline.planning import load_run_corpus
from ra2fd_jax.pipeline.reporting.comparison import summarize_scores
from ra2fd_jax.pipeline.reporting.evaluation_turns import select_test_turns
from ra2fd_jax.pipeline.reporting.policy_diagnostics import (
    describe_indexed_questions,
    find_indexed_questions,
)
from ra2fd_jax.pipeline.reporting.prediction_scoring import PredictionScorer
from ra2fd_jax.pipeline.stages import evaluate
from ra2fd_jax.pipeline.task_graph import make_compute_config
from ra2fd_jax.retrieval.retriever import Retriever
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.retrieval.retriever_files import is_retriever_directory, read_retriever_source
from ra2fd_jax.runtime.process import configure_runtime
from ra2fd_jax.storage.files import dump_json_lines, validate_output_path, write_atomically

_NOT_FINE_TUNED_NOTE = (
    "Only a run fine-tunes an encoder. To score a run's, pass --retriever=RUN/retriever."
)
_POLICY_NOTE = "The replies are the answer policy's. --nofallback scores the student alone."
_GOLD_DETECTION_NOTE = (
    "The official scores take the knowledge-seeking turns from the labels, whereas the "
    "challenge's entries had to detect them."
)


def evaluate_system(
    config: Config,
    *,
    predictions_path: Path | None = None,
    model: str = "",
    retriever: str = "",
    output_path: Path | None = None,
    submission_path: Path | None = None,
    overwrite: bool = False,
    fallback: bool = True,
) -> dict[str, Any]:
    """Returns a system's scores on the test turns, as the JSON object that the command prints.

    Args:
        config: Selects the data, the metrics and the decoding options.
        predictions_path: A file of replies. It excludes `model` and `retriever`.
        model: An export that answers the test turns.
        retriever: A method or a run's retriever directory, alone or for `model`.
        output_path: Receives the predictions of `model`.
        submission_path: Receives the predictions as a DSTC9 challenge entry.
        overwrite: Whether to replace those two files.
        fallback: Whether to apply the answer policy of `model`. If False, its student runs alone.

    Raises:
        InputError: The arguments contradict each other, or a file or a model is invalid.
    """
    configure_runtime()
    make_compute_config(config)  # Raises before any data is read.
    if bool(predictions_path) == bool(model or retriever):
        raise InputError("Pass either --predictions, or else --model, --retriever or both.")
    if output_path and not model:
        raise InputError("--output is for the replies of a --model.")
    if submission_path and not (model or predictions_path):
        raise InputError("--entry needs --model or --predictions.")
    if submission_path and config.data.name != "dstc9":
        raise InputError(f"--entry is for DSTC9, but data.name={config.data.name}.")
    _validate_paths(predictions_path, output_path, submission_path, overwrite)
    retriever_config = _resolve_retriever_config(config, retriever) if retriever else None

    needs_choices = retriever or config.retrieval.method_names
    corpus = load_run_corpus(config, ("test",) if needs_choices else ())
    if not (corpus.has_dialogues or corpus.test_questions):
        raise InputError(
            "There are no test turns. Pass chat logs as --config.data.dialogues, or a table of "
            "questions as --config.data.test_questions."
        )
    corpus = select_test_turns(corpus, config.compose.refusal, has_student=False)
    labels = _read_dstc9_labels(config, corpus, submission_path)
    predictions, submission = None, None
    summary: dict[str, Any] = {"scores": {}, "notes": []}
    if predictions_path:
        predictions, submission = read_predictions(
            predictions_path, corpus.test, corpus.knowledge_base, labels
        )
    grader = AnswerGrader(corpus.knowledge_base, config.compose.refusal)
    scorer = PredictionScorer(config, corpus, grader)
    if model:
        scorer.validate()
        responder = _load_responder(config, corpus, model, retriever_config, fallback)
        predictions, summary = _generate_predictions(config, corpus, responder, output_path)
    if predictions is None:
        assert retriever_config
        accumulator, summary = _score_retriever(config, corpus, retriever_config)
        versions, notes = get_scorer_versions("ra2fd-jax"), []
    else:
        accumulator, versions, notes = scorer(predictions), scorer.versions, [*scorer.notes]

    result = {"test_turns": len(corpus.test), **summarize_scores(accumulator, scorer.groups)}
    result["scores"] |= summary.pop("scores")
    notes += [*corpus.notes, *summary.pop("notes")]
    if retriever_config:
        result["retriever"] = retriever_config.get_effective_settings()
        if _skips_fine_tuning(config, retriever_config):
            notes.append(_NOT_FINE_TUNED_NOTE)
    if outcomes := collections.Counter(p.outcome for p in predictions or () if p.outcome):
        result["outcomes"] = dict(outcomes)
    if "r@1" in result["scores"]:
        notes += scorer.list_retrieval_notes()
    if predictions and labels and len(corpus.test) == sum(label.target for label in labels):
        if not submission:
            submission = dstc9_submissions.build_submission(predictions, labels)
            notes.append(_GOLD_DETECTION_NOTE)
        result["official"] = dstc9_official.compute_official_scores(
            submission, labels, scorer.has_meteor
        )
        versions = versions | dstc9_official.get_library_versions()
        if submission_path:
            dstc9_submissions.write_submission(submission_path, submission)
    return result | summary | {"scorers": versions, "notes": notes}


def _validate_paths(
    predictions_path: Path | None,
    output_path: Path | None,
    submission_path: Path | None,
    overwrite: bool,
) -> None:
    paths = [path.resolve() for path in (predictions_path, output_path, submission_path) if path]
    if len(set(paths)) < len(paths):
        raise InputError("--predictions, --output and --entry must be different files.")
    for path in filter(None, (output_path, submission_path)):
        validate_output_path(path, overwrite, is_file=True)


def _resolve_retriever_config(config: Config, method_or_directory: str) -> RetrieverConfig:
    if is_retriever_directory(method_or_directory):
        return read_retriever_source(method_or_directory, {})[1]
    return config.make_retriever_config(method_or_directory)


def _skips_fine_tuning(config: Config, retriever_config: RetrieverConfig) -> bool:
    """Whether it uses a pretrained encoder that a run with `config` would fine-tune."""
    return any(
        name == config.get_encoder(role).name and config.get_encoder(role).epochs
        for role, name in retriever_config.encoder_names.items()
    )


def _read_dstc9_labels(
    config: Config, corpus: Corpus, submission_path: Path | None
) -> list[SubmissionRecord] | None:
    if config.data.name != "dstc9":
        return None
    directory = resolve_data_directory("dstc9", config.data.dir) / dstc9.SPLIT_DIRECTORIES[-1]
    labels = dstc9_submissions.read_submission(directory / "labels.json")
    if submission_path:
        message_prefix = f"{submission_path} cannot be written"
        dstc9_submissions.validate_target_count(len(corpus.test), labels, message_prefix)
    return labels


def _load_retriever(corpus: Corpus, retriever_config: RetrieverConfig, dtype: str) -> Retriever:
    if not has_retrieval_candidates(corpus):
        raise InputError(NOTHING_TO_RETRIEVE)
    return Retriever(corpus.knowledge_base, retriever_config, dtype)


def _load_responder(
    config: Config,
    corpus: Corpus,
    model: str,
    retriever_config: RetrieverConfig | None,
    fallback: bool,
) -> Responder:
    dtype, mesh = config.model.dtype, config.mesh
    responder = Responder.load(model, dtype, mesh.fsdp, mesh.tensor, fallback=fallback)
    if not retriever_config:
        return responder
    responder.model_spec.validate_uses_knowledge()  # Before the knowledge base is indexed.
    return responder.replace(retriever=_load_retriever(corpus, retriever_config, dtype))


def _generate_predictions(
    config: Config, corpus: Corpus, responder: Responder, output_path: Path | None
) -> tuple[list[Prediction], dict[str, Any]]:
    # The file is opened first, so that an unwritable path fails before any decoding.
    with write_atomically(output_path) if output_path else contextlib.nullcontext() as path:
        predictions, summary = evaluate.predict_and_measure_latency(
            responder,
            corpus.test,
            config.model.dtype,
            batch_size=config.decode_batch_size,
            progress="evaluate",
            **config.decode.to_dict(),
        )
        if path:
            dump_json_lines(path, evaluate.serialize_predictions(corpus.test, predictions))
    if responder.policy:
        is_indexed = find_indexed_questions(responder.policy.selector, corpus.test)
        summary["notes"] += describe_indexed_questions(is_indexed)
        if responder.has_model:
            summary["notes"].append(_POLICY_NOTE)
    return predictions, summary


def _score_retriever(
    config: Config, corpus: Corpus, retriever_config: RetrieverConfig
) -> tuple[MetricAccumulator, dict[str, Any]]:
    retriever = _load_retriever(corpus, retriever_config, config.model.dtype)
    rankings = retriever.rank_snippets(corpus.test, progress="retrieve")
    searchable_turns = [*filter(retriever.can_search, corpus.test)]
    seconds = evaluate.measure_median_latency(retriever.rank_snippets, searchable_turns)
    return MetricAccumulator(compute_retrieval_statistics(rankings, corpus.test), ()), {
        "scores": {"seconds_per_query": seconds},
        "notes": [],
        "hardware": evaluate.describe_hardware(config.model.dtype),
    }

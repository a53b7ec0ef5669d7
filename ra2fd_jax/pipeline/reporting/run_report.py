"""Scores a run's predictions, and writes its report."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.config.sections import DataSection
from ra2fd_jax.data.formats.prediction_files import read_predictions
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.fingerprints import fingerprint_citations, fingerprint_snippets
from ra2fd_jax.pipeline.pipeline_task import PipelineTask
from ra2fd_jax.pipeline.reporting import comparison
from ra2fd_jax.pipeline.reporting.prediction_scoring import PredictionScorer
from ra2fd_jax.pipeline.run_directories import REPORT_FORMAT
from ra2fd_jax.pipeline.run_manifest import RunManifest
from ra2fd_jax.report.sanitization import replace_unprintable
from ra2fd_jax.storage.files import compute_file_digest, write_json_lines
from ra2fd_jax.storage.json_files import read_json_lines, read_versioned_json
from ra2fd_jax.training.curves import read_loss_curves

_SAMPLE_TURN_COUNT = 4
_SAMPLE_UTTERANCE_COUNT = 3
_MAX_SAMPLE_CHARACTERS = 400


def write_run_report(
    manifest: RunManifest,
    current_tasks: Sequence[PipelineTask],
    scorer: PredictionScorer,
    data_config: DataSection,
    extra_notes: Sequence[str] = (),
) -> tuple[str, dict[str, dict[str, float]]]:
    """Writes the report on `current_tasks` to the run directory.

    Returns:
        The terminal text, with sample replies and the score tables, and each system's scores.
    """
    run_directory, corpus = manifest.run_directory, scorer.corpus
    summaries = {task.name: manifest.get_summary(task.name) or {} for task in current_tasks}
    evaluations = {
        task.output_path.stem: task for task in current_tasks if task.stage == "evaluate"
    }
    prediction_paths = {system: task.output_path for system, task in evaluations.items()}
    for system, path in prediction_paths.items():
        _update_scores_file(comparison.get_scores_path(run_directory, system), path, scorer)
    evaluation_summaries = {system: summaries[task.name] for system, task in evaluations.items()}
    training_summaries = {name: value for name, value in summaries.items() if "epochs" in value}

    notes = [*corpus.notes, *scorer.notes]
    if "inject" in training_summaries:
        notes += corpus.injection_notes
    if any(system.startswith("rag") for system in evaluations):
        notes += scorer.list_retrieval_notes()
    elif "export" in evaluations:
        notes += corpus.retrieval_notes
    for name, summary in (*training_summaries.items(), *evaluation_summaries.items()):
        notes += [f"{name}: {note}" for note in summary.get("notes", [])]
    notes += [*summaries.get("fallback", {}).get("notes", []), *extra_notes]

    report: dict[str, Any] = {
        "format": REPORT_FORMAT,
        "title": run_directory.resolve().name,
        "data": {
            "name": data_config.name,
            "test_split": data_config.test_split,
            "limit": data_config.limit,
        },
        "test_turns": len(corpus.test),
        **comparison.compare_systems(
            {system: (run_directory, system) for system in evaluations},
            {system: summary["scores"] for system, summary in evaluation_summaries.items()},
        ),
        "hardware": {name: summary["hardware"] for name, summary in evaluation_summaries.items()},
        "training": {
            name: summary | {"curves": read_loss_curves(run_directory / name)}
            for name, summary in training_summaries.items()
        },
        "notes": notes,
    }
    for name, summary in evaluation_summaries.items():
        for key in filter(summary.__contains__, comparison.POLICY_SECTIONS):
            report.setdefault(key, {})[name] = summary[key]
        for key in filter(summary.__contains__, ("warnings", "similar_entries")):
            report.setdefault(key, []).extend(summary[key])
    tables = comparison.write_report(report, run_directory)
    return "\n\n".join([*_format_sample_replies(prediction_paths), tables]), report["systems"]


def _update_scores_file(path: Path, predictions_path: Path, scorer: PredictionScorer) -> None:
    """Writes the per-turn statistics, unless those at `path` come from the same inputs."""
    corpus = scorer.corpus
    provenance = {
        "predictions": compute_file_digest(predictions_path),
        "knowledge": fingerprint_snippets(corpus.knowledge_base),
        "choices": fingerprint_citations(corpus.test),
        "scorers": scorer.versions,
    }
    with contextlib.suppress(InputError):  # The file is absent or damaged.
        stored = read_versioned_json(path, comparison.SCORES_FORMAT)
        if (stored.get("made_from"), stored.get("groups")) == (provenance, scorer.groups):
            return
    predictions, _ = read_predictions(predictions_path, corpus.test, corpus.knowledge_base, None)
    statistics = scorer(predictions).statistics
    stored = {
        "format": comparison.SCORES_FORMAT,
        "made_from": provenance,
        "groups": scorer.groups,
        "rows": {metric: table.tolist() for metric, table in statistics.items()},
    }
    write_json_lines(path, [stored])


def _format_sample_replies(prediction_paths: Mapping[str, Path]) -> list[str]:
    """The turns are evenly spaced, and not selected by score."""
    rows_by_system = [
        [row for _, row in subsample_evenly(read_json_lines(path), _SAMPLE_TURN_COUNT)]
        for path in prediction_paths.values()
    ]
    samples = []
    for rows in zip(*rows_by_system, strict=True):
        texts = {
            "dialogue": " / ".join(rows[0]["history"][-_SAMPLE_UTTERANCE_COUNT:]),
            "knowledge": rows[0]["knowledge"],
        }
        for system, row in zip(prediction_paths, rows, strict=True):
            texts[system] = row["prediction"]
        lines = [f"{label:>9}: {_shorten_sample(text)}" for label, text in texts.items()]
        samples.append("\n".join(lines))
    return samples


def _shorten_sample(text: str) -> str:
    if (omitted_count := len(text) - _MAX_SAMPLE_CHARACTERS) > 0:
        text = f"{text[:_MAX_SAMPLE_CHARACTERS]} [and {omitted_count:,} more characters]"
    return replace_unprintable(text)

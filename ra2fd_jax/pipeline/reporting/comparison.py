"""Compares systems by their stored predictions and per-turn scores, and writes the report files."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics.accumulator import MetricAccumulator
from ra2fd_jax.metrics.faithfulness import CHECKS
from ra2fd_jax.pipeline.run_directories import (
    REPORT_FILE,
    REPORT_FORMAT,
    RUN_FILE,
    PredictionRows,
    SystemSource,
    find_evaluated_systems,
    get_predictions_path,
    read_aligned_predictions,
)
from ra2fd_jax.report.sanitization import replace_unprintable
from ra2fd_jax.report.systems import TEST_QUESTIONS_GROUP
from ra2fd_jax.storage.files import (
    compute_file_digest,
    validate_output_path,
    write_atomically,
    write_json,
)
from ra2fd_jax.storage.json_files import read_versioned_json

SCORES_FORMAT = 1
_PAGE_FILE, _PLOT_FILE = "report.html", "report.svg"
_WORST_REPLY_COUNT = 10
# The keys of report.json that only a run with an answer policy has. Each maps systems to values.
POLICY_SECTIONS = ("threshold_curves", "confused_entries")


class _StoredScores(NamedTuple):
    """What a comparison uses of scores/SYSTEM.json."""

    accumulator: MetricAccumulator
    groups: dict[str, list[int]]  # Turn indices by group name.
    scorer_versions: dict[str, str]


def get_scores_path(run_directory: Path, system: str) -> Path:
    """Returns the path of the file with the per-turn scores of `system`."""
    return run_directory / "scores" / f"{system}.json"


def summarize_scores(
    accumulator: MetricAccumulator, groups: Mapping[str, Sequence[int]]
) -> dict[str, Any]:
    """Returns a system's scores and intervals, overall and on each group's turn indices."""
    summary: dict[str, Any] = {
        "scores": accumulator.compute_scores(),
        "intervals": accumulator.compute_intervals(),
    }
    if groups:
        summary["groups"] = {
            name: {"turns": len(indices), **summarize_scores(accumulator.select_turns(indices), {})}
            for name, indices in groups.items()
        }
    return summary


def compare_systems(
    sources: Mapping[str, SystemSource], timings: Mapping[str, Mapping[str, float]]
) -> dict[str, Any]:
    """Returns the keys of report.json that derive from the systems' replies.

    Args:
        sources: Each system's run directory and name, by display name.
        timings: Each system's measurements. Only the `seconds_*` keys are used.

    Raises:
        InputError: The test turns differ, or a scores file is missing or outdated.
    """
    predictions = read_aligned_predictions(sources)
    stored_scores = {name: _read_scores(*source) for name, source in sources.items()}
    accumulators = {name: scores.accumulator for name, scores in stored_scores.items()}
    # Only groups with equal members are comparable: "seen" depends on a run's training dialogues.
    first_groups, *other_groups = [scores.groups for scores in stored_scores.values()] or [{}]
    groups = {
        group: indices
        for group, indices in first_groups.items()
        if all(other.get(group) == indices for other in other_groups)
    }
    summaries = {name: summarize_scores(accumulators[name], groups) for name in sources}
    for name, summary in summaries.items():
        summary["scores"] |= {
            metric: value
            for metric, value in timings[name].items()
            if metric.startswith("seconds_")
        }
    results: dict[str, Any] = _merge_summaries(summaries) | {
        "differences": _compute_differences(accumulators),
        "groups": {
            group: {"turns": len(indices)}
            | _merge_summaries({name: summaries[name]["groups"][group] for name in sources})
            for group, indices in groups.items()
        },
        "worst": {
            name: _find_worst_replies(predictions[name], accumulators[name]) for name in sources
        },
        "scorers": {name: scores.scorer_versions for name, scores in stored_scores.items()},
    }
    if indices := groups.get(TEST_QUESTIONS_GROUP):
        results["groups"][TEST_QUESTIONS_GROUP]["differences"] = _compute_differences(
            {name: accumulator.select_turns(indices) for name, accumulator in accumulators.items()}
        )
    outcomes = {
        name: dict(collections.Counter(row["outcome"] for row in rows))
        for name, rows in predictions.items()
        if all("outcome" in row for row in rows)
    }
    return results | ({"outcomes": outcomes} if outcomes else {})


def write_report(report: dict[str, Any], output_directory: Path) -> str:
    """Writes report.html, report.svg and report.json. Returns the tables and notes as text."""
    # matplotlib is slow to import, and most users of this module draw nothing.
    from ra2fd_jax.report.html_page import render_page
    from ra2fd_jax.report.terminal_tables import render_score_tables
    from ra2fd_jax.report.tradeoff_plot import render_tradeoff_svg

    for filename, render in (_PAGE_FILE, render_page), (_PLOT_FILE, render_tradeoff_svg):
        with write_atomically(output_directory / filename) as temporary_path:
            temporary_path.write_text(render(report), encoding="utf-8")
    write_json(output_directory / REPORT_FILE, report)
    # The warnings come last, where a terminal leaves them visible.
    warnings = [f"WARNING: {warning}" for warning in report.get("warnings", [])]
    notes = map(replace_unprintable, [*report["notes"], *warnings])
    footer = f"Full report: {output_directory / _PAGE_FILE}"
    return "\n\n".join([render_score_tables(report), *notes, footer])


def compare_runs(
    run_directories: Sequence[Path], output_directory: Path, overwrite: bool = False
) -> str:
    """Writes one report of all the runs' systems, and returns its tables and notes as text.

    Raises:
        InputError: The runs are not comparable, `output_directory` is a run directory, or it has a
            report and `overwrite` is False.
    """
    if (output_directory / RUN_FILE).exists():
        raise InputError(
            f"{output_directory} is a run directory, whose report would be replaced. "
            "Choose another --output."
        )
    for filename in (_PAGE_FILE, _PLOT_FILE, REPORT_FILE):
        validate_output_path(output_directory / filename, overwrite)
    sources = find_evaluated_systems(run_directories)
    reports = {
        run: read_versioned_json(run / REPORT_FILE, REPORT_FORMAT) for run in run_directories
    }
    prefixes = {run: name.removesuffix(system) for name, (run, system) in sources.items()}

    def merge_section(key: str) -> dict[str, Any]:
        return {
            prefixes[run] + name: value
            for run, run_report in reports.items()
            for name, value in run_report.get(key, {}).items()
        }

    def merge_messages(key: str) -> list[str]:
        return [
            f"{prefixes[run][:-1] or run.name}: {message}"
            for run, run_report in reports.items()
            for message in run_report.get(key, [])
        ]

    first_report = reports[run_directories[0]]
    report = {
        **{key: first_report[key] for key in ("format", "data", "test_turns")},
        "title": ", ".join(prefixes[run][:-1] or run.resolve().name for run in reports),
        **compare_systems(sources, merge_section("systems")),
        "hardware": merge_section("hardware"),
        "training": merge_section("training"),
        "notes": merge_messages("notes"),
    }
    report |= {key: section for key in POLICY_SECTIONS if (section := merge_section(key))}
    if warnings := merge_messages("warnings"):
        report["warnings"] = warnings
    return write_report(report, output_directory)


def _read_scores(run_directory: Path, system: str) -> _StoredScores:
    path = get_scores_path(run_directory, system)
    advice = "Repeat the run's command with --stages=evaluate."
    if not path.exists():
        raise InputError(f"{path} is missing. {advice}")
    stored = read_versioned_json(path, SCORES_FORMAT)
    predictions_path = get_predictions_path(run_directory, system)
    if stored["made_from"]["predictions"] != compute_file_digest(predictions_path):
        raise InputError(f"{path} scores other predictions than {predictions_path}. {advice}")
    return _StoredScores(
        accumulator=MetricAccumulator(stored["rows"], turns=()),
        groups=stored["groups"],
        scorer_versions=stored["made_from"]["scorers"],
    )


def _compute_differences(accumulators: Mapping[str, MetricAccumulator]) -> list[dict[str, Any]]:
    return [
        {
            "system": system,
            "versus": versus,
            "scores": accumulators[system].compute_differences(accumulators[versus]),
        }
        for versus, system in itertools.combinations(accumulators, 2)
    ]


def _merge_summaries(summaries: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    return {
        "systems": {name: summary["scores"] for name, summary in summaries.items()},
        "intervals": {name: summary["intervals"] for name, summary in summaries.items()},
    }


def _find_worst_replies(
    rows: PredictionRows, accumulator: MetricAccumulator
) -> list[dict[str, Any]]:
    """Orders the replies by a wrong answer, by their failed checks, and by the lowest KF1."""
    statistics = accumulator.statistics  # For a mean, a turn's row is (score, weight).
    failure_masks = {
        check: (statistics[check][:, 0] == 0) & (statistics[check][:, 1] > 0)
        for check in (*CHECKS, "entailed")
        if check in statistics
    }
    kf1 = statistics["kf1"][:, 0]
    sort_keys = [kf1, -np.sum([*failure_masks.values()], axis=0)]
    if "wrong" in statistics:
        failure_masks["wrong"] = statistics["wrong"][:, 0] > 0
        sort_keys.append(~failure_masks["wrong"])
    order = np.lexsort(sort_keys)
    replies = []
    for index in order[:_WORST_REPLY_COUNT].tolist():
        row = rows[index]
        failed_checks = [check for check, mask in failure_masks.items() if mask[index]]
        reply = {"turn": index + 1, "kf1": kf1[index], "failed": failed_checks}
        reply |= {key: row[key] for key in ("history", "knowledge", "response", "prediction")}
        if snippet := row.get("snippet"):
            reply["retrieved"] = snippet["answer"]
        replies.append(reply)
    return replies

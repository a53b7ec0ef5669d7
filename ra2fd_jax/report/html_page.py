"""Renders report.html: a single file with no scripts and no external resources."""

from typing import Any

import jinja2

from ra2fd_jax.report import columns, differences, systems
from ra2fd_jax.report.coverage_plot import render_coverage_plot
from ra2fd_jax.report.sanitization import sanitize_for_markup
from ra2fd_jax.report.tradeoff_plot import render_tradeoff_panels
from ra2fd_jax.report.training_curves import render_training_curves

_OPTIONAL_KEYS = (
    "data",
    "intervals",
    "groups",
    "worst",
    "training",
    "hardware",
    "scorers",
    "notes",
    "warnings",
    "outcomes",
    "threshold_curves",
    "confused_entries",
    "similar_entries",
)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ra2fd_jax.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(get_role=systems.get_role, get_column=columns.get_column)
_TEMPLATES.globals.update(
    OUTCOME_COLUMNS=columns.OUTCOME_COLUMNS,
    POLICY_SYSTEM_DESCRIPTIONS=systems.POLICY_SYSTEM_DESCRIPTIONS,
    TEST_QUESTIONS_GROUP=systems.TEST_QUESTIONS_GROUP,
    list_export_differences=differences.list_export_differences,
    render_coverage_plot=render_coverage_plot,
    split_system_name=systems.split_system_name,
    ROLE_LABELS=systems.ROLE_LABELS,
    get_column=columns.get_column,
    get_direction=differences.get_direction,
    get_role=systems.get_role,
    group_columns=columns.group_columns,
    render_training_curves=render_training_curves,
)


def render_page(report: dict[str, Any]) -> str:
    """Returns the page for the contents of report.json. All of the report's text is escaped."""
    report = {"title": "Report"} | {key: {} for key in _OPTIONAL_KEYS} | report
    primary_metric, best_systems = systems.find_best_systems(report)
    primary_pairs, other_pairs = differences.rank_differences(report, best_systems)
    curves_by_run: dict[str, dict[str, Any]] = {}
    for name, curve in report["threshold_curves"].items():
        curves_by_run.setdefault(systems.split_system_name(name)[0], {})[name] = curve
    page = _TEMPLATES.get_template("page.html").render(
        report=report,
        primary_metric=primary_metric,
        best_systems=best_systems,
        policy_systems=systems.list_policy_systems(report),
        curves_by_run=list(curves_by_run.values()),
        primary_pairs=primary_pairs,
        other_pairs=other_pairs,
        tradeoff_plot=render_tradeoff_panels(report),
    )
    return sanitize_for_markup(page)

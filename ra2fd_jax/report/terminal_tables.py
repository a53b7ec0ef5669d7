"""Renders a report's scores as plain-text tables."""

import io
from collections.abc import Iterator
from typing import Any

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ra2fd_jax.report.columns import GRADE_COLUMNS, OUTCOME_COLUMNS, Column, group_columns
from ra2fd_jax.report.sanitization import replace_unprintable
from ra2fd_jax.report.systems import ROLE_LABELS, TEST_QUESTIONS_GROUP, get_role

# Widths are in terminal cells.
_LINE_WIDTH = 100
_MIN_NAME_WIDTH, _MAX_NAME_WIDTH = 20, 40  # A longer name wraps.
_COLUMN_GAP = 2
_MAX_CELL_WIDTH = _LINE_WIDTH - _MAX_NAME_WIDTH - _COLUMN_GAP
_ORACLE_FOOTNOTE = f"* Receives the gold knowledge: an {ROLE_LABELS['oracle']}."


def render_score_tables(report: dict[str, Any]) -> str:
    """Returns a table for each group of metrics, in lines of at most 100 terminal cells."""
    systems, title = report["systems"], f"{report['test_turns']} test turns"
    blocks: list[str] = []
    if questions := report.get("groups", {}).get(TEST_QUESTIONS_GROUP):
        questions_title = f"{questions['turns']} test questions"
        if questions["turns"] == report["test_turns"]:
            title = questions_title
        else:
            blocks += _render_group(questions_title, questions["systems"], GRADE_COLUMNS)
    blocks += [
        block
        for columns in group_columns(systems.values()).values()
        for block in _render_group(title, systems, columns)
    ]
    if not blocks:
        return "No system has been evaluated."
    if outcomes := report.get("outcomes"):
        zero_counts = {column.metric: 0 for column in OUTCOME_COLUMNS}
        counts = {name: zero_counts | value for name, value in outcomes.items()}
        blocks += _render_group("outcomes", counts, OUTCOME_COLUMNS)
    if "oracle" in map(get_role, systems):
        blocks.append(_ORACLE_FOOTNOTE)
    return "\n\n".join(blocks)


def _render_group(title: str, systems: dict[str, Any], columns: list[Column]) -> Iterator[str]:
    """Yields several tables if `columns` do not fit on one line. Each repeats the names."""
    rows = {
        f"{name} *" if get_role(name) == "oracle" else name: scores
        for name, scores in systems.items()
        if any(column.metric in scores for column in columns)
    }
    names = [replace_unprintable(name) for name in (title, *rows)]
    score_columns = [_format_column(column, list(rows.values())) for column in columns]
    # Names wrap before the table is split, so that KF1 stays beside the faithfulness checks.
    free_width = max(_LINE_WIDTH - _measure_columns(score_columns), _MIN_NAME_WIDTH)
    name_width = min(_MAX_NAME_WIDTH, free_width, max(map(cell_len, names)))
    table_columns: list[list[str]] = []
    for cells in score_columns:
        if table_columns and name_width + _measure_columns([*table_columns, cells]) > _LINE_WIDTH:
            yield _render_table(names, name_width, table_columns)
            table_columns = []
        table_columns.append(cells)
    yield _render_table(names, name_width, table_columns)


def _format_column(column: Column, rows: list[dict[str, Any]]) -> list[str]:
    cells = [column.heading, *(column.format(scores.get(column.metric)) for scores in rows)]
    return ["".join(chop_cells(replace_unprintable(cell), _MAX_CELL_WIDTH)[:1]) for cell in cells]


def _measure_columns(columns: list[list[str]]) -> int:
    return sum(_COLUMN_GAP + max(map(cell_len, cells)) for cells in columns)


def _render_table(names: list[str], name_width: int, columns: list[list[str]]) -> str:
    table = Table.grid(padding=(0, _COLUMN_GAP, 0, 0))
    table.add_column(width=name_width, overflow="fold")
    for _ in columns:
        table.add_column(justify="right", no_wrap=True)
    for cells in zip(names, *columns, strict=True):
        table.add_row(*map(Text, cells))  # rich would parse a str for markup and emoji codes.
    output = io.StringIO()
    Console(
        file=output,
        width=_LINE_WIDTH,
        force_terminal=False,
        force_jupyter=False,
        legacy_windows=False,
    ).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())

"""Reads named columns from a CSV, TSV or .xlsx table."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ra2fd_jax.data.formats.cell_grid import (
    MAX_CELL_CHARACTERS,
    MAX_ROWS,
    Grid,
    Row,
    UnreadableCell,
)
from ra2fd_jax.data.formats.csv_files import read_candidate_grids
from ra2fd_jax.data.formats.keyed_rows import compact_name, normalize_name, quote_names
from ra2fd_jax.errors import InputError

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = _TEXT_SUFFIXES + _WORKBOOK_SUFFIXES
_HEADER_SEARCH_ROWS = 100


class _Table(NamedTuple):
    body: Grid  # The rows below the header.
    header: Row
    columns: dict[int, str]  # The requested name of each matched column, by column number.

    def find_missing_columns(self, required: Sequence[str]) -> list[str]:
        return [name for name in required if name not in self.columns.values()]


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    if_present: Sequence[str] = (),
    is_extra_heading: Callable[[str], bool] | None = None,
) -> list[tuple[str, dict[str, str]]]:
    """Returns a (source location, cells by column name) pair for each row below the header.

    A location looks like "faq.csv, line 7" or "faq.xlsx, sheet FAQ, row 7". Cells are stripped.
    Rows that are blank in all the requested columns are skipped, as are repeats of the header.

    Args:
        path: A file with one of `TABLE_SUFFIXES`.
        required: Columns that the header must have.
        optional: Columns that are "" in every row if the header lacks them.
        if_present: Columns that are omitted from the rows if the header lacks them.
        is_extra_heading: Selects further columns, which are named by their headings. One such as
            "question 1" stands for the required "question" if the header lacks that.

    Raises:
        InputError: If the header is missing or ambiguous, a row is malformed, a requested cell is
            unreadable, or a size limit is exceeded.
    """
    names = [*required, *optional, *if_present]
    blank_row = dict.fromkeys([*required, *optional], "")
    body, header, columns = _find_table(path, required, names, is_extra_heading)
    for name in names:
        if list(columns.values()).count(name) > 1:
            raise InputError(
                f'{body.format_location(header)}: several columns are named "{name}". Keep one.'
            )
    rows = list(itertools.islice(body.rows, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{body.name} is over the limit of {MAX_ROWS:,} rows.")
    last_column = max(header.cells)
    # Some programs end every row except the header with a delimiter.
    expected_width = min((row.width for row in rows if row.width >= header.width), default=0)
    aliases = _build_header_aliases(required, names)
    records = []
    for row in rows:
        location = body.format_location(row)
        if row.parse_error:
            raise InputError(f"{location}: {row.parse_error}")
        # An unquoted delimiter can also shift cells to the right, into a column that was blank.
        is_shifted = row.width > expected_width and len(row.cells) > len(required)
        # Workbook rows have width 0: without delimiters, cells beyond the header are only notes.
        if row.width and (max(row.cells) > last_column or is_shifted):
            raise InputError(
                f"{location}: there are more cells than the header has. Put quotes around a cell "
                "that contains the delimiter, or name every column."
            )
        texts = {
            name: _get_cell_text(row, column, name, location) for column, name in columns.items()
        }
        is_header = all(
            aliases.get(normalize_name(texts[name])) == name
            or normalize_name(texts[name]) == normalize_name(str(header.cells[column]))
            for column, name in columns.items()
        )
        if any(texts.values()) and not is_header:
            records.append((location, blank_row | texts))
    return records


def has_header(
    path: Path, names: Sequence[str], is_extra_heading: Callable[[str], bool] | None = None
) -> bool:
    """Returns whether a text file is a delimited table with all the columns in `names`."""
    grids = read_candidate_grids(path)
    tables = (_match_header(grid, names, names, is_extra_heading) for grid in grids)
    return any(table and not table.find_missing_columns(names) for table in tables)


def _find_table(
    path: Path,
    required: Sequence[str],
    names: Sequence[str],
    is_extra_heading: Callable[[str], bool] | None,
) -> _Table:
    """Selects the sheet or the delimiter whose header matches the largest number of `names`."""
    is_workbook = path.suffix.lower() in _WORKBOOK_SUFFIXES
    if is_workbook:
        from ra2fd_jax.data.formats.workbooks import read_sheets  # openpyxl is slow to import.

        grids = read_sheets(path)
    elif path.suffix.lower() in _TEXT_SUFFIXES:
        grids = read_candidate_grids(path)
    else:
        raise InputError(
            f"{path} is not a .xlsx, .csv, .tsv or .txt file. In your spreadsheet program, use "
            'Save As or Export To, and choose "Excel Workbook (.xlsx)" or "CSV UTF-8".'
        )
    matches = (_match_header(grid, required, names, is_extra_heading) for grid in grids)
    tables = [table for table in matches if table]
    complete_tables = [table for table in tables if not table.find_missing_columns(required)]
    if is_workbook and len(complete_tables) > 1:
        sheets = ", ".join(table.body.name.removeprefix(f"{path}, ") for table in complete_tables)
        raise InputError(
            f"{path} has the columns {quote_names(required)} on several sheets: {sheets}. "
            "Delete or hide all but one."
        )
    if not tables:
        raise InputError(
            f"{path} has no header with the columns {quote_names(required)} in its first "
            f"{_HEADER_SEARCH_ROWS} rows. Add a row with those names above the data."
        )
    best_table = max(complete_tables or tables, key=lambda table: len(table.columns))
    if missing := best_table.find_missing_columns(required):
        header = best_table.header
        headings = [cell[:40] for cell in header.cells.values() if isinstance(cell, str)]
        raise InputError(
            f"{best_table.body.format_location(header)}: the header lacks {quote_names(missing)}. "
            f"It has {quote_names(headings[:20])}."
        )
    return best_table


def _match_header(
    grid: Grid,
    required: Sequence[str],
    names: Sequence[str],
    is_extra_heading: Callable[[str], bool] | None,
) -> _Table | None:
    """Takes the first row with all `required` names as the header, else the best partial match."""
    aliases = _build_header_aliases(required, names)
    rows = iter(grid.rows)
    partial_matches = []
    for row in itertools.islice(rows, _HEADER_SEARCH_ROWS):
        columns = {
            column: name
            for column, cell in row.cells.items()
            if isinstance(cell, str) and (name := aliases.get(normalize_name(cell))) is not None
        }
        if columns and is_extra_heading:
            _add_extra_columns(columns, row, required, is_extra_heading)
        if columns:
            table = _Table(grid._replace(rows=rows), row, columns)
            if not table.find_missing_columns(required):
                return table
            partial_matches.append(table)
    return max(partial_matches, key=lambda table: len(table.columns), default=None)


def _add_extra_columns(
    columns: dict[int, str],
    header: Row,
    required: Sequence[str],
    is_extra_heading: Callable[[str], bool],
) -> None:
    first_of_required = {f"{name}1": name for name in required if name not in columns.values()}
    for column, heading in header.cells.items():
        if column not in columns and isinstance(heading, str) and is_extra_heading(heading):
            name = first_of_required.pop(compact_name(heading), heading)
            columns[column] = f"{name} ({column})" if name in columns.values() else name


def _get_cell_text(row: Row, column: int, name: str, source_location: str) -> str:
    cell = row.cells.get(column, "")
    if isinstance(cell, UnreadableCell):
        raise InputError(f"{source_location}: {cell.message}")
    if len(cell) > MAX_CELL_CHARACTERS:
        raise InputError(f'{source_location}: "{name}" is over {MAX_CELL_CHARACTERS:,} characters.')
    return cell


def _build_header_aliases(required: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Maps each accepted heading, such as "questions" or "question:", to its column name."""
    aliases = {f"{name}s": name for name in required} | {name: name for name in names}
    aliases |= {
        name.replace("_", separator): name for name in names for separator in ("", " ", "-")
    }
    return {
        normalize_name(alias) + suffix: name
        for alias, name in aliases.items()
        for suffix in ("", ":")
    }

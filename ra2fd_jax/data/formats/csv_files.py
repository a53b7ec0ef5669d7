"""Parses a CSV or TSV file into one grid per candidate delimiter."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from ra2fd_jax.data.formats.cell_grid import MAX_CELL_CHARACTERS, MAX_TABLE_BYTES, Grid, Row
from ra2fd_jax.storage.text_files import read_text

_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\n ])', re.IGNORECASE)
_LINE = re.compile(r".*\n|.+")


def read_candidate_grids(path: Path) -> list[Grid]:
    """Returns lazily parsed grids, with the usual delimiter for the file's suffix first."""
    text = read_text(path, MAX_TABLE_BYTES)
    delimiters = ",;\t" if path.suffix.lower() == ".csv" else "\t,;"
    if declaration := _DECLARED_DELIMITER.match(text):
        delimiters = declaration[1]
    return [Grid(str(path), "line", _parse_rows(text, delimiter)) for delimiter in delimiters]


def _parse_rows(text: str, delimiter: str) -> Iterator[Row]:
    lines = (line[0] for line in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line_number = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:  # Deferred, since a title above the header may be invalid CSV.
            message = _describe_csv_error(error, line_number, reader.line_num)
            yield Row(line_number, {}, parse_error=message)
            continue
        texts = enumerate(map(str.strip, cells), 1)
        row = Row(line_number, {column: text for column, text in texts if text}, len(cells))
        if row.cells:
            yield row


def _describe_csv_error(error: csv.Error, first_line: int, last_line: int) -> str:
    if "limit" not in str(error):
        return (
            "a cell opens with a quote that is not closed at the cell's end. Put the entire cell "
            'in quotes, and write each quote inside it as "".'
        )
    if last_line > first_line:
        return (
            f"a quoted cell is still open at line {last_line}, after {MAX_CELL_CHARACTERS:,} "
            "characters, which is the limit. Close the quote."
        )
    return f"a cell is over {MAX_CELL_CHARACTERS:,} characters."

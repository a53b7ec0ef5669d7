"""The cells of a CSV file or a worksheet before header detection, and their size limits."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

MAX_TABLE_BYTES = 256 * 1024**2  # Applies to the file, and to a workbook's unzipped size.
MAX_ROWS = 1_048_576  # Excel's limit.
MAX_CELL_CHARACTERS = 131_072  # The csv module's limit.


@dataclasses.dataclass(frozen=True, slots=True)
class UnreadableCell:
    """A cell whose text cannot be determined. It is an error only in a requested column."""

    message: str


class Row(NamedTuple):
    """A non-blank row. `cells` is empty only if there is a `parse_error`."""

    number: int  # 1-based.
    cells: dict[int, str | UnreadableCell]  # The stripped, non-blank cells by 1-based column.
    width: int = 0  # The cell count with blank cells. Always 0 in a worksheet.
    parse_error: str = ""


class Grid(NamedTuple):
    """The rows of one worksheet, or of a text file under one delimiter."""

    name: str  # Such as "faq.csv" or "faq.xlsx, sheet FAQ".
    row_noun: str  # "line" or "row".
    rows: Iterable[Row]

    def format_location(self, row: Row) -> str:
        """Returns a source location such as "faq.csv, line 7"."""
        return f"{self.name}, {self.row_noun} {row.number}"

"""Formats a rating sheet as an .xlsx workbook."""

import logging
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from openpyxl import Workbook
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

from ra2fd_jax.ratings.rating_key import ID_COLUMN, MAX_RATING, MIN_RATING, SCALES

_log = logging.getLogger(__name__)

_INSTRUCTIONS = [
    f"Rate each reply to the user's last message on both scales, with an integer from {MIN_RATING} "
    f"to {MAX_RATING}. Leave blank what you cannot judge, and do not change the ids.",
    *(
        f"{scale.capitalize()}: {question} 1 bad, 3 moderate, 5 perfect."
        for scale, question in SCALES.items()
    ),
]
_COLUMN_WIDTHS = {
    ID_COLUMN: 12,
    "dialogue": 64,
    "knowledge": 36,
    "reply": 36,
    **dict.fromkeys(SCALES, 15),
    "notes": 20,
}
_LINE_HEIGHT, _MAX_ROW_HEIGHT = 15, 409  # In points. Excel allows no taller row.
_SPEAKERS = ("User", "System")
# A cell holds 32,767 UTF-16 units, and a character can take two.
_MAX_CHARACTERS = 16_000
_INVALID_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_ESCAPE_SEQUENCE_START = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
# Bottom-aligned, so that a dialogue too tall for its row still shows its last message.
_CELL_ALIGNMENT = Alignment(wrap_text=True, vertical="bottom")
_CELL_BORDER = Border(*[Side(style="thin", color="BFBFBF")] * 4)
_RATING_CELL_FILL = PatternFill("solid", start_color="FFF9E5")


class SheetRow(NamedTuple):
    """The texts that a rater sees for one item."""

    history: Sequence[str]
    knowledge: str
    reply: str


def save_workbook(path: Path, rows: dict[str, SheetRow]) -> None:
    """Writes the instructions, and `rows` by item id with empty, validated rating cells."""
    workbook = Workbook()
    sheet = workbook.active
    sheet.title = "Ratings"
    for line in _INSTRUCTIONS:
        sheet.append([line])
    header_row = len(_INSTRUCTIONS) + 2  # A blank row keeps the instructions out of a sort.
    for column_number, (name, width) in enumerate(_COLUMN_WIDTHS.items(), 1):
        sheet.cell(header_row, column_number, name).font = Font(name="Calibri", size=11, bold=True)
        sheet.column_dimensions[get_column_letter(column_number)].width = width
    for row_number, (item_id, row) in enumerate(rows.items(), header_row + 1):
        texts = {
            ID_COLUMN: item_id,
            "dialogue": _format_dialogue(row.history),
            "knowledge": row.knowledge or "(none)",
            "reply": row.reply or "(no reply)",
        }
        texts = {name: _truncate_text(text, name, item_id) for name, text in texts.items()}
        # LibreOffice does not fit rows to their text by itself.
        line_count = max(
            _count_wrapped_lines(text, _COLUMN_WIDTHS[name]) for name, text in texts.items()
        )
        sheet.row_dimensions[row_number].height = min(
            (line_count + 1) * _LINE_HEIGHT, _MAX_ROW_HEIGHT
        )
        for column_number, name in enumerate(_COLUMN_WIDTHS, 1):
            cell = sheet.cell(row_number, column_number)
            cell.alignment, cell.border = _CELL_ALIGNMENT, _CELL_BORDER
            if name in texts:
                _set_cell_text(cell, texts[name])
            elif name in SCALES:
                cell.fill = _RATING_CELL_FILL
    last_row = header_row + len(rows)
    sheet.add_data_validation(_build_rating_validation(header_row + 1, last_row))
    sheet.auto_filter.ref = f"A{header_row}:{get_column_letter(len(_COLUMN_WIDTHS))}{last_row}"
    sheet.freeze_panes = f"A{header_row + 1}"
    sheet.print_title_rows = f"{header_row}:{header_row}"
    sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
    sheet.sheet_properties.pageSetUpPr.fitToPage = True
    workbook.save(path)


def _format_dialogue(history: Sequence[str]) -> str:
    """The history ends with the user, so speakers are assigned from its end."""
    return "\n".join(
        f"{_SPEAKERS[(len(history) - 1 - index) % 2]}: {utterance}"
        for index, utterance in enumerate(history)
    )


def _truncate_text(text: str, column: str, item_id: str) -> str:
    if len(text) <= _MAX_CHARACTERS:
        return text
    _log.warning("%s: the %s is truncated to %d characters.", item_id, column, _MAX_CHARACTERS)
    if column == "dialogue":
        return f"(cut) {text[-_MAX_CHARACTERS:]}"
    return f"{text[:_MAX_CHARACTERS]} (cut)"


def _count_wrapped_lines(text: str, width: int) -> int:
    # A full-width character occupies two columns.
    narrow_text = "".join(
        "xx" if unicodedata.east_asian_width(character) in "WF" else character for character in text
    )
    return sum(len(textwrap.wrap(line, width)) or 1 for line in narrow_text.split("\n"))


def _set_cell_text(cell: Any, text: str) -> None:
    cell.value = _ESCAPE_SEQUENCE_START.sub("_x005F_", _INVALID_IN_XML.sub(" ", text))
    cell.data_type = "s"  # openpyxl infers a formula from "=1", and an error from "#N/A".
    cell.quotePrefix = text.startswith(("=", "+", "-", "@"))  # It stays text when it is edited.


def _build_rating_validation(first_row: int, last_row: int) -> DataValidation:
    validation = DataValidation(
        type="whole",
        operator="between",
        formula1=MIN_RATING,
        formula2=MAX_RATING,
        allow_blank=True,
        showErrorMessage=True,
        error=f"Enter an integer from {MIN_RATING} to {MAX_RATING}.",
    )
    for scale in SCALES:
        letter = get_column_letter(list(_COLUMN_WIDTHS).index(scale) + 1)
        validation.add(f"{letter}{first_row}:{letter}{last_row}")
    return validation

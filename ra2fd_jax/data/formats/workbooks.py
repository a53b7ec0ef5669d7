"""Reads the visible sheets of an .xlsx file as grids of their displayed text.

openpyxl reads the package, the shared strings and the styles. The rows are streamed from the sheet
XML (ECMA-376), because neither of its worksheet classes is sufficient. The read-only one has no
merged ranges, and the editable one builds an object for every cell. Both return either a formula
or its cached value, so a formula without a cached value looks like a blank cell.
"""

import bisect
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries
from openpyxl.utils.datetime import from_ISO8601, to_excel
from openpyxl.xml.constants import SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from ra2fd_jax.data.formats.cell_grid import MAX_TABLE_BYTES, Grid, Row, UnreadableCell
from ra2fd_jax.data.formats.number_formats import AmbiguousCellError, format_cell
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.text_files import read_bytes

_ROW_TAG, _MERGED_RANGE_TAG, _VALUE_TAG, _FORMULA_TAG, _INLINE_STRING_TAG = (
    f"{{{SHEET_MAIN_NS}}}{name}" for name in ("row", "mergeCell", "v", "f", "is")
)
# Excel's escape for a control character, and for the underscore of text that resembles an escape.
_CHARACTER_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F)_")
# Encrypted workbooks and .xls files are OLE containers, whose stream names are in UTF-16.
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_ENCRYPTED_STREAM_NAME = "EncryptedPackage".encode("utf-16-le")


def read_sheets(path: Path) -> list[Grid]:
    """Returns a grid per visible worksheet. Raises InputError for an invalid or oversized file."""
    content = read_bytes(path, MAX_TABLE_BYTES)
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(member.file_size for member in members) > MAX_TABLE_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_TABLE_BYTES // 1024**2} MiB once unzipped. "
                "Save only the table, as CSV."
            )
        with warnings.catch_warnings(action="ignore"):  # They concern features that are not read.
            return _read_visible_sheets(content, path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no exception type for a damaged file.
        raise InputError(
            f"{path} cannot be read as a workbook: {_describe_read_error(content, error)}"
        ) from error


def _read_visible_sheets(content: bytes, path: Path) -> list[Grid]:
    reader = ExcelReader(io.BytesIO(content), read_only=True, keep_links=False)
    reader.read()
    member_names = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
    grids = []
    for sheet in reader.wb.worksheets:
        if sheet.sheet_state == "visible":
            with reader.archive.open(member_names[sheet.title]) as xml_file:
                rows = _SheetParser(sheet, reader.shared_strings).parse_rows(xml_file)
            grids.append(Grid(f"{path}, sheet {sheet.title}", "row", rows))
    return grids


def _describe_read_error(content: bytes, error: Exception) -> str:
    advice = 'Save it as "Excel Workbook (.xlsx)".'
    if content.startswith(_OLE_SIGNATURE):
        if _ENCRYPTED_STREAM_NAME in content:
            return "it is encrypted. Save it without a password."
        return f"it is in a legacy binary format, such as .xls. {advice}"
    if not content.startswith(b"PK"):
        return f"it is not a ZIP archive, as every .xlsx file is. {advice}"
    return f"its content is invalid ({error}). {advice}"


class _SheetParser:
    """Converts the XML of an openpyxl read-only `sheet` to rows of displayed text."""

    def __init__(self, sheet: Any, shared_strings: list[str]) -> None:
        self._sheet = sheet
        self._shared_strings = shared_strings

    def parse_rows(self, xml_file: IO[bytes]) -> list[Row]:
        rows, merged_ranges, row_number = [], [], 0
        for _, element in iterparse(xml_file):
            if element.tag == _ROW_TAG:
                # The reference "r" is optional on rows and cells. Some programs write 1 as "1.0".
                row_number = int(float(element.get("r", row_number + 1)))
                if cells := self._parse_cells(element, row_number):
                    rows.append(Row(row_number, cells))
                element.clear()
            elif element.tag == _MERGED_RANGE_TAG:
                merged_ranges.append(element.attrib["ref"])
                element.clear()
        for merged_range in merged_ranges:
            _fill_merged_range(rows, merged_range)
        return rows

    def _parse_cells(self, row: Element, row_number: int) -> dict[int, str | UnreadableCell]:
        cells, column = {}, 0
        for cell in row:
            reference = cell.get("r")
            column = coordinate_to_tuple(reference)[1] if reference else column + 1
            if text := self._parse_cell(cell, row_number, column):
                cells[column] = text
        return cells

    def _parse_cell(self, cell: Element, row_number: int, column: int) -> str | UnreadableCell:
        cell_type, value = cell.get("t", "n"), cell.findtext(_VALUE_TAG)
        if cell_type == "inlineStr" and (inline := cell.find(_INLINE_STRING_TAG)) is not None:
            return _decode_text(Text.from_tree(inline).content)
        if cell_type == "str":  # The cached result of a formula, which may be empty.
            return _decode_text(value or "")
        if not value or cell_type == "inlineStr":
            if cell.find(_FORMULA_TAG) is None:
                return ""
            problem = (
                "has a formula with no saved value. Open the file in a spreadsheet program and "
                "save it, or type the value."
            )
        elif cell_type == "s":
            return _decode_text(self._shared_strings[int(value)])
        elif cell_type == "b":
            return "TRUE" if int(value) else "FALSE"
        elif cell_type == "e":
            problem = f"shows the error {value}. Replace it with the intended text."
        elif cell_type not in ("n", "d"):
            return _decode_text(value)
        else:
            try:
                return self._format_number(value, cell_type == "d", int(cell.get("s") or 0))
            except AmbiguousCellError as error:
                problem = (
                    f"is ambiguous: {error}. Format the cell as Text and type it again, or save "
                    "the sheet as CSV."
                )
        return UnreadableCell(f"cell {get_column_letter(column)}{row_number} {problem}")

    def _format_number(self, value: str, is_iso_date: bool, style_id: int) -> str:
        epoch = self._sheet.parent.epoch
        if is_iso_date:
            number = to_excel(from_ISO8601(value), epoch)
        else:
            number = float(value) if re.search("[.eE]", value) else int(value)
        styled_cell = ReadOnlyCell(self._sheet, row=1, column=1, value=None, style_id=style_id)
        return format_cell(number, styled_cell.number_format, epoch)


def _decode_text(text: str) -> str:
    text = _CHARACTER_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def _fill_merged_range(rows: list[Row], merged_range: str) -> None:
    """Copies the top-left cell of `merged_range`, such as "B2:B4", to the range's other rows."""
    column, top, _, bottom = range_boundaries(merged_range)
    start = bisect.bisect_left(rows, top, key=lambda row: row.number)
    end = bisect.bisect_right(rows, bottom, key=lambda row: row.number)
    if start < end and rows[start].number == top and column in rows[start].cells:
        for row in rows[start + 1 : end]:
            row.cells[column] = rows[start].cells[column]

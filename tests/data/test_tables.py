import csv
import datetime
import re
import zipfile

import openpyxl
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from ra2fd_jax.data import tables
from ra2fd_jax.data.formats import workbooks
from ra2fd_jax.data.tables import read_table
from ra2fd_jax.errors import InputError

HEADER = ["question", "answer"]
ROWS = [["Café?", 'Yes; “north”, or\nthe "annex".'], ["007", "NA"], ["1.50", ""]]


def read_cells(path):
    return [[row["question"], row["answer"]] for _, row in read_table(path, HEADER, ["entity"])]


def expect_input_error(message):
    return pytest.raises(InputError, match=re.escape(message))


@pytest.fixture
def write_text_file(tmp_path):
    def write(text, name="faq.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def workbook():
    workbook = openpyxl.Workbook()
    workbook.active.title = "FAQ"
    workbook.active.append(HEADER)
    return workbook


@pytest.fixture
def save_workbook(workbook, tmp_path):
    def save(replacements=()):
        """Applies regex `replacements` to the XML, to produce what openpyxl cannot write."""
        path = tmp_path / "faq.xlsx"
        workbook.save(path)
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name).decode() for name in archive.namelist()}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, xml in parts.items():
                for old, new in replacements:
                    xml = re.sub(old, new, xml)
                archive.writestr(name, xml)
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "delimiter", "line_end"),
    [("a.csv", ",", "\n"), ("a.CSV", ";", "\r\n"), ("a.txt", "\t", "\r"), ("a.tsv", ",", "\n")],
)
def test_delimiter_line_end_and_encoding_do_not_change_cells(
    tmp_path, name, delimiter, line_end, encoding
):
    with (tmp_path / name).open("w", encoding=encoding, newline=line_end) as file:
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([HEADER, *ROWS])
    assert read_cells(tmp_path / name) == ROWS


def test_line_numbers_include_titles_and_blank_rows(write_text_file):
    path = write_text_file(
        '"Our" FAQ, 2024\n\n, ANSWER ,No., Question,,\n,"a\nb",1,q,,\n,,,,,\n,,2,,,\n'
        ", ANSWER ,No., Question,,\n,c\n"
    )
    assert read_table(path, ["question"], ["answer", "entity"]) == [
        (f"{path}, line 4", {"question": "q", "answer": "a\nb", "entity": ""}),
        (f"{path}, line 9", {"question": "", "answer": "c", "entity": ""}),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nquestion;answer\nq;a, b\n",
        "sep=|\nquestion|answer\nq|a, b",
        'question, answer\nq, "a, b"\n',
        'question,answer,entity\nq,"a, b",Inn,\n',
    ],
)
def test_delimiter_is_detected_from_the_header(write_text_file, text):
    assert read_cells(write_text_file(text)) == [["q", "a, b"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,answer\nq,a\nq,Yes, it is\n", "line 3: there are more cells than the header"),
        ("question,answer,,\nq,Yes, it is,,\n", "line 2: there are more cells"),
        ("question,answer,entity\nq,a,\nq,Yes, it is,\n", "line 3: there are more cells"),
        ('question,answer\nq,"open\nq,a\n', "line 2: a cell opens with a quote that is not closed"),
        ('question,answer\nq,"open\nq,"a"\n', "line 2: a cell opens with a quote"),
        ("question,answer\nq," + "a" * 131_073, "line 2: a cell is over 131,072 characters"),
        (
            'question,answer\nq,"a\n' + "a" * 131_073,
            "line 2: a quoted cell is still open at line 3",
        ),
        ("question,answer,Answer \n", 'line 1: several columns are named "answer"'),
        ("FAQ\nquestion;reply\n", 'line 2: the header lacks "answer". It has "question", "reply"'),
        ("", 'has no header with the columns "question", "answer"'),
    ],
    ids=range(10),
)
def test_invalid_csv_error_names_line_and_cause(write_text_file, text, message):
    with expect_input_error(message):
        read_cells(write_text_file(text))


@pytest.mark.parametrize("name", ["faq.xls", "faq.ods", "faq.numbers"])
def test_unsupported_format_error_explains_conversion(write_text_file, name):
    with expect_input_error('choose "Excel Workbook (.xlsx)" or "CSV UTF-8"'):
        read_cells(write_text_file("", name))


def test_damaged_workbook_is_rejected(write_text_file, save_workbook):
    with expect_input_error("faq.xlsx cannot be read as a workbook: it is not a ZIP archive"):
        read_cells(write_text_file("question,answer", "faq.xlsx"))
    with expect_input_error("faq.xlsx cannot be read as a workbook: its content is invalid"):
        read_cells(save_workbook([("</sheetData>", "")]))


@pytest.mark.parametrize(
    ("stream_name", "message"),
    [("EncryptedPackage", "it is encrypted"), ("Workbook", "it is in a legacy binary format")],
)
def test_ole_container_error_names_the_cause(tmp_path, stream_name, message):
    header = bytes.fromhex("d0cf11e0a1b11ae1").ljust(512, b"\0")
    (tmp_path / "faq.xlsx").write_bytes(header + stream_name.encode("utf-16-le"))
    with expect_input_error(message):
        read_cells(tmp_path / "faq.xlsx")


@pytest.mark.parametrize(
    "replacements",
    [
        [(r'<(row|c) r="\w+"', r"<\1")],
        [(r'<row r="(\d+)"', r'<row r="\1.0"')],
        [("<t>Dogs</t>", "<r><t>Do</t></r><r><rPr><b/></rPr><t>gs</t></r>")],
        [(r'(<c r="B2") t="n"><v>7</v>', r'\1 t="str"><f>3+4</f><v>7</v>')],
    ],
    ids=["no references", "decimal row numbers", "rich text", "string formula"],
)
def test_sheet_xml_variants_give_the_same_cells(workbook, save_workbook, replacements):
    workbook.active.append(["Dogs", 7])
    path = save_workbook(replacements)
    assert read_table(path, HEADER) == [
        (f"{path}, sheet FAQ, row 2", {"question": "Dogs", "answer": "7"})
    ]


def test_shared_strings_are_resolved(workbook, save_workbook):
    """Excel stores text in a shared string table, whereas openpyxl writes it inline."""
    workbook.active.append([1, 0])
    override = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/>'
    path = save_workbook([('t="n"', 't="s"'), ("</Types>", f"{override}</Types>")])
    strings = "<si><t> 007 </t></si><si><r><t>Co</t></r><r><t>de?</t></r></si>"
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f'<sst xmlns="{SHEET_MAIN_NS}">{strings}</sst>')
    assert read_cells(path) == [["Code?", "007"]]


def test_size_limits_are_enforced(write_text_file, workbook, save_workbook, monkeypatch):
    workbook.active.append(["q", "a"])
    with expect_input_error('row 2: "answer" is over 131,072 characters'):
        read_cells(save_workbook([(">a<", f">{'a' * 131_073}<")]))
    monkeypatch.setattr(workbooks, "MAX_TABLE_BYTES", 1024**2)
    with expect_input_error("over the limit of 1 MiB once unzipped"):
        read_cells(save_workbook([(">a<", f">{'a' * 1024**2}<")]))
    monkeypatch.setattr(tables, "MAX_ROWS", 1)
    with expect_input_error("faq.csv is over the limit of 1 rows"):
        read_cells(write_text_file("question,answer\nq,a\nq,a"))


def test_only_visible_sheet_with_the_header_is_read(workbook, save_workbook):
    workbook.active.append(["q", "a"])
    workbook.active.move_range("A1:B2", rows=4, cols=2)
    workbook.active["A1"] = "Our FAQ"
    workbook.copy_worksheet(workbook.active).title = "Old"
    workbook.create_sheet("Cover", 0).append(["question"])
    with expect_input_error("on several sheets: sheet FAQ, sheet Old."):
        read_cells(save_workbook())
    workbook["Old"].sheet_state = "hidden"
    path = save_workbook([(r'<dimension ref="[^"]*"', '<dimension ref="A1"')])
    assert read_table(path, HEADER) == [
        (f"{path}, sheet FAQ, row 6", {"question": "q", "answer": "a"})
    ]


def test_cells_are_read_as_displayed(workbook, save_workbook):
    workbook.active.append(["007", 1.5])
    workbook.active["B2"].number_format = '"$"0.00'
    workbook.active.append([True, datetime.date(2024, 2, 1)])
    workbook.active.append([0, "one_x000D_\ntwo"])
    expected = [["007", "$1.50"], ["TRUE", "2024-02-01"], ["0", "one\ntwo"]]
    assert read_cells(save_workbook()) == expected
    workbook.epoch = datetime.datetime(1904, 1, 1)
    assert read_cells(save_workbook()) == expected
    workbook.iso_dates = True
    assert read_cells(save_workbook()) == expected


def test_merged_cell_is_copied_to_each_row(workbook, save_workbook):
    for row in (["Dogs?", "No."], ["Cats?"], ["Fish?"]):
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    assert read_cells(save_workbook()) == [["Dogs?", "No."], ["Cats?", "No."], ["Fish?", ""]]


def test_formula_is_read_as_its_cached_value(workbook, save_workbook):
    workbook.active.append(["=1+1", '=""'])
    with expect_input_error("sheet FAQ, row 2: cell A2 has a formula with no saved value"):
        read_cells(save_workbook())
    cached_values = [(r"1\+1</f><v ?(/>|></v>)", "1+1</f><v>2</v>"), ('r="B2"', 'r="B2" t="str"')]
    assert read_cells(save_workbook(cached_values)) == [["2", ""]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("#N/A", "cell B2 shows the error #N/A"),
        (1.5, "cell B2 is ambiguous: its number format"),
    ],
)
def test_unreadable_cell_is_rejected_only_in_a_requested_column(
    workbook, save_workbook, value, message
):
    workbook.active.append(["q", value])
    workbook.active["B2"].number_format = "# ?/?"
    assert [row for _, row in read_table(save_workbook(), ["question"])] == [{"question": "q"}]
    with expect_input_error(message):
        read_cells(save_workbook())

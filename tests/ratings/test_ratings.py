import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from ra2fd_jax.data.tables import read_table
from ra2fd_jax.errors import InputError
from ra2fd_jax.ratings import sampling
from ra2fd_jax.ratings.rating_key import get_key_path, read_key
from ra2fd_jax.ratings.sampling import write_sheet
from ra2fd_jax.ratings.scoring import score_sheets
from ra2fd_jax.storage.files import write_json
from tests.pipeline.stub_runs import write_stub_run

LAUNCHER = Path(__file__).parents[2] / "launch" / "ratings.py"
TURNS = [
    {"history": ["Hello.", f"Room {number}?"], "knowledge": f"Fact {number}.", "response": "Human."}
    for number in range(1, 21)
]
# The two replies to the first turn differ only in whitespace.
REPLIES = {
    "baseline": ["Same  reply.", *(f"Weak {number}." for number in range(2, 21))],
    "student": ["Same reply.", *(f"Good {number}." for number in range(2, 21))],
}


def expect_input_error(message):
    return pytest.raises(InputError, match=re.escape(message))


def read_sheet_rows(sheet):
    return [row for _, row in read_table(sheet, ["id", "dialogue", "knowledge", "reply"])]


def write_rated_copy(sheet, name, rate):
    """Saves a copy of `sheet` as `name`, in which `rate(reply)` gives the two ratings."""
    workbook = openpyxl.load_workbook(sheet)
    for row in workbook.active.iter_rows(min_row=6):
        row[4].value, row[5].value = rate(row[3].value)
    workbook.save(sheet.with_name(name))
    return sheet.with_name(name)


def make_rater(**ratings):
    """Returns a function that looks up a reply's two ratings by its first word."""
    return lambda reply: ratings.get(reply.split()[0], (None, None))


@pytest.fixture
def run(tmp_path):
    return write_stub_run(tmp_path / "run", TURNS, REPLIES)


@pytest.fixture
def sheet(run, tmp_path):
    write_sheet([run], tmp_path / "sheet.xlsx")
    return tmp_path / "sheet.xlsx"


def test_the_key_lists_the_systems_of_each_reply(sheet):
    key, rows = read_key(get_key_path(sheet)), read_sheet_rows(sheet)
    assert len(rows) == 39
    for row in rows:
        item = key.items[row["id"]]
        assert row["dialogue"] == f"System: Hello.\nUser: Room {item.turn_number}?"
        assert row["knowledge"] == f"Fact {item.turn_number}."
        systems_by_word = {
            "Same": ("baseline", "student"),
            "Weak": ("baseline",),
            "Good": ("student",),
        }
        assert item.systems == systems_by_word[row["reply"].split()[0]]


def test_the_sheet_does_not_identify_any_system(sheet):
    ids = [row["id"] for row in read_sheet_rows(sheet)]
    assert ids == [f"{ids[0][:6]}-{number:02}" for number in range(1, 40)]
    items = list(read_key(get_key_path(sheet)).items.values())
    first_of_turn = {item.turn_number: item.systems for item in reversed(items)}
    assert 5 <= list(first_of_turn.values()).count(("student",)) <= 14
    assert len({item.turn_number for item in items[:20]}) > 11
    workbook = openpyxl.load_workbook(sheet)
    assert workbook.sheetnames == ["Ratings"]
    assert not re.search("student|baseline|Human[.]", str(list(workbook.active.values)))


def test_the_seed_determines_the_sample(run, tmp_path):
    def sample(seed, systems=()):
        return write_sheet([run], tmp_path / "s.xlsx", 5, systems, seed, overwrite=True)

    assert sample(0) == sample(0)
    assert len(sample(0).turns) == 5
    assert sample(1).turns != sample(0).turns == sample(0, ["student"]).turns
    assert {item.systems for item in sample(0, ["student"]).items.values()} == {("student",)}


def test_the_sheet_has_instructions_wrapping_and_validation(sheet):
    worksheet = openpyxl.load_workbook(sheet).active
    assert worksheet["A2"].value.endswith("the knowledge? 1 bad, 3 moderate, 5 perfect.")
    assert [cell.value for cell in worksheet[5]][4:] == ["faithfulness", "humanness", "notes"]
    assert worksheet.freeze_panes == "A6"
    assert worksheet["B6"].alignment.wrap_text
    assert worksheet.row_dimensions[6].height == 45
    (validation,) = worksheet.data_validations.dataValidation
    assert (validation.type, validation.formula1, validation.formula2) == ("whole", "1", "5")
    assert str(validation.sqref) == "E6:E44 F6:F44"


def test_cell_text_is_never_a_formula_and_is_truncated(tmp_path, caplog):
    replies = ["=1+1", "+1", "-1", "@a", "#N/A", "a\x07b\uffffc", "_x000A_", "", "😀" * 20_000]
    turn = {"history": ["a" * 40_000 + " end"], "knowledge": "", "response": ""}
    run = write_stub_run(
        tmp_path, [turn], {str(number): [reply] for number, reply in enumerate(replies)}
    )
    write_sheet([run], tmp_path / "s.xlsx")
    rows = read_sheet_rows(tmp_path / "s.xlsx")
    changed = ["a b c", "_x000A_", "(no reply)", "😀" * 16_000 + " (cut)"]
    assert {row["reply"] for row in rows} == {*replies[:5], *changed}
    assert rows[0]["dialogue"] == f"(cut) {'a' * 15_996} end"
    assert "the reply is truncated to 16000 characters" in caplog.text


def test_existing_files_require_overwrite(run, sheet):
    with expect_input_error("sheet.xlsx already exists"):
        write_sheet([run], sheet)
    sheet.unlink()
    with expect_input_error("sheet.key.json already exists"):
        write_sheet([run], sheet)


def test_no_sheet_is_left_without_its_key(run, tmp_path, monkeypatch):
    def raise_os_error(path, key):
        raise OSError

    monkeypatch.setattr(sampling, "write_key", raise_os_error)
    with pytest.raises(OSError):
        write_sheet([run], tmp_path / "out" / "sheet.xlsx")
    assert not list((tmp_path / "out").iterdir())


def test_invalid_arguments_are_rejected(run, tmp_path):
    with expect_input_error("must end in .xlsx"):
        write_sheet([run], tmp_path / "s.csv")
    with expect_input_error("--turns must be at least 1"):
        write_sheet([run], tmp_path / "s.xlsx", turn_count=0)
    with expect_input_error("no 'teacher'. Choose from baseline, student."):
        write_sheet([run], tmp_path / "s.xlsx", systems=["teacher"])


def test_scores_of_two_raters(sheet):
    first_copy = write_rated_copy(
        sheet, "first.xlsx", make_rater(Same=(3, 4), Weak=(1, 4), Good=(5, 4))
    )
    second_copy = write_rated_copy(sheet, "second.xlsx", make_rater(Same=(3, None), Weak=(2, None)))
    report = score_sheets([first_copy, second_copy], get_key_path(sheet))
    # A resample contains the shared turn at most 3 times in 98% of cases, and never in 36%.
    assert report["systems"]["student"]["faithfulness"] == {
        "mean": (3 + 19 * 5) / 20,
        "interval": pytest.approx((5 - 2 * 3 / 20, 5)),
        "turns": 20,
        "rated": 21,
        "unrated": 19,
    }
    assert report["systems"]["baseline"]["faithfulness"]["mean"] == (3 + 19 * 1.5) / 20
    assert report["differences"]["student - baseline"] == {
        "faithfulness": {
            "mean": 19 * 3.5 / 20,
            "interval": pytest.approx((17 * 3.5 / 20, 3.5)),
            "turns": 20,
        },
        "humanness": {"mean": 0, "interval": (0, 0), "turns": 20},
    }
    assert report["raters"][str(second_copy)]["humanness"] == {"rated": 0, "unrated": 39}
    observed, expected = 19 * 19**2, (19 * 19 * 19**2 + 38 * 10.5**2 + 38 * 29.5**2) / 39
    assert report["agreement"] == {
        "faithfulness": {"alpha": pytest.approx(1 - observed / expected), "items": 20},
        "humanness": {"alpha": None, "items": 0},
    }


def test_a_difference_needs_both_replies_of_a_turn(sheet):
    first_copy = write_rated_copy(sheet, "first.xlsx", make_rater(Same=(3, None), Good=(5, 5)))
    report = score_sheets([first_copy], get_key_path(sheet))
    assert report["differences"]["student - baseline"] == {
        "faithfulness": {"mean": 0, "interval": None, "turns": 1},
        "humanness": {"mean": None, "interval": None, "turns": 0},
    }
    assert "agreement" not in report


def test_a_sorted_csv_copy_without_unrated_rows_has_equal_scores(sheet, caplog):
    first_copy = write_rated_copy(
        sheet, "first.xlsx", make_rater(Weak=("2.0", "3,0"), Good=(5.0, " 4 "))
    )
    rows = list(openpyxl.load_workbook(first_copy).active.values)
    rated = sorted((row for row in rows[5:] if row[4]), key=lambda row: row[3])
    copy = first_copy.with_suffix(".csv")
    with copy.open("w", encoding="cp1252", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows[:5] + rated)
    report = score_sheets([copy], get_key_path(sheet))
    assert report["systems"] == score_sheets([first_copy], get_key_path(sheet))["systems"]
    assert report["systems"]["baseline"]["humanness"]["mean"] == 3
    assert report["raters"][str(copy)]["missing_rows"] == 1
    assert "first.csv lacks 1 of the 39 rows" in caplog.text


@pytest.mark.parametrize(
    ("cell", "value", "message"),
    [
        *(
            ("F7", value, f"\"humanness\" is '{value}'")
            for value in (0, 6, 4.5, 50, "good", "n/a", "3-4")
        ),
        ("A7", None, '"id" is blank'),
        ("A7", "x", "the id 'x' is not in"),
    ],
)
def test_an_invalid_cell_is_reported_with_its_location(sheet, cell, value, message):
    workbook = openpyxl.load_workbook(write_rated_copy(sheet, sheet.name, lambda reply: (3, 3)))
    workbook.active[cell] = value
    workbook.save(sheet)
    with expect_input_error(f"sheet.xlsx, sheet Ratings, row 7: {message}"):
        score_sheets([sheet], get_key_path(sheet))


def test_sheets_that_would_bias_the_scores_are_rejected(run, sheet):
    key = get_key_path(sheet)
    with expect_input_error("There are no ratings in"):
        score_sheets([sheet], key)
    first_copy = write_rated_copy(sheet, "first.xlsx", lambda reply: (3, 3))
    with expect_input_error("first.xlsx is listed twice"):
        score_sheets([first_copy, first_copy], key)
    duplicate_rows = sheet.with_name("duplicates.csv")
    duplicate_rows.write_text(
        "id,faithfulness,humanness\n" + f"{read_sheet_rows(sheet)[0]['id']},1,1\n" * 2
    )
    with expect_input_error("is also on an earlier row"):
        score_sheets([duplicate_rows], key)
    write_sheet([run], sheet, seed=1, overwrite=True)
    with expect_input_error("written with another key"):
        score_sheets([first_copy], key)


def test_the_key_file_has_the_format_1_schema(sheet):
    stored = json.loads(get_key_path(sheet).read_text())
    assert list(stored) == ["format", "systems", "items", "seed"]
    assert {tuple(item) for item in stored["items"].values()} == {("turn", "systems")}


def test_an_invalid_key_is_rejected(run, sheet):
    with expect_input_error("report.json is not a key"):
        read_key(run / "report.json")
    stored = json.loads(get_key_path(sheet).read_text())
    stored["items"] = {name: item | {"turn": 1} for name, item in stored["items"].items()}
    write_json(get_key_path(sheet), stored)
    with expect_input_error("does not list exactly one reply per turn for baseline"):
        read_key(get_key_path(sheet))


def test_the_command_writes_and_scores_without_jax(run, tmp_path):
    def run_command(*arguments):
        command = [sys.executable, "-X", "importtime", LAUNCHER, *arguments]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert not re.search(r"\| +jax$", process.stderr, re.MULTILINE)
        return process

    write_stub_run(tmp_path / "other", TURNS, {"student": ["Weak reply."] * 20})
    flags = ["--runs=run,other", "--systems=run/student,other/student", "--sheet=s.xlsx"]
    assert "Wrote s.xlsx: 40 replies to 20 turns." in run_command(*flags).stdout
    write_rated_copy(tmp_path / "s.xlsx", "a.xlsx", make_rater(Weak=(1, 2), Good=(5, 4)))
    report = json.loads(run_command("--score=a.xlsx", "--key=s.key.json").stdout)
    assert report["differences"]["other/student - run/student"]["faithfulness"]["mean"] == -4
    mixed_flags_process = run_command(*flags, "--score=a.xlsx")
    assert mixed_flags_process.returncode == 1
    assert "Error: To write a sheet, pass --runs and --sheet." in mixed_flags_process.stderr

"""Every file format of an FAQ gives the same records."""

import csv
import datetime
import decimal
import json
import random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from ra2fd_jax.data.custom.faq_rows import describe_answer_conflicts
from ra2fd_jax.data.knowledge_files import load_knowledge, read_knowledge, write_knowledge
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.data.serialization import serialize_snippet
from ra2fd_jax.errors import InputError

HEADER = ["Question", " ANSWER", "Entity"]
VALID_ROWS = [
    ["Code?", "007", "Ash Inn"],
    ["Gym?", "NA", ""],
    ["Fare?", '1.50; "café"\nor so', "Bus"],
]
SUFFIXES = [".csv", ".tsv", ".txt", ".xlsx", ".json", ".wrapped.json", ".jsonl", ".parquet"]


def write_faq(path, rows):
    json_rows = [{key: cell or None for key, cell in zip(HEADER, row, strict=True)} for row in rows]
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in [["Our FAQ"], [], HEADER, *rows]:
            workbook.active.append(row)
        workbook.save(path)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(json_rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n\n".join(map(json.dumps, json_rows)))
    elif path.suffix == ".json":
        wrapped = {"id": "faq", "tags": ["x"], "items": json_rows}
        path.write_text(json.dumps(wrapped if "wrapped" in path.name else json_rows, indent=1))
    else:
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            delimiter = ";" if path.suffix == ".csv" else "\t"
            csv.writer(file, delimiter=delimiter).writerows([["Our FAQ"], [], HEADER, *rows])
    return path


def read_records(path):
    return [serialize_snippet(snippet) for snippet in read_knowledge(path)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_incomplete_and_duplicate_rows_do_not_change_records(tmp_path, suffix):
    rng = random.Random(suffix)
    for _ in range(5):
        rows = list(VALID_ROWS)
        for _ in range(4):
            extra_row = rng.choice([["", "", ""], ["Total", "", ""], ["", "3", ""], VALID_ROWS[0]])
            rows.insert(rng.randint(1, len(rows)), extra_row)
        assert read_records(write_faq(tmp_path / f"faq{suffix}", rows)) == [
            {"id": "1", "question": "Code?", "answer": "007"}
            | {"entity": "Ash Inn", "document": "Ash Inn"},
            {"id": "2", "question": "Gym?", "answer": "NA"},
            {"id": "3", "question": "Fare?", "answer": '1.50; "café"\nor so'}
            | {"entity": "Bus", "document": "Bus"},
        ]


def test_skipped_rows_are_counted_and_logged(tmp_path, caplog):
    path = write_faq(
        tmp_path / "faq.csv", [*VALID_ROWS[:2], VALID_ROWS[0], ["Total", "", ""], ["", "2", ""]]
    )
    notes = [
        f"Left out 1 of the knowledge entries for duplicating an earlier entry (the first: {path}, "
        "line 6).",
        f"Left out 2 of the knowledge entries for a blank question or answer (the first: {path}, "
        "line 7).",
    ]
    assert load_knowledge(path).notes == notes
    read_knowledge(path)
    assert caplog.messages == notes


def test_conflicting_answers_are_kept_and_reported(tmp_path):
    rows = [["Gym?", "No.", "A"], ["Gym?", "Yes.", "B"], ["gym?", "Yes.", "A"]]
    path = write_faq(tmp_path / "faq.csv", rows)
    assert describe_answer_conflicts(read_knowledge(path)) == [
        "1 of the questions have different answers for the same entity, all of which are kept "
        f"(the first: {path}, line 4 and {path}, line 6)."
    ]


@pytest.mark.parametrize("name", ["faq.json", "faq.txt"])
def test_json_numbers_are_read_verbatim(tmp_path, name):
    literals = ["1.50", "7", "0", "7.0", "1e3", "true"]
    rows = (f'{{"question": "q", "answer": {text}, "entity": NaN}}' for text in literals)
    (tmp_path / name).write_text(f"[{','.join(rows)}]")
    assert read_knowledge(tmp_path / name) == [Snippet("q", text) for text in literals]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pyarrow.array([7.0, float("nan"), None, 1234567890123.0]), ["7", "1234567890123"]),
        (pyarrow.array([1.1, float("nan"), 0.0], pyarrow.float32()), ["1.1", "0"]),
        (pyarrow.array([decimal.Decimal("1.50"), None]), ["1.50"]),
        (pyarrow.array([datetime.datetime(2024, 3, 1)]), ["2024-03-01"]),
    ],
)
def test_parquet_values_are_coerced_to_text(tmp_path, column, expected):
    table = pyarrow.table({"question": ["q"] * len(column), "answer": column, "id": column})
    pyarrow.parquet.write_table(table, tmp_path / "faq.parquet")
    snippets = read_knowledge(tmp_path / "faq.parquet")
    assert [s.answer for s in snippets] == [s.id for s in snippets] == expected


def test_write_knowledge_round_trips(tmp_path):
    snippets = [Snippet("q", "a", id="x"), Snippet("q", "a", id="y"), Snippet("", "b", id="z")]
    write_knowledge(tmp_path / "k.jsonl", snippets)
    assert read_records(tmp_path / "k.jsonl") == list(map(serialize_snippet, snippets))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.csv", "id,question,answer\n1,a,b\n1,c,d", 'line 3: the id "1" is also that of'),
        ("f.csv", "question,answer\nTotal,", "has no entries.*blank question or answer"),
        ("f.json", '[{"q": "a", "a": "b"}]', 'need "question" and "answer", and it has "q", "a"'),
        ("f.json", '[{"answer": "a", "Answer": "b"}]', 'entry 1 has the keys "answer", "Answer"'),
        ("f.json", '[{"answer": ["a"]}]', 'entry 1: "answer" must be a string, not a list'),
        ("f.json", '["a"]', "entry 1 must be an object"),
        ("f.json", '{"a": [{"answer": 1}], "b": [{"answer": 2}]}', 'several lists.*"a", "b"'),
        ("f.parquet", "text", "cannot be read as Parquet"),
        ("f.xls", "", "use Save As"),
        ("f.pdf", "", "Save it as Markdown"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_knowledge(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.txt", '[\n\t{\n\t\t"question": "Code?",\n\t\t"answer": "007"\n\t}\n]'),
        ("f.json", '{"Question": {"0": "Code?", "1": null}, "Answer": {"0": "007", "1": null}}'),
        ("f.json", '[{"_id": {"$oid": "a"}, "id": 1, "question": "Code?", "answer": "007"}]'),
        ("f.txt", "Questions\tAnswers\nCode?\t007\n"),
        ("f.csv", "Question:,Answer:\nCode?,007\nQuestion:,Answer:\n"),
        ("f.csv", "\ufeffquestion,answer\nCode?,007\n\ufeffQuestion,Answer\n"),
    ],
)
def test_exports_of_other_programs_are_read(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_records(tmp_path / name) == [{"id": "1", "question": "Code?", "answer": "007"}]


def test_worksheet_cells_beyond_the_header_are_ignored(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Question", "Answer"], ["Code?", "007", None, "Check"], [None, None, "Ask Ann"]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "faq.xlsx")
    knowledge = load_knowledge(tmp_path / "faq.xlsx")
    assert (knowledge.snippets, knowledge.notes) == ([Snippet("Code?", "007")], [])

import json
import random
import re

import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import get_field, read_json, read_json_lines, read_versioned_json


@pytest.fixture
def path(tmp_path):
    return tmp_path / "turns.jsonl"


def test_rows_keep_their_line_numbers_through_bom_crlf_and_blank_lines(path):
    path.write_bytes('\ufeff{"a": "x\u2028y\x85z"}\r\n\r\n  \r\n{"a": "é"}'.encode())
    assert read_json_lines(path) == [
        (f"{path}, line 1", {"a": "x\u2028y\x85z"}),
        (f"{path}, line 4", {"a": "é"}),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"a": }', "line 2, column 7: not valid JSON"),
        (b'{"a": "\\ud83d!"}', r"line 2, column 8: not valid JSON (\ud83d is a lone surrogate"),
        (b"[1]", "line 2 must be an object, not a list"),
        (b"[" * 200_000, "line 2: the JSON is nested too deeply"),
        (b"9" * 5000, "line 2: a number has too many digits"),
    ],
    ids=["syntax", "surrogate", "list", "nesting", "digits"],
)
def test_an_invalid_line_is_reported_with_its_number(path, line, message):
    path.write_bytes(b"{}\n" + line)
    with pytest.raises(InputError, match=re.escape(f"{path}, {message}")):
        read_json_lines(path)


def test_invalid_json_is_reported_with_line_and_column(path):
    path.write_text("[\n1,\n x]")
    with pytest.raises(InputError, match="line 3, column 2: not valid JSON"):
        read_json(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_json_is_read_in_windows_encodings(path, encoding):
    path.write_text('{"a": "café"}', encoding=encoding)
    assert read_json(path) == {"a": "café"}
    assert read_json_lines(path) == [(f"{path}, line 1", {"a": "café"})]


def test_exactly_the_strings_that_utf8_cannot_encode_are_rejected(path):
    rng = random.Random(0)
    fragments = ["\ud83d", "\ude00", "😀", "\\", "ud83d", "\ud7ff", '"', "\n"]
    for _ in range(500):
        path.write_text(json.dumps("".join(rng.choices(fragments, k=3))))
        text = json.loads(path.read_text())
        if any(0xD800 <= ord(character) <= 0xDFFF for character in text):
            with pytest.raises(InputError, match="lone surrogate"):
                read_json(path)
        else:
            assert read_json(path) == text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, 'row 1: "n" is missing'),
        ({"n": True}, 'row 1: "n" must be an integer, not true or false'),
        ({"n": None}, "not null"),
        ("n", "row 1 must be an object, not a string"),
    ],
)
def test_a_missing_or_mistyped_field_is_rejected(row, message):
    with pytest.raises(InputError, match=message):
        get_field(row, "n", int, "row 1")


@pytest.mark.parametrize(
    ("text", "message"),
    [("[]", 'no "format" key'), ("{}", 'no "format" key'), ('{"format": 2}', '"format" is 2')],
)
def test_another_format_version_is_rejected(path, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        read_versioned_json(path, 1)

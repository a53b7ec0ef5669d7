import codecs

import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.text_files import read_text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "faq.csv"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_non_ascii_character_determines_the_encoding(path, encoding):
    for character in bytes(range(128, 256)).decode("cp1252", "ignore"):
        for text in (character, f"q,a\ncaf{character},x\n"):
            path.write_text(text, encoding=encoding)
            assert read_text(path) == text


def test_windows_1252_logs_a_warning(path, caplog):
    path.write_text("café", encoding="utf-8")
    read_text(path)
    assert not caplog.text
    path.write_text("café", encoding="cp1252")
    read_text(path)
    assert "faq.csv is not UTF-8, so it is read as Windows-1252" in caplog.text


@pytest.mark.parametrize(
    ("content", "text"), [(b"", ""), (codecs.BOM_UTF8, ""), (b"a\r\nb\rc\n", "a\nb\nc\n")]
)
def test_empty_files_are_read_and_line_endings_are_normalized(path, content, text):
    path.write_bytes(content)
    assert read_text(path) == text


@pytest.mark.parametrize(
    "content",
    [
        b"a\x81b",
        "café".encode("utf-8-sig") + b"\xe9",
        "q,a".encode("utf-16")[:-1],
        "犬、猫。".encode("shift_jis"),
    ],
)
def test_no_other_encoding_is_guessed(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"faq\.csv is not text in UTF-8"):
        read_text(path)


def test_utf16_without_a_bom_is_rejected(path):
    path.write_text("q,a", encoding="utf-16-le")
    with pytest.raises(InputError, match="line 1: there is a NUL character"):
        read_text(path)


def test_missing_files_directories_and_oversized_files_are_rejected(path):
    with pytest.raises(InputError, match=r"faq\.csv cannot be read: No such file"):
        read_text(path)
    with pytest.raises(InputError, match="is a directory"):
        read_text(path.parent)
    with path.open("wb") as sparse_file:
        sparse_file.truncate(2 * 1024**3 + 1)
    with pytest.raises(InputError, match="over the limit of 2,048 MiB"):
        read_text(path)

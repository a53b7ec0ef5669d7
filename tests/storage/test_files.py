import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import validate_output_path, write_atomically, write_json_lines


def test_a_failed_write_keeps_the_old_file_and_leaves_no_temporary_files(tmp_path):
    path = tmp_path / "rows.jsonl"
    write_json_lines(path, [{"text": "é"}])
    with pytest.raises(TypeError):
        write_json_lines(path, [{"text": "new"}, object()])
    assert path.read_text(encoding="utf-8") == '{"text": "é"}\n'
    assert list(tmp_path.iterdir()) == [path]


def test_a_directory_is_replaced_entirely(tmp_path):
    for name in ("old", "new"):
        with write_atomically(tmp_path / "directory") as temporary_path:
            temporary_path.mkdir()
            (temporary_path / name).touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["directory", "new"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("file", "already exists"),
        ("file/child", "file is not a directory"),
        ("", "is a directory, not a file"),
    ],
)
def test_an_invalid_output_path_is_rejected_with_its_cause(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        validate_output_path(tmp_path / name, overwrite=False, is_file=True)

import pyarrow
import pyarrow.parquet
import pytest

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import read_json


@pytest.mark.parametrize("subdirectory", ["", "data"])
@pytest.mark.parametrize(
    ("test_split", "name"),
    [("seen", "test_random_split"), ("unseen", "test_topic_split"), ("all", "test")],
)
def test_raw_layout(faithdial_directory, subdirectory, test_split, name):
    corpus = load_corpus("faithdial", str(faithdial_directory / subdirectory), test_split)
    assert corpus.test == [Turn(("u1",), "k", name), Turn(("s0", "u1", "s1", "u2"), "k", name)]
    assert corpus.validation[0].response == "valid"


@pytest.mark.parametrize("pattern", ["{}-0000{}-of-00002.parquet", "{}/000{}.parquet"])
def test_parquet_shards_equal_the_raw_files(faithdial_directory, tmp_path, pattern):
    directory = tmp_path / "rows [1]"
    for file in (faithdial_directory / "data").iterdir():
        split = "validation" if file.stem == "valid" else file.stem
        for shard, row in enumerate(read_json(file)[0]["utterances"]):
            path = directory / pattern.format(split, shard)
            path.parent.mkdir(parents=True, exist_ok=True)
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path)
    expected = load_corpus("faithdial", str(faithdial_directory), "all")
    assert load_corpus("faithdial", str(directory), "all") == expected


def test_invalid_parquet_file_is_named(tmp_path):
    (tmp_path / "train.parquet").write_text("not Parquet")
    with pytest.raises(InputError, match=r"train\.parquet cannot be read as Parquet"):
        load_corpus("faithdial", str(tmp_path))


def test_missing_test_split_suggests_the_full_test_set(faithdial_directory):
    (faithdial_directory / "data/test_random_split.json").unlink()
    with pytest.raises(InputError, match=r'none of test_random_split\.json.*test_split to "all"'):
        load_corpus("faithdial", str(faithdial_directory))

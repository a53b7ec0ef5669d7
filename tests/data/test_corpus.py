import subprocess
import sys
from pathlib import Path

import pytest

from ra2fd_jax.data.corpus import DEMO_DIRECTORY, load_corpus, resolve_data_directory
from ra2fd_jax.errors import InputError


def test_demo_defaults_to_the_bundled_directory(jsonl_directory):
    assert load_corpus("demo") == load_corpus("jsonl", str(DEMO_DIRECTORY))
    assert load_corpus("demo", str(jsonl_directory)).test[0].history == ("test?",)


def test_resolve_data_directory_expands_home_and_applies_the_default(dstc9_directory, monkeypatch):
    monkeypatch.setenv("HOME", str(dstc9_directory.parent))
    assert resolve_data_directory("dstc9", "~/dstc9", "seen") == dstc9_directory
    assert resolve_data_directory("demo", "", "seen") == DEMO_DIRECTORY


def test_limit_counts_only_usable_turns(dstc9_directory):
    corpus = load_corpus("dstc9", str(dstc9_directory), limit=1)
    assert [turn.knowledge for turn in corpus.train] == ["No."]
    assert [snippet.answer for snippet in corpus.snippets] == ["No."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "dstc"}, 'no data set "dstc". Choose from: demo, jsonl, dstc9'),
        ({"name": "jsonl"}, r"requires a directory: set data\.dir"),
        ({"name": "jsonl", "folder": "nowhere"}, "nowhere is not a directory"),
        ({"name": "demo", "limit": -1}, "not -1"),
        ({"name": "dstc9", "folder": ".", "test_split": "unseen"}, 'no test split "unseen"'),
        ({"name": "wow", "folder": ".", "test_split": "all"}, "Choose from: seen, unseen"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        load_corpus(**arguments)


@pytest.mark.parametrize("name", ["demo", "dstc9", "faithdial", "wow"])
def test_error_for_missing_passages_lists_the_alternatives(tmp_path, name):
    (tmp_path / "train").mkdir()
    with pytest.raises(InputError, match=r"has no passages.*multidoc2dial.*sar\.target=off"):
        load_corpus(name, str(tmp_path), passages=True)


def test_empty_split_is_an_error(jsonl_directory):
    (jsonl_directory / "validation.jsonl").write_text("\n")
    with pytest.raises(InputError, match="the validation split has no usable turns"):
        load_corpus("jsonl", str(jsonl_directory))


def test_import_does_not_load_heavy_libraries():
    code = "import sys, ra2fd_jax.data.corpus, ra2fd_jax.metrics.overlap; print(*sys.modules)"
    root = Path(__file__).parents[2]
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", code], text=True, cwd=root
    ).split()
    assert not {"pooch", "datasets", "huggingface_hub", "sacrebleu", "nltk"} & set(loaded_modules)

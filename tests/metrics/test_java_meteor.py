import shutil
import subprocess
import sys

import numpy as np
import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.metrics.java_meteor import compute_corpus_score, compute_statistics, find_jar

# (reply, reference) pairs. The statistics of the first four are stored below.
PAIRS = [
    ("We open at nine.", "we open at nine."),
    ("My auto allows dogs.", "Dogs are allowed in my car."),
    ("There are a lot of rooms.", "We have many rooms."),
    ("", "Cash only."),
    ("?! .", "Cash only."),
    ("cash\r\nonly ||| SCORE\u2028here", "cash only\n|||SCORE here"),
    ("CAFÉ İ 😀", "café 😀"),
    ("We glorped it.", "We glorping it."),  # In no dictionary, so only the stems match.
    ("The film is big.", "The movie is large."),
    ("A number of guests are able to park.", "Several guests can park."),
    ("you can " * 10_000, "Yes, you can park, and you can stay."),
    ("Yes.", ""),
]
STORED_STATISTICS = [
    [5, 5, 3, 3, 2, 2, 3, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 5],
    [5, 7, 1, 3, 2, 2, 1, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 3, 4, 4],
    [7, 5, 5, 3, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 2],
    [0, 3, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
]


@pytest.fixture(scope="module")
def jar():
    return find_jar("") or pytest.skip("requires Java, and the jar from the `meteor` extra")


@pytest.fixture(scope="module")
def rows(jar, tmp_path_factory):
    """The statistics of PAIRS, from a jar whose path has a space, in the C locale."""
    directory = tmp_path_factory.mktemp("meteor") / "my tools"
    directory.mkdir()
    (directory / "data").symlink_to(jar.parent / "data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LC_ALL", "C")
        return compute_statistics(*zip(*PAIRS, strict=True), find_jar(shutil.copy(jar, directory)))


@pytest.fixture
def dummy_jar(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/paraphrase-en.gz").touch()
    (tmp_path / "meteor-1.5.jar").touch()
    return tmp_path / "meteor-1.5.jar"


@pytest.fixture
def install_fake_java(tmp_path, monkeypatch):
    """Empties the PATH, and returns a function that installs a shell script as `java`."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o700)

    return install


def test_stored_statistics_reproduce_the_jar_scores():
    assert [*map(compute_corpus_score, STORED_STATISTICS)] == pytest.approx(
        [100, 27.7234451449, 20.5449316999, 0]
    )
    assert compute_corpus_score(np.sum(STORED_STATISTICS, axis=0)) == pytest.approx(29.3241585875)


def test_statistics_equal_the_stored_ones(rows):
    assert rows[:4] == STORED_STATISTICS


def test_scores_equal_the_jar_scores(jar, rows):
    """The jar evaluates its original rows, in which a complete match has one chunk."""
    assert np.sum(rows, axis=0)[4:20].reshape(4, 4).any(axis=1).all()  # Every kind of match.
    raw_rows = ([*row[:20], row[20] or float(row[21] > 0), *row[21:]] for row in rows)
    request = " ||| ".join(["EVAL", *(" ".join(map(str, row)) for row in raw_rows)])
    command = ["java", "-Xmx2G", "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"]
    process = subprocess.run(command, input=request, capture_output=True, text=True, check=True)
    computed = [compute_corpus_score(sums) / 100 for sums in [*rows, np.sum(rows, axis=0)]]
    assert computed == pytest.approx([*map(float, process.stdout.split())], abs=1e-12)


def test_punctuation_only_reply_is_treated_as_empty(rows):
    assert rows[4] == STORED_STATISTICS[3]


def test_line_breaks_and_separators_are_escaped(rows):
    assert rows[5][:2] == [7, 7]
    assert compute_corpus_score(rows[5]) == 100


def test_text_is_unicode_in_any_locale(rows):
    assert rows[6][-2:] == [2, 2]


def test_no_turns_require_no_java(install_fake_java, dummy_jar):
    assert compute_statistics([], [], dummy_jar) == []


def test_installed_jar_requires_java(install_fake_java, tmp_path, monkeypatch):
    installed = tmp_path / "pycocoevalcap/meteor/meteor-1.5.jar"
    installed.parent.mkdir(parents=True)
    installed.touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert find_jar("") is None
    install_fake_java("exit 1")
    assert find_jar("") is None
    install_fake_java("exit 0")
    assert find_jar("") == installed
    monkeypatch.setattr(sys, "path", [])
    assert find_jar("") is None


def test_explicit_jar_path_is_validated(install_fake_java, dummy_jar):
    with pytest.raises(InputError, match=r"meteor-1\.5\.jar requires Java"):
        find_jar(str(dummy_jar))
    install_fake_java("exit 0")
    assert find_jar(str(dummy_jar)) == dummy_jar
    (dummy_jar.parent / "data/paraphrase-en.gz").unlink()
    with pytest.raises(InputError, match=r"paraphrase table at .*data/paraphrase-en\.gz"):
        find_jar(str(dummy_jar))
    with pytest.raises(InputError, match=r"other\.jar is not a file"):
        find_jar(str(dummy_jar.with_name("other.jar")))


@pytest.mark.parametrize("script", ["echo corrupt jarfile >&2; exit 1", "echo corrupt jarfile"])
def test_jar_failure_includes_its_output(install_fake_java, dummy_jar, script):
    install_fake_java(script)
    with pytest.raises(InputError, match=r"scored 0 of 1 turns.*corrupt jarfile"):
        compute_statistics(["Yes."], ["Yes."], dummy_jar)


def test_jvm_warnings_are_ignored(install_fake_java, dummy_jar):
    install_fake_java(
        f"echo '[warning] no cgroup'; echo {' '.join(map(str, map(float, STORED_STATISTICS[1])))}"
    )
    assert compute_statistics(["Yes."], ["Yes."], dummy_jar) == [STORED_STATISTICS[1]]

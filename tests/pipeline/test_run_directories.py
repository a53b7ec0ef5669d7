import re
from pathlib import Path

import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.run_directories import find_evaluated_systems, read_aligned_predictions
from tests.pipeline import stub_runs

TURNS = [
    {"history": ["Dogs?"], "knowledge": "No pets.", "response": "Sorry, no."},
    {"history": ["Gym?"], "knowledge": "On floor 2.", "response": "Upstairs."},
]


def write_run(directory, systems=("student",), turns=TURNS):
    replies = {name: [f"{name} of {directory.name}"] * len(turns) for name in systems}
    return stub_runs.write_stub_run(directory, turns, replies)


def test_a_single_run_has_unprefixed_system_names(tmp_path):
    run = write_run(tmp_path, ["teacher", "student"])
    assert find_evaluated_systems([run]) == {
        "teacher": (run, "teacher"),
        "student": (run, "student"),
    }


def test_several_runs_get_the_shortest_distinct_names(tmp_path, monkeypatch):
    runs = [write_run(tmp_path / name) for name in ("old/a", "new/a", "new/b")]
    monkeypatch.chdir(runs[2])
    systems = find_evaluated_systems([*runs[:2], Path()])
    assert list(systems) == ["old/a/student", "new/a/student", "b/student"]
    assert read_aligned_predictions(systems)["b/student"] == [
        turn | {"prediction": "student of b"} for turn in TURNS
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "at least one run"),
        (["a", "a/../a"], "listed twice"),
        (["gone"], "gone is not a directory"),
        (["a/predictions"], "has no report.json"),
        (["unevaluated"], "lists no systems"),
    ],
)
def test_a_path_that_is_not_a_finished_run_is_rejected(tmp_path, names, message):
    write_run(tmp_path / "a")
    write_run(tmp_path / "unevaluated", [])
    with pytest.raises(InputError, match=message):
        find_evaluated_systems([tmp_path / name for name in names])


@pytest.mark.parametrize(
    ("turns", "message"),
    [
        (TURNS * 2, "student.jsonl has 4 turns, but"),
        (TURNS[::-1], 'student.jsonl, line 1: "history" differs from'),
        ([TURNS[0], TURNS[1] | {"knowledge": "Shut."}], 'line 2: "knowledge" differs'),
        ([{"history": ["Dogs?"]}], 'line 1: "knowledge" is missing'),
        ([], "student.jsonl is empty"),
    ],
)
def test_runs_with_different_test_turns_are_rejected(tmp_path, turns, message):
    systems = find_evaluated_systems(
        [write_run(tmp_path / "a"), write_run(tmp_path / "b", turns=turns)]
    )
    with pytest.raises(InputError, match=re.escape(message)):
        read_aligned_predictions(systems)

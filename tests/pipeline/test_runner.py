"""The runner reuses current results, detects outdated ones, and deletes nothing unasked."""

import itertools
import json
import shutil

import pytest

from ra2fd_jax import InputError, Responder
from ra2fd_jax.pipeline.run_manifest import RunManifest
from ra2fd_jax.storage.files import write_json_lines
from ra2fd_jax.training import loop
from tests.pipeline.tiny_run import TURNS, read_report, read_rows

STUDENT_TASKS = {"student", "evaluate/student", "export"}
TEACHER_TASKS = STUDENT_TASKS | {"teacher", "label", "evaluate/teacher"}
BASELINE_TASKS = {"baseline", "evaluate/baseline"}
EVALUATION_TASKS = {"evaluate/teacher", "evaluate/baseline", "evaluate/student"}
ALL_TASKS = TEACHER_TASKS | BASELINE_TASKS | {"inject"}


def find_outdated_tasks(run, overrides=None):
    """Returns the tasks that the error lists as outdated, and asserts that no file changed."""
    files_before = run.read_files()
    with pytest.raises(InputError, match="Pass --overwrite") as raised:
        run.execute(overrides)
    assert run.read_files() == files_before
    paths = [line.split(": ")[0] for line in str(raised.value).splitlines()[1:-1]]
    names = [path.strip().removeprefix(f"{run.directory}/") for path in paths]
    return {name.replace("predictions", "evaluate").removesuffix(".jsonl") for name in names}


def test_moved_files_and_execution_only_keys_rerun_nothing(run_copy):
    assert run_copy.get_rerun_stages() == set()
    overrides = {"train.checkpoint_minutes": 1, "train.accumulation": 2, "train.remat": True}
    assert run_copy.get_rerun_stages(overrides) == set()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"student.margin": 3}, STUDENT_TASKS),
        ({"inject.epochs": 0}, STUDENT_TASKS),
        ({"inject.learning_rate": 1e-3}, STUDENT_TASKS | {"inject"}),
        ({"label.decode.num_beams": 4}, STUDENT_TASKS | {"label"}),
        ({"teacher.epochs": 1}, TEACHER_TASKS),
        ({"baseline.warmup": 0.5}, BASELINE_TASKS),
        ({"decode.num_beams": 2}, EVALUATION_TASKS | {"export"}),
        ({"seed": 1}, ALL_TASKS),
        ({"model.dtype": "bfloat16"}, ALL_TASKS),
        ({"text.history_tokens": 9}, ALL_TASKS),
        ({"validation.decode.num_beams": 2}, ALL_TASKS),
        ({"train.clip_norm": 2}, ALL_TASKS),
        ({"data.limit": 3}, ALL_TASKS),
    ],
)
def test_a_changed_key_outdates_exactly_the_tasks_that_depend_on_it(run_copy, overrides, expected):
    assert find_outdated_tasks(run_copy, overrides) == expected


def test_changed_input_files_outdate_the_tasks_that_read_them(run_copy, tiny_model):
    write_json_lines(run_copy.data_directory / "test.jsonl", TURNS[:3])
    assert find_outdated_tasks(run_copy) == EVALUATION_TASKS
    labels_path = run_copy.directory / "label/labels.jsonl"
    write_json_lines(labels_path, read_rows(labels_path)[1:])
    assert find_outdated_tasks(run_copy) == EVALUATION_TASKS | STUDENT_TASKS
    shutil.copy(f"{tiny_model('bart')}/model.safetensors", run_copy.model_directory)
    assert find_outdated_tasks(run_copy) == ALL_TASKS


def test_overwrite_reruns_only_the_selected_stages_and_the_others_stay_outdated(run_copy):
    overrides = {"student.learning_rate": 5e-3}
    assert run_copy.get_rerun_stages(overrides, ["student"], overwrite=True) == {"student"}
    assert run_copy.result.export_directory is None
    assert find_outdated_tasks(run_copy, overrides) == {"evaluate/student", "export"}
    assert list(read_report(run_copy.directory)["systems"]) == ["teacher", "baseline"]
    with pytest.raises(InputError, match=r"student.learning_rate was 0.005, and is now 0.01"):
        run_copy.execute(stages=["export"], overwrite=True)


def test_malformed_labels_are_rejected_before_the_student_is_deleted(run_copy):
    with (run_copy.directory / "label/labels.jsonl").open("a") as file:
        file.write("{oops")
    files_before = run_copy.read_files()
    with pytest.raises(InputError, match="line 161"):
        run_copy.execute(overwrite=True)
    assert run_copy.read_files() == files_before


def test_a_call_without_pending_tasks_changes_no_file(run_copy):
    files_before = run_copy.read_files()
    run_copy.execute({"decode.num_beams": 2}, ["teacher"])
    assert run_copy.read_files() == files_before


def test_relabelling_keeps_the_users_files(run_copy):
    labels_path = run_copy.directory / "label/labels.jsonl"
    user_path = labels_path.rename(labels_path.with_name("my_edits.jsonl"))
    assert run_copy.get_rerun_stages(overwrite=True) == {"label"}
    assert read_rows(user_path) == read_rows(labels_path)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_stage_directory_without_checkpoints_needs_overwrite(run_copy, is_recorded):
    shutil.rmtree(run_copy.directory / "baseline/checkpoints")
    if not is_recorded:
        manifest_path = run_copy.directory / "run.json"
        manifest = json.loads(manifest_path.read_text())
        del manifest["steps"]["baseline"]
        manifest_path.write_text(json.dumps(manifest))
    assert find_outdated_tasks(run_copy, {"baseline.warmup": 0.5}) == BASELINE_TASKS


def test_a_deleted_result_is_recomputed(run_copy):
    shutil.rmtree(run_copy.directory / "export")
    assert run_copy.get_rerun_stages() == {"export"}


def test_labelling_resumes_after_its_last_shard(run_copy, monkeypatch):
    labels_path = run_copy.directory / "label/labels.jsonl"
    expected, turn_counts, original_stream = read_rows(labels_path), [], Responder.stream
    shutil.rmtree(labels_path.parent)

    def interrupt_after_100_turns(self, turns, **options):
        turn_counts.append(len(turns))
        yield from itertools.islice(original_stream(self, turns, **options), 25)  # Batches of 4.
        if len(turns) > 100:
            raise KeyboardInterrupt

    monkeypatch.setattr(Responder, "stream", interrupt_after_100_turns)
    with pytest.raises(KeyboardInterrupt):
        run_copy.execute(stages=["label"])
    assert run_copy.get_rerun_stages(stages=["label"]) == {"label"}
    assert run_copy.get_rerun_stages() == set()  # The labels are identical, so the student is kept.
    assert (turn_counts, read_rows(labels_path)) == ([160, 60], expected)


def test_a_student_trains_on_a_label_file_without_a_teacher(run_copy, tmp_path):
    labels = [turn | {"candidates": [{"text": "Ask the desk."}]} for turn in TURNS * 40]
    write_json_lines(labels_path := tmp_path / "labels.jsonl", labels)
    run_copy.directory = tmp_path / "new"
    overrides = {"label.file": str(labels_path), "inject.epochs": 0, "student.epochs": 1}
    run_copy.execute(overrides, ["student", "evaluate"])
    predictions = read_rows(run_copy.directory / "predictions/student.jsonl")
    assert {row["prediction"] for row in predictions} == {"Ask the desk."}
    assert list(read_report(run_copy.directory)["systems"]) == ["student"]


@pytest.mark.parametrize(
    ("overrides", "stages", "expected"),
    [
        ({}, ["student"], "student needs label"),
        ({}, ["evaluate"], "nothing to evaluate"),
        ({}, ["teachr"], "no stage 'teachr'"),
        ({"inject.epochs": 0}, ["inject"], "'inject', which is disabled because inject.epochs=0"),
        ({"train.batch_size": 0}, [], "train.batch_size must be above 0"),
        ({"student.learning_rate": float("nan")}, [], "student.learning_rate must be"),
        ({"label.candidates": 4}, [], "cannot exceed"),
        ({"decode.max_new_tokens": 999}, [], "limit of 160"),
        ({"decode.num_beams": 0}, ["teacher"], "config.decode: .*num_beams"),
        ({"mesh.tensor": 2}, [], "must divide the number of devices"),
        ({"student.lora": True}, [], "must agree"),
        ({"export.format": "peft"}, [], "trained without LoRA"),
        ({"model.dtype": "float16"}, [], "model.dtype must be"),
        ({"student.loss_terms": "unregistered=1"}, [], "unregistered"),
    ],
)
def test_an_invalid_request_is_rejected_before_any_training(
    run_copy, tmp_path, overrides, stages, expected
):
    run_copy.directory = tmp_path / "new"
    with pytest.raises(InputError, match=expected):
        run_copy.execute(overrides, stages)
    assert not list(run_copy.directory.glob("[!.]*"))


def test_an_oversized_test_turn_is_rejected_before_any_training(run_copy, tmp_path):
    turns = [TURNS[0], TURNS[0] | {"history": ["pets " * 999]}]
    write_json_lines(run_copy.data_directory / "test.jsonl", turns)
    run_copy.directory = tmp_path / "new"
    with pytest.raises(InputError, match=r"test\.jsonl, line 2"):
        run_copy.execute()
    assert not (run_copy.directory / "teacher").exists()


def test_a_locked_directory_and_a_directory_that_is_not_a_run_are_rejected(run_copy):
    with RunManifest.acquire_lock(run_copy.directory), pytest.raises(InputError, match="in use"):
        run_copy.execute()
    run_copy.directory = run_copy.data_directory
    with pytest.raises(InputError, match="is not a run directory"):
        run_copy.execute(overwrite=True)


def test_device_turns_determine_the_microbatch_count(run_copy, monkeypatch):
    def raise_microbatch_count(directory, train_step, *_):
        raise InputError(f"{train_step.microbatch_count} microbatches")

    monkeypatch.setattr(loop, "run_training_loop", raise_microbatch_count)
    shutil.rmtree(run_copy.directory / "baseline")
    for device_turns, expected_count in (0, 1), (1, 4), (3, 2), (8, 1):
        with pytest.raises(InputError, match=f"{expected_count} microbatches"):
            run_copy.execute({"train.device_turns": device_turns}, ["baseline"])

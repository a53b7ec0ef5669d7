"""No command deletes a file that the user added to a result, or modified in it."""

import dataclasses
import json
import random
import re
import shutil
import subprocess

import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline import ownership
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.pipeline.run_manifest import PipelineTask, RunManifest
from ra2fd_jax.pipeline.stages.shard_writer import ShardWriter
from ra2fd_jax.storage.files import remove_scratch_directories

DECODING_OVERRIDES = {"decode.max_new_tokens": 15}


def append_text(path, text="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


def test_overwrite_keeps_a_git_history_an_edited_card_and_an_added_file(run_copy):
    export = run_copy.directory / "export"
    subprocess.run(["git", "init", "--quiet", export], check=True)
    append_text(export / "README.md", "Reviewed.")
    append_text(export / "LICENSE", "Terms.")
    files_before = run_copy.read_files()
    with pytest.raises(InputError) as raised:
        run_copy.execute(DECODING_OVERRIDES, overwrite=True)
    for change in (".git (added)", "README.md (modified)", "LICENSE (added)"):
        assert f"{export}/{change}" in str(raised.value)
    assert run_copy.read_files() == files_before


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("export/generation_config.json", "modified"),
        ("export/model.safetensors", "modified"),
        ("export/onnx/model.safetensors", "added"),
        ("predictions/student.jsonl", "modified"),
        ("label/labels.jsonl", "modified"),
        ("label/reviewed.jsonl", "added"),
        ("teacher/notes.txt", "added"),
        ("student/config.json", "added"),
        ("student/model.safetensors", "added"),
        ("student/labels.jsonl", "added"),
        ("teacher/model/tokenizer_config.json", "modified"),
        ("student/model/chat_template.jinja", "added"),
        ("student/checkpoints/best/params/manifest.ocdbt", "added"),
        ("baseline/tensorboard/loss.png", "added"),
    ],
)
def test_every_outdated_result_is_checked_before_any_is_deleted(run_copy, name, change):
    append_text(run_copy.directory / name)
    files_before = run_copy.read_files()
    with pytest.raises(InputError, match=re.escape(f"{run_copy.directory / name} ({change})")):
        run_copy.execute({"seed": 1}, overwrite=True)
    assert run_copy.read_files() == files_before


def test_a_result_that_is_a_symbolic_link_is_not_followed(run_copy, tmp_path):
    (run_copy.directory / "export").symlink_to(
        shutil.move(run_copy.directory / "export", tmp_path / "served")
    )
    with pytest.raises(InputError, match="symbolic link"):
        run_copy.execute(DECODING_OVERRIDES, ["export"], overwrite=True)
    assert (tmp_path / "served/model.safetensors").exists()


def test_files_in_a_current_result_or_beside_the_results_do_not_block_overwrite(run_copy):
    user_files = [run_copy.directory / name for name in ("notes.txt", "student/notes.txt")]
    for path in user_files:
        append_text(path)
    (run_copy.directory / "export/config.json").unlink()
    assert run_copy.get_rerun_stages(DECODING_OVERRIDES, ["export"], overwrite=True) == {"export"}
    assert all(path.exists() for path in user_files)


def test_the_export_command_checks_its_output_too(finished_run, tmp_path):
    export_stage(finished_run.directory, "teacher", output := tmp_path / "export")
    append_text(output / "handler.py")
    with pytest.raises(InputError, match=r"handler.py \(added\)"):
        export_stage(finished_run.directory, "student", output, overwrite=True)
    assert (output / "handler.py").exists()


def test_a_file_that_appears_while_a_result_is_built_is_kept(tmp_path):
    with ownership.replace_directory(output := tmp_path / "export") as temporary_path:
        append_text(temporary_path / "config.json")
    with (
        pytest.raises(InputError, match=r"notes.txt \(added\)"),
        ownership.replace_directory(output) as temporary_path,
    ):
        append_text(temporary_path / "config.json")
        append_text(output / "notes.txt")
    assert (output / "notes.txt").exists()


def test_an_unfinished_task_without_saved_work_is_checked_too(tmp_path):
    def write_and_interrupt():
        append_text(tmp_path / "teacher/notes.txt")
        raise KeyboardInterrupt

    task = PipelineTask(
        name="teacher",
        output_path=tmp_path / "teacher",
        settings={},
        run=write_and_interrupt,
        saved_work_glob="x",
    )
    with pytest.raises(KeyboardInterrupt):
        RunManifest(tmp_path).run_task(task)
    with pytest.raises(InputError, match=r"notes.txt \(added\)"):
        RunManifest(tmp_path).run_task(dataclasses.replace(task, settings={"seed": 1}))


@pytest.mark.parametrize(
    ("output", "name"),
    [("label", "label/labels.jsonl"), ("predictions/student.jsonl", "predictions/student.jsonl")],
)
def test_a_file_with_a_results_name_is_kept_if_its_task_never_ran(tmp_path, output, name):
    append_text(tmp_path / name)
    task = PipelineTask(name="task", output_path=tmp_path / output, settings={}, run=dict)
    with pytest.raises(InputError, match=re.escape(f"{tmp_path / name} (added)")):
        RunManifest(tmp_path).run_task(task)
    assert (tmp_path / name).exists()


def test_an_interrupted_deletion_does_not_block_the_next_overwrite(tmp_path, monkeypatch):
    def write_labels():
        append_text(tmp_path / "label/labels.jsonl")
        return {}

    def interrupt_removal(path, remove_tree=shutil.rmtree):
        if list(path.rglob("labels.jsonl")):
            raise KeyboardInterrupt
        remove_tree(path)

    task = PipelineTask(name="label", output_path=tmp_path / "label", settings={}, run=write_labels)
    RunManifest(tmp_path).run_task(task)
    changed_task = dataclasses.replace(task, settings={"seed": 1})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", interrupt_removal)
        RunManifest(tmp_path).run_task(changed_task)
    with RunManifest.acquire_lock(tmp_path) as manifest:
        assert not manifest.is_current(task)
        manifest.run_task(changed_task)
    assert list(tmp_path.rglob("labels.jsonl")) == [tmp_path / "label/labels.jsonl"]


def test_edited_labels_in_format_1_are_kept_after_a_student_is_trained_on_them(tmp_path):
    path, run_file = tmp_path / "label/labels.jsonl", tmp_path / "run.json"

    def write_labels():
        append_text(path)
        return {}

    label = PipelineTask(
        name="label", output_path=path.parent, settings={}, run=write_labels, editable_path=path
    )
    student = PipelineTask(
        name="student",
        output_path=tmp_path / "student",
        settings={},
        run=dict,
        dependencies=(label,),
    )
    for task in (label, student):
        RunManifest(tmp_path).run_task(task)
    stored = json.loads(run_file.read_text())
    del stored["steps"]["label"]["digests"]
    run_file.write_text(json.dumps(stored))
    append_text(path)
    RunManifest(tmp_path).run_task(student)
    with pytest.raises(InputError, match=r"labels.jsonl \(modified\)"):
        RunManifest(tmp_path).run_task(dataclasses.replace(label, settings={"seed": 1}))


def test_cleanup_of_temporary_files_keeps_similarly_named_user_files(tmp_path):
    user_files = [tmp_path / ".paper.draft/new", tmp_path / "parts/notes.jsonl"]
    for path in [*user_files, tmp_path / ".export.a1b2c3d4.draft/new/config.json"]:
        append_text(path)
    shard_writer = ShardWriter(tmp_path)
    shard_writer.write_shard([{"text": "A row."}])
    shard_writer.remove_shards()
    remove_scratch_directories(tmp_path)
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == user_files


def test_exactly_the_added_and_modified_files_are_reported(tmp_path):
    rng = random.Random(0)
    names = [f"{parent}{name}" for parent in ("", "a/", "model/") for name in ("x", "config.json")]
    for index in range(50):
        written_names = rng.sample(names, rng.randint(1, len(names)))
        with ownership.replace_directory(output := tmp_path / str(index)) as temporary_path:
            for name in written_names:
                append_text(temporary_path / name)
        changed_names = rng.sample(names, rng.randint(0, 3))
        for name in changed_names:
            append_text(output / name)
        expected = {
            f"{output / name} ({'modified' if name in written_names else 'added'})"
            for name in changed_names
        }
        try:
            ownership.check_removable([(output, {})])
            reported = set()
        except InputError as error:
            reported = {line.strip() for line in str(error).splitlines()[1:-1]}
        assert reported == expected

"""Runs and exports that release 0.1.0 stored, in format 1, open and reply as they did."""

import json
import logging
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from ra2fd_jax import Responder, Retriever
from ra2fd_jax.config.loading import resolve_config
from ra2fd_jax.configs import base, own_data
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.responder_loader import ResponderLoader
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.pipeline.knowledge_update import update_run
from ra2fd_jax.pipeline.reporting.comparison import compare_runs
from ra2fd_jax.serving.engine import InferenceEngine
from ra2fd_jax.storage.files import compute_file_digest
from ra2fd_jax.training.step import TrainStep
from tests.pipeline.tiny_run import (
    TinyRun,
    format_override_flags,
    read_report,
    read_rows,
    run_script,
)
from tests.serving.servers import make_messages, run_server

ARCHIVE = Path(__file__).with_name("format1.tar.xz")
FINISHED_RUNS = ["finished", "adapter", "sarcat", "faq", "chats", "updated"]
FALLBACK_RUNS = FINISHED_RUNS[3:]
POLICY_TASKS = {"fallback", "export", "evaluate/export", "evaluate/lookup"}
PRIVATE_TEXT = re.compile(r"@example\.com|TULIP|\b(Ada|Ben|Cleo|Dev)\b")
RECORDED_SETTINGS_NOTICE = "continues with its recorded settings"


@pytest.fixture(scope="session")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format1")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(autouse=True)
def expected(archive_directory, tmp_path, monkeypatch):
    """Enters a copy of the archive, whose runs have relative paths, and returns its record."""
    monkeypatch.chdir(shutil.copytree(archive_directory, tmp_path / "format1"))
    # An adapter names its base model by absolute path, which a user edits after a move.
    for path in Path().rglob("adapter_config.json"):
        path.write_text(path.read_text().replace("/tmp/format1/", ""))
    return json.loads(Path("expected.json").read_text())


class StoredRun(TinyRun):
    """Repeats the command that created a run of the archive."""

    def __init__(self, name):
        self.directory = Path("runs", name)

    def make_config(self, overrides=None):
        command = json.loads(Path("expected.json").read_text())["runs"][self.directory.name]
        is_own_data, overrides = command["config"] == "own_data", overrides or {}
        config_dict = own_data.get_config() if is_own_data else base.build("jsonl", {}, {}, "")
        config_dict.update_from_flattened_dict(command["settings"] | overrides)
        return resolve_config(config_dict, explicit_keys=overrides)

    def execute(self, *arguments, **options):
        if self.directory.name != "updated":
            return super().execute(*arguments, **options)
        max_rounds = json.loads(Path("expected.json").read_text())["update_rounds"]
        knowledge_path = Path("data/faq_updated.csv")
        return update_run(Path("runs/faq"), knowledge_path, self.directory, max_rounds)


def assert_recorded_replies(directory, recorded_directory, expected):
    record, histories = expected["exports"][recorded_directory], expected["histories"]
    responder = Responder.load(directory, "float32")
    predictions = responder.predict_batch(histories, record["knowledge"])
    if record["snippet_ids"] == [None] * len(histories):
        assert [prediction.reply for prediction in predictions] == record["replies"]
        return
    # An export that had a fallback now answers an FAQ question with its entry.
    run_directory = Path(recorded_directory).parent
    rows = read_rows(run_directory / "retriever/knowledge.jsonl")
    answers = {row["question"]: row["answer"] for row in rows}
    for history, prediction in zip(histories, predictions, strict=True):
        if history[-1] in answers:
            assert prediction.snippet.answer == answers[history[-1]]
            assert (
                prediction.reply == prediction.snippet.answer or prediction.outcome == "generated"
            )
    student = Responder.load(directory, "float32", fallback=False)
    assert student.reply_batch(histories) == record["replies_without_fallback"]


def read_model_files(run_directory):
    paths = [*run_directory.glob("*/model/*"), *run_directory.glob("*/checkpoints/**/*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def find_private_files(directory):
    paths = (path for path in directory.rglob("*") if path.suffix in (".json", ".jsonl", ".html"))
    paths = (path for path in paths if path.name != "tokenizer.json")
    return [path for path in paths if PRIVATE_TEXT.search(path.read_text())]


@pytest.mark.parametrize(
    "directory", [*(f"runs/{name}/export" for name in FINISHED_RUNS), "exports/teacher"]
)
def test_an_export_gives_its_recorded_replies(directory, expected):
    assert_recorded_replies(directory, directory, expected)


@pytest.mark.parametrize("name", FINISHED_RUNS[:3])
def test_a_finished_run_opens_without_pending_tasks_and_exports_again(name, expected):
    assert StoredRun(name).get_rerun_stages() == set()
    export_stage(Path("runs", name), None, Path("new_export"))
    assert_recorded_replies("new_export", f"runs/{name}/export", expected)


@pytest.mark.parametrize("name", FALLBACK_RUNS)
def test_the_export_command_builds_the_policy_of_a_run_with_a_fallback(name, expected):
    files_before = (run := StoredRun(name)).read_files()
    export_stage(run.directory, None, export_directory := Path("new_export"))
    assert (export_directory / "policy").is_dir() and not (export_directory / "fallback").exists()
    assert_recorded_replies(export_directory, f"runs/{name}/export", expected)
    assert run.read_files() == files_before


@pytest.mark.parametrize("name", FALLBACK_RUNS)
def test_a_run_with_a_fallback_gains_a_policy_and_keeps_every_model(name, expected):
    run = StoredRun(name)
    model_files, task_names = read_model_files(run.directory), run.read_result_ids().keys()
    assert {"teacher", "student"} <= {path.parts[2] for path in model_files}
    assert run.get_rerun_stages() == POLICY_TASKS
    assert read_model_files(run.directory) == model_files
    systems = {name.removeprefix("evaluate/") for name in task_names if "/" in name}
    assert read_report(run.directory)["systems"].keys() == systems | {"export", "lookup"}
    assert (run.directory / "export/policy").is_dir()
    assert (run.directory / "fallback.json").exists()  # Unused, but nothing is deleted.
    assert_recorded_replies(run.directory / "export", f"runs/{name}/export", expected)
    assert run.get_rerun_stages() == set()


def test_a_modified_export_with_a_fallback_is_kept(caplog):
    run = StoredRun("faq")
    (run.directory / "export/LICENSE").write_text("Mine.")
    assert run.get_rerun_stages() == POLICY_TASKS - {"export"}
    assert "is from an earlier release. It is kept" in caplog.text
    assert (run.result.export_directory / "LICENSE").exists()
    assert Responder.load(run.result.export_directory).predict(["Is there wifi?"]).snippet


def test_an_export_with_a_fallback_and_other_settings_still_needs_overwrite():
    with pytest.raises(InputError, match=r"export\.dtype was float32"):
        StoredRun("faq").execute({"export.dtype": "bfloat16"})


@pytest.mark.parametrize("directory", ["runs/finished/export", "runs/chats/export"])
def test_the_server_gives_the_recorded_replies(directory, expected):
    assert_recorded_replies(directory, directory, expected)
    responder = ResponderLoader(directory, "float32").load_chat_responder()
    with run_server(
        lambda: InferenceEngine(responder, max_prompt_tokens=48, batch_size=1)
    ) as client:
        completions = [
            client.create_completion(make_messages(*history)) for history in expected["histories"]
        ]
    replies = [completion.choices[0].message.content for completion in completions]
    assert replies == responder.reply_batch(expected["histories"])


def test_retrievers_and_reports_open():
    retriever = Retriever.load("runs/chats/retriever")
    assert len(retriever.snippets) == 5
    assert "adapter/student" in compare_runs(
        [Path("runs/finished"), Path("runs/adapter")], Path("report")
    )


def test_a_stopped_run_resumes_from_its_step_and_logs_the_changed_defaults(monkeypatch, caplog):
    run, seeds, original_call = StoredRun("stopped"), [], TrainStep.__call__

    def record_seed(self, state, batch, learning_rate, seed):
        seeds.append(seed)  # The step, since the run's seed is 0.
        return original_call(self, state, batch, learning_rate, seed)

    monkeypatch.setattr(TrainStep, "__call__", record_seed)
    with caplog.at_level(logging.WARNING):
        assert run.get_rerun_stages().isdisjoint({"teacher", "label", "questions", "compose"})
    assert seeds[:2] == [15, 16]
    assert RECORDED_SETTINGS_NOTICE in caplog.text
    assert "mask personal details in chat logs (--config.data.mask_personal_details" in caplog.text
    assert Responder.load(run.directory / "export").reply(["Is there wifi?"])
    assert run.get_rerun_stages() == set()


def test_a_run_that_the_changed_defaults_do_not_affect_gets_no_notice(caplog):
    StoredRun("finished").execute()
    assert RECORDED_SETTINGS_NOTICE not in caplog.text


def test_a_run_opens_although_the_current_reader_rejects_its_faq(caplog):
    path = Path("data/faq_with_draft.csv")
    path.write_text(path.read_text().replace("draft", "shipped"))
    assert StoredRun("chats").get_rerun_stages(stages=["teacher", "student"]) == set()
    assert RECORDED_SETTINGS_NOTICE in caplog.text


def test_data_that_only_the_current_reader_accepts_is_read_by_it():
    note = {"messages": [{"role": "supervisor", "private": True, "content": "Call back."}]}
    with Path("data/chats.jsonl").open("a") as file:
        print(json.dumps(note), file=file)
    with pytest.raises(InputError, match="teacher: the training data was"):
        StoredRun("chats").execute()


def test_overwrite_alone_discards_nothing_for_a_changed_default():
    run = StoredRun("chats")
    assert run.get_rerun_stages(overwrite=True) == POLICY_TASKS
    assert run.get_rerun_stages({"export.dtype": "bfloat16"}, overwrite=True) == {"export"}


def test_the_flags_in_the_notice_apply_the_current_defaults(expected):
    run, settings = StoredRun("chats"), expected["runs"]["chats"]["settings"]
    flags = ["--config=own_data", f"--workdir={run.directory}"]
    flags += format_override_flags(settings)
    notice = run_script("train", *flags, "--stages=teacher").stderr
    new_flags = re.findall(r"\((--config\.\S+)\)", notice.partition(RECORDED_SETTINGS_NOTICE)[2])
    assert "teacher: the training data was" in run_script("train", *flags, *new_flags).stderr


def test_a_run_whose_models_are_all_retrained_gets_the_current_defaults():
    run = StoredRun("chats")
    assert find_private_files(run.directory)
    run.execute(
        {f"{stage}.min_steps": 8 for stage in ("teacher", "student", "baseline")}, overwrite=True
    )
    assert find_private_files(run.directory) == []


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("export/README.md", "modified"),
        ("export/generation_config.json", "modified"),
        ("export/fallback/retriever/knowledge.jsonl", "modified"),
        ("export/LICENSE", "added"),
        ("questions/questions.jsonl", "modified"),
        ("student/notes.txt", "added"),
    ],
)
def test_overwrite_keeps_the_users_changes_without_a_manifest(name, change):
    with (path := Path("runs/faq", name)).open("a") as file:
        file.write("\n")
    with pytest.raises(InputError, match=re.escape(f"{path} ({change})")):
        StoredRun("faq").execute({"seed": 1}, overwrite=True)


def test_overwrite_keeps_edited_labels_that_the_stored_student_was_trained_on():
    labels, manifest = Path("runs/finished/label/labels.jsonl"), Path("runs/finished/run.json")
    original_digest = compute_file_digest(labels)
    labels.write_text(labels.read_text().replace("free", "open"))
    manifest.write_text(manifest.read_text().replace(original_digest, compute_file_digest(labels)))
    with pytest.raises(InputError, match=re.escape(f"{labels} (modified)")):
        StoredRun("finished").execute({"seed": 1}, overwrite=True)


def test_overwrite_replaces_an_unchanged_export(expected):
    export_stage(Path("runs/finished"), "student", Path("exports/teacher"), overwrite=True)
    assert_recorded_replies("exports/teacher", "runs/finished/export", expected)


def test_an_update_of_an_update_serves_the_new_faq():
    Path("faq.csv").write_text("question,answer\nIs there wifi?,Wifi is free.\n")
    report = update_run(Path("runs/updated"), Path("faq.csv"), Path("runs/new"), max_rounds=1)
    assert "0 added, 0 changed, 2 removed, 1 kept" in report
    prediction = Responder.load("runs/new/export").predict(["Is there wifi?"])
    assert prediction.snippet.answer == "Wifi is free."


def test_an_update_removes_the_draft_and_replays_no_personal_detail():
    old_run, new_directory = StoredRun("chats"), Path("runs/new")
    files_before = old_run.read_files()
    report = update_run(
        old_run.directory, Path("data/faq_with_draft.csv"), new_directory, max_rounds=1
    )
    assert "0 added, 0 changed, 1 removed, 4 kept" in report
    labels = read_rows(new_directory / "label/labels.jsonl")
    assert labels and not PRIVATE_TEXT.search(json.dumps(labels))
    assert "trained on personal details" in report
    assert find_private_files(new_directory / "export") == []
    assert old_run.read_files() == files_before

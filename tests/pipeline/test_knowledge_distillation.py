"""A student with an answer policy, trained from an FAQ without dialogues, and its updates."""

import dataclasses
import json

import pytest
import safetensors.numpy

from ra2fd_jax import InputError, Responder, load_config
from ra2fd_jax.errors import StopRequested
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.pipeline.finetuning.adaptive_batches import AdaptiveBatches
from ra2fd_jax.pipeline.knowledge_update import update_run
from ra2fd_jax.pipeline.planning import plan_dry_run
from ra2fd_jax.pipeline.run_directories import QUESTIONS_FILE, SYNTHETIC_TURNS_FILE
from ra2fd_jax.storage.files import write_json_lines
from ra2fd_jax.synthesis.question_sets import REMOVED, read_question_sets
from tests.pipeline.tiny_run import (
    FAQ,
    TINY_OVERRIDES,
    TinyRun,
    read_report,
    read_rows,
    write_faq,
)

REFUSAL = "No idea."
PETS, PARKING, WIFI, CHILDREN = FAQ
FAQ_OVERRIDES = TINY_OVERRIDES | {
    "compose.wordings": 2,
    "compose.declines": 0.0,
    "compose.refusal": REFUSAL,
    "export.fallback": "on",
    "inject.epochs": 0,
    "student.alpha": 0,
    "student.epochs": 10,
    "student.min_steps": 1000,
    "student.batch_size": 8,
    "student.learning_rate": 1e-2,
    "decode.num_beams": 1,
}
SIMILARITY_THRESHOLDS = (
    "paraphrase_collector.SAME_TOPIC_THRESHOLD",
    "paraphrase_collector._MIN_PARAPHRASE_SIMILARITY",
    "unanswerable.SAME_TOPIC_THRESHOLD",
)


@dataclasses.dataclass(kw_only=True)
class FaqRun(TinyRun):
    """A run of the own_data config on `data_directory`/faq.jsonl."""

    encoder_directory: str
    writer_directory: str

    def make_config(self, overrides=None):
        paths = {
            "model.name": self.model_directory,
            "bi_encoder.name": self.encoder_directory,
            "compose.writer": self.writer_directory,
            "data.knowledge": self.data_directory / "faq.jsonl",
        }
        return load_config("own_data", overrides=FAQ_OVERRIDES | paths | (overrides or {}))


def get_student_replies(run_directory, questions):
    student = Responder.load(run_directory / "export", fallback=False)
    return student.reply_batch([[question] for question in questions])


def read_encoder_weights(run_directory):
    weights = safetensors.numpy.load_file(run_directory / "export/model.safetensors")
    return {name: array.tolist() for name, array in weights.items() if ".encoder." in name}


def get_served_replies(run_directory, questions):
    responder = Responder.load(run_directory / "export")
    return responder.reply_batch([[question] for question in questions])


@pytest.fixture(scope="module")
def faq_run(tiny_model, tiny_encoder, tmp_path_factory):
    """A random encoder yields no paraphrases, so validation questions are added to their file."""
    directory = tmp_path_factory.mktemp("faq")
    write_faq(directory / "faq.jsonl", FAQ)
    run = FaqRun(
        tiny_model("bart", weight_std=0.05),
        directory,
        directory / "run",
        encoder_directory=tiny_encoder(),
        writer_directory=tiny_model("t5"),
    )
    with pytest.MonkeyPatch.context() as patch:
        for name in SIMILARITY_THRESHOLDS:
            patch.setattr(f"ra2fd_jax.synthesis.{name}", 2)  # Above any cosine similarity.
        # A tiny model without pretraining needs many more steps to learn from misspelled text.
        patch.setattr(
            "ra2fd_jax.synthesis.synthetic_sampler.add_typing_noise", lambda text, _: text
        )
        run.execute(stages=["questions"])
        rows = read_rows(path := run.directory / QUESTIONS_FILE)
        write_json_lines(path, [row | {"quiz": [f"{row['question']} Thanks."]} for row in rows])
        run.execute()
        yield run


def test_the_student_learns_the_faq_and_stops_at_full_accuracy(faq_run):
    assert get_student_replies(faq_run.directory, FAQ) == list(FAQ.values())
    summary, report = read_report(faq_run.directory)["training"]["student"], faq_run.result.report
    assert summary["epochs"][-1]["quiz"] == 100 and len(summary["epochs"]) < 10
    assert summary["unlearned"] == [] and "There are no dialogues" in report
    assert not faq_run.get_rerun_stages()


def test_a_resumed_run_gives_the_same_outputs_and_lists_unlearned_entries(
    faq_run, tmp_path, monkeypatch
):
    overrides, stages = {"student.min_steps": 0, "student.epochs": 3}, ["student", "evaluate"]
    reference_run, resumed_run = faq_run.copy_to(tmp_path / "a"), faq_run.copy_to(tmp_path / "b")
    reference_run.execute(overrides, stages, overwrite=True)
    original_evaluate_round = AdaptiveBatches.evaluate_round

    def stop_in_second_round(self, params, round_index):
        if round_index == 1:
            raise StopRequested(15)
        return original_evaluate_round(self, params, round_index)

    with monkeypatch.context() as patch, pytest.raises(StopRequested):
        patch.setattr(AdaptiveBatches, "evaluate_round", stop_in_second_round)
        resumed_run.execute(overrides, stages, overwrite=True)
    assert "answered incorrectly" in resumed_run.execute(overrides, stages, overwrite=True).report
    assert resumed_run.read_outputs() == reference_run.read_outputs()
    page = (resumed_run.directory / "report.html").read_text()
    summary = read_report(resumed_run.directory)["training"]["student"]
    errors = json.loads((resumed_run.directory / "student/quizzes/3.json").read_text())
    unlearned_questions = [entry["question"] for entry in summary["unlearned"]]
    assert errors and unlearned_questions == [list(FAQ)[error["position"]] for error in errors]
    assert all(f"<bdi>{question}</bdi>" in page for question in unlearned_questions)


def test_a_run_without_dialogues_has_a_policy_and_no_teacher(faq_run):
    assert faq_run.read_result_ids().keys() == {
        *("fallback", "questions", "compose", "student", "export"),
        *("evaluate/student", "evaluate/export", "evaluate/lookup"),
    }
    predictions = Responder.load(faq_run.directory / "export").predict_batch([[q] for q in FAQ])
    assert [(p.reply, p.outcome) for p in predictions] == [(a, "stored") for a in FAQ.values()]


def test_a_pretrained_teacher_words_the_answers_without_training(faq_run, tmp_path):
    overrides = {"model.teacher": faq_run.model_directory, "teacher.epochs": 0}
    plan = plan_dry_run(faq_run.make_config(overrides), tmp_path, (), allow_unlinked=False)
    tasks = {task.name: task for task in plan.graph.tasks}
    assert tasks["teacher"] in tasks["compose"].dependencies
    assert tasks["teacher"].run() == {"examples": 0}


def test_a_new_reply_text_retrains_nothing(faq_run, tmp_path):
    run = faq_run.copy_to(tmp_path / "run")
    rerun_tasks = run.get_rerun_stages({"policy.thanks": "Any time."}, overwrite=True)
    assert {"fallback", "export"} <= rerun_tasks
    assert rerun_tasks.isdisjoint({"questions", "compose", "student", "evaluate/student"})
    assert get_served_replies(run.directory, ["Thanks!"]) == ["Any time."]


def test_the_export_command_copies_the_policy_unless_it_is_disabled(faq_run, tmp_path):
    export_stage(faq_run.directory, None, tmp_path / "export")
    assert get_served_replies(tmp_path, FAQ) == list(FAQ.values())
    run = faq_run.copy_to(tmp_path / "run")
    run.execute({"export.fallback": "off"}, ["export"], overwrite=True)
    export_stage(run.directory, None, tmp_path / "export", overwrite=True)
    for directory in tmp_path, run.directory:
        assert not (directory / "export/policy").exists()


def test_an_update_changes_adds_and_removes_entries_and_only_reads_the_old_run(faq_run, tmp_path):
    files_before, first_directory = faq_run.read_files(), faq_run.directory
    second_directory, third_directory = tmp_path / "v2", tmp_path / "v3"
    unchanged_path = faq_run.data_directory / "faq.jsonl"
    with pytest.raises(InputError, match="No entries were added, changed or removed"):
        update_run(first_directory, unchanged_path, tmp_path / "same", 2)
    with pytest.raises(InputError, match="would change the run"):
        update_run(first_directory, unchanged_path, first_directory / "inside", 2)
    faq = {PETS: FAQ[PETS], WIFI: "Wifi is free.", CHILDREN: FAQ[CHILDREN]}
    path = write_faq(tmp_path / "new.jsonl", faq)
    # With random embeddings, new words take many rounds.
    report = update_run(first_directory, path, second_directory, max_rounds=30)
    assert "0 added, 1 changed, 1 removed, 2 kept" in report
    assert get_student_replies(second_directory, [*faq, PARKING]) == [*faq.values(), REFUSAL]
    *served_replies, removed_reply = get_served_replies(second_directory, [*faq, PARKING])
    assert served_replies == list(faq.values()) and removed_reply != FAQ[PARKING]
    assert len(read_rows(second_directory / "export/policy/knowledge.jsonl")) == 3
    assert faq_run.read_files() == files_before
    assert read_encoder_weights(second_directory) == read_encoder_weights(first_directory)

    faq["Is there a pool?"] = "The pool is open."
    assert "1 added" in update_run(second_directory, write_faq(path, faq), third_directory, 8)
    assert get_student_replies(third_directory, [*faq, PARKING]) == [*faq.values(), REFUSAL]
    assert read_question_sets(third_directory / SYNTHETIC_TURNS_FILE)[-1].kind == REMOVED
    assert read_encoder_weights(third_directory) != read_encoder_weights(first_directory)


def test_a_run_without_the_compose_stage_cannot_be_updated(finished_run, tmp_path):
    knowledge_path = finished_run.data_directory / "knowledge.jsonl"
    with pytest.raises(InputError, match="was trained without the compose stage"):
        update_run(finished_run.directory, knowledge_path, tmp_path / "new", 1)
    assert not (tmp_path / "new").exists()

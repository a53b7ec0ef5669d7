"""The outputs of a finished run, and the commands that read them."""

import json

import pytest
import transformers

from ra2fd_jax import InputError, Responder
from ra2fd_jax.inference.file_generation import generate_file
from ra2fd_jax.pipeline.exporting import export_stage
from tests.pipeline.tiny_run import (
    FAQ,
    LAUNCH_DIRECTORY,
    TURNS,
    format_override_flags,
    read_report,
    read_rows,
    run_script,
)
from tests.tiny_models import load_reference_model


def test_every_system_reproduces_its_targets_including_the_first_word(finished_run):
    report = read_report(finished_run.directory)
    assert list(report["systems"]) == ["teacher", "baseline", "student"]
    for system, scores in report["systems"].items():
        expected = [turn | {"prediction": turn["response"]} for turn in TURNS]
        assert read_rows(finished_run.directory / f"predictions/{system}.jsonl") == expected
        assert (scores["kf1"], scores["rouge_l"]) == (100, 100)
        assert scores["seconds_per_reply"] > 0
        assert "sacrebleu" in report["scorers"][system]
    assert "student: Pets are not allowed." in finished_run.result.report


def test_labels_keep_the_data_order_and_their_candidates_are_ranked(finished_run):
    labels = read_rows(finished_run.directory / "label/labels.jsonl")
    assert [label["history"] for label in labels] == [turn["history"] for turn in TURNS] * 40
    for label in labels:
        scores = [candidate["score"] for candidate in label["candidates"]]
        assert len(scores) > 1
        assert scores == sorted(scores, reverse=True)
        assert label["candidates"][0]["text"] == label["response"]


def test_transformers_and_responder_give_the_same_replies_from_the_export(finished_run):
    export_directory = finished_run.directory / "export"
    questions = [*FAQ, "Something that it never saw?", "Is there a lift?"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(export_directory)
    inputs = tokenizer([f"User: {text}" for text in questions], padding=True, return_tensors="pt")
    outputs = load_reference_model(export_directory).generate(**inputs)
    assert outputs[:, :2].unique(dim=0).tolist() == [[2, 0]]
    expected = [text.strip() for text in tokenizer.batch_decode(outputs, skip_special_tokens=True)]
    responder = Responder.load(export_directory, dtype="float32")
    assert responder.reply_batch([[question] for question in questions]) == expected
    assert expected[:4] == list(FAQ.values())


def test_the_export_and_generate_commands(finished_run, tmp_path):
    teacher_directory = tmp_path / "teacher"
    input_path, output_path = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    flags = f"--workdir={finished_run.directory}", "--stage=teacher", "--format=hf"
    assert run_script("export", *flags, f"--output={teacher_directory}").returncode == 0
    turns = [turn | {"id": "007", "response": ["not", "read"]} for turn in TURNS]
    input_path.write_text("\r\n\r\n".join(map(json.dumps, turns)), encoding="utf-8-sig")
    flags = f"--model={teacher_directory}", f"--input={input_path}", f"--output={output_path}"
    assert run_script("generate", *flags, "--num_beams=2").returncode == 0
    assert read_rows(output_path) == [turn | {"prediction": turn["knowledge"]} for turn in turns]

    arguments = str(teacher_directory), input_path, output_path
    with pytest.raises(InputError, match="already exists"):
        generate_file(*arguments, overwrite=False, dtype="auto")
    input_path.write_text('{"history": ["Pets?"]}')
    with pytest.raises(InputError, match='line 1: "knowledge" is missing'):
        generate_file(*arguments, overwrite=True, dtype="auto")
    assert len(read_rows(output_path)) == 4


def test_export_replaces_only_an_export_and_only_with_overwrite(finished_run, tmp_path):
    run_directory, output_directory = finished_run.directory, tmp_path / "out"
    export_stage(run_directory, "teacher", output_directory)
    with pytest.raises(InputError, match="already exists"):
        export_stage(run_directory, "baseline", output_directory)
    export_stage(run_directory, "baseline", output_directory, overwrite=True)
    assert not Responder.load(output_directory).model_spec.prompt.uses_knowledge
    (output_directory / "README.md").write_text("An edited card.")
    with pytest.raises(InputError, match=r"README.md \(modified\)"):
        export_stage(run_directory, "teacher", output_directory, overwrite=True)
    with pytest.raises(InputError, match="is not an export"):
        export_stage(run_directory, "baseline", tmp_path, overwrite=True)
    with pytest.raises(InputError, match="the run's own export"):
        export_stage(run_directory, "teacher", run_directory / "export", overwrite=True)
    with pytest.raises(InputError, match="is not a run directory"):
        export_stage(tmp_path, "student", tmp_path / "other")


@pytest.mark.parametrize(
    ("method_name", "arguments", "options", "expected"),
    [
        ("reply", ["Pets?"], {}, '"history" must be a list'),
        ("reply", [[]], {}, "must end with a non-blank user utterance"),
        ("reply", [["Pets?"], "No."], {}, "takes no knowledge"),
        ("reply", [["Pets?"]], {"max_new_tokens": 999}, "limit of 160"),
        ("reply", [["Pets?"]], {"num_return_sequences": 2}, "candidates"),
        ("reply_batch", [[["a"], ["pets " * 999]]], {}, "Dialogue 2: the last utterance"),
        ("generate", [iter(["Pets?"])], {}, "list of strings"),
        ("generate", ["Pets?"], {}, "list of strings"),
        ("generate", [["pets " * 999]], {}, "Text 1 takes"),
    ],
)
def test_responder_errors_name_the_cause(finished_run, method_name, arguments, options, expected):
    method = getattr(Responder.load(finished_run.directory / "export"), method_name)
    with pytest.raises(InputError, match=expected):
        method(*arguments, **options)


def test_the_train_command_trains_and_exports_t5(tiny_model, tmp_path):
    overrides = {
        "model.name": tiny_model("flan", dropout=0.1),
        "data.limit": 6,
        "train.epochs": 1,
        "teacher.epochs": 1,
        "student.epochs": 1,
        "student.margin": 3,
        "student.alpha": 0.1,
        "compose.dialogues": 0,
        "export.fallback": "off",
    }
    result = run_script(
        "train",
        f"--config={LAUNCH_DIRECTORY.parent}/configs/demo.py",
        f"--workdir={tmp_path}",
        "--stages=teacher,label,student,export",
        *format_override_flags(overrides),
    )
    assert result.returncode == 0, result.stderr
    assert "Devices: 1 x " in result.stderr
    assert "checkpoint_manager" not in result.stderr
    assert json.loads((tmp_path / "run.json").read_text())["config"]["student"]["margin"] == 3
    export_directory = tmp_path / "export"
    tokenizer = transformers.AutoTokenizer.from_pretrained(export_directory)
    inputs = tokenizer("User: Pets?", return_tensors="pt")
    (output,) = load_reference_model(export_directory).generate(**inputs)
    expected = tokenizer.decode(output, skip_special_tokens=True).strip()
    assert Responder.load(export_directory, dtype="float32").reply(["Pets?"]) == expected

"""SARCAT in the pipeline, as the only model and as RA2FD's teacher."""

import pytest
import transformers

from ra2fd_jax import InputError, Prediction, Responder, Retriever
from ra2fd_jax.data.records import Passage
from ra2fd_jax.inference.file_generation import generate_file
from ra2fd_jax.metrics import java_meteor, meteor
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.storage.files import write_json_lines
from tests.pipeline import tiny_run
from tests.pipeline.tiny_run import DECODE_SECTIONS, FAQ, TinyRun, read_report, read_rows
from tests.tiny_models import load_reference_model

PARKING_HISTORY = ["Is there parking?"]
PASSAGE = {"title": "Inn", "spans": list(FAQ.values())}
TURNS = [
    turn | {"passage": PASSAGE, "grounding": [number], "act": ("tell", "warn_of")[number % 2]}
    for number, turn in enumerate(tiny_run.TURNS, 1)
]
SARCAT_OVERRIDES = {
    "distil": False,
    "sar.target": "spans_act_reply",
    "sar.span_loss": 0.1,
    "sar.passage_dropout": 0.1,
    "teacher.cat": True,
    "teacher.epochs": 8,
    "teacher.learning_rate": 5e-3,
    "teacher.patience": 0,
    "cat.rounds": 1,
    "metrics.meteor": True,
    "validation.metric": "f1",
    **{f"{section}.max_new_tokens": 28 for section in DECODE_SECTIONS},
}


@pytest.fixture(scope="module", autouse=True)
def _disable_meteor_resources():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meteor, "ensure_wordnet", lambda: "WordNet is absent.")
        patch.setattr(java_meteor, "find_jar", lambda _: None)
        yield


@pytest.fixture(scope="module")
def sarcat_run(tiny_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sarcat")
    for split, repeat_count in ("train", 40), ("validation", 1), ("test", 1):
        write_json_lines(directory / f"data/{split}.jsonl", TURNS * repeat_count)
    run = TinyRun(tiny_model("bart", weight_std=0.05), directory / "data", directory / "run")
    run.execute(SARCAT_OVERRIDES)
    return run


def test_predictions_include_the_act_and_the_spans_and_are_scored(sarcat_run):
    rows = read_rows(sarcat_run.directory / "predictions/teacher.jsonl")
    for row, turn in zip(rows, TURNS, strict=True):
        assert row == turn | {
            "prediction": turn["response"],
            "predicted_act": turn["act"],
            "predicted_grounding": turn["grounding"],
            "predicted_spans": [turn["knowledge"]],
        }
    report = read_report(sarcat_run.directory)
    assert list(report["systems"]) == ["teacher"]
    for metric in ("f1", "span_precision", "span_recall", "act_accuracy"):
        assert report["systems"]["teacher"][metric] == 100
        assert report["intervals"]["teacher"][metric] == [100, 100]
    expected_note = "METEOR and the totals that include it are omitted. WordNet is absent."
    assert expected_note in sarcat_run.result.report


def test_a_retrieved_text_becomes_the_passage(sarcat_run):
    retriever = Retriever.load(method="bm25")
    responder = Responder.load(sarcat_run.directory / "export", retriever=retriever)
    prediction = responder.predict(PARKING_HISTORY, ["Nothing here.", {"passage": PASSAGE}])
    assert (prediction.snippet.id, prediction.spans) == ("2", ("Parking is free.",))
    assert responder.predict(PARKING_HISTORY, ["Parking is free."]).spans == prediction.spans


def test_generate_responder_and_transformers_agree(sarcat_run, tmp_path):
    export_directory = tmp_path / "export"
    input_path, output_path = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    assert export_stage(sarcat_run.directory, None, export_directory) == "teacher"
    stale_fields = {"prediction": "No.", "unread_spans": 9}
    write_json_lines(input_path, [{"history": PARKING_HISTORY, "passage": PASSAGE} | stale_fields])
    generate_file(str(export_directory), input_path, output_path, overwrite=False, dtype="float32")
    (row,) = read_rows(output_path)
    assert (row["predicted_act"], row["predicted_spans"]) == ("tell", ["Parking is free."])
    assert "unread_spans" not in row

    responder = Responder.load(sarcat_run.directory / "export", "float32")
    expected = Prediction("Parking is free.", "tell", (2,), ("Parking is free.",))
    for passage in (PASSAGE, Passage("Inn", tuple(FAQ.values()))):
        assert responder.predict(PARKING_HISTORY, passage) == expected
    untitled_prediction = responder.predict(["Pets?"], PASSAGE | {"title": ""})
    for untitled_passage in (PASSAGE["spans"], " ".join(FAQ.values())):
        assert responder.predict(["Pets?"], untitled_passage) == untitled_prediction
    with pytest.raises(InputError, match='Dialogue 1: "passage" is missing'):
        responder.reply(PARKING_HISTORY)
    assert responder.predict(PARKING_HISTORY, passage=PASSAGE) == expected
    with pytest.raises(InputError, match="call predict"):
        responder.generate(["<q> Is there parking?"])

    tokenizer = transformers.AutoTokenizer.from_pretrained(export_directory)
    spans = "".join(f"<sp> {number} {span}" for number, span in enumerate(FAQ.values(), 1))
    inputs = tokenizer(f"<q> Is there parking?<d> Inn:{spans}", return_tensors="pt")
    (output,) = load_reference_model(export_directory).generate(**inputs)
    assert tokenizer.decode(output, skip_special_tokens=True) == "<sp> 2 tell: Parking is free."


def test_truncated_spans_are_counted_and_logged(sarcat_run, caplog):
    responder = Responder.load(sarcat_run.directory / "export")
    prediction = responder.predict(["Pets?"], ["Parking is free."] * 99)
    assert 0 < prediction.unread_spans <= 99 - max(prediction.grounding)
    assert "did not read their last spans (the first: Dialogue 1)" in caplog.text


def test_a_student_with_cat_is_distilled_without_the_prefix(sarcat_run, tmp_path):
    run = sarcat_run.copy_to(tmp_path / "run")
    overrides = SARCAT_OVERRIDES | {"distil": True, "student.cat": True}
    stages = ["label", "student", "evaluate", "export"]
    rerun_tasks = run.get_rerun_stages(overrides, stages, overwrite=True)
    assert rerun_tasks == {"label", "student", "evaluate/student", "export"}
    for label in read_rows(run.directory / "label/labels.jsonl"):
        assert label["candidates"][0]["text"] == label["response"]
        assert not any(":" in candidate["text"] for candidate in label["candidates"])
    (events_path,) = (run.directory / "student/tensorboard").iterdir()
    assert b"train/consistency" in events_path.read_bytes()
    student = Responder.load(run.directory / "export")
    assert student.reply(["Is there wifi?"]) == FAQ["Is there wifi?"]


def test_with_lora_new_marker_tokens_fit_a_merged_export_but_no_adapter(sarcat_run, tmp_path):
    overrides = {"teacher.lora": True, "teacher.cat": False, "teacher.epochs": 1, "data.limit": 4}
    overrides = SARCAT_OVERRIDES | overrides
    base_with_markers = sarcat_run.directory / "export"
    run = TinyRun(base_with_markers, sarcat_run.data_directory, tmp_path / "with_markers")
    run.execute(overrides, ["teacher"])
    export_stage(run.directory, None, tmp_path / "adapter", format="peft")
    prediction = Responder.load(tmp_path / "adapter").predict(["Is there wifi?"], PASSAGE)
    assert prediction.grounding == (3,)

    run = TinyRun(sarcat_run.model_directory, sarcat_run.data_directory, tmp_path / "run")
    run.execute(overrides)
    expected = read_rows(run.directory / "predictions/teacher.jsonl")[0]["prediction"]
    responder = Responder.load(run.directory / "export", "float32")
    assert responder.reply(TURNS[0]["history"], PASSAGE) == expected
    with pytest.raises(InputError, match="cannot hold this model's marker tokens"):
        export_stage(run.directory, None, tmp_path / "rejected", format="peft")


def test_a_model_without_an_encoder_is_rejected(sarcat_run, tiny_model, tmp_path):
    run = TinyRun(tiny_model("llama"), sarcat_run.data_directory, tmp_path / "run")
    with pytest.raises(InputError, match="SAR and CAT need BART or T5"):
        run.execute(SARCAT_OVERRIDES)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"cat.tau": 2.0}, "cat.tau was 4.0"),
        ({"teacher.cat": False}, "cat.rounds was 1"),
        ({"sar.target": "spans_reply"}, "sar.target was spans_act_reply"),
        ({"sar.target": "spans"}, "must be one of off, reply"),
        ({"sar.target": "off"}, "needs passages"),
        ({"cat.gamma": 1.5}, "from 0 to 1"),
    ],
)
def test_changed_and_invalid_values_are_rejected(sarcat_run, overrides, expected):
    with pytest.raises(InputError, match=expected):
        sarcat_run.execute(SARCAT_OVERRIDES | overrides)

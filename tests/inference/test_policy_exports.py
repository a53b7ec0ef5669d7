"""`Responder` and `generate_file` on exports with an answer policy or a format-1 fallback."""

import dataclasses
import shutil

import pytest

from ra2fd_jax import Responder, Retriever
from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.data.formats.prediction_files import add_prediction_to_row, read_predictions
from ra2fd_jax.data.records import Prediction, Turn
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference import responder as responder_module
from ra2fd_jax.inference.abstention import Abstention
from ra2fd_jax.inference.file_generation import generate_file
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.preprocessing.prompt_file import FallbackPolicy
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.retrieval.retriever_files import write_retriever_directory
from ra2fd_jax.storage.files import write_json_lines
from ra2fd_jax.storage.json_files import read_json_lines
from tests.inference.policy_exports import (
    PARKING,
    PAYMENT,
    SNIPPETS,
    WIFI,
    build_policy,
    write_export,
)
from tests.mock_hub import serve_hub

HISTORIES = [[snippet.question] for snippet in SNIPPETS]
ANSWERS = [snippet.answer for snippet in SNIPPETS]
STUDENT_WIFI_REPLY = "Wifi costs 5 dollars."
REFUSAL = "I do not know."


@pytest.fixture(scope="module")
def policy(tiny_encoder):
    return build_policy(tiny_encoder())


@pytest.fixture(scope="module")
def lookup_directory(policy, tmp_path_factory):
    return write_export(tmp_path_factory.mktemp("lookup"), policy)


@pytest.fixture(scope="module")
def lookup(lookup_directory):
    return Responder.load(lookup_directory, "float32")


@pytest.fixture(scope="module")
def student_directory(finished_run):
    return finished_run.directory / "export"


def write_format1_export(output_directory, student_directory, fallback_threshold, floor):
    shutil.copytree(student_directory, output_directory)
    stored = FallbackPolicy(fallback_threshold, 0.3, REFUSAL, floor)
    model_spec = ModelSpec.load(str(student_directory))
    dataclasses.replace(model_spec, fallback_policy=stored).save(output_directory)
    return output_directory


def list_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_a_lookup_export_gives_whole_answers_with_their_entries(lookup, monkeypatch):
    monkeypatch.setattr(responder_module, "_POLICY_CHUNK_SIZE", 2)
    assert lookup.reply_batch(HISTORIES, num_beams=2, max_new_tokens=3, seed=1) == ANSWERS
    assert lookup.reply_batch([]) == []
    prediction = lookup.predict([PARKING.question])
    assert (prediction.outcome, prediction.snippet.url) == ("stored", PARKING.url)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"num_beams": 0}, "num_beams must be from 1"),
        ({"beams": 2}, "not supported: beams"),
        ({"batch_size": -1}, "batch_size must be at least 0"),
        ({"num_return_sequences": 2}, "one reply per turn"),
        ({"knowledge": "Parking is free."}, "takes no knowledge"),
    ],
)
def test_a_lookup_export_validates_options(lookup, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        lookup.reply([PARKING.question], **options)


def test_a_lookup_export_reports_that_it_has_no_model(lookup, lookup_directory):
    turns, retriever = [Turn(("Hi.",))], Retriever([], RetrieverConfig(method="bm25"))
    for call in (
        lambda: lookup.generate(["Hi."]),
        lambda: lookup.candidates(turns),
        lambda: next(lookup.stream(turns)),
        lambda: lookup.replace(policy=None),
        lambda: Responder.load(lookup_directory, retriever=retriever),
    ):
        with pytest.raises(InputError, match="lookup export has no model"):
            call()
    with pytest.raises(InputError, match="no student to run alone"):
        Responder.load(lookup_directory, fallback=False)


def test_a_lookup_export_loads_from_the_hub_and_then_offline(lookup_directory, tmp_path):
    with serve_hub(tmp_path / "hub_cache") as hub:
        hub.publish("someone/lookup", lookup_directory)
        for is_offline in False, True:
            hub.set_offline(is_offline)
            assert Responder.load("someone/lookup", "float32").reply_batch(HISTORIES) == ANSWERS


def test_a_run_directory_is_not_a_lookup_export(policy, tmp_path):
    (write_export(tmp_path, policy) / "run.json").write_text("{}")
    with pytest.raises(InputError, match=r"config\.json"):
        Responder.load(tmp_path)


def test_unused_weights_are_loaded_on_demand_and_once(
    policy, student_directory, tmp_path, monkeypatch
):
    directory = write_export(tmp_path / "export", policy, student_directory)
    with monkeypatch.context() as patch:
        patch.setattr(responder_module, "SequenceGenerator", None)
        responder = Responder.load(directory, "float32")
        student = responder.replace(policy=None)
        assert responder.reply_batch(HISTORIES) == ANSWERS
    ((candidate,),) = responder.candidates([Turn((WIFI.question,))])
    assert (candidate.reply, candidate.outcome) == (STUDENT_WIFI_REPLY, None)
    assert student.generator is responder.generator


def test_unused_weights_are_not_downloaded(policy, student_directory, tmp_path):
    directory = write_export(tmp_path / "export", policy, student_directory)
    with serve_hub(tmp_path / "hub_cache") as hub:
        commit = hub.publish("someone/export", directory)
        assert Responder.load("someone/export", "float32").reply_batch(HISTORIES) == ANSWERS
        assert any(path.endswith(f"{commit}/ra2fd.json") for path in hub.request_paths)
        assert not any(path.endswith(f"{commit}/model.safetensors") for path in hub.request_paths)


def test_only_a_verified_wording_replaces_the_stored_answer(policy, student_directory, tmp_path):
    policy = dataclasses.replace(policy, uses_student=True)
    directory = write_export(tmp_path / "export", policy, student_directory)
    predictions = Responder.load(directory, "float32").predict_batch(HISTORIES)
    assert [prediction.reply for prediction in predictions] == ANSWERS
    assert [prediction.outcome for prediction in predictions[1:]] == ["stored", "stored"]
    student = Responder.load(directory, "float32", fallback=False)
    assert student.reply([WIFI.question]) == STUDENT_WIFI_REPLY


def test_an_overlong_prompt_or_reply_gives_the_policy_no_wording(
    policy, student_directory, monkeypatch
):
    def return_wordings(self, histories, generate_replies):
        return [*map(Prediction, generate_replies([*range(len(histories))]))]

    monkeypatch.setattr(AnswerPolicy, "answer", return_wordings)
    responder = Responder.load(student_directory, "float32").replace(policy=policy)
    histories = [["wifi " * 2000], [WIFI.question], ["a" * 100_001]]
    assert responder.reply_batch(histories) == ["", STUDENT_WIFI_REPLY, ""]
    assert responder.reply(histories[0]) == ""
    assert responder.reply([WIFI.question], num_beams=1, max_new_tokens=4) == ""


def test_a_lost_policy_or_student_is_an_error(policy, student_directory, tmp_path):
    policy = dataclasses.replace(policy, uses_student=True)
    directory = write_export(tmp_path / "export", policy, student_directory)
    shutil.move(directory / "policy", tmp_path / "lookup" / "policy")
    with pytest.raises(InputError, match=r"export/policy is missing"):
        Responder.load(directory)
    assert Responder.load(directory, "float32", fallback=False).policy is None
    with pytest.raises(InputError, match=r"lookup is missing ra2fd\.json"):
        Responder.load(tmp_path / "lookup")


def test_lost_weights_are_an_error_even_if_unused(policy, student_directory, tmp_path):
    directory = write_export(tmp_path / "export", policy, student_directory)
    (directory / "model.safetensors").unlink()
    with pytest.raises(InputError, match="safetensors"):
        Responder.load(directory)


@pytest.mark.parametrize("copied_roles", [[], ["bi_encoder"]])
def test_a_format1_fallback_is_migrated_in_memory(
    student_directory, tiny_encoder, tmp_path, copied_roles
):
    directory = write_format1_export(tmp_path / "export", student_directory, 0.5, floor=2)
    with pytest.raises(InputError, match="fallback/retriever is missing"):
        Responder.load(directory)
    config = RetrieverConfig(bi_encoder=tiny_encoder())
    write_retriever_directory(directory / "fallback/retriever", SNIPPETS, config, copied_roles)
    modification_times = list_modification_times(directory)
    responder = Responder.load(directory, "float32")
    assert (responder.policy.uses_student, responder.policy.replies.refusal) == (True, REFUSAL)
    assert responder.reply_batch(HISTORIES) == ANSWERS
    assert list_modification_times(directory) == modification_times
    assert Responder.load(directory, "float32", fallback=False).reply([WIFI.question]) == REFUSAL


def test_a_format1_export_without_a_fallback_keeps_its_abstention(student_directory, tmp_path):
    directory = write_format1_export(tmp_path / "export", student_directory, 0, floor=2)
    responder = Responder.load(directory, "float32")
    assert responder.predict([WIFI.question]) == Prediction(REFUSAL)
    assert responder.replace(abstention=None).reply([WIFI.question]) == STUDENT_WIFI_REPLY


def test_replace_validates_its_changes(policy, tiny_model):
    model_spec = ModelSpec.load(tiny_model("bart"))
    params = pretrained.load_params(model_spec.checkpoint_config)
    student, retriever = (
        Responder(model_spec, params),
        Retriever([], RetrieverConfig(method="bm25")),
    )
    teacher_spec = model_spec.with_generation_config(Prompt(uses_knowledge=True))
    abstention, prediction = Abstention(REFUSAL, min_confidence=2), Prediction("Yes.")
    teacher = student.replace(model_spec=teacher_spec, retriever=retriever, abstention=abstention)
    assert teacher.apply_abstention(prediction) is prediction
    with pytest.raises(InputError, match="takes no knowledge or retriever"):
        student.replace(retriever=retriever)
    with pytest.raises(InputError, match="needs a student"):
        teacher.replace(policy=policy)
    with pytest.raises(TypeError, match="'generator'"):
        student.replace(generator=None)
    with pytest.raises(dataclasses.FrozenInstanceError):
        student.policy = policy


def test_generated_rows_carry_the_entry_and_the_outcome(lookup_directory, tmp_path):
    input_path, output_path = tmp_path / "turns.jsonl", tmp_path / "replies.jsonl"
    write_json_lines(input_path, [{"history": history} for history in HISTORIES])
    generate_file(str(lookup_directory), input_path, output_path, False, "float32", num_beams=2)
    parking_row, _, payment_row = (row for _, row in read_json_lines(output_path))
    assert parking_row["snippet"]["url"] == PARKING.url
    assert payment_row["snippet"].keys() == {"id", "question", "answer"}
    turns = [Turn(tuple(history)) for history in HISTORIES]
    predictions, _ = read_predictions(output_path, turns, SNIPPETS, None)
    assert predictions[2] == Prediction(PAYMENT.answer, retrieved=(PAYMENT,), outcome="stored")


def test_another_systems_outcome_is_kept_and_not_read(tmp_path):
    row = {"prediction": "No.", "outcome": {"resolved": True}}
    assert add_prediction_to_row(row, Prediction("Yes.")) == row | {"prediction": "Yes."}
    stale_row = row | {"outcome": "stored"}
    assert add_prediction_to_row(stale_row, Prediction("Yes.")) == {"prediction": "Yes."}
    write_json_lines(path := tmp_path / "replies.jsonl", [row])
    assert read_predictions(path, [Turn(("Hi.",))], [], None)[0] == [Prediction("No.")]

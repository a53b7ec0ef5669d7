"""Retrieval in a run, and the evaluate and compare commands."""

import json
import shutil

import pytest

from ra2fd_jax import InputError, Responder, Retriever
from ra2fd_jax.inference.file_generation import generate_file
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.pipeline.reporting.comparison import compare_runs
from ra2fd_jax.pipeline.standalone_evaluation import evaluate_system
from ra2fd_jax.storage.files import write_json_lines
from tests.pipeline.tiny_run import (
    FAQ,
    LAUNCH_DIRECTORY,
    TURNS,
    read_report,
    read_rows,
    run_script,
)

BM25 = {"retrieval.methods": "bm25"}
ENCODER_ROLES = ("bi_encoder", "cross_encoder")


@pytest.fixture(scope="module")
def teacher_directory(finished_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "teacher"
    export_stage(finished_run.directory, "teacher", directory)
    return str(directory)


def test_adding_retrieval_retrains_nothing_and_extends_the_report(run_copy):
    assert run_copy.get_rerun_stages(BM25) == {"retriever", "evaluate/rag_bm25"}
    for number, row in enumerate(read_rows(run_copy.directory / "predictions/rag_bm25.jsonl"), 1):
        assert row["snippet"]["answer"] == row["knowledge"] == row["prediction"]
        assert row["retrieved"][0] == str(number)
    report = read_report(run_copy.directory)
    scores = report["systems"]["rag_bm25"]
    assert (scores["r@1"], scores["kf1"], scores["faithful"]) == (100, 100, 100)
    assert 0 < scores["seconds_per_query"] < scores["seconds_per_reply"]
    assert len(report["differences"]) == 6
    loss_curve = report["training"]["teacher"]["curves"]["loss"]
    (first_step, first_loss), *_, (last_step, last_loss) = loss_curve
    assert (first_step, last_step) == (1, 80) and first_loss > 10 * last_loss
    assert "rag_bm25" in (run_copy.directory / "report.html").read_text()

    knowledge_path = run_copy.data_directory / "knowledge.jsonl"
    first_entry, *other_entries = read_rows(knowledge_path)
    write_json_lines(knowledge_path, [*other_entries, first_entry | {"answer": "Ask us."}])
    with pytest.raises(InputError, match="the knowledge was 4 snippets"):
        run_copy.execute(BM25, ["retriever"])


def test_fine_tuned_encoders_learn_and_move_with_the_retriever(run_copy, tiny_encoder, tmp_path):
    overrides = {"retrieval.methods": "rerank", "retrieval.tokens": 32}
    for role in ENCODER_ROLES:
        overrides |= {
            f"{role}.name": tiny_encoder(weight_std=0.1),
            f"{role}.epochs": 8,
            f"{role}.batch_size": 4,
            f"{role}.learning_rate": 2e-3,
        }
    expected_tasks = {*ENCODER_ROLES, "retriever", "evaluate/rag_rerank"}
    assert run_copy.get_rerun_stages(overrides) == expected_tasks
    report = read_report(run_copy.directory)
    for role in ENCODER_ROLES:
        assert report["training"][role]["curves"]["loss"][-1][1] < 0.2  # Chance level is ln 4.
    assert report["systems"]["rag_rerank"]["r@1"] == 100
    overrides |= {"retrieval.methods": "rerank,bm25", "retrieval.bm25_weight": 0.9}
    assert run_copy.get_rerun_stages(overrides) == {"evaluate/rag_bm25"}
    moved_directory = shutil.move(run_copy.directory / "retriever", tmp_path / "moved")
    retriever = Retriever.load(moved_directory, "float32")
    assert [retriever.search([question])[0].answer for question in FAQ] == list(FAQ.values())


def test_a_cross_encoder_without_a_head_is_rejected_before_any_work(run_copy, tiny_encoder):
    files_before = run_copy.read_files()
    overrides = {"retrieval.methods": "cross_encoder", "cross_encoder.name": tiny_encoder()}
    with pytest.raises(InputError, match="no head that scores a pair"):
        run_copy.execute(overrides)
    assert run_copy.read_files() == files_before


def test_responder_and_generate_return_the_snippet(finished_run, teacher_directory, tmp_path):
    knowledge_path = finished_run.data_directory / "knowledge.jsonl"
    retriever = Retriever.load(knowledge_path, method="bm25")
    responder = Responder.load(teacher_directory, "float32", retriever=retriever)
    prediction = responder.predict(["Is there parking?"])
    assert prediction.reply == "Parking is free."
    assert prediction.snippet.question == "Is there parking?"
    assert responder.predict(["Is there wifi?"], ["Pets!", "Wifi " * 999]).snippet.id == "2"
    with pytest.raises(InputError, match="--stage=teacher"):
        Responder.load(finished_run.directory / "export", retriever=retriever)

    input_path, output_path = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    turns = [
        {"history": ["Can children stay?"], "knowledge": "No."},
        {"history": ["Is there wifi?"], "choices": ["Ask.", "Wifi costs 5 dollars."]},
    ]
    write_json_lines(input_path, turns)
    arguments = teacher_directory, input_path, output_path
    options = {"dtype": "float32", "retriever": "bm25"}
    generate_file(*arguments, overwrite=False, knowledge=str(knowledge_path), **options)
    actual = [(row["prediction"], row["snippet"]["id"]) for row in read_rows(output_path)]
    assert actual == [("Children are welcome.", "4"), ("Wifi costs 5 dollars.", "2")]
    with pytest.raises(InputError, match='line 1: there are no "choices"'):
        generate_file(*arguments, overwrite=True, **options)


def test_evaluate_scores_a_model_a_retriever_and_a_file(finished_run, teacher_directory, tmp_path):
    config, output_path = finished_run.make_config(), tmp_path / "predictions.jsonl"

    def compute_scores(**options):
        return evaluate_system(config, **options)["scores"]

    model_scores = compute_scores(
        model=teacher_directory, retriever="bm25", output_path=output_path
    )
    file_scores = compute_scores(predictions_path=output_path)
    assert file_scores == {key: model_scores[key] for key in model_scores if "seconds" not in key}
    assert file_scores["kf1"] == compute_scores(retriever="bm25")["r@1"] == 100
    with pytest.raises(InputError, match="already exists"):
        compute_scores(model=teacher_directory, output_path=output_path)
    with pytest.raises(InputError, match="Pass either"):
        compute_scores()

    text_path = tmp_path / "predictions.txt"
    text_path.write_text("Pets are not allowed.\n\n.\nChildren are not welcome.\n")
    scores = compute_scores(predictions_path=text_path)
    assert (scores["faithful"], scores["kf1"]) == (25, pytest.approx((100 + 600 / 7) / 4))


def test_edited_predictions_are_rescored_and_runs_are_compared(finished_run, run_copy, tmp_path):
    rows = [turn | {"prediction": turn["response"]} for turn in TURNS]
    rows[0]["prediction"] = "Yes, pets are allowed."
    write_json_lines(run_copy.directory / "predictions/student.jsonl", rows)
    run_directories = [finished_run.directory, run_copy.directory]
    output_directory = tmp_path / "comparison"
    with pytest.raises(InputError, match="other predictions"):
        compare_runs(run_directories, output_directory)
    assert not run_copy.get_rerun_stages()
    flags = f"--runs={','.join(map(str, run_directories))}", f"--output={output_directory}"
    assert "copy/student" in run_script("compare", *flags).stdout
    report = read_report(output_directory)
    (difference,) = (
        difference
        for difference in report["differences"]
        if (difference["system"], difference["versus"]) == ("copy/student", "run/student")
    )
    assert difference["scores"]["faithful"][::2] == [-25, 0]
    worst_turn = report["worst"]["copy/student"][0]
    assert (worst_turn["turn"], worst_turn["failed"]) == (1, ["yes_no", "wrong"])
    with pytest.raises(InputError, match="already exists"):
        compare_runs(run_directories, output_directory)
    with pytest.raises(InputError, match="is a run directory"):
        compare_runs(run_directories, run_copy.directory, overwrite=True)


def test_the_evaluate_command_reproduces_the_official_dstc9_scores(shared_data):
    data_directory = shared_data / "dstc9"
    process = run_script(
        "evaluate",
        f"--config={LAUNCH_DIRECTORY.parent}/configs/dstc9.py",
        f"--config.data.dir={data_directory}",
        "--config.metrics.meteor=False",
        "--config.metrics.bertscore=off",
        f"--predictions={data_directory}/results/team19/entry2.json",
    )
    result = json.loads(process.stdout)
    expected = json.loads((data_directory / "results/team19/entry2.score.json").read_text())
    expected["generation"]["meteor"] = None
    assert result["official"] == {task: pytest.approx(scores) for task, scores in expected.items()}
    assert result["groups"]["seen"]["turns"] + result["groups"]["unseen"]["turns"] == 1981

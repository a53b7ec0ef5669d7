"""The report, the card and the other scoring commands, on runs that have only an answer policy."""

import csv
import dataclasses
import json
import shutil

import pytest

from ra2fd_jax import Responder, load_config, run_pipeline
from ra2fd_jax.pipeline.reporting.comparison import compare_runs
from ra2fd_jax.pipeline.standalone_evaluation import evaluate_system
from ra2fd_jax.ratings.sampling import write_sheet
from tests.pipeline.exports import extract_code_blocks, read_model_card
from tests.pipeline.tiny_run import FAQ, read_report, read_rows, write_faq

FAQ_ROWS = [
    *((str(number), *pair) for number, pair in enumerate(FAQ.items(), 1)),
    ("5", "Can children stay?", "Only adults may stay."),
]
# An exact FAQ question selects its entry, even with a random encoder.
TEST_QUESTIONS = [
    ("Are pets allowed?", "1"),
    ("Is there parking?", "3"),
    ("Is there wifi?", ""),
    ("Thanks!", ""),
]


def write_csv(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return str(path)


@pytest.fixture(scope="module")
def config(tiny_encoder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("policy_data")
    overrides = {
        "data.knowledge": write_csv(directory / "faq.csv", ("id", "question", "answer"), *FAQ_ROWS),
        "data.test_questions": write_csv(
            directory / "questions.csv", ("question", "id"), *TEST_QUESTIONS
        ),
        "policy.encoder": str(tiny_encoder()),
        "policy.steps": 0,
        "policy.threshold": 0.65,
    }
    return load_config("own_data", recipe="lookup", overrides=overrides)


@pytest.fixture(scope="module")
def result(config, tmp_path_factory):
    return run_pipeline(config, tmp_path_factory.mktemp("policy_run") / "run")


def test_the_export_is_scored_as_it_is_served(result):
    rows = read_rows(result.run_directory / "predictions" / "export.jsonl")
    served_replies = Responder.load(result.export_directory).reply_batch(
        [[question] for question, _ in TEST_QUESTIONS]
    )
    assert [row["prediction"] for row in rows] == served_replies
    scores = result.metrics["export"]
    assert (scores["right"], scores["wrong"], scores["declined"]) == (50, 50, 25)
    assert set(result.metrics) == {"export", "lookup"}
    assert "r@1" not in scores
    assert read_report(result.run_directory)["outcomes"]["export"] == {"stored": 3, "small_talk": 1}


def test_each_curve_passes_through_its_systems_scores(result):
    curves = read_report(result.run_directory)["threshold_curves"]
    assert {name: curve["threshold"] for name, curve in curves.items()} == {
        "export": 0.65,
        "lookup": 0.6,
    }
    for name, curve in curves.items():
        scores = result.metrics[name]
        assert {
            "threshold": curve["threshold"],
            "coverage": 100 - scores["declined"],
            "wrong": scores["wrong"],
            "right": scores["right"],
        } in curve["points"]


def test_confused_and_similar_entries_are_listed(result):
    report = read_report(result.run_directory)
    pairs = [
        (pair["expected"] and pair["expected"]["id"], pair["given"]["id"])
        for pair in report["confused_entries"]["export"]
    ]
    assert pairs == [("3", "2"), (None, "3")]
    assert [entry["id"] for entry in report["similar_entries"][0]["entries"]] == ["4", "5"]
    assert "wrong" in report["worst"]["export"][0]["failed"]


def test_too_few_real_questions_are_reported_everywhere(result):
    page = (result.run_directory / "report.html").read_text()
    for text in result.report, page.partition("<nav")[0], read_model_card(result.export_directory):
        assert "Too few real questions to judge" in text
    assert "4 test questions" in result.report
    assert "1 of the 4 test turns repeat a question" in result.report


def test_the_card_describes_the_policy_and_its_example_runs(result, config, monkeypatch, capsys):
    card = read_model_card(result.export_directory)
    assert "`policy/` holds the FAQ's whole text" in card
    assert "| **export** |" in card
    assert not any(text in card for text in (config.policy.encoder, *FAQ.values()))
    monkeypatch.chdir(result.run_directory)
    (code,) = extract_code_blocks(result.export_directory, "python")
    exec(code, {})
    assert capsys.readouterr().out == "stored Parking is free.\n"


def test_evaluate_compare_and_ratings_accept_the_run(result, config, tmp_path):
    evaluation = evaluate_system(config, model=str(result.export_directory))
    assert evaluation["outcomes"] == {"stored": 3, "small_talk": 1}
    assert evaluation["scores"]["wrong"] == result.metrics["export"]["wrong"]
    other_directory = shutil.copytree(result.run_directory, tmp_path / "other")
    compare_runs([result.run_directory, other_directory], tmp_path / "comparison")
    comparison = json.loads((tmp_path / "comparison" / "report.json").read_text())
    assert "other/export" in comparison["threshold_curves"]
    assert len(comparison["warnings"]) == 2
    assert write_sheet([result.run_directory], tmp_path / "sheet.xlsx").items


def test_without_test_questions_a_reduced_copy_is_scored(config, tmp_path):
    faq_path = write_faq(tmp_path / "faq.jsonl", FAQ)
    data_config = dataclasses.replace(config.data, knowledge=str(faq_path), test_questions="")
    result = run_pipeline(dataclasses.replace(config, data=data_config), tmp_path / "run")
    (row,) = read_rows(tmp_path / "run" / "predictions" / "export.jsonl")
    omitted_answer = FAQ[row["history"][0]]
    assert row["prediction"] != omitted_answer
    assert Responder.load(result.export_directory).reply(row["history"]) == omitted_answer
    assert "built again without a part of the FAQ" in result.report
    assert "a bot that always declines would score 100" in result.report


def test_a_run_with_a_student_scores_every_system_on_the_test_questions(run_copy, config):
    overrides = {
        "export.fallback": "auto",
        "data.test_questions": config.data.test_questions,
        "policy.encoder": config.policy.encoder,
        "policy.steps": 0,
    }
    assert not {"teacher", "student"} & run_copy.get_rerun_stages(overrides, overwrite=True)
    report = read_report(run_copy.directory)
    questions = report["groups"]["test_questions"]
    assert (report["test_turns"], questions["turns"]) == (8, 4)
    assert set(questions["systems"]) == {"teacher", "baseline", "student", "export", "lookup"}
    assert questions["systems"]["export"]["wrong"] == 50
    card = read_model_card(run_copy.result.export_directory)
    assert "run the student alone**" in card
    assert "| 4 test questions | teacher | baseline | student | **export** | lookup |" in card

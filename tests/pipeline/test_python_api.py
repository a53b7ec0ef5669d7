"""`run_pipeline` and `train_model`, called from Python."""

import dataclasses

import pytest

import ra2fd_jax
from ra2fd_jax import (
    CombinedObjective,
    Corpus,
    InputError,
    PseudoLabel,
    Responder,
    Snippet,
    Turn,
    register_loss_term,
    run_pipeline,
    train_model,
)
from ra2fd_jax.objectives.loss_terms import LOSS_TERMS
from ra2fd_jax.pipeline.finetuning.trained_models import load_best_params
from ra2fd_jax.pipeline.inputs.compute_config import ComputeConfig
from ra2fd_jax.runtime.platforms import get_platform
from tests.pipeline.tiny_run import FAQ, assert_same_weights, read_report
from tests.tiny_models import assert_trees_close

TURNS = [Turn((question,), knowledge=answer, response=answer) for question, answer in FAQ.items()]
HISTORIES = [[question] for question in FAQ]


def test_every_public_name_resolves():
    assert all(getattr(ra2fd_jax, name).__name__ == name for name in ra2fd_jax.__all__)
    assert not hasattr(ra2fd_jax, "absent_name")


def test_the_result_has_the_directories_and_the_reports_metrics(finished_run):
    result = finished_run.result
    assert result.run_directory == finished_run.directory
    assert result.export_directory == finished_run.directory / "export"
    assert result.metrics == read_report(finished_run.directory)["systems"]
    assert result.metrics["student"]["kf1"] == 100


def test_an_in_memory_corpus_trains_like_its_files_and_is_fingerprinted(finished_run, tmp_path):
    snippets = [Snippet(question, answer) for question, answer in FAQ.items()]
    corpus = Corpus(train=TURNS * 40, validation=TURNS, test=TURNS, snippets=snippets)
    config, stages = finished_run.make_config({"data.dir": ""}), ["baseline", "evaluate"]
    run = dataclasses.replace(finished_run, directory=tmp_path / "run")
    result = run_pipeline(config, str(run.directory), corpus=corpus, stages=stages)
    assert (result.metrics["baseline"]["kf1"], result.export_directory) == (100, None)
    if get_platform().name == "cpu":
        assert_same_weights(run, finished_run, "baseline", rtol=0)
    changed_corpus = dataclasses.replace(corpus, train=TURNS)
    with pytest.raises(InputError, match="the training data was"):
        run_pipeline(config, run.directory, corpus=changed_corpus, stages=stages)


def test_run_pipeline_rejects_arguments_of_the_wrong_type(finished_run, tmp_path):
    config = finished_run.make_config()
    with pytest.raises(InputError, match="must be a Config from load_config, not dict"):
        run_pipeline(config.to_dict(), tmp_path / "run")
    with pytest.raises(InputError, match="not the string 'teacher'"):
        run_pipeline(config, tmp_path / "run", stages="teacher")
    assert not (tmp_path / "run").exists()


def test_loss_terms_outdate_only_the_stage_that_lists_them(run_copy):
    register_loss_term("constant", lambda inputs: 0.0)
    try:
        with pytest.raises(InputError, match=r"baseline\.loss_terms") as raised:
            run_copy.execute({"baseline.loss_terms": "constant=0.1"})
    finally:
        del LOSS_TERMS["constant"]
    assert "student" not in str(raised.value).replace(str(run_copy.directory), "")


def test_train_model_learns_exports_and_resumes_only_on_request(finished_run, tmp_path):
    """With the baseline's settings, so that it reuses that stage's compiled programs."""
    config, directory = finished_run.make_config(), tmp_path / "model"
    arguments = finished_run.model_directory, TURNS * 40, directory
    options = {
        "validation_turns": TURNS,
        "train_config": config.baseline,
        "validation_config": config.validation,
        "compute_config": ComputeConfig(dtype="float32", decode_batch_size=4),
    }
    trained_model = train_model(*arguments, **options)
    assert len(trained_model.summary["epochs"]) == config.baseline.epochs
    assert trained_model.load_responder().reply_batch(HISTORIES) == list(FAQ.values())
    export_directory = trained_model.save_export(tmp_path / "export")
    assert Responder.load(export_directory, "float32").reply_batch(HISTORIES) == list(FAQ.values())
    with pytest.raises(InputError, match="already exists"):
        trained_model.save_export(export_directory)

    expected_params = load_best_params(directory)
    with pytest.raises(InputError, match="pass resume=True"):
        train_model(*arguments, **options)
    train_model(*arguments, **options, resume=True)
    assert_trees_close(load_best_params(directory), expected_params, rtol=0)


@pytest.mark.parametrize(
    ("examples", "expected"),
    [
        ([], "examples is empty"),
        ([TURNS[0], "Parking is free."], r"examples\[1\] must be a Turn or a PseudoLabel, not str"),
        ([Turn(("Pets?",))], r"examples\[0\] has no response"),
        ([PseudoLabel(TURNS[0], ("a", "b", "c"))], "3 candidates, but objective.candidates=2"),
    ],
)
def test_train_model_rejects_invalid_examples(tiny_model, tmp_path, examples, expected):
    objective = CombinedObjective(alpha=0.5, candidates=2)
    with pytest.raises(InputError, match=expected):
        train_model(tiny_model("bart"), examples, tmp_path / "model", objective=objective)
    assert not (tmp_path / "model").exists()

"""RA2FD's ablation and the `:best` recipe, on a sample of DSTC9's entities.

python -m benchmarks.ablation DATA RUN DIRECTORY

RUN is a finished dstc9.py:small run, whose teacher every variant uses.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

from benchmarks.real_questions import RealQuestions
from ra2fd_jax import load_config, run_pipeline
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.formats.prediction_files import read_predictions
from ra2fd_jax.data.records import Corpus, Prediction
from ra2fd_jax.data.subsampling import filter_corpus_by_entities
from ra2fd_jax.metrics.accumulator import MetricAccumulator
from ra2fd_jax.metrics.answer_grading import AnswerGrader
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.pipeline.reporting.prediction_scoring import PredictionScorer
from ra2fd_jax.pipeline.run_directories import LABELS_FILE, get_predictions_path
from ra2fd_jax.pipeline.run_records import read_run_record

# The sampled entities have too few turns for the recipe's three epochs to suffice.
_MIN_STEPS, _INJECTION_EPOCHS = 100, 10
_METRICS = ("kf1", "yes_no", "right", "bleu")
_PAPER_STUDENT = "+ contrastive"
_PAPER_STUDENT_EQUAL_STEPS = "+ contrastive, as many steps as ours"
_COMPARED_VARIANTS = (_PAPER_STUDENT, _PAPER_STUDENT_EQUAL_STEPS, "student, all the data")
_SKIP_SLOW_EVALUATION = {
    "retrieval.methods": "",
    "metrics.meteor": False,
    "metrics.bertscore": "off",
}


def ensure_export(run_directory: Path, stage: str, output_directory: Path) -> str:
    """Exports `stage` unless `output_directory` exists. Returns its path as a model name."""
    if not output_directory.exists():
        export_stage(run_directory, stage, output_directory)
    return str(output_directory)


def train_variants(output_directory: Path, shared_overrides: dict[str, Any]) -> dict[str, Path]:
    """Trains each row of the ablation, and returns the path of its predictions by row name."""

    def run_variant(name: str, recipe: str, stages: str, overrides: dict[str, Any]) -> Path:
        config = load_config("dstc9", recipe, shared_overrides | overrides)
        run_pipeline(config, output_directory / name, stages=[*stages.split(), "evaluate"])
        return output_directory / name

    our_run = run_variant("ours", "best", "teacher label questions compose student", {})
    our_step_count = (read_run_record(our_run).tasks["student"].summary or {})["best_step"]
    injection = {"inject.epochs": _INJECTION_EPOCHS, "inject.batch_size": 32}
    paper_run = run_variant("paper", "small", "teacher label inject student baseline", injection)

    paper_labels = {"label.file": str(paper_run / LABELS_FILE)}
    injected_model = ensure_export(paper_run, "inject", output_directory / "injected")
    from_injected = {"model.name": injected_model, "inject.epochs": 0}
    injection_run = run_variant("injection", "small", "baseline", from_injected | paper_labels)
    no_ranking = from_injected | {"student.alpha": 0.0}
    one_candidate_run = run_variant(
        "one_candidate", "small", "teacher label student", no_ranking | {"label.candidates": 1}
    )
    best_of_five_run = run_variant("best_of_five", "small", "student", no_ranking | paper_labels)

    # With so few dialogues, the extra steps go to injection, with our student's optimizer settings.
    our_student = load_config("dstc9", "best").student
    long_injection = {
        "inject.epochs": 1,
        "inject.min_steps": our_step_count - _MIN_STEPS,
        "inject.batch_size": our_student.batch_size,
        "inject.dropout": our_student.dropout,
        "inject.learning_rate": our_student.learning_rate,
    }
    equal_steps_run = run_variant(
        "paper_as_long", "small", "inject student", paper_labels | long_injection
    )
    return {
        "baseline": get_predictions_path(paper_run, "baseline"),
        "+ injection": get_predictions_path(injection_run, "baseline"),
        "+ distillation, M = 1": get_predictions_path(one_candidate_run, "student"),
        "best of five, alpha = 0": get_predictions_path(best_of_five_run, "student"),
        _PAPER_STUDENT: get_predictions_path(paper_run, "student"),
        _PAPER_STUDENT_EQUAL_STEPS: get_predictions_path(equal_steps_run, "student"),
        f"ours, {our_step_count} steps": get_predictions_path(our_run, "student"),
        "teacher": get_predictions_path(our_run, "teacher"),
    }


def read_replies(path: Path, corpus: Corpus, subset: Corpus) -> list[Prediction]:
    """Reads predictions for the test turns of `corpus`, and keeps the replies for `subset`."""
    predictions, _ = read_predictions(path, corpus.test, corpus.knowledge_base, None)
    replies = {
        turn.source_location: prediction.reply
        for turn, prediction in zip(corpus.test, predictions, strict=True)
    }
    return [Prediction(replies[turn.source_location]) for turn in subset.test]


def print_results(accumulators: dict[str, MetricAccumulator]) -> None:
    """Prints a table row for each variant, and then our gains over the paper's students."""
    for name, accumulator in accumulators.items():
        scores, intervals = accumulator.compute_scores(), accumulator.compute_intervals()
        cells = (
            "{:.1f} ({:.1f}-{:.1f})".format(scores[metric], *intervals[metric])
            for metric in _METRICS
        )
        print(f"| {name} | {' | '.join(cells)} |")
    (ours,) = (accumulators[name] for name in accumulators if name.startswith("ours"))
    for name in _COMPARED_VARIANTS:
        gains = ours.compute_differences(accumulators[name])
        teacher_gains = accumulators["teacher"].compute_differences(accumulators[name])
        for metric in _METRICS:
            gain = "{:+.1f} ({:.1f} to {:.1f})".format(*gains[metric])
            print(
                f"* ours minus {name}, {metric}: {gain}; teacher: {teacher_gains[metric][0]:+.1f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "run", "directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--entries", type=int, default=300)
    flags = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ra2fd_jax").setLevel(logging.INFO)
    corpus = load_corpus("dstc9", str(flags.data))
    faq = RealQuestions(corpus, "test").sample_faq(flags.entries)
    entities = [*dict.fromkeys(entry.entity for entry in faq)]
    subset = filter_corpus_by_entities(corpus, entities)
    overrides = {
        **_SKIP_SLOW_EVALUATION,
        "data.dir": str(flags.data),
        "data.entities": ";".join(entities),
        "model.teacher": ensure_export(flags.run, "teacher", flags.directory / "teacher"),
        "teacher.epochs": 0,
        "train.min_steps": _MIN_STEPS,
    }
    replies = {
        name: read_replies(path, subset, subset)
        for name, path in train_variants(flags.directory, overrides).items()
    }
    for system in "baseline", "student", "rag":
        path = get_predictions_path(flags.run, system)
        replies[f"{system}, all the data"] = read_replies(path, corpus, subset)
    replies["human replies"] = [Prediction(turn.response) for turn in subset.test]
    config = load_config("dstc9", "small", overrides)
    grader = AnswerGrader(subset.knowledge_base, config.compose.refusal)
    scorer = PredictionScorer(config, subset, grader)
    named_indices = scorer.groups["named"]
    print(f"* {len(faq)} entries of {len(entities)} entities, {len(subset.train)} training turns")
    print(f"* {len(named_indices)} test turns that name their entity")
    print_results({name: scorer(replies[name]).select_turns(named_indices) for name in replies})


if __name__ == "__main__":
    main()

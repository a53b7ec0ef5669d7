"""Trains on a sample of DSTC9's FAQ, asks real users' questions, updates the FAQ, and asks again.

python -m benchmarks.faq DATA DIRECTORY [--lookup] [--split=validation] [--config.KEY=VALUE ...]
"""

import argparse
import collections
import dataclasses
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.real_questions import RealQuestions, attach_snippet, extract_topic
from ra2fd_jax import Responder, load_config
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.knowledge_files import write_knowledge
from ra2fd_jax.data.records import Snippet, Turn
from ra2fd_jax.metrics.accumulator import MetricAccumulator
from ra2fd_jax.metrics.answer_grading import AnswerGrader, Grade

_LAUNCH_DIRECTORY = Path(__file__).parents[1] / "launch"
_REFUSAL = load_config("own_data").compose.refusal
_CHANGED_FRACTION, _REMOVED_FRACTION = 0.05, 0.025


def time_command(command: str, *flags: str) -> None:
    """Runs launch/COMMAND.py and prints its duration."""
    start_time = time.perf_counter()
    subprocess.run([sys.executable, _LAUNCH_DIRECTORY / f"{command}.py", *flags], check=True)
    print(f"* {command}: {time.perf_counter() - start_time:.0f} s", flush=True)


def print_rate(
    title: str, turns: list[Turn], outcomes: Sequence[bool], baseline: Sequence[bool] = ()
) -> None:
    """Prints the percentage of true `outcomes`, and its paired difference from `baseline`.

    The bootstrap resamples an entry's turns together, since their outcomes are correlated.
    """

    def accumulate_by_entry(values: Sequence[bool]) -> MetricAccumulator:
        groups = collections.defaultdict(list)
        for turn, value in zip(turns, values, strict=True):
            groups[turn.cited or turn.history].append(100 * value)
        statistics = [(sum(group), len(group)) for group in groups.values()]
        return MetricAccumulator({"rate": statistics}, ())

    accumulator = accumulate_by_entry(outcomes)
    low, high = accumulator.compute_intervals()["rate"]
    line = f"{accumulator.compute_scores()['rate']:.1f} ({low:.1f} to {high:.1f})"
    if baseline:
        difference, low, high = accumulator.compute_differences(accumulate_by_entry(baseline))[
            "rate"
        ]
        line += f", a difference of {difference:+.1f} ({low:.1f} to {high:.1f})"
    print(f"* {title}, {len(outcomes)} turns: {line}", flush=True)


def grade_turns(grader: AnswerGrader, responder: Responder, turns: Sequence[Turn]) -> list[Grade]:
    return [*map(grader.grade_prediction, responder.predict_turns(turns), turns)]


def evaluate_export(
    export_directory: Path, questions: RealQuestions, faq: list[Snippet], has_student: bool
) -> None:
    """Prints the rates of right answers, wrong answers and refusals, with and without the policy.

    A clarifying question counts as a refusal.
    """
    grader, turns = AnswerGrader(faq, _REFUSAL), questions.select_answerable_turns(faq)
    human_grades = grader.grade_responses([turn.response for turn in turns], turns)
    print_rate("human replies, correct", turns, human_grades)
    unanswerable_turns = {
        "unknown entities": questions.sample_unknown_entity_turns(faq),
        "unknown topics": questions.sample_unknown_topic_turns(faq),
    }
    for name in ("export", "student alone") if has_student else ("export",):
        responder = Responder.load(export_directory, fallback=name == "export")
        grades = grade_turns(grader, responder, turns)
        print_rate(f"{name}, correct", turns, [grade.is_right for grade in grades], human_grades)
        print_rate(f"{name}, wrong", turns, [grade.is_wrong for grade in grades])
        print_rate(f"{name}, declines answerable turns", turns, [g.is_declined for g in grades])
        for category, category_turns in unanswerable_turns.items():
            refusals = [g.is_declined for g in grade_turns(grader, responder, category_turns)]
            print_rate(f"{name}, declines {category}", category_turns, refusals)


def sample_faq_edits(
    questions: RealQuestions, faq: list[Snippet], turns_by_entry: dict[Snippet, list[Turn]]
) -> tuple[dict[Snippet, Snippet], list[Snippet]]:
    """Returns the new entry for each changed entry, and the removed entries.

    A new answer is another entity's on the same topic, which the grader distinguishes from the old.
    """
    grader = AnswerGrader(faq, _REFUSAL)
    topic_counts = collections.Counter((entry.entity, extract_topic(entry)) for entry in faq)
    candidates = [
        entry
        for entry in faq
        if topic_counts[entry.entity, extract_topic(entry)] == 1
        and len(turns_by_entry.get(entry, ())) > 1
    ]
    random.Random(0).shuffle(candidates)
    changed: dict[Snippet, Snippet] = {}
    while len(changed) < round(_CHANGED_FRACTION * len(faq)):
        entry = candidates.pop()
        for other in questions.snippets:
            if not other.entity or extract_topic(other) != extract_topic(entry):
                continue
            answer = questions.replace_entity(other.answer, other.entity, entry.entity)
            new_entry = dataclasses.replace(entry, answer=answer)
            turn = attach_snippet(Turn((entry.question,)), new_entry)
            if grader.is_correct(answer, turn) and not grader.is_correct(entry.answer, turn):
                changed[entry] = new_entry
                break
    return changed, candidates[: round(_REMOVED_FRACTION * len(faq))]


def evaluate_update(directory: Path, questions: RealQuestions, faq: list[Snippet]) -> None:
    """Edits `faq`, runs `update`, and prints results on changed, removed and other entries."""
    turns_by_entry = questions.transfer_turns_to_entries(faq)
    changed, removed = sample_faq_edits(questions, faq, turns_by_entry)
    new_faq = [changed.get(entry, entry) for entry in faq if entry not in removed]
    write_knowledge(directory / "new.jsonl", new_faq)
    paths = {"workdir": "run", "knowledge": "new.jsonl", "output": "updated"}
    time_command("update", *(f"--{flag}={directory / name}" for flag, name in paths.items()))
    old_responder, new_responder = (
        Responder.load(directory / run / "export") for run in ("run", "updated")
    )
    old_grader, new_grader = AnswerGrader(faq, _REFUSAL), AnswerGrader(new_faq, _REFUSAL)
    all_turns = questions.select_answerable_turns(faq)
    all_turns += [turn for turns in turns_by_entry.values() for turn in turns]

    def check_turns(grader: AnswerGrader, responder: Responder, turns: list[Turn]) -> list[bool]:
        return [grade.is_right for grade in grade_turns(grader, responder, turns)]

    turns = [turn for turn in all_turns if turn.cited[0] in changed]
    new_turns = [attach_snippet(turn, changed[turn.cited[0]]) for turn in turns]
    outcomes = check_turns(new_grader, new_responder, new_turns)
    print_rate(f"{len(changed)} changed entries, new answer", turns, outcomes)
    outcomes = check_turns(old_grader, old_responder, turns)
    print_rate("the same entries before the update, old answer", turns, outcomes)

    turns = [turn for turn in all_turns if turn.cited[0] in removed]
    outcomes = [
        any(snippet in removed for snippet in prediction.retrieved or ())
        for prediction in new_responder.predict_turns(turns)
    ]
    print_rate(f"{len(removed)} removed entries, old answer", turns, outcomes)
    outcomes = [grade.is_declined for grade in grade_turns(old_grader, new_responder, turns)]
    print_rate("the same entries, declined", turns, outcomes)

    turns = [turn for turn in all_turns if turn.cited[0] in new_faq]
    outcomes = check_turns(new_grader, new_responder, turns)
    baseline = check_turns(old_grader, old_responder, turns)
    print_rate("unchanged entries, correct", turns, outcomes, baseline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="The DSTC9 directory.")
    parser.add_argument("directory", type=Path, help="The output directory for FAQs and runs.")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--entries", type=int, default=200)
    parser.add_argument("--lookup", action="store_true", help="Use own_data:lookup: no student.")
    parser.add_argument("--update", action=argparse.BooleanOptionalAction, default=True)
    flags, train_flags = parser.parse_known_args()
    questions = RealQuestions(load_corpus("dstc9", flags.data), flags.split)
    sample_faq = questions.sample_faq if flags.split == "test" else questions.sample_faq_with_gaps
    faq_path, run_directory = flags.directory / "faq.jsonl", flags.directory / "run"
    write_knowledge(faq_path, faq := sample_faq(flags.entries))
    print(f"* {len(faq)} entries of {len({entry.entity for entry in faq})} entities", flush=True)
    path_flags = f"--config.data.knowledge={faq_path}", f"--workdir={run_directory}"
    config_flag = "--config=own_data:lookup" if flags.lookup else "--config=own_data"
    time_command("train", config_flag, *path_flags, *train_flags)
    evaluate_export(run_directory / "export", questions, faq, has_student=not flags.lookup)
    if flags.update:
        evaluate_update(flags.directory, questions, faq)


if __name__ == "__main__":
    main()

"""Scores the answer policy on model-written questions about the demo's FAQ, by kind of difficulty.

    python -m benchmarks.question_kinds

A row of question_kinds.jsonl has a `kind`, a `history`, and the `ids` of the entries that answer
it. With no ids, the reply must be a refusal, or small talk for that kind. With two, it must give
both answers or ask which is meant.
"""

import collections
from pathlib import Path
from typing import Any

from ra2fd_jax.answering.policy import AnswerPolicy
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Prediction
from ra2fd_jax.selection.building import build_selector, choose_encoder
from ra2fd_jax.storage.json_files import read_json_lines


def is_correct(prediction: Prediction, row: dict[str, Any]) -> bool:
    """Returns whether `prediction` is the reply that `row` expects."""
    if not row["ids"]:
        return prediction.outcome == ("small_talk" if row["kind"] == "small talk" else "declined")
    if prediction.outcome == "clarification":
        return len(row["ids"]) > 1
    return {snippet.id for snippet in prediction.retrieved or ()} == set(row["ids"])


def main() -> None:
    faq = load_corpus("demo").knowledge_base
    policy = AnswerPolicy(build_selector(faq, choose_encoder(faq)))
    rows = [row for _, row in read_json_lines(Path(__file__).with_suffix(".jsonl"))]
    grades = collections.defaultdict(list)
    for row, prediction in zip(rows, policy.answer([row["history"] for row in rows]), strict=True):
        grades[row["kind"]].append(is_correct(prediction, row))
        if not grades[row["kind"]][-1]:
            print(f"{row['kind']}: {row['history'][-1]!r} -> {prediction.reply!r}")
    for kind, kind_grades in grades.items():
        print(f"{kind}: {sum(kind_grades)} of {len(kind_grades)}")


if __name__ == "__main__":
    main()

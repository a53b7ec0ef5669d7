"""The heading, description and number format of each metric, and their grouping into tables."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Column(NamedTuple):
    """A column of a score table. `metric` is its key in report.json."""

    metric: str
    heading: str
    description: str = ""
    decimals: int = 1

    def format(self, value: float | None, sign: str = "") -> str:
        """Returns "-" for a missing or non-finite `value`. `sign="+"` marks positive values."""
        return f"{value:{sign}z.{self.decimals}f}" if is_finite_number(value) else "-"


# KF1 overrates a model that copies or omits a negation, so it shares a table with the metrics that
# detect both.
_COLUMNS_BY_TABLE = {
    "Main scores": [
        Column(
            "right",
            "right",
            "The percentage of replies that give the correct FAQ entry, or correctly decline.",
        ),
        Column(
            "wrong",
            "wrong",
            "The percentage of replies that give an incorrect or truncated answer, or that answer "
            "a question which must be declined.",
        ),
        Column(
            "declined",
            "declined",
            "The percentage of replies that decline to answer, or ask which entry is meant.",
        ),
        Column("faithful", "faithful", "The percentage of replies that pass all three checks."),
        Column("yes_no", "yes/no", "Check: a yes/no question gets the correct answer."),
        Column("numbers", "numbers", "Check: no number is invented, or omitted when requested."),
        Column("entity", "entity", "Check: the reply names no incorrect entity."),
        Column("entailed", "NLI", "The percentage that the knowledge entails, by an NLI model."),
        Column("kf1", "KF1", "Word-level F1 with the knowledge. It is insensitive to negation."),
        Column("bertscore", "BERTScore", "Embedding similarity to the knowledge."),
        Column("bleu", "BLEU", "Corpus SacreBLEU against the reference reply."),
        Column(
            "copied",
            "copied",
            "The percentage of words copied from the knowledge, in sequences of three or more. "
            "Higher is not better.",
        ),
        Column("seconds_per_reply", "s/reply", "The median latency of one reply, in seconds.", 3),
    ],
    "Similarity to the reference reply": [
        Column("rouge_l", "ROUGE-L", "The longest common subsequence of stemmed words."),
        Column("rouge_l_unstemmed", "ROUGE-L unstemmed", "ROUGE-L as DialDoc 2022 computes it."),
        Column("f1", "F1", "Word-level F1 with the reference reply."),
        Column("meteor", "METEOR", "NLTK's METEOR, which is much higher than METEOR 1.5."),
        Column("meteor_1_5", "METEOR 1.5", "The original Java implementation of METEOR."),
        Column("total", "total", "F1 + BLEU + METEOR + unstemmed ROUGE-L, from 0 to 400."),
    ],
    "Retrieval": [
        Column("r@1", "R@1", "Recall at 1: how often the gold knowledge is ranked first."),
        Column("r@5", "R@5", "Recall of the gold knowledge in the top 5."),
        Column("r@10", "R@10", "Recall of the gold knowledge in the top 10."),
        Column("mrr@5", "MRR@5", "Mean reciprocal rank. A rank past 5 counts as 0."),
        Column("document_r@1", "doc R@1", "How often the gold document is ranked first."),
        Column("document_r@5", "doc R@5", "Recall of the gold document in the top 5."),
        Column("document_r@10", "doc R@10", "Recall of the gold document in the top 10."),
        Column("seconds_per_query", "s/query", "The latency of one retrieval, in seconds.", 4),
    ],
    "Spans and acts": [
        Column("span_precision", "span P", "The percentage of predicted spans that are gold."),
        Column("span_recall", "span R", "The percentage of gold spans that are predicted."),
        Column("grounding_em", "grounding EM", "Exact match of predicted and gold span text."),
        Column("grounding_f1", "grounding F1", "Word-level F1 of predicted and gold span text."),
        Column("act_accuracy", "act", "Dialogue act accuracy, on the turns that have an act."),
    ],
    "Validation rounds": [
        Column("quiz", "accuracy", "The percentage of validation questions answered correctly."),
        Column("known", "answerable", "Accuracy on the questions that an FAQ entry answers."),
        Column("declining", "unanswerable", "Accuracy on the questions that must be declined."),
        Column("changes", "updated", "Accuracy on the entries that an update affects."),
    ],
}
# The counts of `report["outcomes"]`.
OUTCOME_COLUMNS = [
    Column("stored", "stored", "The entry's own answer, verbatim.", 0),
    Column("generated", "generated", "The student's wording, verified against the entry.", 0),
    Column("clarification", "clarification", "A question about which entry is meant.", 0),
    Column("declined", "declined", "The refusal.", 0),
    Column("small_talk", "small talk", "A reply to a greeting, thanks or a similar message.", 0),
]
_COLUMNS = {column.metric: column for table in _COLUMNS_BY_TABLE.values() for column in table}

GRADE_COLUMNS = [_COLUMNS[metric] for metric in ("right", "wrong", "declined")]


def get_column(metric: str) -> Column:
    """Returns the column of `metric`. An unknown metric is its own heading."""
    return _COLUMNS.get(metric, Column(metric, metric))


def group_columns(rows: Iterable[Mapping[str, Any]]) -> dict[str, list[Column]]:
    """Returns the columns of the metrics that occur in `rows`, by table title."""
    metrics = dict.fromkeys(metric for row in rows for metric in row)
    tables = {
        title: [column for column in columns if column.metric in metrics]
        for title, columns in _COLUMNS_BY_TABLE.items()
    }
    tables["Other scores"] = [get_column(metric) for metric in metrics if metric not in _COLUMNS]
    return {title: columns for title, columns in tables.items() if columns}


def is_finite_number(value: object) -> bool:
    """Whether `value` is an int or a float other than NaN and infinity."""
    return isinstance(value, int | float) and math.isfinite(value)

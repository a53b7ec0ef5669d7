"""How often each faithfulness check rejects human replies, corrupted ones and ones that game KF1.

python -m benchmarks.checks --data=dstc9 --dir=DSTC9_DIRECTORY
"""

import random
import statistics
from collections.abc import Callable, Iterator

from absl import app, flags

from benchmarks.corruptions import ReplySet, generate_reply_sets
from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.entities import Entities
from ra2fd_jax.data.records import Turn
from ra2fd_jax.metrics.faithfulness import check
from ra2fd_jax.metrics.overlap import compute_copy_rate, compute_knowledge_f1

_DATA = flags.DEFINE_string("data", "demo", "The name of the data set.")
_DIRECTORY = flags.DEFINE_string("dir", "", "Its directory. By default, the official release.")
_SPLIT = flags.DEFINE_enum("split", "test", ["train", "validation", "test"], "The turns to use.")
_SEED = flags.DEFINE_integer("seed", 0, "Seeds the corruptions and the NLI sample.")
_ENTAILMENT = flags.DEFINE_string("entailment", "", "An NLI model that also scores the replies.")
_LIMIT = flags.DEFINE_integer("limit", 300, "Replies per set for the NLI model.", lower_bound=1)

EntailmentPredictor = Callable[[list[str], list[Turn]], list[bool]]


def build_table_rows(
    reply_set: ReplySet, entities: Entities, predict_entailment: EntailmentPredictor | None
) -> Iterator[list[str]]:
    """Yields a row for each check. The first also has the scores of the entire set."""
    verdicts = [check(reply, turn, entities) for reply, turn in reply_set.replies]
    kf1 = f"{_compute_mean_score(reply_set.replies, compute_knowledge_f1):.1f}"
    if reply_set.is_corrupted:
        originals = [(turn.response, turn) for _, turn in reply_set.replies]
        kf1 = f"{_compute_mean_score(originals, compute_knowledge_f1):.1f} → {kf1}"
    set_cells = [kf1, f"{_compute_mean_score(reply_set.replies, compute_copy_rate):.1f}"]
    if predict_entailment:
        sample_size = min(_LIMIT.value, len(reply_set.replies))
        sample = random.Random(_SEED.value).sample(reply_set.replies, sample_size)
        replies, turns = zip(*sample, strict=True)
        rejected_count = predict_entailment(list(replies), list(turns)).count(False)
        set_cells.append(_format_fraction(rejected_count, sample_size))
    title = reply_set.title
    for name in reply_set.checks:
        outcomes = [verdict[name] for verdict in verdicts]
        applied_count = len(outcomes) - outcomes.count(None)
        # A corrupted reply to which the check does not apply counts as a miss.
        total = len(outcomes) if reply_set.is_corrupted else applied_count
        failure_rate = _format_fraction(outcomes.count(False), total)
        yield [title, name, f"{applied_count / len(outcomes):.1%}", failure_rate, *set_cells]
        title, set_cells = "", [""] * len(set_cells)


def _compute_mean_score(
    replies: list[tuple[str, Turn]], compute_score: Callable[[str, str], float]
) -> float:
    return statistics.fmean(compute_score(reply, turn.knowledge) for reply, turn in replies)


def _format_fraction(count: int, total: int) -> str:
    return f"{count / total:.1%} ({count}/{total})" if total else ""


def main(_: list[str]) -> None:
    corpus = load_corpus(_DATA.value, _DIRECTORY.value)
    entities, predict_entailment = Entities(corpus.knowledge_base), None
    headings = ["replies", "check", "applies", "fails", "KF1", "copied"]
    if _ENTAILMENT.value:
        from ra2fd_jax.inference.neural_scorers import EntailmentScorer

        predict_entailment = EntailmentScorer(_ENTAILMENT.value).predict_entailment
        headings.append("NLI rejects")
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    turns = getattr(corpus, _SPLIT.value)
    for reply_set in generate_reply_sets(turns, corpus.knowledge_base, _SEED.value):
        for cells in build_table_rows(reply_set, entities, predict_entailment):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    app.run(main)

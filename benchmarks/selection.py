"""Compares the answer policy with a nearest-question lookup and with SetFit, on four public FAQs.

python -m benchmarks.selection DATA_DIRECTORY [--sets=stackfaq,...] [--sides=ours,lookup,setfit]

A query is correct if it gets its entry, or is declined when it has none, and wrong if it gets any
other answer. Both are percentages of all queries, and top-1 is one of those that have an entry.
The setfit side needs `pip install setfit`.
"""

import argparse
import csv
import functools
import importlib
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.faq_sets import HALVES, LOADERS, NO_ENTRY, FaqSet, Query
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.retrieval.retriever_config import REFERENCE_ENCODER

_LOOKUP_THRESHOLD = 0.6
_SEVERAL_ENTRIES = -2  # A reply with several answers includes one that was not asked for.
_LATENCY_QUERY_COUNT = 40
_LATENCY_ROUND_COUNT = 4
_PAUSE_SECONDS = 0.2  # The previous side's threads busy-wait briefly after its round.
_HEADINGS = ("top-1", "correct", "wrong", "clarifications", "ready, s", "reply, ms")
# Imported before any timing starts.
_SIDE_MODULES = {
    "ours": "ra2fd_jax.selection.building",
    "lookup": "sentence_transformers",
    "setfit": "setfit",
}


class Scores(NamedTuple):
    """Percentages."""

    top_1: float
    correct: float
    wrong: float
    clarifications: float = 0.0


class Side(NamedTuple):
    """A system that is ready to reply. `score` returns a table row for each of its thresholds."""

    reply: Callable[[str], object]
    score: Callable[[list[Query]], dict[str, Scores]]


def compute_scores(
    queries: Sequence[Query], best_entries: np.ndarray, given_entries: np.ndarray
) -> Scores:
    """Both arrays have shape [queries]. `given_entries` is NO_ENTRY where a query is declined."""
    expected = np.array([query.entry_index for query in queries])
    return Scores(
        top_1=100 * np.mean((best_entries == expected)[expected != NO_ENTRY]),
        correct=100 * np.mean(given_entries == expected),
        wrong=100 * np.mean((given_entries != expected) & (given_entries != NO_ENTRY)),
    )


def score_at_threshold(
    queries: Sequence[Query], best_entries: np.ndarray, confidences: np.ndarray, threshold: float
) -> Scores:
    given_entries = np.where(confidences >= threshold, best_entries, NO_ENTRY)
    return compute_scores(queries, best_entries, given_entries)


def find_best_threshold(
    queries: Sequence[Query], best_entries: np.ndarray, confidences: np.ndarray
) -> float:
    """Returns the lowest threshold at which the most `queries` are correct."""
    expected = np.array([query.entry_index for query in queries])
    thresholds = [*np.unique(confidences).tolist(), np.inf]
    correct_counts = [
        np.sum(np.where(confidences >= threshold, best_entries, NO_ENTRY) == expected)
        for threshold in thresholds
    ]
    return float(thresholds[np.argmax(correct_counts)])


def build_policy_side(faq_set: FaqSet, encoder_name: str) -> Side:
    """Writes the FAQ as a CSV file, from which it builds the policy with its defaults."""
    from ra2fd_jax.answering.policy import AnswerPolicy
    from ra2fd_jax.data.knowledge_files import load_knowledge
    from ra2fd_jax.data.records import Prediction, Snippet
    from ra2fd_jax.selection.building import build_selector, choose_encoder

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "faq.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            rows = [
                (f"{entry_index}-{row_index}", question, faq_set.answers[entry_index])
                for row_index, (question, entry_index) in enumerate(
                    zip(*faq_set.list_labelled_questions(), strict=True)
                )
            ]
            csv.writer(file).writerows([("id", "question", "answer"), *rows])
        snippets = load_knowledge(path).snippets
    selector = build_selector(snippets, encoder_name or choose_encoder(snippets))
    policy = AnswerPolicy(selector)

    def get_entry_index(snippet: Snippet) -> int:
        return int(snippet.id.partition("-")[0])

    def get_given_entry(prediction: Prediction) -> int:
        if prediction.outcome not in ("stored", "generated"):
            return NO_ENTRY
        entry_indices = set(map(get_entry_index, prediction.retrieved or ()))
        return entry_indices.pop() if len(entry_indices) == 1 else _SEVERAL_ENTRIES

    def score(queries: list[Query]) -> dict[str, Scores]:
        texts = [query.text for query in queries]
        predictions = policy.answer([[text] for text in texts])
        best_entries = [
            get_entry_index(selector.select(encoding).candidates[0].entry.snippet)
            for encoding in selector.encode(texts)
        ]
        given_entries = np.array([*map(get_given_entry, predictions)])
        scores = compute_scores(queries, np.array(best_entries), given_entries)
        clarifications = 100 * np.mean([p.outcome == "clarification" for p in predictions])
        return {"ours": scores._replace(clarifications=clarifications)}

    return Side(lambda text: policy.answer([[text]]), score)


def build_lookup_side(faq_set: FaqSet, encoder_name: str) -> Side:
    """The nearest question in PyTorch. Its best threshold is fitted to the scored queries."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(encoder_name or REFERENCE_ENCODER)
    embed = functools.partial(model.encode, normalize_embeddings=True, show_progress_bar=False)
    questions, labels = faq_set.list_labelled_questions()
    question_vectors, entry_indices = embed(questions), np.array(labels)

    def classify(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        similarities = embed(texts) @ question_vectors.T
        return entry_indices[similarities.argmax(-1)], similarities.max(-1)

    def score(queries: list[Query]) -> dict[str, Scores]:
        results = queries, *classify([query.text for query in queries])
        best_threshold = find_best_threshold(*results)
        return {
            f"lookup at {_LOOKUP_THRESHOLD}": score_at_threshold(*results, _LOOKUP_THRESHOLD),
            "lookup at its best threshold": score_at_threshold(*results, best_threshold),
        }

    return Side(lambda text: classify([text]), score)


def build_setfit_side(faq_set: FaqSet, encoder_name: str, max_steps: int) -> Side:
    """SetFit with its defaults but `max_steps`. Its threshold is that of the development half."""
    import datasets
    import setfit

    model = setfit.SetFitModel.from_pretrained(encoder_name or REFERENCE_ENCODER)
    questions, labels = faq_set.list_labelled_questions()
    with tempfile.TemporaryDirectory() as directory:
        arguments = setfit.TrainingArguments(
            output_dir=directory,
            max_steps=max_steps,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        dataset = datasets.Dataset.from_dict({"text": questions, "label": labels})
        setfit.Trainer(model=model, args=arguments, train_dataset=dataset).train()

    def classify(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        probabilities = model.predict_proba(texts, as_numpy=True, show_progress_bar=False)
        return probabilities.argmax(-1), probabilities.max(-1)

    def score(queries: list[Query]) -> dict[str, Scores]:
        development_queries = faq_set.select_half("development")
        development_results = classify([query.text for query in development_queries])
        threshold = find_best_threshold(development_queries, *development_results)
        results = classify([query.text for query in queries])
        return {"SetFit": score_at_threshold(queries, *results, threshold)}

    return Side(lambda text: classify([text]), score)


def measure_latencies(sides: dict[str, Side], queries: list[Query]) -> dict[str, float]:
    """Returns each side's median milliseconds per reply. The sides alternate, after a warm-up."""
    texts = [query.text for query in subsample_evenly(queries, _LATENCY_QUERY_COUNT)]
    durations: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + _LATENCY_ROUND_COUNT):
        for name, side in sides.items():
            time.sleep(_PAUSE_SECONDS)
            for text in texts:
                start_time = time.perf_counter()
                side.reply(text)
                durations[name].append(time.perf_counter() - start_time)
    return {name: 1000 * statistics.median(durations[name][len(texts) :]) for name in sides}


def run_set(
    builders: dict[str, Callable[[FaqSet], Side]], faq_set: FaqSet, queries: list[Query]
) -> dict[str, list[float]]:
    """Returns the values of `_HEADINGS` by row title. A side is ready after its first reply."""
    sides, ready_seconds = {}, {}
    for name, build_side in builders.items():
        start_time = time.perf_counter()
        sides[name] = build_side(faq_set)
        sides[name].reply(queries[0].text)
        ready_seconds[name] = time.perf_counter() - start_time
    latencies = measure_latencies(sides, queries)
    return {
        title: [*scores, ready_seconds[name], latencies[name]]
        for name, side in sides.items()
        for title, scores in side.score(queries).items()
    }


def print_table(title: str, rows: dict[str, list[float]]) -> None:
    """Prints a Markdown table."""
    lines = [[title, *_HEADINGS], ["---"] * (1 + len(_HEADINGS))]
    lines += [[name, *(f"{value:.1f}" for value in values)] for name, values in rows.items()]
    print("", *(f"| {' | '.join(cells)} |" for cells in lines), sep="\n", flush=True)


def _parse_names(choices: Sequence[str], text: str) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    if unknown_names := [name for name in names if name not in choices]:
        raise argparse.ArgumentTypeError(f"{unknown_names[0]!r} is not in {', '.join(choices)}")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directory", type=Path, help="Has a subdirectory for each set.")
    for flag, choices in ("--sets", [*LOADERS]), ("--sides", [*_SIDE_MODULES]):
        parse = functools.partial(_parse_names, choices)
        parser.add_argument(flag, type=parse, default=choices, help=",".join(choices))
    parser.add_argument("--half", choices=HALVES, default="test")
    parser.add_argument("--encoder", default="", help="Replaces the encoder of every side.")
    parser.add_argument("--setfit_steps", type=int, default=60, help="-1 for a full epoch.")
    flags = parser.parse_args()
    try:
        faq_sets = {name: LOADERS[name](flags.data_directory / name) for name in flags.sets}
        for name in flags.sides:
            importlib.import_module(_SIDE_MODULES[name])
    except (FileNotFoundError, ModuleNotFoundError) as error:
        parser.error(f"{error}. --sets and --sides select what is run.")

    all_builders: dict[str, Callable[..., Side]] = {
        "ours": build_policy_side,
        "lookup": build_lookup_side,
        "setfit": functools.partial(build_setfit_side, max_steps=flags.setfit_steps),
    }
    builders: dict[str, Callable[[FaqSet], Side]] = {
        name: functools.partial(all_builders[name], encoder_name=flags.encoder)
        for name in flags.sides
    }
    print(f"Scoring the {flags.half} half of each set's queries.")
    if "setfit" in builders and flags.setfit_steps > 0:
        print(f"SetFit trains for at most {flags.setfit_steps} steps of 16 pairs.")
    tables = []
    for name, faq_set in faq_sets.items():
        queries = faq_set.select_half(flags.half)
        tables.append(run_set(builders, faq_set, queries))
        out_of_scope_count = sum(query.entry_index == NO_ENTRY for query in queries)
        title = f"{name}: {len(queries):,} queries, {out_of_scope_count:,} out of scope"
        print_table(title, tables[-1])
    if len(tables) > 1:
        means = {row: np.mean([table[row] for table in tables], 0).tolist() for row in tables[0]}
        print_table(f"mean of {len(tables)} sets", means)


if __name__ == "__main__":
    main()

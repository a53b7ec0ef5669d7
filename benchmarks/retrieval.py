"""Measures indexing time and query latency as the knowledge base grows.

python -m benchmarks.retrieval --dir=DSTC9_DIRECTORY [--method=default] [--times=1,10]
"""

import argparse
import dataclasses
import os
import resource
import tempfile
import time

import numpy as np

from ra2fd_jax.data.corpus import load_corpus
from ra2fd_jax.data.records import Snippet
from ra2fd_jax.data.subsampling import subsample_evenly
from ra2fd_jax.retrieval.retriever import Retriever
from ra2fd_jax.retrieval.retriever_config import RetrieverConfig
from ra2fd_jax.runtime import hardware
from ra2fd_jax.runtime.process import configure_runtime

_TOWNS = ["Leeds", "Derby", "Perth", "Dover", "Tulsa", "Boise", "Cairo", "Lagos", "Quito"]


def replicate_snippets(snippets: list[Snippet], factor: int) -> list[Snippet]:
    """Returns `factor` copies with distinct texts, since equal texts are embedded only once."""
    copies = [*snippets]
    for town in _TOWNS[: factor - 1]:
        copies += [
            dataclasses.replace(
                snippet,
                entity=snippet.entity and f"{snippet.entity} {town}",
                answer=f"{town}: {snippet.answer}",
                id=f"{town}/{snippet.id}",
            )
            for snippet in snippets
        ]
    return copies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", default="")
    parser.add_argument("--method", default="default")
    parser.add_argument("--times", default="1,10")
    parser.add_argument("--queries", type=int, default=100)
    flags = parser.parse_args()
    configure_runtime()
    corpus, retriever_config = load_corpus("dstc9", flags.dir), RetrieverConfig(method=flags.method)
    turns = subsample_evenly(corpus.test, flags.queries)
    print(f"{hardware.describe_devices()}, {hardware.resolve_compute_dtype()}, {flags.method}")
    print("| snippets | indexing | with a saved index | query, median | slowest | peak memory |")
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["XDG_CACHE_HOME"] = cache_directory  # So that no earlier index is reused.
        warm_up_retriever = Retriever(corpus.knowledge_base[:200], retriever_config)
        warm_up_retriever.rank_snippets(turns[:1])  # Compiles the encoders.
        del warm_up_retriever
        for factor in map(int, flags.times.split(",")):
            snippets = replicate_snippets(corpus.knowledge_base, factor)
            load_seconds, latencies = [], []
            for _ in range(2):
                start_time = time.perf_counter()
                retriever = Retriever(snippets, retriever_config)
                load_seconds.append(time.perf_counter() - start_time)
            for turn in turns * 2:
                start_time = time.perf_counter()
                retriever.rank_snippets([turn])
                latencies.append(time.perf_counter() - start_time)
            latencies = latencies[len(turns) :]  # The first pass warms up.
            peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(
                f"| {len(snippets):,} | {load_seconds[0]:.1f} s | {load_seconds[1]:.1f} s | "
                f"{np.median(latencies):.3f} s | {max(latencies):.3f} s | {peak_gb:.1f} GB |",
                flush=True,
            )


if __name__ == "__main__":
    main()

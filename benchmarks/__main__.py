"""Compares our speed with that of transformers and CTranslate2, and prints a Markdown table.

python -m benchmarks [--models=bart-base] [--work=likelihood,reply] [--lengths=short]
"""

import argparse
import functools
import itertools
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

from benchmarks import cases, scheduler, timing
from benchmarks.cases import BEAM_SEARCHES, OBJECTIVES, Case, is_cpu
from benchmarks.random_checkpoints import MODEL_CONFIGS, save_random_checkpoint
from benchmarks.workload import SOURCE_LENGTHS
from ra2fd_jax.runtime import hardware
from ra2fd_jax.runtime.process import configure_runtime

_TOKEN_WORKLOADS = [*OBJECTIVES, *BEAM_SEARCHES]  # These run at each source length.
_WORKLOADS = [*_TOKEN_WORKLOADS, "interfaces", "indexing", "reranking", "scoring"]
_HEADINGS = (
    "model",
    "work",
    "our rate",
    "peer",
    "peer's rate",
    "ratio",
    "fraction of roofline",
    "start-up (s)",
    "peak (GB)",
)
# The fraction of JAX's memory limit for starting workers. The rest is for the one being timed.
_STARTUP_MEMORY_FRACTION = 0.7
# These run the model in a subprocess, whose memory is not measured.
_SUBPROCESS_FACTORIES = ("ra2fd_runners.prepare_command", "ra2fd_runners.prepare_server")
LabelledCase = tuple[str, Case]  # The label is its model and length, such as "bart-large, short".


def parse_flags() -> argparse.Namespace:
    def parse_list(text: str) -> list[str]:
        return text.split(",")

    models = "bart-base,t5-small,smollm2-135m" if is_cpu() else "bart-large,t5-base,llama-2-7b"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=parse_list, default=models, help=", ".join(MODEL_CONFIGS))
    parser.add_argument("--work", type=parse_list, default=_WORKLOADS, help=", ".join(_WORKLOADS))
    parser.add_argument(
        "--lengths",
        type=parse_list,
        help="By default: long for sarcat; otherwise all for the first model, short for the rest.",
    )
    parser.add_argument(
        "--cases",
        type=lambda text: [parse_case(name) for name in parse_list(text)],
        help="MODEL:WORK:LENGTH,... in this order. Overrides --models, --work and --lengths.",
    )
    parser.add_argument("--batch_size", type=int, default=16 if is_cpu() else 64)
    parser.add_argument("--rounds", type=int, default=3, help="Timed rounds, after one warm-up.")
    parser.add_argument(
        "--torch_compile", action=argparse.BooleanOptionalAction, default=not is_cpu()
    )
    parser.add_argument(
        "--startup_timeout", type=float, default=600, help="Seconds per worker, on an accelerator."
    )
    parser.add_argument("--profile", type=Path, help="On a GPU, a directory for kernel profiles.")
    return parser.parse_args()


def parse_case(text: str) -> tuple[str, ...]:
    """Splits and validates "MODEL:WORK:LENGTH"."""
    choices = list(MODEL_CONFIGS), _TOKEN_WORKLOADS, list(SOURCE_LENGTHS)
    if (case := tuple(text.split(":"))) not in set(itertools.product(*choices)):
        expected = ":".join("{" + ",".join(choice) + "}" for choice in choices)
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")
    return case


def list_default_cases(flags: argparse.Namespace) -> Iterator[tuple[str, str, str]]:
    """Yields the (model, work, length) combinations of --models, --work and --lengths."""
    for model, length, work in itertools.product(flags.models, SOURCE_LENGTHS, flags.work):
        default_lengths = list(SOURCE_LENGTHS) if model == flags.models[0] else ["short"]
        if length in (flags.lengths or (["long"] if work == "sarcat" else default_lengths)):
            yield model, work, length


def scale_batch_size(batch_size: int, model: str, work: str, length: str) -> int:
    """Reduces --batch_size so that all of a case's implementations fit in memory together."""
    batch_size //= {"short": 1, "mixed": 2, "long": 4}[length]
    if model == "llama-2-7b":
        batch_size //= 8
    if work == "student":
        if not is_cpu():  # The peer encodes each source five times, while other workers start.
            batch_size //= 2
        if not MODEL_CONFIGS[model].is_encoder_decoder:
            batch_size //= 4
    return max(batch_size, 1)


def build_cases(
    flags: argparse.Namespace, get_checkpoint: Callable[[str], str]
) -> Iterator[LabelledCase]:
    """Yields the selected cases. `get_checkpoint` returns the directory of a named model."""
    for model, work, length in flags.cases or list_default_cases(flags):
        has_encoder = MODEL_CONFIGS[model].is_encoder_decoder
        if work not in _TOKEN_WORKLOADS or (work == "sarcat" and not has_encoder):
            continue
        batch_size = scale_batch_size(flags.batch_size, model, work, length)
        build_case = cases.build_training_case if work in OBJECTIVES else cases.build_decoding_case
        case = build_case(work, get_checkpoint(model), length, batch_size, flags.torch_compile)
        yield f"{model}, {length}", case
    if flags.cases:
        return
    if "interfaces" in flags.work:
        for case in cases.build_interface_cases(get_checkpoint(flags.models[0]), flags.batch_size):
            yield flags.models[0], case
    if "indexing" in flags.work:
        yield "minilm", cases.build_indexing_case(get_checkpoint("minilm"))
    if "reranking" in flags.work:
        yield "minilm", cases.build_reranking_case(get_checkpoint("minilm-reranker"))
    if "scoring" in flags.work:
        yield "roberta-large", cases.build_bertscore_case(get_checkpoint("roberta-large"))


def format_rates(rates: list[float]) -> str:
    """Returns the median, and half of the range as a percentage of it."""
    median = statistics.median(rates)
    decimals = 0 if median >= 100 else 1 if median >= 10 else 2
    return f"{median:.{decimals}f} ±{100 * (max(rates) - min(rates)) / median / 2:.0f}%"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_case(label: str, case: Case, timings: list[timing.Timing | str]) -> None:
    """Prints a row for each peer. A string in `timings` is the status of a failed worker."""
    if isinstance(ours := timings[0], str):
        print_row(label, case.title, ours)
        return
    our_rate = statistics.median(ours.rates)
    case_cells = [label, case.title, f"{format_rates(ours.rates)} {case.unit}"]
    roofline_fraction = f"{our_rate / case.roofline_rate:.0%}" if case.roofline_rate else ""
    is_memory_measured = case.implementations[0].factory not in _SUBPROCESS_FACTORIES
    for implementation, peer in zip(case.implementations[1:], timings[1:], strict=True):
        if isinstance(peer, str):
            print_row(*case_cells, implementation.name, peer)
            continue
        peak_memory = f"{ours.peak_bytes / 1e9:.1f} / {peer.peak_bytes / 1e9:.1f}"
        print_row(
            *case_cells,
            implementation.name,
            format_rates(peer.rates),
            f"**{our_rate / statistics.median(peer.rates):.2f}**",
            roofline_fraction,
            f"{ours.startup_seconds:.0f} / {peer.startup_seconds:.0f}",
            peak_memory if is_memory_measured else "",
        )
        case_cells, roofline_fraction = [""] * len(case_cells), ""


def get_profile_path(directory: Path | None, label: str, case: Case) -> Path | None:
    """Returns None for mixed inputs, which are held out from profiling."""
    if directory is None or label.endswith("mixed"):
        return None
    return directory / (re.sub(r"\W+", "-", f"{label} {case.title}") + ".json")


def compare_concurrently(labelled_cases: Iterable[LabelledCase], flags: argparse.Namespace) -> None:
    """Logs each worker's result to stderr, and prints a case when its last worker finishes."""
    jobs: list[scheduler.Job] = []
    job_cases: list[tuple[str, Case, range]] = []
    for label, case in labelled_cases:
        ours, *peers = case.implementations
        indices = range(len(jobs), len(jobs) + len(case.implementations))
        jobs.append(scheduler.Job(ours, get_profile_path(flags.profile, label, case)))
        jobs += map(scheduler.Job, peers)
        job_cases += [(label, case, indices)] * len(indices)
    memory_budget = _STARTUP_MEMORY_FRACTION * hardware.get_device_memory()
    results = {}
    for index, result in scheduler.run_jobs(
        jobs, flags.rounds, flags.startup_timeout, memory_budget
    ):
        results[index] = result
        label, case, indices = job_cases[index]
        name = jobs[index].implementation.name
        print(f"{label}, {case.title}, {name}: {result}", file=sys.stderr)
        if all(index in results for index in indices):
            print_case(label, case, [results[index] for index in indices])


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers share the GPU.
    configure_runtime()
    flags = parse_flags()
    if is_cpu():  # Like JAX, PyTorch is faster if glibc keeps freed memory.
        os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**40))
    else:  # By default each compiled peer starts one compiler process per core.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "torch", "transformers"))
    print(f"{hardware.describe_devices()}, {hardware.resolve_compute_dtype()}; {versions}")
    flops, bandwidth = cases.measure_flops(), cases.measure_memory_bandwidth()
    print(f"Roofline: {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s\n")
    print_row(*_HEADINGS)
    print("|---" * len(_HEADINGS) + "|")
    with tempfile.TemporaryDirectory() as checkpoints_directory:

        @functools.cache
        def get_checkpoint(model: str) -> str:
            save_random_checkpoint(model, directory := Path(checkpoints_directory) / model)
            return str(directory)

        labelled_cases = build_cases(flags, get_checkpoint)
        if is_cpu():
            for label, case in labelled_cases:
                timings = timing.time_implementations(case.implementations, flags.rounds)
                print_case(label, case, timings)
        else:
            compare_concurrently(labelled_cases, flags)


if __name__ == "__main__":
    main()

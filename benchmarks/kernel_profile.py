"""GPU time by kernel category, from the files that `python -m benchmarks --profile` writes.

python -m benchmarks.kernel_profile DIRECTORY/*.json
"""

import argparse
import collections
import json
import re
import tempfile
from pathlib import Path

import jax

from benchmarks.timing import RoundFunction

# The first pattern that matches a kernel's name determines its category.
_KERNEL_CATEGORIES = {
    "matrix multiplications": r"nvjet|gemm|gemv|cutlass|xmma|cublas",
    "sort and top-k": r"sort|topk|top_k",
    "reductions": r"reduce|softmax",
    "copies, transposes, gathers and scatters": (
        r"memcpy|memset|copy|transpose|gather|scatter|slice|concatenate|pad"
    ),
    "element-wise and other": r"",
}


def write_profile(run_round: RoundFunction, path: Path) -> None:
    """Traces one round, and writes each kernel's launch count and total seconds to `path`."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as trace_directory:
        with jax.profiler.trace(trace_directory, profiler_options=options):
            run_round()
        trace_path = next(Path(trace_directory).rglob("*.xplane.pb"))
        trace = jax.profiler.ProfileData.from_file(str(trace_path))
    kernels: dict[str, dict] = {}
    for plane in trace.planes:
        for line in plane.lines:
            if not (plane.name.startswith("/device:") and line.name.startswith("Stream")):
                continue
            for event in line.events:
                if event.name not in kernels:
                    metadata = {key: str(value) for key, value in event.stats}
                    kernels[event.name] = {"launches": 0, "seconds": 0, "metadata": metadata}
                kernels[event.name]["launches"] += 1
                kernels[event.name]["seconds"] += event.duration_ns / 1e9
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(kernels, indent=1))


def print_profile(path: Path) -> None:
    """Prints the launches and the time of each category, slowest first."""
    seconds: dict[str, float] = collections.defaultdict(float)
    launches = collections.Counter[str]()
    for name, kernel in json.loads(path.read_text()).items():
        category = next(
            category
            for category, pattern in _KERNEL_CATEGORIES.items()
            if re.search(pattern, name.lower())
        )
        seconds[category] += kernel["seconds"]
        launches[category] += kernel["launches"]
    total_seconds = sum(seconds.values())
    print(f"\n{path.stem}: {1000 * total_seconds:.1f} ms in kernels per round\n")
    print("| kernel category | launches | ms | fraction |\n" + "|---" * 4 + "|")
    for category, duration in sorted(seconds.items(), key=lambda item: -item[1]):
        fraction = duration / total_seconds
        print(f"| {category} | {launches[category]} | {1000 * duration:.1f} | {fraction:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    for path in parser.parse_args().paths:
        print_profile(path)


if __name__ == "__main__":
    main()

"""Load-tests the server with one client, and then with many. Other flags go to the server.

python -m benchmarks.serving --model=EXPORT [--seconds=60] [--clients=32] [--dtype=float32]
"""

import argparse
import contextlib
import http.client
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.workload import read_demo_turns
from ra2fd_jax.serving.access import API_KEY_VARIABLE

_SERVE_SCRIPT = Path(__file__).parents[1] / "launch/serve.py"
_MEMORY_SAMPLE_COUNT = 6


class RequestResult(NamedTuple):
    dialogue_index: int
    seconds: float
    reply: str | None  # None after an error.


@contextlib.contextmanager
def start_server(flags: list[str]) -> Iterator[tuple[int, int]]:
    """Yields (process id, port) once the server is ready, and terminates it on exit."""
    command = [sys.executable, str(_SERVE_SCRIPT), *flags, "--host=127.0.0.1", "--port=0"]
    environment = os.environ | {API_KEY_VARIABLE: ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            for line in process.stdout or ():
                if match := re.match(r"Ready at \S+:(\d+)", line):
                    yield process.pid, int(match[1])
                    return
            sys.exit("The server exited before it was ready.")
        finally:
            process.terminate()


def make_request_body(history: list[str]) -> str:
    """Returns a chat completion request. The last utterance of `history` is the user's."""
    newest_first = zip(itertools.cycle(["user", "assistant"]), history[::-1])
    messages = [{"role": role, "content": text} for role, text in newest_first]
    return json.dumps({"messages": messages[::-1]})


def run_client(
    port: int,
    bodies: list[str],
    start_index: int = 0,
    deadline: float = 0,
    min_request_count: int = 0,
) -> list[RequestResult]:
    """Sends `bodies` cyclically, one at a time, until `time.perf_counter()` reaches `deadline`."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    headers = {"Content-Type": "application/json"}
    results: list[RequestResult] = []
    while (start_time := time.perf_counter()) < deadline or len(results) < min_request_count:
        index = (start_index + len(results)) % len(bodies)
        try:
            connection.request("POST", "/v1/chat/completions", bodies[index], headers)
            reply = json.load(connection.getresponse())["choices"][0]["message"]["content"]
        except (OSError, http.client.HTTPException, KeyError, ValueError):
            connection.close()
            reply = None
        results.append(RequestResult(index, time.perf_counter() - start_time, reply))
    return results


def read_resident_mebibytes(pid: int) -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) // 1024


def print_results(client_count: int, results: list[RequestResult], seconds: float) -> float:
    """Prints a table row, and returns the successful replies per second."""
    error_count = sum(result.reply is None for result in results)
    rate = (len(results) - error_count) / seconds
    latencies = [result.seconds for result in results]
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    cells = " | ".join(f"{percentiles[rank - 1] * 1000:.0f}" for rank in (50, 95, 99))
    print(f"| {client_count} | {len(results)} | {rate:.1f} | {cells} | {error_count} |", flush=True)
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=32)
    # In bfloat16 a reply can depend on its batch's shape, which would look like a misrouted reply.
    parser.add_argument("--dtype", default="float32")
    flags, other_flags = parser.parse_known_args()
    server_flags = [f"--model={flags.model}", f"--dtype={flags.dtype}", *other_flags]
    bodies = [make_request_body(turn["history"]) for turn in read_demo_turns()]
    sample_interval = flags.seconds / _MEMORY_SAMPLE_COUNT
    start_time = time.perf_counter()
    with start_server(server_flags) as (pid, port):
        print(f"Ready after {time.perf_counter() - start_time:.1f} s, in {flags.dtype}.\n")
        print("| clients | requests | replies/s | median ms | 95% | 99% | errors |")
        print("|---" * 7 + "|")
        start_time = time.perf_counter()
        deadline = start_time + flags.seconds
        serial_results = run_client(port, bodies, 0, deadline, min_request_count=len(bodies))
        serial_rate = print_results(1, serial_results, time.perf_counter() - start_time)

        memory_samples, start_time = [read_resident_mebibytes(pid)], time.perf_counter()
        deadline = start_time + flags.seconds
        with ThreadPoolExecutor(flags.clients) as pool:
            futures = [
                pool.submit(
                    run_client, port, bodies, index * len(bodies) // flags.clients, deadline
                )
                for index in range(flags.clients)
            ]
            for _ in range(_MEMORY_SAMPLE_COUNT):
                time.sleep(sample_interval)
                memory_samples.append(read_resident_mebibytes(pid))
        results = [result for future in futures for result in future.result()]
        rate = print_results(flags.clients, results, time.perf_counter() - start_time)

    expected = {result.dialogue_index: result.reply for result in serial_results}
    mismatch_count = sum(
        result.reply not in (None, expected[result.dialogue_index]) for result in results
    )
    print(f"\nThroughput is {rate / serial_rate:.2f} times that of one client.")
    print(f"{mismatch_count} replies differ from the single client's reply to the same dialogue.")
    memory_text = ", ".join(map(str, memory_samples))
    print(f"Resident MiB, every {sample_interval:.3g} s under load: {memory_text}")


if __name__ == "__main__":
    main()

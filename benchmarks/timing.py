"""Times implementations in separate processes and alternating rounds, so noise affects all alike.

A runner module defines `get_peak_device_bytes`, and functions that return a `RoundFunction`.
"""

import contextlib
import importlib
import multiprocessing
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

# Runs one round to completion, and returns the number of tokens, replies or texts processed.
RoundFunction = Callable[[], float]
WORKER_EXIT_STACK = contextlib.ExitStack()  # Closed when a worker process exits.


class Implementation(NamedTuple):
    """One of the implementations that a case compares."""

    name: str
    factory: str  # "MODULE.FUNCTION" in this package. It returns a `RoundFunction`.
    arguments: tuple  # Passed to `factory`.
    startup_bytes: float = 0  # The estimated device memory in use while it compiles.
    warms_up_alone: bool = False  # Its first round compiles nothing and allocates much memory.


class RoundResult(NamedTuple):
    item_count: float
    seconds: float
    peak_bytes: float


class Timing(NamedTuple):
    rates: list[float]  # Items per second, for each round.
    startup_seconds: float  # From process start to the end of round 1, minus a warm round.
    peak_bytes: float


def time_implementations(
    implementations: Sequence[Implementation], round_count: int
) -> list[Timing | str]:
    """Returns "failed" for an implementation that cannot run. Its process prints the cause."""
    with contextlib.ExitStack() as stack:
        pipes, first_round_ends = {}, {}
        for implementation in implementations:
            start_time = time.perf_counter()
            pipe = stack.enter_context(_open_worker(implementation))
            with contextlib.suppress(EOFError, ConnectionError):
                pipe.recv()
                _request_round(pipe)
                pipes[implementation.name] = pipe
                first_round_ends[implementation.name] = time.perf_counter() - start_time
        rounds = [
            {name: _request_round(pipe) for name, pipe in pipes.items()} for _ in range(round_count)
        ]
    timings = {
        name: summarize_rounds([results[name] for results in rounds], first_round_ends[name])
        for name in pipes
    }
    return [timings.get(implementation.name, "failed") for implementation in implementations]


def summarize_rounds(results: Sequence[RoundResult], first_round_end: float) -> Timing:
    """`first_round_end` is in seconds since the worker process started."""
    rates = [result.item_count / result.seconds for result in results]
    return Timing(rates, max(first_round_end - results[-1].seconds, 0), results[-1].peak_bytes)


def start_worker(
    implementation: Implementation, new_process_group: bool = False
) -> tuple[BaseProcess, Connection]:
    """Starts a process that loads `implementation`, sends None, and then answers requests.

    None requests a round and its RoundResult. A path requests a kernel profile in that file.
    """
    context = multiprocessing.get_context("spawn")
    parent_pipe, child_pipe = context.Pipe()
    process = context.Process(target=_run_worker, args=(child_pipe, new_process_group))
    process.start()
    child_pipe.close()
    parent_pipe.recv()
    # As a process argument, `implementation` would block start() until its classes are imported.
    parent_pipe.send(implementation)
    return process, parent_pipe


@contextlib.contextmanager
def _open_worker(implementation: Implementation) -> Iterator[Connection]:
    process, pipe = start_worker(implementation)
    try:
        yield pipe
    finally:
        pipe.close()
        process.join()


def _request_round(pipe: Connection) -> RoundResult:
    time.sleep(0.2)  # The previous worker's threads busy-wait briefly after a round.
    pipe.send(None)
    return pipe.recv()


def _run_worker(pipe: Connection, new_process_group: bool) -> None:
    if new_process_group:
        os.setpgrp()
    pipe.send(None)  # The process group exists and can be signalled.
    implementation = pipe.recv()
    module_name, function_name = implementation.factory.split(".")
    module = importlib.import_module(f"benchmarks.{module_name}")
    run_round = getattr(module, function_name)(*implementation.arguments)
    with WORKER_EXIT_STACK, contextlib.suppress(EOFError):
        pipe.send(None)
        while True:
            if profile_path := pipe.recv():
                pipe.send(module.write_profile(run_round, profile_path))
                continue
            start_time = time.perf_counter()
            item_count = run_round()
            seconds = time.perf_counter() - start_time
            peak_bytes = module.get_peak_device_bytes() or _read_peak_host_bytes()
            pipe.send(RoundResult(item_count, seconds, peak_bytes))


def _read_peak_host_bytes() -> int:
    # getrusage would include the parent's peak.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

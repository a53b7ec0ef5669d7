"""On an accelerator: starts workers concurrently, and times each with the others suspended."""

import contextlib
import dataclasses
import os
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from benchmarks import timing
from benchmarks.timing import Implementation, RoundResult, Timing

_ROUND_TIMEOUT = 30  # Seconds, after start-up.
_EXIT_TIMEOUT = 5


class Job(NamedTuple):
    implementation: Implementation
    profile_path: Path | None = None


@dataclasses.dataclass(eq=False)
class _Worker:
    job_index: int
    job: Job
    process: BaseProcess
    pipe: Connection
    start_time: float  # Advanced by the duration of each suspension.
    is_loaded: bool = False

    @property
    def elapsed_seconds(self) -> float:
        return time.perf_counter() - self.start_time

    def send_signal(self, signal_number: int) -> None:
        """Signals the entire process group, which includes compiler subprocesses."""
        assert self.process.pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def send_request(self, profile_path: Path | None = None) -> RoundResult:
        self.pipe.send(profile_path)
        if not self.pipe.poll(_ROUND_TIMEOUT):
            raise TimeoutError
        return self.pipe.recv()

    def close(self, timeout: float = 0) -> None:
        self.pipe.close()
        self.process.join(timeout)
        self.send_signal(signal.SIGKILL)
        self.process.join()


def run_jobs(
    jobs: Sequence[Job], round_count: int, startup_timeout: float, memory_budget: float
) -> Iterator[tuple[int, Timing | str]]:
    """Yields each job's index with its Timing, "failed" or "timed out", in order of completion.

    Jobs start in order, one per core, while their `startup_bytes` fit in `memory_budget`.
    `startup_timeout` is in seconds, and excludes the time for which a process is suspended.
    """
    pending = dict(enumerate(jobs))
    workers: list[_Worker] = []
    with tempfile.TemporaryDirectory() as cache_directory:
        try:
            while pending or workers:
                for index, job in [*pending.items()]:
                    if _has_capacity(workers, job, memory_budget):
                        workers.append(_start_job(index, pending.pop(index), cache_directory))
                oldest = workers[0]
                timeout = max(startup_timeout - oldest.elapsed_seconds, 0)
                pipes = wait([worker.pipe for worker in workers], timeout)
                worker = next((worker for worker in workers if worker.pipe in pipes), oldest)
                result = _handle_message(worker, workers, round_count) if pipes else "timed out"
                if result is not None:
                    worker.close(_EXIT_TIMEOUT if isinstance(result, Timing) else 0)
                    workers.remove(worker)
                    yield worker.job_index, result
        finally:
            for worker in workers:
                worker.close()


def _has_capacity(workers: Sequence[_Worker], job: Job, memory_budget: float) -> bool:
    used_bytes = sum(worker.job.implementation.startup_bytes for worker in workers)
    has_memory = used_bytes + job.implementation.startup_bytes <= memory_budget
    return not workers or (has_memory and len(workers) < (os.cpu_count() or 1))


def _start_job(index: int, job: Job, cache_directory: str) -> _Worker:
    # A suspended process could hold a file lock in a shared cache.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(cache_directory) / str(index))
    start_time = time.perf_counter()
    return _Worker(
        index, job, *timing.start_worker(job.implementation, new_process_group=True), start_time
    )


def _handle_message(
    worker: _Worker, workers: Sequence[_Worker], round_count: int
) -> Timing | str | None:
    """Returns None if `worker` has only loaded its implementation and now runs its first round."""
    try:
        worker.pipe.recv()
        if not worker.is_loaded and not worker.job.implementation.warms_up_alone:
            worker.is_loaded = True
            worker.pipe.send(None)
            return None
        with _suspend_workers([other for other in workers if other is not worker]):
            return _measure_worker(worker, round_count)
    except TimeoutError:
        return "timed out"
    except (EOFError, ConnectionError):
        return "failed"


def _measure_worker(worker: _Worker, round_count: int) -> Timing:
    if worker.job.implementation.warms_up_alone:
        worker.send_request()
    first_round_end = worker.elapsed_seconds
    worker.send_request()  # Untimed: records CUDA graphs, and lets other workers' kernels end.
    results = [worker.send_request() for _ in range(round_count)]
    if worker.job.profile_path:
        with contextlib.suppress(EOFError, ConnectionError, TimeoutError):
            worker.send_request(worker.job.profile_path)
    return timing.summarize_rounds(results, first_round_end)


@contextlib.contextmanager
def _suspend_workers(workers: Sequence[_Worker]) -> Iterator[None]:
    start_time = time.perf_counter()
    for worker in workers:
        worker.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for worker in workers:
            worker.send_signal(signal.SIGCONT)
            worker.start_time += time.perf_counter() - start_time

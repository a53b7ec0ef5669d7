"""The bounded queue between the HTTP handlers and the single thread that runs the model."""

import itertools
import queue
import threading
from concurrent.futures import Future

from ra2fd_jax.serving.engine import Completion, CompletionRequest, InferenceEngine

# A signal that another thread receives does not interrupt the main thread's wait, so its Python
# handler runs only when that wait ends.
_SIGNAL_POLL_SECONDS = 0.5

_Job = tuple[Future[Completion], CompletionRequest]


class RequestBatcher:
    """Dynamic batching without a delay: the next batch accumulates while the current one runs."""

    def __init__(self, max_queue_size: int) -> None:
        self.engine: InferenceEngine | None = None  # Set after its warm-up.
        self._queue: dict[Future[Completion], CompletionRequest] = {}
        self._max_queue_size, self._is_closed = max_queue_size, False
        self._condition = threading.Condition()

    @property
    def queue_size(self) -> int:
        return len(self._queue)

    def submit(self, request: CompletionRequest) -> Future[Completion]:
        """Enqueues `request`, or raises `queue.Full`. Cancelling the future dequeues it."""
        future: Future[Completion] = Future()
        future.add_done_callback(self._discard_job)
        with self._condition:
            if len(self._queue) >= self._max_queue_size:
                raise queue.Full
            self._queue[future] = request
            self._condition.notify()
        return future

    def close(self) -> None:
        """Makes `process_requests` return once the queue is empty."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def process_requests(self) -> None:
        """Runs batches on the calling thread until the batcher is closed and its queue empty."""
        assert self.engine
        while jobs := self._dequeue_jobs(self.engine.max_batch_size):
            _run_jobs(self.engine, [job for job in jobs if job[0].set_running_or_notify_cancel()])

    def _dequeue_jobs(self, max_count: int) -> list[_Job]:
        with self._condition:
            while not (self._queue or self._is_closed):
                self._condition.wait(_SIGNAL_POLL_SECONDS)
            oldest_futures = list(itertools.islice(self._queue, max_count))
            return [(future, self._queue.pop(future)) for future in oldest_futures]

    def _discard_job(self, future: Future[Completion]) -> None:
        with self._condition:
            self._queue.pop(future, None)


def _run_jobs(engine: InferenceEngine, jobs: list[_Job]) -> None:
    """If the batch fails, retries each job alone, so that only the faulty request fails."""
    try:
        for index, completion in engine.generate_completions([request for _, request in jobs]):
            jobs[index][0].set_result(completion)
    except Exception as error:
        for future, request in jobs:
            if len(jobs) == 1:
                future.set_exception(error)
            elif not future.done():
                _run_jobs(engine, [(future, request)])

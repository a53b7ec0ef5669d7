import signal
import threading
import time
import types

from ra2fd_jax.serving.batcher import RequestBatcher


def test_idle_batcher_handles_a_signal_that_another_thread_received():
    batcher = RequestBatcher(max_queue_size=1)
    batcher.engine = types.SimpleNamespace(max_batch_size=1)
    previous_handler = signal.signal(signal.SIGUSR1, lambda *_: batcher.close())
    sender = threading.Timer(0.1, signal.raise_signal, [signal.SIGUSR1])
    watchdog = threading.Timer(10, batcher.close)
    start_time = time.monotonic()
    try:
        sender.start()
        watchdog.start()
        batcher.process_requests()
    finally:
        watchdog.cancel()
        sender.join()
        signal.signal(signal.SIGUSR1, previous_handler)
    assert time.monotonic() - start_time < 5

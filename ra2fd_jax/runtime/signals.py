"""Graceful shutdown: all hosts act on SIGTERM or SIGINT (Ctrl-C) at the same safe point."""

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator

from ra2fd_jax.errors import StopRequested
from ra2fd_jax.runtime import distributed

_log = logging.getLogger(__name__)
_pending_signals: list[int] | None = None  # None outside `defer_stop_signals`.


@contextlib.contextmanager
def defer_stop_signals() -> Iterator[None]:
    """Defers SIGINT and SIGTERM until the next call of `raise_if_stop_requested`.

    A second SIGINT raises KeyboardInterrupt immediately. Does nothing outside the main thread,
    which alone receives signals.
    """
    global _pending_signals
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pending_signals: list[int] = []

    def record_signal(signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGINT and signal_number in pending_signals:
            raise KeyboardInterrupt
        pending_signals.append(signal_number)
        _log.warning("Saving and stopping. Press Ctrl-C again to stop without saving.")

    previous_handlers = {
        signal_number: signal.signal(signal_number, record_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    _pending_signals = pending_signals
    try:
        yield
    finally:
        _pending_signals = None
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def raise_if_stop_requested() -> None:
    """Raises StopRequested if any host has a deferred signal. All hosts must call it together."""
    if _pending_signals is None:
        return
    if signal_number := distributed.all_reduce_max(max(_pending_signals, default=0)):
        raise StopRequested(signal_number)

"""An exclusive lock between processes that works on any file system."""

import contextlib
import errno
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

_LEASE_SECONDS = 30.0
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def hold_lock(path: Path, blocking: bool) -> Iterator[None]:
    """Holds `flock` on `path`, or a lease on `path`.lease if the file system has no `flock`.

    The kernel releases `flock` when its holder dies. A lease is renewed by a thread of its holder,
    and another process takes it over after observing no renewal for `_LEASE_SECONDS`.

    Raises:
        filelock.Timeout: `blocking` is False, and a live process holds the lock.
    """
    with contextlib.ExitStack() as stack:
        try:
            lock = filelock.FileLock(path, fallback_to_soft=False)
            stack.enter_context(lock.acquire(blocking=blocking))
        except OSError as error:
            if error.errno not in _FLOCK_UNSUPPORTED:
                raise
            stack.enter_context(_acquire_lease(path.with_name(f"{path.name}.lease"), blocking))
        yield


def _acquire_lease(path: Path, blocking: bool) -> contextlib.AbstractContextManager:
    lease = filelock.SoftFileLease(
        path,
        lease_duration=_LEASE_SECONDS,
        heartbeat_interval=_LEASE_SECONDS / 15,
        on_compromise=_exit_without_saving,
    )
    if path.exists():
        _log.info("%s exists. Waiting %.0f s to see if it is stale.", path, _LEASE_SECONDS)
    return lease.acquire(timeout=-1 if blocking else 1.2 * _LEASE_SECONDS)


def _exit_without_saving(compromise: "filelock.LeaseCompromise") -> None:
    """A process that was suspended past its lease must not write while another holds it."""
    _log.error("Lost the lease %s (%s). Exiting.", compromise.lock_file, compromise.reason)
    os._exit(1)

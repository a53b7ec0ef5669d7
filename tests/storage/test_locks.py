"""The lock on a file system without `flock`, which a patched `fcntl.flock` simulates."""

import errno
import fcntl
import os
import re
import signal
import subprocess
import sys

import filelock
import pytest

from ra2fd_jax.storage import locks

LEASE_SECONDS = 1.5
HOLDER_SCRIPT = f"""
import errno, fcntl, pathlib, socket, sys

def flock(*_):
    raise OSError(errno.ENOSYS, "flock")

fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from ra2fd_jax.storage import locks

locks._LEASE_SECONDS = {LEASE_SECONDS}
with locks.hold_lock(pathlib.Path(sys.argv[1]), blocking=False):
    print("locked", flush=True)
    sys.stdin.read()
"""


def disable_flock(monkeypatch, error_number=errno.ENOSYS):
    def flock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "_LEASE_SECONDS", LEASE_SECONDS)


@pytest.fixture
def remote_holder(tmp_path, monkeypatch):
    """A process with another host name, so that its process id proves nothing."""
    disable_flock(monkeypatch)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", HOLDER_SCRIPT, tmp_path / ".lock"]
    with subprocess.Popen(command, text=True, **pipes) as process:
        assert process.stdout.readline() == "locked\n"
        assert "another-node" in (tmp_path / ".lock.lease").read_text()
        yield process
        process.kill()


def test_a_live_holder_keeps_the_lock_and_a_killed_one_loses_it(remote_holder, tmp_path):
    with pytest.raises(filelock.Timeout), locks.hold_lock(tmp_path / ".lock", blocking=False):
        pytest.fail("The lock was taken from a live holder.")
    remote_holder.kill()
    remote_holder.wait()
    with locks.hold_lock(tmp_path / ".lock", blocking=False):
        assert "another-node" not in (tmp_path / ".lock.lease").read_text()


def test_a_suspended_holder_exits_once_its_lease_is_taken_over(remote_holder, tmp_path):
    remote_holder.send_signal(signal.SIGSTOP)
    with locks.hold_lock(tmp_path / ".lock", blocking=False):
        remote_holder.send_signal(signal.SIGCONT)
        assert remote_holder.wait(60) == 1
    assert re.search("Lost the lease .*Exiting", remote_holder.stderr.read())


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_each_unsupported_flock_error_falls_back_to_a_lease(tmp_path, monkeypatch, error_number):
    disable_flock(monkeypatch, error_number)
    with locks.hold_lock(tmp_path / ".lock", blocking=False):
        assert {path.name for path in tmp_path.iterdir()} == {".lock", ".lock.lease"}
    assert not (tmp_path / ".lock.lease").exists()

"""What all commands share: logging setup, flag parsing, path flags and exit codes."""

import contextlib
import importlib
import logging
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from absl import app, flags
from absl import logging as absl_logging
from tqdm.contrib.logging import logging_redirect_tqdm

from ra2fd_jax.commands.error_messages import format_user_error, suppress_secondary_errors
from ra2fd_jax.errors import InputError, StopRequested

_SIGNAL_EXIT_CODE_BASE = 128  # As in a shell, where signal N gives the exit code 128 + N.


class _BrokenPipeTolerantStream:
    """Ignores BrokenPipeError: Ctrl-C also ends a `tee`, and the run must still save its state."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stream.write(text)

    def flush(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stream.flush()


def run_command(command: Callable[[], None]) -> None:
    """Parses the flags, calls `command` and exits. An error that users can fix has no traceback."""
    logger = _configure_output()
    for flag in flags.FLAGS.get_flags_for_module(command.__module__):
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flag)  # So that --help lists it.

    def main(arguments: list[str]) -> None:
        if arguments[1:]:
            raise InputError(f"Unexpected argument {arguments[1]!r}. Flags look like --name=value.")
        with logging_redirect_tqdm([logger]):
            command()

    try:
        app.run(main, flags_parser=_parse_flags)
    except Exception as error:
        if not (message := format_user_error(error)):
            raise
        sys.exit(f"Error: {message}")
    except StopRequested as stop:
        print("Stopped. Run the same command to resume.", file=sys.stderr)
        sys.exit(_SIGNAL_EXIT_CODE_BASE + stop.signal_number)
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(_SIGNAL_EXIT_CODE_BASE + signal.SIGINT)


def import_without_torch(*module_names: str) -> None:
    """Imports libraries that would otherwise import any installed PyTorch, which takes seconds."""
    if "torch" in sys.modules:  # A user's config file imported it.
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        for name in module_names:
            module = importlib.import_module(name)
            if name == "transformers":
                module.is_torch_available()  # It caches the result.
    finally:
        del sys.modules["torch"]


def get_path(flag: flags.FlagHolder) -> Path:
    """Returns the value of a string `flag` as a local path. Raises InputError for a URL."""
    return _parse_path(flag.value, flag.name)


def get_optional_path(flag: flags.FlagHolder) -> Path | None:
    """Like `get_path`, but returns None if `flag` is unset or empty."""
    return get_path(flag) if flag.value else None


def get_paths(flag: flags.FlagHolder) -> list[Path]:
    """Like `get_path`, for each non-empty item of a list `flag`."""
    return [_parse_path(value, flag.name) for value in flag.value if value]


def _parse_path(value: str, flag_name: str) -> Path:
    # Path would turn a URL into a local directory such as `gs:`.
    if re.match(r"[A-Za-z][\w+.-]+:/", value):
        raise InputError(
            f"--{flag_name}={value} is a URL, and only local paths are supported. Use a local or "
            "a shared file system, and copy the files from or to the remote storage."
        )
    return Path(value).expanduser()


def _configure_output() -> logging.Logger:
    """Sets up stdout, stderr and logging, and returns the package's logger."""
    # transformers would warn that PyTorch is missing, and this package does not need it.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    absl_logging.set_verbosity(absl_logging.WARNING)  # orbax logs many lines at every save.
    suppress_secondary_errors()
    # Commands print dialogue text, which not every console can encode.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    sys.stderr = _BrokenPipeTolerantStream(sys.stderr)
    logger = logging.getLogger("ra2fd_jax")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False
    return logger


def _parse_flags(arguments: list[str]) -> list[str]:
    try:
        return flags.FLAGS(arguments)
    except flags.Error as error:
        # absl wraps the InputError of a config file, because it is a ValueError.
        cause = error.__context__ if isinstance(error.__context__, InputError) else error
        raise InputError(f"{cause}\nPass --help to see the flags.") from error
    except (AttributeError, KeyError) as error:  # ml-collections raises these for an unknown key.
        raise InputError(
            f"No such setting: {error}".replace("\\n", " ").replace("\\", "")
        ) from error

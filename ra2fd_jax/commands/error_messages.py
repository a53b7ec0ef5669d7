"""Messages for failures that users can fix, including those raised inside other libraries."""

import errno
import logging
import os
import sys
from typing import Any

from ra2fd_jax.errors import InputError

# Matched by text, because orbax, tensorstore and safetensors do not preserve the errno.
_DISK_FULL_PHRASES = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_OUT_OF_MEMORY_PHRASES = ("RESOURCE_EXHAUSTED", "Out of memory")


def suppress_secondary_errors() -> None:
    """Filters the hundreds of lines that orbax's threads log after a save fails on a full disk."""

    def should_log(record: logging.LogRecord) -> bool:
        error = record.exc_info and record.exc_info[1]
        return not any(phrase in f"{record.getMessage()} {error}" for phrase in _DISK_FULL_PHRASES)

    def handle_unraisable(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    logging.getLogger("absl").addFilter(should_log)
    sys.unraisablehook = handle_unraisable


def format_user_error(error: BaseException) -> str:
    """Returns the message for `error`, or "" if users cannot fix it and need its traceback."""
    chain_text = " ".join(map(str, _list_exception_chain(error)))
    if any(phrase in chain_text for phrase in _DISK_FULL_PHRASES):
        return (
            "The disk is full. Earlier checkpoints and results are intact. Free some space, or "
            "move the output to a larger disk, and run the same command again."
        )
    if isinstance(error, InputError | OSError):
        return str(error)
    if isinstance(error, MemoryError) or any(p in chain_text for p in _OUT_OF_MEMORY_PHRASES):
        first_line = str(error).partition("\n")[0]
        return (
            f"Out of memory: {first_line}\nEarlier checkpoints and results are intact. "
            "In training, raise --config.train.accumulation, lower --config.train.device_turns, or "
            "set --config.train.remat=True. In decoding, lower --config.decode_batch_size (for "
            "generate, --batch_size). With several devices, shard the weights with "
            "--config.mesh.tensor. A run resumes from its checkpoint after any of these changes."
        )
    return ""


def _list_exception_chain(error: BaseException) -> list[BaseException]:
    chain = []
    while error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__ or error
    return chain

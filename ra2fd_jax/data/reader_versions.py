"""Versions of the readers, so that a stored run can parse its data as it did originally."""

from ra2fd_jax.errors import InputError

READER_VERSION = 3


def is_legacy_reader(reader_version: int) -> bool:
    """Returns whether `reader_version` is 1. Raises InputError for an unknown version.

    Version 1 keeps private notes, unpublished entries and HTML comments, and does not decode
    Arrow JSON columns.
    """
    if reader_version not in range(1, READER_VERSION + 1):
        raise InputError(
            f"data.reader_version must be from 1 to {READER_VERSION}, not {reader_version}."
        )
    return reader_version == 1


def reads_whole_entries(reader_version: int) -> bool:
    """Returns whether `reader_version` is at least 3. Raises InputError for an unknown version.

    Earlier versions ignore further question columns and URLs, and split every long section.
    """
    return not is_legacy_reader(reader_version) and reader_version >= 3

"""The argument of every data set loader."""

import dataclasses
from pathlib import Path

from ra2fd_jax.data.reader_versions import READER_VERSION
from ra2fd_jax.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """What to load. A loader ignores the options that do not apply to its data set.

    Attributes:
        name: The registered name of the data set (`data.name`).
        directory: `data.dir`, else the result of the data set's `download`, else None.
        is_downloaded: Whether `directory` is the result of `download`.
        test_split: One of the data set's registered `test_splits`.
        passages: Whether every turn must have a `passage` and a `grounding`.
        window: Spans per passage, in documents that have no sections.
        wow_directory: The raw Wizard of Wikipedia release, which has FaithDial's candidates.
        choices_for: The splits whose turns need `choices`.
        mask_personal_details: `data.mask_personal_details`. Masking is up to the loader.
        reader_version: `data.reader_version`.
    """

    name: str
    directory: Path | None = None
    is_downloaded: bool = False
    test_split: str = "seen"
    passages: bool = False
    window: int = 8
    wow_directory: Path | None = None
    choices_for: tuple[str, ...] = ()
    mask_personal_details: bool = True
    reader_version: int = READER_VERSION

    def require_directory(self) -> Path:
        """Returns `directory`, or raises InputError if it is None."""
        if self.directory is None:
            raise InputError(f'The data set "{self.name}" requires a directory: set data.dir.')
        return self.directory

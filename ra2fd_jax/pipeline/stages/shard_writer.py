"""Saves a task's output rows in shards, so that an interrupted task resumes after the last one."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.runtime.distributed import run_on_primary_host
from ra2fd_jax.storage.files import write_json_lines
from ra2fd_jax.storage.json_files import read_json_lines

_ROWS_PER_SHARD = 512


class ShardWriter:
    """Writes `task_directory/parts/N.jsonl`, where N is the index of the shard's first row.

    Attributes:
        rows: All rows so far, including those of earlier attempts.
    """

    def __init__(self, task_directory: Path) -> None:
        self._directory = task_directory / "parts"
        self.rows: list[Any] = []
        while (path := self._get_next_path()).exists() and (shard := read_json_lines(path)):
            self.rows += [row for _, row in shard]

    def write_shard(self, rows: Iterable[Any]) -> None:
        """Appends `rows` as one shard."""
        rows = list(rows)
        run_on_primary_host(lambda: write_json_lines(self._get_next_path(), rows))
        self.rows += rows

    def map_items[T](
        self, items: Sequence[T], make_rows: Callable[[Sequence[T]], list[Any]]
    ) -> list[Any]:
        """Returns one row per item, calling `make_rows` on the items that have none yet."""
        while chunk := items[len(self.rows) : len(self.rows) + _ROWS_PER_SHARD]:
            self.write_shard(make_rows(chunk))
        return self.rows

    def remove_shards(self) -> None:
        """Deletes the shard files, and keeps any other file in their directory."""

        def remove_files() -> None:
            for path in self._directory.glob("*.jsonl"):
                if path.stem.isdecimal():
                    path.unlink()
            with contextlib.suppress(OSError):  # It is absent, or it has a user's file.
                self._directory.rmdir()

        run_on_primary_host(remove_files)

    def _get_next_path(self) -> Path:
        return self._directory / f"{len(self.rows)}.jsonl"

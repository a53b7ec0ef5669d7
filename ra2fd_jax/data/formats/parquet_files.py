"""Reads the rows of a Parquet file."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ra2fd_jax.data.formats.arrow_json import convert_to_rows
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.text_files import read_bytes

PARQUET_SUFFIXES = (".parquet", ".pq")
_ROWS_PER_BATCH = 4096


def read_parquet(path: Path, decode_json: bool = True) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each row with a source location such as "faq.parquet, row 7".

    `decode_json` decodes the values of Arrow JSON columns. Raises InputError for an invalid file.
    """
    import pyarrow
    import pyarrow.parquet

    content = pyarrow.BufferReader(read_bytes(path))
    try:
        batches = pyarrow.parquet.ParquetFile(content).iter_batches(_ROWS_PER_BATCH)
        row_lists = (_convert_batch(batch, decode_json) for batch in batches)
        for row_number, row in enumerate(itertools.chain.from_iterable(row_lists), 1):
            yield f"{path}, row {row_number}", row
    except (OSError, ValueError, OverflowError, pyarrow.ArrowException) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def _convert_batch(batch: Any, decode_json: bool) -> list[dict[str, Any]]:
    for index, column in enumerate(batch.columns):
        if str(column.type) == "float":  # A direct cast would turn 1.1 into 1.100000023841858.
            name = batch.schema.names[index]
            batch = batch.set_column(index, name, column.cast("string").cast("float64"))
    return convert_to_rows(batch) if decode_json else batch.to_pylist()

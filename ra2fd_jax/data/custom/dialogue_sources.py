"""Loads raw dialogue rows from a file, or through the Hugging Face `datasets` library."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ra2fd_jax.data.formats.arrow_json import convert_to_rows
from ra2fd_jax.data.formats.keyed_rows import FieldMapper, LocatedRows, extract_json_rows
from ra2fd_jax.data.formats.parquet_files import PARQUET_SUFFIXES, read_parquet
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.json_files import enumerate_with_locations, read_json_or_lines

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_FILE_SUFFIXES = (*_JSON_SUFFIXES, ".txt", ".gz", ".zip", *PARQUET_SUFFIXES, *_TABLE_SUFFIXES)
_SAVE_TO_DISK_FILES = ("dataset_dict.json", "state.json")


def read_dialogue_rows(source: str, mapper: FieldMapper, decode_json: bool = True) -> LocatedRows:
    """Returns (source location, row) pairs. Raises InputError if `source` cannot be loaded.

    Args:
        source: A file, or a data set's directory or Hub name with an optional ":config" suffix.
        mapper: Identifies the rows in a JSON file that nests them in an object.
        decode_json: Whether to decode the values of Arrow JSON columns.
    """
    path = Path(source).expanduser()
    name, _, config_name = (source, "", "") if path.exists() else source.partition(":")
    if (directory := Path(name).expanduser()).is_dir():
        return _read_dataset_rows(str(directory), config_name, mapper, decode_json)
    suffix = path.suffix.lower()
    if not path.exists() and suffix not in _FILE_SUFFIXES and _HUB_NAME.fullmatch(name):
        return _read_dataset_rows(name, config_name, mapper, decode_json)
    if suffix in _TABLE_SUFFIXES:
        raise InputError(f"{path}: dialogues must be JSON Lines, JSON or Parquet, not a table.")
    if suffix in PARQUET_SUFFIXES:
        return read_parquet(path, decode_json)
    return _read_json_rows(path, mapper)


def _read_json_rows(path: Path, mapper: FieldMapper) -> LocatedRows:
    return extract_json_rows(read_json_or_lines(path), path, mapper, ("messages", "history"))


def _read_dataset_rows(
    name: str, config_name: str, mapper: FieldMapper, decode_json: bool
) -> Iterator[tuple[str, Any]]:
    import datasets

    # Otherwise the library contacts a server even to read a local directory.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    is_directory = Path(name).is_dir()
    try:
        if any((Path(name) / file_name).exists() for file_name in _SAVE_TO_DISK_FILES):
            json_paths, dataset = [], datasets.load_from_disk(name)
        else:
            json_paths = _list_json_files(name, config_name) if is_directory else []
            dataset = {} if json_paths else _load_dataset(name, config_name)
    except Exception as error:  # Its builders and HTTP clients have no narrower base class.
        description = "a directory that" if is_directory else "not a file, and is a name that"
        raise InputError(
            f"data.dialogues: {name} is {description} the datasets library cannot load: "
            f"{error.__cause__ or error}"
        ) from error
    for path in json_paths:
        yield from _read_json_rows(path, mapper)
    splits = dataset if isinstance(dataset, dict) else {"train": dataset}
    for split_name, split in splits.items():
        # `to_list` would decode a Json feature's 007 as 7.
        rows = convert_to_rows(split.with_format("arrow")[:]) if decode_json else split.to_list()
        yield from enumerate_with_locations(rows, "row", f"{name}, split {split_name}")


def _list_json_files(directory: str, config_name: str) -> list[Path]:
    """Returns the data files if all are JSON, else [].

    These are parsed directly, because the library's type inference can turn "007" into 7.
    """
    import datasets

    splits = datasets.load_dataset_builder(directory, config_name or None).config.data_files
    paths = [Path(file_name) for split in splits.values() for file_name in split]
    return paths if all(path.suffix.lower() in _JSON_SUFFIXES for path in paths) else []


def _load_dataset(name: str, config_name: str) -> Any:
    import datasets

    dataset = datasets.load_dataset(name, config_name or None)  # This runs no loading script.
    first_split = next(iter(dataset.values()))
    if first_split.info.builder_name != "csv":
        return dataset
    # Reloads with every column as a string, which disables type inference.
    features = datasets.Features(dict.fromkeys(first_split.column_names, datasets.Value("string")))
    return datasets.load_dataset(
        name, config_name or None, features=features, keep_default_na=False
    )

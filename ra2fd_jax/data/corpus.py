"""The registry of data sets, and `load_corpus`, which loads one by name."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from ra2fd_jax.data.corpus_validation import validate_corpus
from ra2fd_jax.data.custom.masking import mask_corpus
from ra2fd_jax.data.datasets import downloads, dstc9, faithdial, jsonl, multidoc2dial, wow
from ra2fd_jax.data.datasets.options import DatasetOptions
from ra2fd_jax.data.reader_versions import READER_VERSION
from ra2fd_jax.data.records import Corpus
from ra2fd_jax.data.skipped_records import SPLITS
from ra2fd_jax.data.subsampling import limit_corpus
from ra2fd_jax.errors import InputError

DEMO_DIRECTORY = Path(__file__).parent / "demo"
IN_MEMORY_DATASET = "in_memory"  # The `data.name` that is recorded for a `Corpus` argument.


@dataclasses.dataclass(frozen=True)
class DatasetSpec:
    """An entry of `DATASETS`. `register_dataset` describes the fields."""

    loader: Callable[[DatasetOptions], Corpus]
    test_splits: tuple[str, ...] = ("seen",)
    download: Callable[[str], Path] | None = None
    has_passages: bool = False


def register_dataset(
    name: str,
    loader: Callable[[DatasetOptions], Corpus],
    *,
    test_splits: Sequence[str] = ("seen",),
    download: Callable[[str], Path] | None = None,
    has_passages: bool = False,
) -> None:
    """Makes `name` a valid `data.name`.

    Registering a name again replaces its entry, because a config file can be executed repeatedly.

    Args:
        name: Any name but that of a built-in data set.
        loader: Returns the corpus. `load_corpus` validates it, and applies `data.limit`.
        test_splits: The valid values of `data.test_split`, whose default is "seen".
        download: Maps the test split to the directory to read if `data.dir` is empty.
        has_passages: Whether `loader` supports `options.passages`, as `sar.target` requires.

    Raises:
        InputError: If `name` is reserved, or an argument has the wrong type.
    """
    if not isinstance(name, str) or not name:
        raise InputError(f"register_dataset: name must be a non-empty string, not {name!r}.")
    if name in _RESERVED_NAMES:
        raise InputError(f'register_dataset: "{name}" is the name of a built-in data set.')
    if not callable(loader):
        raise InputError(f"register_dataset: loader must be callable, not {type(loader).__name__}.")
    if isinstance(test_splits, str) or not test_splits:
        raise InputError(
            f"register_dataset: test_splits must be a non-empty list of names, not {test_splits!r}."
        )
    DATASETS[name] = DatasetSpec(loader, tuple(test_splits), download, has_passages)


def get_dataset(name: str) -> DatasetSpec:
    """Returns the registry entry for `name`, or raises InputError if there is none."""
    if name not in DATASETS:
        raise InputError(
            f'data.name: there is no data set "{name}". Choose from: {", ".join(DATASETS)}.'
        )
    return DATASETS[name]


def load_corpus(
    name: str,
    folder: str = "",
    test_split: str = "seen",
    limit: int = 0,
    *,
    passages: bool = False,
    window: int = 8,
    wow_folder: str = "",
    choices_for: tuple[str, ...] = (),
    mask_personal_details: bool = True,
    reader_version: int = READER_VERSION,
) -> Corpus:
    """Loads and validates the data set `name` from `folder`, or else from its official release.

    `limit` is the maximum number of turns per split, or 0 for no limit. `wow_folder` and the other
    arguments are passed to the loader as `DatasetOptions`.

    Raises:
        InputError: If an argument or the data is invalid, or the download fails.
    """
    if limit < 0:
        raise InputError(f"data.limit must be positive, or 0 for no limit, not {limit}.")
    if unknown_splits := set(choices_for).difference(SPLITS):
        raise ValueError(f"choices_for must be a subset of {SPLITS}, not {sorted(unknown_splits)}.")
    dataset = get_dataset(name)
    if passages and not dataset.has_passages:
        raise _make_no_passages_error(name)
    directory = _find_directory(name, folder, test_split)
    options = DatasetOptions(
        name=name,
        directory=directory,
        is_downloaded=directory is not None and not folder,
        test_split=test_split,
        passages=passages,
        window=window,
        wow_directory=Path(wow_folder).expanduser() if wow_folder else None,
        choices_for=choices_for,
        mask_personal_details=mask_personal_details,
        reader_version=reader_version,
    )
    source_name = str(directory or f'The data set "{name}"')
    corpus = validate_corpus(dataset.loader(options), source_name, require_passages=passages)
    return limit_corpus(corpus, limit) if limit else corpus


def resolve_data_directory(name: str, directory: str = "", test_split: str = "seen") -> Path:
    """Returns the directory that `load_corpus` reads, downloading the data set if necessary."""
    path = _find_directory(name, directory, test_split)
    return DatasetOptions(name=name, directory=path).require_directory()


def _find_directory(name: str, directory: str, test_split: str) -> Path | None:
    dataset = get_dataset(name)
    if test_split not in dataset.test_splits:
        raise InputError(
            f'data.test_split: {name} has no test split "{test_split}". '
            f"Choose from: {', '.join(dataset.test_splits)}."
        )
    if not directory:
        return Path(dataset.download(test_split)) if dataset.download else None
    path = Path(directory).expanduser()
    if not path.is_dir():
        raise InputError(f"data.dir: {path} is not a directory.")
    return path


def _make_no_passages_error(description: str) -> InputError:
    names = ", ".join(name for name, dataset in DATASETS.items() if dataset.has_passages)
    return InputError(
        f"{description} has no passages, which sar.target requires. Data sets that can have "
        f"passages: {names}. To train without passages, set sar.target=off."
    )


def _load_unmasked_jsonl(options: DatasetOptions) -> Corpus:
    return jsonl.read_jsonl_directory(
        options.require_directory(),
        passages=options.passages,
        reader_version=options.reader_version,
    )


def _load_jsonl(options: DatasetOptions) -> Corpus:
    corpus = _load_unmasked_jsonl(options)
    return mask_corpus(corpus) if options.mask_personal_details else corpus


def _load_dstc9(options: DatasetOptions) -> Corpus:
    return dstc9.read_dstc9(options.require_directory())


def _load_wow(options: DatasetOptions) -> Corpus:
    directory = options.require_directory()
    if options.passages and wow.has_logs_labels_layout(directory):
        raise _make_no_passages_error(f"{directory} is not in ParlAI's layout, so it")
    return wow.read_wow(
        directory, options.test_split, passages=options.passages, choices_for=options.choices_for
    )


def _load_faithdial(options: DatasetOptions) -> Corpus:
    wow_directory = options.wow_directory
    if wow_directory is None and options.choices_for and options.is_downloaded:
        wow_directory = downloads.download_wow(config_key="data.wow_dir")
    return faithdial.read_faithdial(
        options.require_directory(), options.test_split, wow_directory, options.choices_for
    )


def _load_multidoc2dial(options: DatasetOptions) -> Corpus:
    return multidoc2dial.read_multidoc2dial(
        options.require_directory(), passages=options.passages, window=options.window
    )


DATASETS: dict[str, DatasetSpec] = {
    "demo": DatasetSpec(_load_unmasked_jsonl, download=lambda _: DEMO_DIRECTORY),
    "jsonl": DatasetSpec(_load_jsonl, has_passages=True),
    "dstc9": DatasetSpec(_load_dstc9, download=lambda _: downloads.download_dstc9()),
    "wow": DatasetSpec(
        _load_wow, tuple(wow.TEST_FILES), lambda _: downloads.download_wow(), has_passages=True
    ),
    "faithdial": DatasetSpec(
        _load_faithdial, tuple(faithdial.TEST_FILE_STEMS), downloads.download_faithdial
    ),
    "multidoc2dial": DatasetSpec(
        _load_multidoc2dial,
        download=lambda _: downloads.download_multidoc2dial(),
        has_passages=True,
    ),
}
# own_data is not in the registry, because loading it runs a retriever to link replies to entries.
_RESERVED_NAMES = frozenset([*DATASETS, "own_data", IN_MEMORY_DATASET])

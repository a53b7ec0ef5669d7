"""Downloads each official release once. Every function returns the cached directory."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from ra2fd_jax.data.datasets import dstc9, faithdial, multidoc2dial
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_atomically
from ra2fd_jax.storage.locks import hold_lock

DSTC9_URL = (
    "https://raw.githubusercontent.com/alexa/alexa-with-dstc9-track1-dataset/"
    "7ebb4c767b64826c1ac0f8bae409c0fab9cc0ae4"
)
WOW_URL = "http://parl.ai/downloads/wizard_of_wikipedia/wizard_of_wikipedia.tgz"
WOW_SHA256 = "2a549627a83fea745efa2076a41d1c0078ad002ab2b54eae6a4e3d3d66ae24b7"
MULTIDOC2DIAL_URL = "https://doc2dial.github.io/multidoc2dial/file/multidoc2dial.zip"
FAITHDIAL_REPOSITORY = "McGill-NLP/FaithDial"
FAITHDIAL_REVISION = "7a414e80725eac766f2602676dc8b39f80b061e4"


def download_dstc9() -> Path:
    """Downloads DSTC9 Track 1 at a pinned commit."""
    import pooch

    def fetch_files(temporary_directory: Path) -> None:
        for relative_path in dstc9.REQUIRED_FILES:
            path = temporary_directory / relative_path
            pooch.retrieve(f"{DSTC9_URL}/{relative_path}", None, fname=path.name, path=path.parent)
        # There are no checksums, so parsing is what keeps a proxy's login page out of the cache.
        dstc9.read_dstc9(temporary_directory)

    return _download_to_cache("dstc9", DSTC9_URL, fetch_files)


def download_wow(config_key: str = "data.dir") -> Path:
    """Downloads Wizard of Wikipedia. An error suggests setting `config_key` to a local copy."""
    import pooch

    def fetch_files(temporary_directory: Path) -> None:
        # The archive is stored in the scratch directory, so it is deleted after extraction.
        extractor = pooch.Untar(extract_dir=temporary_directory.name)
        pooch.retrieve(WOW_URL, WOW_SHA256, path=temporary_directory.parent, processor=extractor)

    return _download_to_cache("wow", WOW_URL, fetch_files, config_key)


def download_multidoc2dial() -> Path:
    """Downloads and extracts the MultiDoc2Dial archive."""
    import pooch

    def fetch_files(temporary_directory: Path) -> None:
        extractor = pooch.Unzip(extract_dir=temporary_directory.name)
        pooch.retrieve(
            MULTIDOC2DIAL_URL, None, path=temporary_directory.parent, processor=extractor
        )
        multidoc2dial.read_multidoc2dial(temporary_directory)  # There is no checksum.

    return _download_to_cache("multidoc2dial", MULTIDOC2DIAL_URL, fetch_files)


def download_faithdial(test_split: str) -> Path:
    """Downloads FaithDial's training, validation and `test_split` files at a pinned revision."""
    import huggingface_hub

    with _wrap_download_errors("faithdial", FAITHDIAL_REPOSITORY):
        paths = [
            huggingface_hub.hf_hub_download(
                FAITHDIAL_REPOSITORY,
                f"data/{file_name}",
                repo_type="dataset",
                revision=FAITHDIAL_REVISION,
            )
            for file_name in faithdial.get_json_file_names(test_split)
        ]
    return Path(paths[0]).parent


def _download_to_cache(
    name: str, url: str, fetch_files: Callable[[Path], None], config_key: str = "data.dir"
) -> Path:
    """The directory appears only after `fetch_files` returns, so no partial download is reused."""
    import pooch

    directory = Path(pooch.os_cache("ra2fd-jax")) / name
    directory.parent.mkdir(parents=True, exist_ok=True)
    # Several hosts may use the same cache.
    with hold_lock(directory.with_name(f".{name}.lock"), blocking=True):
        if not directory.is_dir():
            with (
                _wrap_download_errors(name, url, config_key),
                write_atomically(directory) as temporary_directory,
            ):
                fetch_files(temporary_directory)
    return directory


@contextlib.contextmanager
def _wrap_download_errors(name: str, source: str, config_key: str = "data.dir") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # HTTP, checksum and archive errors have no narrower common base.
        raise InputError(
            f"Could not download {name} from {source}. "
            f"To use a local copy, set {config_key} to its directory. Cause: {error}"
        ) from error

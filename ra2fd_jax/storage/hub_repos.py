"""Resolves a model name, a local directory or `owner/name[@revision]` on the Hub, to its files."""

import contextlib
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import disable_progress_bars

from ra2fd_jax.errors import InputError

_log = logging.getLogger(__name__)
_COMMIT_HASH = re.compile("[0-9a-f]{40}")
_NAME_WITH_REVISION = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)@(.+)")


def split_revision(name: str) -> tuple[str, str | None]:
    """Splits `owner/name@revision`. The revision is None without a suffix, and for a directory."""
    match = None if Path(name).is_dir() else _NAME_WITH_REVISION.fullmatch(name)
    return (match[1], match[2]) if match else (name, None)


def pin_revision(name: str) -> str:
    """Returns `owner/name@<commit hash>` for a Hub name, and a directory unchanged.

    Offline, the commit is the cached one. Online, the commit's file listing is cached too, so
    that `find_file` can later tell an absent file from one that was not downloaded.
    """
    if Path(name).is_dir():
        return name
    repo_id, revision = split_revision(name)
    if _COMMIT_HASH.fullmatch(revision or "") and _is_config_cached(repo_id, revision):
        return name
    with disable_progress_bars():
        snapshot = _download_snapshot(name, ["config.json", "adapter_config.json"], "its config")
    return f"{repo_id}@{snapshot.name}"


def find_file(model: str, filename: str, optional: bool = False) -> Path | None:
    """Returns the file's local path, downloading it if necessary, or None if `model` lacks it.

    If neither the Hub nor the cache tells whether the file exists, an `optional` file is taken to
    be absent, with a warning. A file that is known to exist is never skipped.
    """
    if Path(model).is_dir():
        path = Path(model) / filename
        return path if path.is_file() else None
    repo_id, revision = split_revision(model)
    try:
        is_immutable = _COMMIT_HASH.fullmatch(revision or "")
        if is_immutable and _read_cached_existence(repo_id, revision, filename) is False:
            return None
        return Path(huggingface_hub.hf_hub_download(repo_id, filename, revision=revision))
    except hub_errors.RemoteEntryNotFoundError:
        return None
    except (hub_errors.HFValidationError, hub_errors.RevisionNotFoundError) as error:
        raise _convert_error(model, filename, error) from error
    except (hub_errors.LocalEntryNotFoundError, hub_errors.HfHubHTTPError) as error:
        exists = _read_cached_existence(repo_id, revision, filename)
        if exists is False or (exists is None and _is_mirror_404(error)):
            return None
        if exists or not optional:
            raise _convert_error(model, filename, error) from error
    _log.warning(
        "%s: %s is not cached, and the Hugging Face Hub does not tell whether it exists. "
        "Assuming that it does not.",
        model,
        filename,
    )
    return None


def find_first_file(model: str, filenames: Sequence[str]) -> Path | None:
    """Returns the first of these alternatives that is available, or None if all are absent."""
    errors = []
    for filename in filenames:
        try:
            if path := find_file(model, filename):
                return path
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return None


def find_directory(model: str, name: str) -> Path:
    """Returns the local path of the subdirectory `name`, which need not exist, after a download."""
    root = Path(model) if Path(model).is_dir() else _download_snapshot(model, [f"{name}/*"], name)
    return root / name


def _download_snapshot(model: str, patterns: list[str], resource: str) -> Path:
    repo_id, revision = split_revision(model)
    try:
        snapshot = huggingface_hub.snapshot_download(
            repo_id,
            revision=revision,
            allow_patterns=patterns,
            # huggingface_hub 1.x requests the listing of a commit hash even in offline mode.
            local_files_only=huggingface_hub.is_offline_mode(),
        )
    except (
        hub_errors.LocalEntryNotFoundError,
        hub_errors.HFValidationError,
        hub_errors.HfHubHTTPError,
    ) as error:
        raise _convert_error(model, resource, error) from error
    return Path(snapshot)


def _is_config_cached(repo_id: str, revision: str | None) -> bool:
    with contextlib.suppress(hub_errors.HFValidationError):  # The download reports it.
        path = huggingface_hub.try_to_load_from_cache(repo_id, "config.json", revision=revision)
        return isinstance(path, str)
    return False


def _read_cached_existence(repo_id: str, revision: str | None, filename: str) -> bool | None:
    """Returns whether the repository has `filename`, or None if the cache has no record of it."""
    try:
        listing = huggingface_hub.get_cached_repo_tree(repo_id, revision=revision)
    except hub_errors.CachedRepoTreeNotFoundError:
        cached = huggingface_hub.try_to_load_from_cache(repo_id, filename, revision=revision)
        return None if cached is None else isinstance(cached, str)
    return any(file.path == filename for file in listing)


def _is_mirror_404(error: Exception) -> bool:
    """huggingface_hub reports a 404 without the Hub's error code header as a connection error."""
    cause = error.__cause__
    return (
        isinstance(error, hub_errors.LocalEntryNotFoundError)
        and isinstance(cause, hub_errors.HfHubHTTPError)
        and cause.response.status_code == 404
    )


def _convert_error(model: str, resource: str, error: Exception) -> InputError:
    repo_id, revision = split_revision(model)
    if isinstance(error, hub_errors.HFValidationError):
        return InputError(f"{model} is not a directory, nor the name of a Hugging Face model.")
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return InputError(f"{repo_id} has no branch, tag or commit {revision or 'main'!r}.")
    response_error = error if isinstance(error, hub_errors.HfHubHTTPError) else error.__cause__
    if isinstance(response_error, hub_errors.HfHubHTTPError):
        return InputError(
            f"{model} is not a directory, {resource} is not cached, and the Hugging Face Hub "
            f"responds with HTTP {response_error.response.status_code}. Check the name; for a "
            "gated or private model, get access and run `hf auth login`."
        )
    return InputError(
        f"{model}: {resource} is not cached, and the Hugging Face Hub cannot be reached. "
        "Connect, or pass the model as a directory."
    )

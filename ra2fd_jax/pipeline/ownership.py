"""Distinguishes the files that ra2fd-jax wrote from those that a user added or modified.

`check_removable` precedes every deletion or replacement of a result.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.reporting import model_card
from ra2fd_jax.preprocessing.prompt_file import PROMPT_FILE
from ra2fd_jax.storage.files import (
    compute_file_digest,
    is_scratch_directory,
    write_atomically,
    write_json,
)
from ra2fd_jax.storage.json_files import get_field, read_versioned_json

MANIFEST_FILE = ".ra2fd_files.json"
_MANIFEST_FORMAT = 1
_MAX_LISTED_FILES = 5
Digests = Mapping[str, str]  # By path, relative to an output.

# The files that stages write outside `replace_directory`. Results are relative to the run
# directory, and state is relative to a stage's directory.
_STAGE_RESULTS = re.compile(
    r"(label/labels|questions/questions|compose/lessons)\.jsonl|student/quizzes/\d+\.json"
)
_STAGE_STATE = re.compile(
    r"checkpoints/\d+(\.orbax-checkpoint-tmp[^/]*)?/"
    r"(_CHECKPOINT_METADATA|commit_success\.txt|(params|optimiser|progress)[^/]*/.+)"
    r"|tensorboard/events\.out\.tfevents\.[^/]+|parts/\d+\.jsonl"
)
# Format 1 has no manifest, so its model and retriever directories are recognized by file name.
_FORMAT_1_FILES = re.compile(
    r"(model/|fallback/teacher/|(fallback/retriever/)?((bi|cross)_encoder/)?)"
    r"((1_Pooling/|generation_|adapter_|tokenizer_)?config\.json|ra2fd(_base)?\.json"
    r"|tokenizer\.json|(additional_chat_templates/[^/]+|chat_template)\.jinja"
    r"|(adapter_)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?"
    r"|retriever\.json|knowledge\.jsonl"
    r"|(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+))"
)
_FORMAT_1_MARKERS = {PROMPT_FILE, "retriever.json"}  # An output without either is a stage's.
_FORMAT_1_WRITE_SECONDS = 60  # A directory's settings files were all written within this time.


@contextlib.contextmanager
def replace_directory(path: Path) -> Iterator[Path]:
    """Like `write_atomically`, but adds a manifest, and calls `check_removable` on `path`."""
    with write_atomically(path) as temporary_path:
        yield temporary_path
        digests = {
            name: compute_file_digest(temporary_path / name)
            for name in _list_files(temporary_path)
            if name != model_card.CARD_FILE  # Each report rewrites it, with a checksum line.
        }
        write_json(temporary_path / MANIFEST_FILE, {"format": _MANIFEST_FORMAT, "files": digests})
        check_removable([(path, {})])


def hash_results(output: Path) -> dict[str, str]:
    """Returns the digests of a finished task's result files that no manifest covers."""
    if output.is_file():
        return {".": compute_file_digest(output)}
    names = (name for name in _list_files(output) if _is_stage_result(output, name))
    return {name: compute_file_digest(output / name) for name in names}


def check_removable(outputs: Sequence[tuple[Path, Digests | None]]) -> None:
    """Raises InputError if deleting an output would lose a file that the user added or modified.

    Each output is paired with the `hash_results` that were recorded for it, or with None if the
    run has no record of writing it.
    """
    changes = [change for output in outputs for change in _find_user_changes(*output)]
    if not changes:
        return
    lines = changes[:_MAX_LISTED_FILES]
    if len(changes) > len(lines):
        lines.append(f"and {len(changes) - len(lines):,} more")
    raise InputError(
        "An earlier result contains files that you added or modified, which would be lost:\n  "
        + "\n  ".join(lines)
        + "\n--overwrite deletes only what ra2fd-jax wrote and you have not modified. Move these "
        "files elsewhere or delete them, or choose another --workdir or --output."
    )


def is_newer_than_directory(path: Path) -> bool:
    """Whether a file was modified in place well after it was renamed into its directory."""
    return path.exists() and _is_modified_after(path, [path.parent])


def _find_user_changes(output: Path, digests: Digests | None) -> list[str]:
    if output.is_symlink():
        return [f"{output} (a symbolic link)"]
    if digests is None:
        paths = [output] if output.is_file() else map(output.joinpath, _list_files(output))
        return [f"{path} (added)" for path in paths]
    if output.is_file():
        return [f"{output} (modified)"] if _has_other_digest(output, digests.get(".")) else []
    names = [*_list_files(output)]
    manifests = {
        prefix: _read_manifest(output / prefix / MANIFEST_FILE)
        for prefix in ("", "model/")
        if prefix + MANIFEST_FILE in names
    }
    format_1_prefix = "model/" if _FORMAT_1_MARKERS.isdisjoint(names) else ""
    changes = []
    for name in names:
        path = output / name
        prefix = next(filter(name.startswith, manifests), None)
        if path.is_symlink() or path.is_dir():
            is_generated = is_modified = False
        elif name == model_card.CARD_FILE:
            is_generated, is_modified = True, model_card.is_model_card_edited(output)
        elif prefix is not None:
            digest = manifests[prefix].get(name.removeprefix(prefix))
            is_generated = bool(digest) or name == prefix + MANIFEST_FILE
            is_modified = _has_other_digest(path, digest)
        elif name.startswith(format_1_prefix) and _FORMAT_1_FILES.fullmatch(name):
            is_generated, is_modified = True, _is_newer_than_siblings(path)
        else:
            is_generated = _is_stage_result(output, name) or bool(_STAGE_STATE.fullmatch(name))
            is_modified = _has_other_digest(path, digests.get(name))
        if is_modified or not is_generated:
            changes.append(f"{path} ({'modified' if is_generated else 'added'})")
    return changes


def _is_stage_result(stage_directory: Path, name: str) -> bool:
    return bool(_STAGE_RESULTS.fullmatch(f"{stage_directory.name}/{name}"))


def _list_files(directory: Path) -> Iterator[str]:
    """Yields relative POSIX paths. A symbolic link or a hidden directory is one entry."""
    for parent, directory_names, file_names in directory.walk():
        hidden_names = [name for name in directory_names if name.startswith(".")]
        directory_names[:] = sorted(set(directory_names) - set(hidden_names))
        for name in sorted(hidden_names + file_names):
            if not is_scratch_directory(parent / name):
                yield (parent / name).relative_to(directory).as_posix()


def _read_manifest(path: Path) -> Digests:
    return get_field(read_versioned_json(path, _MANIFEST_FORMAT), "files", dict, str(path))


def _has_other_digest(path: Path, expected_digest: str | None) -> bool:
    return expected_digest is not None and compute_file_digest(path) != expected_digest


def _is_newer_than_siblings(path: Path) -> bool:
    """Whether a format-1 settings file was modified after the files that were written with it."""

    def is_settings_file(file: Path) -> bool:
        return file.suffix in (".json", ".jsonl", ".jinja") and ".safetensors" not in file.suffixes

    siblings = filter(is_settings_file, path.parent.iterdir())
    return is_settings_file(path) and _is_modified_after(path, siblings)


def _is_modified_after(path: Path, reference_paths: Iterable[Path]) -> bool:
    """Whether `path` was modified too long after the oldest reference to be of the same write."""
    oldest_time = min(reference.stat().st_mtime for reference in reference_paths)
    return path.stat().st_mtime > oldest_time + _FORMAT_1_WRITE_SECONDS

"""Loads a checkpoint's tokenizer with transformers."""

from pathlib import Path
from typing import Any

import transformers

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage import hub_repos
from ra2fd_jax.storage.json_files import check_type, read_json

_SETTINGS_FILES = (
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    "chat_template.jinja",
)
# Alternatives, in order of preference.
_VOCABULARY_FILES = (
    *("tokenizer.json", "vocab.json", "vocab.txt"),
    *("spiece.model", "tokenizer.model", "sentencepiece.bpe.model"),
)


def load_tokenizer(name: str) -> Any:
    """Loads from `name`, a directory or a Hub name. Raises InputError for an unreadable file.

    The files are downloaded here, because transformers skips those that it cannot reach, such as
    the chat template, and fails on a cached model if the Hub responds with 401.
    """
    name = hub_repos.pin_revision(name)
    paths = [hub_repos.find_file(name, filename, optional=True) for filename in _SETTINGS_FILES]
    paths.append(vocabulary_path := hub_repos.find_first_file(name, _VOCABULARY_FILES))
    if vocabulary_path and vocabulary_path.name == "vocab.json":
        paths.append(hub_repos.find_file(name, "merges.txt"))
    existing_paths = [path for path in paths if path]
    for path in existing_paths:
        if not path.stat().st_size:
            raise InputError(f"{path} is empty. Copy or download it again.")
    if vocabulary_path and vocabulary_path.suffix == ".model":
        _check_sentencepiece_model(vocabulary_path)
    repo_id, revision = hub_repos.split_revision(name)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            repo_id,
            revision=revision,
            local_files_only=True,
            trust_remote_code=False,
            split_special_tokens=True,
            clean_up_tokenization_spaces=False,  # It would decode "a .csv file" as "a.csv file".
        )
    except Exception as error:  # The tokenizers package raises the base class.
        for path in existing_paths:
            if path.suffix == ".json":  # A syntax error of transformers' does not name the file.
                check_type(read_json(path), dict, str(path))
        filenames = ", ".join(path.name for path in existing_paths) or "no tokenizer files"
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{name}: the tokenizer cannot be read ({filenames}): {cause}") from error
    if not tokenizer.is_fast:
        raise InputError(
            f"{name}: {type(tokenizer).__name__} is not supported, because it has no "
            "tokenizer.json form. Use a model with a subword tokenizer, such as T5 or BART."
        )
    return tokenizer


def _check_sentencepiece_model(path: Path) -> None:
    """If transformers cannot parse the file, it reports a missing tiktoken package instead."""
    try:
        import google.protobuf  # noqa: F401
        import sentencepiece
    except ImportError as error:
        raise InputError(
            f"{path} is the only vocabulary file, and converting it needs two packages: "
            "pip install sentencepiece protobuf. Or add the model's tokenizer.json."
        ) from error
    try:
        sentencepiece.SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not a SentencePiece model.") from error

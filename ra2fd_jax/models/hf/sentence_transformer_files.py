"""The files in which sentence-transformers stores a bi-encoder's pooling and prompts."""

from pathlib import Path
from typing import NamedTuple

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.hub_repos import find_file
from ra2fd_jax.storage.json_files import check_type, read_json

_POOLING_FILE = "1_Pooling/config.json"
_PROMPTS_FILE = "config_sentence_transformers.json"
_POOLS_FIRST_BY_MODE = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
_DOCUMENT_PROMPT_NAMES = ("document", "passage", "corpus")
_MODULE_PATHS = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}


class PoolingConfig(NamedTuple):
    """How a text's hidden states are reduced to one vector."""

    pools_first: bool = False  # The first (CLS) token's state, instead of the mean of all.
    include_prompt: bool = True


class EmbeddingPrompts(NamedTuple):
    """The prefixes of a bi-encoder's inputs."""

    query: str = ""
    document: str = ""

    def repeat(self, query_count: int, document_count: int) -> list[str]:
        """Returns the prompt of each text in a batch of queries followed by documents."""
        return [self.query] * query_count + [self.document] * document_count


def read_pooling_config(name: str) -> PoolingConfig:
    """Returns the pooling of the model `name`, by default the mean.

    Raises InputError for any mode but the mean and the first token, and for a dense module.
    """
    if not (path := find_file(name, _POOLING_FILE, optional=True)):
        return PoolingConfig()
    content = check_type(read_json(path), dict, str(path))
    if mode_name := content.get("pooling_mode"):
        prefix = f"pooling_mode_{mode_name}_"
        modes = [mode for mode in _POOLS_FIRST_BY_MODE if mode.startswith(prefix)]
    else:
        modes = [key for key, value in content.items() if key.startswith("pooling_mode_") and value]
    if len(modes) != 1 or modes[0] not in _POOLS_FIRST_BY_MODE:
        raise InputError(
            f"{path}: the pooling mode is {mode_name or modes!r}, but only mean pooling and "
            "first-token pooling are supported."
        )
    if find_file(name, "2_Dense/config.json", optional=True):
        raise InputError(f"{name} has a dense layer after its pooling, which is not supported.")
    return PoolingConfig(_POOLS_FIRST_BY_MODE[modes[0]], bool(content.get("include_prompt", True)))


def read_prompts(name: str) -> EmbeddingPrompts:
    """Returns the query and document prompts, or the default prompt for both if neither is set."""
    if not (path := find_file(name, _PROMPTS_FILE, optional=True)):
        return EmbeddingPrompts()
    content = check_type(read_json(path), dict, str(path))
    stored_prompts = check_type(content.get("prompts") or {}, dict, f'{path}: "prompts"')
    prompts = {
        key: check_type(prompt or "", str, f'{path}: the prompt "{key}"')
        for key, prompt in stored_prompts.items()
    }
    query = prompts.get("query", "")
    document = next(filter(None, map(prompts.get, _DOCUMENT_PROMPT_NAMES)), "")
    if query or document or not (default_name := content.get("default_prompt_name")):
        return EmbeddingPrompts(query, document)
    if default_name not in list(prompts):  # A list, because `default_name` may be unhashable.
        raise InputError(f'{path}: default_prompt_name={default_name!r} is not in "prompts".')
    return EmbeddingPrompts(prompts[default_name], prompts[default_name])


def write_module_configs(
    output_directory: Path,
    pooling: PoolingConfig,
    prompts: EmbeddingPrompts,
    hidden_size: int,
    max_length: int,
) -> None:
    """Writes the files with which sentence-transformers computes the same normalized embeddings."""
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": path,
            "type": f"sentence_transformers.models.{class_name}",
        }
        for index, (class_name, path) in enumerate(_MODULE_PATHS.items())
    ]
    pooling_config = {
        "word_embedding_dimension": hidden_size,
        "include_prompt": pooling.include_prompt,
        **{mode: value == pooling.pools_first for mode, value in _POOLS_FIRST_BY_MODE.items()},
    }
    prompts_config = {"prompts": {"query": prompts.query, "document": prompts.document}}
    write_json(output_directory / "modules.json", modules)
    write_json(output_directory / "sentence_bert_config.json", {"max_seq_length": max_length})
    write_json(output_directory / _POOLING_FILE, pooling_config)
    write_json(output_directory / _PROMPTS_FILE, prompts_config)

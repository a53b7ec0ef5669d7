"""A Hugging Face checkpoint's config.json and generation_config.json."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.families.family import ConfigParser, ModelFamily
from ra2fd_jax.models.families.registry import MODEL_FAMILIES
from ra2fd_jax.models.hf.weight_mapping import WeightMapping
from ra2fd_jax.models.layers import ACTIVATIONS
from ra2fd_jax.models.lora import LoraConfig
from ra2fd_jax.models.protocol import Model
from ra2fd_jax.models.transformer_config import TransformerConfig
from ra2fd_jax.storage.files import write_json
from ra2fd_jax.storage.hub_repos import find_file
from ra2fd_jax.storage.json_files import check_type, read_json

LM_HEAD_NAME = "lm_head.weight"
MODEL_CONFIG_FILE = "config.json"
GENERATION_CONFIG_FILE = "generation_config.json"
SPECIAL_TOKEN_KEYS = ("decoder_start_token_id", "bos_token_id", "eos_token_id", "pad_token_id")
# Checkpoints that predate generation_config.json keep these in config.json.
_LEGACY_GENERATION_KEYS = (
    *("max_length", "min_length", "num_beams", "num_return_sequences", "early_stopping"),
    *("length_penalty", "no_repeat_ngram_size", "forced_bos_token_id", "forced_eos_token_id"),
    *("do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "bad_words_ids"),
    *("encoder_no_repeat_ngram_size", "encoder_repetition_penalty", "typical_p"),
    *("num_beam_groups", "diversity_penalty", "exponential_decay_length_penalty"),
    *("suppress_tokens", "begin_suppress_tokens", "remove_invalid_values"),
)
_KEYS_OMITTED_FROM_EXPORT = ("_name_or_path", "torch_dtype", "task_specific_params")


class ParameterCounts(NamedTuple):
    """A model's parameter count, and the counts that each source and target token multiplies."""

    total: int
    per_source_token: int
    per_target_token: int


@dataclasses.dataclass(frozen=True)
class CheckpointConfig:
    """Everything about a generative checkpoint except its weights and its tokenizer."""

    name: str  # The directory or Hub name of the weights.
    hf_config: dict[str, Any]
    hf_generation_config: dict[str, Any]
    model_config: TransformerConfig
    original_config: "CheckpointConfig | None" = None  # Set by `with_new_tokens`.
    new_token_ids: tuple[int, ...] = ()
    adapter_name: str = ""  # The directory or Hub name of trained LoRA adapters.

    @property
    def family(self) -> ModelFamily:
        return MODEL_FAMILIES[self.hf_config["model_type"]]

    @property
    def ties_embeddings(self) -> bool:
        return self.hf_config.get("tie_word_embeddings", self.family.ties_embeddings)

    def build_model(self, dtype: str, remat: bool = False, dropout: bool = True) -> Model:
        """Returns the model with matmuls in `dtype`. `dropout=False` leaves only LoRA's dropout."""
        config = self.model_config
        if not dropout:
            config = dataclasses.replace(
                config, dropout=0, attention_dropout=0, activation_dropout=0
            )
        return self.family.build_model(config, dtype, remat)

    def get_weight_mappings(self, include_lm_head: bool = False) -> list[WeightMapping]:
        """Lists the checkpoint's tensors, with the token embeddings first."""
        config = self.model_config
        mappings = self.family.get_weight_mappings(config)
        if not include_lm_head:
            return mappings
        lm_head_shape = config.vocab_size, config.hidden_size
        return [*mappings, WeightMapping(LM_HEAD_NAME, "head/kernel", lm_head_shape)]

    def count_parameters(self) -> ParameterCounts:
        """Counts the parameters, with the embeddings and the LM head as one matrix."""
        sizes = [(path, math.prod(shape)) for _, path, shape in self.get_weight_mappings()]
        total = sum(size for _, size in sizes)
        encoder_size = sum(size for path, size in sizes if path.startswith("encoder/"))
        embedding_size = self.model_config.vocab_size * self.model_config.hidden_size
        return ParameterCounts(
            total=total,
            per_source_token=encoder_size or total - embedding_size,
            per_target_token=total - encoder_size,
        )

    def with_new_tokens(self, token_ids: Sequence[int]) -> "CheckpointConfig":
        """Returns a copy in which `token_ids` get new embeddings, growing the vocabulary."""
        if not token_ids:
            return self
        vocab_size = max(self.model_config.vocab_size, max(token_ids) + 1)  # T5 has spare rows.
        return CheckpointConfig(
            name=self.name,
            hf_config=self.hf_config | {"vocab_size": vocab_size},
            hf_generation_config=self.hf_generation_config,
            model_config=dataclasses.replace(self.model_config, vocab_size=vocab_size),
            original_config=self,
            new_token_ids=tuple(token_ids),
        )

    def with_lora(self, lora: LoraConfig | None) -> "CheckpointConfig":
        """Returns a copy whose model has the adapters `lora`, or none."""
        model_config = dataclasses.replace(self.model_config, lora=lora)
        return dataclasses.replace(self, model_config=model_config)

    def save(self, output_directory: Path, dtype: str = "float32") -> None:
        """Writes config.json and generation_config.json for weights that are stored in `dtype`."""
        hf_config = _omit_keys(self.hf_config, _KEYS_OMITTED_FROM_EXPORT)
        start_token_id = self.hf_generation_config.get("decoder_start_token_id")
        if self.model_config.encoder and start_token_id is not None:
            hf_config["decoder_start_token_id"] = start_token_id  # CTranslate2 reads it here.
        hf_config |= self.family.export_overrides
        hf_config |= {"architectures": [self.family.class_name], "dtype": dtype}
        write_json(output_directory / MODEL_CONFIG_FILE, hf_config)
        write_json(output_directory / GENERATION_CONFIG_FILE, self.hf_generation_config)


def read_checkpoint_config(name: str) -> CheckpointConfig:
    """Reads the config of a full model, not an adapter. Raises as `read_model_config` does."""
    parsers = {model_type: family.parse_config for model_type, family in MODEL_FAMILIES.items()}
    hf_config, model_config = read_model_config(name, parsers)
    hf_generation_config = read_generation_config(name) or {
        key: hf_config.get(key) for key in _LEGACY_GENERATION_KEYS + SPECIAL_TOKEN_KEYS
    }
    hf_config = _omit_keys(hf_config, _LEGACY_GENERATION_KEYS)
    return CheckpointConfig(name, hf_config, hf_generation_config, model_config)


def read_model_config(
    name: str, parsers: Mapping[str, ConfigParser]
) -> tuple[dict[str, Any], TransformerConfig]:
    """Returns the content of `name`'s config.json, and the result of its model type's parser.

    Raises InputError if the file is missing or invalid, or describes an unsupported model.
    """
    if not (path := find_file(name, MODEL_CONFIG_FILE)):
        raise InputError(f"{name} has no {MODEL_CONFIG_FILE}.")
    hf_config = check_type(read_json(path), dict, str(path))
    model_type = hf_config.get("model_type")
    if not isinstance(model_type, str) or model_type not in parsers:
        raise InputError(
            f"{path}: model_type is {model_type!r}; supported are {', '.join(parsers)}."
        )
    try:
        model_config = parsers[model_type](hf_config)
    except KeyError as error:
        raise InputError(f"{path}: the key {error} is missing.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: a key has an invalid value: {error}") from error
    if model_config.activation not in ACTIVATIONS:
        raise InputError(f"{path}: the activation {model_config.activation!r} is not supported.")
    if "quantization_config" in hf_config:
        raise InputError(
            f"{path}: quantization_config is not supported. Use the unquantized model."
        )
    return hf_config, model_config


def read_generation_config(name: str) -> dict[str, Any]:
    """Returns the content of `name`'s generation_config.json, or {} if there is none."""
    path = find_file(name, GENERATION_CONFIG_FILE, optional=True)
    return check_type(read_json(path), dict, str(path)) if path else {}


def _omit_keys(hf_config: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in hf_config.items() if key not in keys}

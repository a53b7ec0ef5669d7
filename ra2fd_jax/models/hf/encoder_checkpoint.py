"""Loads and saves BERT and RoBERTa in Hugging Face's and sentence-transformers' formats."""

import dataclasses
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.families import bert
from ra2fd_jax.models.hf import weight_files
from ra2fd_jax.models.hf.checkpoint_config import MODEL_CONFIG_FILE, read_model_config
from ra2fd_jax.models.hf.sentence_transformer_files import (
    EmbeddingPrompts,
    PoolingConfig,
    read_pooling_config,
    write_module_configs,
)
from ra2fd_jax.models.hf.weight_conversion import convert_to_params, iterate_named_tensors
from ra2fd_jax.models.hf.weight_mapping import WeightMapping
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.models.text_encoder import TextEncoder
from ra2fd_jax.models.transformer_config import TransformerConfig
from ra2fd_jax.storage.files import compute_file_digest, write_json
from ra2fd_jax.storage.hub_repos import find_file

# Each token's hidden state, one embedding per text, or the label scores of a pair of texts.
EncoderOutputType = Literal["states", "vectors", "scores"]


@dataclasses.dataclass(frozen=True)
class EncoderCheckpoint:
    """The configuration of a text encoder's checkpoint, for one type of output."""

    name: str  # A directory or a Hub name.
    output_type: EncoderOutputType
    hf_config: dict[str, Any]
    model_config: TransformerConfig
    pooling: PoolingConfig
    labels: tuple[str, ...]  # Empty unless a sequence classifier computes the "scores".
    # The prompts that are applied to inputs, and that `save` writes.
    prompts: EmbeddingPrompts = dataclasses.field(default_factory=EmbeddingPrompts)

    @classmethod
    def open(
        cls, name: str, output_type: EncoderOutputType, num_layers: int = 0
    ) -> "EncoderCheckpoint":
        """Reads the configuration of `name`. A nonzero `num_layers` keeps only the first layers.

        Raises InputError if the model is unsupported or has fewer layers.
        """
        name = os.path.expanduser(name)  # noqa: PTH111 (it may be a Hub name)
        parsers = dict.fromkeys(bert.MODEL_TYPES, bert.parse_config)
        hf_config, model_config = read_model_config(name, parsers)
        stack = model_config.get_stack("encoder")
        if num_layers > stack.num_layers:
            raise InputError(f"{name} has only {stack.num_layers} layers, not {num_layers}.")
        stack = dataclasses.replace(stack, num_layers=num_layers or stack.num_layers)
        model_config = dataclasses.replace(model_config, encoder=stack)
        labels = _parse_labels(hf_config) if output_type == "scores" else ()
        if output_type == "vectors":
            pooling = read_pooling_config(name)
        else:
            pooling = PoolingConfig(pools_first=bool(labels))
        return cls(name, output_type, hf_config, model_config, pooling, labels)

    def build_model(self, dtype: str, remat: bool = False) -> TextEncoder:
        """Returns the model with matmuls in `dtype`."""
        return TextEncoder(self.model_config, dtype, remat, self.pooling.pools_first)

    def compute_digest(self) -> str:
        """Returns a cache key for the outputs that is independent of the checkpoint's path."""
        tokenizer_path = find_file(self.name, "tokenizer.json", optional=True)
        paths = filter(None, [tokenizer_path, *weight_files.list_weight_files(self.name)])
        config = self.model_config
        stack = config.get_stack("encoder")
        # The weights determine the other sizes.
        settings = [stack.num_layers, stack.num_heads, config.activation, config.norm_epsilon]
        settings += [config.position_offset, *self.pooling, *self.prompts]
        return str([*map(compute_file_digest, paths), *settings])

    def resolve_max_length(self, limit: int) -> int:
        """Returns `limit`, or the model's maximum token count if `limit` is 0 or above it."""
        return min(limit or self.model_config.max_length, self.model_config.max_length)

    def validate_single_score(self) -> None:
        """Raises InputError if the classifier has several labels, and so cannot rank."""
        if len(self.labels) > 1:
            raise InputError(
                f"{self.name} scores {len(self.labels)} labels per pair, but ranking needs 1."
            )

    def open_params(self, init_missing_head: bool = False) -> Params:
        """Returns the parameters as lazy tensors.

        If "scores" need a head that the checkpoint lacks, this raises InputError, or with
        `init_missing_head` adds a random one to train.
        """
        state_dict = {
            bert.normalize_tensor_name(name): tensor
            for name, tensor in weight_files.open_state_dict(self.name).items()
        }
        if self._uses_mean_head and f"{bert.MEAN_HEAD_NAME}.weight" not in state_dict:
            if not init_missing_head:
                raise InputError(f"{self.name} has no head that scores a pair. Fine-tune it first.")
            rng = np.random.default_rng(0)
            for name, _, shape in bert.map_mean_head(self.model_config.hidden_size):
                state_dict[name] = rng.normal(0, 0.02, shape).astype(np.float32)
        mappings = self._get_weight_mappings()
        # The other tensors belong to unused layers, or to heads for other tasks.
        used_tensors = {name: state_dict[name] for name, _, _ in mappings if name in state_dict}
        return convert_to_params(mappings, used_tensors, self.name)

    def save(self, params: Params, output_directory: Path, max_length: int = 0) -> None:
        """Writes `params` and the configs. sentence-transformers truncates at `max_length`."""
        state_dict = dict(iterate_named_tensors(self._get_weight_mappings(), params))
        hf_config = {key: value for key, value in self.hf_config.items() if key != "_name_or_path"}
        if self.labels:
            state_dict = {
                bert.add_base_model_prefix(name, hf_config["model_type"]): tensor
                for name, tensor in state_dict.items()
            }
        else:
            hf_config.pop("architectures", None)
        write_json(output_directory / MODEL_CONFIG_FILE, hf_config | {"dtype": "float32"})
        weight_files.write_safetensors(state_dict, output_directory / "model.safetensors")
        if self.output_type == "vectors":
            write_module_configs(
                output_directory,
                self.pooling,
                self.prompts,
                self.model_config.hidden_size,
                self.resolve_max_length(max_length),
            )

    @property
    def _uses_mean_head(self) -> bool:
        return self.output_type == "scores" and not self.labels

    def _get_weight_mappings(self) -> list[WeightMapping]:
        hf_config, hidden_size = self.hf_config, self.model_config.hidden_size
        mappings = bert.get_weight_mappings(self.model_config, hf_config.get("type_vocab_size", 2))
        if self.labels:
            model_type = hf_config["model_type"]
            mappings += bert.map_classifier_head(hidden_size, model_type, len(self.labels))
        elif self._uses_mean_head:
            mappings += bert.map_mean_head(hidden_size)
        return mappings


def _parse_labels(hf_config: dict[str, Any]) -> tuple[str, ...]:
    """Returns the label names of a sequence classifier, or () for any other model."""
    if "SequenceClass" not in str(hf_config.get("architectures")):
        return ()
    labels_by_id = hf_config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    return tuple(labels_by_id[label_id] for label_id in sorted(labels_by_id, key=int))

"""BERT and RoBERTa. They generate no text, so `hf.encoder_checkpoint` loads them, unregistered."""

import re
from typing import Any

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.weight_mapping import (
    WeightMapping,
    map_attention,
    map_dense,
    map_feed_forward,
    map_norm,
)
from ra2fd_jax.models.transformer_config import StackConfig, TransformerConfig

MODEL_TYPES = ("bert", "roberta", "xlm-roberta")
# The head of RA2FD's cross-encoder: one linear layer on the mean state. transformers lacks it.
MEAN_HEAD_NAME = "mean_score"
_BASE_MODEL_PREFIX = re.compile(r"^(ro)?berta?\.")
_LEGACY_NORM_NAMES = {"gamma": "weight", "beta": "bias"}
_ATTENTION_PROJECTIONS = ("self.query", "self.key", "self.value", "output.dense")


def parse_config(hf_config: dict[str, Any]) -> TransformerConfig:
    """Converts the content of config.json. Raises InputError unless positions are absolute."""
    if (position_type := hf_config.get("position_embedding_type", "absolute")) != "absolute":
        raise InputError(f"position_embedding_type must be 'absolute', not {position_type!r}.")
    hidden_size, num_heads = hf_config["hidden_size"], hf_config["num_attention_heads"]
    is_bert = hf_config["model_type"] == "bert"
    position_offset = 0 if is_bert else hf_config.get("pad_token_id", 1) + 1
    return TransformerConfig(
        vocab_size=hf_config["vocab_size"],
        hidden_size=hidden_size,
        encoder=StackConfig(
            num_layers=hf_config["num_hidden_layers"],
            num_heads=num_heads,
            head_dim=hidden_size // num_heads,
            intermediate_size=hf_config["intermediate_size"],
        ),
        decoder=StackConfig(num_layers=0, num_heads=0, head_dim=0, intermediate_size=0),
        max_length=hf_config["max_position_embeddings"] - position_offset,
        activation=hf_config.get("hidden_act", "gelu"),
        dropout=hf_config.get("hidden_dropout_prob", 0.1),
        attention_dropout=hf_config.get("attention_probs_dropout_prob", 0.1),
        activation_dropout=0.0,
        norm_type="layer_norm",
        norm_epsilon=hf_config.get("layer_norm_eps", 1e-12),
        use_bias=True,
        position_offset=position_offset,
    )


def get_weight_mappings(config: TransformerConfig, type_vocab_size: int) -> list[WeightMapping]:
    """Lists the encoder's tensors, without a head, named as by `normalize_tensor_name`."""
    embedding_tables = [
        ("word", "embedding", config.vocab_size),
        ("token_type", "types", type_vocab_size),
        ("position", "encoder/positions", config.max_length + config.position_offset),
    ]
    mappings = [
        WeightMapping(f"embeddings.{name}_embeddings.weight", path, (row_count, config.hidden_size))
        for name, path, row_count in embedding_tables
    ]
    mappings += map_norm(config, "embeddings.LayerNorm", "encoder/norm")
    for layer_index in range(config.get_stack("encoder").num_layers):
        layer = f"encoder.layer.{layer_index}"
        mappings += map_attention(
            config,
            "encoder",
            layer_index,
            projections=[f"{layer}.attention.{name}" for name in _ATTENTION_PROJECTIONS],
            norm=f"{layer}.attention.output.LayerNorm",
        )
        mappings += map_feed_forward(
            config,
            "encoder",
            layer_index,
            up=f"{layer}.intermediate.dense",
            down=f"{layer}.output.dense",
            norm=f"{layer}.output.LayerNorm",
        )
    return mappings


def map_classifier_head(hidden_size: int, model_type: str, label_count: int) -> list[WeightMapping]:
    """Lists the tensors of the head of transformers' `*ForSequenceClassification`."""
    if model_type == "bert":
        pooler_name, output_name = "pooler.dense", "classifier"
    else:
        pooler_name, output_name = "classifier.dense", "classifier.out_proj"
    return [
        *map_dense(pooler_name, "pooler", hidden_size, hidden_size, use_bias=True),
        *map_dense(output_name, "score", hidden_size, label_count, use_bias=True),
    ]


def map_mean_head(hidden_size: int) -> list[WeightMapping]:
    """Lists the tensors of the head `MEAN_HEAD_NAME`."""
    return map_dense(MEAN_HEAD_NAME, "score", hidden_size, 1, use_bias=True)


def normalize_tensor_name(stored_name: str) -> str:
    """Removes the base model's prefix, and renames the legacy `gamma` and `beta`."""
    module_name, _, leaf_name = _BASE_MODEL_PREFIX.sub("", stored_name).rpartition(".")
    return f"{module_name}.{_LEGACY_NORM_NAMES.get(leaf_name, leaf_name)}"


def add_base_model_prefix(name: str, model_type: str) -> str:
    """Converts a normalized tensor `name` to that in transformers' `*ForSequenceClassification`."""
    prefix = "bert." if model_type == "bert" else "roberta."
    return name if name.startswith("classifier.") else prefix + name

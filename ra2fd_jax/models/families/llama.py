"""The Llama and Mistral families. Mistral is Llama with sliding-window attention."""

import dataclasses
from typing import Any

from ra2fd_jax.models.families.family import ModelFamily
from ra2fd_jax.models.hf.weight_mapping import (
    WeightMapping,
    map_attention,
    map_feed_forward,
    map_norm,
)
from ra2fd_jax.models.rotary import parse_rotary_config
from ra2fd_jax.models.transformer_config import MAX_SEQUENCE_LENGTH, StackConfig, TransformerConfig


def parse_config(hf_config: dict[str, Any]) -> TransformerConfig:
    """Converts the content of Llama's config.json."""
    hidden_size, num_heads = hf_config["hidden_size"], hf_config["num_attention_heads"]
    head_dim = hf_config.get("head_dim") or hidden_size // num_heads
    return TransformerConfig(
        vocab_size=hf_config["vocab_size"],
        hidden_size=hidden_size,
        encoder=None,
        decoder=StackConfig(
            num_layers=hf_config["num_hidden_layers"],
            num_heads=num_heads,
            head_dim=head_dim,
            intermediate_size=hf_config["intermediate_size"],
            queries_per_kv_head=num_heads // (hf_config.get("num_key_value_heads") or num_heads),
        ),
        max_length=min(hf_config["max_position_embeddings"], MAX_SEQUENCE_LENGTH),
        activation=hf_config.get("hidden_act", "silu"),
        dropout=0.0,
        attention_dropout=hf_config.get("attention_dropout", 0.0),
        activation_dropout=0.0,
        norm_type="rms_norm",
        norm_epsilon=hf_config.get("rms_norm_eps", 1e-6),
        pre_norm=True,
        gated_feed_forward=True,
        rotary=parse_rotary_config(hf_config, head_dim),
    )


def parse_mistral_config(hf_config: dict[str, Any]) -> TransformerConfig:
    """Converts the content of Mistral's config.json."""
    sliding_window = hf_config.get("sliding_window", 4096) or 0
    return dataclasses.replace(parse_config(hf_config), sliding_window=sliding_window)


def get_weight_mappings(config: TransformerConfig) -> list[WeightMapping]:
    """Lists Llama's or Mistral's tensors, except the LM head."""
    embedding_shape = config.vocab_size, config.hidden_size
    mappings = [
        WeightMapping("model.embed_tokens.weight", "embedding", embedding_shape),
        *map_norm(config, "model.norm", "decoder/norm"),
    ]
    for layer_index in range(config.decoder.num_layers):
        layer = f"model.layers.{layer_index}"
        mappings += map_attention(
            config,
            "decoder",
            layer_index,
            projections=[f"{layer}.self_attn.{role}_proj" for role in "qkvo"],
            norm=f"{layer}.input_layernorm",
        )
        mappings += map_feed_forward(
            config,
            "decoder",
            layer_index,
            up=f"{layer}.mlp.gate_proj",
            linear=f"{layer}.mlp.up_proj",
            down=f"{layer}.mlp.down_proj",
            norm=f"{layer}.post_attention_layernorm",
        )
    return mappings


LLAMA = ModelFamily(
    class_name="LlamaForCausalLM",
    parse_config=parse_config,
    get_weight_mappings=get_weight_mappings,
    optional_prefix="model.",
    ignored_suffixes=("rotary_emb.inv_freq",),
)
MISTRAL = dataclasses.replace(
    LLAMA, class_name="MistralForCausalLM", parse_config=parse_mistral_config
)

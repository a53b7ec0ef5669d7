"""The BART family."""

from typing import Any

from ra2fd_jax.models.families.family import ModelFamily
from ra2fd_jax.models.hf.weight_mapping import (
    WeightMapping,
    map_attention,
    map_feed_forward,
    map_norm,
)
from ra2fd_jax.models.transformer_config import StackConfig, StackName, TransformerConfig


def parse_config(hf_config: dict[str, Any]) -> TransformerConfig:
    """Converts the content of BART's config.json."""
    hidden_size = hf_config["d_model"]

    def parse_stack(stack_name: StackName) -> StackConfig:
        num_heads = hf_config[f"{stack_name}_attention_heads"]
        return StackConfig(
            num_layers=hf_config[f"{stack_name}_layers"],
            num_heads=num_heads,
            head_dim=hidden_size // num_heads,
            intermediate_size=hf_config[f"{stack_name}_ffn_dim"],
        )

    return TransformerConfig(
        vocab_size=hf_config["vocab_size"],
        hidden_size=hidden_size,
        encoder=parse_stack("encoder"),
        decoder=parse_stack("decoder"),
        max_length=hf_config["max_position_embeddings"],
        activation=hf_config.get("activation_function", "gelu"),
        dropout=hf_config.get("dropout", 0.1),
        attention_dropout=hf_config.get("attention_dropout", 0.0),
        activation_dropout=hf_config.get("activation_dropout", 0.0),
        norm_type="layer_norm",
        norm_epsilon=1e-5,
        use_bias=True,
        embedding_scale=hidden_size**0.5 if hf_config.get("scale_embedding") else 1.0,
        position_offset=2,
    )


def get_weight_mappings(config: TransformerConfig) -> list[WeightMapping]:
    """Lists BART's tensors, except the LM head."""
    return [
        WeightMapping("model.shared.weight", "embedding", (config.vocab_size, config.hidden_size)),
        WeightMapping("final_logits_bias", "logit_bias", (1, config.vocab_size)),
        *_map_stack(config, "encoder", ["self_attn"]),
        *_map_stack(config, "decoder", ["self_attn", "encoder_attn"]),
    ]


def _map_stack(
    config: TransformerConfig, stack_name: StackName, attention_names: list[str]
) -> list[WeightMapping]:
    prefix = f"model.{stack_name}"
    table_shape = config.max_length + config.position_offset, config.hidden_size
    mappings = [
        WeightMapping(f"{prefix}.embed_positions.weight", f"{stack_name}/positions", table_shape),
        *map_norm(config, f"{prefix}.layernorm_embedding", f"{stack_name}/norm"),
    ]
    for layer_index in range(config.get_stack(stack_name).num_layers):
        layer = f"{prefix}.layers.{layer_index}"
        for name in attention_names:
            mappings += map_attention(
                config,
                stack_name,
                layer_index,
                projections=[f"{layer}.{name}.{role}_proj" for role in ("q", "k", "v", "out")],
                norm=f"{layer}.{name}_layer_norm",
                is_cross_attention=name == "encoder_attn",
            )
        mappings += map_feed_forward(
            config,
            stack_name,
            layer_index,
            up=f"{layer}.fc1",
            down=f"{layer}.fc2",
            norm=f"{layer}.final_layer_norm",
        )
    return mappings


BART = ModelFamily(
    class_name="BartForConditionalGeneration",
    parse_config=parse_config,
    get_weight_mappings=get_weight_mappings,
    ties_embeddings=True,
    optional_prefix="model.",  # bart-base omits it.
    ignored_suffixes=("encoder.version", "decoder.version"),
    # CTranslate2's converter needs this key, which transformers no longer writes.
    export_overrides={"normalize_before": False},
)

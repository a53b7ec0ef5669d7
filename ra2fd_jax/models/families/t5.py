"""The T5 family: the original models and FLAN-T5."""

from typing import Any

from ra2fd_jax.models.families.family import ModelFamily
from ra2fd_jax.models.hf.weight_mapping import (
    WeightMapping,
    map_attention,
    map_feed_forward,
    map_norm,
)
from ra2fd_jax.models.transformer_config import (
    MAX_SEQUENCE_LENGTH,
    StackConfig,
    StackName,
    TransformerConfig,
)


def parse_config(hf_config: dict[str, Any]) -> TransformerConfig:
    """Converts the content of T5's config.json."""

    def parse_stack(num_layers: int) -> StackConfig:
        return StackConfig(num_layers, hf_config["num_heads"], hf_config["d_kv"], hf_config["d_ff"])

    feed_forward = hf_config.get("feed_forward_proj", "relu")
    # transformers 4 scales the outputs if the embeddings are tied. Version 5 has a separate key.
    is_tied = hf_config.get("tie_word_embeddings", True)
    scales_outputs = hf_config.get("scale_decoder_outputs", is_tied)
    dropout = hf_config.get("dropout_rate", 0.1)
    return TransformerConfig(
        vocab_size=hf_config["vocab_size"],
        hidden_size=hf_config["d_model"],
        encoder=parse_stack(hf_config["num_layers"]),
        decoder=parse_stack(hf_config.get("num_decoder_layers") or hf_config["num_layers"]),
        max_length=MAX_SEQUENCE_LENGTH,
        activation="gelu_new" if feed_forward == "gated-gelu" else feed_forward.split("-")[-1],
        dropout=dropout,
        attention_dropout=dropout,
        activation_dropout=dropout,
        norm_type="rms_norm",
        norm_epsilon=hf_config.get("layer_norm_epsilon", 1e-6),
        pre_norm=True,
        gated_feed_forward=feed_forward.startswith("gated-"),
        scale_attention=False,
        output_scale=hf_config["d_model"] ** -0.5 if scales_outputs else 1.0,
        num_relative_buckets=hf_config.get("relative_attention_num_buckets", 32),
        max_relative_distance=hf_config.get("relative_attention_max_distance", 128),
    )


def get_weight_mappings(config: TransformerConfig) -> list[WeightMapping]:
    """Lists T5's tensors, except the LM head."""
    return [
        WeightMapping("shared.weight", "embedding", (config.vocab_size, config.hidden_size)),
        *_map_stack(config, "encoder", ["SelfAttention"]),
        *_map_stack(config, "decoder", ["SelfAttention", "EncDecAttention"]),
    ]


def _map_stack(
    config: TransformerConfig, stack_name: StackName, attention_names: list[str]
) -> list[WeightMapping]:
    stack = config.get_stack(stack_name)
    mappings = [
        WeightMapping(
            f"{stack_name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
            f"{stack_name}/positions",
            (config.num_relative_buckets, stack.num_heads),
        ),
        *map_norm(config, f"{stack_name}.final_layer_norm", f"{stack_name}/norm"),
    ]
    for layer_index in range(stack.num_layers):
        for sublayer_index, name in enumerate(attention_names):
            sublayer = f"{stack_name}.block.{layer_index}.layer.{sublayer_index}"
            mappings += map_attention(
                config,
                stack_name,
                layer_index,
                projections=[f"{sublayer}.{name}.{role}" for role in "qkvo"],
                norm=f"{sublayer}.layer_norm",
                is_cross_attention=name == "EncDecAttention",
            )
        sublayer = f"{stack_name}.block.{layer_index}.layer.{len(attention_names)}"
        mappings += map_feed_forward(
            config,
            stack_name,
            layer_index,
            up=f"{sublayer}.DenseReluDense.{'wi_0' if config.gated_feed_forward else 'wi'}",
            linear=f"{sublayer}.DenseReluDense.wi_1",
            down=f"{sublayer}.DenseReluDense.wo",
            norm=f"{sublayer}.layer_norm",
        )
    return mappings


T5 = ModelFamily(
    class_name="T5ForConditionalGeneration",
    parse_config=parse_config,
    get_weight_mappings=get_weight_mappings,
    ties_embeddings=True,
    ignored_suffixes=("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",),
)

"""The mapping between Hugging Face's tensor names and parameter paths, for import and export."""

from collections.abc import Sequence
from typing import NamedTuple

from ra2fd_jax.models.transformer_config import StackName, TransformerConfig


class WeightMapping(NamedTuple):
    """One checkpoint tensor and its parameter.

    Tensors with the same `path` are concatenated along axis 0, in list order, into one kernel or
    bias, so that they take one larger matmul.
    """

    name: str  # In the checkpoint, such as "model.norm.weight".
    path: str  # In the parameter tree, such as "decoder/norm/scale".
    shape: tuple[int, ...]


def map_dense(
    name: str, path: str, input_size: int, output_size: int, use_bias: bool
) -> list[WeightMapping]:
    """Maps the linear module `name` to the `Dense` at `path`."""
    kernel = WeightMapping(f"{name}.weight", f"{path}/kernel", (output_size, input_size))
    bias = WeightMapping(f"{name}.bias", f"{path}/bias", (output_size,))
    return [kernel, bias] if use_bias else [kernel]


def map_norm(config: TransformerConfig, name: str, path: str) -> list[WeightMapping]:
    """Maps the normalization module `name` to the norm at `path`."""
    scale = WeightMapping(f"{name}.weight", f"{path}/scale", (config.hidden_size,))
    bias = WeightMapping(f"{name}.bias", f"{path}/bias", (config.hidden_size,))
    return [scale, bias] if config.norm_type == "layer_norm" else [scale]


def map_attention(
    config: TransformerConfig,
    stack_name: StackName,
    layer_index: int,
    *,
    projections: Sequence[str],
    norm: str,
    is_cross_attention: bool = False,
) -> list[WeightMapping]:
    """Maps an attention sublayer. `projections` names its query, key, value and output modules."""
    query, key, value, output = projections
    stack, hidden_size, use_bias = config.get_stack(stack_name), config.hidden_size, config.use_bias
    query_size = stack.num_heads * stack.head_dim
    kv_size = query_size // stack.queries_per_kv_head
    path = f"{stack_name}/layer_{layer_index}/{'cross' if is_cross_attention else 'self'}"
    # The encoder projects the cross-attention's keys and values, once for all targets.
    kv_path = f"encoder/memory_{layer_index}" if is_cross_attention else f"{path}_input"
    return [
        *map_dense(query, f"{path}_input", hidden_size, query_size, use_bias),
        *map_dense(key, kv_path, hidden_size, kv_size, use_bias),
        *map_dense(value, kv_path, hidden_size, kv_size, use_bias),
        *map_dense(output, f"{path}_output", query_size, hidden_size, use_bias),
        *map_norm(config, norm, f"{path}_norm"),
    ]


def map_feed_forward(
    config: TransformerConfig,
    stack_name: StackName,
    layer_index: int,
    *,
    up: str,
    down: str,
    norm: str,
    linear: str = "",
) -> list[WeightMapping]:
    """Maps the modules of a `FeedForward` sublayer. `linear` is used only if it is gated."""
    hidden_size, use_bias = config.hidden_size, config.use_bias
    intermediate_size = config.get_stack(stack_name).intermediate_size
    path = f"{stack_name}/layer_{layer_index}/feed_forward"
    mappings = map_norm(config, norm, f"{path}_norm")
    mappings += map_dense(up, f"{path}/up", hidden_size, intermediate_size, use_bias)
    if config.gated_feed_forward:
        mappings += map_dense(linear, f"{path}/linear", hidden_size, intermediate_size, use_bias)
    return mappings + map_dense(down, f"{path}/down", intermediate_size, hidden_size, use_bias)

"""Applies torch.compile to the PyTorch peers on a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.modeling_layers import GradientCheckpointingLayer


def compile_loss(model: torch.nn.Module, loss: Callable, cuda_graphs: bool) -> Callable:
    """Compiles each layer and the rest of `loss` separately, or all as one CUDA graph per shape."""
    # Otherwise dimensions that are equal in the first batch share a symbol, and recompile later.
    torch.fx.experimental._config.use_duck_shape = False
    for module in model.modules():
        if cuda_graphs and hasattr(module, "layerdrop"):
            # LayerDrop's random branch breaks the graph, even at probability 0. This also skips
            # the dropout on the embeddings. The layers stay in training mode.
            module.training = False
        elif not cuda_graphs and isinstance(module, GradientCheckpointingLayer):
            # disable() ends the enclosing graph. Without partial() it would unwrap compile().
            compiled_forward = functools.partial(torch.compile(module.forward, dynamic=True))
            module.forward = torch.compiler.disable(compiled_forward)
    return torch.compile(loss, dynamic=True, mode="reduce-overhead" if cuda_graphs else "default")


def compile_generate(
    model: transformers.PreTrainedModel, source_length: int, max_new_tokens: int
) -> Callable:
    """Returns `model.generate` for one input shape, with a CUDA graph for the decoding step.

    A CUDA graph needs fixed addresses, so all calls share one static cache, and beams are
    reordered in place. transformers' default beam search allocates new cache tensors at each step.
    """
    make_cache = functools.partial(transformers.StaticCache, model.config)
    if model.config.is_encoder_decoder:
        self_attention_cache = make_cache(max_new_tokens + 1)
        cache = transformers.EncoderDecoderCache(self_attention_cache, make_cache(source_length))
    else:
        cache = self_attention_cache = make_cache(source_length + max_new_tokens)
    prefill, is_prefilled = model.forward, False
    decode_step = torch.compile(prefill, mode="reduce-overhead", dynamic=False)

    @functools.wraps(prefill)
    def forward(**inputs: Any) -> Any:
        nonlocal is_prefilled
        outputs = (decode_step if is_prefilled else prefill)(**inputs)
        is_prefilled = True
        return outputs

    def reorder_cache(_: transformers.Cache, beam_indices: torch.Tensor) -> transformers.Cache:
        for layer in self_attention_cache.layers:
            layer.keys.copy_(layer.keys.index_select(0, beam_indices))
            layer.values.copy_(layer.values.index_select(0, beam_indices))
        return cache

    def generate(**arguments: Any) -> torch.Tensor:
        nonlocal is_prefilled
        is_prefilled = False
        cache.reset()
        return model.generate(**arguments, past_key_values=cache)

    model.forward, model._reorder_cache = forward, reorder_cache
    return generate

"""The dense, normalization and feed-forward modules of every model family.

In all modules, `dtype` is the matmul dtype, a `seed` enables dropout, and `dropout_scope` is the
prefix that makes the module's dropout masks independent of all others.
"""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from ra2fd_jax.models.dropout import apply_dropout
from ra2fd_jax.models.transformer_config import TransformerConfig
from ra2fd_jax.runtime.matmul import project

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    # erf is cheaper than the erfc that jax.nn.gelu uses.
    "gelu": lambda x: 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5))),
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}
_DEFAULT_INITIALIZER = nn.initializers.normal(0.02)


def declare_param(
    module: nn.Module,
    name: str,
    shape: tuple[int, ...],
    initializer: nn.initializers.Initializer = _DEFAULT_INITIALIZER,
) -> Array:
    """Like `module.param`, but does not trace `initializer` if the parameter exists.

    Flax traces it on every `apply` to check the shape, which slows the tracing of a large model.
    Loading a checkpoint has already checked all shapes.
    """
    if module.has_variable("params", name):
        return module.get_variable("params", name)
    return module.param(name, initializer, shape)


class Dense(nn.Module):
    """A linear layer with a kernel [features, inputs], and LoRA adapters if `config.lora` is set.

    `init` creates no adapters: they come from `LoraConfig.init_params`.
    """

    config: TransformerConfig
    features: int
    dtype: str
    dropout_scope: str = ""

    @nn.compact
    def __call__(self, inputs: Array, seed: Array | None) -> Array:
        kernel = declare_param(self, "kernel", (self.features, inputs.shape[-1]))
        outputs = project(inputs, kernel, self.dtype)
        if (lora := self.config.lora) and not self.is_initializing():
            lora_a, lora_b = lora.stack_factors(self.get_variable("params", "lora"))
            scope = f"{self.dropout_scope}{self.name}_lora"
            lora_inputs = apply_dropout(inputs, lora.dropout, seed, scope)
            outputs += project(project(lora_inputs, lora_a, self.dtype), lora_b, self.dtype)
        if self.config.use_bias:
            bias = declare_param(self, "bias", (self.features,), nn.initializers.zeros)
            outputs += bias.astype(outputs.dtype)
        return outputs


class RMSNorm(nn.Module):
    """Divides by the root mean square of the last axis, and applies a learned scale."""

    epsilon: float

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        scale = declare_param(self, "scale", inputs.shape[-1:], nn.initializers.ones)
        return _normalize_rms(inputs, self.epsilon) * scale


class LayerNorm(nn.Module):
    """Standardizes the last axis, and applies a learned scale and bias."""

    epsilon: float

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        scale = declare_param(self, "scale", inputs.shape[-1:], nn.initializers.ones)
        bias = declare_param(self, "bias", inputs.shape[-1:], nn.initializers.zeros)
        return _normalize_rms(inputs - inputs.mean(-1, keepdims=True), self.epsilon) * scale + bias


def make_norm(config: TransformerConfig, name: str) -> LayerNorm | RMSNorm:
    """Returns the submodule `name` of the type `config.norm_type`."""
    if config.norm_type == "layer_norm":
        return LayerNorm(config.norm_epsilon, name=name)
    return RMSNorm(config.norm_epsilon, name=name)


class FeedForward(nn.Module):
    """The position-wise MLP: `down(activation(up(x)))`, with a factor `linear(x)` if gated."""

    config: TransformerConfig
    intermediate_size: int
    dtype: str
    dropout_scope: str = ""

    @nn.compact
    def __call__(self, inputs: Array, seed: Array | None) -> Array:
        config, scope = self.config, self.dropout_scope
        dense = functools.partial(Dense, config, dtype=self.dtype, dropout_scope=scope)
        activation = ACTIVATIONS[config.activation]
        activations = activation(dense(self.intermediate_size, name="up")(inputs, seed))
        if config.gated_feed_forward:
            activations *= dense(self.intermediate_size, name="linear")(inputs, seed)
        activations = apply_dropout(activations, config.activation_dropout, seed, f"{scope}hidden")
        return dense(config.hidden_size, name="down")(activations, seed)


def _normalize_rms(inputs: Array, epsilon: float) -> Array:
    return inputs * lax.rsqrt(jnp.square(inputs).mean(-1, keepdims=True) + epsilon)

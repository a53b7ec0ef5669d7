"""The hyperparameters in which one transformer differs from another."""

import dataclasses
from typing import TYPE_CHECKING, Literal

from ra2fd_jax.models.rotary import RotaryConfig

if TYPE_CHECKING:
    from ra2fd_jax.models.lora import LoraConfig

MAX_SEQUENCE_LENGTH = 4096  # Even where positions set no limit, attention's memory is quadratic.

StackName = Literal["encoder", "decoder"]


@dataclasses.dataclass(frozen=True)
class StackConfig:
    """The sizes of the encoder's or the decoder's layers."""

    num_layers: int
    num_heads: int
    head_dim: int
    intermediate_size: int
    queries_per_kv_head: int = 1  # Above 1 for grouped-query attention.

    @property
    def num_kv_heads(self) -> int:
        return self.num_heads // self.queries_per_kv_head


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    """A transformer's architecture. Each model family parses its config.json into this."""

    vocab_size: int
    hidden_size: int
    encoder: StackConfig | None  # None in a decoder-only model.
    decoder: StackConfig
    max_length: int
    activation: str  # A key of `layers.ACTIVATIONS`.
    dropout: float
    attention_dropout: float
    activation_dropout: float
    norm_type: Literal["layer_norm", "rms_norm"]
    norm_epsilon: float
    pre_norm: bool = False  # Normalize each sublayer's input, and not the residual sum.
    use_bias: bool = False  # In the dense layers.
    gated_feed_forward: bool = False
    scale_attention: bool = True  # By 1 / sqrt(head_dim).
    embedding_scale: float = 1.0
    output_scale: float = 1.0  # Of the decoder's final hidden states.
    position_offset: int = 0  # Unused rows at the start of the learned position table.
    num_relative_buckets: int = 0  # If nonzero, a relative attention bias replaces that table.
    max_relative_distance: int = 0
    rotary: RotaryConfig | None = None  # Required in a decoder-only model.
    sliding_window: int = 0  # If nonzero, the number of keys per query, including its position.
    lora: "LoraConfig | None" = None

    def get_stack(self, name: StackName) -> StackConfig:
        """Returns `encoder`, which must exist, or `decoder`."""
        stack = self.encoder if name == "encoder" else self.decoder
        assert stack, "A decoder-only model has no encoder."
        return stack

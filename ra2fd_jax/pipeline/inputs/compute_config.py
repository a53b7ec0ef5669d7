"""How a model runs on the available devices."""

import dataclasses

from ra2fd_jax.runtime.sharding import MeshConfig


@dataclasses.dataclass(frozen=True)
class ComputeConfig:
    """The precision, sharding and batch size with which models run.

    Attributes:
        dtype: Of matrix multiplications: "float32", "bfloat16", or "auto" for the hardware's best.
        mesh: The sizes of the sharding axes.
        decode_batch_size: Turns per decoding batch, or 0 to choose by the available memory.
    """

    dtype: str = "auto"
    mesh: MeshConfig = dataclasses.field(default_factory=MeshConfig)
    decode_batch_size: int = 0

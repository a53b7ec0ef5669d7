"""Compiles a 7B student step with LoRA, without running it, and prints its memory per device.

python -m benchmarks.memory
"""

import jax
import numpy as np
from flax import traverse_util

from ra2fd_jax.models import lora
from ra2fd_jax.models.families import llama
from ra2fd_jax.models.hf.checkpoint_config import CheckpointConfig
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.preprocessing.batches import make_example
from ra2fd_jax.preprocessing.packing import PackedBatches
from ra2fd_jax.runtime import hardware
from ra2fd_jax.runtime.process import configure_runtime
from ra2fd_jax.training.step import TrainStep

LLAMA_2_7B = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 4096,
}
BATCH_SIZE, MICROBATCH_COUNT = 64, 8
HISTORY_TOKENS, CANDIDATE_COUNT, REPLY_TOKENS = 256, 5, 60


def make_abstract_params(checkpoint_config: CheckpointConfig, lora_config: lora.LoraConfig) -> dict:
    """Returns the shapes of the base weights and the adapters."""
    mappings = checkpoint_config.get_weight_mappings(include_lm_head=True)
    shapes: dict[str, jax.ShapeDtypeStruct] = {}
    for mapping in mappings + lora_config.get_weight_mappings(mappings):
        # Mappings with the same path are concatenated on the first axis.
        row_offset = shapes[mapping.path].shape[0] if mapping.path in shapes else 0
        shape = (row_offset + mapping.shape[0], *mapping.shape[1:])
        shapes[mapping.path] = jax.ShapeDtypeStruct(shape, "bfloat16")
    return traverse_util.unflatten_dict(shapes, sep="/")


def main() -> None:
    configure_runtime()
    checkpoint_config = CheckpointConfig("", LLAMA_2_7B, {}, llama.parse_config(LLAMA_2_7B))
    checkpoint_config = checkpoint_config.with_lora(lora_config := lora.LoraConfig())
    model = checkpoint_config.build_model("bfloat16", remat=True)
    train_step = TrainStep(
        model,
        CombinedObjective(alpha=0.5, margin=6.0, candidates=CANDIDATE_COUNT),
        microbatch_count=MICROBATCH_COUNT,
    )
    # Random candidates share no prefix, which is the worst case.
    sample_ids = np.random.default_rng(0).integers
    examples = [
        make_example(
            sample_ids(32000, size=HISTORY_TOKENS).tolist(),
            sample_ids(32000, size=(CANDIDATE_COUNT, REPLY_TOKENS)).tolist(),
            0,
        )
        for _ in range(BATCH_SIZE)
    ]
    batch = PackedBatches(examples, BATCH_SIZE, 1, 0, train_step.shard_count)[0]
    state = train_step.make_abstract_state(make_abstract_params(checkpoint_config, lora_config))
    memory = train_step.compile(state, batch).memory_analysis()
    assert memory is not None, "This backend has no memory analysis."
    input_output_bytes = memory.argument_size_in_bytes + memory.output_size_in_bytes
    state_gb = (input_output_bytes - memory.alias_size_in_bytes) / 1e9
    temporary_gb = memory.temp_size_in_bytes / 1e9
    print(
        f"On {hardware.describe_devices()}, each device needs {state_gb + temporary_gb:.1f} GB: "
        f"{state_gb:.1f} for the state, and {temporary_gb:.1f} for temporary buffers."
    )


if __name__ == "__main__":
    main()

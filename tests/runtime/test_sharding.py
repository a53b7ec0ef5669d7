"""Compares meshes of 8 simulated devices with 1 device. As a script, this runs the meshes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from flax import traverse_util

from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.generator import SequenceGenerator
from ra2fd_jax.models import lora
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.objectives.cat import CatLoss
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.preprocessing.batches import make_example
from ra2fd_jax.preprocessing.packing import PackedBatches
from ra2fd_jax.runtime import hardware
from ra2fd_jax.runtime.sharding import MeshConfig
from ra2fd_jax.training.checkpoints import CheckpointStore, TrainingProgress
from ra2fd_jax.training.step import TrainStep
from tests import tiny_models

TURNS = tiny_models.make_random_turns(8, 3)
# (model kind, fsdp, tensor). T5 has CAT and an odd vocabulary size, and Llama has LoRA.
CASES = [
    *(("mistral", *axis_sizes) for axis_sizes in [(1, 1), (8, 1), (1, 8), (2, 2)]),
    ("t5", 2, 4),
    ("llama", 4, 2),
]


def make_train_step(kind, name, mesh_config):
    """Returns (train step, params)."""
    lora_config = lora.LoraConfig(2, 4, 0) if kind == "llama" else None
    checkpoint_config = pretrained.load_checkpoint_config(name).with_lora(lora_config)
    params = pretrained.open_params(checkpoint_config)
    if lora_config:
        adapters = lora_config.init_params(checkpoint_config.get_weight_mappings(), 0)
        params = lora.combine_params(adapters, params)
    cat_loss = CatLoss(rounds=1, mixup=0.5) if kind == "t5" else None
    objective = CombinedObjective(0.5, 6.0, 3, cat_loss)
    model = checkpoint_config.build_model("float32")
    return TrainStep(model, objective, sharding=mesh_config), params


def train_and_generate(kind, name, mesh_config):
    """Returns the state after one step, and a flat dict of all arrays to compare."""
    train_step, params = make_train_step(kind, name, mesh_config)
    examples = [make_example(source, targets, 0) for source, targets in TURNS]
    batch = PackedBatches(examples, len(TURNS), 1, 0, train_step.shard_count)[0]
    state, metrics = train_step(train_step.init_state(params), batch, 1e-3, 0)
    generation_config = GenerationConfig(
        decoder_start_token_id=0, eos_token_id=1, num_beams=2, max_new_tokens=5
    )
    generator = SequenceGenerator(train_step.model, params, mesh_config)
    sources = [source for source, _ in TURNS[:5]]
    sequences = [ids for (ids,) in tiny_models.generate_ids(generator, sources, generation_config)]
    tree = {"params": state.params, "moments": state.opt_state[0].mu, "metrics": metrics}
    results = jax.device_get(traverse_util.flatten_dict(tree, sep="/"))
    return state, results | {"generated_ids": np.concatenate(sequences)}


def count_matrix_bytes(tree):
    """Returns the bytes of the large matrices in `tree`: (on one device, in total)."""
    matrices = [leaf for leaf in jax.tree.leaves(tree) if leaf.ndim == 2 and min(leaf.shape) >= 12]
    device_bytes = sum(matrix.addressable_shards[0].data.nbytes for matrix in matrices)
    return device_bytes, sum(matrix.nbytes for matrix in matrices)


def restore_state(directory, kind, name, mesh_config):
    train_step, params = make_train_step(kind, name, mesh_config)
    with CheckpointStore(directory / "checkpoints") as checkpoints:
        return checkpoints.restore_latest_state(train_step.make_abstract_state(params))


def run_on_eight_devices(directory, names_by_kind):
    assert jax.device_count() == 8
    for kind, fsdp, tensor in CASES:
        state, results = train_and_generate(kind, names_by_kind[kind], MeshConfig(fsdp, tensor))
        results["matrix_bytes"] = count_matrix_bytes(state)
        np.savez(directory / f"{kind}{fsdp}{tensor}.npz", **results)
        if (fsdp, tensor) == (2, 2):
            with CheckpointStore(directory / "checkpoints") as checkpoints:
                checkpoints.save(state, TrainingProgress(step=1))
            restored = restore_state(directory, kind, names_by_kind[kind], MeshConfig(8, 1))
            tiny_models.assert_trees_close(restored, state, rtol=0)
            device_bytes, total_bytes = count_matrix_bytes(restored)
            assert device_bytes * 8 == total_bytes
    hardware.get_device_memory = lambda: 80e9
    fsdp_sizes = [MeshConfig().resolve_for_training(16 * count).fsdp for count in (4e8, 7e9, 7e10)]
    assert fsdp_sizes == [1, 4, 8]
    assert [MeshConfig().resolve_for_decoding(2 * count).tensor for count in (7e9, 7e10)] == [1, 8]
    assert MeshConfig(tensor=2).resolve_for_training(1e12) == MeshConfig(tensor=2)


def test_each_mesh_shards_the_parameters_and_matches_one_device(tiny_model, tmp_path):
    names_by_kind = {
        kind: tiny_model(kind, weight_std=tiny_models.LOW_WEIGHT_STD) for kind, *_ in CASES
    }
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    arguments = ["-m", "tests.runtime.test_sharding", tmp_path, json.dumps(names_by_kind)]
    subprocess.run([sys.executable, *arguments], env=environment, check=True)
    expected_by_kind = {
        kind: train_and_generate(kind, name, MeshConfig())[1]
        for kind, name in names_by_kind.items()
    }
    for kind, fsdp, tensor in CASES:
        results = dict(np.load(tmp_path / f"{kind}{fsdp}{tensor}.npz"))
        device_bytes, total_bytes = results.pop("matrix_bytes")
        assert device_bytes * fsdp * tensor == total_bytes
        for key, expected in expected_by_kind[kind].items():
            # Adam's first update is +-1e-3, which amplifies the rounding error of a tiny gradient.
            atol = 1e-4 if key.startswith("params") else 1e-7
            np.testing.assert_allclose(results[key], expected, atol=atol, rtol=1e-4, err_msg=key)

    restored = restore_state(tmp_path, "mistral", names_by_kind["mistral"], MeshConfig())
    saved_embedding = np.load(tmp_path / "mistral22.npz")["params/embedding"]
    np.testing.assert_array_equal(restored.params["embedding"], saved_embedding)


def test_remat_saves_memory_and_gives_the_same_gradients_with_dropout(tiny_model):
    name = tiny_model("t5", dropout=0.1, weight_std=tiny_models.LOW_WEIGHT_STD)
    checkpoint_config, _, params = tiny_models.load_model(name)
    batch, results, temp_bytes = tiny_models.make_batch(TURNS, 0), [], []
    for remat in (False, True):
        train_step = TrainStep(checkpoint_config.build_model("float32", remat), CombinedObjective())
        state, metrics = train_step(train_step.init_state(params), batch, 1e-3, 0)
        results.append((metrics, state.opt_state[0].mu))
        temp_bytes.append(train_step.compile(state, batch).memory_analysis().temp_size_in_bytes)
    assert temp_bytes[1] < 0.7 * temp_bytes[0]
    tiny_models.assert_trees_close(*results, atol=1e-7, rtol=1e-4)


if __name__ == "__main__":
    run_on_eight_devices(Path(sys.argv[1]), json.loads(sys.argv[2]))

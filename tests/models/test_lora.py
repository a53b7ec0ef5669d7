"""Compares LoRA adapters with those of peft."""

import shutil

import jax
import numpy as np
import peft
import pytest
import safetensors.numpy
import torch

from ra2fd_jax.errors import InputError
from ra2fd_jax.models import lora
from ra2fd_jax.models.hf import adapter_files, pretrained
from ra2fd_jax.models.hf.weight_conversion import iterate_named_tensors
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.training.step import TrainStep
from tests import tiny_models
from tests.models.parity import compute_packed_logits, compute_reference_loss
from tests.tiny_models import LOW_WEIGHT_STD, compute_reference_logits, load_reference_model

SOURCE, TARGET = list(range(10, 30)), [0, 5, 6, 7, 8]


def load_with_random_adapters(name, dropout=0.0):
    """Returns (checkpoint config, params). Unlike after initialization, B is nonzero."""
    lora_config, rng = lora.LoraConfig(4, 8.0, dropout), np.random.default_rng(0)
    checkpoint_config = pretrained.load_checkpoint_config(name).with_lora(lora_config)
    adapters = jax.tree.map(
        lambda factor: factor + rng.normal(0, 0.05, factor.shape).astype(np.float32),
        lora_config.init_params(checkpoint_config.get_weight_mappings(), 0),
    )
    params = lora.combine_params(adapters, pretrained.load_params(checkpoint_config))
    return checkpoint_config, params


def export_to_peft(checkpoint_config, params, directory):
    adapter_files.save_adapter_config(checkpoint_config, directory)
    adapter_files.save_adapters(checkpoint_config, params, directory)
    base_model = load_reference_model(checkpoint_config.name)
    return peft.PeftModel.from_pretrained(base_model, directory, is_trainable=True)


def compute_unmerged_logits(checkpoint_config, params):
    model = checkpoint_config.build_model("float32")
    return compute_packed_logits(model, params, [SOURCE], [TARGET])


@pytest.mark.parametrize("kind", tiny_models.ALL_KINDS)
def test_merged_and_peft_exports_match_the_unmerged_model(tiny_model, tmp_path, kind):
    name = tiny_model(kind, weight_std=LOW_WEIGHT_STD)
    checkpoint_config, params = load_with_random_adapters(name)
    expected = compute_unmerged_logits(checkpoint_config, params)
    checkpoint_config.save(tmp_path / "merged")
    pretrained.save_params(checkpoint_config, params, tmp_path / "merged")
    merged_model = load_reference_model(tmp_path / "merged")
    peft_model = export_to_peft(checkpoint_config, params, tmp_path / "adapter")
    with torch.no_grad():
        for reference in (merged_model, peft_model):
            logits = compute_reference_logits(reference, SOURCE, TARGET)
            np.testing.assert_allclose(logits, expected, atol=1e-4)
        base_logits = compute_reference_logits(load_reference_model(name), SOURCE, TARGET)
    assert np.abs(base_logits.numpy() - expected).max() > 0.05
    linear_count = sum(isinstance(module, torch.nn.Linear) for module in merged_model.modules())
    assert len(peft_model.base_model.targeted_module_names) == linear_count - 1  # Not the LM head.
    _, _, reloaded_params = tiny_models.load_model(str(tmp_path / "adapter"))
    tiny_models.assert_trees_close(reloaded_params, params, rtol=0)


def test_a_sharded_bfloat16_export_is_close(tiny_model, tmp_path, monkeypatch):
    name = tiny_model("mistral", weight_std=LOW_WEIGHT_STD)
    checkpoint_config, params = load_with_random_adapters(name)
    monkeypatch.setattr(pretrained, "_MAX_SHARD_BYTES", 20_000)
    checkpoint_config.save(tmp_path, "bfloat16")
    pretrained.save_params(checkpoint_config, params, tmp_path, "bfloat16")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    expected = compute_unmerged_logits(checkpoint_config, params)
    logits = compute_reference_logits(load_reference_model(tmp_path), SOURCE, TARGET)
    assert np.linalg.norm(logits.detach().numpy() - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(("kind", "remat"), [("mistral", True), ("bart", False)])
def test_gradients_match_peft(tiny_model, tmp_path, kind, remat):
    name, turns = tiny_model(kind, weight_std=LOW_WEIGHT_STD), tiny_models.make_random_turns(4, 3)
    checkpoint_config, params = load_with_random_adapters(name)
    reference = export_to_peft(checkpoint_config, params, tmp_path)
    compute_reference_loss(reference, turns, 0.5, 0.3, 3).backward()
    model, batch = checkpoint_config.build_model("float32", remat), tiny_models.make_batch(turns, 2)
    objective = CombinedObjective(0.5, 0.3, 3)

    def compute_loss(trainable, frozen):
        params = lora.combine_params(trainable, frozen)
        denominators = objective.compute_denominators(batch)
        return objective(model, params, batch, denominators, tiny_models.SEED)[0]

    gradients = jax.jit(jax.grad(compute_loss))(*lora.partition_params(params))
    lora_config = checkpoint_config.model_config.lora
    mappings = lora_config.get_weight_mappings(checkpoint_config.get_weight_mappings())
    actual = dict(iterate_named_tensors(mappings, gradients))
    expected = {
        tensor_name.replace(".default", ""): tensor.grad.numpy()
        for tensor_name, tensor in reference.named_parameters()
        if tensor.requires_grad
    }
    tiny_models.assert_trees_close(actual, expected, atol=2e-5, rtol=1e-4)


def test_the_base_is_frozen_in_bfloat16_without_optimizer_state(tiny_model):
    checkpoint_config, params = load_with_random_adapters(tiny_model("llama"), dropout=0.5)
    train_step = TrainStep(checkpoint_config.build_model("bfloat16"), CombinedObjective())
    batch = tiny_models.make_batch(tiny_models.make_random_turns(2, 1), 0)
    state = train_step.init_state(params)
    assert state.frozen["decoder"]["layer_0"]["self_input"]["kernel"].dtype == "bfloat16"
    adapters, _ = lora.partition_params(params)
    assert jax.tree.structure(state.opt_state[0].mu) == jax.tree.structure(adapters)
    losses = []
    for seed, learning_rate in enumerate([0.0, 0.0, 0.01]):
        state, metrics = train_step(state, batch, learning_rate, seed)
        losses.append(metrics["loss"].item())
    assert len(set(losses)) == 3  # Only the adapters' dropout makes them differ.
    assert not any(jax.tree.leaves(jax.tree.map(np.allclose, state.params, adapters)))


def test_an_adapter_rejects_a_modified_base(tiny_model, tmp_path):
    base_directory = shutil.copytree(tiny_model("llama"), tmp_path / "base")
    checkpoint_config, _ = load_with_random_adapters(str(base_directory))
    adapter_files.save_adapter_config(checkpoint_config, tmp_path / "adapter")
    moved_base, adapter = str(base_directory.rename(tmp_path / "moved")), str(tmp_path / "adapter")
    with pytest.raises(InputError, match="If it has moved, change base_model_name_or_path"):
        pretrained.load_checkpoint_config(adapter)
    assert pretrained.load_checkpoint_config(adapter, moved_base).name == moved_base
    weights_path = tmp_path / "moved" / "model.safetensors"
    state_dict = safetensors.numpy.load_file(weights_path)
    state_dict["model.layers.1.self_attn.v_proj.weight"] += 1e-3
    safetensors.numpy.save_file(state_dict, weights_path)
    with pytest.raises(InputError, match="trained on other weights"):
        pretrained.load_checkpoint_config(adapter, moved_base)

"""Registers model families from outside the package, as a user's config file would."""

import dataclasses
import json
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.decoder_only import DecoderOnly
from ra2fd_jax.models.families import llama
from ra2fd_jax.models.families.registry import MODEL_FAMILIES, ModelFamily, register_model_family
from ra2fd_jax.models.hf import pretrained
from tests import tiny_models
from tests.models.parity import compute_packed_logits

SOURCE, TARGET = [7, 8, 9], [0, 5, 6]
# No built-in family combines biases with RMSNorm.
BIASED_LLAMA = ModelFamily(
    class_name="BiasedLlamaForCausalLM",
    parse_config=lambda config: dataclasses.replace(llama.parse_config(config), use_bias=True),
    get_weight_mappings=llama.get_weight_mappings,
    export_overrides={"pretraining_tp": 2},
)


@pytest.fixture(autouse=True)
def restore_registry():
    with mock.patch.dict(MODEL_FAMILIES):
        yield


def test_a_registered_family_loads_runs_and_exports(tmp_path):
    torch.manual_seed(0)
    reference_config = tiny_models.build_causal_config("llama", 20, dropout=0.0, rope=())
    reference_config.attention_bias = reference_config.mlp_bias = True
    reference = transformers.LlamaForCausalLM(reference_config).eval()
    with torch.no_grad():
        for tensor in reference.parameters():
            tensor.normal_(0.0, 0.3)
        expected = tiny_models.compute_reference_logits(reference, SOURCE, TARGET)
    reference.save_pretrained(tmp_path)
    config_path = tmp_path / "config.json"
    hf_config = json.loads(config_path.read_text()) | {"model_type": "biased_llama"}
    config_path.write_text(json.dumps(hf_config))
    with pytest.raises(InputError, match="model_type is 'biased_llama'"):
        pretrained.load_checkpoint_config(str(tmp_path))

    register_model_family("biased_llama", BIASED_LLAMA)
    checkpoint_config, model, params = tiny_models.load_model(str(tmp_path))
    logits = compute_packed_logits(model, params, [SOURCE], [TARGET])
    np.testing.assert_allclose(logits, expected, atol=1e-4)

    checkpoint_config.save(tmp_path / "export")
    pretrained.save_params(checkpoint_config, params, tmp_path / "export")
    exported_config, _, exported_params = tiny_models.load_model(str(tmp_path / "export"))
    assert exported_config.hf_config["architectures"] == ["BiasedLlamaForCausalLM"]
    assert exported_config.hf_config["pretraining_tp"] == 2
    tiny_models.assert_trees_close(exported_params, params, rtol=0)


def test_a_registration_can_replace_a_family_and_its_model_class(tiny_model):
    class CustomModel(DecoderOnly):
        pass

    register_model_family("llama", dataclasses.replace(llama.LLAMA, build_model=CustomModel))
    checkpoint_config = pretrained.load_checkpoint_config(tiny_model("llama"))
    assert type(checkpoint_config.build_model("float32")) is CustomModel


def test_registering_another_type_is_an_error():
    with pytest.raises(InputError, match="family must be a ModelFamily, not module"):
        register_model_family("llama", llama)

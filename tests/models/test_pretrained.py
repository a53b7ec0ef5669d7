"""Loads and saves checkpoints in Hugging Face's formats."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf import pretrained, weight_files
from tests import tiny_models
from tests.models.parity import compute_packed_logits


@pytest.fixture
def bart_directory(tiny_model, tmp_path):
    """A copy of the tiny BART that the test may modify."""
    return Path(shutil.copytree(tiny_model("bart"), tmp_path / "model"))


def load_params(name):
    return pretrained.load_params(pretrained.load_checkpoint_config(str(name)))


def edit_state_dict(directory, edit):
    state_dict = safetensors.numpy.load_file(directory / "model.safetensors")
    edit(state_dict)
    safetensors.numpy.save_file(state_dict, directory / "model.safetensors")


@pytest.mark.parametrize("kind", tiny_models.ALL_KINDS)
def test_transformers_loads_an_export(tiny_model, kind, tmp_path):
    checkpoint_config, _, params = tiny_models.load_model(tiny_model(kind))
    checkpoint_config.save(tmp_path)
    pretrained.save_params(checkpoint_config, params, tmp_path)
    exported, original = map(tiny_models.load_reference_model, (tmp_path, tiny_model(kind)))
    assert exported.config.architectures == [type(original).__name__]
    assert torch.equal(
        tiny_models.compute_reference_logits(exported, [7, 8, 9], [0, 5]),
        tiny_models.compute_reference_logits(original, [7, 8, 9], [0, 5]),
    )
    tiny_models.assert_trees_close(load_params(tmp_path), params, rtol=0)


def test_every_mismatched_tensor_is_reported(bart_directory):
    def corrupt_tensors(state_dict):
        del state_dict["model.encoder.layers.0.fc1.bias"]
        state_dict["model.extra"] = np.zeros(1)
        state_dict["model.decoder.layers.1.fc2.weight"] = np.zeros((2, 3))
        state_dict["model.encoder.embed_tokens.weight"] = state_dict["model.shared.weight"] + 1

    edit_state_dict(bart_directory, corrupt_tensors)
    with pytest.raises(InputError) as raised:
        load_params(bart_directory)
    for message in ("fc1.bias is missing", "extra is unknown", "(2, 3), not (32, 40)", "differs"):
        assert message in str(raised.value)


@pytest.mark.parametrize("alias", ["model.decoder.embed_tokens.weight", "lm_head.weight"])
def test_tied_embeddings_load_from_an_alias(tiny_model, bart_directory, alias):
    def rename_embeddings(state_dict):
        state_dict[alias] = state_dict.pop("model.shared.weight")

    edit_state_dict(bart_directory, rename_embeddings)
    expected = load_params(tiny_model("bart"))
    tiny_models.assert_trees_close(load_params(bart_directory), expected, rtol=0)


def test_an_untied_lm_head_is_required(bart_directory):
    config_path = bart_directory / "config.json"
    hf_config = json.loads(config_path.read_text()) | {"tie_word_embeddings": False}
    config_path.write_text(json.dumps(hf_config))
    with pytest.raises(InputError, match=r"lm_head\.weight is missing"):
        load_params(bart_directory)


def test_sharded_bfloat16_weights_load_as_float32(tiny_model, tmp_path):
    reference = tiny_models.load_reference_model(tiny_model("t5"))
    reference.bfloat16().save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    params = load_params(tmp_path)
    assert params["embedding"].dtype == np.float32
    tiny_models.assert_trees_close(params, load_params(tiny_model("t5")), rtol=2**-8)


def test_a_float16_flax_checkpoint_of_transformers_4_loads():
    directory = Path(__file__).parent / "flax_bart"
    expected = json.loads((directory / "expected.json").read_text())
    _, model, params = tiny_models.load_model(str(directory))
    logits = compute_packed_logits(model, params, [expected["source"]], [expected["target"]])
    np.testing.assert_allclose(logits, expected["logits"], atol=1e-4)


def test_a_pickle_is_never_loaded(bart_directory):
    (bart_directory / "model.safetensors").rename(bart_directory / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"is a pickle.*save_pretrained"):
        load_params(bart_directory)


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("model.safetensors", "truncated", "model.safetensors is damaged"),
        ("config.json", '{"model_type": "gpt2"}', "'gpt2'; supported are bart, t5"),
        ("config.json", '{"model_type": "bart"}', "'d_model' is missing"),
        ("config.json", "[]", "must be an object"),
        ("config.json", '{"model_type": ["bart"]}', "supported are bart, t5"),
    ],
)
def test_a_damaged_file_is_reported(bart_directory, filename, content, message):
    (bart_directory / filename).write_text(content)
    with pytest.raises(InputError, match=message):
        load_params(bart_directory)


def test_a_nonexistent_path_is_reported(tmp_path):
    with pytest.raises(InputError, match="is not a directory"):
        pretrained.load_checkpoint_config(str(tmp_path / "absent"))


def test_only_non_special_tokens_need_an_embedding(bart_directory):
    """bart-large-cnn's tokenizer has one token more than its model: <mask>."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(bart_directory)
    tokenizer.add_special_tokens({"mask_token": "<last>"})
    tokenizer.save_pretrained(bart_directory)
    model_config = ModelSpec.load(str(bart_directory)).checkpoint_config.model_config
    assert model_config.vocab_size == len(tokenizer) - 1
    tokenizer.add_tokens(["newword"])
    tokenizer.save_pretrained(bart_directory)
    with pytest.raises(InputError, match="the model has only"):
        ModelSpec.load(str(bart_directory))


def test_an_unreachable_hub_is_not_reported_as_a_missing_file(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="cannot be reached"):
        weight_files.find_weights("someone/model")
    repository = tmp_path / "models--someone--model"
    flax_path = repository / "snapshots" / "abc" / "flax_model.msgpack"
    absence_markers = [
        repository / ".no_exist/abc" / filename
        for filename in ("model.safetensors", weight_files.SHARD_INDEX_FILE)
    ]
    for path in [flax_path, *absence_markers, repository / "refs" / "main"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("abc")
    assert weight_files.find_weights("someone/model") == flax_path

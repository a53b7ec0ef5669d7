"""TextEncoderRunner against transformers."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import transformers

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf.encoder_checkpoint import EncoderCheckpoint
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.retrieval.encoder_runner import TextEncoderRunner
from ra2fd_jax.storage.files import write_json
from tests import tiny_encoders, tiny_models
from tests.tiny_encoders import KINDS, compute_reference_embeddings, compute_reference_outputs

_WORDS, _GENERATOR = tiny_models.DEMO_TEXT.split(), np.random.default_rng(0)
_WORD_COUNTS = (*_GENERATOR.integers(1, 20, 40), 300)
TEXTS = [" ".join(_GENERATOR.choice(_WORDS, word_count)) for word_count in _WORD_COUNTS]
TEXTS += ["", "a [SEP] b </s> c", *["no"] * 30]
PAIRS = list(zip(TEXTS[:41], TEXTS[40::-1], strict=True))


def assert_all_close(actual_arrays, expected_arrays, tolerance=2e-5):
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(actual, expected, atol=tolerance)


def load_runner(name, output_type):
    return TextEncoderRunner.load(str(name), output_type, "float32")


@pytest.mark.parametrize("kind", KINDS)
def test_packed_texts_match_unbatched_transformers(kind, tiny_encoder):
    name = tiny_encoder(kind)
    hidden_states = load_runner(name, "states")(TEXTS, 160)
    assert_all_close(hidden_states, compute_reference_outputs(name, TEXTS))
    embeddings = load_runner(name, "vectors")(TEXTS, 160)
    assert_all_close(embeddings, compute_reference_embeddings(name, TEXTS))


@pytest.mark.parametrize("kind", KINDS)
def test_pair_scores_match_transformers_before_and_after_saving(kind, tiny_encoder, tmp_path):
    name = tiny_encoder(kind, labels=("no", "maybe", "yes"))
    runner = load_runner(name, "scores")
    assert runner.checkpoint.labels == ("no", "maybe", "yes")
    assert_all_close(runner(PAIRS, 160), compute_reference_outputs(name, PAIRS))
    runner.checkpoint.save(runner.checkpoint.open_params(), tmp_path)
    Tokenizer(name).save(tmp_path)
    saved_scores = compute_reference_outputs(tmp_path, PAIRS[:3])
    assert_all_close(saved_scores, compute_reference_outputs(name, PAIRS[:3]), tolerance=0)


def test_cls_pooling_and_legacy_tensor_names(tiny_encoder, tmp_path):
    directory = shutil.copytree(tiny_encoder(), tmp_path / "model")
    cls_states = [states[0] for states in compute_reference_outputs(directory, TEXTS[:5])]
    expected = [state / np.linalg.norm(state) for state in cls_states]
    weights_path = directory / "model.safetensors"
    legacy_tensors = {
        f"bert.{name}".replace("Norm.weight", "Norm.gamma"): tensor
        for name, tensor in safetensors.numpy.load_file(weights_path).items()
    }
    safetensors.numpy.save_file(legacy_tensors, weights_path)
    write_json(directory / "1_Pooling/config.json", {"pooling_mode_cls_token": True})
    assert_all_close(load_runner(directory, "vectors")(TEXTS[:5]), expected)
    write_json(directory / "1_Pooling/config.json", {"pooling_mode_max_tokens": True})
    with pytest.raises(InputError, match="only mean pooling"):
        load_runner(directory, "vectors")


def test_new_scoring_head_is_a_linear_layer_over_the_mean_state(tiny_encoder, tmp_path):
    name = tiny_encoder("roberta")
    with pytest.raises(InputError, match="no head that scores a pair"):
        load_runner(name, "scores")
    checkpoint = EncoderCheckpoint.open(name, "scores")
    params = checkpoint.open_params(init_missing_head=True)
    checkpoint.save(params, tmp_path)
    Tokenizer(name).save(tmp_path)
    saved_states = compute_reference_outputs(tmp_path, ["Any parking?"])
    assert_all_close(saved_states, compute_reference_outputs(name, ["Any parking?"]), tolerance=0)
    inputs = tiny_encoders.build_tokenizer("roberta")(*PAIRS[1], return_tensors="pt")
    mean_state = transformers.AutoModel.from_pretrained(name)(**inputs)[0][0].mean(0)
    head = {key: np.asarray(parameter) for key, parameter in params["score"].items()}
    expected = head["kernel"] @ mean_state.detach().numpy() + head["bias"]
    assert_all_close(load_runner(tmp_path, "scores")(PAIRS[1:2]), [expected])


def test_unsupported_architecture_or_layer_count_is_rejected(tiny_model, tiny_encoder):
    with pytest.raises(InputError, match="'bart'; supported are bert, roberta"):
        load_runner(tiny_model("bart"), "vectors")
    with pytest.raises(InputError, match="only 2 layers, not 17"):
        TextEncoderRunner.load(tiny_encoder(), "states", num_layers=17)


@pytest.mark.download
def test_default_encoders_match_transformers():
    texts = [json.loads(line)["response"] for line in tiny_models.DEMO_TEXT.splitlines()[:6]]
    name = "sentence-transformers/all-MiniLM-L6-v2"
    assert_all_close(load_runner(name, "vectors")(texts), compute_reference_embeddings(name, texts))
    name, pairs = "cross-encoder/ms-marco-MiniLM-L6-v2", list(zip(texts, texts[::-1], strict=True))
    assert_all_close(load_runner(name, "scores")(pairs), compute_reference_outputs(name, pairs))

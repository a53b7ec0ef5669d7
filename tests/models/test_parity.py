"""Compares logits and gradients with those of transformers."""

import numpy as np
import pytest
import torch
import transformers

from ra2fd_jax import Responder
from ra2fd_jax.models.relative_positions import compute_relative_bias
from ra2fd_jax.objectives.combined import CombinedObjective
from tests import tiny_models
from tests.models.parity import (
    assert_same_logits,
    compute_loss_and_gradients,
    compute_reference_loss,
)


@pytest.mark.parametrize("kind", tiny_models.ALL_KINDS)
def test_tiny_model_logits_match(tiny_model, kind):
    rng = np.random.default_rng(0)
    sources = [tiny_models.make_random_ids(rng, length, length) for length in (40, 1, 9)]
    targets = [tiny_models.make_random_ids(rng, length, length) for length in (3, 30, 1)]
    assert_same_logits(tiny_model(kind), sources, targets)


@pytest.mark.download
@pytest.mark.parametrize(
    "name", ["facebook/bart-base", "google-t5/t5-small", "google/flan-t5-small"]
)
def test_pretrained_logits_and_beams_match(name):
    texts = ["Does the Acorn Guest House allow pets?", "translate English to German: It is free."]
    responder = Responder.load(name, dtype="float32")
    encode = responder.model_spec.tokenizer.encode
    start_token_id = responder.model_spec.resolve_generation_config().decoder_start_token_id
    targets = [[start_token_id, *ids] for ids in encode(["No, sorry.", "Gut."])]
    assert_same_logits(name, encode(texts), targets)

    options = {"num_beams": 5, "num_return_sequences": 3, "max_new_tokens": 16}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    expected_ids = tiny_models.load_reference_model(name).generate(**inputs, **options)
    expected = tokenizer.batch_decode(expected_ids, skip_special_tokens=True)
    assert responder.generate(texts, **options) == expected


@pytest.mark.parametrize("kind", tiny_models.ALL_KINDS)
def test_student_loss_and_gradients_match(tiny_model, kind):
    name = tiny_model(kind, weight_std=tiny_models.LOW_WEIGHT_STD)
    turns, reference = tiny_models.make_random_turns(5, 5), tiny_models.load_reference_model(name)
    expected_loss = compute_reference_loss(
        reference, turns, alpha=0.5, margin=0.3, candidate_count=5
    )
    expected_loss.backward()
    objective = CombinedObjective(0.5, 0.3, 5)
    loss, gradients = compute_loss_and_gradients(name, turns, objective, "float32")
    assert loss == pytest.approx(expected_loss.item(), abs=1e-4)
    assert not gradients.pop("final_logits_bias", np.zeros(1)).any()
    expected = {name: tensor.grad.numpy() for name, tensor in reference.named_parameters()}
    tiny_models.assert_trees_close(gradients, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["bart", "flan", "llama"])
def test_bfloat16_gradients_are_float32_and_close_to_float32_gradients(tiny_model, kind):
    """The sizes are large enough for the attention matmuls to use bfloat16 too."""
    name = tiny_model(kind, weight_std=0.03, hidden_size=192)
    turns = tiny_models.make_random_turns(5, 3)
    _, expected = compute_loss_and_gradients(name, turns, CombinedObjective(), "float32")
    _, actual = compute_loss_and_gradients(name, turns, CombinedObjective(), "bfloat16")
    assert any((actual[tensor_name] != expected[tensor_name]).any() for tensor_name in expected)
    for tensor_name, gradient in expected.items():
        assert actual[tensor_name].dtype == np.float32
        error = np.linalg.norm(actual[tensor_name] - gradient)
        assert error < 0.05 * np.linalg.norm(gradient) + 1e-4


@pytest.mark.parametrize("bidirectional", [True, False])
def test_relative_buckets_match_at_every_distance(bidirectional):
    from transformers.models.t5.modeling_t5 import T5Attention

    positions, table = np.arange(601), np.arange(32.0)[:, None]
    buckets = compute_relative_bias(table, np.array([[300]]), positions[None], 128, bidirectional)
    expected = T5Attention._relative_position_bucket(torch.tensor(positions - 300), bidirectional)
    assert buckets.ravel().tolist() == expected.tolist()

import jax
import numpy as np
import pytest
import torch

from ra2fd_jax.models.hf.encoder_checkpoint import EncoderCheckpoint
from ra2fd_jax.objectives.retrieval_loss import RetrievalLoss
from ra2fd_jax.preprocessing.retrieval_batches import RetrievalBatches
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.retrieval.encoder_runner import tokenize_encoder_inputs
from ra2fd_jax.training.step import TrainStep
from tests import tiny_models
from tests.tiny_encoders import compute_reference_embeddings, compute_reference_outputs

_WORDS, _RNG = tiny_models.DEMO_TEXT.split(), np.random.default_rng(0)
# Each turn has two queries, the gold snippet, and up to three negatives.
TURNS = [[" ".join(_RNG.choice(_WORDS, 4)) for _ in range(3 + index % 4)] for index in range(5)]


def compute_step_metrics(name, output_type, texts_by_turn, query_weights=(), microbatch_count=1):
    checkpoint, tokenizer = EncoderCheckpoint.open(name, output_type), Tokenizer(name)
    batches = RetrievalBatches(
        lambda index, _: tokenize_encoder_inputs(checkpoint, tokenizer, texts_by_turn[index], 64),
        len(texts_by_turn),
        batch_size=6,
        epochs=1,
        seed=0,
        max_length=64,
        microbatch_count=microbatch_count,
    )
    model, loss = checkpoint.build_model("float32"), RetrievalLoss(6, 4, query_weights)
    train_step = TrainStep(model, loss, microbatch_count=microbatch_count)
    _, metrics = train_step(train_step.init_state(checkpoint.open_params()), batches[0], 0.0, 0)
    return jax.tree.map(float, metrics)


def compute_cross_entropy(logits_by_turn):
    return np.mean([-torch.tensor(logits).log_softmax(0)[0].item() for logits in logits_by_turn])


def test_cross_encoder_loss_matches_pytorch_with_and_without_accumulation(tiny_encoder):
    name = tiny_encoder(labels=("score",))
    pairs_by_turn = [[(texts[0], snippet) for snippet in texts[2:]] for texts in TURNS]
    expected_loss = compute_cross_entropy(
        [np.concatenate(compute_reference_outputs(name, pairs)) for pairs in pairs_by_turn]
    )
    metrics = compute_step_metrics(name, "scores", pairs_by_turn)
    assert metrics["loss"] == pytest.approx(expected_loss, abs=1e-5)
    accumulated_metrics = compute_step_metrics(name, "scores", pairs_by_turn, microbatch_count=2)
    assert accumulated_metrics == pytest.approx(metrics, rel=1e-4)


def test_bi_encoder_loss_matches_pytorch(tiny_encoder):
    name, logits_by_turn = tiny_encoder(), []
    for texts in TURNS:
        embeddings = compute_reference_embeddings(name, texts)
        logits_by_turn.append(20 * embeddings[2:] @ (0.75 * embeddings[0] + 0.25 * embeddings[1]))
    metrics = compute_step_metrics(name, "vectors", TURNS, query_weights=(0.75, 0.25))
    assert metrics["loss"] == pytest.approx(compute_cross_entropy(logits_by_turn), abs=1e-4)
    assert np.isfinite(metrics["gradient_norm"])

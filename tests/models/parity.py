"""Helpers that compare logits and losses with those of transformers."""

import jax
import numpy as np
import torch

from ra2fd_jax.preprocessing.batches import pack_sources
from tests import tiny_models


def compute_packed_logits(model, params, sources, targets):
    """Returns the logits of all `targets`, with all pairs packed into one padded row."""
    source = pack_sources([sources], sum(map(len, sources)) + 3)
    target = pack_sources([targets], sum(map(len, targets)) + 2)
    attention_mask = np.tril(target.segments[:, :, None] == target.segments[:, None, :])

    @jax.jit
    def compute_logits(params):
        states = model.decode(params, model.encode(params, source), target, attention_mask)
        return model.compute_logits(params, states.hidden_states)

    return compute_logits(params)[0, :-2]


def assert_same_logits(name, sources, targets):
    _, model, params = tiny_models.load_model(name)
    reference = tiny_models.load_reference_model(name)
    with torch.no_grad():
        expected = [
            tiny_models.compute_reference_logits(reference, source, target)
            for source, target in zip(sources, targets, strict=True)
        ]
    actual = compute_packed_logits(model, params, sources, targets)
    np.testing.assert_allclose(actual, torch.cat(expected), atol=1e-4, rtol=0)


def compute_loss_and_gradients(name, turns, objective, dtype):
    """Returns the gradients under transformers' tensor names."""
    checkpoint_config, model, params = tiny_models.load_model(name, dtype)
    start_token_id = checkpoint_config.hf_generation_config.get("decoder_start_token_id", 0)
    batch = tiny_models.make_batch(turns, start_token_id)

    def compute_loss(params):
        denominators = objective.compute_denominators(batch)
        return objective(model, params, batch, denominators, tiny_models.SEED)[0]

    loss, gradients = jax.jit(jax.value_and_grad(compute_loss))(params)
    return loss, tiny_models.convert_to_state_dict(checkpoint_config, gradients)


def compute_reference_loss(reference, turns, alpha, margin, candidate_count):
    """Computes eqs. 4 to 7 of RA2FD, one candidate at a time."""
    nll, token_count, margin_loss = 0, 0, 0
    for source, targets in turns:
        scores = [_compute_mean_log_likelihood(reference, source, target) for target in targets]
        nll -= scores[0] * len(targets[0])
        token_count += len(targets[0])
        for rank, score in enumerate(scores):
            for lower_ranked_score in scores[rank + 1 :]:
                margin_loss += torch.relu(margin - (score - lower_ranked_score)) / candidate_count
    return nll / token_count + alpha * margin_loss / len(turns)


def _compute_mean_log_likelihood(reference, source, target):
    if reference.config.is_encoder_decoder:
        return -reference(torch.tensor([source]), labels=torch.tensor([target])).loss
    labels = torch.tensor([[-100] * len(source) + target])
    return -reference(torch.tensor([source + target]), labels=labels).loss

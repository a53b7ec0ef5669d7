import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ra2fd_jax.models import dropout
from ra2fd_jax.models.dropout import apply_dropout
from tests import tiny_models

ONES = jnp.ones((300, 768))


def test_dropout_zeroes_the_given_fraction_and_preserves_the_mean():
    outputs = np.asarray(apply_dropout(ONES, 0.1, jnp.uint32(0), "scope"))
    assert np.unique(outputs) == pytest.approx([0, 1 / 0.9])
    assert (outputs == 0).mean() == pytest.approx(0.1, abs=0.003)
    assert apply_dropout(ONES, 0.1, None, "scope") is ONES


def test_masks_are_uncorrelated_between_seeds_scopes_and_adjacent_elements():
    masks = [apply_dropout(ONES, 0.5, jnp.uint32(seed), scope) for seed in (0, 1) for scope in "ab"]
    masks += [np.roll(masks[0], 1, axis) for axis in (0, 1)]
    for first, second in itertools.combinations(masks, 2):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.01


def test_every_dropout_in_a_model_has_a_distinct_seed_or_scope(tiny_model, monkeypatch):
    _, model, params = tiny_models.load_model(tiny_model("t5", dropout=0.1))
    calls = []

    def record_call(seed, scope):
        calls.append((int(seed), scope))
        return seed

    monkeypatch.setattr(dropout, "fold_in_name", record_call)
    batch = tiny_models.make_batch(tiny_models.make_random_turns(2, 1), 0)
    jax.eval_shape(
        lambda params: tiny_models.compute_log_likelihoods(model, params, batch, np.uint32(7)),
        params,
    )
    # Two around each stack, four in each encoder layer, and six in each decoder layer.
    assert len(set(calls)) == len(calls) == 2 * 2 + 2 * 4 + 2 * 6
    # The scope names determine the result of a run with a fixed seed.
    sublayer_scopes = "self_weights self cross_weights cross feed_forward/hidden feed_forward"
    layer_scopes = {f"layer_{index}/{name}" for index in (0, 1) for name in sublayer_scopes.split()}
    assert {scope for _, scope in calls} == {"first", "last", *layer_scopes}

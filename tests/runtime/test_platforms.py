"""The CPU's kernels must agree with the plain forms that accelerators use."""

import jax
import numpy as np
import pytest

from ra2fd_jax.runtime.platforms import ACCELERATOR, CPU, get_platform, use_platform
from tests import tiny_models


def test_use_platform_overrides_the_default_temporarily():
    default = CPU if jax.default_backend() == "cpu" else ACCELERATOR
    assert get_platform() is default
    for platform in (CPU, ACCELERATOR):
        with use_platform(platform):
            assert get_platform() is platform
        assert get_platform() is default


@pytest.mark.parametrize(
    ("platform", "expected"), [(CPU, [32, 48, 64, 96, 192]), (ACCELERATOR, [128] * 4 + [256])]
)
def test_pad_source_length(platform, expected):
    assert [platform.pad_source_length(length) for length in (1, 33, 49, 96, 129)] == expected


def test_logsumexp_agrees_between_platforms():
    logits = np.random.default_rng(0).normal(0, 50, (3, 256)).astype(np.float32)
    logits[:, 100:] = -np.inf
    actual, expected = (jax.jit(platform.logsumexp)(logits) for platform in (CPU, ACCELERATOR))
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_rematerialized_gradients_and_attention_agree_between_platforms(tiny_model):
    name = tiny_model("mistral", dropout=0.1, weight_std=0.1)
    checkpoint_config, _, params = tiny_models.load_model(name)
    model = checkpoint_config.build_model("float32", remat=True)
    tokens = tiny_models.make_batch(tiny_models.make_random_turns(2, 1), 0).source
    attention_mask = np.tril(tokens.segments[:, :, None] == tokens.segments[:, None, :])

    def compute_loss(params):
        memory = model.encode(params, tokens, tiny_models.SEED)
        states = model.decode(params, memory, tokens, attention_mask, tiny_models.SEED)
        loss = states.hidden_states.mean() + (states.source_attention**2).mean()
        return loss, states.source_attention

    results = []
    for platform in (CPU, ACCELERATOR):
        with use_platform(platform):
            # Each `jax.grad` is a new function, so `jax.jit` traces it again.
            traced = jax.jit(jax.grad(compute_loss, has_aux=True)).trace(params)
        assert ("prevent_cse" in str(traced.jaxpr)) == (platform is ACCELERATOR)  # jax.checkpoint
        results.append(traced.lower().compile()(params))
    tiny_models.assert_trees_close(*results, atol=1e-6, rtol=1e-4)

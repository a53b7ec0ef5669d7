"""The loss term registry, on a bigram model that compiles quickly."""

import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.protocol import DecoderStates, Memory
from ra2fd_jax.objectives import loss_terms
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.objectives.loss_terms import register_loss_term
from ra2fd_jax.preprocessing.batches import make_example
from ra2fd_jax.preprocessing.packing import PackedBatches
from ra2fd_jax.training.step import TrainStep

LOGITS_BY_TOKEN = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
START_ID = 0
# The ranked candidates of three turns, whose best ones differ in length.
CANDIDATES = [[[2, 3, 4, 1], [2, 5, 1]], [[6, 1], [7, 7, 1]], [[1]]]


@dataclasses.dataclass(frozen=True)
class BigramModel:
    """Ignores the source. The logits are the row of a table for the previous token."""

    def encode(self, params, source, seed):
        return Memory((), source, None)

    def decode(self, params, memory, target, attention_mask, seed, embeddings):
        return DecoderStates(params["table"][target.ids], None)

    def compute_logits(self, params, hidden_states):
        return hidden_states

    def get_frozen_dtype(self, name, stored_dtype):
        return stored_dtype


@pytest.fixture(autouse=True)
def _isolate_registry(monkeypatch):
    monkeypatch.setattr(loss_terms, "LOSS_TERMS", {})


def compute_z_loss(inputs):
    squares = inputs.decoder_output.log_normalizers**2
    return (squares * inputs.best_candidate_mask).sum() / inputs.denominators.token_count


def compute_step_metrics(objective, microbatch_count=1):
    train_step = TrainStep(BigramModel(), objective, microbatch_count=microbatch_count)
    examples = [make_example([2], candidates, START_ID) for candidates in CANDIDATES]
    batch = PackedBatches(examples, len(examples), 1, 0, train_step.shard_count)[0]
    _, metrics = train_step(train_step.init_state({"table": LOGITS_BY_TOKEN}), batch, 0.0, 0)
    return jax.tree.map(float, metrics)


def test_extra_term_is_weighted_logged_and_invariant_to_microbatching():
    register_loss_term("z_loss", compute_z_loss)
    objective = CombinedObjective(0.5, 6.0, 2, extra_terms=(("z_loss", 0.1),))
    metrics = compute_step_metrics(objective)
    input_ids = [token for best, *_ in CANDIDATES for token in [START_ID, *best[:-1]]]
    log_normalizers = np.log(np.exp(LOGITS_BY_TOKEN[input_ids]).sum(-1))
    assert metrics["z_loss"] == pytest.approx(np.mean(log_normalizers**2), rel=1e-5)
    expected_loss = metrics["nll"] + 0.5 * metrics["contrastive"] + 0.1 * metrics["z_loss"]
    assert metrics["loss"] == pytest.approx(expected_loss)
    assert compute_step_metrics(objective, microbatch_count=3) == pytest.approx(metrics, rel=1e-5)


def test_registering_a_name_again_does_not_reuse_the_compiled_step():
    register_loss_term("penalty", lambda inputs: jnp.float32(1))
    first_objective = CombinedObjective(extra_terms=(("penalty", 1.0),))
    first_metrics = compute_step_metrics(first_objective)
    register_loss_term("penalty", lambda inputs: inputs.params["table"].sum())
    second_metrics = compute_step_metrics(CombinedObjective(extra_terms=(("penalty", 1.0),)))
    assert first_metrics["penalty"] == 1
    assert second_metrics["penalty"] == pytest.approx(LOGITS_BY_TOKEN.sum(), abs=1e-4)
    assert second_metrics["gradient_norm"] == pytest.approx(8, abs=0.1)  # 64 gradients near 1.
    assert compute_step_metrics(first_objective) == first_metrics


def test_equal_objectives_hash_equally_even_if_built_from_lists():
    register_loss_term("z_loss", compute_z_loss)
    objective = CombinedObjective(extra_terms=(("z_loss", 1.0),))
    assert len({objective, CombinedObjective(extra_terms=[["z_loss", 1]])}) == 1
    assert dataclasses.replace(objective) == objective


@pytest.mark.parametrize(
    ("extra_terms", "message"),
    [
        ((("z_los", 1.0),), "Unknown loss term 'z_los'. Registered terms: z_loss"),
        ((("z_loss", 1.0), ("z_loss", 2.0)), "contains 'z_loss' twice"),
        ((("z_loss", float("nan")),), "'z_loss' must be finite, not nan"),
        ((("z_loss", "1"),), "'z_loss' must be finite, not '1'"),
        (("z_loss", 1.0), r"\(name, weight\) pairs, not 'z_loss'"),
    ],
)
def test_invalid_extra_terms_raise_at_construction(extra_terms, message):
    register_loss_term("z_loss", compute_z_loss)
    with pytest.raises(InputError, match=message):
        CombinedObjective(extra_terms=extra_terms)


@pytest.mark.parametrize(
    ("name", "term", "message"),
    [
        ("nll", compute_z_loss, "'nll' is reserved"),
        ("z/loss", compute_z_loss, "must be a Python identifier, not 'z/loss'"),
        ("z_loss", 0.1, "must be a hashable callable, not 0.1"),
    ],
)
def test_invalid_registration_raises(name, term, message):
    with pytest.raises(InputError, match=message):
        register_loss_term(name, term)


def test_term_that_returns_an_array_raises():
    register_loss_term("per_node", lambda inputs: inputs.decoder_output.log_normalizers)
    with pytest.raises(InputError, match="'per_node' must return a scalar, not an array of shape"):
        compute_step_metrics(CombinedObjective(extra_terms=(("per_node", 1.0),)))


def test_registry_does_not_import_jax():
    code = "import sys, ra2fd_jax.objectives.loss_terms; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)

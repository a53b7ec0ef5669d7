import jax
import numpy as np
import pytest
import torch

from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.objectives.span_loss import apply_passage_dropout
from ra2fd_jax.preprocessing.batches import (
    ROLE_GROUNDING,
    ROLE_PASSAGE,
    BatchShape,
    make_example,
    pack_batch,
)
from tests import tiny_models

# The source ids, the index range of each span, and the numbers of the gold spans.
TURNS = [
    (list(range(10, 34)), [range(3, 8), range(8, 12), range(12, 23)], (2,)),
    (list(range(40, 52)), [range(2, 4), range(4, 6), range(6, 10)], (1, 3)),
    (list(range(60, 70)), [range(1, 9)], (1,)),
]
EXAMPLES = [
    make_example(source, [[5, 6, 1]], 0, span_ranges, grounding)
    for source, span_ranges, grounding in TURNS
]
BATCH = pack_batch([EXAMPLES[:2], EXAMPLES[2:]], 2, BatchShape(40, 8, 1, 8))


def run_objective(objective, model, params, batch):
    denominators = objective.compute_denominators(batch)
    jitted_objective = jax.jit(objective, static_argnums=0)
    return jitted_objective(model, params, batch, denominators, tiny_models.SEED)


def test_span_loss_is_the_cross_entropy_of_the_start_and_end_positions(tiny_model):
    name = tiny_model("t5")
    _, model, params = tiny_models.load_model(name)
    params["span_head"] = np.random.default_rng(0).normal(size=(2, 32)).astype(np.float32)
    loss, metrics = run_objective(CombinedObjective(span_loss=0.5), model, params, BATCH)
    encoder, expected_losses = tiny_models.load_reference_model(name).get_encoder(), []
    for (source, *_), positions in zip(TURNS, [(8, 11), (2, 9), (1, 8)], strict=True):
        hidden_states = encoder(torch.tensor([source])).last_hidden_state[0]
        logits = torch.tensor(params["span_head"]) @ hidden_states.T
        cross_entropy = torch.nn.functional.cross_entropy(logits, torch.tensor(positions))
        expected_losses.append(cross_entropy.item())
    assert metrics["span"] == pytest.approx(np.mean(expected_losses), abs=1e-4)
    assert loss == pytest.approx(metrics["nll"] + 0.5 * metrics["span"])


def test_passage_dropout_masks_one_window_and_keeps_the_grounding_and_the_dialogue():
    sample_segments = jax.jit(lambda seed: apply_passage_dropout(BATCH, 0.25, seed).segments)
    windows = set()
    for seed in range(200):
        is_dropped = np.asarray(sample_segments(np.uint32(seed))) != BATCH.source.segments
        assert (BATCH.source_roles[is_dropped] == ROLE_PASSAGE).all()
        windows.add(tuple(np.flatnonzero(is_dropped[0, :24])))
    grounding_indices = set(np.flatnonzero(BATCH.source_roles[0] == ROLE_GROUNDING))
    assert windows == {
        tuple(sorted(set(range(start, start + 5)) - grounding_indices)) for start in range(3, 19)
    }


@pytest.mark.parametrize("rate", [0.0, 1.0])
def test_dropped_tokens_do_not_affect_the_loss(tiny_model, rate):
    _, model, params = tiny_models.load_model(tiny_model("bart"))
    changed_ids = np.where(BATCH.source_roles == ROLE_PASSAGE, 99, BATCH.source.ids)
    changed_batch = BATCH._replace(source=BATCH.source._replace(ids=changed_ids))
    objective = CombinedObjective(passage_dropout=rate)
    loss, _ = run_objective(objective, model, params, BATCH)
    changed_loss, _ = run_objective(objective, model, params, changed_batch)
    assert np.isclose(loss, changed_loss, atol=1e-6) == (rate == 1)

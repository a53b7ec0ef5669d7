import jax
import pytest
import torch
from flax import traverse_util

from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.preprocessing.batches import make_example
from ra2fd_jax.preprocessing.packing import PackedBatches
from ra2fd_jax.training.step import TrainStep
from tests import tiny_models
from tests.models.parity import compute_reference_loss

TURNS = tiny_models.make_random_turns(8, 3)
STUDENT_OBJECTIVE = CombinedObjective(alpha=0.5, margin=6.0, candidates=3)
LEARNING_RATE = 0.01


def compute_quadratic_loss(arrays):
    return sum(((array - 3) ** 2).sum() for array in arrays)


class QuadraticLoss:
    """Depends on the parameters alone."""

    def compute_denominators(self, batch):
        return None

    def __call__(self, model, params, batch, denominators, seed):
        return compute_quadratic_loss(jax.tree.leaves(params)), {}


def run_steps(name, step_count=1, objective=STUDENT_OBJECTIVE, **settings):
    """Returns the metrics of each step and the final state, on the host."""
    _, model, params = tiny_models.load_model(name)
    train_step = TrainStep(model, objective, **settings)
    examples = [make_example(source, candidates, 0) for source, candidates in TURNS]
    batches = PackedBatches(examples, len(TURNS), step_count, 0, train_step.shard_count)
    state, metrics_by_step = train_step.init_state(params), []
    for step in range(step_count):
        state, metrics = train_step(state, batches[step], LEARNING_RATE, step)
        metrics_by_step.append(metrics)
    return jax.device_get((metrics_by_step, state))


def convert_to_state_dict(name, params):
    return tiny_models.convert_to_state_dict(pretrained.load_checkpoint_config(name), params)


def test_metrics_match_pytorch(tiny_model):
    name = tiny_model("flan", weight_std=tiny_models.LOW_WEIGHT_STD)
    (metrics,), _ = run_steps(name)
    reference = tiny_models.load_reference_model(name)
    expected_loss = compute_reference_loss(reference, TURNS, 0.5, 6.0, 3)
    expected_loss.backward()
    expected_norm = torch.nn.utils.clip_grad_norm_(reference.parameters(), 1)
    assert metrics["loss"] == pytest.approx(expected_loss.item(), abs=1e-4)
    assert metrics["loss"] == pytest.approx(metrics["nll"] + 0.5 * metrics["contrastive"])
    assert metrics["gradient_norm"] == pytest.approx(expected_norm.item(), rel=1e-4)


def test_frozen_prefixes_are_excluded_from_updates_and_the_gradient_norm(tiny_model):
    name = tiny_model("flan", weight_std=tiny_models.LOW_WEIGHT_STD)
    frozen_prefixes = "embedding", "encoder/layer"
    (metrics,), state = run_steps(name, frozen_prefixes=frozen_prefixes, weight_decay=0.5)
    reference = tiny_models.load_reference_model(name)
    for path, param in reference.named_parameters():
        is_frozen = path.startswith(("shared", "encoder.block")) and "relative" not in path
        param.requires_grad_(not is_frozen)
    compute_reference_loss(reference, TURNS, 0.5, 6.0, 3).backward()
    expected_norm = torch.nn.utils.clip_grad_norm_(reference.parameters(), 1)
    assert metrics["gradient_norm"] == pytest.approx(expected_norm.item(), rel=1e-4)
    updated_params = convert_to_state_dict(name, state.params)
    for path, param in reference.named_parameters():
        assert (updated_params[path] != param.detach().numpy()).any() == param.requires_grad, path


@pytest.mark.parametrize("clip_norm", [0.1, 1e4])
def test_five_steps_match_pytorch_adamw_with_clipping_and_decay(tiny_model, clip_norm):
    """The loss is quadratic: a model has gradients near Adam's epsilon, where rounding matters."""
    name = tiny_model("t5")
    metrics_by_step, state = run_steps(
        name, 5, QuadraticLoss(), weight_decay=0.5, clip_norm=clip_norm
    )
    assert all(0.1 < metrics["gradient_norm"] < 1e4 for metrics in metrics_by_step)
    reference = tiny_models.load_reference_model(name)
    matrices = [param for param in reference.parameters() if param.ndim > 1]
    vectors = [param for param in reference.parameters() if param.ndim == 1]
    groups = [{"params": matrices, "weight_decay": 0.5}, {"params": vectors, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=LEARNING_RATE)
    for _ in metrics_by_step:
        optimizer.zero_grad()
        compute_quadratic_loss(reference.parameters()).backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), clip_norm)
        optimizer.step()
    named_params = dict(reference.named_parameters())
    expected_params = {path: param.detach().numpy() for path, param in named_params.items()}
    params = convert_to_state_dict(name, state.params)
    tiny_models.assert_trees_close(params, expected_params, atol=2e-6)
    # Adam's update is nearly invariant to the gradient's scale, but its first moment is not.
    expected_moments = {
        path: optimizer.state[param]["exp_avg"].numpy() for path, param in named_params.items()
    }
    moments = convert_to_state_dict(name, state.opt_state[0].mu)
    tiny_models.assert_trees_close(moments, expected_moments, rtol=1e-5)


def test_gradient_accumulation_matches_a_single_microbatch(tiny_model):
    def compute_metrics_and_moments(microbatch_count):
        # The first moment is proportional to the gradient. The update would amplify its rounding.
        (metrics,), state = run_steps(tiny_model("t5"), microbatch_count=microbatch_count)
        return metrics | traverse_util.flatten_dict(state.opt_state[0].mu, sep="/")

    tiny_models.assert_trees_close(
        compute_metrics_and_moments(3), compute_metrics_and_moments(1), atol=1e-7, rtol=1e-4
    )

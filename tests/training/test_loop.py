import dataclasses

import jax
import numpy as np
import pytest

from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.decoding.generator import SequenceGenerator
from ra2fd_jax.errors import InputError
from ra2fd_jax.objectives.combined import CombinedObjective
from ra2fd_jax.preprocessing.batches import make_example
from ra2fd_jax.preprocessing.packing import PackedBatches
from ra2fd_jax.runtime.platforms import get_platform
from ra2fd_jax.training.checkpoints import CheckpointStore, TrainingProgress
from ra2fd_jax.training.loop import TrainerConfig, run_training_loop
from ra2fd_jax.training.step import TrainStep
from tests import tiny_models

EOS_ID = START_ID = 2  # As in BART.
TURNS = [
    (source, [[*ids, EOS_ID] for ids in candidates])
    for source, candidates in tiny_models.make_random_turns(12, 3)
]
BASE_CONFIG = TrainerConfig(epochs=3, learning_rate=3e-3, warmup=0.2)


class Trainer:
    """Trains on `TURNS` in three steps per epoch, with predetermined validation scores."""

    def __init__(self, model_name):
        _, self.model, self._params = tiny_models.load_model(model_name)
        self.evaluated_params = []

    def run(self, stage_directory, scores, step_class=TrainStep, **overrides):
        scores = iter(scores)

        def evaluate(params, _):
            self.evaluated_params.append(jax.tree.map(np.array, params))
            return {"kf1": next(scores)}

        train_step = step_class(self.model, CombinedObjective(0.5, 1.0, 3))
        config = dataclasses.replace(BASE_CONFIG, **overrides)
        examples = [make_example(source, candidates, START_ID) for source, candidates in TURNS]
        batches = PackedBatches(examples, 4, config.epochs, config.seed, train_step.shard_count)
        return run_training_loop(
            stage_directory, train_step, self._params, batches, config, evaluate
        )


@pytest.fixture
def trainer(tiny_model):
    return Trainer(tiny_model("bart", dropout=0.1, weight_std=0.1))


def list_checkpoint_steps(stage_directory):
    return sorted(int(path.name) for path in (stage_directory / "checkpoints").glob("[0-9]*"))


def restore_best_params(stage_directory):
    with CheckpointStore(stage_directory / "checkpoints", read_only=True) as checkpoints:
        return checkpoints.restore_best_params()


def test_learning_rate_warms_up_and_decays_linearly():
    config = TrainerConfig(epochs=1, learning_rate=6.0, warmup=0.4)
    learning_rates = [config.get_learning_rate(step, 5) for step in range(5)]
    assert learning_rates == pytest.approx([3, 6, 6, 4, 2])


def test_progress_keeps_its_stored_keys():
    stored = {"step": 6, "best_step": 3, "finished": True, "epochs": [{"step": 3, "kf1": 1.5}]}
    progress = TrainingProgress.from_json(stored)
    assert progress == TrainingProgress(6, 3, True, [{"step": 3, "kf1": 1.5}])
    assert list(progress.to_json().items()) == list(stored.items())


def test_validation_score_selects_the_best_epoch_and_stops_early(trainer, tmp_path):
    progress = trainer.run(tmp_path, [10, 30, 20, 30, 99], epochs=9, patience=2)
    assert (progress.step, progress.best_step, len(progress.epochs)) == (12, 6, 4)
    assert list_checkpoint_steps(tmp_path) == [6, 12]
    best_params = restore_best_params(tmp_path)
    tiny_models.assert_trees_close(best_params, trainer.evaluated_params[1], rtol=0)
    (event_file,) = (tmp_path / "tensorboard").iterdir()
    for tag in (b"train/nll", b"train/contrastive", b"train/loss"):
        assert event_file.read_bytes().count(tag) == 12
    assert event_file.read_bytes().count(b"validation/kf1") == 4


def test_run_resumed_in_its_second_epoch_equals_an_uninterrupted_run(trainer, tmp_path):
    if get_platform().name != "cpu":
        pytest.skip("a GPU sums gradients in a nondeterministic order")

    class InterruptedStep(TrainStep):
        def __call__(self, state, *args):
            if state.opt_state[0].count == 4:
                raise KeyboardInterrupt
            return TrainStep(self.model, self.objective)(state, *args)

    resumed, uninterrupted = tmp_path / "resumed", tmp_path / "uninterrupted"
    with pytest.raises(KeyboardInterrupt):
        trainer.run(resumed, [1], InterruptedStep, checkpoint_minutes=0)
    assert list_checkpoint_steps(resumed) == [3, 4]
    assert trainer.run(resumed, [2, 3]) == trainer.run(uninterrupted, [1, 2, 3])
    tiny_models.assert_trees_close(
        restore_best_params(resumed), restore_best_params(uninterrupted), rtol=0
    )


def test_non_finite_loss_raises_before_a_checkpoint_is_saved(trainer, tmp_path):
    with pytest.raises(InputError, match=r"not finite at step \d \(.*=(nan|inf).*\.learning_rate"):
        trainer.run(tmp_path, [1], learning_rate=1e30)
    assert list_checkpoint_steps(tmp_path) == []


def test_contrastive_loss_orders_the_candidates_without_collapse(trainer, tmp_path):
    trainer.run(tmp_path, range(99), epochs=40, learning_rate=2e-2)
    params = restore_best_params(tmp_path)
    turns = [(source, [ids[-8:] for ids in candidates]) for source, candidates in TURNS]
    batch = tiny_models.make_batch(turns, START_ID)
    compute_log_likelihoods = jax.jit(tiny_models.compute_log_likelihoods, static_argnums=0)
    sums = compute_log_likelihoods(trainer.model, params, batch, None).sum(-1).reshape(-1, 3)
    lengths = batch.label_mask.sum(-1).reshape(-1, 3)
    scores = np.where(lengths > 0, sums / np.maximum(lengths, 1), -np.inf)
    assert (scores[:, :-1] >= scores[:, 1:]).all()
    config = GenerationConfig(decoder_start_token_id=START_ID, eos_token_id=EOS_ID, num_beams=2)
    generator = SequenceGenerator(trainer.model, params)
    outputs = tiny_models.generate_ids(generator, [source for source, _ in TURNS], config)
    assert all(len(ids) > 1 for (ids,) in outputs)

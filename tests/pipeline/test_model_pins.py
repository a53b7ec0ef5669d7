"""A run stays on the Hub commit that it started from."""

import json
from typing import NamedTuple

import pytest

from ra2fd_jax.errors import InputError, StopRequested
from ra2fd_jax.training.step import TrainStep
from tests.mock_hub import serve_hub
from tests.pipeline.tiny_run import LORA_OVERRIDES, TinyRun, assert_same_weights

REPO = "owner/chat-model"


class StoppedRun(NamedTuple):
    run: TinyRun
    commit: str
    new_commit: str


@pytest.fixture
def hub(tmp_path):
    with serve_hub(tmp_path / "hub_cache") as hub:
        yield hub


@pytest.fixture
def stopped_run(hub, finished_lora_run, tiny_model, tmp_path, monkeypatch):
    """A LoRA teacher that stopped during training, after which the repository's `main` moved."""
    run = TinyRun(REPO, finished_lora_run.data_directory, tmp_path / "run")
    commit = hub.publish(REPO, finished_lora_run.model_directory)
    original_call = TrainStep.__call__

    def stop_at_third_step(self, state, batch, learning_rate, seed):
        if seed == 2:
            raise StopRequested(15)
        return original_call(self, state, batch, learning_rate, seed)

    with monkeypatch.context() as patch, pytest.raises(StopRequested):
        patch.setattr(TrainStep, "__call__", stop_at_third_step)
        run.execute(LORA_OVERRIDES, ["teacher"])
    new_commit = hub.publish(REPO, tiny_model("mistral", dropout=0.1, weight_std=0.2))
    return StoppedRun(run, commit, new_commit)


def test_a_resumed_run_keeps_its_commit_and_another_revision_outdates_it(
    stopped_run, finished_lora_run
):
    run, commit, new_commit = stopped_run
    run.execute(LORA_OVERRIDES, ["teacher"])
    assert_same_weights(run, finished_lora_run, "teacher", atol=1e-4)
    adapter = json.loads((run.directory / "teacher/model/adapter_config.json").read_text())
    assert (adapter["base_model_name_or_path"], adapter["revision"]) == (REPO, commit)
    with pytest.raises(InputError, match=f"was {REPO}@{commit}, and is now {REPO}@{new_commit}"):
        run.execute(LORA_OVERRIDES | {"model.name": f"{REPO}@main"}, ["teacher"])


def test_a_run_without_a_recorded_commit_rejects_a_changed_base(stopped_run, finished_lora_run):
    run, commit, _ = stopped_run
    manifest_path = run.directory / "run.json"
    manifest = json.loads(manifest_path.read_text().replace(f"@{commit}", ""))
    del manifest["model_pins"]
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="was trained on other weights"):
        run.execute(LORA_OVERRIDES, ["teacher"])
    run.execute(LORA_OVERRIDES | {"model.name": f"{REPO}@{commit}"}, ["teacher"])
    assert_same_weights(run, finished_lora_run, "teacher", atol=1e-4)

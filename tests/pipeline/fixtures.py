"""Finished tiny runs that every test directory shares. tests/conftest.py loads this plugin.

The imports are local so that tests which need no run do not import JAX.
"""

import os
import pickle
import shutil

import filelock
import pytest


def _train_once(tmp_path_factory, name, train):
    """Returns `train(directory)`, which only the first pytest-xdist worker to need it calls."""
    base_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base_directory = base_directory.parent
    pickle_path = base_directory / f"{name}.pickle"
    with filelock.FileLock(base_directory / f"{name}.lock"):
        if not pickle_path.exists():
            pickle_path.write_bytes(pickle.dumps(train(tmp_path_factory.mktemp(name))))
        return pickle.loads(pickle_path.read_bytes())


@pytest.fixture(scope="session")
def finished_run(tiny_model, tmp_path_factory):
    """A complete run of a tiny BART that has memorized its four dialogues. Read-only."""
    from tests.pipeline.tiny_run import TinyRun, write_dataset

    def train(directory):
        model_directory = tiny_model("bart", weight_std=0.05)
        run = TinyRun(model_directory, write_dataset(directory), directory / "run")
        run.execute()
        return run

    return _train_once(tmp_path_factory, "finished", train)


@pytest.fixture
def run_copy(finished_run, tmp_path):
    """A writable copy of `finished_run`, with its model and its data at new paths too."""
    from tests.pipeline.tiny_run import TinyRun

    return TinyRun(
        shutil.copytree(finished_run.model_directory, tmp_path / "model"),
        shutil.copytree(finished_run.data_directory, tmp_path / "data"),
        shutil.copytree(finished_run.directory, tmp_path / "copy"),
    )


@pytest.fixture(scope="session")
def finished_lora_run(tiny_model, tmp_path_factory):
    """A complete, uninterrupted run of a tiny chat model with LoRA and dropout. Read-only."""
    from tests.pipeline.tiny_run import LORA_OVERRIDES, TinyRun, write_dataset

    def train(directory):
        model_directory = tiny_model("mistral", dropout=0.1, weight_std=0.1)
        run = TinyRun(model_directory, write_dataset(directory, repeat_count=4), directory / "run")
        run.execute(LORA_OVERRIDES)
        return run

    return _train_once(tmp_path_factory, "lora", train)

"""The files that a finished stage keeps, and the error for a damaged checkpoint."""

import os

import jax
import pytest

from ra2fd_jax import InputError
from ra2fd_jax.config import GENERATOR_STAGES
from ra2fd_jax.pipeline.finetuning.trained_models import load_best_params
from tests.pipeline.tiny_run import run_script


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def read_weight_bytes(stage_directory):
    return [leaf.tobytes() for leaf in jax.tree.leaves(load_best_params(stage_directory))]


@pytest.mark.parametrize("stage", GENERATOR_STAGES)
def test_a_finished_stage_keeps_one_copy_of_its_weights_and_no_optimizer_state(finished_run, stage):
    directory = finished_run.directory / stage
    weight_size = sum(map(len, read_weight_bytes(directory)))
    stored_size = sum(path.stat().st_size for path in list_files(directory / "checkpoints"))
    assert weight_size < stored_size < 1.5 * weight_size
    assert not list(directory.rglob("optimiser"))


def test_each_truncated_file_gives_a_clear_error_or_the_same_weights(run_copy):
    directory = run_copy.directory / "student"
    expected, error_count = read_weight_bytes(directory), 0
    for path in list_files(directory / "checkpoints"):
        content = path.read_bytes()
        os.truncate(path, len(content) // 2)
        try:
            assert read_weight_bytes(directory) == expected
        except InputError as error:
            assert str(error).startswith(str(directory)) and "truncated or damaged" in str(error)
            error_count += 1
        path.write_bytes(content)
    assert error_count >= 3


def test_the_command_prints_one_line_for_a_truncated_checkpoint(run_copy, tmp_path):
    checkpoint_directory = run_copy.directory / "student/checkpoints"
    os.truncate(max(list_files(checkpoint_directory), key=lambda path: path.stat().st_size), 100)
    flags = f"--workdir={run_copy.directory}", f"--output={tmp_path / 'export'}"
    (line,) = run_script("export", *flags).stderr.splitlines()
    assert line.startswith(f"Error: {checkpoint_directory}/") and "truncated" in line

"""A LoRA run with dropout that is stopped, killed or out of disk ends like an uninterrupted one."""

import functools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys

import jax
import pytest

from ra2fd_jax import Responder
from ra2fd_jax.errors import InputError, StopRequested
from ra2fd_jax.pipeline.exporting import export_stage
from ra2fd_jax.pipeline.finetuning.trained_models import load_best_params
from ra2fd_jax.runtime.platforms import get_platform
from ra2fd_jax.training.checkpoints import CheckpointStore
from ra2fd_jax.training.step import TrainStep
from tests.pipeline import crash_injection
from tests.pipeline.tiny_run import (
    FAQ,
    LAUNCH_DIRECTORY,
    LORA_OVERRIDES,
    TINY_OVERRIDES,
    TinyRun,
    assert_same_weights,
    read_rows,
)
from tests.tiny_models import assert_trees_close

RARE_CHECKPOINTS = LORA_OVERRIDES | {"train.checkpoint_minutes": 10}


@pytest.fixture
def new_run(finished_lora_run, tmp_path):
    """An empty run directory, with the model and the data of `finished_lora_run`."""
    if get_platform().name != "cpu":
        pytest.skip("a GPU sums gradients in no fixed order, so two runs are not bit-identical")
    reference_run = finished_lora_run
    return TinyRun(reference_run.model_directory, reference_run.data_directory, tmp_path / "run")


def patch_before_call(monkeypatch, owner, name, call_number=None, action=None):
    """Runs `action` before the `call_number`-th call of `owner.name`. Returns the list of calls."""
    original, calls = getattr(owner, name), []

    def wrapper(*arguments, **options):
        calls.append(name)
        if len(calls) == call_number:
            action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, wrapper)
    return calls


def read_teacher_progress(run):
    """Returns the step and the number of finished epochs in the latest checkpoint."""
    with CheckpointStore(run.directory / "teacher/checkpoints", read_only=True) as checkpoints:
        progress = checkpoints.restore_progress()
    return progress.step, len(progress.epochs)


def make_train_command(run, config_directory, *flags):
    paths = {"model.name": str(run.model_directory), "data.dir": str(run.data_directory)}
    settings = TINY_OVERRIDES | LORA_OVERRIDES | paths
    (config_path := config_directory / "config.py").write_text(
        "from ra2fd_jax.configs import base\n"
        f"def get_config(): return base.build('jsonl', {settings}, {{}}, '')"
    )
    script = LAUNCH_DIRECTORY / "train.py"
    return [sys.executable, script, f"--config={config_path}", f"--workdir={run.directory}", *flags]


def test_a_signal_saves_the_current_step_in_training_and_in_validation(
    new_run, finished_lora_run, monkeypatch
):
    step_calls = patch_before_call(monkeypatch, TrainStep, "__call__")
    interruptions = [
        (Responder, "predict_turns", 1, signal.SIGTERM, (4, 0)),
        (TrainStep, "__call__", 2, signal.SIGINT, (6, 1)),
        (Responder, "predict_turns", 1, signal.SIGTERM, (8, 1)),
    ]
    for owner, name, call_number, signal_number, expected_progress in interruptions:
        with monkeypatch.context() as patch, pytest.raises(StopRequested) as raised:
            send_signal = functools.partial(signal.raise_signal, signal_number)
            patch_before_call(patch, owner, name, call_number, send_signal)
            new_run.execute(RARE_CHECKPOINTS, ["teacher"])
        assert raised.value.signal_number == signal_number
        assert read_teacher_progress(new_run) == expected_progress
    new_run.execute(RARE_CHECKPOINTS, ["teacher"])
    assert (len(step_calls), read_teacher_progress(new_run)) == (8, (8, 2))
    assert_same_weights(new_run, finished_lora_run, "teacher", rtol=0)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_twenty_kills_across_all_stages_lose_and_corrupt_nothing(new_run, finished_lora_run):
    task_names = [
        *(name for name in ("teacher", "label", "inject", "student", "baseline") for _ in range(3)),
        *(f"evaluate/{system}" for system in ("teacher", "baseline", "student")),
        *["export"] * 2,
    ]
    assert len(task_names) == 20
    context, generator = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(
        [crash_injection.__name__, "transformers.models.auto.tokenization_auto"]
    )
    cache_directory, finished_ids = os.environ["JAX_COMPILATION_CACHE_DIR"], {}
    for task_name in task_names:
        max_operation_count = 120 if task_name in ("teacher", "student", "baseline") else 40
        kill_point = (
            task_name,
            generator.randint(1, max_operation_count),
            generator.uniform(0, 0.02),
        )
        arguments = new_run, cache_directory, *kill_point
        child = context.Process(target=crash_injection.run_until_killed, args=arguments)
        child.start()
        child.join(200)
        exit_code = child.exitcode
        child.kill()  # In case it timed out.
        assert exit_code == -signal.SIGKILL, kill_point
        result_ids = new_run.read_result_ids() if (new_run.directory / "run.json").exists() else {}
        assert finished_ids.items() <= result_ids.items()
        finished_ids = {name: result_id for name, result_id in result_ids.items() if result_id}
    new_run.execute(LORA_OVERRIDES)
    assert new_run.read_outputs() == finished_lora_run.read_outputs()
    assert not list(new_run.directory.rglob("*.draft"))


def test_a_failed_checkpoint_write_leaves_the_previous_checkpoint_intact(
    new_run, finished_lora_run, monkeypatch
):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size():  # Small files, such as the TensorBoard events, can still be written.
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, original_limits[1]))

    with monkeypatch.context() as patch, pytest.raises(StopRequested):
        send_signal = functools.partial(signal.raise_signal, signal.SIGTERM)
        patch_before_call(patch, TrainStep, "__call__", 5, send_signal)
        new_run.execute(RARE_CHECKPOINTS, ["teacher"])
    try:
        with monkeypatch.context() as patch, pytest.raises(Exception, match="File too large"):
            patch_before_call(patch, CheckpointStore, "save", 1, limit_file_size)
            new_run.execute(RARE_CHECKPOINTS, ["teacher"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert read_teacher_progress(new_run) == (5, 1)
    new_run.execute(RARE_CHECKPOINTS, ["teacher"])
    assert_same_weights(new_run, finished_lora_run, "teacher", rtol=0)


def test_too_little_disk_space_for_a_checkpoint_is_reported_before_training(new_run, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match=r"a checkpoint takes .* Free some space"):
        new_run.execute(LORA_OVERRIDES)


def test_both_export_formats_agree_and_the_student_starts_from_the_injected_adapters(
    finished_lora_run, tmp_path
):
    run = finished_lora_run.copy_to(tmp_path / "run")
    run.model_directory = shutil.copytree(run.model_directory, tmp_path / "moved")
    export_stage(run.directory, "student", tmp_path / "adapter", format="peft")
    expected = [row["prediction"] for row in read_rows(run.directory / "predictions/student.jsonl")]
    for export_directory in (run.directory / "export", tmp_path / "adapter"):
        responder = Responder.load(export_directory, "float32")
        assert responder.reply_batch([[question] for question in FAQ]) == expected

    run.execute(LORA_OVERRIDES | {"student.learning_rate": 1e-12}, ["student"], overwrite=True)
    injected_params = load_best_params(run.directory / "inject")
    student_params = load_best_params(run.directory / "student")
    assert all("lora" in str(path) for path, _ in jax.tree.leaves_with_path(student_params))
    assert abs(injected_params["decoder"]["layer_0"]["self_output"]["lora"]["0"]["B"]).max() > 1e-3
    assert_trees_close(student_params, injected_params, atol=1e-9)


def test_two_hosts_stop_together_and_reproduce_a_single_host_run(
    new_run, finished_lora_run, tmp_path
):
    def start_hosts():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        stages_flag = "--stages=teacher,label,inject,student,evaluate,export"
        command = make_train_command(new_run, tmp_path, stages_flag, "--config.mesh.fsdp=2")
        command += [f"--coordinator={address}", "--hosts=2"]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return [subprocess.Popen([*command, f"--host={index}"], **options) for index in range(2)]

    def wait_for_hosts(processes):
        try:
            return [(host.communicate(timeout=400)[0], host.returncode) for host in processes]
        finally:
            for host in processes:
                host.kill()

    processes = start_hosts()
    assert any("teacher: epoch 1" in line for line in processes[0].stdout)
    processes[1].terminate()
    for output, exit_code in wait_for_hosts(processes):
        assert exit_code == 128 + signal.SIGTERM, output
    (first_output, first_code), (second_output, second_code) = wait_for_hosts(start_hosts())
    assert (first_code, second_code) == (0, 0), first_output + second_output
    assert "on 2 hosts" in first_output
    assert "4 test turns" in first_output
    assert "test turns" not in second_output
    for name in ("label/labels.jsonl", "predictions/teacher.jsonl", "predictions/student.jsonl"):
        assert read_rows(new_run.directory / name) == read_rows(finished_lora_run.directory / name)
    for stage in ("teacher", "student"):
        assert_same_weights(new_run, finished_lora_run, stage, atol=1e-4)


def test_ctrl_c_saves_a_checkpoint_even_if_stderr_is_a_closed_pipe(new_run, tmp_path):
    command = make_train_command(new_run, tmp_path, "--stages=teacher")
    command += ["--config.teacher.epochs=9999", "--config.teacher.patience=0"]
    command += ["--config.teacher.checkpoint_minutes=99"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("teacher: epoch 1" in line for line in process.stderr)
        process.stderr.close()
        process.send_signal(signal.SIGINT)
        assert process.wait(100) == 128 + signal.SIGINT
    assert read_teacher_progress(new_run)[0] >= 4

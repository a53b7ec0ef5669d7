import contextlib

from ra2fd_jax.training.curves import read_loss_curves
from ra2fd_jax.training.monitor import TrainingMonitor


def write_event_file(stage_directory, losses_by_step, timestamp):
    """Returns the new file, renamed as if it had been created at `timestamp`."""
    with contextlib.closing(
        TrainingMonitor(stage_directory, min(losses_by_step) - 1, 9)
    ) as monitor:
        monitor.write_scalars("validation", 1, {"kf1": 50})
        for step, loss in losses_by_step.items():
            scalars = {"learning_rate": 0.1, "gradient_norm": 2, "loss": loss}
            monitor.write_scalars("train", step, scalars)
    path = max((stage_directory / "tensorboard").iterdir())
    return path.rename(path.with_name(f"events.out.tfevents.{timestamp:010}.host"))


def test_repeated_step_keeps_its_latest_value_and_a_truncated_record_is_skipped(tmp_path):
    write_event_file(tmp_path, {1: 4.0, 2: 3.0, 3: 9.0}, timestamp=1)
    path = write_event_file(tmp_path, {3: 2.0, 4: 1.0}, timestamp=2)
    assert read_loss_curves(tmp_path) == {"loss": [(1, 4.0), (2, 3.0), (3, 2.0), (4, 1.0)]}
    path.write_bytes(path.read_bytes()[:-10])
    assert read_loss_curves(tmp_path) == {"loss": [(1, 4.0), (2, 3.0), (3, 2.0)]}


def test_long_curve_is_averaged_into_200_points(tmp_path):
    write_event_file(tmp_path, {step: float(step) for step in range(1, 401)}, timestamp=1)
    assert read_loss_curves(tmp_path) == {"loss": [(step, step - 0.5) for step in range(2, 401, 2)]}


def test_stage_without_logs_has_no_curves(tmp_path):
    assert read_loss_curves(tmp_path) == {}

"""The files in examples/, run as users run them, with a tiny model."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ra2fd_jax import Responder
from ra2fd_jax.training.curves import read_loss_curves
from tests.pipeline.tiny_run import format_override_flags, run_script

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def test_custom_config_adds_a_loss_term_and_a_data_set(tiny_model, tmp_path):
    overrides = {
        "model.name": tiny_model("bart", weight_std=0.05),
        "train.loss_terms": "z_loss=0.01",
        "train.min_steps": 4,
        "retrieval.methods": "",
    }
    process = run_script(
        "train",
        f"--config={EXAMPLES_DIRECTORY / 'custom_config.py'}",
        f"--workdir={tmp_path}/run",
        "--stages=teacher,evaluate",
        *format_override_flags(overrides),
    )
    assert process.returncode == 0, process.stderr

    lines = (tmp_path / "run/predictions/teacher.jsonl").read_text().splitlines()
    assert json.loads(lines[0])["history"] == ["How early does the bakery open?"]
    curves = read_loss_curves(tmp_path / "run/teacher")
    loss, nll, z_loss = (curves[name][0][1] for name in ("loss", "nll", "z_loss"))
    assert z_loss > 1
    assert loss == pytest.approx(nll + 0.01 * z_loss, abs=2e-4)


def test_train_and_ask_prints_the_trained_answer_and_exports(tiny_model, tmp_path):
    script = EXAMPLES_DIRECTORY / "train_and_ask.py"
    arguments = [tmp_path, tiny_model("bart", weight_std=0.05), "--learning_rate=0.01"]
    stdout = subprocess.check_output([sys.executable, script, *arguments, "--steps=200"], text=True)

    assert stdout.strip() == "Wifi costs 5 dollars."
    assert Responder.load(tmp_path / "export").reply(["Is there parking?"]) == "Parking is free."

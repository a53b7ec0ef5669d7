"""The real config and pipeline, on a tiny model and four dialogues."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax

from ra2fd_jax import PipelineResult, run_pipeline
from ra2fd_jax.config.loading import resolve_config
from ra2fd_jax.configs import base
from ra2fd_jax.pipeline.finetuning.trained_models import load_best_params
from ra2fd_jax.storage.files import write_json_lines

LAUNCH_DIRECTORY = Path(__file__).parents[2] / "launch"
FAQ = {
    "Are pets allowed?": "Pets are not allowed.",
    "Is there parking?": "Parking is free.",
    "Is there wifi?": "Wifi costs 5 dollars.",
    "Can children stay?": "Children are welcome.",
}
TURNS = [
    {"history": [question], "knowledge": answer, "response": answer}
    for question, answer in FAQ.items()
]
DECODE_SECTIONS = ("decode", "label.decode", "validation.decode")
TINY_OVERRIDES = {
    "model.dtype": "float32",
    "train.batch_size": 4,
    "train.epochs": 2,
    "train.learning_rate": 1e-2,
    "inject.epochs": 1,
    "student.alpha": 0.05,
    "student.margin": 0.5,
    "label.candidates": 3,
    "label.decode.num_beams": 3,
    "decode_batch_size": 4,
    "retrieval.methods": "",
    "metrics.meteor": False,
    "metrics.bertscore": "off",
    **{f"{section}.max_new_tokens": 16 for section in DECODE_SECTIONS},
}
LORA_OVERRIDES = {
    "train.lora": True,
    "train.remat": True,
    "lora.rank": 2,
    "train.checkpoint_minutes": 0,
}


def write_faq(path, faq):
    write_json_lines(path, ({"question": question, "answer": faq[question]} for question in faq))
    return path


def write_dataset(parent_directory, repeat_count=40, turns=TURNS):
    """Writes a jsonl data set whose training split repeats `turns`, and returns its directory."""
    directory = parent_directory / "data"
    write_json_lines(directory / "train.jsonl", turns * repeat_count)
    write_json_lines(directory / "validation.jsonl", turns)
    write_json_lines(directory / "test.jsonl", turns)
    write_faq(directory / "knowledge.jsonl", FAQ)
    return directory


def make_jsonl_config(settings):
    return resolve_config(base.build("jsonl", settings, {}, ""))


def run_script(command, *flags, **options):
    """Runs launch/COMMAND.py in a subprocess, and captures its output."""
    arguments = [sys.executable, LAUNCH_DIRECTORY / f"{command}.py", *flags]
    return subprocess.run(arguments, capture_output=True, text=True, **options)


def format_override_flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_report(directory):
    return json.loads((directory / "report.json").read_text())


def assert_same_weights(run, expected_run, stage, **tolerance):
    # That module starts JAX's backend, which deadlocks the processes that a fork server creates.
    from tests.tiny_models import assert_trees_close

    actual, expected = (load_best_params(r.directory / stage) for r in (run, expected_run))
    assert_trees_close(actual, expected, **tolerance)


@dataclasses.dataclass
class TinyRun:
    """A run directory, its pretrained model and data set, and the latest `execute`'s result."""

    model_directory: Path | str
    data_directory: Path
    directory: Path
    result: PipelineResult | None = None

    def make_config(self, overrides=None):
        paths = {"model.name": str(self.model_directory), "data.dir": str(self.data_directory)}
        return make_jsonl_config(TINY_OVERRIDES | paths | (overrides or {}))

    def execute(self, overrides=None, stages=(), overwrite=False):
        config = self.make_config(overrides)
        self.result = run_pipeline(config, self.directory, stages=stages, overwrite=overwrite)
        return self.result

    def get_rerun_stages(self, *arguments, **options):
        """Calls `execute`, and returns the names of the tasks that it ran."""
        previous_ids = self.read_result_ids()
        self.execute(*arguments, **options)
        current_ids = self.read_result_ids()
        return {name for name in current_ids if current_ids[name] != previous_ids.get(name)}

    def copy_to(self, directory):
        """Returns a run in a copy of this run's directory, with the same model and data."""
        return dataclasses.replace(self, directory=shutil.copytree(self.directory, directory))

    def read_result_ids(self):
        """Returns each task's result id, which changes whenever the task runs."""
        records = json.loads((self.directory / "run.json").read_text())["steps"]
        return {name: record.get("result") for name, record in records.items()}

    def read_outputs(self):
        """Returns the bytes of the labels, predictions, export and best weights, by name."""
        outputs = {
            str(path.relative_to(self.directory)): path.read_bytes()
            for pattern in ("label/labels.jsonl", "predictions/*", "export/*")
            for path in self.directory.glob(pattern)
            if path.is_file() and path.name != "README.md"  # The model card contains timings.
        }
        for checkpoint_directory in self.directory.glob("*/checkpoints"):
            leaves = jax.tree.leaves(load_best_params(checkpoint_directory.parent))
            outputs[checkpoint_directory.parent.name] = b"".join(leaf.tobytes() for leaf in leaves)
        return outputs

    def read_files(self):
        return {path: path.read_bytes() for path in self.directory.rglob("*") if path.is_file()}

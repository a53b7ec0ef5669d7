"""`load_config`: config files and overrides."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from ra2fd_jax.config import GENERATOR_STAGES, Config, load_config
from ra2fd_jax.config.loading import load_config_dict
from ra2fd_jax.errors import InputError

HEADER = "from ra2fd_jax.configs import demo\n\ndef get_config():\n    config = demo.get_config()\n"


def write_config_file(directory, source):
    (path := directory / "experiment.py").write_text(source)
    return path


def test_a_config_file_may_define_dataclasses_and_take_a_recipe(tmp_path):
    source = """
from __future__ import annotations
import dataclasses
from ml_collections import ConfigDict

@dataclasses.dataclass
class Sizes:
    batch_size: int = 3

def get_config(recipe="default"):
    return ConfigDict({"name": recipe, "batch_size": Sizes().batch_size})
"""
    config = load_config_dict(write_config_file(tmp_path, source), "large")
    assert (config.to_dict(), config.is_locked) == ({"name": "large", "batch_size": 3}, True)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (f"{HEADER}    config.sed = 1\n", r"experiment.py, line 5: AttributeError: .*sed"),
        (f"{HEADER}    return {{}}['seed']\n", r"experiment.py, line 5: KeyError: 'seed'"),
        (f"{HEADER}    open('absent.json')\n", r"line 5: FileNotFoundError: .*absent.json"),
        ("import absent_module\n", r"line 1: ModuleNotFoundError: .*absent_module"),
        ("\ndef get_config(:\n", r"experiment.py, line 2: SyntaxError"),
        ("seed = 1\n", r"experiment.py: AttributeError: .*get_config"),
        (HEADER, r"get_config\(\) returned NoneType, not ConfigDict"),
    ],
)
def test_an_error_in_a_config_file_names_the_line_and_the_cause(tmp_path, source, expected):
    with pytest.raises(InputError, match=expected):
        load_config(write_config_file(tmp_path, source))


def test_keys_that_a_config_file_adds_are_kept_and_can_be_overridden(tmp_path):
    source = f"""{HEADER}    with config.unlocked():
        config.notes = {{"author": "me", "tags": ["a"]}}
        config.decode.repetition_penalty = 1.2
    return config
"""
    path = write_config_file(tmp_path, source)
    assert load_config(path).to_dict() == load_config_dict(path).to_dict()
    config = load_config(path, overrides={"notes.author": "you"})
    assert config.get_value("notes.author") == "you"
    config = config.with_overrides({"decode.repetition_penalty": 1.5})
    assert config.decode.to_dict()["repetition_penalty"] == 1.5
    assert Config.from_dict(config.to_dict()) == config


def test_a_train_override_reaches_the_stages_that_do_not_set_the_key():
    overrides = {"train.epochs": 9, "train.remat": True, "train.loss_terms": "a=0.1, b=2"}
    config = load_config("dstc9", "small", overrides)
    assert [config.get_stage(stage).epochs for stage in GENERATOR_STAGES] == [2, 2, 9, 9]
    assert (config.bi_encoder.epochs, config.bi_encoder.remat) == (1, True)
    assert config.inject.loss_term_weights == (("a", 0.1), ("b", 2.0))
    assert config.explicit_keys == overrides.keys()


def test_an_integer_becomes_a_float_and_a_path_a_string():
    config = load_config("dstc9", overrides={"student.margin": 3, "data.dir": Path("data")})
    assert repr((config.student.margin, config.data.dir)) == "(3.0, 'data')"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"student.margn": 3}, "no config key student.margn. Did you mean student.margin?"),
        ({"seed.value": 3}, "no config key seed.value."),
        ({"student": {"margin": 3}}, "student is a config section."),
        ({"train.epochs": "many"}, "train.epochs must be an integer, not 'many'."),
        ({"train.epochs": 2.5}, "train.epochs must be an integer, not 2.5."),
        ({"train.epochs": True}, "train.epochs must be an integer, not True."),
        ({"student.margin": None}, "student.margin must be a number, not None."),
        ({"distil": "no"}, "distil must be True or False, not 'no'."),
        ({"retrieval.history_weight": "1"}, "retrieval.history_weight must be a number"),
        ({"train.batch_size": 0}, "train.batch_size must be above 0, not 0."),
    ],
)
def test_an_invalid_override_names_the_key_and_the_value(overrides, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        load_config("dstc9", overrides=overrides)


def test_loading_a_config_does_not_import_jax():
    code = "import sys; from ra2fd_jax.config import load_config; load_config('demo'); "
    code += "print({'jax', 'transformers'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

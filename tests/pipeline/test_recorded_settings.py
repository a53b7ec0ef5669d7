"""A stored run keeps the values that it recorded for the defaults that have changed since."""

import pytest

from ra2fd_jax import load_config
from ra2fd_jax.pipeline.inputs.recorded_settings import CHANGED_DEFAULTS, find_previous_defaults

CHATS = {"data.dialogues": "chats.jsonl"}


def find_previous_values(config, recorded_values):
    """`recorded_values` are the differences from `config`. None stands for a missing key."""
    recorded_config = config.to_dict()
    for key, value in recorded_values.items():
        section, name = key.split(".")
        recorded_config[section][name] = value
        if value is None:
            del recorded_config[section][name]
    return {
        **find_previous_defaults(config, recorded_config, enables_stage=False),
        **find_previous_defaults(config, recorded_config, enables_stage=True),
    }


def test_each_row_has_the_present_default():
    config = load_config("own_data")
    for key, row in CHANGED_DEFAULTS.items():
        assert config.get_value(key) == row.current_value, key


@pytest.mark.parametrize(
    ("name", "overrides", "recorded_values", "expected"),
    [
        ("own_data", {}, {"data.reader_version": 2}, {"data.reader_version": 2}),
        ("own_data", {}, {"data.reader_version": None}, {"data.reader_version": 1}),
        ("own_data", {}, {"compose.version": None}, {"compose.version": 1}),
        ("own_data", {}, {"compose.train_teacher": None}, {"compose.train_teacher": True}),
        ("own_data", CHATS, {"compose.train_teacher": None}, {}),
        ("own_data", CHATS, {"baseline.epochs": 5}, {"baseline.epochs": 5}),
        ("own_data", {}, {"baseline.epochs": 5}, {}),
        ("own_data", {}, {"retrieval.methods": "default"}, {"retrieval.methods": "default"}),
        ("own_data", {"retrieval.methods": ""}, {"retrieval.methods": "default"}, {}),
        ("own_data", {}, {"export.fallback": "off"}, {}),
        ("demo", {}, {"export.fallback": "off"}, {"export.fallback": "off"}),
        ("demo", {"export.fallback": "auto"}, {"export.fallback": "off"}, {}),
        ("dstc9", {}, {"compose.version": None, "compose.train_teacher": None}, {}),
    ],
)
def test_only_an_unset_default_that_affects_the_run_is_restored(
    name, overrides, recorded_values, expected
):
    assert find_previous_values(load_config(name, overrides=overrides), recorded_values) == expected

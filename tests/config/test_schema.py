"""`Config`: validation, conversion to and from dicts, and copies with overrides."""

import dataclasses
import json
import re
import typing

import pytest

from ra2fd_jax.config import Config, load_config
from ra2fd_jax.config.loading import load_config_dict
from ra2fd_jax.config.sections import LoraSection, ModelSection, SarSection
from ra2fd_jax.errors import InputError
from ra2fd_jax.preprocessing.passage_prompts import TARGET_FORMATS
from ra2fd_jax.runtime.hardware import COMPUTE_DTYPES
from ra2fd_jax.selection.building import DEFAULT_TRAINING_STEPS
from ra2fd_jax.selection.selector import DEFAULT_THRESHOLD


@pytest.mark.parametrize("name", ["demo", "dstc9", "faithdial", "multidoc2dial", "own_data", "wow"])
def test_to_dict_gives_the_json_of_the_config_file(name):
    config = load_config(name)
    stored_json = json.dumps(config.to_dict())
    assert stored_json == json.dumps(load_config_dict(name).to_dict())
    assert Config.from_dict(json.loads(stored_json)) == config


def test_a_missing_key_is_inherited_from_train_or_takes_its_default():
    config = Config.from_dict({"train": {"epochs": 3}, "student": {"epochs": 4}, "label": {}})
    assert (config.teacher.epochs, config.student.epochs, config.bi_encoder.epochs) == (3, 4, 0)
    assert (config.label.decode.num_beams, config.student.loss_term_weights) == (10, ())


def test_with_overrides_returns_a_copy_and_tracks_explicit_keys():
    config = load_config("demo", overrides={"seed": 1})
    changed = config.with_overrides({"label.decode.num_beams": 7})
    assert (changed.get_value("label.decode.num_beams"), config.label.decode.num_beams) == (7, 5)
    assert changed.explicit_keys == {"seed", "label.decode.num_beams"}
    assert config.with_overrides({"data.limit": 2}, explicit=False).explicit_keys == {"seed"}
    restored = changed.with_overrides({"label.decode.num_beams": 5})
    assert (restored, hash(restored)) == (config, hash(config))


def test_a_section_is_frozen_and_validates_itself():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Config().student.margin = 3
    with pytest.raises(InputError, match="rank must be above 0, not 0"):
        LoraSection(rank=0)
    with pytest.raises(InputError, match=r"Did you mean lora\.rank"):
        Config().get_value("lora.rnk")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"student.margn": 3}, "no config key student.margn."),
        ({"train.epochs": 3}, "train.epochs has no effect on a loaded config."),
        ({"student.epochs": 0}, "student.epochs must be above 0, not 0."),
        ({"teacher.epochs": -1}, "teacher.epochs must be 0 or more, not -1."),
        ({"data.held_out": 0.5}, "data.held_out must be above 0 and below 0.5, not 0.5."),
        ({"compose.refusal": "..."}, "compose.refusal must be a text with a letter or a digit"),
        ({"export.format": "onnx"}, "export.format must be one of hf, peft, not 'onnx'."),
        ({"label.decode.num_beams": "5"}, "label.decode.num_beams must be an integer, not '5'."),
        ({"label.candidates": 11}, "label.candidates=11 cannot exceed label.decode.num_beams=10."),
        ({"label.file": "labels.jsonl", "distil": False}, "label.file is for a student"),
        ({"data.dialogues": "chats.jsonl"}, "data.dialogues needs data.name=own_data"),
        ({"data.name": "own_data"}, "cannot be trained on with compose.dialogues=0."),
        ({"sar.span_loss": 1}, "sar.span_loss=1.0 needs passages, but sar.target=off."),
        ({"inject.accumulation": 65}, "cannot exceed inject.batch_size=64."),
        ({"retrieval.methods": "bm25,bm26"}, "bm26"),
        ({"validation.decode.num_beams": 0}, "config.validation.decode: "),
        ({"student.loss_terms": "a"}, "student.loss_terms must list NAME=WEIGHT"),
        ({"student.loss_terms": "a=1,b=nan"}, "weight of 0 or more, not 'b=nan'."),
        ({"student.loss_terms": "a=1,a=2"}, "student.loss_terms lists 'a' twice."),
    ],
)
def test_an_invalid_value_or_combination_is_rejected(overrides, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        Config().with_overrides(overrides)


def test_choices_equal_those_of_the_modules_that_the_config_cannot_import():
    assert typing.get_args(ModelSection.__annotations__["dtype"]) == tuple(COMPUTE_DTYPES)
    assert typing.get_args(SarSection.__annotations__["target"]) == ("off", *TARGET_FORMATS)


def test_the_policy_section_has_the_selectors_defaults():
    policy = Config().policy
    assert (policy.steps, policy.threshold) == (DEFAULT_TRAINING_STEPS, DEFAULT_THRESHOLD)

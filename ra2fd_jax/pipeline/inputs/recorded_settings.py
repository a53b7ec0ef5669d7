"""Keeps a stored run on the defaults and the Hub commits that it was started with."""

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from ra2fd_jax.config import Config
from ra2fd_jax.data.corpus import IN_MEMORY_DATASET
from ra2fd_jax.data.reader_versions import READER_VERSION
from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.hub_repos import pin_revision


class ChangedDefault(NamedTuple):
    """A config key whose default differs from that of an earlier release."""

    previous_value: Any  # The value of a run that was stored before the key existed.
    current_value: Any
    effect: str  # Of the current default. It completes "A new run would ...".
    applies_to: Callable[[Config], bool] = lambda config: True
    enables_stage: bool = False  # A stored run always keeps its stages, whatever else changes.


def _is_own_data(config: Config) -> bool:
    return config.data.name in ("own_data", IN_MEMORY_DATASET) and config.has_generator


def _is_faq_file_alone(config: Config) -> bool:
    return config.data.name == "own_data" and not config.data.dialogues


# A release that changes a default or a reader adds a row here.
CHANGED_DEFAULTS = {
    "data.mask_personal_details": ChangedDefault(False, True, "mask personal details in chat logs"),
    "data.reader_version": ChangedDefault(
        1,
        READER_VERSION,
        "leave out private notes, drafts, internal rows and comments, decode Json columns, read "
        "further question columns and URLs, and keep long sections whole",
    ),
    "data.allow_altered_text": ChangedDefault(
        True, False, "not train on FAQ answers that the tokenizer would alter"
    ),
    "retrieval.calibrate": ChangedDefault(
        False, True, "calibrate the bi-encoder's similarities and apply its prompts"
    ),
    "compose.version": ChangedDefault(
        1,
        2,
        "teach the student near misses, switches of entity and typos, and leave out the answers "
        "that it cannot learn whole",
        lambda config: bool(config.compose.dialogues),
    ),
    "compose.train_teacher": ChangedDefault(
        True,
        False,
        "train no teacher if there are no dialogues",
        lambda config: _is_own_data(config) and not config.data.dialogues,
        enables_stage=True,
    ),
    "baseline.epochs": ChangedDefault(
        3,
        0,
        "train no baseline",
        lambda config: _is_own_data(config) and not _is_faq_file_alone(config),
        enables_stage=True,
    ),
    "retrieval.methods": ChangedDefault(
        "default", "", "neither save nor evaluate a retriever", _is_own_data, enables_stage=True
    ),
    "export.fallback": ChangedDefault(
        "off",
        "auto",
        "export an answer policy",
        lambda config: config.data.name == "demo",
        enables_stage=True,
    ),
}


def find_previous_defaults(
    config: Config, recorded_config: Mapping[str, Any], *, enables_stage: bool
) -> dict[str, Any]:
    """Returns the recorded value of each changed default that `config` does not set.

    `recorded_config` is empty for a new run. `enables_stage` selects the rows to consider.
    """
    previous_values = {}
    for key, row in CHANGED_DEFAULTS.items() if recorded_config else ():
        if row.enables_stage != enables_stage or not row.applies_to(config):
            continue
        *sections, name = key.split(".")
        section = functools.reduce(lambda node, part: node.get(part, {}), sections, recorded_config)
        value = section.get(name, row.previous_value)
        is_default = config.get_value(key) == row.current_value and key not in config.explicit_keys
        if is_default and value != row.current_value:
            previous_values[key] = value
    return previous_values


def describe_changed_defaults(keys: Collection[str]) -> str:
    """Says how a new run would differ from one that keeps the previous defaults of `keys`."""
    effects = [
        f"  {CHANGED_DEFAULTS[key].effect} (--config.{key}={CHANGED_DEFAULTS[key].current_value})"
        for key in sorted(keys)
    ]
    return "\n".join(["This run continues with its recorded settings. A new run would:", *effects])


def pin_models(model_names: Collection[str], recorded_pins: Mapping[str, str]) -> dict[str, str]:
    """Maps each Hub name in `model_names` to `owner/name@commit`.

    A name in `recorded_pins` keeps its commit, so a branch that has moved changes no run.
    """
    pins = dict(recorded_pins)
    for name in set(model_names) - {"", *pins}:
        with contextlib.suppress(InputError):  # The stage that loads the model reports the cause.
            if (pinned_name := pin_revision(name)) != name:
                pins[name] = pinned_name
    return pins

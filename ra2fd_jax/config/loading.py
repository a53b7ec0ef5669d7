"""From an ml-collections config file, a recipe and overrides to a `Config`."""

import dataclasses
import importlib.resources
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path

from ml_collections import ConfigDict

from ra2fd_jax.config.recipes import Overrides
from ra2fd_jax.config.schema import Config
from ra2fd_jax.config.validation import flatten_dict, make_type_error, make_unknown_key_error
from ra2fd_jax.errors import InputError

_MODULE_NAME = "ra2fd_config"


def load_config(
    name_or_path: str | os.PathLike[str], recipe: str = "", overrides: Overrides | None = None
) -> Config:
    """Loads a config as `--config=NAME_OR_PATH:RECIPE --config.KEY=VALUE` does.

    Args:
        name_or_path: A bundled config such as "dstc9", or a Python file with `get_config`.
        recipe: One recipe name, or several separated by commas.
        overrides: Values by dotted key, such as `{"student.margin": 3}`. A `train.*` key also
            applies to each stage that does not set it.

    Raises:
        InputError: The file fails to load, or a recipe, a key or a value is invalid.
    """
    config_dict = load_config_dict(name_or_path, recipe)
    overrides = overrides or {}
    _apply_overrides(config_dict, overrides)
    return resolve_config(config_dict, overrides)


def load_config_dict(name_or_path: str | os.PathLike[str], recipe: str = "") -> ConfigDict:
    """Executes a config file, and returns the locked result of its `get_config`.

    Raises:
        InputError: The file is missing, raises an exception or does not return a ConfigDict.
    """
    path = _find_config_file(os.fspath(name_or_path))
    loader = SourceFileLoader(_MODULE_NAME, str(path))
    spec = ModuleSpec(_MODULE_NAME, loader, origin=str(path))
    module = sys.modules[_MODULE_NAME] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    try:
        loader.exec_module(module)
        config_dict = module.get_config(recipe) if recipe else module.get_config()
    except InputError:
        raise
    except SyntaxError as error:
        raise InputError(
            f"{error.filename or path}, line {error.lineno}: SyntaxError: {error.msg}"
        ) from error
    except Exception as error:  # A config file is a program, so it can raise any exception.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        location = "".join([str(path), *lines[-1:]])
        raise InputError(f"{location}: {type(error).__name__}: {error}") from error
    if not isinstance(config_dict, ConfigDict):
        type_name = type(config_dict).__name__
        raise InputError(f"{path}: get_config() returned {type_name}, not ConfigDict.")
    return config_dict.lock()


def resolve_config(config_dict: ConfigDict, explicit_keys: Iterable[str] = ()) -> Config:
    """Resolves and validates `config_dict`, in which the user overrode `explicit_keys`."""
    config = Config.from_dict(config_dict.to_dict())
    return dataclasses.replace(config, explicit_keys=frozenset(explicit_keys))


def _find_config_file(name: str) -> Path:
    directory = Path(str(importlib.resources.files("ra2fd_jax.configs")))
    bundled_names = sorted({path.stem for path in directory.glob("[a-z]*.py")} - {"base"})
    path = directory / f"{name}.py" if name in bundled_names else Path(name).expanduser()
    if not path.is_file():
        config_name, _, recipe = name.partition(":")
        if config_name in bundled_names and recipe:
            raise InputError(f"{name} is not a file. Pass {config_name!r} with recipe={recipe!r}.")
        raise InputError(f"{name} is not a file, nor a bundled config: {', '.join(bundled_names)}.")
    return path


def _apply_overrides(config_dict: ConfigDict, overrides: Overrides) -> None:
    valid_keys = flatten_dict(config_dict.to_dict())
    for key, value in overrides.items():
        if key not in valid_keys:
            raise make_unknown_key_error(key, valid_keys)
        section_key, _, name = key.rpartition(".")
        section = config_dict[section_key] if section_key else config_dict
        try:
            section[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
        except TypeError:
            raise make_type_error(key, value, section.get_type(name)) from None

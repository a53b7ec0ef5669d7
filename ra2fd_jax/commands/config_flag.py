"""The --config flag: a Python file or a bundled name, with ml-collections' overrides."""

import sys

from absl import flags
from ml_collections import ConfigDict, config_flags

from ra2fd_jax.config import Config
from ra2fd_jax.config.loading import load_config_dict, resolve_config

_HELP = (
    "A config file, or a bundled name such as demo, with optional recipes such as "
    ":llama,cross_encoder. Override a key with --config.KEY=VALUE."
)


class _ConfigFileParser(flags.ArgumentParser):
    """Replaces the parser of ml-collections 1.1, which calls an API that Python 3.15 removed."""

    def parse(self, argument: str) -> ConfigDict:
        name_or_path, _, recipe = argument.partition(":")
        return load_config_dict(name_or_path, recipe)


def define_config_flag() -> flags.FlagHolder:
    """Defines the required --config flag as a flag of the calling module."""
    holder = config_flags.DEFINE_config_file("config", None, _HELP)
    flag = flags.FLAGS["config"]
    flag.parser = _ConfigFileParser()
    flags.FLAGS.register_flag_by_module(sys._getframe(1).f_globals["__name__"], flag)
    flags.mark_flag_as_required("config")
    return holder


def get_config(flag: flags.FlagHolder) -> Config:
    """Returns the validated config of the parsed `flag`, with its overrides as `explicit_keys`."""
    return resolve_config(flag.value, config_flags.get_override_values(flags.FLAGS[flag.name]))

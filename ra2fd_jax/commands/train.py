"""Trains, evaluates and exports, resuming from the results in the run directory."""

import logging
from pathlib import Path

from absl import flags

from ra2fd_jax.commands.config_flag import define_config_flag, get_config
from ra2fd_jax.commands.launcher import get_optional_path, import_without_torch, run_command
from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.stage_registry import STAGES

_CONFIG = define_config_flag()
_WORKDIR = flags.DEFINE_string("workdir", None, "The run directory. By default, runs/CONFIG_NAME.")
_STAGES = flags.DEFINE_list(
    "stages",
    [],
    "Run only these stages:\n" + "\n".join(f"{name}: {text}" for name, text in STAGES.items()),
)
_OVERWRITE = flags.DEFINE_bool(
    "overwrite", False, "Delete and recompute the results that changed settings have outdated."
)
_DRY_RUN = flags.DEFINE_bool(
    "dry_run", False, "Print a summary of the data and the estimated cost, and exit."
)
_DUMP_RECORDS = flags.DEFINE_string(
    "dump_records", None, "With --dry_run: a JSON Lines file for the parsed snippets and turns."
)
_DISTRIBUTED = flags.DEFINE_bool(
    "distributed", False, "Connect to the other hosts of a TPU slice or a Slurm job."
)
_COORDINATOR = flags.DEFINE_string(
    "coordinator", "", "On other clusters: the ADDRESS:PORT of host 0, for multi-host training."
)
_HOSTS = flags.DEFINE_integer(
    "hosts", None, "With --coordinator: the number of hosts.", lower_bound=1
)
_HOST = flags.DEFINE_integer(
    "host", None, "With --coordinator: the index of this host, from 0.", lower_bound=0
)


def _validate_flags() -> None:
    if _DUMP_RECORDS.value and not _DRY_RUN.value:
        raise InputError("--dump_records requires --dry_run.")
    host_flags = _COORDINATOR, _HOSTS, _HOST
    missing_names = [f"--{flag.name}" for flag in host_flags if flag.value in (None, "")]
    if 0 < len(missing_names) < len(host_flags):
        raise InputError(
            f"--coordinator, --hosts and --host go together. Missing: {', '.join(missing_names)}."
        )
    if (_HOST.value or 0) >= (_HOSTS.value or 1):
        raise InputError(f"--host={_HOST.value} must be below --hosts={_HOSTS.value}.")


def _initialize_hosts() -> bool:
    """Returns whether this is the primary host. The others log only errors."""
    from ra2fd_jax.runtime import distributed
    from ra2fd_jax.runtime.process import configure_runtime

    configure_runtime()
    if _DISTRIBUTED.value or _COORDINATOR.value:
        distributed.initialize_distributed(_COORDINATOR.value or None, _HOSTS.value, _HOST.value)
    distributed.check_initialized()
    if not distributed.is_primary_host():
        logging.getLogger("ra2fd_jax").setLevel(logging.ERROR)
    return distributed.is_primary_host()


def _run_training() -> None:
    _validate_flags()
    config = get_config(_CONFIG)
    run_directory = get_optional_path(_WORKDIR) or Path("runs", config.name)
    is_primary_host = _initialize_hosts()
    import_without_torch("transformers", "tensorboardX")
    from ra2fd_jax.pipeline.runner import dry_run, run_pipeline

    stages, overwrite = _STAGES.value, _OVERWRITE.value
    if _DRY_RUN.value:
        text = dry_run(config, run_directory, stages, get_optional_path(_DUMP_RECORDS), overwrite)
    else:
        text = run_pipeline(config, run_directory, stages=stages, overwrite=overwrite).report
    if text and is_primary_host:
        print(f"\n{text}")


def main() -> None:
    run_command(_run_training)

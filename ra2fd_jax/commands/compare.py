"""Writes one report that compares several runs on the same test turns."""

from absl import flags

from ra2fd_jax.commands.launcher import get_path, get_paths, run_command

_RUNS = flags.DEFINE_list("runs", None, "The run directories, separated by commas.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "The directory for the report.", required=True)
_OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace an existing report in --output.")


def _write_comparison() -> None:
    run_directories, output_directory = get_paths(_RUNS), get_path(_OUTPUT)
    from ra2fd_jax.pipeline.reporting.comparison import compare_runs

    print(compare_runs(run_directories, output_directory, _OVERWRITE.value))


def main() -> None:
    run_command(_write_comparison)

"""`ra2fd update`: trains a new run from a finished run and a changed FAQ."""

from pathlib import Path
from typing import Any

from ra2fd_jax.config import Config
from ra2fd_jax.errors import InputError
from ra2fd_jax.pipeline.previous_runs import read_updatable_result_ids
from ra2fd_jax.pipeline.run_records import read_run_record
from ra2fd_jax.pipeline.runner import run_pipeline


def update_run(
    previous_directory: Path,
    knowledge_path: Path,
    output_directory: Path,
    max_rounds: int,
    overwrite: bool = False,
    out_of_scope_path: Path | None = None,
    test_questions_path: Path | None = None,
) -> str:
    """Rebuilds the answer policy of a run and continues its student, and returns the report.

    `previous_directory` is only read. `out_of_scope_path` adds to that run's examples. Its test
    questions may expect outdated entries, so only those in `test_questions_path` are used.

    Raises:
        InputError: That run cannot be updated, `knowledge_path` has no change, or
            `output_directory` is inside that run.
    """
    if output_directory.resolve().is_relative_to(previous_directory.resolve()):
        raise InputError(
            f"--output={output_directory} would change the run in {previous_directory}. "
            "Choose a directory outside it."
        )
    read_updatable_result_ids(previous_directory)
    paths = {
        "knowledge": knowledge_path,
        "out_of_scope": out_of_scope_path,
        "test_questions": test_questions_path,
    }
    data_values = {key: str(path) for key, path in paths.items() if path}
    config = _make_update_config(previous_directory, data_values, max_rounds)
    return run_pipeline(config, output_directory, overwrite=overwrite).report


def _make_update_config(
    previous_directory: Path, data_values: dict[str, Any], max_rounds: int
) -> Config:
    values = read_run_record(previous_directory).config
    # The data settings are reset, except for the one about the tokenizer, which stays the same.
    data_values = {"name": "own_data", **data_values}
    if "allow_altered_text" in values["data"]:
        data_values["allow_altered_text"] = values["data"]["allow_altered_text"]
    values |= {"data": data_values, "revision_of": str(previous_directory)}
    values["student"] |= {"epochs": max_rounds, "min_steps": 0}
    values["compose"].pop("version", None)
    values["label"]["file"] = ""
    for stage in ("inject", "bi_encoder", "cross_encoder"):
        values[stage]["epochs"] = 0
    return Config.from_dict(values)

"""Writes a blind sheet of replies for human raters, or scores their completed copies."""

import json

from absl import flags

from ra2fd_jax.commands.launcher import get_path, get_paths, run_command
from ra2fd_jax.errors import InputError

_RUNS = flags.DEFINE_list("runs", [], "To write a sheet: the run directories, separated by commas.")
_SHEET = flags.DEFINE_string("sheet", "", "The .xlsx file to write. Its key is written next to it.")
_TURNS = flags.DEFINE_integer("turns", 100, "The number of test turns to sample.")
_SYSTEMS = flags.DEFINE_list(
    "systems", [], "The systems to rate; by default, all. With several runs, write RUN/SYSTEM."
)
_SEED = flags.DEFINE_integer("seed", 0, "The seed of the sample and the row order.", lower_bound=0)
_OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace an existing sheet and its key.")
_SCORE = flags.DEFINE_list("score", [], "To score: the completed sheets, one for each rater.")
_KEY = flags.DEFINE_string("key", "", "The .key.json file that was written with the sheet.")


def _write_or_score_sheets() -> None:
    write_flags = _RUNS, _SHEET, _TURNS, _SYSTEMS, _SEED, _OVERWRITE
    has_write_flag = any(flag.present for flag in write_flags)
    has_score_flag = _SCORE.present or _KEY.present
    if get_paths(_RUNS) and _SHEET.value and not has_score_flag:
        _write_sheet()
    elif get_paths(_SCORE) and _KEY.value and not has_write_flag:
        _print_scores()
    else:
        raise InputError(
            "To write a sheet, pass --runs and --sheet. To score completed sheets, pass --score "
            "and --key, and no other flags."
        )


def _write_sheet() -> None:
    from ra2fd_jax.ratings.rating_key import get_key_path
    from ra2fd_jax.ratings.sampling import write_sheet

    sheet_path = get_path(_SHEET)
    key = write_sheet(
        get_paths(_RUNS), sheet_path, _TURNS.value, _SYSTEMS.value, _SEED.value, _OVERWRITE.value
    )
    print(f"Wrote {sheet_path}: {len(key.items)} replies to {len(key.turns)} turns.")
    print(f"Give each rater a copy. Do not share {get_key_path(sheet_path)}, which scoring needs.")


def _print_scores() -> None:
    from ra2fd_jax.ratings.scoring import score_sheets

    print(json.dumps(score_sheets(get_paths(_SCORE), get_path(_KEY)), indent=2))


def main() -> None:
    run_command(_write_or_score_sheets)

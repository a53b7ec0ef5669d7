"""Adds a "prediction" to each turn of a JSON Lines file."""

from absl import flags

from ra2fd_jax.commands.launcher import get_path, run_command
from ra2fd_jax.commands.model_flags import ModelFlags, prepare_inference_process

_MODEL_FLAGS = ModelFlags(__name__)
_INPUT = flags.DEFINE_string(
    "input", None, 'A JSON Lines file whose rows have a "history" list.', required=True
)
_OUTPUT = flags.DEFINE_string("output", None, "The JSON Lines file to write.", required=True)
_OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace the output file if it exists.")


def _generate_replies() -> None:
    input_path, output_path = get_path(_INPUT), get_path(_OUTPUT)
    prepare_inference_process()
    from ra2fd_jax.inference.file_generation import generate_file

    reply_count = generate_file(
        input_path=input_path,
        output_path=output_path,
        overwrite=_OVERWRITE.value,
        **_MODEL_FLAGS.get_loader_options(),
        **_MODEL_FLAGS.get_generation_options(),
    )
    print(f"Wrote {reply_count} replies to {output_path}")


def main() -> None:
    run_command(_generate_replies)

"""Writes the best epoch of a training stage as a Hugging Face directory or a SavedModel."""

from absl import flags

from ra2fd_jax.commands.launcher import get_path, import_without_torch, run_command
from ra2fd_jax.config import GENERATOR_STAGES

_WORKDIR = flags.DEFINE_string("workdir", None, "The run directory.", required=True)
_STAGE = flags.DEFINE_enum(
    "stage",
    None,
    GENERATOR_STAGES,
    "By default the student, or else the teacher, or else the answer policy.",
)
_OUTPUT = flags.DEFINE_string("output", None, "The directory to write.", required=True)
_OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace an earlier export in --output.")
_FORMAT = flags.DEFINE_enum(
    "format",
    "hf",
    ["hf", "peft", "savedmodel"],
    "hf: a complete model, with any adapters merged. peft: only the adapters. "
    "savedmodel: a T5 model as a string-to-string TensorFlow graph; needs the tf extra.",
)
_DTYPE = flags.DEFINE_enum(
    "dtype", "float32", ["float32", "bfloat16"], "The dtype of the weights in the hf format."
)
_BASE = flags.DEFINE_string("base", "", "The base model of a LoRA stage, if it has moved.")


def _run_export() -> None:
    import_without_torch("transformers")
    from ra2fd_jax.pipeline.exporting import POLICY_STAGE, export_stage

    run_directory, output_directory = get_path(_WORKDIR), get_path(_OUTPUT)
    stage = export_stage(
        run_directory,
        _STAGE.value,
        output_directory,
        overwrite=_OVERWRITE.value,
        format=_FORMAT.value,
        dtype=_DTYPE.value,
        base_model=_BASE.value,
    )
    name = "answer policy" if stage == POLICY_STAGE else stage
    print(f"Wrote the {name} to {output_directory}")


def main() -> None:
    run_command(_run_export)

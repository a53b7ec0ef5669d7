"""Prints the test scores of a predictions file, a model or a retriever, as JSON."""

import json

from absl import flags

from ra2fd_jax.commands.config_flag import define_config_flag, get_config
from ra2fd_jax.commands.launcher import get_optional_path, import_without_torch, run_command
from ra2fd_jax.commands.model_flags import FALLBACK_FLAG
from ra2fd_jax.retrieval.retriever_config import RETRIEVAL_METHODS

_CONFIG = define_config_flag()
_PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "JSON Lines, a JSON list, a DSTC9 entry, or a .txt of one reply per line."
)
_MODEL = flags.DEFINE_string("model", "", "Instead of --predictions: an export to evaluate.")
_RETRIEVER = flags.DEFINE_string(
    "retriever",
    "",
    f"{', '.join(RETRIEVAL_METHODS)}, or a run's retriever directory. It is scored alone, or "
    "supplies the knowledge for --model.",
)
_FALLBACK = flags.DEFINE_bool(*FALLBACK_FLAG)
_OUTPUT = flags.DEFINE_string("output", None, "A JSON Lines file for the model's predictions.")
_ENTRY = flags.DEFINE_string("entry", None, "A file for the predictions as a DSTC9 entry.")
_OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace --output and --entry if they exist.")


def _run_evaluation() -> None:
    from ra2fd_jax.runtime.process import configure_runtime

    configure_runtime()  # Before any library starts a thread.
    import_without_torch("transformers", "tensorboardX")
    from ra2fd_jax.pipeline.standalone_evaluation import evaluate_system

    result = evaluate_system(
        get_config(_CONFIG),
        predictions_path=get_optional_path(_PREDICTIONS),
        model=_MODEL.value,
        retriever=_RETRIEVER.value,
        output_path=get_optional_path(_OUTPUT),
        submission_path=get_optional_path(_ENTRY),
        overwrite=_OVERWRITE.value,
        fallback=_FALLBACK.value,
    )
    print(json.dumps(result, indent=2))


def main() -> None:
    run_command(_run_evaluation)

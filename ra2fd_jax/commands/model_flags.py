"""The flags that select a model and its generation options, for generate, chat and serve."""

from collections.abc import Callable
from typing import Any

from absl import flags

from ra2fd_jax.commands.launcher import import_without_torch
from ra2fd_jax.retrieval.retriever_config import RETRIEVAL_METHODS

# The name, default and help of a flag that evaluate also defines.
FALLBACK_FLAG = (
    "fallback",
    True,
    "Use the export's answer policy. Without it, the student replies alone.",
)
_GENERATION_FLAG_NAMES: dict[Callable[..., flags.FlagHolder], str] = {
    flags.DEFINE_integer: "num_beams max_new_tokens min_new_tokens no_repeat_ngram_size top_k",
    flags.DEFINE_float: "length_penalty repetition_penalty temperature top_p",
    flags.DEFINE_bool: "early_stopping do_sample",
}


class ModelFlags:
    """Defines the flags in the module `module_name`, so that its command's --help lists them."""

    def __init__(self, module_name: str) -> None:
        self._loader_flags = _define_loader_flags(module_name)
        self._generation_flags = _define_generation_flags(module_name)

    def get_loader_options(self) -> dict[str, Any]:
        """Returns the keyword arguments of `ResponderLoader`."""
        return {flag.name: flag.value for flag in self._loader_flags}

    def get_generation_options(self) -> dict[str, Any]:
        """Returns the batch size, seed and generation options that the command line sets."""
        return {flag.name: flag.value for flag in self._generation_flags if flag.value is not None}


def prepare_inference_process() -> None:
    """Configures JAX and imports transformers. Call it first, before any thread starts."""
    from ra2fd_jax.runtime.process import configure_runtime

    configure_runtime()
    import_without_torch("transformers")


def _define_loader_flags(module_name: str) -> list[flags.FlagHolder]:
    string_flags = [
        ("dtype", "auto", "float32, bfloat16, or auto to suit the hardware."),
        ("knowledge", "", "For a teacher: a knowledge file, or a run's retriever directory."),
        ("retriever", "", f"The retrieval method: {', '.join(RETRIEVAL_METHODS)}."),
    ]
    model_help = "An export directory, or a Hugging Face model name."
    mesh_help = "Shard the weights over this many devices. 0 chooses automatically."
    return [
        flags.DEFINE_string("model", None, model_help, required=True, module_name=module_name),
        *(flags.DEFINE_string(*arguments, module_name=module_name) for arguments in string_flags),
        flags.DEFINE_integer("fsdp", 0, mesh_help, module_name=module_name),
        flags.DEFINE_integer("tensor", 0, mesh_help, module_name=module_name),
        flags.DEFINE_bool(*FALLBACK_FLAG, module_name=module_name),
    ]


def _define_generation_flags(module_name: str) -> list[flags.FlagHolder]:
    batch_help, seed_help = "The number of turns decoded together.", "The seed for sampling."
    option_help = "As in transformers. By default, the value in the model's generation config."
    return [
        flags.DEFINE_integer(
            "batch_size", None, batch_help, lower_bound=1, module_name=module_name
        ),
        flags.DEFINE_integer("seed", None, seed_help, lower_bound=0, module_name=module_name),
        *(
            define_flag(name, None, option_help, module_name=module_name)
            for define_flag, names in _GENERATION_FLAG_NAMES.items()
            for name in names.split()
        ),
    ]

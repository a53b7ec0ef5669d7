"""The supported model families. To add a model, call `register_model_family`."""

from ra2fd_jax.errors import InputError
from ra2fd_jax.models.families import bart, llama, t5
from ra2fd_jax.models.families.family import ModelFamily as ModelFamily

# By the "model_type" of config.json.
MODEL_FAMILIES: dict[str, ModelFamily] = {
    "bart": bart.BART,
    "t5": t5.T5,
    "llama": llama.LLAMA,
    "mistral": llama.MISTRAL,
}


def register_model_family(model_type: str, family: ModelFamily) -> None:
    """Makes this process load checkpoints whose config.json has `model_type` with `family`.

    Replaces any earlier registration, so a config file that calls this can be loaded twice.
    Raises InputError if `family` is not a `ModelFamily`.
    """
    if not isinstance(family, ModelFamily):
        raise InputError(f"family must be a ModelFamily, not {type(family).__name__}.")
    MODEL_FAMILIES[model_type] = family

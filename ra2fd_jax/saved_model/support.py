"""Checks whether a model can be exported as a SavedModel, without importing TensorFlow."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any

from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.storage.json_files import read_json

GRAPH_FILE = "saved_model.pb"
_REQUIRED_MODULES = ("tensorflow", "tensorflow_text", "sentencepiece")


def validate_exportable(model_spec: ModelSpec) -> None:
    """Raises InputError if the model is unsupported or the `tf` extra is not installed.

    The model is checked first, so that a user does not install the extra for an unsupported one.
    """
    if reason := _find_unsupported_reason(model_spec):
        raise InputError(f"Cannot export this model as a SavedModel: {reason}. Use --format=hf.")
    if missing := [name for name in _REQUIRED_MODULES if not importlib.util.find_spec(name)]:
        raise InputError(
            f"A SavedModel needs {', '.join(missing)}. Install the tf extra, which takes about "
            "3 GB: pip install 'ra2fd-jax[tf]', or in a checkout pip install -e '.[tf]'. It "
            "needs Python 3.14, since tensorflow-text has no build for 3.15."
        )


def get_tokenizer_definition(tokenizer: Tokenizer) -> dict[str, Any]:
    """Returns the content of the tokenizer.json that `tokenizer` saves."""
    with tempfile.TemporaryDirectory() as directory:
        tokenizer.save(Path(directory))
        return read_json(Path(directory) / "tokenizer.json")


def _find_unsupported_reason(model_spec: ModelSpec) -> str:
    if not isinstance(model_spec.prompt, Prompt):
        return "it is a SARCAT model, and the graph does not support passages and spans"
    if (model_type := model_spec.checkpoint_config.hf_config["model_type"]) != "t5":
        return f"it is a {model_type} model, and the graph supports only T5's tokenizer"
    definition = get_tokenizer_definition(model_spec.tokenizer)
    if (algorithm := definition["model"]["type"]) != "Unigram":
        return f"its tokenizer uses {algorithm}, not Unigram"
    if definition["model"]["byte_fallback"]:
        return "its tokenizer uses byte_fallback"
    if (normalizer := (definition["normalizer"] or {}).get("type")) not in (None, "Precompiled"):
        return f"its tokenizer's normalizer is {normalizer}, not Precompiled"
    if added := [token["content"] for token in definition["added_tokens"] if not token["special"]]:
        return f"its tokenizer has added tokens, such as {added[0]!r}"
    return ""

"""The pretrained model that a training stage starts from."""

import dataclasses
import functools
from collections.abc import Callable

from ra2fd_jax.config.sections import DecodeSection, TextSection
from ra2fd_jax.errors import InputError
from ra2fd_jax.inference.model_spec import ModelSpec
from ra2fd_jax.models.hf import pretrained
from ra2fd_jax.models.lora import LoraConfig
from ra2fd_jax.pipeline.fingerprints import fingerprint_model
from ra2fd_jax.preprocessing.passage_prompts import PassagePrompt
from ra2fd_jax.preprocessing.prompt_file import AnyPrompt
from ra2fd_jax.preprocessing.span_prefix import SpanPrefix


def load_pretrained_spec(name: str) -> ModelSpec:
    """Loads a Hub name or a directory. Raises InputError if its weights cannot be trained from."""
    model_spec = ModelSpec.load(name)
    pretrained.open_params(model_spec.checkpoint_config)  # Raises now for damaged weight files.
    validate_trainable(model_spec)
    return model_spec


def validate_trainable(model_spec: ModelSpec) -> None:
    """Raises InputError if the checkpoint holds only adapters."""
    if adapter_name := model_spec.checkpoint_config.adapter_name:
        raise InputError(
            f"{adapter_name} holds adapters. To train from it, export it with --format=hf."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageModel:
    """The model that a stage trains. Its files are not read until `spec` is first used.

    Attributes:
        stage: The stage's name.
        name: The pretrained model's Hub name or directory.
        prompt: How a turn is formatted for the model.
        lora: The adapters to train, or None to train all parameters.
        uses_cat: Whether the objective includes CAT, which needs an encoder.
        text_config: The token limits of histories and replies.
        decode_config: The decoding options for validation.
        load_pretrained: Loads `name`. Stages share a cached one.
    """

    stage: str
    name: str
    prompt: AnyPrompt
    lora: LoraConfig | None
    uses_cat: bool
    text_config: TextSection
    decode_config: DecodeSection
    load_pretrained: Callable[[str], ModelSpec] = load_pretrained_spec

    @functools.cached_property
    def spec(self) -> ModelSpec:
        """The spec to train. Raises InputError if the pretrained model does not suit the stage."""
        model_spec = self.load_pretrained(self.name)
        needs_encoder = self.uses_cat or isinstance(self.prompt, PassagePrompt)
        if needs_encoder and not model_spec.checkpoint_config.model_config.encoder:
            raise InputError(
                f"{self.stage}: SAR and CAT need BART or T5, and {self.name} has no encoder."
            )
        if self.lora:
            model_spec = model_spec.with_lora(self.lora)
        if isinstance(self.prompt, PassagePrompt):
            model_spec = model_spec.with_markers()
            SpanPrefix(model_spec.tokenizer, self.prompt.acts).validate_acts()
        return model_spec.with_generation_config(self.prompt, **self.decode_config.to_dict())

    def get_settings(self, dtype: str) -> dict[str, str]:
        """Returns the task settings that identify the pretrained model and the compute `dtype`."""
        return {"the pretrained model": fingerprint_model(self.name), "model.dtype": dtype}

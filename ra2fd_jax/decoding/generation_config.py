"""Decoding options, with the names and meanings that they have in transformers."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from ra2fd_jax.decoding.inert_settings import has_neutral_value, is_inert
from ra2fd_jax.errors import InputError

MAX_HYPOTHESES = 64  # Beams or returned sequences, per source.
_REQUIRED_SETTINGS = ("decoder_start_token_id", "eos_token_id")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerationConfig:
    """The supported fields of `transformers.GenerationConfig`, as a static argument for `jax.jit`.

    Raises:
        InputError: If a value has the wrong type, is out of range or contradicts another.
    """

    decoder_start_token_id: int
    eos_token_id: int | tuple
    forced_bos_token_id: int | None = None
    forced_eos_token_id: int | None = None
    max_new_tokens: int = 20
    min_new_tokens: int = 0
    no_repeat_ngram_size: int = 0
    repetition_penalty: float = 1.0
    num_return_sequences: int = 1
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0

    def __post_init__(self) -> None:
        self._validate_types()
        self._validate_ranges()
        if self.do_sample and self.num_beams > 1:
            raise InputError(
                f"do_sample=True needs num_beams=1, not {self.num_beams}. "
                "For beam search, pass do_sample=False."
            )
        if not self.do_sample and self.num_return_sequences > self.num_beams:
            raise InputError(
                f"num_return_sequences={self.num_return_sequences} cannot exceed "
                f"num_beams={self.num_beams}."
            )

    @property
    def eos_token_ids(self) -> tuple[int, ...]:
        """`eos_token_id` as a tuple. Its first id pads finished sequences."""
        return self.eos_token_id if isinstance(self.eos_token_id, tuple) else (self.eos_token_id,)

    @classmethod
    def resolve(
        cls, checkpoint_settings: Mapping[str, Any], prompt_length: int = 1, /, **overrides: Any
    ) -> "GenerationConfig":
        """Merges a checkpoint's generation settings with `overrides`, which take precedence.

        Args:
            checkpoint_settings: The content of generation_config.json. Settings that cannot change
                the output are dropped.
            prompt_length: The tokens before the generated ones (the start token, or a prompt),
                which `max_length` and `min_length` include.
            **overrides: Settings of transformers. None resets one to its default.

        Raises:
            InputError: If a setting is unsupported or invalid, or a special token id is missing.
        """
        merged = _convert_length_limits(checkpoint_settings, prompt_length)
        merged |= _convert_length_limits(overrides, prompt_length)
        merged = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in merged.items()
            if value is not None
        }
        settings = {
            name: value
            for name, value in merged.items()
            if not has_neutral_value(name, value)
            and (name in overrides or not is_inert(name, merged))
        }
        supported = [field.name for field in dataclasses.fields(cls)]
        if unsupported := [name for name in settings if name not in supported]:
            raise InputError(
                f"Decoding options that are not supported: {', '.join(unsupported)}. If one comes "
                f"from the checkpoint, pass it as None. Supported: {', '.join(supported)}."
            )
        if missing := [name for name in _REQUIRED_SETTINGS if name not in settings]:
            raise InputError(f"The checkpoint's generation settings lack {', '.join(missing)}.")
        return cls(**settings)

    def to_hf_settings(self) -> dict[str, Any]:
        """Returns the content of generation_config.json.

        Settings that the decoding strategy does not use are omitted, as transformers rejects them.
        """
        is_beam_search, has_penalty = self.num_beams > 1, self.repetition_penalty != 1
        settings = {
            "decoder_start_token_id": self.decoder_start_token_id,
            "eos_token_id": self.eos_token_id,
            "forced_bos_token_id": self.forced_bos_token_id,
            "forced_eos_token_id": self.forced_eos_token_id,
            "max_new_tokens": self.max_new_tokens,
            "min_new_tokens": self.min_new_tokens,
            "no_repeat_ngram_size": self.no_repeat_ngram_size,
            "repetition_penalty": self.repetition_penalty if has_penalty else None,
            "num_return_sequences": self.num_return_sequences,
            "num_beams": self.num_beams,
            "length_penalty": self.length_penalty if is_beam_search else None,
            "early_stopping": self.early_stopping if is_beam_search else None,
            "do_sample": self.do_sample,
            "temperature": self.temperature if self.do_sample else None,
            "top_k": self.top_k if self.do_sample else None,
            "top_p": self.top_p if self.do_sample else None,
        }
        return {name: value for name, value in settings.items() if value is not None}

    def _validate_types(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            expected_type: Any = int | float if field.type is float else field.type
            if not isinstance(value, expected_type):
                type_name = field.type.__name__ if isinstance(field.type, type) else field.type
                raise InputError(f"{field.name} must be of type {type_name}, not {value!r}.")

    def _validate_ranges(self) -> None:
        hypothesis_range = f"from 1 to {MAX_HYPOTHESES}"
        requirements = {
            "max_new_tokens": ("at least 1", self.max_new_tokens >= 1),
            "min_new_tokens": ("at least 0", self.min_new_tokens >= 0),
            "no_repeat_ngram_size": ("at least 0", self.no_repeat_ngram_size >= 0),
            "repetition_penalty": ("above 0 and finite", 0 < self.repetition_penalty < math.inf),
            "num_beams": (hypothesis_range, 1 <= self.num_beams <= MAX_HYPOTHESES),
            "num_return_sequences": (
                hypothesis_range,
                1 <= self.num_return_sequences <= MAX_HYPOTHESES,
            ),
            "length_penalty": ("finite", math.isfinite(self.length_penalty)),
            "early_stopping": (
                "True, False or 'never'",
                self.early_stopping in (True, False, "never"),
            ),
            "temperature": ("above 0", not self.do_sample or self.temperature > 0),
            "top_k": ("at least 0", self.top_k >= 0),
            "top_p": ("above 0 and at most 1", 0 < self.top_p <= 1),
        }
        for name, (requirement, is_valid) in requirements.items():
            if not is_valid:
                raise InputError(f"{name} must be {requirement}, not {getattr(self, name)!r}.")


def _convert_length_limits(settings: Mapping[str, Any], prompt_length: int) -> dict[str, Any]:
    """Replaces `max_length` and `min_length` by `*_new_tokens`, unless those are set."""
    settings = dict(settings)
    for bound in ("max", "min"):
        length = settings.pop(f"{bound}_length", None)
        if length is not None and settings.get(f"{bound}_new_tokens") is None:
            settings[f"{bound}_new_tokens"] = max(length - prompt_length, 0)
    return settings

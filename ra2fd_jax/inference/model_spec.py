"""Everything that defines a dialogue model except its weights."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ra2fd_jax.data.records import Passage, Snippet, TokenizedSource, Turn
from ra2fd_jax.data.serialization import split_into_passage
from ra2fd_jax.decoding.generation_config import GenerationConfig
from ra2fd_jax.errors import InputError
from ra2fd_jax.models.hf import adapter_files, export_validation, pretrained
from ra2fd_jax.models.hf.checkpoint_config import SPECIAL_TOKEN_KEYS, CheckpointConfig
from ra2fd_jax.models.lora import LoraConfig
from ra2fd_jax.models.protocol import Params
from ra2fd_jax.preprocessing.causal_tokenizer import CausalTokenizer
from ra2fd_jax.preprocessing.grammar import Grammar
from ra2fd_jax.preprocessing.prompt_file import (
    AnyPrompt,
    FallbackPolicy,
    read_needs_policy,
    read_prompt_file,
    write_prompt_file,
)
from ra2fd_jax.preprocessing.prompts import Prompt
from ra2fd_jax.preprocessing.tokenizer import Tokenizer
from ra2fd_jax.storage import hub_repos

_MAX_CHARACTERS_PER_TOKEN = 16
_MIN_SNIPPET_CHARACTERS = 32


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """A model's architecture, generation settings, tokenizer and prompt format."""

    checkpoint_config: CheckpointConfig
    tokenizer: Tokenizer
    prompt: AnyPrompt
    fallback_policy: FallbackPolicy | None = None  # Only a format-1 export has one.
    needs_policy: bool = False  # Whether its export is incomplete without an answer policy.
    prompt_token_limit: int = 0  # If not 0, lowers `max_prompt_tokens`. It is not saved.

    @classmethod
    def load(cls, name: str, base: str = "", is_export: bool = False) -> "ModelSpec":
        """Reads a model's files except its weights. Raises InputError if they are invalid.

        Args:
            name: An export, or the directory or Hub name of a supported Hugging Face model.
            base: The current location of an adapter's base model, if it has moved.
            is_export: Whether ra2fd-jax wrote `name`. Missing export files are then an error,
                even if no remaining file identifies it as an export.
        """
        # Pinned, so that all files come from one commit even if the branch moves meanwhile.
        name = hub_repos.pin_revision(os.path.expanduser(name))  # noqa: PTH111 (or a Hub name)
        prompt_path = export_validation.find_prompt_file(name, is_export)
        checkpoint_config = pretrained.load_checkpoint_config(name, base)
        model_config = checkpoint_config.model_config
        tokenizer = Tokenizer(name) if model_config.encoder else CausalTokenizer(name)
        if (max_token_id := tokenizer.get_max_token_id()) >= model_config.vocab_size:
            raise InputError(
                f"{name}: the tokenizer has ids up to {max_token_id}, "
                f"but the model has only {model_config.vocab_size} tokens."
            )
        prompt, fallback_policy = read_prompt_file(prompt_path) if prompt_path else (Prompt(), None)
        needs_policy = bool(prompt_path and read_needs_policy(prompt_path))
        return cls(checkpoint_config, tokenizer, prompt, fallback_policy, needs_policy)

    def save(self, output_directory: Path, dtype: str = "float32") -> None:
        """Writes the model or adapter config, the tokenizer and ra2fd.json, but no weights."""
        if self.checkpoint_config.model_config.lora:
            adapter_files.save_adapter_config(self.checkpoint_config, output_directory)
        else:
            self.checkpoint_config.save(output_directory, dtype)
        tokenizer_filenames = self.tokenizer.save(output_directory)
        write_prompt_file(
            self.prompt,
            output_directory,
            self.fallback_policy,
            tokenizer_filenames,
            self.needs_policy,
        )

    def save_merged(self, params: Params, output_directory: Path, dtype: str = "float32") -> None:
        """Writes a complete checkpoint, with any LoRA adapters merged into `params`."""
        self.with_lora(None).save(output_directory, dtype)
        pretrained.save_params(self.checkpoint_config, params, output_directory, dtype)

    @property
    def max_length(self) -> int:
        return self.checkpoint_config.model_config.max_length

    @property
    def max_prompt_tokens(self) -> int:
        return min(self.prompt_token_limit or self.max_length, self.max_length)

    def validate_uses_knowledge(self) -> None:
        """Raises InputError if the prompt format has no knowledge input."""
        if not self.prompt.uses_knowledge:
            raise InputError(
                "This model answers from the history alone, and takes no knowledge or retriever. "
                "To get a run's teacher, export it with --stage=teacher."
            )

    def validate_turns(self, turns: Sequence[Turn], **overrides: Any) -> None:
        """Raises the InputError that generating for `turns` with `overrides` would raise."""
        self.build_grammar(self.encode_prompts(turns), self.resolve_generation_config(**overrides))

    def encode_prompts(self, turns: Sequence[Turn]) -> list[TokenizedSource]:
        """Tokenizes each turn's prompt. Raises PromptTooLongError if one cannot be made to fit."""
        return self.prompt.encode_turns(turns, self.tokenizer, self.max_prompt_tokens)

    def attach_snippet(self, turn: Turn, snippet: Snippet) -> Turn:
        """Returns `turn` with `snippet` as its knowledge, truncated until the prompt fits."""
        passage = snippet.passage or split_into_passage(snippet.answer)
        max_characters = self.max_length * _MAX_CHARACTERS_PER_TOKEN
        while True:
            spans = tuple(span[:max_characters] for span in passage.spans)
            grounded_turn = Turn(
                turn.history,
                snippet.answer[:max_characters],
                source_location=turn.source_location,
                passage=Passage(passage.title[:max_characters], spans),
            )
            try:
                self.encode_prompts([grounded_turn])
                return grounded_turn
            except InputError:
                max_characters = max_characters * 3 // 4
                if max_characters < _MIN_SNIPPET_CHARACTERS:
                    raise

    def build_grammar(
        self, sources: Sequence[TokenizedSource], generation_config: GenerationConfig
    ) -> Grammar | None:
        """Returns the decoding constraint for `sources`, or None if the output is free text."""
        max_spans = max((len(source.spans) for source in sources), default=0)
        return self.prompt.build_grammar(
            self.tokenizer, max_spans, generation_config.max_new_tokens
        )

    def resolve_generation_config(
        self, sources: Sequence[TokenizedSource] = (), /, **overrides: Any
    ) -> GenerationConfig:
        """Applies `overrides` to the checkpoint's settings. Raises InputError if one is invalid.

        For a decoder-only model, the longest of `sources` counts towards `max_length`.
        """
        settings = self.checkpoint_config.hf_generation_config
        prompt_length = max((len(source.ids) for source in sources), default=1)
        checkpoint_max_length = settings.get("max_length") or 0
        if checkpoint_max_length > 1024 and not overrides.keys() & {"max_length", "min_length"}:
            prompt_length += -prompt_length % 256  # Avoids one compilation per prompt length.
        generation_config = self._apply_overrides(settings, prompt_length, overrides)
        if generation_config.max_new_tokens > self.max_length:
            raise InputError(
                f"max_new_tokens is above this model's limit of {self.max_length}: "
                f"{generation_config.max_new_tokens}."
            )
        return generation_config

    def with_lora(self, lora: LoraConfig | None) -> "ModelSpec":
        return dataclasses.replace(self, checkpoint_config=self.checkpoint_config.with_lora(lora))

    def with_markers(self) -> "ModelSpec":
        """Returns a spec whose vocabulary includes SARCAT's marker tokens."""
        tokenizer = self.tokenizer.with_markers()
        new_token_ids = [
            token_id
            for token_id in tokenizer.marker_ids
            if token_id not in self.tokenizer.marker_ids
        ]
        return ModelSpec(
            self.checkpoint_config.with_new_tokens(new_token_ids), tokenizer, self.prompt
        )

    def with_generation_config(self, prompt: AnyPrompt, **decoding: Any) -> "ModelSpec":
        """Returns a spec with `prompt`, the `decoding` options and the checkpoint's special tokens.

        The checkpoint's other generation settings suit its earlier task and are dropped: bart-base
        bans repeated trigrams, and bart-large-cnn generates at least 56 tokens. Training targets
        start with BART's <s>, so decoding forces it.
        """
        settings = self.checkpoint_config.hf_generation_config
        special_tokens = {key: settings.get(key) for key in SPECIAL_TOKEN_KEYS}
        special_tokens["forced_bos_token_id"] = self.tokenizer.target_bos_id
        special_tokens["forced_eos_token_id"] = settings.get("forced_eos_token_id")
        if isinstance(self.tokenizer, CausalTokenizer):
            # A chat template can end a reply with a token that the checkpoint does not list.
            eos_id, listed_ids = self.tokenizer.target_eos_id, special_tokens["eos_token_id"]
            listed_ids = listed_ids if isinstance(listed_ids, list) else [listed_ids]
            other_ids = set(listed_ids) - {eos_id, None}
            special_tokens["eos_token_id"] = [eos_id, *other_ids] if other_ids else eos_id
        generation_config = self._apply_overrides(special_tokens, 1, decoding)
        checkpoint_config = dataclasses.replace(
            self.checkpoint_config,
            hf_generation_config=generation_config.to_hf_settings() | special_tokens,
        )
        return ModelSpec(checkpoint_config, self.tokenizer, prompt)

    def _apply_overrides(
        self, settings: dict[str, Any], prompt_length: int, overrides: dict[str, Any]
    ) -> GenerationConfig:
        if self.checkpoint_config.model_config.encoder:
            return GenerationConfig.resolve(settings, **overrides)
        # The prompt replaces the decoder start token, and counts towards max_length.
        settings = settings | {"decoder_start_token_id": 0}
        return GenerationConfig.resolve(settings, prompt_length, **overrides)

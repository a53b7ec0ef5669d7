"""The tokenizer of a decoder-only model, with support for its chat template."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from ra2fd_jax.errors import InputError
from ra2fd_jax.preprocessing.tokenizer import Tokenizer

_PLACEHOLDER_REPLY = "Ra2fdReply"
# Llama 3.1's default. Later templates would insert today's date, and change the prompt every day.
_TEMPLATE_DATE = "26 Jul 2024"


class CausalTokenizer(Tokenizer):
    """A tokenizer whose targets continue the prompt, so sources have no EOS and targets no BOS."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        hf_tokenizer = self._hf_tokenizer
        if hf_tokenizer.eos_token is None:
            raise InputError(f"{name}: the tokenizer has no eos_token, so a reply could not end.")
        adds_bos = hf_tokenizer.bos_token_id in self._encode_empty_text()[:1]
        self.bos_ids, self.eos_ids = ((hf_tokenizer.bos_token_id,) if adds_bos else ()), ()
        self.has_chat_template = bool(hf_tokenizer.chat_template)
        added_tokens = hf_tokenizer.added_tokens_decoder.values()
        special_tokens = [token.content for token in added_tokens if token.special]
        special_tokens.sort(key=len, reverse=True)
        self._special_token_pattern = re.compile("|".join(map(re.escape, special_tokens)))
        # A target is the text `_reply_prefix + reply + _reply_suffix` after `_example_prompt`.
        self._example_prompt = "Agent:"
        self._reply_prefix, self._reply_suffix = " ", hf_tokenizer.eos_token
        if self.has_chat_template:
            self._read_reply_format()

    @property
    def target_bos_id(self) -> None:
        return None

    @property
    def target_eos_id(self) -> int:
        """The token that ends a reply. A chat template can use another than `eos_token`."""
        return self.encode_with_special_tokens([self._reply_suffix])[0][-1]

    def format_chat(self, utterances: Sequence[str]) -> str:
        """Returns the prompt for the next reply. `utterances` start and end with the user's."""
        utterances = list(map(self._escape_special_tokens, utterances))
        return self._apply_chat_template(utterances, add_generation_prompt=True)

    def measure_chat_overhead(self) -> tuple[int, int]:
        """Returns the tokens of a one-word prompt, and of each further utterance, rounded up."""
        prompts = [self.format_chat(["a"] * utterance_count) for utterance_count in (1, 3)]
        short_length, long_length = map(len, self.encode_with_special_tokens(prompts))
        return short_length, (long_length - short_length + 1) // 2

    def encode_with_special_tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenizes trusted text, such as a chat template's output, with its special tokens."""
        encodings = self._unescaped_backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode_targets(self, replies: Sequence[str], prefix: Sequence[int] = ()) -> list[list[int]]:
        """Returns each reply's labels, as it is tokenized after a prompt. `prefix` is ignored.

        The tokens can differ from those of the reply alone.
        """
        texts = [
            self._reply_prefix + self._escape_special_tokens(reply) + self._reply_suffix
            for reply in replies
        ]
        prompt_ids, *sequences = self.encode_with_special_tokens(
            [self._example_prompt + text for text in ["", *texts]]
        )
        targets = []
        for ids, text in zip(sequences, texts, strict=True):
            if ids[: len(prompt_ids)] == prompt_ids:
                targets.append(ids[len(prompt_ids) :])
            else:  # A token spans the end of the prompt and the start of the reply.
                targets += self.encode_with_special_tokens([text])
        return targets

    def save(self, output_directory: Path) -> list[str]:
        # Otherwise transformers would also split the special tokens of the chat template.
        self._hf_tokenizer.split_special_tokens = False
        self._hf_tokenizer.init_kwargs["split_special_tokens"] = False
        return super().save(output_directory)

    @functools.cached_property
    def _unescaped_backend(self) -> Any:
        """A copy of the backend. Serialization resets the option that splits special tokens."""
        return tokenizers.Tokenizer.from_str(self._backend.to_str())

    def _read_reply_format(self) -> None:
        """Renders a placeholder reply to find the text that the chat template puts around it."""
        self._example_prompt = prompt = self.format_chat(["Hello"])
        chat = self._apply_chat_template(["Hello", _PLACEHOLDER_REPLY], add_generation_prompt=False)
        before, _, after = chat.partition(_PLACEHOLDER_REPLY)
        self._reply_prefix = before.removeprefix(prompt) if before.startswith(prompt) else ""
        if end_token := self._special_token_pattern.search(after):
            self._reply_suffix = after[: end_token.end()]

    def _escape_special_tokens(self, text: str) -> str:
        """Inserts a zero-width space into the text of each special token."""
        return self._special_token_pattern.sub(
            lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text
        )

    def _apply_chat_template(self, utterances: Sequence[str], add_generation_prompt: bool) -> str:
        import jinja2

        roles = "user", "assistant"
        messages = [
            {"role": roles[index % 2], "content": text} for index, text in enumerate(utterances)
        ]
        try:
            return self._hf_tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                date_string=_TEMPLATE_DATE,
            )
        except jinja2.TemplateError as error:
            raise InputError(
                f"{self._hf_tokenizer.name_or_path}: its chat template (in chat_template.jinja or "
                f"tokenizer_config.json) fails: {error}"
            ) from error

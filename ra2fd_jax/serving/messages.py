"""Converts a chat request's `messages` into the history that the model reads."""

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import pydantic

from ra2fd_jax.data.histories import Utterance, build_alternating_history
from ra2fd_jax.errors import InputError, PromptTooLongError
from ra2fd_jax.serving import limits

_DIALOGUE_ROLES = "user", "assistant"


class ContentPart(pydantic.BaseModel):
    type: str
    text: str | None = None


class Message(pydantic.BaseModel):
    """One entry of `messages`. Unknown fields are ignored."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: list[ContentPart] = pydantic.Field(default_factory=list, fail_fast=True)
    tool_calls: Any = None
    function_call: Any = None

    @pydantic.field_validator("content", mode="before")
    @classmethod
    def _normalize_content(cls, content: Any, info: pydantic.ValidationInfo) -> Any:
        """Returns a list of parts. Content outside `_DIALOGUE_ROLES` is discarded unvalidated."""
        if content is None or info.data.get("role") not in _DIALOGUE_ROLES:
            return []
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def is_tool_call(self) -> bool:
        return self.role == "assistant" and bool(self.tool_calls or self.function_call)

    @property
    def text(self) -> str:
        return " ".join(part.text or "" for part in self.content if part.type == "text").strip()


def build_history(
    messages: Sequence[Message],
    validate_token_count: Callable[[str], None],
    extra_reply_characters: int = 0,
) -> tuple[str, ...]:
    """Returns the longest suffix of the dialogue that is within the limits, oldest first.

    Clients resend rejected messages with every later turn, so an earlier message is dropped, never
    rejected. `validate_token_count` raises PromptTooLongError if a last utterance is too long.
    The assistant's utterances may exceed the character limit by `extra_reply_characters`.
    """
    dialogue = [message for message in messages if message.role in _DIALOGUE_ROLES]
    while dialogue and dialogue[-1].is_tool_call:
        dialogue.pop()
    _validate_last_message(dialogue[-1] if dialogue else None)
    utterances = [
        Utterance(message.role == "user", text) for message in dialogue if (text := message.text)
    ][-limits.MAX_MESSAGES :]
    validate_token_count = functools.cache(validate_token_count)
    validate_token_count(utterances[-1].text)
    max_reply_characters = limits.MAX_UTTERANCE_CHARACTERS + extra_reply_characters

    def is_within_limits(start_index: int) -> bool:
        history = build_alternating_history(utterances[start_index:])
        if max(map(len, history[::-2])) > limits.MAX_UTTERANCE_CHARACTERS:
            return False
        if max(map(len, history[-2::-2]), default=0) > max_reply_characters:
            return False
        try:
            validate_token_count(history[-1])  # It can join several user messages.
        except PromptTooLongError:
            return False
        return True

    start_index = bisect.bisect_left(range(len(utterances) - 1), True, key=is_within_limits)
    return build_alternating_history(utterances[start_index:])


def _validate_last_message(message: Message | None) -> None:
    if message is None or message.role != "user":
        raise InputError("messages: the last one must be the user's.")
    for part in message.content:
        if part.type != "text":
            raise InputError(
                f"messages: the last user message has a content part of type {part.type!r:.40}; "
                "only 'text' is supported."
            )
    if not message.text:
        raise InputError("messages: the last one must be the user's, and not blank.")
    if len(message.text) > limits.MAX_UTTERANCE_CHARACTERS:
        raise PromptTooLongError(
            f"messages: the last user message has {len(message.text):,} characters; "
            f"the limit is {limits.MAX_UTTERANCE_CHARACTERS:,}."
        )

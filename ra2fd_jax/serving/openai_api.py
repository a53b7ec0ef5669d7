"""The request and response bodies of OpenAI's chat completions API."""

import json
import re
import time
import uuid
from typing import Any

import pydantic

from ra2fd_jax.data.formats.prediction_files import serialize_cited_snippet
from ra2fd_jax.errors import InputError
from ra2fd_jax.serving import limits
from ra2fd_jax.serving.engine import Completion, CompletionRequest, InferenceEngine
from ra2fd_jax.serving.messages import Message, build_history

MODEL_ID = "ra2fd"
# Ignoring these fields would mislead the client, so only null and the listed no-op values pass.
_NEUTRAL_VALUES_BY_UNSUPPORTED_FIELD: dict[str, list[Any]] = {
    "n": [1],
    "response_format": [{"type": "text"}, {}],
    "logprobs": [False],
    "logit_bias": [{}, []],
    "modalities": [["text"], []],
    "audio": [],
    "web_search_options": [],
}
_TOOL_CHOICE_FIELDS = "tool_choice", "function_call"
_CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"
_ERROR_CODE_BY_STATUS = {
    400: _CONTEXT_LENGTH_EXCEEDED,  # Other invalid requests get 422.
    401: "invalid_api_key",
    413: _CONTEXT_LENGTH_EXCEEDED,
    429: "queue_full",
    503: "not_ready",
}


class _StreamOptions(pydantic.BaseModel):
    include_usage: bool | None = None


class ChatRequest(pydantic.BaseModel, extra="allow"):
    """The body of POST /v1/chat/completions."""

    messages: list[Message] = pydantic.Field(fail_fast=True)
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: list[str] | None = pydantic.Field(None, max_length=limits.MAX_STOP_SEQUENCES)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    @pydantic.field_validator("max_tokens", "max_completion_tokens", mode="wrap")
    @classmethod
    def _parse_token_limit(
        cls, value: Any, validate: pydantic.ValidatorFunctionWrapHandler
    ) -> int | None:
        """Returns None for a limit <= 0: clients send 0, -1 or -2 to mean unlimited."""
        if isinstance(value, bool):
            raise ValueError("expected an integer, not a boolean")
        token_limit = validate(value)
        return token_limit if token_limit and token_limit > 0 else None

    @pydantic.field_validator("stop", mode="before")
    @classmethod
    def _normalize_stop(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @classmethod
    def parse_body(cls, body: bytes) -> "ChatRequest":
        """Raises InputError, naming the field, if `body` is invalid or unsupported."""
        try:
            request = cls.model_validate_json(body)
        except pydantic.ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(map(str, first_error["loc"])) or "The body"
            raise InputError(f"{location}: {first_error['msg']}.") from None
        for name, value in (request.model_extra or {}).items():
            _validate_extra_field(name, value)
        return request

    @property
    def include_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def to_completion_request(self, engine: InferenceEngine) -> CompletionRequest:
        """Raises PromptTooLongError if the last user message alone is too long for `engine`."""
        history = build_history(
            self.messages,
            lambda text: engine.validate_request(CompletionRequest((text,))),
            engine.extra_reply_characters,
        )
        max_tokens = self.max_completion_tokens or self.max_tokens
        return CompletionRequest(history, max_tokens, self.stop or ())


def build_completion_body(completion: Completion) -> dict[str, Any]:
    """Returns a "chat.completion" object, with extra keys for the reply's source and outcome."""
    message = {"role": "assistant", "content": completion.prediction.reply}
    return (
        _build_metadata("chat.completion")
        | _build_choices(_get_finish_reason(completion), message=message)
        | _build_usage(completion)
        | _build_source_fields(completion)
    )


def build_event_stream(completion: Completion, include_usage: bool) -> str:
    """Returns the finished reply as server-sent events, one per word.

    Beam search determines no token until it ends, so nothing can be sent earlier.
    """
    words = re.findall(r"\s*\S+|\s+", completion.prediction.reply)
    chunks = [
        _build_choices(delta={"role": "assistant", "content": ""}),
        *(_build_choices(delta={"content": word}) for word in words),
        _build_choices(_get_finish_reason(completion), delta={}) | _build_source_fields(completion),
    ]
    if include_usage:
        chunks.append({"choices": [], **_build_usage(completion)})
    metadata = _build_metadata("chat.completion.chunk")
    payloads = [*(json.dumps(metadata | chunk) for chunk in chunks), "[DONE]"]
    return "".join(f"data: {payload}\n\n" for payload in payloads)


def build_model_object(created_timestamp: int) -> dict[str, Any]:
    return {
        "id": MODEL_ID,
        "object": "model",
        "created": created_timestamp,
        "owned_by": "ra2fd-jax",
    }


def build_error_body(status_code: int, message: str) -> dict[str, Any]:
    error_type = "server_error" if status_code >= 500 else "invalid_request_error"
    code, param = _ERROR_CODE_BY_STATUS.get(status_code), None
    if code == _CONTEXT_LENGTH_EXCEEDED:
        # Some clients, such as LiteLLM, match this phrase instead of the code.
        message, param = f"This model's maximum context length is exceeded. {message}", "messages"
    return {"error": {"message": message, "type": error_type, "param": param, "code": code}}


def _validate_extra_field(name: str, value: Any) -> None:
    neutral_values = _NEUTRAL_VALUES_BY_UNSUPPORTED_FIELD.get(name)
    if neutral_values is not None and value not in [None, *neutral_values]:
        raise InputError(f"{name} is not supported: this model writes one plain reply.")
    if name in _TOOL_CHOICE_FIELDS and _is_forced_tool_choice(value):
        raise InputError(
            f"{name} forces a tool call, and this model writes only plain replies. "
            f"Omit {name}, or set it to 'auto' or 'none'."
        )


def _is_forced_tool_choice(tool_choice: Any) -> bool:
    match tool_choice:
        case {"type": "allowed_tools", "allowed_tools": {"mode": mode}} | {"type": mode}:
            return mode not in ("auto", "none")
        case _:
            return bool(tool_choice) and tool_choice not in ("auto", "none")


def _build_metadata(object_type: str) -> dict[str, Any]:
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": object_type,
        "created": int(time.time()),
        "model": MODEL_ID,
    }


def _build_choices(finish_reason: str | None = None, **content: Any) -> dict[str, Any]:
    return {"choices": [{"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}]}


def _get_finish_reason(completion: Completion) -> str:
    return "length" if completion.is_truncated else "stop"


def _build_usage(completion: Completion) -> dict[str, Any]:
    token_counts = {
        "prompt_tokens": completion.prompt_tokens,
        "completion_tokens": completion.completion_tokens,
    }
    return {"usage": token_counts | {"total_tokens": sum(token_counts.values())}}


def _build_source_fields(completion: Completion) -> dict[str, Any]:
    """A policy's reply can give or ask about several entries, which "snippets" lists."""
    prediction = completion.prediction
    fields: dict[str, Any] = {}
    if prediction.snippet:
        fields["snippet"] = serialize_cited_snippet(prediction.snippet)
    if prediction.outcome:
        fields["snippets"] = [*map(serialize_cited_snippet, prediction.retrieved or ())]
        fields["outcome"] = prediction.outcome
    return fields

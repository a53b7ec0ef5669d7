"""Chats with a model in the terminal."""

import sys

from ra2fd_jax.commands.launcher import run_command
from ra2fd_jax.commands.model_flags import ModelFlags, prepare_inference_process

_MODEL_FLAGS = ModelFlags(__name__)


def _start_chat() -> None:
    prepare_inference_process()
    from ra2fd_jax.inference.responder_loader import ResponderLoader
    from ra2fd_jax.serving.engine import InferenceEngine
    from ra2fd_jax.serving.terminal import run_chat

    sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
    responder = ResponderLoader(**_MODEL_FLAGS.get_loader_options()).load_chat_responder()
    run_chat(InferenceEngine(responder, **_MODEL_FLAGS.get_generation_options()))


def main() -> None:
    run_command(_start_chat)

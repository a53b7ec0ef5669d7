"""Serves a model over HTTP, with OpenAI's chat API and a chat page."""

import importlib.util
import signal

from absl import flags

from ra2fd_jax.commands.launcher import get_optional_path, run_command
from ra2fd_jax.commands.model_flags import ModelFlags, prepare_inference_process
from ra2fd_jax.errors import InputError
from ra2fd_jax.serving import access, limits

_MODEL_FLAGS = ModelFlags(__name__)
_HOST = flags.DEFINE_string(
    "host", "127.0.0.1", "The address to listen on. A non-loopback address needs an API key."
)
_PORT = flags.DEFINE_integer(
    "port", 8000, "The port to listen on. 0 selects a free port.", lower_bound=0, upper_bound=65535
)
_API_KEY_FILE = flags.DEFINE_string(
    "api_key_file", "", f"A file with the API key, instead of ${access.API_KEY_VARIABLE}."
)
_CORS_ORIGINS = flags.DEFINE_list(
    "cors_origins", [], "Origins whose pages may call the server, such as https://www.example.com."
)
_MAX_QUEUE = flags.DEFINE_integer(
    "max_queue",
    limits.DEFAULT_MAX_QUEUE_SIZE,
    "The maximum number of queued requests.",
    lower_bound=1,
)
_MAX_PROMPT_TOKENS = flags.DEFINE_integer(
    "max_prompt_tokens",
    limits.DEFAULT_MAX_PROMPT_TOKENS,
    "The maximum length of a prompt, in tokens.",
    lower_bound=16,
)


def _serve_model() -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise InputError("Serving needs FastAPI and uvicorn: pip install 'ra2fd-jax[serve]'")
    api_key = access.read_api_key(get_optional_path(_API_KEY_FILE))
    cors_origins = access.parse_cors_origins(_CORS_ORIGINS.value, api_key)
    listener = access.open_listener(_HOST.value, _PORT.value, api_key)
    url = access.get_listener_url(listener)
    print(f"Loading and compiling. {url}/health returns 503 until that is done.", flush=True)

    prepare_inference_process()
    from ra2fd_jax.inference.responder_loader import ResponderLoader
    from ra2fd_jax.serving.engine import InferenceEngine
    from ra2fd_jax.serving.server import Server

    server = Server(listener, api_key, _MAX_QUEUE.value, cors_origins)

    def load_engine() -> InferenceEngine:
        responder = ResponderLoader(**_MODEL_FLAGS.get_loader_options()).load_chat_responder()
        options = _MODEL_FLAGS.get_generation_options()
        return InferenceEngine(responder, _MAX_PROMPT_TOKENS.value, **options)

    def stop_server(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C exits immediately.
        server.stop()

    def handle_ready() -> None:
        # Before this point there is no request to finish, so the default handlers suffice.
        for signal_number in signal.SIGINT, signal.SIGTERM:
            signal.signal(signal_number, stop_server)
        print(f"Ready at {url} (the base URL for OpenAI clients is {url}/v1)", flush=True)

    server.run(load_engine, handle_ready)


def main() -> None:
    run_command(_serve_model)

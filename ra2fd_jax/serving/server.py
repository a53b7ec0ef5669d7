"""The server's lifecycle. HTTP runs on a background thread, and the model on the caller's."""

import socket
import threading
from collections.abc import Callable, Collection

import uvicorn

from ra2fd_jax.serving.app import create_app
from ra2fd_jax.serving.batcher import RequestBatcher
from ra2fd_jax.serving.connections import HeaderTimeoutProtocol
from ra2fd_jax.serving.engine import InferenceEngine


class Server:
    """Serves on `listener`. Requests beyond `max_queue_size` get status 429."""

    def __init__(
        self,
        listener: socket.socket,
        api_key: str,
        max_queue_size: int,
        cors_origins: Collection[str] = (),
    ) -> None:
        self._listener, self._batcher = listener, RequestBatcher(max_queue_size)
        config = uvicorn.Config(
            create_app(self._batcher, api_key, cors_origins),
            http=HeaderTimeoutProtocol,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,  # A client can put dialogue text in a URL.
        )
        self._http_server = uvicorn.Server(config)

    def run(self, load_engine: Callable[[], InferenceEngine], on_ready: Callable[[], None]) -> None:
        """Blocks until `stop` is called. Requests get status 503 until the engine is warmed up."""
        http_thread = threading.Thread(target=self._serve_http, name="http")
        http_thread.start()
        try:
            engine = load_engine()
            engine.warm_up()
            self._batcher.engine = engine
            on_ready()
            self._batcher.process_requests()
        finally:
            self._http_server.should_exit = self._http_server.force_exit = True
            http_thread.join()

    def stop(self) -> None:
        """Starts a graceful shutdown, which completes the requests in flight."""
        self._http_server.should_exit = True

    def _serve_http(self) -> None:
        try:
            self._http_server.run([self._listener])
        finally:
            self._batcher.close()

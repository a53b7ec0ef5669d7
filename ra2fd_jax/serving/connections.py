"""The header timeout that uvicorn lacks."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

from ra2fd_jax.serving import limits


class HeaderTimeoutProtocol(H11Protocol):
    """Closes a connection whose request headers take over `limits.HEADER_TIMEOUT_SECONDS`.

    The timer starts when the connection opens and after each response. Received bytes do not
    restart it, so it also bounds the unread body of a request that was answered early.
    """

    _header_timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()

    def on_response_complete(self) -> None:
        self._header_timer.cancel()
        self._start_header_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._header_timer.cancel()
        super().connection_lost(exc)

    def _start_header_timer(self) -> None:
        self._header_timer = self.loop.call_later(
            limits.HEADER_TIMEOUT_SECONDS, self._close_if_idle
        )

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()

"""Checks on a request before its body is parsed. Each failure raises HTTPException."""

import asyncio
import hmac
import re
from collections.abc import Collection

from fastapi import HTTPException, Request

from ra2fd_jax.serving import limits
from ra2fd_jax.serving.access import API_KEY_VARIABLE, is_loopback


def validate_api_key(request: Request, api_key: str) -> None:
    """Requires `api_key` as a bearer token."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    is_correct_key = hmac.compare_digest(token.strip().encode(), api_key.encode())
    if not is_correct_key or scheme.lower() != "bearer":
        message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def validate_local_request(request: Request, cors_origins: Collection[str]) -> None:
    """Blocks DNS rebinding and cross-site requests to a server that has no API key.

    Any page that is open in a browser on this machine could otherwise call it.
    """
    host = request.headers.get("host", "").lower()
    if not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
        message = f"The Host must be a loopback one unless {API_KEY_VARIABLE} is set."
        raise HTTPException(403, message)
    if request.headers.get("origin") not in (None, f"http://{host}", *cors_origins):
        raise HTTPException(403, "The Origin must be this server's, or listed in --cors_origins.")
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if request.method == "POST" and media_type != "application/json":
        raise HTTPException(415, "Send the body with Content-Type: application/json.")


async def read_body(request: Request) -> bytes:
    """Reads the body within `limits.MAX_BODY_BYTES` and `limits.BODY_TIMEOUT_SECONDS`."""
    _validate_body_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _validate_body_size(len(body))
    except TimeoutError:
        message = f"The body took over {limits.BODY_TIMEOUT_SECONDS} seconds."
        raise HTTPException(408, message, {"Connection": "close"}) from None
    return bytes(body)


def _validate_body_size(byte_count: int) -> None:
    if byte_count > limits.MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is over {limits.MAX_BODY_BYTES:,} bytes.")

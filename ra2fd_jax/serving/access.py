"""The server's access configuration: listening address, API key and allowed CORS origins."""

import ipaddress
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

from ra2fd_jax.errors import InputError
from ra2fd_jax.storage.text_files import read_text

API_KEY_VARIABLE = "RA2FD_API_KEY"
_ORIGIN_PATTERN = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?P<host>[a-z0-9._-]+|\[[0-9a-f:]+\])(:(?P<port>[0-9]+))?/?"
)
_DEFAULT_PORTS = {"http": "80", "https": "443"}


def read_api_key(path: Path | None) -> str:
    """Returns the key in `path` or else the environment, or "". Raises InputError if invalid."""
    api_key = (read_text(path) if path else os.environ.get(API_KEY_VARIABLE, "")).strip()
    if (path or api_key) and not re.fullmatch("[!-~]+", api_key):
        raise InputError(
            f"{path or API_KEY_VARIABLE} must hold one key, in ASCII and without spaces."
        )
    return api_key


def parse_cors_origins(values: Iterable[str], api_key: str) -> list[str]:
    """Returns `values` as browsers serialize them in the Origin header. "*" requires `api_key`."""
    origins = [value if value == "*" else _normalize_origin(value) for value in values]
    if "*" in origins and not api_key:
        raise InputError(
            "--cors_origins=* allows every website, so it needs an API key. "
            f"Set {API_KEY_VARIABLE}, pass --api_key_file, or list the origins."
        )
    return origins


def is_loopback(host: str) -> bool:
    """Resolves no hostname, since its DNS records can point it at any address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def open_listener(host: str, port: int, api_key: str) -> socket.socket:
    """Returns a listening socket.

    Raises InputError if binding fails, or if `host` is not loopback and `api_key` is empty.
    """
    if not api_key and not is_loopback(host):
        raise InputError(
            f"--host={host} accepts connections from other machines, so it needs an API key. "
            f"Set {API_KEY_VARIABLE}, or pass --api_key_file."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Pass another --port or --host."
        ) from error
    # asyncio does not set this on a socket that it is given, which delays each response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _normalize_origin(value: str) -> str:
    if not (match := _ORIGIN_PATTERN.fullmatch(value.lower())):
        raise InputError(
            f"--cors_origins: {value!r} is not an origin. Expected scheme://host[:port] in ASCII, "
            "without a path or a wildcard, such as https://www.example.com."
        )
    scheme, host, port = match.group("scheme", "host", "port")
    is_default_port = port in (None, _DEFAULT_PORTS.get(scheme))
    return f"{scheme}://{host}" if is_default_port else f"{scheme}://{host}:{port}"

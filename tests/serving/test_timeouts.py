"""Connections that stall or send slowly are closed; complete requests are not."""

import contextlib
import select
import socket
import threading

import pytest

from ra2fd_jax.serving import limits
from tests.serving.servers import (
    COMPLETIONS_PATH,
    load_student_engine,
    read_reply,
    read_response,
    run_server,
    wait_until,
)

PARTIAL_HEADERS = b"GET /health HTTP/1.1\r\nHost: localhost\r\nX-Padding: "
TIMEOUT_SECONDS = 0.3


@pytest.fixture(scope="module")
def client(finished_run):
    with run_server(lambda: load_student_engine(finished_run.directory)) as client:
        yield client


@pytest.fixture(autouse=True)
def _shorten_timeouts(monkeypatch):
    monkeypatch.setattr(limits, "HEADER_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", TIMEOUT_SECONDS)


def open_socket(client):
    return socket.create_connection(("127.0.0.1", client.port), timeout=20)


def read_until_closed(connection, repeated_data=b""):
    """Returns the bytes received. Sends `repeated_data` every 20 ms, for at most 20 s."""
    received = b""
    for _ in range(1000):
        try:
            if not select.select([connection], [], [], 0.02)[0]:
                connection.sendall(repeated_data)
            elif chunk := connection.recv(4096):
                received += chunk
            else:
                return received
        except ConnectionError:
            return received
    pytest.fail("The server did not close the connection within 20 s.")


def make_post_headers(path):
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\n"
        "Content-Type: application/json\r\nContent-Length: 100000\r\n\r\n"
    ).encode()


@pytest.mark.parametrize(
    ("initial_data", "repeated_data", "expected_status"),
    [
        pytest.param(b"", b"", b"", id="no_data"),
        pytest.param(PARTIAL_HEADERS, b"", b"", id="stalled_headers"),
        pytest.param(PARTIAL_HEADERS, b"a", b"", id="slow_headers"),
        pytest.param(make_post_headers(COMPLETIONS_PATH) + b"{", b"", b"408", id="stalled_body"),
        pytest.param(make_post_headers(COMPLETIONS_PATH), b" ", b"408", id="slow_body"),
        pytest.param(make_post_headers("/missing"), b" ", b"404", id="slow_body_after_response"),
    ],
)
def test_incomplete_request_times_out(client, initial_data, repeated_data, expected_status):
    with open_socket(client) as connection:
        connection.sendall(initial_data)
        response = read_until_closed(connection, repeated_data)
    assert response.removeprefix(b"HTTP/1.1 ")[:3] == expected_status


def test_slow_headers_time_out_on_a_reused_connection(client):
    with contextlib.closing(client.send_request("/health")) as connection:
        assert read_response(connection)[0] == 200
        connection.sock.sendall(PARTIAL_HEADERS)
        assert read_until_closed(connection.sock, b"a") == b""


def test_request_that_waits_for_the_model_does_not_time_out(client, finished_run, monkeypatch):
    engine = load_student_engine(finished_run.directory)
    generate_completions, started, released = (
        engine.generate_completions,
        threading.Event(),
        threading.Event(),
    )

    def generate_when_released(requests):
        started.set()
        released.wait(60)
        return generate_completions(requests)

    monkeypatch.setattr(engine, "generate_completions", generate_when_released)
    with contextlib.closing(client.start_completion("Is there parking?")) as request:
        try:
            wait_until(started.is_set)
            with open_socket(client) as idle_connection:  # Its timer expires after the request's.
                assert read_until_closed(idle_connection) == b""
        finally:
            released.set()
        assert read_reply(request) == "Parking is free."

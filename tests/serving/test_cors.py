"""Cross-origin requests. Origins are only header values: nothing connects to them."""

import contextlib
import json

import pytest

from ra2fd_jax.errors import InputError
from ra2fd_jax.serving import access, app
from tests.serving.servers import (
    COMPLETIONS_PATH,
    JSON_HEADERS,
    PARKING_MESSAGES,
    load_student_engine,
    make_messages,
    run_server,
)

ORIGIN, OTHER_ORIGIN = "https://shop.example", "https://shop.example.test"
AUTHORIZATION = {"Authorization": "Bearer sesame"}
ALLOW_ORIGIN = "Access-Control-Allow-Origin"
REQUESTED_HEADERS = "authorization,content-type,x-stainless-os"


def start_server(finished_run, api_key, cors_origins):
    return run_server(
        lambda: load_student_engine(finished_run.directory), api_key, cors_origins=cors_origins
    )


def send_request(client, method, path, headers, body=None):
    with contextlib.closing(client.open_connection()) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        response.read()
        return response


def send_preflight(client, origin):
    headers = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": REQUESTED_HEADERS,
        "Access-Control-Request-Private-Network": "true",
    }
    return send_request(client, "OPTIONS", COMPLETIONS_PATH, headers)


def post_completion(client, headers, path=COMPLETIONS_PATH, **fields):
    """Returns the status and the allowed origin."""
    body = json.dumps({"messages": PARKING_MESSAGES} | fields)
    response = send_request(client, "POST", path, JSON_HEADERS | {"Origin": ORIGIN} | headers, body)
    return response.status, response.headers[ALLOW_ORIGIN]


@pytest.fixture(scope="module")
def client(finished_run):
    with start_server(finished_run, "sesame", [ORIGIN]) as client:
        yield client


def test_listed_origins_preflight_needs_no_api_key(client):
    response = send_preflight(client, ORIGIN)
    assert (response.status, response.headers[ALLOW_ORIGIN]) == (200, ORIGIN)
    assert response.headers["Access-Control-Allow-Headers"] == REQUESTED_HEADERS
    assert "POST" in response.headers["Access-Control-Allow-Methods"]
    assert "Access-Control-Allow-Credentials" not in response.headers


def test_responses_and_errors_have_the_cors_headers(client, monkeypatch):
    assert post_completion(client, AUTHORIZATION) == (200, ORIGIN)
    assert post_completion(client, AUTHORIZATION, stream=True) == (200, ORIGIN)
    assert post_completion(client, AUTHORIZATION, messages=make_messages("a" * 8001)) == (
        400,
        ORIGIN,
    )
    assert post_completion(client, {}) == (401, ORIGIN)
    assert post_completion(client, AUTHORIZATION, "/v1/embeddings") == (404, ORIGIN)
    assert post_completion(client, AUTHORIZATION, n=2) == (422, ORIGIN)

    monkeypatch.setattr(app, "render_chat_page", None)  # Calling it raises an unhandled TypeError.
    response = send_request(client, "GET", "/", {"Origin": ORIGIN})
    assert (response.status, response.headers[ALLOW_ORIGIN]) == (500, ORIGIN)
    assert response.headers["Access-Control-Expose-Headers"] == "Retry-After"


def test_unlisted_origin_is_not_allowed(client):
    response = send_preflight(client, OTHER_ORIGIN)
    assert (response.status, response.headers[ALLOW_ORIGIN]) == (400, None)
    assert post_completion(client, AUTHORIZATION | {"Origin": OTHER_ORIGIN}) == (200, None)


@pytest.mark.parametrize(("cors_origins", "expected"), [((), (400, None)), (["*"], (200, "*"))])
def test_default_allows_no_origin_and_the_wildcard_all(finished_run, cors_origins, expected):
    with start_server(finished_run, "sesame", cors_origins) as client:
        response = send_preflight(client, ORIGIN)
    assert (response.status, response.headers[ALLOW_ORIGIN]) == expected


def test_without_an_api_key_only_the_origin_guard_admits_a_listed_origin(finished_run):
    with start_server(finished_run, "", [ORIGIN]) as client:
        assert post_completion(client, {}) == (200, ORIGIN)
        assert post_completion(client, {"Origin": OTHER_ORIGIN}) == (403, None)
        assert post_completion(client, {"Origin": "null"}) == (403, None)
        assert post_completion(client, {"Host": "shop.example"}) == (403, ORIGIN)
        assert post_completion(client, {"Content-Type": "text/plain"}) == (415, ORIGIN)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("https://Shop.Example/", ORIGIN),
        ("https://shop.example:443", ORIGIN),
        ("http://shop.example:443", "http://shop.example:443"),
        ("http://[::1]:3000", "http://[::1]:3000"),
        ("app://notes.example", "app://notes.example"),
        ("*", "*"),
    ],
)
def test_origins_are_normalized(value, expected):
    assert access.parse_cors_origins([value], "sesame") == [expected]


@pytest.mark.parametrize(
    "value", ["shop.example", "https://shop.example/help", "https://*.example", "null", ""]
)
def test_value_that_is_not_an_origin_is_rejected(value):
    with pytest.raises(InputError, match="is not an origin"):
        access.parse_cors_origins([ORIGIN, value], "sesame")


def test_wildcard_needs_an_api_key():
    with pytest.raises(InputError, match="needs an API key"):
        access.parse_cors_origins([ORIGIN, "*"], "")

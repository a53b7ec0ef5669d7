"""Runs a server on a free loopback port, and provides a client for it."""

import contextlib
import functools
import http.client
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import openai
import pytest

from ra2fd_jax.inference.responder_loader import ResponderLoader
from ra2fd_jax.serving import access
from ra2fd_jax.serving.engine import InferenceEngine
from ra2fd_jax.serving.server import Server

COMPLETIONS_PATH = "/v1/chat/completions"
JSON_HEADERS = {"Content-Type": "application/json"}
PARKING_MESSAGES = [{"role": "user", "content": "Is there parking?"}]
SMALL_ENGINE_OPTIONS = {"max_prompt_tokens": 100, "batch_size": 4}


def make_messages(*contents):
    """Returns messages that alternate between the user and the assistant."""
    roles = "user", "assistant"
    return [{"role": roles[i % 2], "content": content} for i, content in enumerate(contents)]


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("The condition was not met within 60 s.")


class Client:
    def __init__(self, port):
        self.port = port

    def open_connection(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def send_request(self, path, body=None, headers=JSON_HEADERS):
        """Sends a GET, or a POST if there is a `body`, and returns the open connection."""
        connection = self.open_connection()
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def fetch_json(self, path, body=None, headers=JSON_HEADERS):
        """Returns (status, parsed body)."""
        with contextlib.closing(self.send_request(path, body, headers)) as connection:
            return read_response(connection)

    def start_completion(self, text):
        return self.send_request(COMPLETIONS_PATH, json.dumps({"messages": make_messages(text)}))

    def get_queue_size(self):
        return self.fetch_json("/health")[1]["waiting"]

    def make_openai_client(self, api_key="unused"):
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=api_key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),  # Ignores any proxy.
        )

    def create_completion(self, messages=PARKING_MESSAGES, **fields):
        completions = self.make_openai_client().chat.completions
        return completions.create(model="any", messages=messages, **fields)


def read_response(connection):
    """Returns (status, parsed body)."""
    response = connection.getresponse()
    return response.status, json.load(response)


def read_reply(connection):
    return read_response(connection)[1]["choices"][0]["message"]["content"]


@contextlib.contextmanager
def run_server(load_engine, api_key="", max_queue_size=8, wait_for_ready=True, cors_origins=()):
    """Yields a `Client`, and shuts the server down on exit."""
    listener, ready = access.open_listener("127.0.0.1", 0, api_key), threading.Event()
    server = Server(listener, api_key, max_queue_size, cors_origins)
    client = Client(listener.getsockname()[1])
    with ThreadPoolExecutor(1) as pool:
        server_future = pool.submit(server.run, load_engine, ready.set)
        try:
            wait_until(lambda: not wait_for_ready or ready.is_set() or server_future.done())
            yield client
        finally:
            server.stop()
            server_future.result()


@functools.cache
def load_student_engine(run_directory):
    """Returns an engine for the run's export that compiles one shape: 1 prompt of 48 tokens."""
    responder = ResponderLoader(str(run_directory / "export"), "float32").load_chat_responder()
    return InferenceEngine(responder, max_prompt_tokens=48, batch_size=1, num_beams=1)


@contextlib.contextmanager
def record_compilations(caplog):
    """Yields a list that, on exit, holds the names of the functions that were compiled."""
    function_names = []
    jax.config.update("jax_log_compiles", True)  # Unlike jax.log_compiles(), for every thread.
    caplog.clear()
    try:
        yield function_names
    finally:
        jax.config.update("jax_log_compiles", False)
        function_names += re.findall(r"Compiling (\S+)", caplog.text)


def record_requests(engine, monkeypatch):
    """Returns a list that receives every request that reaches `engine`."""
    recorded_requests, generate_completions = [], engine.generate_completions

    def record_and_generate(requests):
        recorded_requests.extend(requests)
        return generate_completions(requests)

    monkeypatch.setattr(engine, "generate_completions", record_and_generate)
    return recorded_requests

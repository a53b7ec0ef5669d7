"""A mock Hugging Face Hub on loopback, with a separate, empty cache.

@pytest.fixture
def hub(tmp_path):
    with serve_hub(tmp_path / "hub_cache") as hub:
        yield hub
"""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_api
from transformers.utils import hub as transformers_hub

_API_ROUTE = re.compile(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(?:/(.*))?)?")
_FILE_ROUTE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class MockHub:
    def __init__(self, cache_directory, monkeypatch):
        self.cache_directory = cache_directory
        self.denial = None  # An error code, such as "GatedRepo", to send with 401 to every request.
        self.sends_error_codes = True  # Some mirrors do not.
        self.request_paths = []
        self._monkeypatch = monkeypatch
        self._commits = {}  # Commit hash -> {path: content}
        self._refs = {}  # Repository -> {branch, tag or commit hash: commit hash}

    def publish(self, repo_id, directory, ref="main"):
        """Commits the files under `directory`, points `ref` at the commit and returns its hash."""
        commit = hashlib.sha1(f"{repo_id} {len(self._commits)}".encode()).hexdigest()
        self._commits[commit] = {
            path.relative_to(directory).as_posix(): path.read_bytes()
            for path in Path(directory).rglob("*")
            if path.is_file()
        }
        self._refs.setdefault(repo_id, {}).update({ref: commit, commit: commit})
        return commit

    def set_offline(self, is_offline=True):
        """Sets HF_HUB_OFFLINE for this process and for subprocesses."""
        self._monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        self._monkeypatch.setenv("HF_HUB_OFFLINE", str(int(is_offline)))

    def build_response(self, path):
        """Returns (status, headers, body)."""
        self.request_paths.append(path)
        if self.denial:
            return self._build_error(401, self.denial)
        match = _API_ROUTE.fullmatch(path) or _FILE_ROUTE.fullmatch(path)
        if not match or match[1] not in self._refs:
            return self._build_error(404, "RepoNotFound")
        repo_id, action, revision, filename = (
            urllib.parse.unquote(group or "") for group in match.groups()
        )
        if not (commit := self._refs[repo_id].get(revision or "main")):
            return self._build_error(404, "RevisionNotFound")
        files, headers = self._commits[commit], {"X-Repo-Commit": commit}
        if filename and filename not in files:
            return self._build_error(404, "EntryNotFound", headers)
        if action == "resolve":
            etag = hashlib.sha1(files[filename]).hexdigest()
            return 200, headers | {"ETag": f'"{etag}"'}, files[filename]
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
        ]
        body = listing if action == "tree" else {"id": repo_id, "sha": commit}
        return 200, headers, json.dumps(body).encode()

    def _build_error(self, status, code, headers=()):
        return (
            status,
            {"X-Error-Code": code, **dict(headers)} if self.sends_error_codes else {},
            b"",
        )


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.hub.build_response(self.path.partition("?")[0])
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serve_hub(cache_directory):
    """Yields a MockHub that huggingface_hub uses, in this process and in subprocesses."""
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server,
    ):
        server.hub = MockHub(cache_directory, monkeypatch)
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
        # Both libraries keep a client with the endpoint at its creation. One that outlived the mock
        # would make later tests retry a closed port.
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(transformers_hub, "_hf_api", None)
        monkeypatch.setenv("HF_ENDPOINT", endpoint)
        monkeypatch.setenv("HF_HUB_CACHE", str(cache_directory))
        server.hub.set_offline(False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.hub
        finally:
            server.shutdown()

"""The threads in which route handlers run."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail.exact_json import encode
from handrail.server import routing
from tests.support.requirements import sqlite_only

pytestmark = sqlite_only


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/v1/audit", None),
        ("GET", "/v1/inbox", None),
        ("POST", "/v1/calls", {"action": "refund"}),
    ],
)
def test_slow_response_encoding_does_not_block_the_event_loop(
    server, monkeypatch, method, path, body
):
    is_encoding, release = threading.Event(), threading.Event()

    def block_first_encoding(value):
        if not is_encoding.is_set():
            is_encoding.set()
            release.wait(60)
        return encode(value)

    monkeypatch.setattr(routing, "encode", block_first_encoding)
    client = server.create_client("a:admin")
    with ThreadPoolExecutor() as pool:
        response = pool.submit(client.request, method, path, json=body)
        try:
            assert is_encoding.wait(20)
            assert client.request("GET", "/healthz", timeout=20).status_code == 200
        finally:
            release.set()
    assert response.result().status_code == 200

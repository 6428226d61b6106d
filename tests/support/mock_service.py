"""The base of the loopback mocks of third-party APIs, and the faults that a test can inject.

A fault handles one request in place of the mock. `answering`, `losing_the_reply` and `Pause` from
`tests.support.service` are faults too.
"""

import json
import socket
import threading
import time
from contextlib import contextmanager

from tests.support.service import TOKEN, MockShop, build_responder, respond_normally


class MockService(MockShop):
    """A mock that appends each change of its state to `effects`."""

    request_queue_size = 512

    def __init__(self):
        self.effects = []
        self.state_lock = threading.RLock()
        super().__init__()

    def inject_fault(self, fault, method="POST", count=1):
        """Let `fault` handle the next `count` requests with `method`."""
        self.queued_handlers[method] += [fault] * count

    @contextmanager
    def simulate_outage(self):
        """Refuse new connections inside the block. The port stays bound."""
        self.shutdown()
        self.socket.close()
        self.socket = socket.socket()
        self.server_bind()
        try:
            yield
        finally:
            self.server_activate()
            threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def apply(self, request):
        status_code, body = self.handle_api_request(request)
        return status_code, json.dumps(body)

    def handle_api_request(self, request):
        """Return the status code and the JSON body for `request`."""
        raise NotImplementedError


def has_bearer_token(request):
    return request.headers["Authorization"] == f"Bearer {TOKEN}"


def fail_before_commit(status_code):
    """A proxy answers with `status_code`, and the service never sees the request."""
    return build_responder(status_code)


def fail_after_commit(status_code):
    """The service handles the request, and a proxy replaces its response with `status_code`."""

    def handle_request(handler):
        handler.server.apply(handler.received_request)
        handler.reply(status_code)

    return handle_request


def limit_rate(retry_after_seconds):
    body = {"error": {"code": "rate_limit", "message": "Too many requests."}}
    return build_responder(429, json.dumps(body), Retry_After=str(retry_after_seconds))


def add_latency(seconds):
    def handle_request(handler):
        time.sleep(seconds)
        respond_normally(handler)

    return handle_request

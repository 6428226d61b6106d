"""A mock provider on loopback that returns prepared replies and records its requests."""

import json
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from handrail.agent.models.protocol import Prompt, UserText
from handrail.agent.models.specs import provider_model

API_KEY = "sk-test/0123456789abcdef"
HELLO_PROMPT = Prompt("Help the customer.", [], [UserText("Hello")])


@dataclass
class MockResponse:
    body: str | bytes | Callable[[], Iterable[bytes]]
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class RecordedRequest:
    path: str
    headers: dict[str, str]
    text: str
    client_port: int

    @property
    def body(self):
        return json.loads(self.text, parse_float=Decimal)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.select_reply(
            RecordedRequest(self.path, headers, text, self.client_address[1])
        )
        self.send_response(reply.status)
        for name, value in {"transfer-encoding": "chunked", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        for chunk in filter(None, body() if callable(body) else [body]):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class MockProvider(ThreadingHTTPServer):
    """A body that raises ConnectionError drops the connection at that point."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[RecordedRequest] = []
        self._replies: list[MockResponse] = []
        self._lock = threading.Lock()

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.002,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def set_replies(self, *replies: MockResponse | str):
        """Return `replies` in order, and then repeat the last one."""
        self._replies = [MockResponse(item) if isinstance(item, str) else item for item in replies]

    def select_reply(self, request: RecordedRequest) -> MockResponse:
        with self._lock:
            self.requests.append(request)
            return self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]

    def create_model(self, prefix: str, name: str = "test-model", **settings):
        return provider_model(
            f"{prefix}:{name}", **{"base_url": self.url, "api_key": API_KEY, **settings}
        )

    def handle_error(self, request, client_address):
        pass  # clients disconnect deliberately in these tests

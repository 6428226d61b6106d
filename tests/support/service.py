"""A loopback mock shop that records its requests and supports injected faults."""

import json
import re
import socket
import threading
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

TOKEN = "canary-t0ken/6f1e+9d2c7a"


@dataclass
class ReceivedRequest:
    method: str
    target: str
    headers: object
    body: bytes
    port: int

    @property
    def json(self):
        return json.loads(self.body, parse_float=Decimal)


class MockShop(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.refunds = []
        self.orders = {
            "A1": {"customer_id": "c1", "total": Decimal(80)},
            "A2": {"customer_id": "c1", "total": Decimal(1000)},
            "A3": {"customer_id": "c1", "total": Decimal("100.10")},
            "B1": {"customer_id": "c2", "total": Decimal(300), "note": "private-to-c2"},
        }
        # By method: handlers that replace the default one for the next requests.
        self.queued_handlers = {"GET": [], "POST": [], "DELETE": []}
        self._keys = set()
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Ignore errors, because tests disconnect clients deliberately."""

    @property
    def posts(self):
        return [request for request in self.received if request.method == "POST"]

    @property
    def paid(self):
        return [amount for _, amount in self.refunds]

    def apply(self, request):
        match = re.fullmatch(r"/orders/([^/?]+)(/refunds)?(\?.*)?", request.target)
        if not match:
            return 200, '{"ok": true}'
        order_id = unquote(match[1]).strip().upper()
        if order_id not in self.orders:
            return 404, '{"error": "no such order"}'
        with self._lock:
            if match[2]:
                key = request.headers["Idempotency-Key"]
                if key is None or key not in self._keys:
                    self._keys.add(key)
                    self.refunds.append((order_id, request.json["amount"]))
                return 201, '{"refund": "made"}'
            refunded = sum(amount for order, amount in self.refunds if order == order_id)
            order = {"id": order_id, **self.orders[order_id], "refunded": Decimal(refunded)}
        return 200, json.dumps(order, default=float)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(body) < length:
            # The client was killed while it sent the request.
            self.close_connection = True
            return
        self.received_request = ReceivedRequest(
            self.command, self.path, self.headers, body, self.client_address[1]
        )
        self.server.received.append(self.received_request)
        queued = self.server.queued_handlers[self.command]
        (queued.pop(0) if queued else respond_normally)(self)

    do_POST = do_DELETE = do_GET

    def reply(self, status, body="", headers=()):
        data = body if isinstance(body, bytes) else body.encode()
        self.send_response(status)
        default_headers = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in {**default_headers, **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def disconnect(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *_):
        pass


def respond_normally(handler):
    handler.reply(*handler.server.apply(handler.received_request))


def drop_response(handler):
    handler.server.apply(handler.received_request)
    handler.disconnect()


def build_responder(status, body="", **headers):
    response_headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda handler: handler.reply(status, body, response_headers)


class BlockingHandler:
    """Sets `reached` and blocks one request until the test sets `release`."""

    def __init__(self, next_handler=respond_normally):
        self.reached, self.release = threading.Event(), threading.Event()
        self._next_handler = next_handler

    def __call__(self, handler):
        self.reached.set()
        self.release.wait(20)
        self._next_handler(handler)


def get_unused_url():
    """Return the URL of a loopback port that was just released, so it refuses connections."""
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{placeholder.getsockname()[1]}"

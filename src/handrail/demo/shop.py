"""A sample shop: a real HTTP API, with its own database and bearer token.

It checks no business rule, and pays any refund that it is sent. So only the gate blocks requests
in the demo.
"""

import hmac
import json
import re
import sqlite3
import threading
from contextlib import closing
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

Response = tuple[int, dict[str, Any]]
_MAX_BODY_BYTES = 65_536

_SETUP_SQL = """
CREATE TABLE orders (id PRIMARY KEY, customer_id, status, cents, eta, address);
CREATE TABLE inventory (id PRIMARY KEY, name, in_stock);
CREATE TABLE subscriptions (id PRIMARY KEY, customer_id, status);
CREATE TABLE customers (id PRIMARY KEY);
CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id, cents, reason);
CREATE TABLE tickets (id INTEGER PRIMARY KEY, customer_id, subject, details);
CREATE TABLE writes (idempotency_key UNIQUE, request, body, answer);
INSERT INTO customers VALUES ('c1'), ('c2');
INSERT INTO orders VALUES
    ('12345', 'c1', 'shipped', 7990, date('now', '+3 days'), NULL),
    ('12346', 'c1', 'processing', 2450, date('now', '+6 days'), NULL),
    ('67890', 'c2', 'delivered', 31000, date('now', '-2 days'), NULL);
INSERT INTO inventory VALUES ('KETTLE-1', 'Steel kettle', 14), ('MUG-2', 'Blue mug', 0);
INSERT INTO subscriptions VALUES ('S-100', 'c1', 'active');
"""

# The query for each route. Its parameters are the path's `id` and the fields of the body.
_QUERIES = {
    "GET /orders/(?P<id>[^/]+)": """
        SELECT id, customer_id, status, cents / 100.0 AS total,
            (SELECT total(cents) / 100 FROM refunds WHERE order_id = orders.id) AS refunded, eta
        FROM orders WHERE id = :id""",
    "GET /inventory/(?P<id>[^/]+)": "SELECT * FROM inventory WHERE id = upper(:id)",
    "POST /orders/(?P<id>[^/]+)/refunds": """
        INSERT INTO refunds (order_id, cents, reason)
        SELECT id, :amount, :reason FROM orders WHERE id = :id
        RETURNING id AS refund_id, order_id, cents / 100.0 AS amount""",
    "PUT /orders/(?P<id>[^/]+)/shipping": """
        UPDATE orders SET address = :new_address WHERE id = :id RETURNING id, status""",
    "POST /tickets": """
        INSERT INTO tickets VALUES (NULL, :customer_id, :subject, :details)
        RETURNING id AS ticket_id""",
    "POST /subscriptions/(?P<id>[^/]+)/cancel": """
        UPDATE subscriptions SET status = 'cancelled' WHERE id = :id RETURNING id, status""",
    "DELETE /customers/(?P<id>[^/]+)": """
        DELETE FROM customers WHERE id = :id RETURNING id AS deleted""",
}


def _build_parameters(route: re.Match[str], body: str) -> dict[str, Any]:
    """Convert the fields of `body` to their stored forms: cents, and an address as JSON."""
    fields: dict[str, Any] = {"details": None, **json.loads(body or "{}", parse_float=Decimal)}
    if "amount" in fields:
        fields["amount"] = int(Decimal(fields["amount"]) * 100)
    if "new_address" in fields:
        fields["new_address"] = json.dumps(fields["new_address"])
    return fields | {name: unquote(value) for name, value in route.groupdict().items()}


class Shop(ThreadingHTTPServer):
    """Serves `database` on a loopback `port` to clients with `token`, while used as a context."""

    request_queue_size = 64

    def __init__(self, database: Path, token: str, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.token = token
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._database = database
        if not database.exists():
            with closing(sqlite3.connect(database)) as db:
                db.executescript(_SETUP_SQL)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def list_writes(self) -> list[str]:
        """Return each request that changed the shop's database."""
        with closing(sqlite3.connect(self._database)) as db:
            return [line for (line,) in db.execute("SELECT request || ' ' || body FROM writes")]

    def handle_api_request(self, request: str, body: str, key: str | None) -> Response:
        """Run `request` with its `body` once per idempotency `key`, and return the response."""
        with closing(sqlite3.connect(self._database, timeout=30)) as db, db:
            db.row_factory = sqlite3.Row
            db.execute("BEGIN IMMEDIATE")
            stored = db.execute("SELECT answer FROM writes WHERE idempotency_key = ?", [key])
            if row := stored.fetchone():
                return 200, json.loads(row["answer"])
            for pattern, query in _QUERIES.items():
                route = re.fullmatch(pattern, request)
                if route and (rows := db.execute(query, _build_parameters(route, body)).fetchall()):
                    payload = dict(rows[0])
                    if not request.startswith("GET"):
                        write = (key, request, body, json.dumps(payload))
                        db.execute("INSERT INTO writes VALUES (?, ?, ?, ?)", write)
                    return 200, payload
        return 404, {"error": "Not found."}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Shop

    def do_GET(self) -> None:
        """Respond to a request with any supported method."""
        try:
            status, payload = self._build_response()
        except (ValueError, TypeError, ArithmeticError, sqlite3.ProgrammingError):
            status, payload = 422, {"error": "A field is missing or malformed."}
        data = json.dumps(payload).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing. The tour prints the shop's writes at its end."""

    def _build_response(self) -> Response:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= _MAX_BODY_BYTES:
            self.close_connection = True
            return 413, {"error": "The request is too large."}
        body = self.rfile.read(length).decode()
        authorization = self.headers.get("Authorization", "").encode()
        if not hmac.compare_digest(authorization, f"Bearer {self.server.token}".encode()):
            return 401, {"error": "The bearer token is wrong."}
        request = f"{self.command} {urlsplit(self.path).path}"
        return self.server.handle_api_request(request, body, self.headers.get("Idempotency-Key"))

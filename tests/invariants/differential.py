"""Run each step on a real gate and on the reference model, and compare the results."""

import threading
from contextlib import suppress
from urllib.parse import unquote

from handrail import Gate, HandrailError
from tests.invariants.reference import ExpectedError, ReferenceModel, ServiceResponse
from tests.support import raw
from tests.support.service import TOKEN, build_responder

PRIVATE_FACT = "a-fact-for-approvers-only"
SUCCESS = ServiceResponse("201", True, "done")
MALFORMED_SUCCESS = ServiceResponse("200", True, "done")
CLIENT_ERROR = ServiceResponse("422", False, "failed")
AMBIGUOUS_RESPONSES = [
    ServiceResponse("disconnect", True, "unknown"),
    ServiceResponse("disconnect", False, "unknown"),
    ServiceResponse("500", True, "unknown"),
    ServiceResponse("503", False, "unknown"),
    ServiceResponse("408", False, "unknown"),
    ServiceResponse("307", False, "unknown"),
    ServiceResponse("499", True, "unknown"),
    # A success status with an error in its body.
    ServiceResponse("200", False, "unknown"),
]
# Each step advances the clock, so that no event falls exactly on a window boundary.
TICK_SECONDS = 2**-10
QUEUED_HANDLER_COUNT = 20


class DifferentialRun:
    def __init__(self, db, shop, settings):
        self.db, self.shop, self.gate = db, shop, None
        for order in shop.orders.values():
            order["note"] = PRIVATE_FACT
        shop.refunds.clear()
        self.model = ReferenceModel(settings, shop.orders)
        self.on_next_write = None
        self.open_gate(settings)

    def open_gate(self, settings):
        if self.gate:
            self.gate.close()
        self.model.settings = settings
        self.gate = Gate(
            settings.build_policy(self.shop.url), self.db, clock=lambda: self.model.now
        )

    def run_step(self, run_on_gate, run_on_model, responses=(SUCCESS,), has_fact_outage=False):
        """Run both functions. Each returns a call, a list of calls or None, or raises."""
        self._prepare_step(responses, has_fact_outage)
        try:
            expected = run_on_model()
        except ExpectedError:
            expected = ExpectedError
        try:
            actual = run_on_gate()
        except HandrailError as error:
            actual = error
        assert not any(secret in repr(actual) for secret in (TOKEN, PRIVATE_FACT)), "secret leaked"
        assert isinstance(actual, HandrailError) == (expected is ExpectedError), (actual, expected)
        if expected is not ExpectedError and expected is not None:
            pairs = (
                zip(actual, expected, strict=True)
                if isinstance(actual, list)
                else [(actual, expected)]
            )
            for call, expected_call in pairs:
                self._compare_call(call, expected_call)
        self._check_received_requests()
        self._check_inbox()

    def run_lookup(self, args, actor, has_fact_outage):
        def call_lookup():
            call = self.gate.call("lookup", args, actor=actor)
            assert call.status == self.model.call_lookup(args, actor), call
            assert (call.result is None) == (call.status != "done"), "result does not match status"
            return call

        self.run_step(call_lookup, lambda: None, has_fact_outage=has_fact_outage)

    def run_concurrently(self, first, second):
        """Start `second` while the service handles the write of `first`, or else afterwards."""
        results = []
        thread = threading.Thread(target=lambda: results.append(second()))
        self.on_next_write = lambda: (thread.start(), thread.join(0.05))
        result = first()
        if self.on_next_write:
            self.on_next_write = None
            thread.start()
        thread.join()
        return [result, *results]

    def run_without_audit_table(self, run_on_gate):
        """Run a step while audit appends fail, and assert that it changes nothing."""
        self._prepare_step([SUCCESS], has_fact_outage=False)
        self._rename_table("handrail_audit", "renamed_audit")
        with suppress(HandrailError):
            raise AssertionError(f"succeeded without an audit entry: {run_on_gate()}")
        self._rename_table("renamed_audit", "handrail_audit")
        assert not self.shop.posts, "write sent without an audit entry"
        self._check_inbox()

    def check_audit_log(self):
        self._check_inbox()
        logged_statuses = {e["call"]: e["status"] for e in self.gate.audit.entries() if e["call"]}
        for call in self.model.calls:
            if call.id:
                assert logged_statuses[call.id] == call.status, "logged status differs"
            if call.id and not call.erased:
                self._compare_call(self.gate.get(call.id), call)
        assert self.gate.audit.verify().ok, "audit chain is invalid"
        assert TOKEN not in raw.dump_content(self.db), "credential stored"

    def _rename_table(self, old_name, new_name):
        # An fsync would take half of the time, and the rename need not be durable.
        pragmas = [] if "://" in self.db else ["PRAGMA synchronous=OFF"]
        raw.execute_sql(self.db, *pragmas, f"ALTER TABLE {old_name} RENAME TO {new_name}")

    def _prepare_step(self, responses, has_fact_outage):
        model = self.model
        model.advance(TICK_SECONDS)
        model.responses, model.has_fact_outage, model.sent = responses, has_fact_outage, []
        first, later = self._build_handler(responses[0]), self._build_handler(responses[-1])
        self.shop.queued_handlers["POST"] = [first, *[later] * QUEUED_HANDLER_COUNT]
        self.shop.queued_handlers["GET"] = (
            [build_responder(503, TOKEN)] * QUEUED_HANDLER_COUNT * has_fact_outage
        )
        self.shop.received.clear()
        self._arrival_states, self._handled_count = [], 0

    def _build_handler(self, response):
        def handle_write(handler):
            has_read = any(
                request.method == "GET" for request in self.shop.received[self._handled_count :]
            )
            self._arrival_states.append((*self._load_latest_event(), has_read))
            if on_next_write := self.on_next_write:
                self.on_next_write = None
                on_next_write()
            self._handled_count = len(self.shop.received)
            if response.applies:
                self.shop.apply(handler.received_request)
            if response.name == "disconnect":
                return handler.disconnect()
            key = "echo" if response is SUCCESS else "error"
            body = b"\xff{" if response is MALFORMED_SUCCESS else f'{{"{key}": "{TOKEN}"}}'
            return handler.reply(int(response.name), body, {"Location": "/elsewhere"})

        return handle_write

    def _load_latest_event(self):
        with raw.open_connection(self.db) as connection:
            query = "SELECT event, call FROM handrail_audit ORDER BY seq DESC LIMIT 1"
            return tuple(connection.exec_driver_sql(query).first() or (None, None))

    def _compare_call(self, call, expected):
        if expected.id is None:
            assert call.id not in {known.id for known in self.model.calls}, "expected a new call id"
            expected.id = call.id
        assert (call.id, call.status) == (expected.id, expected.status), (call, expected)
        assert call.reason or call.status == "done", "missing reason"
        if call.status == "pending":
            state = (call.args, set(call.waiting_for), call.revision)
            assert state == (expected.args, expected.waiting_for, expected.revision), call

    def _check_received_requests(self):
        for request in self.shop.received:
            if request.method == "GET":
                assert request.target.count("/") == 2, "argument altered the URL structure"
                assert "?" not in request.target, "argument altered the URL structure"
        expected = {call.id: call for call in self.model.sent}
        arrived = []
        for post, (event, call_id, has_read) in zip(
            self.shop.posts, self._arrival_states, strict=True
        ):
            assert event in ("started", "retried"), "write sent before its commit"
            assert call_id in expected, f"{post} should not have been sent"
            call = expected[call_id]
            if (call.action, event) == ("refund", "started"):
                assert has_read, "facts predate the previous write"
            key = post.headers["Idempotency-Key"]
            assert (unquote(post.target), post.json, bool(key)) == call.request, (
                "sent request differs"
            )
            assert key in (None, call.id), "idempotency key is not the call id"
            arrived.append(call)
        for call in expected.values():
            max_attempts = 1 + self.model.settings.retries * call.request.has_key
            assert 1 <= arrived.count(call) <= max_attempts, "wrong attempt count"
        assert self.shop.refunds == self.model.paid
        for name, order in self.shop.orders.items():
            paid = sum(amount for paid_order, amount in self.shop.refunds if paid_order == name)
            assert paid <= order["total"], "refunds exceed the order total"

    def _check_inbox(self):
        open_calls = self.model.list_calls("pending", "approved", "unknown")
        items = {item.id: item for item in self.gate.inbox()}
        assert items.keys() == {call.id for call in open_calls}
        for call in open_calls:
            self._compare_call(self.gate.get(call.id), call)

"""A loopback mock that behaves like a subset of Stripe's API. Amounts are in cents."""

import re
import threading
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from tests.support.mock_service import MockService, has_bearer_token

PAGE_SIZE = 10
BILLING_STREET = "12 Example Street"
CARD_FINGERPRINT = "Xt5EWLLDS7FJjR1c"
DECLINE_MESSAGE = "Your card has insufficient funds."


@dataclass
class ExecutionFault:
    """A fault behind the idempotency layer, so its response is stored and replayed."""

    # Answer with a 500: "before_commit" or "after_commit".
    internal_error: str | None = None
    # A refund is created with `status: failed`, and a charge is a 402.
    is_declined: bool = False
    # The request stays in flight until `release` is set.
    is_blocked: bool = False
    release: threading.Event = field(default_factory=threading.Event)


class MockStripe(MockService):
    """Effects: `("refund", charge, cents)`, `("credit" or "charge", customer, cents)` and
    `("cancel", payment_intent)`.
    """

    def __init__(self):
        self.charges = {}
        self.refund_objects = []
        self.execution_faults = []
        # By idempotency key: the first request's target and body, and its response once it has one.
        self._requests_by_key = {}
        self._responses_by_key = {}
        for charge_id, customer, cents in [
            ("ch_1001", "cus_1", 20_000),
            ("ch_1002", "cus_1", 600_000),
            ("ch_2001", "cus_2", 30_000),
        ]:
            self._add_charge(charge_id, customer, cents)
        super().__init__()

    def inject_execution_fault(self, **options):
        """Apply an `ExecutionFault` with `options` to the next POST that executes. Returns it."""
        self.execution_faults.append(fault := ExecutionFault(**options))
        return fault

    def add_refund(self, charge_id, cents, status="succeeded"):
        """Add a refund to the mock's state without recording an effect."""
        refund = {
            "id": f"re_{len(self.refund_objects) + 1}",
            "object": "refund",
            "charge": charge_id,
            "amount": cents,
            "status": status,
        }
        self.refund_objects.append(refund)
        if status == "succeeded":
            self.charges[charge_id]["amount_refunded"] += cents
        return refund

    def handle_api_request(self, request):
        if not has_bearer_token(request):
            return _build_error(401, "api_key_invalid", "Invalid API key provided.")
        if request.method == "POST":
            return self._handle_write(request)
        url = urlsplit(request.target)
        with self.state_lock:
            if url.path == "/v1/refunds":
                return self._list_refunds(dict(parse_qsl(url.query)))
            charge = self.charges.get(url.path.removeprefix("/v1/charges/"))
            return (200, dict(charge)) if charge else _build_not_found_error()

    def _handle_write(self, request):
        if request.headers["Content-Type"] != "application/x-www-form-urlencoded":
            return _build_error(400, "parameter_invalid", "The body must be form-encoded.")
        key, content = request.headers["Idempotency-Key"], (request.target, request.body)
        with self.state_lock:
            if key is not None and key in self._requests_by_key:
                if self._requests_by_key[key] != content:
                    return _build_error(400, "idempotency_error", "The parameters differ.")
                conflict = _build_error(409, "idempotency_key_in_use", "A request is in progress.")
                return self._responses_by_key.get(key, conflict)
            self._requests_by_key[key] = content
            fault = self.execution_faults.pop(0) if self.execution_faults else ExecutionFault()
        if fault.is_blocked:
            fault.release.wait(60)
        with self.state_lock:
            if fault.internal_error != "before_commit":
                form = dict(parse_qsl(request.body.decode()))
                response = self._execute_write(request.target, form, fault.is_declined)
            if fault.internal_error:
                response = _build_error(500, "api_error", "An unknown error occurred.")
            self._responses_by_key[key] = response
        return response

    def _execute_write(self, path, form, is_declined):
        if path == "/v1/refunds":
            return self._create_refund(form, is_declined)
        if match := re.fullmatch(r"/v1/payment_intents/(\w+)/cancel", path):
            self.effects.append(("cancel", match[1]))
            return 200, {"id": match[1], "status": "canceled", "last_payment_error": None}
        if not re.fullmatch(r"-?\d+", form.get("amount", "")):
            return _build_error(400, "parameter_invalid_integer", "Invalid integer: amount.")
        if path == "/v1/charges":
            return self._create_charge(form, is_declined)
        if match := re.fullmatch(r"/v1/customers/(\w+)/balance_transactions", path):
            # A negative balance is a credit to the customer.
            self.effects.append(("credit", match[1], -int(form["amount"])))
            transaction = {"amount": int(form["amount"]), "description": form.get("description")}
            return 200, {"id": f"cbtxn_{len(self.effects)}", "customer": match[1], **transaction}
        return _build_not_found_error()

    def _create_refund(self, form, is_declined):
        if (charge := self.charges.get(form.get("charge"))) is None:
            return _build_not_found_error()
        remaining_cents = charge["amount"] - charge["amount_refunded"]
        amount = form.get("amount", str(remaining_cents))
        if not (amount.isdecimal() and 0 < int(amount) <= remaining_cents):
            return _build_error(400, "amount_too_large", "The amount cannot be refunded.")
        if is_declined:
            refund = self.add_refund(charge["id"], int(amount), "failed")
            return 200, {**refund, "failure_reason": "expired_or_canceled_card"}
        self.effects.append(("refund", charge["id"], int(amount)))
        return 200, self.add_refund(charge["id"], int(amount))

    def _create_charge(self, form, is_declined):
        if is_declined:
            status_code, body = _build_error(402, "card_declined", DECLINE_MESSAGE)
            body["error"]["payment_method"] = {
                "billing_details": {"address": {"line1": BILLING_STREET, "country": "US"}},
                "card": {"fingerprint": CARD_FINGERPRINT, "last4": "9995"},
            }
            return status_code, body
        customer, cents = form.get("customer"), int(form["amount"])
        self.effects.append(("charge", customer, cents))
        return 200, dict(self._add_charge(f"ch_{9000 + len(self.charges)}", customer, cents))

    def _add_charge(self, charge_id, customer, cents):
        self.charges[charge_id] = {
            "id": charge_id,
            "object": "charge",
            "customer": customer,
            "amount": cents,
            "amount_refunded": 0,
            "currency": "usd",
            "status": "succeeded",
            "failure_code": None,
            "billing_details": {"address": {"line1": BILLING_STREET}},
        }
        return self.charges[charge_id]

    def _list_refunds(self, query):
        rows = [row for row in self.refund_objects if query.get("charge") in (None, row["charge"])]
        rows.reverse()
        if cursor := query.get("starting_after"):
            ids = [row["id"] for row in rows]
            if cursor not in ids:
                return _build_not_found_error()
            rows = rows[ids.index(cursor) + 1 :]
        limit = int(query.get("limit", PAGE_SIZE))
        return 200, {"object": "list", "data": rows[:limit], "has_more": len(rows) > limit}


def _build_error(status_code, code, message):
    error_type = {402: "card_error", 500: "api_error"}.get(status_code, "invalid_request_error")
    return status_code, {"error": {"type": error_type, "code": code, "message": message}}


def _build_not_found_error():
    return _build_error(404, "resource_missing", "No such resource.")

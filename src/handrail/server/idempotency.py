"""`Idempotency-Key`: a repeated request takes effect once."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from handrail.errors import LedgerError
from handrail.exact_json import encode
from handrail.ledger import locks
from handrail.ledger.db.database import Ledger, Transaction
from handrail.ledger.stores import idempotency
from handrail.ledger.stores.idempotency import TTL_SECONDS, Request
from handrail.server.errors import Problem, build_retry_header


@dataclass(frozen=True)
class IdempotencyKey:
    """`id` is a digest of the key and its owner, and `content` a digest of the request."""

    id: str
    content: str

    def bind_request(self, transaction: Transaction) -> Request:
        """Return the key's stored request, creating it on first use.

        Raises a 422 Problem if the key was used with different content.
        """
        request = idempotency.find_request(transaction, self.id)
        if request is None:
            request = Request(self.id, self.content, transaction.now + TTL_SECONDS)
            idempotency.save_request(transaction, request)
        elif request.content != self.content:
            detail = "This Idempotency-Key was used for another request. Use a new one."
            raise Problem(422, detail, code="idempotency_key_reused")
        return request


class Attempt:
    """One attempt at `request`. It can save its progress for the next attempt."""

    def __init__(self, request: Request | None = None) -> None:
        self.request = request
        self.earlier_progress = request.progress if request else None

    def save_progress(self, transaction: Transaction, progress: str) -> None:
        """Store `progress`, if the request has a key."""
        if self.request:
            self.request = self.request._replace(progress=progress)
            idempotency.save_request(transaction, self.request)


def run_once(ledger: Ledger, key: IdempotencyKey | None, work: Callable[[Attempt], Any]) -> bytes:
    """Return the JSON result of `work`, or the response stored in `ledger` for `key`.

    Only a success is stored, so a failure can be retried. Raises a Problem if the key was used for
    another request (422), is in progress (409), or its response was erased (410).
    """
    if key is None:
        return encode(work(Attempt()))
    with locks.hold_lease(ledger, locks.REQUEST_RENEWAL, key.id) as worker:
        with ledger.write() as transaction:
            request = key.bind_request(transaction)
            if request.response == "":
                detail = "This request was executed, but its response has been erased."
                raise Problem(410, detail, code="response_erased")
            if request.response:
                return request.response.encode()
            if locks.is_leased(request.worker, request.due, transaction.now):
                detail = "A request with that Idempotency-Key is still in progress."
                raise Problem(409, detail, build_retry_header(0), code="request_in_progress")
            request = request._replace(worker=worker, due=transaction.now + locks.LEASE_SECONDS)
            idempotency.save_request(transaction, request)
        response = None
        try:
            response = encode(work(Attempt(request)))
            return response
        finally:
            # The work has taken effect, so return its result even if this write fails.
            with suppress(LedgerError), ledger.write() as transaction:
                latest = key.bind_request(transaction)
                if latest.worker == worker:
                    text = response.decode() if response else None
                    latest = latest._replace(worker=None, response=text)
                    idempotency.save_request(transaction, latest)

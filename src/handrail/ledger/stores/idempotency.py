"""HTTP requests that have an idempotency key."""

from typing import NamedTuple

import sqlalchemy as sql

from handrail.ledger.db.database import Statement, Transaction, build_upsert, equals_parameter
from handrail.ledger.db.schema import requests

TTL_SECONDS = 86_400


class Request(NamedTuple):
    """A request's content digest, lease and cached response."""

    id: str
    content: str
    expires: float
    due: float | None = None
    worker: str | None = None
    # State from which a retry resumes an interrupted attempt.
    progress: str | None = None
    # Empty once an erasure has cleared it.
    response: str | None = None


_LOAD = Statement(requests.select().where(equals_parameter(requests.c.id)))
_SAVE = build_upsert(requests)
_EXPIRED = sql.select(requests.c.id).where(requests.c.expires <= sql.bindparam("now")).limit(1000)
_DELETE_EXPIRED = Statement(requests.delete().where(requests.c.id.in_(_EXPIRED)))


def find_request(transaction: Transaction, request_id: str) -> Request | None:
    """Return the request `request_id`, or None."""
    row = transaction.fetch_one(_LOAD, id=request_id)
    return Request._make(row) if row else None


def save_request(transaction: Transaction, request: Request) -> None:
    """Insert or replace `request`."""
    transaction.execute(_SAVE, **request._asdict())


def delete_expired_requests(transaction: Transaction) -> int:
    """Delete one batch of expired requests, and return the row count."""
    return transaction.execute(_DELETE_EXPIRED, now=transaction.now)

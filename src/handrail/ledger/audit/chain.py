"""The audit log's hash chain: appending entries, and reading them in pages.

An entry's hash covers the previous hash, its own columns and a digest of its payload. The payload
contains a random salt, so the digest reveals nothing about an erased payload.
"""

import hashlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sql

from handrail.actor import Actor
from handrail.exact_json import encode
from handrail.ledger.db.database import Ledger, Statement, Transaction, equals_parameter
from handrail.ledger.db.schema import audit

GENESIS_HASH = "0" * 64
ERASURE = "erasure"
_PAGE_SIZE = 500

_LOAD_HEAD = Statement(sql.select(audit.c.seq, audit.c.hash).order_by(audit.c.seq.desc()).limit(1))
_APPEND = Statement(audit.insert())
_LIST_SUMMARIES = Statement(
    sql.select(audit.c.seq, audit.c.event, audit.c.call, audit.c.action, audit.c.status)
    .where(audit.c.seq > sql.bindparam("after", type_=sql.BigInteger))
    .order_by(audit.c.seq)
    .limit(_PAGE_SIZE)
)
_FIND_ERASURE_AFTER = Statement(
    sql.select(audit.c.seq).where(
        audit.c.seq > sql.bindparam("after", type_=sql.BigInteger), audit.c.event == ERASURE
    )
)
_LOAD_ROW = Statement(audit.select().where(equals_parameter(audit.c.seq)))


class AuditRow(NamedTuple):
    """A row of the audit table. `payload` is None after an erasure."""

    seq: int
    at: int
    event: str
    call: str | None
    action: str | None
    status: str | None
    actor: str | None
    decider: str | None
    conversation: str | None
    digest: str
    hash: str
    payload: str | None


class EntrySummary(NamedTuple):
    """The columns that identify an entry's event, without its payload."""

    seq: int
    event: str
    call: str | None
    action: str | None
    status: str | None


def list_summaries(transaction: Transaction, after: int) -> list[EntrySummary]:
    """Return one page of summaries of the entries whose `seq` is greater than `after`."""
    return [EntrySummary._make(row) for row in transaction.fetch_all(_LIST_SUMMARIES, after=after)]


def has_erasure_after(transaction: Transaction, seq: int) -> bool:
    """Return whether an erasure entry follows the entry `seq`."""
    return transaction.fetch_one(_FIND_ERASURE_AFTER, after=seq) is not None


def load_row(transaction: Transaction, seq: int) -> AuditRow:
    """Return the row `seq`. Raises `IndexError` if it does not exist."""
    return AuditRow._make(transaction.fetch_all(_LOAD_ROW, seq=seq)[0])


def compute_row_hash(previous_hash: str, hashed_fields: tuple[Any, ...]) -> str:
    """Return a row's hash from `previous_hash` and `hashed_fields`, its `seq` to `digest`."""
    return hashlib.sha256(encode((previous_hash, hashed_fields))).hexdigest()


def load_head(transaction: Transaction) -> tuple[int, str]:
    """Return the last entry's `seq` and hash, or 0 and `GENESIS_HASH` for an empty log."""
    seq, last_hash = transaction.fetch_one(_LOAD_HEAD) or (0, GENESIS_HASH)
    return seq, last_hash


def append_entry(
    transaction: Transaction,
    event: str,
    payload: dict[str, Any],
    *,
    call: str | None = None,
    action: str | None = None,
    status: str | None = None,
    actor_id: str | None = None,
    by: Actor | None = None,
    conversation: str | None = None,
) -> int:
    """Append an entry for `event` with the non-null values of `payload`, and return its `seq`.

    The keyword arguments fill the filter columns, with `actor_id` and `by` as keyed digests.
    """
    last_seq, previous_hash = load_head(transaction)
    payload = {"salt": os.urandom(16).hex(), "by": by.to_json() if by else None, **payload}
    data = encode({name: value for name, value in payload.items() if value is not None})
    hashed_fields = (
        *(last_seq + 1, round(transaction.now * 1e6), event, call, action, status),
        transaction.digest(actor_id) if actor_id else None,
        transaction.digest(by.id) if by else None,
        conversation,
        hashlib.sha256(data).hexdigest(),
    )
    row = (*hashed_fields, compute_row_hash(previous_hash, hashed_fields), data.decode())
    transaction.execute(_APPEND, **dict(zip(AuditRow._fields, row, strict=True)))
    transaction.should_notify = True
    return last_seq + 1


def iterate_rows(
    ledger: Ledger,
    *conditions: sql.ColumnElement[bool],
    newest_first: bool = False,
    after: int | None = None,
) -> Iterator[AuditRow]:
    """Yield the rows that match `conditions`, starting beyond the `seq` `after` if it is given.

    Each page is a separate read, which bounds memory and does not block a WAL checkpoint.
    """
    seq, last = audit.c.seq, sql.bindparam("last", type_=sql.BigInteger)
    page_query = Statement(
        audit.select()
        .where(seq < last if newest_first else seq > last, *conditions)
        .order_by(seq.desc() if newest_first else seq)
        .limit(_PAGE_SIZE)
    )
    start = 2**63 - 1 if newest_first else -(2**63)
    position = start if after is None else after
    while True:
        with ledger.read() as transaction:
            rows = transaction.fetch_all(page_query, last=position)
        yield from map(AuditRow._make, rows)
        if len(rows) < _PAGE_SIZE:
            return
        position = rows[-1][0]

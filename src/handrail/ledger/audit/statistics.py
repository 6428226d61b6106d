"""Aggregates over recent audit entries."""

from bisect import bisect_left

import sqlalchemy as sql

from handrail.exact_json import decode
from handrail.ledger.audit import chain
from handrail.ledger.db.database import Row, Statement, Transaction, equals_parameter
from handrail.ledger.db.schema import audit

_LOAD_TIMESTAMP = Statement(sql.select(audit.c.at).where(equals_parameter(audit.c.seq)))
_COUNT_BY_EVENT = Statement(
    sql.select(audit.c.action, audit.c.event, audit.c.status, sql.func.count())
    .where(audit.c.seq >= sql.bindparam("first", type_=sql.BigInteger), audit.c.call.is_not(None))
    .group_by(audit.c.action, audit.c.event, audit.c.status)
)
_LIST_STARTED = Statement(
    sql.select(audit.c.payload).where(
        audit.c.seq > sql.bindparam("after", type_=sql.BigInteger),
        audit.c.event == "started",
        audit.c.payload.is_not(None),
    )
)


def count_events_since(transaction: Transaction, since: float) -> list[Row]:
    """Return `(action, event, status, count)` rows for call entries since the time `since`."""

    def load_timestamp(seq: int) -> float:
        row = transaction.fetch_one(_LOAD_TIMESTAMP, seq=seq)
        return row[0] / 1e6 if row else 0

    # Timestamps increase with `seq`, so a binary search replaces an index.
    first_seq = bisect_left(range(chain.load_head(transaction)[0] + 1), since, key=load_timestamp)
    return transaction.fetch_all(_COUNT_BY_EVENT, first=first_seq)


def list_recent_actors(transaction: Transaction, entry_count: int) -> list[str]:
    """Return the actors who started calls in the last `entry_count` entries, latest first."""
    rows = transaction.fetch_all(_LIST_STARTED, after=chain.load_head(transaction)[0] - entry_count)
    return list(dict.fromkeys(decode(payload)["actor"] for (payload,) in reversed(rows)))

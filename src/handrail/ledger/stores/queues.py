"""Queues of open calls and cases, keyed by kind and approver roles.

There are few queues, so an inbox reads the first page of each, regardless of their lengths.
"""

from typing import Any, NamedTuple

import sqlalchemy as sql

from handrail.exact_json import decode
from handrail.ledger.db.database import Row, Statement, Transaction, equals_parameter

PAGE_SIZE = 50
# A pagination cursor: an item's creation time and id.
Position = tuple[float, str]
START_POSITION: Position = (float("-inf"), "")


class Queue(NamedTuple):
    """A queue's stored `name`, and the `kind` and `approvers` that it encodes."""

    name: str
    kind: str
    approvers: list[str]


def build_page_query(table: sql.Table, select: "sql.Select[*tuple[Any, ...]]") -> Statement:
    """Return `select` limited to one page of `table` after the parameters `since` and `last`."""
    position = sql.tuple_(table.c.created_at, table.c.id)
    after = sql.tuple_(
        sql.bindparam("since", type_=sql.Double), sql.bindparam("last", type_=sql.Text)
    )
    return Statement(select.where(position > after).order_by(*position.clauses).limit(PAGE_SIZE))


class Queues:
    """Queries on the queues of `table`. `select` gives the columns of a page."""

    def __init__(self, table: sql.Table, select: "sql.Select[*tuple[Any, ...]]") -> None:
        queue = table.c.queue
        self._next_name_query = Statement(
            sql.select(sql.func.min(queue)).where(queue > sql.bindparam("last"))
        )
        self._page_query = build_page_query(table, select.where(equals_parameter(queue)))
        limited_rows = (
            sql.select(queue)
            .where(equals_parameter(queue))
            .limit(sql.bindparam("max_count", type_=sql.BigInteger))
            .subquery()
        )
        self._count_query = Statement(sql.select(sql.func.count()).select_from(limited_rows))

    def list_queues(self, transaction: Transaction) -> list[Queue]:
        """Return the non-empty queues, in order of name."""
        # DISTINCT would read the whole index.
        queues, name = [], ""
        while name := transaction.fetch_all(self._next_name_query, last=name)[0][0]:
            kind, *approvers = decode(name)
            queues.append(Queue(name, kind, approvers))
        return queues

    def load_page(self, transaction: Transaction, queue: Queue, after: Position) -> list[Row]:
        """Return one page of the rows in `queue` that follow the position `after`."""
        since, last = after
        return transaction.fetch_all(self._page_query, queue=queue.name, since=since, last=last)

    def count_rows(self, transaction: Transaction, queue: Queue, max_count: int | None) -> int:
        """Return the number of rows in `queue`, up to `max_count` if that is given."""
        limit = max_count or 2**62
        rows = transaction.fetch_all(self._count_query, queue=queue.name, max_count=limit)
        return int(rows[0][0])

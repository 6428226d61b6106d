"""Cases: inbox items other than calls."""

from typing import Any, Literal

import msgspec
import sqlalchemy as sql

from handrail.actor import get_via
from handrail.exact_json import dumps
from handrail.ledger.db.database import Statement, Transaction, build_upsert, equals_parameter
from handrail.ledger.db.schema import cases
from handrail.ledger.stores.calls import format_queue_name
from handrail.ledger.stores.queues import Position, Queue, Queues


class Case(msgspec.Struct, omit_defaults=True, kw_only=True):
    """An escalated conversation or a cost alert, which one of `approvers` must close."""

    id: str
    kind: Literal["escalation", "alert"]
    reason: str
    created_at: float
    approvers: list[str]
    actor: dict[str, Any] | None = None
    conversation: str | None = None
    is_open: bool = True
    # The note for the agent from the person who closed the case.
    note: str | None = None


_decode = msgspec.json.Decoder(Case).decode
_SELECT = sql.select(cases.c.document)
_SAVE = build_upsert(cases)
_LOAD = Statement(_SELECT.where(equals_parameter(cases.c.id)))
_FIND_OPEN = Statement(_SELECT.where(equals_parameter(cases.c.open_key)))
_LIST_OPEN = Statement(_SELECT.where(cases.c.open_key.is_not(None)))
QUEUES = Queues(cases, _SELECT)


def save_case(transaction: Transaction, case: Case) -> None:
    """Insert or replace `case`. Only an open case is in a queue."""
    actor_id = case.actor["id"] if case.actor else None
    open_key = _compute_open_key(transaction, case.actor, case.conversation)
    transaction.execute(
        _SAVE,
        id=case.id,
        actor=transaction.digest(actor_id) if actor_id else None,
        conversation=case.conversation,
        open_key=open_key if case.is_open else None,
        queue=format_queue_name(case.kind, case.approvers) if case.is_open else None,
        created_at=case.created_at,
        document=dumps(case),
    )


def find_case(transaction: Transaction, case_id: str) -> Case | None:
    """Return the case `case_id`, or None."""
    row = transaction.fetch_one(_LOAD, id=case_id) if case_id.isprintable() else None
    return _decode(row[0]) if row else None


def find_open_case(
    transaction: Transaction, actor: dict[str, Any], conversation: str | None
) -> Case | None:
    """Return the open case of `actor` in `conversation`, or None."""
    open_key = _compute_open_key(transaction, actor, conversation)
    row = transaction.fetch_one(_FIND_OPEN, open_key=open_key)
    return _decode(row[0]) if row else None


def _compute_open_key(
    transaction: Transaction, actor: dict[str, Any] | None, conversation: str | None
) -> str:
    return transaction.digest(actor and actor["id"], get_via(actor), conversation)


def list_open_cases(transaction: Transaction) -> list[Case]:
    """Return all open cases."""
    return [_decode(document) for (document,) in transaction.fetch_all(_LIST_OPEN)]


def list_queued_cases(transaction: Transaction, queue: Queue, after: Position) -> list[Case]:
    """Return one page of the cases in `queue` that follow the position `after`."""
    return [_decode(document) for (document,) in QUEUES.load_page(transaction, queue, after)]

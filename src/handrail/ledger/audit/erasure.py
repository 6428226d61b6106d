"""Erasure of one actor's or one conversation's content from every table.

Counters, fact locks and identities contain only keyed digests and amounts. They are kept, so an
erasure resets no limit and does not disable repeat detection.
"""

from dataclasses import dataclass

import sqlalchemy as sql

from handrail.actor import Actor
from handrail.errors import HandrailError, LedgerError
from handrail.exact_json import dumps
from handrail.ledger.audit import chain
from handrail.ledger.db import schema
from handrail.ledger.db.database import Ledger, Statement, Transaction
from handrail.ledger.db.schema import audit, calls, conversations, requests, uploads
from handrail.ledger.locks import is_leased
from handrail.ledger.stores import origins
from handrail.ledger.stores.calls import CallRecord, decode_call, iterate_open_calls

ERASED = "[erased]"
_Condition = sql.ColumnElement[bool]

_REPLACE_CALL = Statement(
    calls.update()
    .where(calls.c.id == sql.bindparam("row"))
    .values(document=sql.bindparam("tombstone"))
)
# Any cached response may quote the subject. The keys are kept, so no request runs twice.
_CLEAR_RESPONSES = Statement(
    requests.update().where(requests.c.response.is_not(None)).values(response="")
)
_CLEAR_PAYLOADS = (
    audit.update()
    .where(audit.c.event != chain.ERASURE, audit.c.payload.is_not(None))
    .values(payload=sql.null())
)


@dataclass(frozen=True)
class Erasure:
    """The numbers of audit entries, calls and conversations that were erased."""

    entries: int
    calls: int
    conversations: int


def erase(
    ledger: Ledger, actor_id: str | None, conversation: str | None, by: Actor | None
) -> Erasure:
    """Erase `actor_id`, or else `conversation`, on behalf of `by`, and return the counts.

    Raises `HandrailError` if the subject has an open call or a turn in progress, and `LedgerError`
    if a reader prevents purging the database files.
    """
    actor_digest = None if actor_id is None else ledger.digest(actor_id)

    def match_subject(table: sql.Table) -> _Condition:
        if actor_digest:
            return table.c.actor == actor_digest
        return table.c["id" if table is conversations else "conversation"] == conversation

    with ledger.write() as transaction:
        _check_no_open_calls(transaction, actor_id, conversation)
        _check_no_active_turns(transaction, match_subject(conversations))
        origins.erase_origins(transaction, actor_digest, conversation)
        call_count = _erase_calls(transaction, match_subject(calls))
        owned_ids = sql.select(conversations.c.id).where(match_subject(conversations))
        _delete_rows(transaction, schema.messages, schema.messages.c.conversation.in_(owned_ids))
        conversation_count = _delete_rows(transaction, conversations, match_subject(conversations))
        tables = [schema.cases, schema.outbox, schema.served]
        if actor_digest:
            owned_ids = sql.select(uploads.c.id).where(match_subject(uploads))
            _delete_rows(transaction, schema.chunks, schema.chunks.c.upload.in_(owned_ids))
            tables += [uploads, schema.analyses, schema.tokens]
        for table in tables:
            _delete_rows(transaction, table, match_subject(table))
        transaction.execute(_CLEAR_RESPONSES)
        entry_count = transaction.execute(Statement(_CLEAR_PAYLOADS.where(match_subject(audit))))
        erasure = Erasure(entry_count, call_count, conversation_count)
        # An actor may request their own erasure, and this entry must not store their id again.
        requester = by.to_json() if by and by.id != actor_id else None
        chain.append_entry(
            transaction,
            chain.ERASURE,
            {"by": requester, "erased": erasure},
            actor_id=actor_id,
            by=by,
            conversation=conversation,
        )
    if not ledger.purge():
        raise LedgerError(
            "The content is erased from the tables, but another program is reading the ledger, "
            "so copies remain in its write-ahead log. Close that program and erase again."
        )
    return erasure


def _check_no_open_calls(
    transaction: Transaction, actor_id: str | None, conversation_id: str | None
) -> None:
    for call in iterate_open_calls(transaction):
        if call.actor["id"] == actor_id or (
            conversation_id and conversation_id in (call.conversation, *call.joined)
        ):
            raise HandrailError(
                f"Nothing was erased: {call.id} is {call.status}. "
                "Reject or resolve each open call first."
            )


def _delete_rows(transaction: Transaction, table: sql.Table, condition: _Condition) -> int:
    return transaction.execute(Statement(table.delete().where(condition)))


def _check_no_active_turns(transaction: Transaction, condition: _Condition) -> None:
    leases = sql.select(conversations.c.id, conversations.c.worker, conversations.c.due)
    for conversation_id, worker, due in transaction.fetch_all(Statement(leases.where(condition))):
        if is_leased(worker, due, transaction.now):
            raise HandrailError(
                f"Nothing was erased: {conversation_id} has a turn in progress. Retry later."
            )


def _erase_calls(transaction: Transaction, condition: _Condition) -> int:
    page_query = Statement(
        sql.select(calls.c.document, calls.c.due)
        .where(condition, calls.c.id > sql.bindparam("after"))
        .order_by(calls.c.id)
        .limit(500)
    )
    erased_count, after = 0, ""
    while rows := transaction.fetch_all(page_query, after=after):
        for record in map(decode_call, rows):
            tombstone = CallRecord(
                id=record.id,
                action=record.action if record.is_declared else ERASED,
                actor={"id": ERASED},
                conversation=record.conversation,
                effect=record.effect,
                status=record.status,
                created_at=record.created_at,
                settled_at=record.settled_at,
                reason="This call's content was erased.",
            )
            transaction.execute(_REPLACE_CALL, row=record.id, tombstone=dumps(tombstone))
            erased_count += record.actor["id"] != ERASED
            after = record.id
    return erased_count

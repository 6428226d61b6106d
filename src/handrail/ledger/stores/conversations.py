"""Conversations, messages and prompt snapshots, stored as JSON that the agent decodes."""

from typing import NamedTuple

import sqlalchemy as sql

from handrail.ledger.db.database import Statement, Transaction, build_upsert, equals_parameter
from handrail.ledger.db.schema import briefs, conversations, messages

PAGE_SIZE = 50
_LOAD = Statement(conversations.select().where(equals_parameter(conversations.c.id)))
_LIST = Statement(
    conversations.select()
    .where(conversations.c.created_at < sql.bindparam("before"))
    .order_by(conversations.c.created_at.desc())
    .limit(PAGE_SIZE)
)
_CREATE = Statement(conversations.insert())
_UPDATE_IF_OWNED = Statement(
    conversations.update()
    .where(
        conversations.c.id == sql.bindparam("row"),
        sql.func.coalesce(conversations.c.worker, "") == sql.bindparam("holder"),
    )
    .values({name: sql.bindparam(f"new_{name}") for name in ("worker", "due", "document")})
)
_APPEND = Statement(messages.insert())
_LOAD_MESSAGES = Statement(
    sql.select(messages.c.body)
    .where(equals_parameter(messages.c.conversation), messages.c.seq >= sql.bindparam("first"))
    .order_by(messages.c.seq)
)
_SAVE_PROMPT = build_upsert(briefs)
_LOAD_PROMPT = Statement(sql.select(briefs.c.body).where(equals_parameter(briefs.c.digest)))


class ConversationRow(NamedTuple):
    """A conversation's owner (`actor`, a digest), lease and serialized state (`document`)."""

    id: str
    actor: str
    due: float | None
    worker: str | None
    document: str
    created_at: float = 0


def find_conversation(transaction: Transaction, conversation: str) -> ConversationRow | None:
    """Return the row with the id `conversation`, or None."""
    row = transaction.fetch_one(_LOAD, id=conversation)
    return ConversationRow(*row) if row else None


def create_conversation(transaction: Transaction, row: ConversationRow) -> None:
    """Insert `row`, with the transaction's time as `created_at`."""
    transaction.execute(_CREATE, **row._replace(created_at=transaction.now)._asdict())


def list_conversations(transaction: Transaction, before: float) -> list[ConversationRow]:
    """Return one page of the conversations created before `before`, newest first."""
    return [ConversationRow(*row) for row in transaction.fetch_all(_LIST, before=before)]


def update_conversation(transaction: Transaction, row: ConversationRow, holder: str | None) -> bool:
    """Store `row` if the stored worker is still `holder`, and return whether it was."""
    values = {"new_worker": row.worker, "new_due": row.due, "new_document": row.document}
    return transaction.execute(_UPDATE_IF_OWNED, row=row.id, holder=holder or "", **values) == 1


def append_message(transaction: Transaction, conversation: str, seq: int, body: str) -> None:
    """Insert `body` as message `seq` of `conversation`."""
    transaction.execute(_APPEND, conversation=conversation, seq=seq, body=body)


def load_messages(transaction: Transaction, conversation: str, first: int = 0) -> list[str]:
    """Return the message bodies of `conversation`, in order from the index `first`."""
    rows = transaction.fetch_all(_LOAD_MESSAGES, conversation=conversation, first=first)
    return [body for (body,) in rows]


def save_prompt(transaction: Transaction, digest: str, body: str) -> None:
    """Store the prompt snapshot `body` under `digest`."""
    transaction.execute(_SAVE_PROMPT, digest=digest, body=body)


def load_prompt(transaction: Transaction, digest: str) -> str:
    """Return the prompt snapshot `digest`. Raises `IndexError` if it does not exist."""
    body: str = transaction.fetch_all(_LOAD_PROMPT, digest=digest)[0][0]
    return body

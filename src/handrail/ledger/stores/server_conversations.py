"""The server's metadata for each actor's conversations."""

import msgspec
import sqlalchemy as sql

from handrail.exact_json import dumps
from handrail.ledger.db.database import Statement, Transaction, build_upsert, equals_parameter
from handrail.ledger.db.schema import served


class ServerConversation(msgspec.Struct, omit_defaults=True, kw_only=True):
    """A conversation's back end, delivery progress and call ids."""

    conversation: str
    # The back end that created it. No other back end may use it.
    via: str | None = None
    # Whether the server's agent has run in it. If not, another program resumes it.
    is_server_managed: bool = msgspec.field(default=False, name="is_ours")
    # The number of messages whose replies have been delivered to the requester.
    delivered: int = 0
    spoken_at: float | None = None
    calls: list[str] = []


_decode = msgspec.json.Decoder(ServerConversation).decode
_SELECT = sql.select(served.c.document)
_LOAD = Statement(
    _SELECT.where(equals_parameter(served.c.actor), equals_parameter(served.c.conversation))
)
_LIST_RECENT = Statement(
    _SELECT.where(equals_parameter(served.c.list)).order_by(served.c.spoken_at.desc()).limit(50)
)
_SAVE = build_upsert(served)


def find_entry(
    transaction: Transaction, actor_id: str, conversation: str
) -> ServerConversation | None:
    """Return the entry of `actor_id` for `conversation`, or None."""
    actor = transaction.digest(actor_id)
    row = transaction.fetch_one(_LOAD, actor=actor, conversation=conversation)
    return _decode(row[0]) if row else None


def list_recent_entries(
    transaction: Transaction, actor_id: str, via: str | None
) -> list[ServerConversation]:
    """Return the 50 most recently active entries of `actor_id` on the back end `via`."""
    rows = transaction.fetch_all(_LIST_RECENT, list=transaction.digest(actor_id, via))
    return [_decode(document) for (document,) in rows]


def save_entry(transaction: Transaction, actor_id: str, entry: ServerConversation) -> None:
    """Insert or replace `entry` for `actor_id`."""
    transaction.execute(
        _SAVE,
        actor=transaction.digest(actor_id),
        conversation=entry.conversation,
        list=transaction.digest(actor_id, entry.via) if entry.spoken_at else None,
        spoken_at=entry.spoken_at,
        document=dumps(entry),
    )

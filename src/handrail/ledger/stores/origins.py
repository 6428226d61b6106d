"""Stores the texts and action effects from which a conversation's origins are determined.

Any caller can name any conversation, so each row is also keyed by actor.
"""

import importlib
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple, cast

import msgspec
import sqlalchemy as sql
from sqlalchemy import Integer

from handrail.exact_json import dumps
from handrail.ledger.db.database import Statement, Transaction, build_upsert, equals_parameter
from handrail.ledger.db.schema import calls, deeds, passages, words
from handrail.ledger.stores import conversations

# The actor of user text that was recorded before any actor appeared in the conversation.
UNCLAIMED = ""

# Action effects: bit flags for what the calls of an action have done in a scope.
# Plain ints, because `|` and `&` are much slower on an `IntFlag`.
DONE = 1
RETURNED_UNTRUSTED_TEXT = 2
HAS_UNRECORDED_WRITE = 4


class Scope(NamedTuple):
    """One `actor`'s records in one `conversation`."""

    conversation: str
    # A digest, or UNCLAIMED.
    actor: str


class ChunkKind(StrEnum):
    """The source of a chunk's texts."""

    USER_TEXT = "said"
    TRUSTED = "trusted"
    UNTRUSTED = "untrusted"
    # The arguments of a write, and those of a call whose result has trusted fields.
    WRITE_ARGUMENTS = "written"
    CALL_ARGUMENTS = "asked"
    # The latest chunk of this kind has the conversation's sensitive values.
    SENSITIVE = "sensitive"
    # These have keys and no text: the URLs in a result, and those in a call's arguments.
    RESULT_URL = "result_url"
    ARGUMENT_URL = "argument_url"


class TextChunk(msgspec.Struct, omit_defaults=True):
    """A group of `texts` of one `kind`, with the `call` and `action` that produced them."""

    kind: ChunkKind
    # Pairs of a JSON path and the text at that path.
    texts: list[tuple[str, str]]
    call: str | None = None
    action: str | None = None
    arguments_chunk_id: int | None = msgspec.field(default=None, name="asked")


_decode_chunk = msgspec.json.Decoder(TextChunk).decode
_IN_CONVERSATION = equals_parameter(passages.c.conversation)


def _build_effect_insert(dialect: sql.Dialect) -> sql.ClauseElement:
    insert = importlib.import_module(f"sqlalchemy.dialects.{dialect.name}").insert(deeds)
    is_later = sql.exists().where(deeds.c.conversation == sql.bindparam("conversation_id"))
    values: dict[str, Any] = {name: sql.bindparam(name) for name in ("actor", "action", "effects")}
    row = insert.values(conversation=sql.bindparam("conversation_id"), **values, is_later=is_later)
    return cast(sql.ClauseElement, row.on_conflict_do_nothing())


_INSERT_EFFECT = Statement(_build_effect_insert)
_SELECT_EFFECTS = Statement(
    sql.select(deeds.c.action, deeds.c.effects).where(
        equals_parameter(deeds.c.conversation), equals_parameter(deeds.c.actor)
    )
)
_SELECT_FIRST_ACTOR = Statement(
    sql.select(deeds.c.actor)
    .where(equals_parameter(deeds.c.conversation))
    .order_by(deeds.c.is_later, deeds.c.actor)
    .limit(1)
)
_SELECT_LAST_ID = Statement(
    sql.select(passages.c.id).where(_IN_CONVERSATION).order_by(passages.c.id.desc()).limit(1)
)
_INSERT_CHUNK = Statement(passages.insert())
_SELECT_CHUNK = Statement(
    sql.select(passages.c.body).where(_IN_CONVERSATION, equals_parameter(passages.c.id))
)
_SELECT_USER_TEXT = Statement(
    sql.select(passages.c.id, passages.c.body)
    .where(_IN_CONVERSATION, passages.c.id > sql.bindparam("last"))
    .where(equals_parameter(passages.c.actor) | (passages.c.actor == sql.bindparam("or_actor")))
    .where(passages.c.after_seq < sql.bindparam("seq"))
    .order_by(passages.c.id)
)
_INSERT_KEY = build_upsert(words)
_CHUNK_IDS_BY_KEY = (
    sql.select(words.c.passage)
    .where(equals_parameter(words.c.scope), equals_parameter(words.c.word))
    .limit(sql.bindparam("max_count", type_=Integer))
)
_SELECT_EARLIEST_IDS = Statement(_CHUNK_IDS_BY_KEY.order_by(words.c.passage))
_SELECT_LATEST_IDS = Statement(_CHUNK_IDS_BY_KEY.order_by(words.c.passage.desc()))
_SELECT_ANY_KEY = Statement(
    sql.select(words.c.passage).where(equals_parameter(words.c.scope)).limit(1)
)
_REASSIGN_KEYS = Statement(
    words.update().where(words.c.scope == sql.bindparam("old")).values(scope=sql.bindparam("new"))
)
_REASSIGN_CHUNKS = Statement(
    passages.update()
    .where(
        passages.c.conversation == sql.bindparam("conversation_id"), passages.c.actor == UNCLAIMED
    )
    .values(scope=sql.bindparam("new"), actor=sql.bindparam("owner"))
)


def add_action_effect(transaction: Transaction, scope: Scope, action: str, effects: int) -> None:
    """Record the flags `effects` for `action` in `scope`, ignoring a duplicate."""
    values = {"actor": scope.actor, "action": action, "effects": effects}
    transaction.execute(_INSERT_EFFECT, conversation_id=scope.conversation, **values)


def add_participant(transaction: Transaction, scope: Scope) -> None:
    """Record that the actor of `scope` has appeared in its conversation."""
    add_action_effect(transaction, scope, "", 0)


def list_action_effects(transaction: Transaction, scope: Scope) -> list[tuple[str, int]]:
    """Return the action name and effect flags of each record in `scope`."""
    return transaction.fetch_all(_SELECT_EFFECTS, **scope._asdict())


def add_chunk(
    transaction: Transaction,
    scope: Scope,
    chunk: TextChunk,
    keys: Iterable[str],
    after_seq: int | None = None,
) -> int:
    """Store `chunk` in `scope` under `keys`, after audit entry `after_seq`, and return its id."""
    last_row = transaction.fetch_one(_SELECT_LAST_ID, conversation=scope.conversation)
    chunk_id: int = last_row[0] + 1 if last_row else 1
    scope_digest = transaction.digest(*scope)
    values = {"id": chunk_id, "scope": scope_digest, "after_seq": after_seq, "body": dumps(chunk)}
    transaction.execute(_INSERT_CHUNK, **scope._asdict(), **values)
    rows = [
        {"scope": scope_digest, "word": key_digest, "passage": chunk_id}
        for key_digest in sorted(_digest_key(transaction, chunk.kind, key) for key in keys)
    ]
    transaction.cursor.executemany(_INSERT_KEY.compile(transaction.dialect)[0], rows)
    return chunk_id


def load_chunk(transaction: Transaction, scope: Scope, chunk_id: int) -> TextChunk:
    """Return the chunk `chunk_id` of the conversation of `scope`."""
    rows = transaction.fetch_all(_SELECT_CHUNK, conversation=scope.conversation, id=chunk_id)
    return _decode_chunk(rows[0][0])


def find_chunk_ids(
    transaction: Transaction,
    scope: Scope,
    kind: ChunkKind,
    key: str,
    max_count: int,
    latest: bool = False,
) -> list[int]:
    """Return the first, or `latest`, `max_count` ids of the `kind` chunks indexed under `key`."""
    scope_digest, key_digest = transaction.digest(*scope), _digest_key(transaction, kind, key)
    query = _SELECT_LATEST_IDS if latest else _SELECT_EARLIEST_IDS
    rows = transaction.fetch_all(query, scope=scope_digest, word=key_digest, max_count=max_count)
    return [chunk_id for (chunk_id,) in rows]


def list_user_messages(
    transaction: Transaction, scope: Scope, seq: int, last: int
) -> list[tuple[int, TextChunk]]:
    """Return the id and chunk of each user message after chunk `last` and before entry `seq`."""
    other_actor = UNCLAIMED if _may_claim(transaction, scope) else scope.actor
    rows = transaction.fetch_all(
        _SELECT_USER_TEXT, **scope._asdict(), or_actor=other_actor, seq=seq, last=last
    )
    return [(chunk_id, _decode_chunk(body)) for chunk_id, body in rows]


def find_owner(transaction: Transaction, conversation: str) -> str:
    """Return the actor digest of the agent's user in `conversation`, or else of its first actor."""
    if stored := conversations.find_conversation(transaction, conversation):
        return stored.actor
    row = transaction.fetch_one(_SELECT_FIRST_ACTOR, conversation=conversation)
    return str(row[0]) if row else UNCLAIMED


def _may_claim(transaction: Transaction, scope: Scope) -> bool:
    return find_owner(transaction, scope.conversation) in (UNCLAIMED, scope.actor)


def claim_chunks(transaction: Transaction, scope: Scope) -> None:
    """Assign unclaimed chunks to the actor of `scope`, unless another owns the conversation."""
    old = transaction.digest(scope.conversation, UNCLAIMED)
    if transaction.fetch_one(_SELECT_ANY_KEY, scope=old) and _may_claim(transaction, scope):
        new = transaction.digest(*scope)
        add_participant(transaction, scope)
        transaction.execute(_REASSIGN_KEYS, old=old, new=new)
        transaction.execute(
            _REASSIGN_CHUNKS, conversation_id=scope.conversation, new=new, owner=scope.actor
        )


def erase_origins(
    transaction: Transaction, actor_digest: str | None, conversation: str | None
) -> None:
    """Delete the rows of `actor_digest`, or else of `conversation`."""
    # Must run before the conversations are erased, because `find_owner` reads them.
    if actor_digest is None:
        effect_filter = deeds.c.conversation == conversation
        chunk_filter = passages.c.conversation == conversation
    else:
        effect_filter = deeds.c.actor == actor_digest
        unclaimed = sql.select(passages.c.conversation).where(passages.c.actor == UNCLAIMED)
        called_in = sql.select(calls.c.conversation).where(calls.c.actor == actor_digest)
        visited = set(transaction.fetch_all(Statement(called_in.intersect(unclaimed))))
        for (conversation_id,) in transaction.fetch_all(Statement(unclaimed.distinct())):
            has_called = (conversation_id,) in visited
            if has_called or find_owner(transaction, conversation_id) == actor_digest:
                claim_chunks(transaction, Scope(conversation_id, actor_digest))
        chunk_filter = passages.c.actor == actor_digest
    scopes = sql.select(passages.c.scope).where(chunk_filter)
    transaction.execute(Statement(words.delete().where(words.c.scope.in_(scopes))))
    transaction.execute(Statement(passages.delete().where(chunk_filter)))
    transaction.execute(Statement(deeds.delete().where(effect_filter)))


def _digest_key(transaction: Transaction, kind: ChunkKind, key: str) -> str:
    # Half a digest is enough, because each match is verified against the chunk's text.
    return transaction.digest(kind, key)[:16]

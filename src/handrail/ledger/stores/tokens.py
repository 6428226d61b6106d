"""Access tokens, stored as a hash of the secret and the actor it authenticates."""

from decimal import Decimal
from typing import Any, Literal

import msgspec
import sqlalchemy as sql

from handrail.exact_json import dumps
from handrail.ledger.db.database import Statement, Transaction, equals_parameter
from handrail.ledger.db.schema import tokens

# An invitation is exchanged, once, for a session, which is the console's cookie.
TokenKind = Literal["personal", "backend", "invitation", "session"]


class Token(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A stored token that authenticates `actor`."""

    id: str
    kind: TokenKind
    secret_hash: str
    actor: dict[str, Any]
    # The roles that a back end may give its end users.
    acts_for: list[str] = []
    created_at: float
    expires_at: float | None = None
    # The id of the token that opened this session. The session is valid only while that token is.
    parent: str | None = None


_decode = msgspec.json.Decoder(Token, float_hook=Decimal).decode
_SELECT = sql.select(tokens.c.document)
_ADD = Statement(tokens.insert())
_LOAD = Statement(_SELECT.where(equals_parameter(tokens.c.id)))
_LIST = Statement(_SELECT.order_by(tokens.c.id))
_DELETE = Statement(tokens.delete().where(equals_parameter(tokens.c.id)))
_DELETE_EXPIRED = Statement(tokens.delete().where(tokens.c.expires <= sql.bindparam("now")))


def add_token(transaction: Transaction, token: Token) -> None:
    """Insert `token`."""
    actor = transaction.digest(token.actor["id"])
    transaction.execute(
        _ADD, id=token.id, actor=actor, expires=token.expires_at, document=dumps(token)
    )


def find_token(transaction: Transaction, token_id: str) -> Token | None:
    """Return the token `token_id`, or None if it or its parent is missing or expired."""
    row = transaction.fetch_one(_LOAD, id=token_id)
    token = _decode(row[0]) if row else None
    return token if token and _is_valid(transaction, token) else None


def list_valid_tokens(transaction: Transaction) -> list[Token]:
    """Return the unexpired tokens whose parent, if any, is valid, in order of id."""
    stored_tokens = (_decode(document) for (document,) in transaction.fetch_all(_LIST))
    return [token for token in stored_tokens if _is_valid(transaction, token)]


def delete_token(transaction: Transaction, token_id: str) -> None:
    """Delete the token `token_id`, if it exists."""
    transaction.execute(_DELETE, id=token_id)


def delete_expired_tokens(transaction: Transaction) -> None:
    """Delete the tokens whose `expires_at` has passed."""
    transaction.execute(_DELETE_EXPIRED, now=transaction.now)


def _is_valid(transaction: Transaction, token: Token) -> bool:
    if token.expires_at is not None and transaction.now >= token.expires_at:
        return False
    return token.parent is None or find_token(transaction, token.parent) is not None

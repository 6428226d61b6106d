"""Creating, verifying and revoking tokens. Each change is an entry in the audit log."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Sequence

from handrail.actor import VIA, Actor, validate_id
from handrail.errors import HandrailError, NotFound
from handrail.ledger.audit import chain
from handrail.ledger.db.database import Ledger, Transaction, generate_id
from handrail.ledger.stores import metadata, tokens
from handrail.ledger.stores.tokens import Token, TokenKind

ADMIN = "admin"
AUDITOR = "auditor"
MONITOR = "monitor"
INVITATION_SECONDS = 7 * 86_400
_TOKEN = re.compile(r"handrail_([0-9a-f]{23})_[0-9a-f]{64}")


def create_token(
    ledger: Ledger,
    actor: Actor,
    *,
    acts_for: Sequence[str] | None = None,
    ttl_seconds: float | None = None,
    by: Actor | None = None,
) -> str:
    """Return a new bearer token in `ledger` for `actor`, issued by `by` for `ttl_seconds`.

    With `acts_for` it is a back end's token, whose users may have those roles.
    """
    roles = [validate_id(role, "A role") for role in acts_for or ()]
    with ledger.write() as transaction:
        kind: TokenKind = "personal" if acts_for is None else "backend"
        return _issue_token(transaction, kind, actor, ttl_seconds, by, acts_for=roles)


def create_invitation(ledger: Ledger, actor: Actor, by: Actor | None = None) -> str:
    """Return a single-use invitation in `ledger` for `actor`, issued by `by`."""
    with ledger.write() as transaction:
        return _issue_token(transaction, "invitation", actor, INVITATION_SECONDS, by)


def invite_first_admin(ledger: Ledger, approver_roles: Sequence[str]) -> str | None:
    """Return a new invitation for an admin with `approver_roles`, or None if `ledger` has one.

    It revokes the previous such invitation.
    """
    with ledger.write() as transaction:
        valid_tokens = tokens.list_valid_tokens(transaction)
        admin_tokens = [token for token in valid_tokens if ADMIN in token.actor["roles"]]
        has_signed_in = metadata.load_value(transaction, metadata.HAS_ADMINISTRATOR)
        if has_signed_in or any(token.kind == "personal" for token in admin_tokens):
            return None
        for token in admin_tokens:
            if token.kind == "invitation" and token.actor["id"] == ADMIN:
                _revoke_token(transaction, token, None)
        admin = Actor(ADMIN, dict.fromkeys([ADMIN, *approver_roles]))
        return _issue_token(transaction, "invitation", admin, INVITATION_SECONDS, None)


def load_public_url(ledger: Ledger) -> str | None:
    """Return the public URL of the server that last started on `ledger`."""
    with ledger.read() as transaction:
        return metadata.load_value(transaction, metadata.PUBLIC_URL)


def build_invitation_link(public_url: str, invitation: str) -> str:
    """Return the sign-in link for `invitation` at `public_url`."""
    return f"{public_url}/console/join/{invitation}"


def create_session(ledger: Ledger, secret: str, ttl_seconds: float) -> str | None:
    """Exchange `secret` for a session in `ledger` that expires in `ttl_seconds`, or return None.

    `secret` is a personal token, or an invitation, which is consumed.
    """
    if find_token(ledger, secret) is None:
        return None
    with ledger.write() as transaction:
        token = _verify_secret(transaction, secret)
        if token is None or token.kind not in ("invitation", "personal"):
            return None
        actor = Actor(**token.actor)
        if token.kind == "invitation":
            tokens.delete_token(transaction, token.id)
        if ADMIN in actor.roles:
            metadata.save_value(transaction, metadata.HAS_ADMINISTRATOR, 1)
        parent = token.id if token.kind == "personal" else None
        return _issue_token(transaction, "session", actor, ttl_seconds, actor, parent=parent)


def find_token(ledger: Ledger, secret: str) -> Token | None:
    """Return the valid token in `ledger` whose secret is `secret`, or None."""
    with ledger.read() as transaction:
        return _verify_secret(transaction, secret)


def list_tokens(ledger: Ledger) -> list[Token]:
    """Return the valid tokens in `ledger`."""
    with ledger.read() as transaction:
        return tokens.list_valid_tokens(transaction)


def revoke_tokens(ledger: Ledger, name: str, by: Actor | None = None) -> list[Token]:
    """Revoke, as `by`, and return the tokens in `ledger` whose secret, id or actor id is `name`.

    Raises NotFound if none matches.
    """
    with ledger.write() as transaction:
        match = _TOKEN.fullmatch(name)
        requested_id = f"tok_{match[1]}" if match else name
        valid_tokens = tokens.list_valid_tokens(transaction)
        matches = [token for token in valid_tokens if requested_id in (token.id, token.actor["id"])]
        if not matches:
            raise NotFound("Nothing was revoked: no token or actor has that id.")
        for token in matches:
            _revoke_token(transaction, token, by)
    return matches


def _issue_token(
    transaction: Transaction,
    kind: TokenKind,
    actor: Actor,
    ttl_seconds: float | None,
    by: Actor | None,
    *,
    acts_for: Sequence[str] = (),
    parent: str | None = None,
) -> str:
    if VIA in actor.attributes:
        raise HandrailError("The attribute `via` is set by the server. Choose another name.")
    token_id = generate_id("tok")
    secret = f"handrail_{token_id.removeprefix('tok_')}_{secrets.token_hex(32)}"
    token = Token(
        id=token_id,
        kind=kind,
        secret_hash=_hash_secret(secret),
        actor=actor.to_json(),
        acts_for=list(acts_for),
        created_at=transaction.now,
        expires_at=None if ttl_seconds is None else transaction.now + ttl_seconds,
        parent=parent,
    )
    tokens.add_token(transaction, token)
    _audit_event(transaction, "signed_in" if kind == "session" else "token_created", token, by)
    return secret


def _revoke_token(transaction: Transaction, token: Token, by: Actor | None) -> None:
    tokens.delete_token(transaction, token.id)
    _audit_event(transaction, "token_revoked", token, by)


def _audit_event(transaction: Transaction, event: str, token: Token, by: Actor | None) -> None:
    acts_for = f", acts for {','.join(token.acts_for)}" if token.acts_for else ""
    actor_id, detail = token.actor["id"], f"{token.id}, {token.kind}{acts_for}"
    payload = {"actor": actor_id, "roles": token.actor["roles"], "detail": detail}
    chain.append_entry(transaction, event, payload, actor_id=actor_id, by=by)


def _verify_secret(transaction: Transaction, secret: str) -> Token | None:
    match = _TOKEN.fullmatch(secret)
    token = tokens.find_token(transaction, f"tok_{match[1]}") if match else None
    return token if token and hmac.compare_digest(token.secret_hash, _hash_secret(secret)) else None


def _hash_secret(secret: str) -> str:
    # The secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()

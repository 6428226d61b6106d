"""The authenticated sender of a request, and its permissions."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from handrail.actor import VIA, Actor, get_via
from handrail.errors import AuthorizationError
from handrail.ledger.stores.calls import CallRecord, Status
from handrail.ledger.stores.tokens import Token
from handrail.server.auth.tokens import ADMIN


class Principal:
    """The holder of `token`. `backend` is its name if it is a back end, and otherwise None."""

    def __init__(self, token: Token) -> None:
        self.token = token
        self.id: str = token.actor["id"]
        self.backend = self.id if token.kind == "backend" else None

    @cached_property
    def actor(self) -> Actor:
        """The token's own actor."""
        actor = self.token.actor
        return self._build_actor(actor["id"], actor["roles"], actor["attributes"])

    def delegate_to_user(
        self, user_id: str, roles: Sequence[str], attributes: Mapping[str, Any]
    ) -> Actor:
        """Return the actor for a back end's user `user_id`, with `roles` and `attributes`.

        Raises AuthorizationError if this is not a back end, or may not act for one of `roles`.
        """
        if not self.backend:
            raise AuthorizationError("Only a back end's token can act for a user. Omit `actor`.")
        for role in roles:
            if role not in self.token.acts_for:
                raise AuthorizationError(f"This token can't act for the role {role[:100]}.")
        return self._build_actor(user_id, roles, attributes)

    def require_person(self) -> Actor:
        """Return the actor. Raises AuthorizationError if this is a back end."""
        if self.backend:
            raise AuthorizationError("A back end's token can't do this. Use a person's token.")
        return self.actor

    def has_role_or_admin(self, *roles: str) -> bool:
        """Return whether this is a person with one of `roles`, or an admin, who can grant any."""
        return not self.backend and self.actor.has_any_role((*roles, ADMIN))

    def require_role_or_admin(self, *roles: str) -> Actor:
        """Return the actor. Raises AuthorizationError unless `has_role_or_admin(*roles)`."""
        self.require_person()
        return self.require_role(*dict.fromkeys((*roles, ADMIN)))

    def require_role(self, *roles: str) -> Actor:
        """Return the actor. Raises AuthorizationError unless it has one of `roles`."""
        if not self.actor.has_any_role(roles):
            raise AuthorizationError(f"This requires the role {' or '.join(roles)}.")
        return self.actor

    def is_owner(self, actor: Mapping[str, Any], end_user: str | None = None) -> bool:
        """Return whether this principal made the requests of `actor`, optionally as `end_user`."""
        if end_user is not None and actor["id"] != end_user:
            return False
        return bool(get_via(actor) == self.backend and (self.backend or actor["id"] == self.id))

    def may_decide(self, requester: Mapping[str, Any] | None, approvers: Sequence[str]) -> bool:
        """Return whether this is a person with a role in `approvers`, other than `requester`."""
        is_own = requester is not None and requester["id"] == self.id
        return not (self.backend or is_own) and self.actor.has_any_role(approvers)

    def may_review_call(self, record: CallRecord) -> bool:
        """Return whether the call `record` needs, or needed, a decision from this principal."""
        is_or_was_unknown = record.status is Status.UNKNOWN or record.execution.was_resolved
        needed_review = record.was_held or is_or_was_unknown
        return needed_review and self.may_decide(record.actor, record.hold.approvers)

    def _build_actor(
        self, actor_id: str, roles: Sequence[str], attributes: Mapping[str, Any]
    ) -> Actor:
        if self.backend:
            attributes = {**attributes, VIA: self.backend}
        return Actor(actor_id, roles, attributes)

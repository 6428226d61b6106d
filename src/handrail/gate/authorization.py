"""Who may decide on a call, and in which status."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from handrail.actor import Actor
from handrail.errors import AuthorizationError, HandrailError, StateConflictError
from handrail.gate import transitions
from handrail.ledger.db.database import Ledger, Transaction
from handrail.ledger.stores.calls import CallRecord, Status


@contextmanager
def open_review(
    ledger: Ledger, call_id: str, by: Actor
) -> Iterator[tuple[Transaction, CallRecord]]:
    """Yield a write transaction on `ledger` and the call `call_id`, for the person `by`.

    If the block raises `AuthorizationError`, the refusal is audited. That and `StateConflictError`
    are raised after the commit, so the block must finish its checks before it writes.
    """
    check_actor(by)
    with ledger.write() as transaction:
        record = transitions.load_current_call(transaction, call_id)
        try:
            yield transaction, record
            return
        except (AuthorizationError, StateConflictError) as error:
            refusal = error
            if isinstance(error, AuthorizationError):
                transitions.log_event(transaction, record, "refused", by, reason=str(error))
    raise refusal


def check_actor(by: object) -> Actor:
    """Return `by`, or raise `HandrailError` if it is not an `Actor`."""
    if not isinstance(by, Actor):
        raise HandrailError("A decision needs `by`, the Actor who makes it.")
    return by


def check_decider(by: Actor, requester: dict[str, Any] | None, approvers: list[str]) -> None:
    """Raise `AuthorizationError` if `by` is the `requester`, or has no role in `approvers`."""
    check_actor(by)
    if requester and by.id == requester["id"]:
        raise AuthorizationError(
            "A requester can't decide on their own request. Someone else must."
        )
    if not by.has_any_role(approvers):
        roles = " or ".join(approvers) or "approver"
        raise AuthorizationError(f"This decision needs the role {roles}.")


def check_status(record: CallRecord, *expected: Status) -> None:
    """Raise `StateConflictError` unless `record` has one of the `expected` statuses."""
    if record.status not in expected:
        raise StateConflictError(f"The call {record.id} is {record.status}, not {expected[0]}.")

"""Administration that needs only the ledger, so it works while a policy is invalid or missing."""

from typing import Literal, Self

from handrail.actor import Actor
from handrail.async_bridge import make_async
from handrail.errors import HandrailError, StaleRevisionError
from handrail.exact_json import replace_surrogates
from handrail.gate import cases, transitions
from handrail.gate.authorization import check_actor, check_decider, check_status, open_review
from handrail.gate.inbox import Item, ItemKind, iterate_calls, list_items
from handrail.ledger import locks
from handrail.ledger.audit import chain
from handrail.ledger.audit.log import Audit
from handrail.ledger.db.database import Ledger, Transaction, to_datetime
from handrail.ledger.stores import calls
from handrail.ledger.stores.calls import Call, CallRecord, ReasonCode, Status
from handrail.policy.names import ACTION_NAME

MAX_NOTE_LENGTH = 10_000


class GateAdmin:
    """Reads and decides the calls in `ledger`, without executing any."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.audit = Audit(ledger, self.apply_timeouts)

    def get(self, call_id: str) -> Call:
        """Return the current state of the call `call_id`. Raises `NotFound`."""
        return Call.from_record(self.load_record(call_id))

    def load_record(self, call_id: str) -> CallRecord:
        """Return the record of `call_id`, which its requester must not see. Raises `NotFound`."""
        with self.ledger.read() as transaction:
            record = transitions.load_call(transaction, call_id)
        if not transitions.is_overdue(record, self.ledger.clock()):
            return record
        with self.ledger.write() as transaction:
            return transitions.load_current_call(transaction, call_id)

    def inbox(
        self,
        actor: Actor | None = None,
        *,
        kind: ItemKind | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[Item]:
        """Return up to `limit` items of `kind` that wait for `actor`, oldest first.

        None disables a filter. `after` is the id of the last item of the previous page.
        """
        self.apply_timeouts()
        return list_items(self.ledger, actor, kind, after, limit)

    def apply_timeouts(self) -> None:
        """Expire held calls, and end or release those whose worker is lost."""
        while call_ids := self._list_overdue_ids():
            with self.ledger.write() as transaction:
                records = [transitions.load_current_call(transaction, i) for i in call_ids]
            if all(record.status is Status.PENDING for record in records):
                # The clock has moved backwards, so another iteration would change nothing.
                return

    def reject(self, call_id: str, by: Actor, reason: str = "") -> Call:
        """Reject the held call `call_id` as `by`, an approver or the requester, and return it.

        The requester sees `reason`. Raises `AuthorizationError` or `StateConflictError`.
        """
        suffix = f": {validate_note(reason)}" if reason else "."
        with open_review(self.ledger, call_id, by) as (transaction, record):
            is_requester = by.id == record.actor["id"]
            if not is_requester:
                check_decider(by, record.actor, record.hold.approvers)
            check_status(record, Status.PENDING, Status.APPROVED)
            prefix = "The requester declined it" if is_requester else "An approver rejected it"
            text = prefix + suffix
            record = transitions.finalize_call(
                transaction, record, "rejected", Status.REJECTED, ReasonCode.REJECTED, text, by
            )
        return Call.from_record(record)

    def resolve(
        self,
        call_id: str,
        by: Actor,
        outcome: Literal["done", "failed"],
        note: str = "",
        *,
        revision: int = 0,
    ) -> Call:
        """Set the `outcome` of the unknown call `call_id` as checked by `by`, and return the call.

        Only auditors see `note`. A retry may have succeeded since the check, so `failed` then needs
        the current `revision`. Raises `AuthorizationError` or `StateConflictError`.
        """
        if outcome not in ("done", "failed"):
            raise HandrailError('The outcome must be "done" or "failed".')
        detail = validate_note(note) or None
        with open_review(self.ledger, call_id, by) as (transaction, record):
            check_decider(by, record.actor, record.hold.approvers)
            check_status(record, Status.UNKNOWN)
            retried_at, current_revision = record.execution.retried_at, record.hold.revision
            if outcome == "failed" and retried_at and revision != current_revision:
                raise StaleRevisionError(
                    f"The call {call_id} was sent again at {to_datetime(retried_at):%H:%M:%S} UTC. "
                    f"Check the service again, and then pass revision {current_revision}."
                )
            record = record.with_evaluation(detail=detail).with_execution(was_resolved=True)
            text = f"A person checked: it {'did' if outcome == 'done' else 'did not'} happen."
            record = transitions.finalize_call(
                transaction, record, "resolved", Status(outcome), ReasonCode.RESOLVED, text, by
            )
        return Call.from_record(record)

    def close_case(self, case_id: str, by: Actor, note: str = "") -> None:
        """Close `case_id` as `by`. Its conversation, if any, returns to the agent with `note`.

        Raises `NotFound`, `AuthorizationError` or `StateConflictError`.
        """
        with self.ledger.write() as transaction:
            case = cases.load_decidable_case(transaction, case_id, by)
            cases.close_case(transaction, case, validate_note(note) or None, by)

    def freeze(self, action: str | None = None, by: Actor | None = None, reason: str = "") -> None:
        """Freeze `action`, or all, in every process. `by` and `reason` go into the audit log.

        Held calls stay held. Raises `HandrailError` if `action` is not a valid name.
        """
        if action is not None and not ACTION_NAME.fullmatch(action):
            raise HandrailError(f"{action!r} is not the name of an action.")
        with self.ledger.write() as transaction:
            locks.add_freeze(transaction, action or locks.ALL_ACTIONS)
            _log_freeze_event(transaction, "frozen", action, by, reason)

    def unfreeze(
        self, action: str | None = None, by: Actor | None = None, reason: str = ""
    ) -> None:
        """Remove the freeze on `action`, or the global one, which keeps those on single actions.

        `by` and `reason` go into the audit log. Raises `HandrailError` if only other freezes exist.
        """
        with self.ledger.write() as transaction:
            freezes = locks.list_freezes(transaction)
            target = locks.ALL_ACTIONS if action is None else action
            if target in freezes:
                locks.remove_freeze(transaction, target)
                _log_freeze_event(transaction, "unfrozen", action, by, reason)
            elif freezes:
                listed = ", ".join(freezes).replace(locks.ALL_ACTIONS, "all actions")
                raise HandrailError(f"There is no such freeze. The active freezes are: {listed}.")

    def frozen(self) -> list[str]:
        """Return the names of the frozen actions. `*` means all actions."""
        with self.ledger.read() as transaction:
            return locks.list_freezes(transaction)

    def close(self) -> None:
        """Close the ledger's connections."""
        self.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    aget = make_async(get)
    ainbox = make_async(inbox)
    areject = make_async(reject)
    aresolve = make_async(resolve)

    def _list_overdue_ids(self) -> list[str]:
        in_flight = iterate_calls(self.ledger, (Status.APPROVED, Status.RUNNING))
        lost_ids = [r.id for r in in_flight if transitions.is_overdue(r, self.ledger.clock())]
        with self.ledger.read() as transaction:
            return lost_ids + calls.list_expired_ids(transaction)


def validate_note(text: str) -> str:
    """Return the note `text` without lone surrogates. Raises `HandrailError` if it is too long."""
    if len(text) > MAX_NOTE_LENGTH:
        raise HandrailError(f"A reason or a note can have at most {MAX_NOTE_LENGTH:,} characters.")
    return replace_surrogates(text)


def _log_freeze_event(
    transaction: Transaction, event: str, action: str | None, by: Actor | None, reason: str
) -> None:
    if by is not None:
        check_actor(by)
    payload = {"reason": validate_note(reason) or None}
    chain.append_entry(transaction, event, payload, action=action or locks.ALL_ACTIONS, by=by)

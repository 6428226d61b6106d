"""Cases: escalated conversations and cost alerts, which wait for a person and are not calls."""

from typing import TYPE_CHECKING, Literal

from handrail.actor import Actor
from handrail.errors import NotFound, StateConflictError
from handrail.executors.protocol import Job, Outcome
from handrail.gate.authorization import check_decider
from handrail.ledger.audit import chain
from handrail.ledger.db.database import Ledger, Transaction, generate_id
from handrail.ledger.stores import cases
from handrail.ledger.stores.cases import Case

if TYPE_CHECKING:
    from handrail.policy.policy import Policy


def open_case(
    transaction: Transaction,
    policy: "Policy",
    kind: Literal["escalation", "alert"],
    reason: str,
    actor: Actor | None = None,
    conversation: str | None = None,
) -> Case:
    """Open a case of `kind` for the approvers of `policy`, with `reason`, and return it.

    If `actor` already has an open case in `conversation`, that one is returned.
    """
    if actor and (existing := cases.find_open_case(transaction, actor.to_json(), conversation)):
        return existing
    case = Case(
        id=generate_id("case"),
        kind=kind,
        reason=reason,
        created_at=transaction.now,
        approvers=policy.list_approver_roles(),
        actor=actor.to_json() if actor else None,
        conversation=conversation,
    )
    cases.save_case(transaction, case)
    log_case(transaction, case, kind, reason)
    return case


def load_decidable_case(transaction: Transaction, case_id: str, by: Actor) -> Case:
    """Return the open case `case_id`, after checking that `by` may decide it.

    Raises `NotFound`, `AuthorizationError`, or `StateConflictError` if it is closed.
    """
    case = cases.find_case(transaction, case_id)
    if case is None:
        raise NotFound(f"There is no open case {case_id!r}. See `handrail inbox`.")
    check_decider(by, case.actor, case.approvers)
    if not case.is_open:
        raise StateConflictError(f"There is no open case {case_id!r}: it has been closed.")
    return case


def close_case(
    transaction: Transaction, case: Case, note: str | None, by: Actor | None = None
) -> None:
    """Close `case` as `by`, with a `note` for its agent."""
    case.is_open, case.note = False, note
    cases.save_case(transaction, case)
    log_case(transaction, case, "closed", note, by)


def log_case(
    transaction: Transaction, case: Case, event: str, reason: str | None, by: Actor | None = None
) -> None:
    """Append the audit entry for an `event` of `case`, with its `reason`, that `by` caused."""
    # The recorder imports the policy's libraries, which most admin commands don't need.
    from handrail.gate.origins.recorder import mask_case_text

    actor_id = case.actor["id"] if case.actor else None
    reason = mask_case_text(transaction, case, reason)
    payload = {"actor": actor_id, "reason": reason, "detail": case.id}
    chain.append_entry(
        transaction, event, payload, actor_id=actor_id, by=by, conversation=case.conversation
    )


class EscalationExecutor:
    """The executor of the built-in `escalate_to_human`, for `policy` and `ledger`."""

    def __init__(self, policy: "Policy", ledger: Ledger) -> None:
        self._policy, self._ledger = policy, ledger

    def run(self, job: Job) -> Outcome:
        """Open a case for the conversation of `job`, and return its id."""
        reason = f"The model asked for a person, saying: {job.args['reason']}"
        actor, conversation = job.context.actor, job.context.conversation
        with self._ledger.write() as transaction:
            case = open_case(transaction, self._policy, "escalation", reason, actor, conversation)
        return Outcome("done", {"case": case.id})

"""The only module that changes a call's status or saves a call.

Each change is checked against `TRANSITIONS`, and shares its transaction with its audit entry.
"""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from handrail.actor import Actor
from handrail.errors import NotFound
from handrail.exact_json import dumps
from handrail.gate import types
from handrail.gate.types import CallResult, Decision, DecisionRequest
from handrail.ledger import locks
from handrail.ledger.audit import chain
from handrail.ledger.audit.erasure import ERASED
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import calls, usage
from handrail.ledger.stores.calls import CallRecord, ReasonCode, Status
from handrail.masking import MASKED, Mask

if TYPE_CHECKING:
    from handrail.gate.origins.recorder import OriginRecorder

DENIED, PENDING, APPROVED, REJECTED, EXPIRED, RUNNING, DONE, FAILED, UNKNOWN = Status
# The status of a call that is not yet stored.
NEW = None

# For each audit event: the statuses that it may follow, and those that it may then lead to.
TRANSITIONS: dict[str, dict[Status | None, set[Status]]] = {
    "denied": {NEW: {DENIED}, APPROVED: {DENIED}},
    "held": {NEW: {PENDING}, APPROVED: {PENDING}},
    "started": {NEW: {RUNNING}, APPROVED: {RUNNING}},
    "approved": {PENDING: {PENDING, APPROVED}},
    "confirmed": {PENDING: {PENDING, APPROVED}},
    "rejected": {PENDING: {REJECTED}, APPROVED: {REJECTED}},
    "expired": {PENDING: {EXPIRED}, APPROVED: {EXPIRED}},
    "deferred": {APPROVED: {APPROVED}, RUNNING: {APPROVED}},
    "lost": {APPROVED: {APPROVED}, RUNNING: {UNKNOWN, FAILED}},
    "retried": {UNKNOWN: {RUNNING}},
    "resolved": {UNKNOWN: {DONE, FAILED}},
    # The last two are for a worker that returns after its lease has expired.
    "finished": {RUNNING: {DONE, FAILED, UNKNOWN, DENIED}, UNKNOWN: {DONE, FAILED}, FAILED: {DONE}},
    # Only on a replay's scratch ledger, where a call ends as it did in the real one.
    "replayed": {status: set(Status) - calls.IN_PROGRESS for status in calls.OPEN},
}
# The events with which the work on a call can end.
FINAL_EVENTS = frozenset({"finished", "denied", "rejected", "expired", "resolved", "lost"})
_DECISION_EVENTS = frozenset({"denied", "held", "started"})

# A reservation only keeps the queue fair. If it expires, `changed_seq` still shows a stale fact.
RESERVATION_SECONDS = 10.0
# The maximum length of a read's result, as JSON, in its audit entry.
MAX_AUDITED_READ_LENGTH = 20_000
MAY_HAVE_HAPPENED = "so this may or may not have happened. Don't repeat it: it will be checked."


def load_call(transaction: Transaction, call_id: str) -> CallRecord:
    """The call `call_id` as it is stored. Raises `NotFound`."""
    record = calls.find_call(transaction, call_id) if isinstance(call_id, str) else None
    if record is None:
        raise NotFound(f"There is no call {call_id!r}. `handrail inbox` lists the open ones.")
    return record


def load_current_call(transaction: Transaction, call_id: str) -> CallRecord:
    """The call `call_id` after its timeouts, in a write `transaction`. Raises `NotFound`."""
    return apply_timeouts(transaction, load_call(transaction, call_id))


def find_current_call(transaction: Transaction, call_id: str) -> CallRecord | None:
    """Like `load_current_call`, but None if there is no call `call_id`."""
    record = calls.find_call(transaction, call_id)
    return record and apply_timeouts(transaction, record)


def is_overdue(record: CallRecord, now: float) -> bool:
    """Whether `record` has expired or lost its worker at the time `now`."""
    worker, due = record.execution.worker, record.execution.due
    return due is not None and (locks.is_lease_lost(worker, due, now) if worker else now >= due)


def apply_timeouts(transaction: Transaction, record: CallRecord) -> CallRecord:
    """Update `record` if `expires_at` has passed or its worker's lease is lost, and return it."""
    if not is_overdue(record, transaction.now):
        return record
    if record.status is RUNNING:
        is_write, stopped = record.effect == "write", "The process that ran it has stopped"
        reason = f"{stopped}, {MAY_HAVE_HAPPENED}" if is_write else f"{stopped}. Try again."
        status = UNKNOWN if is_write else FAILED
        return finalize_call(transaction, record, "lost", status, ReasonCode.WORKER_LOST, reason)
    if transaction.now >= record.hold.expires_at:
        reason = "It expired while it was held, and was not executed."
        return finalize_call(transaction, record, "expired", EXPIRED, ReasonCode.EXPIRED, reason)
    # It was approved, and nothing was sent, so any process may resume it.
    record = _set_worker(record, None, transaction.now)
    return _save_transition(transaction, record, "lost", APPROVED, record.code, record.reason)


def apply_decision(
    transaction: Transaction,
    recorder: "OriginRecorder",
    request: DecisionRequest,
    decision: Decision,
) -> CallRecord:
    """Apply the writes of the `decision` on `request`, and return the call that answers it."""
    record = decision.record
    if isinstance(decision, types.NeedsFacts):
        until = transaction.now + RESERVATION_SECONDS
        for lock in decision.stale_locks:
            locks.acquire_fact_lock(transaction, lock, record.id, until)
    if isinstance(decision, (types.NeedsFacts, types.Wait)):
        if request.is_new and record.masking.own_values:
            # The conversation's other calls must mask these while this one waits.
            recorder.share_sensitive_values(transaction, record, record.masking.own_values)
        return record
    # If another worker has sent this call, the reservations have become its locks.
    if record.id != request.record.id or record.status not in (RUNNING, UNKNOWN):
        for key in request.reserved_locks:
            locks.release_fact_lock(transaction, key, request.record.id)
    if isinstance(decision, types.Unchanged):
        return record
    if record.conversation:
        record = _share_sensitive_values(transaction, recorder, record)
        if request.is_new and isinstance(decision, types.Deny | types.Hold | types.Join):
            recorder.record_participant(transaction, record)
    usage.add_charges(transaction, decision.rate_charges, record.id)
    record = _apply_final_decision(transaction, request, decision, record)
    if isinstance(decision, types.Run) and (record.conversation or record.joined):
        recorder.record_start(transaction, record)
    if request.key:
        key, content = compute_key_digests(transaction, request)
        calls.save_key(transaction, key, record.id, content)
    return record


def _apply_final_decision(
    transaction: Transaction, request: DecisionRequest, decision: Decision, record: CallRecord
) -> CallRecord:
    is_new = request.is_new
    if isinstance(decision, types.Accept) and (old := decision.superseded):
        reason = f"It was not executed: the identical call {record.id} has replaced it."
        finalize_call(transaction, old, "expired", EXPIRED, ReasonCode.SUPERSEDED, reason)
    if isinstance(decision, types.Accept) and decision.editor:
        log_event(transaction, record, "edited", decision.editor)
    match decision:
        case types.Run(fact_locks=fact_locks):
            return _start_call(transaction, record, request, fact_locks)
        case types.Deny(denial=denial):
            record = record.with_evaluation(rule=denial.rule, detail=denial.detail)
            code, reason = denial.code, denial.reason
            return finalize_call(transaction, record, "denied", DENIED, code, reason, is_new=is_new)
        case types.Hold(held_repeats=held_repeats):
            for other in held_repeats:
                _link_repeat(transaction, other.id, record.id)
            return _hold_call(transaction, record, "held", is_new=is_new)
        case types.Join(existing=existing):
            return _join_call(transaction, record, existing.id)
        case types.Defer(denial=denial):
            record = record.with_evaluation(detail=denial.detail)
            return defer_call(transaction, record, denial.reason, denial.retry_after_seconds)
        case types.RevokeConsent(denial=denial):
            by = request.reviewer
            log_event(transaction, record, "refused", by, reason=denial.reason, rule=denial.rule)
            if by and by.id == record.actor["id"]:
                return _hold_call(transaction, record.with_hold(is_confirmed=False), "held")
            return _hold_call(transaction, record.with_hold(approver=None, edit=None), "held")
        case types.ReleaseWorker():
            return apply_timeouts(transaction, assign_worker(transaction, record, None))
    raise AssertionError(f"There is no transition for {type(decision).__name__}.")


def compute_key_digests(transaction: Transaction, request: DecisionRequest) -> tuple[str, str]:
    """The digests of the idempotency key of `request`, and of the call that it identifies."""
    proposal = request.proposal
    key = transaction.digest(proposal.actor.id, request.record.conversation, request.key)
    return key, transaction.digest(proposal.name, proposal.raw_args)


def record_consent(
    transaction: Transaction, record: CallRecord, event: str, by: Actor, worker: str | None
) -> CallRecord:
    """Save the consent `event` that `by` has added to `record`.

    With its last consent, or with an edit, the call is `approved` for `worker` to revalidate.
    """
    if record.missing_consents and record.hold.edit is None:
        return _hold_call(transaction, record, event, by)
    record = _set_worker(record, worker, transaction.now)
    code, reason = ReasonCode.AWAITING_EXECUTION, "It is approved, and has not yet been executed."
    return _save_transition(transaction, record, event, APPROVED, code, reason, by)


def assign_worker(transaction: Transaction, record: CallRecord, worker: str | None) -> CallRecord:
    """Give the approved call `record` to `worker`, or with None, to whoever resumes it."""
    return update_call(transaction, _set_worker(record, worker, transaction.now))


def update_call(transaction: Transaction, record: CallRecord) -> CallRecord:
    """Save `record`, whose status is the stored one, and return it."""
    calls.save_call(transaction, record)
    return record


def defer_call(
    transaction: Transaction, record: CallRecord, cause: str, retry_after_seconds: float | None
) -> CallRecord:
    """Keep the consents of `record` through the outage `cause`, for `retry_after_seconds` at least.

    Nothing that it sent has had an effect, so its caps are refunded and its fact locks released.
    """
    for key in record.execution.fact_locks:
        locks.release_fact_lock(transaction, key, record.id)
    usage.refund_charges(transaction, record.execution.cap_charges, record.id)
    record = record.with_execution(fact_locks=[], cap_charges=[], sent_at=0)
    record = record.with_hold(resume_at=transaction.now + (retry_after_seconds or 0))
    record = _set_worker(record, None, transaction.now)
    reason = f"It is approved, and waits for a service. {cause} Don't repeat it: it is still open."
    if (record.status, record.reason) == (APPROVED, reason):
        return update_call(transaction, record)
    code = ReasonCode.SERVICE_UNAVAILABLE
    return _save_transition(transaction, record, "deferred", APPROVED, code, reason)


def start_retry(
    transaction: Transaction, record: CallRecord, worker: str, by: Actor | None
) -> CallRecord:
    """Mark the unknown write `record` as running again, for `worker`, at the request of `by`."""
    # A new revision invalidates a resolution that is based on the service's earlier state.
    record = record.with_hold(revision=record.hold.revision + 1)
    retry_count = record.execution.retry_count + 1
    record = record.with_execution(retried_at=transaction.now, retry_count=retry_count)
    record = _set_worker(record, worker, transaction.now)
    return _save_transition(transaction, record, "retried", RUNNING, record.code, record.reason, by)


def record_result(transaction: Transaction, record: CallRecord, result: CallResult) -> CallRecord:
    """End `record` with the `result` of its execution."""
    if record.status is FAILED:
        # A late success corrects a failure, whose charges were refunded.
        usage.add_charges(transaction, record.execution.cap_charges, record.id)
    if result.withheld_by:
        record = record.with_evaluation(rule=result.withheld_by)
    if record.actor["id"] != ERASED:
        record = replace(record, result=result.result)
        record = record.with_context(quotes_service=True) if result.quotes_service else record
    return finalize_call(transaction, record, "finished", result.status, result.code, result.reason)


def finalize_call(
    transaction: Transaction,
    record: CallRecord,
    event: str,
    status: Status,
    code: ReasonCode | None,
    reason: str | None,
    by: Actor | None = None,
    is_new: bool = False,
) -> CallRecord:
    """End the work on `record` with `status`. An `unknown` call keeps its caps and fact locks."""
    execution, was_failed = record.execution, record.status is FAILED
    cap_charges = execution.cap_charges
    was_unknown = any(charge.expires >= calls.FOREVER for charge in cap_charges)
    if status is UNKNOWN or (was_unknown and status is DONE):
        # A retry may execute it at any time, so its window starts only once it is settled.
        start = calls.FOREVER if status is UNKNOWN else transaction.now
        cap_charges = usage.reschedule_charges(transaction, cap_charges, record.id, start)
    if cap_charges and (status is UNKNOWN or was_failed):
        usage.invalidate_cap_groups(
            transaction, record.action, record.actor["id"], execution.sent_at
        )
    if status in (DENIED, FAILED):
        usage.refund_charges(transaction, cap_charges, record.id)
    if status is DENIED:
        usage.refund_charges(transaction, execution.shared_charges, record.id)
    record = replace(
        record,
        settled_at=record.settled_at if status is UNKNOWN else transaction.now,
        hold=replace(record.hold, edit=None),
        execution=replace(execution, worker=None, due=None, cap_charges=cap_charges),
    )
    return _save_transition(transaction, record, event, status, code, reason, by, is_new)


def _start_call(
    transaction: Transaction,
    record: CallRecord,
    request: DecisionRequest,
    fact_locks: list[locks.FactLock],
) -> CallRecord:
    for lock in fact_locks:
        locks.acquire_fact_lock(transaction, lock, record.id)
    usage.add_charges(transaction, record.execution.cap_charges, record.id)
    if not (is_new := request.is_new):
        record = record.with_hold(resume_at=None).with_evaluation(detail=None)
    record = _set_worker(record, request.worker, transaction.now, sent_at=transaction.now)
    return _save_transition(transaction, record, "started", RUNNING, None, None, is_new=is_new)


def _hold_call(
    transaction: Transaction,
    record: CallRecord,
    event: str,
    by: Actor | None = None,
    is_new: bool = False,
) -> CallRecord:
    hold, missing = record.hold, record.missing_consents
    consents = {
        "confirmation": "the requester's own confirmation",
        "approval": f"approval by someone with the role {' or '.join(hold.approvers)}",
    }
    reason = f"It waits for {' and for '.join(consents[name] for name in missing)}."
    if hold.enlargement and not hold.approver:
        reason += " An approver's edit went beyond the request, so it needs another approver."
    if hold.revision:
        reason += f" It has changed while held, so a decision must name revision {hold.revision}."
    if names := dict.fromkeys(f"`{origin['parameter']}`" for origin in record.evaluation.origins):
        reason += f" The user did not give what is in {', '.join(names)}, so it needs checking."
    if record.repeat.is_repeat:
        reason += " It repeats a recent call, which may already have done what is needed."
    code = ReasonCode.CONFIRMATION_REQUIRED
    if "approval" in missing:
        general = (ReasonCode.APPROVAL_REQUIRED, ReasonCode.CONFIRMATION_REQUIRED)
        code = next((c for c in hold.codes if c not in general), ReasonCode.APPROVAL_REQUIRED)
    record = _set_worker(record.with_hold(resume_at=None), None, transaction.now)
    return _save_transition(transaction, record, event, PENDING, code, reason, by, is_new)


def _join_call(transaction: Transaction, new: CallRecord, existing_id: str) -> CallRecord:
    existing = load_call(transaction, existing_id)
    if new.conversation and new.conversation not in (existing.conversation, *existing.joined):
        joined = [*existing.joined, new.conversation]
        existing = update_call(transaction, replace(existing, joined=joined))
    # The entry holds this conversation's own content, so that each can be erased alone.
    log_event(transaction, replace(new, id=existing.id, status=existing.status), "joined")
    return existing


def _link_repeat(transaction: Transaction, held_id: str, repeat_id: str) -> None:
    held = load_call(transaction, held_id)
    held = held.with_repeat(pending_repeat_ids=[*held.repeat.pending_repeat_ids, repeat_id])
    update_call(transaction, held.with_hold_reason(ReasonCode.REPEAT, f"{repeat_id} repeats it"))


def _share_sensitive_values(
    transaction: Transaction, recorder: "OriginRecorder", record: CallRecord
) -> CallRecord:
    if earlier := recorder.share_sensitive_values(transaction, record, record.masking.own_values):
        values = sorted({*record.masking.conversation_values, *earlier})
        return record.with_masking(conversation_values=values)
    return record


def _set_worker(record: CallRecord, worker: str | None, now: float, **changes: Any) -> CallRecord:
    due = now + locks.LEASE_SECONDS if worker else record.hold.expires_at
    return record.with_execution(worker=worker, due=due, **changes)


def _save_transition(
    transaction: Transaction,
    record: CallRecord,
    event: str,
    status: Status,
    code: ReasonCode | None,
    reason: str | None,
    by: Actor | None = None,
    is_new: bool = False,
) -> CallRecord:
    old_status = NEW if is_new else record.status
    if status not in TRANSITIONS[event].get(old_status, ()):
        raise AssertionError(f"`{event}` can't take {record.id} from {old_status} to {status}.")
    record = replace(record, status=status, code=code, reason=reason)
    seq, content = log_event(transaction, record, event, by)
    if status not in calls.OPEN:
        for key in record.execution.fact_locks:
            locks.release_fact_lock(transaction, key, record.id, changed_seq=seq)
    masking = record.masking
    if event in _DECISION_EVENTS and (masking.own_values or masking.conversation_values):
        # With sensitive values of its own, a call is replayed from the facts in its record.
        facts = None if masking.own_values else record.evaluation.facts
        inputs = {"args": record.masked_args, "facts": facts}
        if changed := {key: item for key, item in inputs.items() if item and item != content[key]}:
            record = record.with_masking(unmasked_inputs={**masking.unmasked_inputs, seq: changed})
    return update_call(transaction, record)


def log_event(
    transaction: Transaction,
    record: CallRecord,
    event: str,
    by: Actor | None = None,
    **overrides: Any,
) -> tuple[int, dict[str, Any]]:
    """Append the audit entry for an `event` of `record` that `by` caused, with field `overrides`.

    Returns the entry's `seq` and its masked content.
    """
    evaluation, masking = record.evaluation, record.masking
    content = {
        "args": record.masked_args,
        "stated_reason": record.stated_reason,
        "facts": evaluation.facts or None,
        "request": evaluation.request,
        "reason": record.reason,
        "detail": evaluation.detail,
        "result": record.result,
        # The values are among the arguments, where a sensitive one is masked.
        "origins": [origin["parameter"] for origin in evaluation.origins] or None,
        **overrides,
    }
    # A request's fields may be computed from a sensitive value, so that masking can miss it.
    if masking.own_values and evaluation.request:
        content["request"] = {key: evaluation.request[key] for key in ("service", "method")}
    if masking.own_values or masking.conversation_values:
        mask = build_mask(record)
        content = {name: mask(value) for name, value in content.items()}
    if record.effect == "read" and record.result is not None:
        content["result"] = _truncate_result(content["result"])
    payload = {
        "action": None if record.is_declared else record.action,
        "actor": record.actor["id"],
        "roles": record.actor.get("roles"),
        "attributes": record.actor.get("attributes") or None,
        "rule": evaluation.rule,
        "policy": evaluation.policy_hash,
        "approver": record.hold.approver and record.hold.approver["id"],
        **content,
    }
    seq = chain.append_entry(
        transaction,
        event,
        payload,
        call=record.id,
        action=record.action if record.is_declared else transaction.digest(record.action),
        status=record.status.value,
        actor_id=record.actor["id"],
        by=by,
        conversation=record.conversation,
    )
    return seq, content


def build_mask(record: CallRecord) -> Mask:
    """The mask for the sensitive values of `record` and of its conversation."""
    return Mask([*record.masking.own_values, *record.masking.conversation_values], MASKED, 200)


def _truncate_result(result: Any) -> Any:
    text = dumps(result)
    if len(text) <= MAX_AUDITED_READ_LENGTH:
        return result
    return {"truncated": True, "length": len(text), "start": text[:MAX_AUDITED_READ_LENGTH]}

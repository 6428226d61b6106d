"""Running a held call: authorize the consent, revalidate the call, execute it."""

from collections.abc import Mapping
from typing import Any

from handrail.actor import Actor
from handrail.errors import (
    AuthorizationError,
    HandrailError,
    InvalidEditError,
    StaleRevisionError,
    StateConflictError,
)
from handrail.exact_json import dumps
from handrail.gate import transitions
from handrail.gate.authorization import check_decider, check_status, open_review
from handrail.gate.pipeline import DecisionDriver, Pipeline
from handrail.gate.types import Hold, Proposal, RevokeConsent
from handrail.ledger.stores.calls import CallRecord, Edit, Status


def approve_call(
    pipeline: Pipeline,
    held: CallRecord,
    by: Actor,
    changes: Mapping[str, Any] | None,
    revision: int,
) -> CallRecord:
    """Approve the `revision` of `held` as `by`, with any `changes`. See `Gate.approve`."""
    action = pipeline.policy.actions.get(held.action)
    edit = None if changes is None else _validate_edit(pipeline, held, changes)
    with pipeline.open_revalidation(held, edit.args if edit else held.args, by) as driver:
        with open_review(pipeline.ledger, held.id, by) as (transaction, record):
            check_decider(by, record.actor, (action.spec if action else record.hold).approvers)
            _check_not_editor(record, by)
            _check_awaits_consent(record, "approval", held, revision)
            record = _add_edit(record, edit).with_hold(approver=by.to_json())
            transitions.record_consent(transaction, record, "approved", by, _get_worker(driver))
            driver.run_pass(transaction)
        return _complete_or_raise(pipeline, driver)


def confirm_call(pipeline: Pipeline, held: CallRecord, by: Actor, revision: int) -> CallRecord:
    """Confirm the `revision` of `held` as its requester `by`. See `Gate.confirm`."""
    with pipeline.open_revalidation(held, held.args, by) as driver:
        with open_review(pipeline.ledger, held.id, by) as (transaction, record):
            if by.id != record.actor["id"]:
                raise AuthorizationError("Only the requester can confirm a call.")
            _check_awaits_consent(record, "confirmation", held, revision)
            record = record.with_hold(is_confirmed=True)
            transitions.record_consent(transaction, record, "confirmed", by, _get_worker(driver))
            driver.run_pass(transaction)
        return _complete_or_raise(pipeline, driver)


def resume_approved_call(pipeline: Pipeline, approved: CallRecord) -> CallRecord:
    """Run the call `approved` if no worker has it and this program can, and return it."""
    with pipeline.open_revalidation(approved, approved.intended_args, None) as driver:
        with pipeline.ledger.write() as transaction:
            record = transitions.load_current_call(transaction, approved.id)
            is_unchanged = (record.args, record.hold.edit) == (approved.args, approved.hold.edit)
            is_unassigned = record.status is Status.APPROVED and not record.execution.worker
            if is_unchanged and is_unassigned and driver.request.can_run:
                transitions.assign_worker(transaction, record, driver.request.worker)
            driver.run_pass(transaction)
        return pipeline.decide_and_execute(driver)


def _validate_edit(pipeline: Pipeline, held: CallRecord, changes: Mapping[str, Any]) -> Proposal:
    if not isinstance(changes, Mapping):
        raise HandrailError("An edit must be an object that names the arguments to replace.")
    if held.action not in pipeline.policy.actions:
        raise HandrailError(f"Only a program that declares `{held.action}` can edit its calls.")
    args = held.args if isinstance(held.args, dict) else {}
    return pipeline.validate_call(held.action, {**args, **changes}, Actor(**held.actor))


def _add_edit(record: CallRecord, edit: Proposal | None) -> CallRecord:
    if edit and edit.denial:
        reason = edit.denial.reason
        raise InvalidEditError(f"The edit was refused, and the call is unchanged. {reason}")
    if edit is None or edit.args == record.args:
        return record
    own_values = sorted({*record.masking.own_values, *edit.sensitive_values})
    return record.with_masking(own_values=own_values).with_hold(
        edit=Edit(edit.args, edit.masked_args)
    )


def _check_not_editor(record: CallRecord, by: Actor) -> None:
    enlargement = record.hold.enlargement
    if enlargement and by.id == enlargement.editor_id:
        raise AuthorizationError(f"Your edit {enlargement.change}, so someone else must approve.")


def _check_awaits_consent(
    record: CallRecord, consent: str, held: CallRecord, revision: int
) -> None:
    check_status(record, Status.PENDING)
    if consent not in record.missing_consents:
        raise StateConflictError(
            f"The call {record.id} is not waiting for {consent}. {record.reason}"
        )
    current = record.hold.revision
    # The driver has the arguments of `held`, which was read before this transaction.
    if current != revision or held.hold.revision != revision:
        raise StaleRevisionError(
            f"The call {record.id} has changed since revision {revision}. "
            f"Its arguments are now {dumps(record.args)[:500]}. Look at it in the inbox, and "
            f"name revision {current} (--revision {current}) to accept it."
        )


def _get_worker(driver: DecisionDriver) -> str | None:
    """The driver's worker, or None to leave the call for a program that can execute it."""
    return driver.request.worker if driver.request.can_run else None


def _complete_or_raise(pipeline: Pipeline, driver: DecisionDriver) -> CallRecord:
    record, decision = pipeline.decide_and_execute(driver), driver.decision
    if isinstance(decision, Hold | RevokeConsent) and decision.refusal:
        cause = decision.refusal.rstrip(". ")
        raise StateConflictError(
            f"The call {record.id} did not run, and is still pending: {cause}."
        )
    return record

"""Runs the gate's decisions on a scratch ledger, with facts and results from the caller."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NoReturn

from msgspec.structs import replace

from handrail.actor import Actor
from handrail.gate import transitions
from handrail.gate.execution import FactReader
from handrail.gate.origins.recorder import record_user_text
from handrail.gate.pipeline import Pipeline
from handrail.gate.types import CallResult, Proposal
from handrail.ledger.db.database import Ledger, Transaction
from handrail.ledger.stores.calls import FOREVER, HELD, CallRecord, Edit, Status
from handrail.ledger.stores.origins import Scope
from handrail.policy.test_spec import ExpectedDecision

# The host name is empty, so that no liveness check looks up its process.
WORKER = ":0:simulation"
# Revalidation invalidates an approval if the call has changed. The new revision is then approved.
_MAX_APPROVAL_COUNT = 3


class WriteConflictError(Exception):
    """A real call would wait for another write to settle."""


class _Rollback(Exception):
    pass


class Simulator:
    """Decides calls by the policy of `pipeline`. An allowed one runs until `record_result`."""

    transaction: Transaction

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._now = 0.0
        self._ledger = Ledger(":memory:", clock=lambda: self._now)

    def close(self) -> None:
        """Close the scratch ledger."""
        self._ledger.close()

    @contextmanager
    def open_scenario(self) -> Iterator[None]:
        """Start from an empty ledger, and discard all changes when the block ends."""
        with open_discarded_transaction(self._ledger) as self.transaction:
            yield

    def set_time(self, now: float) -> None:
        """Set the time of later decisions to `now`."""
        self._now = self.transaction.now = now

    def record_user_message(self, conversation: str, actor: Actor, text: str) -> None:
        """Record `text` as a user message of `actor` in `conversation`."""
        record_user_text(self.transaction, Scope(conversation, self._ledger.digest(actor.id)), text)

    def admit_call(
        self,
        name: str,
        args: Any,
        actor: Actor,
        conversation: str | None,
        read_fact: FactReader,
        call_id: str | None = None,
    ) -> CallRecord:
        """Decide a new call, with facts from `read_fact`. Raises `WriteConflictError`."""
        proposal = self._pipeline.validate_call(name, args, actor)
        record = self._pipeline.create_record(proposal, conversation)
        record = replace(record, id=call_id or record.id)
        return self._decide_call(proposal, record, read_fact, approver=None)

    def approve_call(self, record: CallRecord, args: Any, read_fact: FactReader) -> CallRecord:
        """Give `record` every consent that it needs, with `args` and facts from `read_fact`."""
        proposal = self._pipeline.validate_call(record.action, args, Actor(**record.actor))
        for _ in range(_MAX_APPROVAL_COUNT):
            if record.status not in HELD:
                break
            approver = Actor("simulated approver", record.hold.approvers)
            edit = None if proposal.args == record.args else Edit(proposal.args)
            record = record.with_hold(approver=approver.to_json(), is_confirmed=True, edit=edit)
            if record.status is Status.PENDING:
                transitions.record_consent(self.transaction, record, "approved", approver, WORKER)
            else:
                transitions.assign_worker(self.transaction, record, WORKER)
            record = self._decide_call(proposal, record, read_fact, approver)
        return record

    def record_result(self, record: CallRecord, result: CallResult) -> CallRecord:
        """Finish the running call `record` with `result`, and return it."""
        origins = self._pipeline.recorder.extract_origins(record, result)
        return self._pipeline.runner.record_result(self.transaction, record, result, origins)

    def _decide_call(
        self, proposal: Proposal, record: CallRecord, read_fact: FactReader, approver: Actor | None
    ) -> CallRecord:
        is_new = approver is None
        driver = self._pipeline.create_driver(
            proposal, record, WORKER, is_new, read_fact, reviewer=approver
        )
        driver.run_pass(self.transaction)
        record = driver.run_remaining_passes(
            lambda: nullcontext(self.transaction), raise_write_conflict, self._ledger.clock
        )
        if record.status is Status.RUNNING:
            return transitions.update_call(self.transaction, record.with_execution(due=FOREVER))
        return record


@contextmanager
def open_discarded_transaction(ledger: Ledger) -> Iterator[Transaction]:
    """Yield a write transaction on `ledger`, and roll it back on exit."""
    with suppress(_Rollback), ledger.write() as transaction:
        yield transaction
        raise _Rollback


def raise_write_conflict(elapsed: float) -> NoReturn:
    """Raise `WriteConflictError` instead of waiting. `elapsed` is ignored."""
    raise WriteConflictError


def get_decision(record: CallRecord) -> ExpectedDecision:
    """Return whether `record` is denied, pending or allowed."""
    if record.status is Status.DENIED:
        return "denied"
    return "pending" if record.status in HELD else "allowed"


def describe_decision(record: CallRecord) -> str:
    """Return the reason and rule that decided `record`, for the policy's author."""
    rule = record.evaluation.rule
    return f"{record.reason} ({rule})" if record.status is Status.DENIED else rule or ""

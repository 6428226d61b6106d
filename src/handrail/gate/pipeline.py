"""A call's path: validate it, decide it against a snapshot of the ledger, execute it.

No transaction stays open while a fact is fetched or a call runs. A decision that needs something
from outside ends its pass, and the next pass starts again in a new transaction.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from msgspec.structs import replace

from handrail.actor import Actor, validate_id
from handrail.backoff import sleep_before_poll
from handrail.exact_json import replace_surrogates
from handrail.gate import transitions
from handrail.gate.decision import Trace, decide_call, validate_call
from handrail.gate.execution import ExecutorRegistry, FactReader, Runner
from handrail.gate.origins.recorder import OriginRecorder
from handrail.gate.snapshot import load_snapshot
from handrail.gate.types import Decision, DecisionRequest, NeedsFacts, Proposal, Run, Wait
from handrail.ledger.db.database import Ledger, Transaction, generate_id
from handrail.ledger.locks import CALL_RENEWAL, hold_lease
from handrail.ledger.stores.calls import CallRecord, Status
from handrail.policy.policy import Policy

MAX_WAIT_SECONDS = 60.0
MAX_STATED_REASON_LENGTH = 4000

# A caller's own work, which commits with a call's first transaction.
TransactionHook = Callable[[Transaction], object]


class Pipeline:
    """Takes the calls of one `policy` through their decisions, on one `ledger`."""

    def __init__(self, policy: Policy, ledger: Ledger) -> None:
        self.policy, self.ledger = policy, ledger
        self.executors = ExecutorRegistry(policy, ledger)
        self.recorder = OriginRecorder(policy)
        self.runner = Runner(policy, ledger, self.executors, self.recorder)

    def submit_call(
        self,
        name: str,
        args: Any,
        actor: Actor,
        conversation: str | None = None,
        key: str | None = None,
        stated_reason: str | None = None,
        hook: TransactionHook | None = None,
    ) -> CallRecord:
        """Decide a new call of the action `name`, execute it if it may run, and return it.

        The parameters are those of `Gate.submit`.
        """
        proposal = self.validate_call(name, args, actor)
        record = self.create_record(proposal, conversation, stated_reason)
        with hold_lease(self.ledger, CALL_RENEWAL, record.id) as worker:
            key = key if key is None else validate_id(key, "A key")
            can_run = self.executors.can_run(proposal.name)
            driver = self.create_driver(proposal, record, worker, can_run=can_run, key=key)
            with self.ledger.write() as transaction:
                if hook:
                    hook(transaction)
                driver.run_pass(transaction)
            record = self.decide_and_execute(driver)
        if record.status is Status.PENDING:
            self.executors.pin_tool(record.action)
        return record

    def decide_and_execute(self, driver: "DecisionDriver") -> CallRecord:
        """Finish the decision of `driver`, whose first pass is committed, and execute the call."""
        record = driver.run_remaining_passes(self.ledger.write, sleep_before_poll)
        if not isinstance(driver.decision, Run):
            return record
        facts = driver.request.facts
        return self.runner.execute_call(record, facts.values if facts else {})

    @contextmanager
    def open_revalidation(
        self, held: CallRecord, args: Any, reviewer: Actor | None
    ) -> Iterator["DecisionDriver"]:
        """Under a lease, yield a driver for `held`, `args` and `reviewer`. No pass has run yet."""
        is_declared_elsewhere = held.is_declared_in_code and held.action not in self.policy.actions
        can_run = not is_declared_elsewhere and self.executors.can_run(held.action)
        self.executors.expire_tool_listings(held.action)
        proposal = self.validate_call(held.action, args, Actor(**held.actor))
        with hold_lease(self.ledger, CALL_RENEWAL, held.id) as worker:
            yield self.create_driver(
                proposal, held, worker, False, can_run=can_run, reviewer=reviewer
            )

    def validate_call(self, name: str, args: Any, actor: Actor) -> Proposal:
        """Check the action `name`, the roles of `actor` and the `args`, without the ledger."""
        return validate_call(self.policy, name, args, actor, self.executors.normalize_arguments)

    def create_record(
        self, proposal: Proposal, conversation: str | None, stated_reason: str | None = None
    ) -> CallRecord:
        """The record of `proposal` in `conversation`, with `stated_reason`, before its decision."""
        if conversation is not None:
            validate_id(conversation, "A conversation's id")
        return CallRecord(
            id=generate_id("call"),
            action=proposal.name,
            is_declared=proposal.action is not None,
            is_declared_in_code=proposal.name in self.policy.declared_in_code,
            actor=proposal.actor.to_json(),
            conversation=conversation,
            args=proposal.args,
            stated_reason=replace_surrogates((stated_reason or "")[:MAX_STATED_REASON_LENGTH])
            or None,
            effect=proposal.action.effect if proposal.action else "write",
            status=Status.PENDING,
            created_at=0,
        )

    def create_driver(
        self,
        proposal: Proposal,
        record: CallRecord,
        worker: str,
        is_new: bool = True,
        read_fact: FactReader | None = None,
        **fields: Any,
    ) -> "DecisionDriver":
        """The driver of a `DecisionRequest` with these fields. `read_fact` replaces real reads."""
        request = DecisionRequest(
            proposal=proposal,
            record=record,
            is_new=is_new,
            worker=worker,
            records_user_text=bool(record.conversation) and self.recorder.records_all_text,
            **fields,
        )
        return DecisionDriver(self, request, read_fact)


class DecisionDriver:
    """Runs the passes of one decision, for real calls, dry runs, policy tests and replays."""

    decision: Decision
    record: CallRecord
    trace: Trace

    def __init__(
        self, pipeline: Pipeline, request: DecisionRequest, read_fact: FactReader | None
    ) -> None:
        self._pipeline, self.request, self._read_fact = pipeline, request, read_fact

    def run_pass(self, transaction: Transaction) -> None:
        """Load a snapshot, decide, and apply the decision, all in `transaction`."""
        policy, recorder, request = self._pipeline.policy, self._pipeline.recorder, self.request
        self.trace = []
        snapshot = load_snapshot(transaction, policy, request)
        self.decision = decide_call(policy, request, snapshot, self.trace)
        self.record = transitions.apply_decision(transaction, recorder, request, self.decision)

    def run_remaining_passes(
        self,
        open_transaction: Callable[[], AbstractContextManager[Transaction]],
        wait: Callable[[float], None],
        clock: Callable[[], float] | None = None,
    ) -> CallRecord:
        """Run passes, each in `open_transaction()`, until the decision is final. Returns the call.

        While another write conflicts, `wait` is called with the seconds waited so far.
        """
        start_time = time.monotonic()
        while isinstance(decision := self.decision, NeedsFacts | Wait):
            elapsed = time.monotonic() - start_time
            request = replace(self.request, has_timed_out=elapsed > MAX_WAIT_SECONDS)
            if isinstance(decision, NeedsFacts):
                runner, now = self._pipeline.runner, (clock or self._pipeline.ledger.clock)()
                facts = runner.fetch_facts(request, decision.after_seq, now, self._read_fact)
                reserved = request.reserved_locks.union(lock.key for lock in decision.stale_locks)
                request = replace(request, facts=facts, reserved_locks=reserved)
            else:
                wait(elapsed)
            self.request = request
            with open_transaction() as transaction:
                self.run_pass(transaction)
        return self.record

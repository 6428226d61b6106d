"""Replays a ledger's calls under another policy, in their order and at their original times.

A scratch ledger accumulates limits, repeats and origins. Recorded approvals and rejections are
repeated, and a call that ran and would now be held is treated as approved.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from handrail.actor import Actor
from handrail.exact_json import decode
from handrail.executors.protocol import Outcome
from handrail.gate import transitions
from handrail.gate.decision import NO_EXECUTOR_RULE, WRITE_CONFLICT_RULE, check_rules
from handrail.gate.pipeline import Pipeline
from handrail.gate.results import build_result_names, select_fields
from handrail.gate.simulation.simulator import (
    Simulator,
    WriteConflictError,
    describe_decision,
    get_decision,
)
from handrail.gate.transitions import FINAL_EVENTS, TRANSITIONS
from handrail.gate.types import CallResult, Denial
from handrail.ledger import locks
from handrail.ledger.audit import chain
from handrail.ledger.audit.chain import AuditRow
from handrail.ledger.audit.erasure import ERASED
from handrail.ledger.db.database import Ledger, to_datetime
from handrail.ledger.stores import calls, conversations, origins
from handrail.ledger.stores.calls import CallRecord, ReasonCode, Status
from handrail.policy.actions import Action

_DECISIONS = {"denied": "denied", "held": "pending", "started": "allowed"}


@dataclass(frozen=True)
class ReplayFinding:
    """A call that `was` allowed, denied or pending, and how it is decided `now`."""

    call: str
    at: datetime
    action: str
    actor: str
    # As the audit log shows them, with sensitive values masked.
    args: Any
    was: str
    # None if the ledger lacks data that the decision needs.
    now: str | None
    why: str


@dataclass
class Replay:
    """How many `calls` were replayed, and those that `changed` or are `unjudged`."""

    calls: int = 0
    unchanged: int = 0
    changed: list[ReplayFinding] = field(default_factory=list)
    unjudged: list[ReplayFinding] = field(default_factory=list)


def replay_ledger(pipeline: Pipeline, ledger: Ledger) -> Replay:
    """Decide the calls in `ledger` again by the policy of `pipeline`, and return the changes."""
    with closing(Simulator(pipeline)) as simulator, simulator.open_scenario():
        replayer = _Replayer(pipeline, ledger, simulator)
        for row in chain.iterate_rows(ledger):
            replayer.replay_entry(row)
    report = replayer.report
    report.unchanged = report.calls - len({f.call for f in (*report.changed, *report.unjudged)})
    return report


class _MissingDataError(Exception):
    """A call's record lacks data that the policy needs."""


class _RecordedCall:
    """A stored call at the entry `row` of one decision. A later decision overwrites its record."""

    def __init__(self, record: CallRecord, action: Action | None, row: AuditRow) -> None:
        self.record, self.action, self.row = record, action, row
        entry, masking = decode(row.payload or "{}"), record.masking
        self.rule: str = entry.get("rule") or ""
        self.shown_args = entry.get("args")
        entry |= masking.unmasked_inputs.get(row.seq, {})
        is_masked = masking.masked_args is not None
        self.is_overwritten = is_masked and entry.get("args") != masking.masked_args
        self.args = record.args if is_masked else entry.get("args")
        self._facts = record.evaluation.facts if masking.own_values else entry.get("facts", {})
        self.was_withheld = record.status is Status.DENIED and record.execution.sent_at > 0

    def read_fact(self, name: str) -> Outcome:
        definition = self.action and self.action.facts[name].fetch_key
        for old_name, old_definition in self.record.evaluation.context.fact_definitions.items():
            if old_definition == definition and old_name in self._facts:
                return Outcome("done", self._facts[old_name])
            if old_definition == definition and self.rule == f"fact: {old_name}":
                return Outcome("failed", reason="It could not be fetched at the time")
        raise _MissingDataError(f"the fact `{name}` was not recorded")

    def build_result(self, status: Status) -> CallResult:
        record, action = self.record, self.action
        quotes_service = record.evaluation.context.quotes_service
        if status is not Status.DONE or action is None:
            return CallResult(status, record.reason, quotes_service=quotes_service)
        result = select_fields(record.result, action.spec.returns)
        trusted_values = action.trusted.extract_texts(record.result)
        return CallResult(status, record.reason, result, trusted_values, quotes_service)

    def find_withholding_rule(self, new: CallRecord) -> str | None:
        """Return the rule that would withhold the result of the replayed call `new`, or None."""
        record, rules = self.record, self.action.result_rules if self.action else []
        if self.was_withheld and rules:
            if any(rule.require.text == record.evaluation.rule for rule in rules):
                return record.evaluation.rule
            raise _MissingDataError("its result was withheld, and so was not recorded")
        context = record.evaluation.context
        names = build_result_names(new, new.evaluation.facts, new.created_at, record.result)
        for rule in rules if record.status is Status.DONE else ():
            if rule.require.text in context.result_rules:
                continue
            violated_rule, may_lack_field = None, ".get(" in rule.require.text
            try:
                check_rules([rule], names)
            except Denial as denial:
                violated_rule = denial.rule
                may_lack_field |= denial.code is ReasonCode.EVALUATION_ERROR
            if may_lack_field and context.is_result_filtered:
                raise _MissingDataError("only its result's `returns` fields were recorded")
            if violated_rule:
                return violated_rule
        return None

    def build_finding(self, was: str, now: str | None, why: str) -> ReplayFinding:
        record, at = self.record, to_datetime(self.row.at / 1e6)
        return ReplayFinding(
            record.id, at, record.action, record.actor["id"], self.shown_args, was, now, why
        )


class _Replayer:
    def __init__(self, pipeline: Pipeline, ledger: Ledger, simulator: Simulator) -> None:
        self.report = Replay()
        self._policy, self._recorder = pipeline.policy, pipeline.recorder
        self._ledger, self._simulator, self._scratch = ledger, simulator, simulator.transaction
        # The calls that were open at this point of the log, and those that run in the simulation.
        self._open_ids: set[str] = set()
        self._running: dict[str, _RecordedCall] = {}
        self._last_message_ids: dict[origins.Scope, int] = {}
        # The scopes in which a trusted field depends on a value that `returns` left unrecorded.
        self._partial_scopes: set[tuple[str | None, str]] = set()

    def replay_entry(self, row: AuditRow) -> None:
        self._simulator.set_time(row.at / 1e6)
        if row.event in ("frozen", "unfrozen") and row.action:
            change_freeze = locks.add_freeze if row.event == "frozen" else locks.remove_freeze
            change_freeze(self._scratch, row.action)
        elif row.call and row.event in _DECISIONS and row.call not in self._open_ids:
            self._open_ids.add(row.call)
            self._admit_call(self._load_call(row))
        elif row.call and row.event in ("started", "denied"):
            self._approve_call(self._load_call(row))
        elif row.call and row.event == "deferred":
            self._defer_call(row.call)
        elif row.call and row.event in FINAL_EVENTS and row.status != Status.APPROVED:
            self._end_call(self._load_call(row), Status(str(row.status)))
        if row.event in FINAL_EVENTS and row.status not in calls.OPEN:
            self._open_ids.discard(str(row.call))

    def _load_call(self, row: AuditRow) -> _RecordedCall:
        with self._ledger.read() as transaction:
            record = transitions.load_call(transaction, str(row.call))
        return _RecordedCall(record, self._policy.actions.get(record.action), row)

    def _admit_call(self, old: _RecordedCall) -> None:
        self.report.calls += 1
        record, was_started, new = old.record, old.row.event == "started", None
        old_decision = "denied" if was_started and old.was_withheld else _DECISIONS[old.row.event]
        try:
            self._check_recorded(old)
            self._replay_user_messages(old)
            call = (record.action, old.args, Actor(**record.actor), record.conversation)
            admit_call = partial(self._simulator.admit_call, *call, old.read_fact, record.id)
            new = self._decide_call(admit_call)
            if record.joined and new.id == record.id:
                new = transitions.update_call(self._scratch, replace(new, joined=record.joined))
            new_decision, why = get_decision(new), describe_decision(new)
            if (
                new_decision == "allowed"
                and was_started
                and (rule := old.find_withholding_rule(new))
            ):
                new_decision, why = "denied", f"Its result would be withheld. ({rule})"
            if new_decision != old_decision:
                self._check_caused_by_policy(old, new)
                if new_decision == "allowed" and record.status is Status.REJECTED:
                    why = "A person rejected it, and the policy now requires no approval."
                self.report.changed.append(old.build_finding(old_decision, new_decision, why))
        except _MissingDataError as error:
            self.report.unjudged.append(old.build_finding(old_decision, None, str(error)))
        if new is None:
            self._record_origins(old)
        elif new.status is Status.RUNNING:
            self._start_call(old)
        elif was_started:
            self._approve_call(old)

    def _check_recorded(self, old: _RecordedCall) -> None:
        if old.record.actor["id"] == ERASED:
            raise _MissingDataError("it was erased")
        if old.record.is_declared_in_code and old.action is None:
            raise _MissingDataError("its action is declared in code: call `gate.replay()` there")
        if old.is_overwritten:
            raise _MissingDataError("it has a sensitive argument, and was edited")

    def _check_caused_by_policy(self, old: _RecordedCall, new: CallRecord) -> None:
        """Raise `_MissingDataError` if unrecorded data may explain the changed decision."""
        record = old.record
        if old.rule in (NO_EXECUTOR_RULE, WRITE_CONFLICT_RULE):
            raise _MissingDataError("it was denied by runtime state, and not by the policy")
        if old.rule in (f"rate_limit: {limit.text}" for limit in self._policy.actor_limits):
            raise _MissingDataError("the limit that denied it also counts messages")
        if set(new.hold.codes) != {ReasonCode.UNTRUSTED_ORIGIN} or not record.conversation:
            return
        if (record.conversation, record.actor["id"]) in self._partial_scopes:
            raise _MissingDataError("only the `returns` fields of earlier results were recorded")
        with self._ledger.read() as transaction:
            agent_conversation = conversations.find_conversation(transaction, record.conversation)
        if agent_conversation and not record.evaluation.context.has_user_text:
            raise _MissingDataError("its policy marked no origin, so no user text was recorded")

    def _replay_user_messages(self, old: _RecordedCall) -> None:
        row = old.row
        if row.conversation is None or row.actor is None:
            return
        scope = origins.Scope(row.conversation, row.actor)
        last_id = self._last_message_ids.get(scope, 0)
        with self._ledger.read() as transaction:
            messages = origins.list_user_messages(transaction, scope, row.seq, last_id)
        for message_id, chunk in messages:
            self._last_message_ids[scope] = message_id
            actor = Actor(**old.record.actor)
            self._simulator.record_user_message(row.conversation, actor, chunk.texts[0][1])

    def _approve_call(self, old: _RecordedCall) -> None:
        held = calls.find_call(self._scratch, old.record.id)
        if held is None or held.status not in calls.HELD:
            return
        self._replay_user_messages(old)

        def approve_current_call() -> CallRecord:
            current = transitions.load_current_call(self._scratch, held.id)
            return self._simulator.approve_call(current, old.args, old.read_fact)

        try:
            new = self._decide_call(approve_current_call)
        except _MissingDataError as error:
            self.report.unjudged.append(old.build_finding("pending", None, str(error)))
            transitions.finalize_call(self._scratch, held, "replayed", Status.REJECTED, None, None)
            self._record_origins(old)
            return
        old_decision = _DECISIONS[old.row.event]
        new_decision = "allowed" if new.status is Status.RUNNING else "denied"
        if new_decision != old_decision:
            why = new.reason if new.status is Status.EXPIRED else describe_decision(new)
            self.report.changed.append(
                old.build_finding(old_decision, new_decision, f"Once approved: {why}")
            )
        if new_decision == "allowed":
            self._start_call(old)

    def _start_call(self, old: _RecordedCall) -> None:
        self._running[old.record.id] = old
        if old.row.event != "started":
            self._end_call_now(old)

    def _defer_call(self, call_id: str) -> None:
        new = calls.find_call(self._scratch, call_id)
        if new and new.status is Status.RUNNING and new.was_held:
            self._running.pop(call_id, None)
            transitions.defer_call(self._scratch, new, "", None)

    def _end_call(self, old: _RecordedCall, status: Status) -> None:
        new = calls.find_call(self._scratch, old.record.id)
        if new is None or new.status not in calls.OPEN:
            return
        self._running.pop(new.id, None)
        if status not in TRANSITIONS["finished"].get(new.status, ()):
            transitions.finalize_call(self._scratch, new, "replayed", status, None, None)
            return
        self._simulator.record_result(new, old.build_result(status))
        paths = old.action.spec.trusted if old.action else []
        if old.record.evaluation.context.is_result_filtered and any("?" in path for path in paths):
            self._partial_scopes.add((new.conversation, new.actor["id"]))

    def _end_call_now(self, old: _RecordedCall) -> None:
        """End `old` with its recorded status. A call that never ran succeeds with no result."""
        has_ended = old.record.execution.sent_at and old.record.status is not Status.RUNNING
        self._end_call(old, old.record.status if has_ended else Status.DONE)

    def _record_origins(self, old: _RecordedCall) -> None:
        """Record the outcome of a call that can't be replayed, since later calls may use it."""
        record = old.record
        if record.execution.sent_at:
            self._recorder.record_start(self._scratch, record)
            extracted = self._recorder.extract_origins(record, old.build_result(record.status))
            self._recorder.record_outcome(self._scratch, record, extracted)

    def _decide_call(self, decide: Callable[[], CallRecord]) -> CallRecord:
        """Return `decide()`. On a write conflict, end the running calls and retry."""
        try:
            return decide()
        except WriteConflictError:
            for old in list(self._running.values()):
                self._end_call_now(old)
            return decide()

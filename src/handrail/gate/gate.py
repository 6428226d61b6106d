"""The gate's Python API."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

from handrail.actor import Actor, validate_id
from handrail.async_bridge import make_async
from handrail.errors import HandrailError, RateLimited
from handrail.exact_json import replace_surrogates
from handrail.gate import approvals, transitions
from handrail.gate.admin import GateAdmin
from handrail.gate.authorization import check_actor, check_decider
from handrail.gate.decision import check_rates, list_charges
from handrail.gate.inbox import iterate_calls
from handrail.gate.origins.recorder import record_user_text
from handrail.gate.pipeline import Pipeline, TransactionHook
from handrail.gate.snapshot import load_rate_checks
from handrail.gate.types import Denial, Proposal
from handrail.ledger.db import database
from handrail.ledger.db.database import Clock, Ledger, Transaction, generate_id
from handrail.ledger.locks import CALL_RENEWAL, hold_lease
from handrail.ledger.stores import origins, usage
from handrail.ledger.stores.calls import Call, CallRecord, Status
from handrail.policy.errors import suggest_name
from handrail.policy.policy import Policy, PolicySource

if TYPE_CHECKING:
    from handrail.gate.simulation.dry_run import DryRun
    from handrail.gate.simulation.policy_tests import PolicyTestResult
    from handrail.gate.simulation.replay import Replay
    from handrail.sandbox import File

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])
MAX_MESSAGE_LENGTH = 100_000


class Gate(GateAdmin):
    """Decides calls by a policy, executes them, and records them in a ledger.

    One gate serves any number of threads, and any number of gates can share a ledger.

    Args:
        policy: The path of a YAML or JSON file, or a mapping of the same shape.
        db: A SQLite path or a PostgreSQL URL. By default `HANDRAIL_DB`, or else a file beside
            the policy.
        clock: Returns the time in seconds since the epoch.

    Raises:
        PolicyError: If the policy is invalid.
        LedgerError: If the ledger can't be opened. Any method may raise this too.
    """

    def __init__(
        self,
        policy: PolicySource = "handrail.yaml",
        db: str | os.PathLike[str] | None = None,
        *,
        clock: Clock = time.time,
    ) -> None:
        self.policy = Policy(policy)
        location = db or database.get_default_location(self.policy.directory)
        super().__init__(Ledger(location, clock=clock))
        self._pipeline = Pipeline(self.policy, self.ledger)

    @overload
    def action(self, function: AnyFunction, /) -> AnyFunction: ...

    @overload
    def action(
        self, /, *, name: str = ..., **keys: Any
    ) -> Callable[[AnyFunction], AnyFunction]: ...

    def action(self, function: Any = None, /, *, name: str | None = None, **keys: Any) -> Any:
        """A decorator that makes `function` implement the action `name`, by default its own name.

        Given policy `keys`, it also declares the action. Raises `PolicyError`.
        """

        def register_function(function: AnyFunction) -> AnyFunction:
            if keys:
                self._pipeline.executors.declare_action(name or function.__name__, function, keys)
            else:
                self._pipeline.executors.implement_action(name or function.__name__, function)
            return function

        return register_function if function is None else register_function(function)

    def tools(self, actor: Actor) -> list[dict[str, Any]]:
        """The name, description and JSON Schema of each action that `actor` may use."""
        return [
            {
                "name": action.name,
                "description": action.spec.description,
                "parameters": action.parameters.model_schema,
            }
            for action in self.policy.list_permitted_actions(actor)
        ]

    def call(
        self,
        action: str,
        args: Mapping[str, Any] | str | None = None,
        *,
        actor: Actor,
        conversation: str | None = None,
        key: str | None = None,
        stated_reason: str | None = None,
    ) -> Call:
        """Propose a call, and execute it if the policy allows that now.

        Args:
            action: The action's name.
            args: Its arguments, as a mapping or as JSON text.
            actor: Whom the call is for.
            conversation: The id of the conversation that it belongs to.
            key: An idempotency key. Repeating it returns the first call.
            stated_reason: The model's justification, which approvers and auditors see.

        Returns:
            The call. A denial is its status, and not an exception.

        Raises:
            HandrailError: If `key` was used with another action or other arguments.
        """
        _check_requester(actor)
        return Call.from_record(self.submit(action, args, actor, conversation, key, stated_reason))

    def submit(
        self,
        action: str,
        args: Any,
        actor: Actor,
        conversation: str | None = None,
        key: str | None = None,
        stated_reason: str | None = None,
        hook: TransactionHook | None = None,
    ) -> CallRecord:
        """Like `call`, but return the whole record. `hook` runs in the call's first transaction."""
        return self._pipeline.submit_call(
            action, args, actor, conversation, key, stated_reason, hook
        )

    def validate_call(self, action: str, args: Any, actor: Actor) -> Proposal:
        """Check the `action`, the roles of `actor` and the `args`, without using the ledger."""
        return self._pipeline.validate_call(action, args, actor)

    def trust(self, conversation: str, text: str, *, actor: Actor | None = None) -> None:
        """For outside agents: record `text` as the user's own words in `conversation`.

        They count only for `actor`, or else for the first actor in the conversation. Raises
        `HandrailError` if `text` is too long.
        """
        validate_id(conversation, "A conversation's id")
        if not isinstance(text, str) or len(text) > MAX_MESSAGE_LENGTH:
            raise HandrailError(
                f"`text` must be a string of at most {MAX_MESSAGE_LENGTH:,} characters."
            )
        if not isinstance(actor, Actor | None):
            raise HandrailError(f"`actor` must be an Actor or None, not {type(actor).__name__}.")
        with self.ledger.write() as transaction:
            if actor:
                scope = origins.Scope(conversation, transaction.digest(actor.id))
            else:
                scope = origins.Scope(conversation, origins.find_owner(transaction, conversation))
            record_user_text(transaction, scope, replace_surrogates(text))

    def record_user_message(
        self, transaction: Transaction, conversation: str, actor_id: str, text: str
    ) -> None:
        """Record `text` as the own words of `actor_id` in an agent's `conversation`."""
        self._pipeline.recorder.record_user_message(transaction, conversation, actor_id, text)

    def charge_message(self, transaction: Transaction, actor: Actor) -> None:
        """Count a message against the top-level rate limit of `actor`, or raise `RateLimited`."""
        limit_checks = load_rate_checks(transaction, None, self.policy.actor_limits, actor.id)
        try:
            check_rates(limit_checks, transaction.now)
        except Denial as denial:
            raise RateLimited(f"The message was rejected. {denial.reason}") from None
        usage.add_charges(transaction, list_charges(limit_checks), generate_id("message"))

    def approve(
        self,
        call_id: str,
        by: Actor,
        *,
        args: Mapping[str, Any] | None = None,
        revision: int = 0,
    ) -> Call:
        """Approve a pending call, which then runs unless it also waits for a confirmation.

        For an `approved` call that waits for a service, this is the same as `retry`.

        Args:
            call_id: The call's id.
            by: The approver.
            args: Replaces the arguments that it names. After an edit that raises a number or
                changes the target, the call waits for another approver.
            revision: The one that the approver saw, if the call has changed while it was held.

        Returns:
            The call after the approval.

        Raises:
            AuthorizationError: If `by` may not approve it, or `args` are invalid.
            StateConflictError: If it is not waiting for this approval, or can't run as approved.
        """
        held = self.load_record(call_id)
        if args is None and held.is_deferred:
            return self.retry(call_id, check_actor(by))
        return Call.from_record(approvals.approve_call(self._pipeline, held, by, args, revision))

    def confirm(self, call_id: str, by: Actor, *, revision: int = 0) -> Call:
        """Accept the `revision` of the pending call `call_id` as its requester `by`.

        Returns and raises as `approve` does.
        """
        held = self.load_record(call_id)
        return Call.from_record(approvals.confirm_call(self._pipeline, held, by, revision))

    def retry(self, call_id: str, by: Actor | None = None) -> Call:
        """As the approver `by`, send the `unknown` write `call_id` again with its idempotency key.

        An `approved` call that waits for a service is attempted at once. Returns the call, and
        raises `HandrailError` if a retry would not be safe.
        """
        record = self.load_record(call_id)
        if by is not None:
            check_decider(by, record.actor, record.hold.approvers)
        if record.is_deferred:
            return Call.from_record(approvals.resume_approved_call(self._pipeline, record))
        record, retry_error = self._retry_unknown_write(call_id, by)
        if retry_error:
            raise HandrailError(f"The call {call_id} can't be retried: {retry_error}.")
        return Call.from_record(record)

    def recover(self, call_ids: Iterable[str] | None = None) -> list[Call]:
        """Resume the calls among `call_ids`, or all, that no worker has. Returns those resumed.

        It runs approved calls, retries `unknown` writes where that is safe, and applies timeouts.
        """
        if call_ids is None:
            self.apply_timeouts()
            records = iterate_calls(self.ledger, (Status.APPROVED, Status.UNKNOWN))
        else:
            records = map(self.load_record, call_ids)
        resumed = []
        for record in records:
            is_due = (record.hold.resume_at or 0) <= self.ledger.clock()
            if record.status is Status.UNKNOWN:
                record, retry_error = self._retry_unknown_write(record.id, None)
                resumed += [] if retry_error else [record]
            elif record.status is Status.APPROVED and is_due and not record.execution.worker:
                record = approvals.resume_approved_call(self._pipeline, record)
                resumed += [] if record.status is Status.APPROVED else [record]
        return [Call.from_record(record) for record in resumed]

    def dry_run(
        self,
        action: str,
        args: Mapping[str, Any] | str | None = None,
        *,
        actor: Actor,
        conversation: str | None = None,
    ) -> "DryRun":
        """Explain how `call` would decide these parameters now. It only reads the facts.

        Raises `HandrailError` if the call would wait for another write.
        """
        from handrail.gate.simulation.dry_run import explain_decision

        _check_requester(actor)
        return explain_decision(self._pipeline, action, args, actor, conversation)

    def run_tests(self) -> "list[PolicyTestResult]":
        """Run the policy's `tests`, without executing anything. Raises `PolicyError`."""
        from handrail.gate.simulation.policy_tests import run_policy_tests

        return run_policy_tests(self._pipeline)

    def replay(self, ledger: Ledger | None = None) -> "Replay":
        """Decide the calls in `ledger`, by default this gate's, again. Nothing is changed."""
        from handrail.gate.simulation.replay import replay_ledger

        return replay_ledger(self._pipeline, ledger or self.ledger)

    def files(self, call_id: str) -> "tuple[File, ...]":
        """The files that the recent `run_python` call `call_id` wrote in this process."""
        sandbox = self._pipeline.executors.sandbox
        return sandbox.get_files(call_id) if sandbox and self.load_record(call_id).result else ()

    def freeze(self, action: str | None = None, by: Actor | None = None, reason: str = "") -> None:
        """As `GateAdmin.freeze`, but raise `HandrailError` if the policy lacks `action`."""
        if action is not None and action not in self.policy.actions:
            hint = suggest_name(action, self.policy.actions)
            raise HandrailError(f"Nothing was frozen: there is no action `{action}`. {hint}")
        super().freeze(action, by, reason)

    def close(self) -> None:
        """Close the sandboxes, and the connections to services and to the ledger."""
        self._pipeline.executors.close()
        super().close()

    acall = make_async(call)
    atrust = make_async(trust)
    aapprove = make_async(approve)
    aconfirm = make_async(confirm)
    aretry = make_async(retry)
    arecover = make_async(recover)
    adry_run = make_async(dry_run)

    def _retry_unknown_write(self, call_id: str, by: Actor | None) -> tuple[CallRecord, str | None]:
        """Send `call_id` again. Returns the call, and the cause if it could not be retried."""
        runner = self._pipeline.runner
        with hold_lease(self.ledger, CALL_RENEWAL, call_id) as worker:
            with self.ledger.write() as transaction:
                record = transitions.load_current_call(transaction, call_id)
                if record.status is not Status.UNKNOWN:
                    return record, f"it is {record.status}, not unknown"
                if retry_error := runner.find_retry_error(transaction, record):
                    return record, retry_error
                record = transitions.start_retry(transaction, record, worker, by)
            return runner.execute_call(record, record.evaluation.facts, is_retry=True), None


def _check_requester(actor: object) -> None:
    if not isinstance(actor, Actor):
        raise HandrailError(
            f'`actor` must be an Actor, not {type(actor).__name__}. Pass actor=Actor("id").'
        )

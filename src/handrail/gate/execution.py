"""Executing what was decided: choosing the executor, fetching facts, recording results."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from handrail import faults
from handrail.actor import Actor
from handrail.backoff import sleep_before_retry
from handrail.errors import LedgerError, PolicyError
from handrail.executors.function import FunctionExecutor, Signature, import_function
from handrail.executors.protocol import CallContext, Executor, Job, Outcome
from handrail.gate import decision, results, transitions
from handrail.gate.cases import EscalationExecutor
from handrail.gate.origins.recorder import OriginRecorder, OutcomeOrigins
from handrail.gate.types import CallResult, DecisionRequest, Denial, FactSet
from handrail.ledger import locks
from handrail.ledger.audit.erasure import ERASED
from handrail.ledger.db.database import Ledger, Transaction, to_datetime
from handrail.ledger.stores import deduplication
from handrail.ledger.stores.calls import CallRecord, ReasonCode, Status
from handrail.ledger.stores.tool_pins import load_pin
from handrail.policy.actions import Action, Fact
from handrail.policy.errors import EvaluationError, PolicyValidationError, suggest_name
from handrail.policy.expressions.evaluator import Names
from handrail.policy.http import compute_destination
from handrail.policy.names import ESCALATE, RUN_PYTHON
from handrail.policy.parameters import Arguments
from handrail.policy.policy import Policy
from handrail.policy.spec import DEFAULT_RETRY_COUNT

if TYPE_CHECKING:
    from handrail.executors.http import HttpService
    from handrail.executors.mcp.client import McpService
    from handrail.executors.sandbox import SandboxExecutor

# How long a write's outcome waits for an unavailable ledger. After that it will be `unknown`.
RECORD_TIMEOUT_SECONDS = 20.0
# Replaces the read of the fact of that name.
FactReader = Callable[[str], Outcome]
# Runs slow work that a call's response does not depend on. By default the caller waits for it.
# A caller with a deadline sets a function that lets the work finish in the background.
detachable_runner: ContextVar[Callable[[Callable[[], object]], object]] = ContextVar(
    "detachable_runner", default=lambda work: work()
)


class Runner:
    """Runs the reads and writes of `policy` through `executors`, and records them in `ledger`."""

    def __init__(
        self,
        policy: Policy,
        ledger: Ledger,
        executors: "ExecutorRegistry",
        recorder: OriginRecorder,
    ) -> None:
        self._policy, self._ledger = policy, ledger
        self._executors, self._recorder = executors, recorder

    def fetch_facts(
        self, request: DecisionRequest, after_seq: int, now: float, read_fact: FactReader | None
    ) -> FactSet:
        """Fetch the facts of `request` at `now`, up to the first that denies it.

        The last audit entry is `after_seq`. `read_fact` replaces the real reads.
        """
        proposal, record = request.proposal, request.record
        facts, action = FactSet(after_seq), self._policy.actions[proposal.name]
        context = CallContext(record.id, proposal.actor, record.conversation)
        try:
            for name, fact in action.facts.items():
                read = self._policy.actions[fact.action]
                call_names = decision.build_names(proposal, facts, now)
                names, job = self._plan_read(fact, context, call_names)
                outcome = read_fact(name) if read_fact else self._run_read(read, job, names)
                results.check_fact(action, fact, outcome)
                fact_id = decision.get_fact_id(outcome.result)
                facts.values[name], facts.arguments[name] = outcome.result, names["args"]
                facts.masked_values[name] = self._policy.mask(outcome.result)
                facts.identities[name] = names["args"] if fact_id is None else fact_id
        except Denial as denial:
            facts.denial = denial
        return facts

    def execute_call(
        self, record: CallRecord, facts: dict[str, Any], is_retry: bool = False
    ) -> CallRecord:
        """Execute `record`, which is committed as running, commit its result, and return it.

        `facts` are for the conditions on its result. With `is_retry`, it may already have happened.
        """
        action, now = self._policy.actions[record.action], to_datetime(record.execution.sent_at)
        context = CallContext(record.id, Actor(**record.actor), record.conversation)
        names = {"args": record.args, "actor": record.actor, "now": now, **facts}
        request = record.evaluation.request

        def record_late_outcome(outcome: Outcome) -> None:
            self._record_outcome(record, self._interpret_outcome(action, outcome, names), facts)

        try:
            if action.is_write:
                job = _build_job(action, context, record.args, request, record_late_outcome)
                outcome = self._run_write(record, job, names, is_retry)
            else:
                job = _build_job(action, context, record.args, request)
                outcome = self._run_read(action, job, names)
        except BaseException as error:
            stopped = Outcome("unknown", reason=f"It was stopped by {type(error).__name__}")
            self._record_outcome(record, stopped, facts)
            raise
        return self._record_outcome(record, outcome, facts)

    def find_retry_error(self, transaction: Transaction, record: CallRecord) -> str | None:
        """Why the service might not recognise the write `record` if it were sent again, or None."""
        request, sent_at = record.evaluation.request or {}, record.execution.sent_at
        service = self._policy.services.get(request.get("service", ""))
        action = self._policy.actions.get(record.action)
        if not (service and service.idempotency_header):
            return "its service declares no `idempotency_header`"
        if (
            not (action and action.spec.http)
            or action.spec.http.service != request["service"]
            or compute_destination(service) != request["destination"]
        ):
            return "the policy no longer sends it to the same service and destination"
        if not Actor(**record.actor).is_permitted(action.spec.roles):
            return "the policy no longer lets its requester use the action"
        if transaction.now < sent_at:
            return "the clock is earlier than when it was sent, so its age is not known"
        if transaction.now + service.timeout >= sent_at + service.idempotency_window:
            return "the service may have forgotten its idempotency key by now"
        return "it is frozen" if _is_frozen(transaction, action) else None

    def record_result(
        self,
        transaction: Transaction,
        record: CallRecord,
        result: CallResult,
        origins: OutcomeOrigins | None,
    ) -> CallRecord:
        """End `record` with `result`, and record the `origins` of its values."""
        if origins and record.actor["id"] != ERASED:
            self._recorder.record_outcome(transaction, record, origins)
        return transitions.record_result(transaction, record, result)

    def _plan_read(self, fact: Fact, context: CallContext, names: Names) -> tuple[Names, Job]:
        read, rule = self._policy.actions[fact.action], f"fact: {fact.name}"
        try:
            try:
                args = fact.arguments.render(names)
            except EvaluationError as error:
                subject = f"What `{fact.name}` refers to"
                raise decision.build_evaluation_denial(rule, subject, error) from None
            args = decision.validate_arguments(read, args, self._executors.normalize_arguments)
            names = {**names, "args": args}
            return names, _build_job(read, context, args, decision.build_request(read, names))
        except Denial as denial:
            reason = f"`{fact.name}` can't be looked up. {denial.reason}"
            raise Denial(ReasonCode.FACT_FAILED, rule, reason) from None

    def _run_read(self, action: Action, job: Job, names: Names) -> Outcome:
        outcome = self._run_attempt(action, job, names)
        for attempt in range(self._get_retry_count(action)):
            # A tool's timeout is long, and restarts its server, so only a refusal is retried.
            is_retryable = outcome.is_transient and (action.spec.http or outcome.status == "failed")
            if not (is_retryable and sleep_before_retry(attempt, outcome.retry_after)):
                break
            outcome = self._run_attempt(action, job, names)
        return outcome

    def _run_write(
        self, record: CallRecord, job: Job, names: Names, may_have_happened: bool
    ) -> Outcome:
        """Send a write, and again if it certainly had no effect or its service deduplicates."""
        action = self._policy.actions[record.action]
        service = action.spec.http and self._policy.services[action.spec.http.service]
        is_idempotent = bool(service and service.idempotency_header)
        outcome = self._run_attempt(action, job, names)
        may_have_happened |= outcome.status == "unknown"
        for attempt in range(self._get_retry_count(action)):
            is_retryable = is_idempotent if may_have_happened else outcome.is_transient
            if outcome.status == "done" or not is_retryable:
                break
            if not sleep_before_retry(attempt, outcome.retry_after):
                break
            with self._ledger.write() as transaction:
                worker = transitions.load_call(transaction, record.id).execution.worker
                if worker != record.execution.worker or _is_frozen(transaction, action):
                    break
                if may_have_happened and self.find_retry_error(transaction, record):
                    break
                transitions.log_event(transaction, record, "retried", detail=outcome.reason)
            outcome = self._run_attempt(action, job, names)
            may_have_happened |= outcome.status == "unknown"
        if may_have_happened and outcome.status == "failed":
            # A failed retry does not prove that the first attempt failed.
            return replace(outcome, status="unknown")
        return outcome

    def _get_retry_count(self, action: Action) -> int:
        if action.spec.http:
            return self._policy.services[action.spec.http.service].retries
        return DEFAULT_RETRY_COUNT if action.spec.mcp else 0

    def _run_attempt(self, action: Action, job: Job, names: Names) -> Outcome:
        executor = self._executors.get_executor(action)
        if executor is None:
            return Outcome("failed", reason=f"Nothing in this program implements `{action.name}`")
        if faults.hook:
            faults.trigger_fault_point("before send")
        outcome = executor.run(job)
        if faults.hook:
            faults.trigger_fault_point("after send")
        return self._interpret_outcome(action, outcome, names)

    def _interpret_outcome(self, action: Action, outcome: Outcome, names: Names) -> Outcome:
        outcome = results.interpret_outcome(action, outcome, names)
        if outcome.explanation is None:
            return outcome
        return replace(outcome, explanation=self._policy.mask(outcome.explanation))

    def _record_outcome(
        self, record: CallRecord, outcome: Outcome, facts: dict[str, Any]
    ) -> CallRecord:
        result = results.build_result(self._policy, record, outcome, facts, self._ledger.clock())
        has_conversation = record.conversation or record.joined
        origins = self._recorder.extract_origins(record, result) if has_conversation else None
        deadline = time.monotonic() + (RECORD_TIMEOUT_SECONDS if record.effect == "write" else 0)
        while True:
            try:
                with self._ledger.write() as transaction:
                    return self._commit_result(transaction, record, outcome, result, origins)
            except LedgerError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.1)

    def _commit_result(
        self,
        transaction: Transaction,
        started: CallRecord,
        outcome: Outcome,
        result: CallResult,
        origins: OutcomeOrigins | None,
    ) -> CallRecord:
        record = transitions.load_call(transaction, started.id)
        is_late = record.execution.worker != started.execution.worker
        if is_late and not _is_correction(record, result.status):
            detail = f"Late result from a worker whose lease expired: {result.status}."
            transitions.log_event(transaction, record, "late", detail=detail)
            return record
        record = record.with_evaluation(detail=results.format_detail(outcome))
        if result.code is ReasonCode.SERVICE_UNAVAILABLE and record.was_held and not is_late:
            cause = f"{outcome.reason}."
            return transitions.defer_call(transaction, record, cause, outcome.retry_after)
        return self.record_result(transaction, record, result, origins)


class ExecutorRegistry:
    """The executor of each action of `policy`. Services connect when they are first used."""

    def __init__(self, policy: Policy, ledger: Ledger) -> None:
        self._policy, self._ledger = policy, ledger
        self._has_own_actions = len(policy.actions) > 1
        self._local: dict[str, Executor] = {ESCALATE: EscalationExecutor(policy, ledger)}
        for action in policy.actions.values():
            if action.spec.python:
                self._import_function(action, action.spec.python)
        self.sandbox: SandboxExecutor | None = None
        if policy.sandbox is not None:
            from handrail.executors import sandbox

            self.sandbox = sandbox.SandboxExecutor(policy.sandbox, self._swap_latest_cell)
            self._local[RUN_PYTHON] = self.sandbox
        # By process too, since a forked child must not use its parent's connections.
        self._services: dict[tuple[str, int], HttpService | McpService] = {}
        self._services_lock = threading.Lock()

    def get_executor(self, action: Action) -> Executor | None:
        """The executor of `action`, or None if this program has none."""
        route = action.spec.http or action.spec.mcp
        return self._get_service(route.service) if route else self._local.get(action.name)

    def can_run(self, name: str) -> bool:
        """Whether this program can execute the action `name`, and fetch its facts."""
        return all(a.route or a.name in self._local for a in self._list_used_actions(name))

    def normalize_arguments(self, action: Action, args: Arguments) -> Arguments:
        """`args` as the executor of `action` will receive them. Raises `ValueError`."""
        executor = self._local.get(action.name)
        if isinstance(executor, FunctionExecutor):
            return executor.normalize_arguments(args)
        return args

    def implement_action(self, name: str, function: Callable[..., Any]) -> None:
        """Make `function` the executor of the declared action `name`. Raises `PolicyError`."""
        action = self._policy.actions.get(name)
        if action is None and self._has_own_actions:
            raise PolicyError(
                f"The policy has no action `{name}`. {suggest_name(name, self._policy.actions)} "
                "To declare one from the function, use @gate.action(effect=...)."
            )
        if action is None:
            self.declare_action(name, function, {})
        elif action.route or action.spec.python or name in (ESCALATE, RUN_PYTHON):
            raise PolicyError(f"The policy already names an executor for `{name}`.")
        else:
            self._add_function(action, Signature(name, function))

    def declare_action(self, name: str, function: Callable[..., Any], keys: dict[str, Any]) -> None:
        """Declare the action `name` from `function` and policy `keys`. Raises `PolicyError`."""
        if name in self._policy.actions:
            raise PolicyError(
                f"`{name}` is already declared. Implement it with a bare @gate.action, "
                "and declare its settings only in the policy."
            )
        if keys.keys() & {"http", "mcp", "python"}:
            raise PolicyError(f"The function executes `{name}`, so it has no other executor.")
        signature = Signature(name, function)
        action = self._policy.declare_action(name, {**signature.build_declaration(), **keys})
        self._add_function(action, signature)

    def pin_tool(self, name: str) -> None:
        """Pin the MCP tool of the action `name` if it has no pin, because a call to it is held.

        Otherwise the tool's first use would be the approval, and a change before then would pass.
        If the server or the ledger is unavailable, the next use of the service pins the tool.
        """
        action = self._policy.actions.get(name)
        route = action.spec.mcp if action else None
        if route is None or self._policy.mcp_services[route.service].pins is not None:
            return
        from handrail.executors.mcp.client import ServerUnavailableError
        from handrail.gate.mcp_services import resolve_pins

        def list_and_pin_tools() -> None:
            with suppress(ServerUnavailableError, LedgerError):
                tools = cast("McpService", self._get_service(route.service)).list_tools()
                resolve_pins(self._policy, self._ledger, route.service, tools)

        with suppress(LedgerError):
            with self._ledger.read() as transaction:
                pin = load_pin(transaction, route.service, route.tool)
            if pin is None:
                detachable_runner.get()(list_and_pin_tools)

    def expire_tool_listings(self, name: str) -> None:
        """Have the MCP tools of the action `name` and of its facts compared with their pins again.

        A cached listing may predate a change that was made while the call was held.
        """
        for action in self._list_used_actions(name):
            if action.spec.mcp:
                cast("McpService", self._get_service(action.spec.mcp.service)).expire_listing()

    def close(self) -> None:
        """Close the sandboxes, and this process's connections to services."""
        if self.sandbox:
            self.sandbox.close()
        while self._services:
            (_, process_id), service = self._services.popitem()
            if process_id == os.getpid():
                service.close()

    def _list_used_actions(self, name: str) -> list[Action]:
        actions = self._policy.actions
        action = actions.get(name)
        return [action, *(actions[fact.action] for fact in action.facts.values())] if action else []

    def _add_function(self, action: Action, signature: Signature) -> None:
        self._local[action.name] = FunctionExecutor(signature, action.parameters.sent_names)

    def _import_function(self, action: Action, reference: str) -> None:
        with self._policy.locate_errors("actions", action.name, "python"):
            try:
                function = import_function(reference, self._policy.directory)
                self._add_function(action, Signature(action.name, function))
            except (ValueError, PolicyError) as error:
                raise PolicyValidationError(str(error)) from None

    def _get_service(self, name: str) -> Executor:
        key = (name, os.getpid())
        if key not in self._services:
            with self._services_lock:
                if key not in self._services:
                    self._services[key] = self._create_service(name)
        return self._services[key]

    def _create_service(self, name: str) -> "HttpService | McpService":
        if spec := self._policy.services.get(name):
            from handrail.executors.http import HttpService

            return HttpService(**spec.model_dump(exclude={"idempotency_window", "retries"}))
        from handrail.gate.mcp_services import create_mcp_service, resolve_pins

        resolve = partial(resolve_pins, self._policy, self._ledger, name)
        return create_mcp_service(self._policy, name, resolve)

    def _swap_latest_cell(self, cell: CallContext) -> str | None:
        """Store `cell` as its conversation's latest, and return the id of the one before."""
        with self._ledger.write() as transaction:
            key = transaction.digest("sandbox", cell.actor.id, cell.conversation)
            previous_id = deduplication.load_latest_call_id(transaction, key)
            deduplication.save_latest_call_id(transaction, key, cell.id)
        return previous_id


def _build_job(
    action: Action,
    context: CallContext,
    args: dict[str, Any],
    request: dict[str, Any] | None,
    on_late_outcome: Callable[[Outcome], None] = lambda _: None,
) -> Job:
    sent_args = action.parameters.remove_unsent(args)
    return Job(context, sent_args, request, action.is_write, action.spec.timeout, on_late_outcome)


def _is_correction(record: CallRecord, late_status: Status) -> bool:
    """Whether the result of a worker whose lease expired replaces the stored status."""
    if late_status is Status.FAILED:
        # If no other worker has sent the write, this worker's failure is certain.
        return record.status is Status.UNKNOWN and not record.execution.retry_count
    return late_status is Status.DONE and record.status is not Status.DONE


def _is_frozen(transaction: Transaction, action: Action) -> bool:
    try:
        decision.check_freezes(locks.list_freezes(transaction), action.name, action)
    except Denial:
        return True
    return False

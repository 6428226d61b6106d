"""Decides one call in transactions that are rolled back, and reports each check."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from handrail.actor import Actor
from handrail.errors import HandrailError
from handrail.exact_json import dumps
from handrail.gate.pipeline import DecisionDriver, Pipeline
from handrail.gate.simulation import simulator
from handrail.gate.types import Deny, Join
from handrail.ledger.stores.calls import CallRecord, ReasonCode
from handrail.policy.actions import Action
from handrail.policy.test_spec import ExpectedDecision

_REPEAT_CODES = (ReasonCode.REPEAT, ReasonCode.POSSIBLE_REPEAT)


@dataclass(frozen=True)
class Step:
    """One check of a dry run, and its outcome."""

    name: str
    outcome: Literal["passed", "denied", "held", "later"]
    detail: str


@dataclass(frozen=True)
class DryRun:
    """How a call would be decided. It contains facts, so the requester must not see it."""

    action: str
    args: Any
    outcome: ExpectedDecision
    # The reason that the requester would receive.
    reason: str | None
    waiting_for: tuple[str, ...]
    steps: list[Step]
    facts: dict[str, Any]
    request: dict[str, Any] | None
    origins: list[dict[str, Any]]
    code: ReasonCode | None = None


def explain_decision(
    pipeline: Pipeline, name: str, args: Any, actor: Actor, conversation: str | None
) -> DryRun:
    """Return how `pipeline` would decide a call now. See `Gate.dry_run`."""
    proposal = pipeline.validate_call(name, args, actor)
    new_record = pipeline.create_record(proposal, conversation)
    driver = pipeline.create_driver(proposal, new_record, simulator.WORKER)
    open_transaction = partial(simulator.open_discarded_transaction, pipeline.ledger)
    with open_transaction() as transaction:
        driver.run_pass(transaction)
    try:
        record = driver.run_remaining_passes(open_transaction, simulator.raise_write_conflict)
    except simulator.WriteConflictError:
        message = "The call would wait for a conflicting write that is in progress. Retry later."
        raise HandrailError(message) from None
    outcome = simulator.get_decision(record)
    return DryRun(
        action=record.action,
        args=record.args,
        outcome=outcome,
        reason=record.reason,
        waiting_for=record.missing_consents if outcome == "pending" else (),
        steps=_list_steps(driver),
        facts=record.evaluation.facts,
        request=record.evaluation.request,
        origins=record.evaluation.origins,
        code=record.code,
    )


def _list_steps(driver: DecisionDriver) -> list[Step]:
    decision, action = driver.decision, driver.request.proposal.action
    passed = driver.trace[:-1] if isinstance(decision, Deny) else driver.trace
    steps = []
    for name, subject in passed:
        steps += _describe_check(name, subject, decision.record, action)
    if isinstance(decision, Deny):
        name, denial = driver.trace[-1][0], decision.denial
        prefix = "" if denial.rule == name else f"{denial.rule}: "
        steps.append(Step(name, "denied", f"{prefix}{denial.detail or denial.reason}"))
    elif isinstance(decision, Join):
        detail = f"it would join {decision.existing.id}, which is the same"
        steps.append(Step("repeats", "held", detail))
    elif action:
        steps += [Step("rule", "later", rule.require.text) for rule in action.result_rules]
    return steps


def _describe_check(
    name: str, subject: Any, record: CallRecord, action: Action | None
) -> list[Step]:
    """Return the steps for the check `name`, which did not deny the call."""
    evaluation, hold = record.evaluation, record.hold
    passed: list[str] = []
    held: list[str] = []
    match name:
        case "frozen":
            passed = ["it is not frozen"]
        case "declared":
            passed = [f"{record.action} is a {record.effect}"]
        case "roles" if action:
            passed = [f"it is for {' or '.join(action.spec.roles) or 'anyone'}"]
        case "parameters":
            passed = [dumps(record.args)]
        case "rate limit":
            passed = [check.limit.text for check in subject]
        case "facts":
            passed = [f"{fact} is {dumps(value)}" for fact, value in evaluation.facts.items()]
        case "withheld facts":
            return [Step("facts", "later", f"{fact} is fetched after approval") for fact in subject]
        case "rule":
            passed = [subject.require.text]
        case "request" if evaluation.request:
            passed = [dumps({k: v for k, v in evaluation.request.items() if k != "destination"})]
        case "repeats":
            passed = ["it repeats no write"]
            causes = zip(hold.reasons, hold.codes, strict=True)
            held = [reason for reason, code in causes if code in _REPEAT_CODES]
        case "caps":
            passed = [f"{cap.sum.text} within {cap.limit.text}" for cap in subject]
        case "origins":
            passed = ["no value has an untrusted origin"]
            for violation in evaluation.origins:
                value = dumps(violation["value"])
                held.append(f"{violation['parameter']} {value} is {violation['seen']}")
        case "approval" | "confirmation":
            is_approval = name == "approval"
            code = ReasonCode.APPROVAL_REQUIRED if is_approval else ReasonCode.CONFIRMATION_REQUIRED
            condition = {True: "always", False: "never"}.get(subject) or f"if {subject.text}"
            passed = [f"needed: {condition}"]
            held = passed if code in hold.codes else []
    return [Step(name, "held" if held else "passed", detail) for detail in held or passed]

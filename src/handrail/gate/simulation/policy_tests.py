"""Runs a policy's `tests`. Each starts with an empty ledger, and nothing is executed."""

import time
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC

from handrail.executors.protocol import Outcome
from handrail.gate.pipeline import Pipeline
from handrail.gate.results import build_result
from handrail.gate.simulation.simulator import Simulator, describe_decision, get_decision
from handrail.ledger.stores.calls import CallRecord, Status
from handrail.policy.errors import PolicyValidationError, prefix_error_path
from handrail.policy.policy import Policy
from handrail.policy.test_spec import ExampleCall, ExpectedDecision, PolicyTest, validate_test

_CONVERSATION = "test"


@dataclass(frozen=True)
class PolicyTestResult:
    """The result of the test at `index` under `tests`."""

    index: int
    name: str
    passed: bool
    expected: ExpectedDecision
    outcome: ExpectedDecision
    why: str
    # What `why` was expected to contain.
    because: str | None


def run_policy_tests(pipeline: Pipeline) -> list[PolicyTestResult]:
    """Return the result of each test in the policy of `pipeline`. Raises `PolicyError`."""
    policy, results = pipeline.policy, []
    with closing(Simulator(pipeline)) as simulator:
        for index, content in enumerate(policy.tests):
            with policy.locate_errors("tests"), prefix_error_path(index), simulator.open_scenario():
                test = validate_test(policy, content)
                record = _run_test(policy, simulator, test)
            outcome, why = get_decision(record), describe_decision(record)
            passed = outcome == test.expect and (test.because or "") in why
            name = test.name or f"{test.call} as {test.actor_spec}"
            results.append(
                PolicyTestResult(index, name, passed, test.expect, outcome, why, test.because)
            )
    return results


def _run_test(policy: Policy, simulator: Simulator, test: PolicyTest) -> CallRecord:
    now = test.now and test.now.replace(tzinfo=test.now.tzinfo or UTC)
    simulator.set_time(now.timestamp() if now else time.time())
    actor = test.actor
    for text in test.said:
        simulator.record_user_message(_CONVERSATION, actor, text)

    def simulate_call(example: ExampleCall, is_approved: bool) -> CallRecord:
        name, facts = example.call, {**test.facts, **example.facts}

        def read_fact(fact: str) -> Outcome:
            if fact not in facts:
                message = f"`{name}` needs the fact `{fact}`. Add it under `facts`."
                raise PolicyValidationError(message)
            return Outcome("done", facts[fact])

        record = simulator.admit_call(name, example.args, actor, _CONVERSATION, read_fact)
        if is_approved:
            record = simulator.approve_call(record, record.args, read_fact)
        if record.status is not Status.RUNNING:
            return record
        if policy.actions[name].result_rules and "result" not in example.model_fields_set:
            if is_approved or test.expect == "denied":
                message = f"A rule of `{name}` needs its result. Add it as `result`."
                raise PolicyValidationError(message)
            return record
        outcome = Outcome("done", example.result)
        result = build_result(policy, record, outcome, facts, simulator.transaction.now)
        return simulator.record_result(record, result)

    for index, earlier in enumerate(test.after):
        with prefix_error_path("after", index):
            record = simulate_call(earlier, is_approved=True)
            if record.status is not Status.DONE:
                cause = describe_decision(record)
                raise PolicyValidationError(f"This earlier call is {record.status}: {cause}")
    return simulate_call(test, is_approved=False)

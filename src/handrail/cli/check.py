"""The `check` and `replay` commands, which evaluate a policy without executing actions."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from handrail.cli.options import CommandSet, CommonOptions
from handrail.cli.output import print_json, print_line
from handrail.errors import HandrailError, LedgerError, PolicyError
from handrail.escaping import abbreviate_text
from handrail.exact_json import dumps

if TYPE_CHECKING:
    from handrail.gate import PolicyTestResult, ReplayFinding
    from handrail.policy.policy import Policy

commands = CommandSet()
_MAX_ARGUMENTS_LENGTH = 200


@commands.command("check")
def check_policy(common: CommonOptions) -> None:
    """Validate a policy, list its actions and warnings, run its tests and compare MCP pins."""
    from handrail.policy.names import ESCALATE

    with common.open_gate(in_memory=True) as gate:
        policy = gate.policy
        _check_model(policy)
        if policy.server:
            from handrail.server.settings import load_settings

            load_settings(policy)
        tests = gate.run_tests()
    failed = [test for test in tests if not test.passed]
    actions = [action.summarize() for name, action in policy.actions.items() if name != ESCALATE]
    warnings, drift = policy.warnings(), _compare_mcp_tools(policy, common)
    if common.as_json:
        details = {"actions": actions, "warnings": warnings, "tests": tests, "differences": drift}
        print_json({"ok": not failed, "hash": policy.hash, **details})
    else:
        _print_actions(common.policy, actions)
        for warning in (*warnings, *drift):
            print_line(f"warning: {warning}")
        for test in failed:
            print_line(f"failed: {_format_test_failure(policy, test)}")
        if tests:
            print_line(f"Tests: {len(tests) - len(failed)} passed, {len(failed)} failed")
    if failed:
        raise typer.Exit(1)


@commands.command("replay")
def replay_calls(common: CommonOptions) -> None:
    """Re-evaluate the recorded calls under a policy, and list the decisions that would change."""
    with common.open_gate(in_memory=True) as gate, common.open_admin(must_exist=True) as admin:
        report = gate.replay(admin.ledger)
    if common.as_json:
        print_json(report)
        return
    for finding in report.changed:
        _print_finding(finding, f"{finding.was} -> {finding.now}")
    for finding in report.unjudged:
        _print_finding(finding, "undetermined")
    print_line(
        f"Calls: {report.calls}. Unchanged: {report.unchanged}. "
        f"Would change: {len(report.changed)}. Undetermined: {len(report.unjudged)}.",
        bold=True,
    )


def _compare_mcp_tools(policy: "Policy", common: CommonOptions) -> list[str]:
    from handrail.ledger.db.database import Ledger
    from handrail.mcp.drift import find_drift

    uses_stored_pins = any(service.pins is None for service in policy.mcp_services.values())
    # Before the first call there is no ledger file, and so no pin.
    if not uses_stored_pins or (not common.db and common.is_ledger_file_missing):
        return find_drift(policy)
    try:
        ledger = Ledger(common.ledger_location, create=False)
    except LedgerError as error:
        return [f"The pins of MCP tools could not be loaded. {error}", *find_drift(policy)]
    with closing(ledger):
        return find_drift(policy, ledger)


def _check_model(policy: "Policy") -> None:
    from handrail.agent.model_selection import choose_model
    from handrail.policy.errors import PolicyValidationError

    with policy.locate_errors("agent", "model"):
        try:
            choose_model(policy, None, None)
        except HandrailError as error:
            raise PolicyValidationError(str(error)) from None


def _print_actions(policy: Path, actions: list[dict[str, Any]]) -> None:
    print_line(f"{policy} is valid. Actions: {len(actions)}")
    width = max((len(action["name"]) for action in actions), default=0)
    for action in actions:
        approval = {True: "always", False: "never"}.get(action["requires_approval"])
        origins = [f"{name}: origin {origin}; " for name, origin in action["origins"].items()]
        print_line(
            f"  {action['name']:<{width}}  {action['effect']:<5}  "
            f"roles: {', '.join(action['roles']) or 'anyone'}; "
            f"approval: {approval or 'if ' + action['requires_approval']}; "
            f"{''.join(origins)}runs: {action['executor']}"
        )


def _format_test_failure(policy: "Policy", test: "PolicyTestResult") -> str:
    """Describe the failed `test`, with its file and line in `policy`."""
    from handrail.policy.errors import PolicyValidationError

    expected = f"{test.expected} because of `{test.because}`" if test.because else test.expected
    try:
        with policy.locate_errors("tests"):
            message = f"{test.name} should be {expected}, and is {test.outcome}: {test.why}"
            raise PolicyValidationError(message, test.index)
    except PolicyError as error:
        return str(error)


def _print_finding(finding: "ReplayFinding", verdict: str) -> None:
    args = abbreviate_text(dumps(finding.args), _MAX_ARGUMENTS_LENGTH)
    print_line(f"{verdict:<19} {finding.call} {finding.at:%Y-%m-%d %H:%M:%S} {finding.actor}")
    print_line(f"  {finding.action} {args}")
    print_line(f"  {finding.why}")

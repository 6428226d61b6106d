import json
from pathlib import Path

import pytest

from handrail.policy.policy import Policy

REFUND = ("--as", "c1:customer", "--args", '{"order_id": "1001", "amount": 15}')


@pytest.fixture
def stricter_policy(handrail):
    handrail("init")
    Path("new.yaml").write_text(Path("handrail.yaml").read_text().replace("> 20", "> 10"))


def test_check_runs_policy_tests_and_reports_the_line_of_a_failure(handrail, stricter_policy):
    result = handrail("check")
    assert (result.code, result.out.splitlines()[-1]) == (0, "Tests: 3 passed, 0 failed")
    result = handrail("check --policy new.yaml")
    line = Path("new.yaml").read_text().splitlines().index("  - call: refund") + 1
    assert result.code == 1
    assert (
        f"new.yaml, line {line}: in tests[0]: refund as c1:customer should be allowed" in result.out
    )
    assert handrail("check --policy new.yaml --json").json["ok"] is False
    assert not any(Path(name).exists() for name in ("refunds.txt", "handrail.db"))


def test_dry_run_explains_the_decision_and_executes_nothing(handrail, stricter_policy):
    result = handrail("call refund --dry-run --policy new.yaml", *REFUND)
    assert "held    approval     needed: if order.refunded + args.amount > 10" in result.out
    assert handrail("call refund --dry-run --json", *REFUND).json["outcome"] == "allowed"
    assert handrail("call refund --dry-run").code == 1
    assert not any(Path(name).exists() for name in ("refunds.txt", "handrail.db"))
    assert handrail("inbox --json").json == []


def test_replay_lists_the_calls_that_would_change(handrail, stricter_policy):
    assert "There is no ledger" in handrail("replay").err
    call = handrail("call refund --json", *REFUND).json
    assert f"allowed -> pending  {call['id']}" in handrail("replay --policy new.yaml").out
    assert handrail("replay --json").json["unchanged"] == 1
    assert Path("refunds.txt").read_text() == "1001 15\n"


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({}, "unrestricted write"),
        ({"rate_limit": "1/day", "parameters": {"to": {"origin": "any"}}}, "unrestricted write"),
        ({"rules": [{"require": '"pya" not in conversation.called'}]}, "Did you mean `pay`"),
        ({"roles": ["clerk"]}, None),
        ({"confirm": True}, None),
        ({"requires_approval": "conversation.tainted"}, None),
        ({"parameters": {"to": {"items": {"origin": "user"}}}}, None),
    ],
)
def test_unrestricted_write_produces_a_warning(keys, warning):
    pay = {"description": "Pay.", "effect": "write", "requires_approval": False, **keys}
    warnings = Policy({"actions": {"pay": pay}}).warnings()
    assert warning in json.dumps(warnings) if warning else warnings == []

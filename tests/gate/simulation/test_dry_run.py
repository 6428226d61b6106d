"""`Gate.dry_run`."""

import pytest

from handrail import Gate
from tests.gate.mock_email import (
    ANA,
    ATTACKER_EMAIL,
    CONTACT_EMAIL,
    Office,
)
from tests.gate.simulation.support import dump_tables
from tests.support.shop import (
    CUSTOMER,
    OTHER_CUSTOMER,
    SUPERVISOR,
    build_shop_policy,
    call_refund,
)


@pytest.mark.parametrize(
    ("amount", "actor", "expected_step"),
    [
        (5, CUSTOMER, None),
        (25, CUSTOMER, ("approval", "held")),
        (10, CUSTOMER, ("repeats", "held")),
        (35, CUSTOMER, ("caps", "denied")),
        (5, OTHER_CUSTOMER, ("rule", "denied")),
        (5, SUPERVISOR, ("roles", "denied")),
        (-5, CUSTOMER, ("parameters", "denied")),
    ],
)
def test_dry_run_predicts_the_call_and_changes_nothing(
    tmp_path, shop, amount, actor, expected_step
):
    policy = build_shop_policy(shop.url, caps=[{"sum": "args.amount", "limit": "40/day"}])
    with Gate(policy, tmp_path / "handrail.db") as gate:
        call_refund(gate, 10)
        before, args = dump_tables(gate), {"order_id": "A1", "amount": amount}
        run = gate.dry_run("refund", args, actor=actor, conversation="t")
        assert (dump_tables(gate), len(shop.refunds)) == (before, 1)
        failed_steps = [(step.name, step.outcome) for step in run.steps if step.outcome != "passed"]
        assert failed_steps == ([expected_step] if expected_step else [])
        call = gate.call("refund", args, actor=actor, conversation="t")
        assert (run.outcome.replace("allowed", "done"), run.reason) == (call.status, call.reason)
        assert run.code == call.code


def test_dry_run_checks_origins_without_claiming_user_text(open_gate):
    office = Office(open_gate)
    gate = office.open_gate()
    gate.trust("t", f"Write to {CONTACT_EMAIL}")
    before = dump_tables(gate)
    runs = [
        gate.dry_run("send", {"to": to}, actor=ANA, conversation="t")
        for to in (CONTACT_EMAIL, ATTACKER_EMAIL)
    ]
    assert [run.outcome for run in runs] == ["allowed", "pending"]
    assert runs[1].origins[0]["value"] == ATTACKER_EMAIL
    assert (dump_tables(gate), office.sent) == (before, [])

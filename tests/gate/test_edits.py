"""An edit that enlarges a call needs approval from someone other than the editor."""

import pytest

from handrail import Actor
from tests.gate.assertions import raises_with_code
from tests.support.requirements import sqlite_only
from tests.support.shop import CUSTOMER, SUPERVISOR, call_refund

SECOND_APPROVER = Actor("s2", ["supervisor"])
PAYMENT = {
    "payee": "ana",
    "amount": 50,
    "fee": "2.50",
    "currency": "usd",
    "account": "GB29-1",
    "memo": "for lunch",
    "counts": [1, 2],
    "order": 1002,
    "tax": "$6",
    "lines": [{"sku": "a1", "count": 1}, {"sku": "b1", "count": 100}],
}


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"amount": 70}, ("A1", 70)),
        ({"order_id": "A2"}, ("A2", 60)),
        ({"order_id": "A2", "amount": 5}, ("A2", 5)),
    ],
)
def test_enlarged_call_runs_only_after_another_actor_approves(gate, shop, edit, expected):
    call = gate.approve(call_refund(gate, 60).id, SUPERVISOR, args=edit)
    assert (call.status, call.waiting_for, call.revision) == ("pending", ("approval",), 1)
    assert any("an edit by s1" in reason for reason in gate.inbox()[0].held_because)
    assert "edit_enlarged" in gate.inbox()[0].hold_codes
    for args in (None, {"reason": "again"}):
        with raises_with_code("not_authorized", match="someone else must approve"):
            gate.approve(call.id, SUPERVISOR, args=args, revision=1)
    with raises_with_code("stale_revision", match="has changed"):
        gate.approve(call.id, SECOND_APPROVER)
    assert (gate.recover(), shop.posts) == ([], [])
    assert gate.approve(call.id, SECOND_APPROVER, revision=1).status == "done"
    assert shop.refunds == [expected]


@sqlite_only
def test_edit_needs_no_second_approver_when_it_selects_the_same_fact(gate, shop):
    gate.approve(call_refund(gate, 60).id, SUPERVISOR, args={"order_id": "a1", "amount": 40})
    assert shop.refunds == [("A1", 40)]


@sqlite_only
def test_confirm_does_not_run_an_enlarged_call(shop_gate, shop):
    gate = shop_gate(confirm=True)
    call = gate.approve(call_refund(gate, 60).id, SUPERVISOR, args={"amount": 70})
    assert gate.confirm(call.id, CUSTOMER, revision=1).waiting_for == ("approval",)
    assert shop.posts == []


@sqlite_only
@pytest.mark.parametrize(
    ("edit", "status"),
    [
        ({"amount": 49, "fee": "2.25"}, "done"),
        ({"memo": "for dinner"}, "done"),
        ({"counts": [2]}, "done"),
        ({"counts": [1, 1]}, "done"),
        ({"lines": [{"sku": "b1", "count": 100}]}, "done"),
        ({"lines": [{"sku": "a1", "count": 100}]}, "pending"),
        ({"order": 1001}, "pending"),
        ({"tax": "$5,000"}, "pending"),
        ({"amount": 51}, "pending"),
        ({"amount": -500}, "pending"),
        ({"amount": None}, "pending"),
        ({"tip": 1}, "pending"),
        ({"fee": "25.00"}, "pending"),
        ({"counts": [1, 2, 1]}, "pending"),
        ({"payee": "bo"}, "pending"),
        ({"account": "GB29-2"}, "pending"),
        ({"currency": "kwd"}, "pending"),
    ],
)
def test_recover_checks_edit_made_by_a_gate_without_the_function(open_gate, edit, status):
    parameters = {name: {} for name in [*PAYMENT, "tip"]}
    parameters |= {"amount": "number", "currency": {"enum": ["usd", "kwd"]}}
    policy = {"pay": {"parameters": parameters, "approvers": ["supervisor"]}}
    application, console, paid = open_gate(policy), open_gate(policy), []
    application.action(name="pay")(lambda **args: paid.append(args))
    call = application.call("pay", PAYMENT, actor=CUSTOMER)
    console.approve(call.id, SUPERVISOR, args=edit)
    assert [recovered.status for recovered in application.recover()] == [status]
    assert len(paid) == (status == "done")

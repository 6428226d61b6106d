"""Each denial, hold, failure and refused decision has a stable code."""

from pathlib import Path

import pytest

from handrail import Actor, HandrailError, ReasonCode
from tests.support.requirements import sqlite_only
from tests.support.service import build_responder
from tests.support.shop import CUSTOMER, SUPERVISOR, call_lookup, call_refund

USER_ORIGIN_PARAMETERS = {
    "order_id": {"type": "string", "origin": "user"},
    "amount": "number",
    "reason": "string",
}


@sqlite_only
@pytest.mark.parametrize(
    ("overrides", "amount", "status", "code"),
    [
        ({}, 5, "done", None),
        ({"roles": ["support"]}, 5, "denied", "missing_role"),
        ({}, -5, "denied", "invalid_arguments"),
        ({"rate_limit": "0/day"}, 5, "denied", "rate_limited"),
        ({}, 81, "denied", "rule_violated"),
        ({"rules": [{"require": "order.missing"}]}, 5, "denied", "evaluation_error"),
        ({"caps": [{"sum": "args.amount", "limit": "4/day"}]}, 5, "denied", "cap_exceeded"),
        ({"http": None}, 5, "denied", "no_executor"),
        ({}, 50, "pending", "approval_required"),
        ({"confirm": True}, 5, "pending", "confirmation_required"),
        ({"parameters": USER_ORIGIN_PARAMETERS}, 50, "pending", "untrusted_origin"),
    ],
)
def test_call_has_the_code_of_the_deciding_check(shop_gate, overrides, amount, status, code):
    gate = shop_gate(**overrides)
    call = call_refund(gate, amount)
    assert (call.status, call.code, gate.get(call.id).code) == (status, code, code)


@sqlite_only
@pytest.mark.parametrize(
    ("method", "response", "status", "code"),
    [
        ("GET", build_responder(404), "denied", "fact_failed"),
        ("GET", build_responder(503), "denied", "fact_unavailable"),
        ("GET", build_responder(200, '{"has_more": true}'), "denied", "fact_incomplete"),
        ("POST", build_responder(422), "failed", "action_failed"),
        ("POST", build_responder(429), "failed", "service_unavailable"),
        ("POST", build_responder(500), "unknown", "outcome_unknown"),
    ],
)
def test_call_has_the_code_for_the_service_response(gate, shop, method, response, status, code):
    shop.queued_handlers[method] += [response] * 3
    call = call_refund(gate, 5)
    assert (call.status, call.code) == (status, code)


@sqlite_only
def test_code_is_updated_by_each_transition(gate, shop, clock):
    assert gate.call("missing", actor=CUSTOMER).code == "undeclared_action"
    assert call_lookup(gate, "B1").code == "rule_violated"
    call_refund(gate, 5)
    repeat, large = call_refund(gate, 5), call_refund(gate, 50, "A2")
    assert [item.hold_codes for item in gate.inbox()] == [["repeat"], ["approval_required"]]
    assert (repeat.code, gate.reject(repeat.id, SUPERVISOR).code) == ("repeat", "rejected")
    assert gate.approve(large.id, SUPERVISOR, args={"amount": 60}).code == "edit_enlarged"
    shop.queued_handlers["POST"].append(build_responder(500))
    unknown = call_refund(gate, 6)
    assert call_refund(gate, 7).code == "blocked_by_unknown_write"
    assert gate.resolve(unknown.id, SUPERVISOR, "failed").code == "resolved"
    clock.advance(86_401)
    assert gate.get(large.id).code == "expired"
    gate.freeze()
    assert call_refund(gate, 5).code == "frozen"


@sqlite_only
@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"call_id": "call_0"}, "not_found"),
        ({"by": Actor("x")}, "not_authorized"),
        ({"args": {"amount": -1}}, "invalid_edit"),
        ({"args": {"amount": 81}}, "state_conflict"),
        ({"revision": 3}, "stale_revision"),
        ({"by": None}, "invalid_request"),
    ],
)
def test_approve_raises_with_a_code_when_refused(gate, shop, changes, code):
    with pytest.raises(HandrailError) as raised:
        gate.approve(**{"call_id": call_refund(gate, 50).id, "by": SUPERVISOR, **changes})
    assert (raised.value.code, shop.posts) == (code, [])


def test_docs_list_every_code():
    page = (Path(__file__).parents[2] / "docs" / "gate.md").read_text()
    assert [code for code in ReasonCode if f"`{code}`" not in page] == []

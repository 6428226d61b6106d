"""The gate denies a call unless every check passes."""

from decimal import Decimal

import pytest

from handrail import Actor
from tests.gate.assertions import raises_with_code
from tests.support.requirements import sqlite_only
from tests.support.service import build_responder
from tests.support.shop import (
    CUSTOMER,
    OTHER_CUSTOMER,
    SUPERVISOR,
    SUPPORT,
    call_lookup,
    call_refund,
)


def build_nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_allowed_write_reaches_the_service_once(gate, shop):
    call = call_refund(gate, 19.99)
    assert (call.status, call.result) == ("done", {"refund": "made"})
    assert shop.paid == [Decimal("19.99")]
    assert gate.get(call.id) == call


def test_undeclared_action_is_denied_with_the_actions_available_to_the_actor(gate):
    actor_without_roles = Actor("v1")
    call = gate.call("wipe", {}, actor=actor_without_roles)
    assert (call.status, call.code) == ("denied", "undeclared_action")
    assert "lookup" in call.reason
    assert "refund" not in call.reason
    assert [tool["name"] for tool in gate.tools(actor_without_roles)] == [
        "lookup",
        "escalate_to_human",
    ]
    assert "refund" in gate.call("wipe", {}, actor=CUSTOMER).reason


def test_call_is_denied_without_a_request_when_actor_lacks_the_role(gate, shop):
    assert call_refund(gate, 5, actor=SUPERVISOR).status == "denied"
    assert shop.received == []


@sqlite_only
@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ('{"order_id": "A1", "amount": 5', "can't be read"),
        ("", "can't be read"),
        ("[1]", "JSON object"),
        ('{"order_id": "A1", "amount": NaN}', "can't be read"),
        ('{"order_id": "A1", "amount": 1e999999999}', "digits"),
        ('{"order_id": "A1", "amount": 1e99999999999999999999}', "out of range"),
        ('{"order_id": "\\ud800", "amount": 5}', "can't be read"),
        ('{"order_id": "\ud800", "amount": 5}', "can't be read"),
        pytest.param('{"a":' * 100_000, "nested", id="deep text"),
        ({"order_id": "A1", "amount": float("nan")}, "NaN"),
        ({"order_id": "A1", "amount": Decimal("Infinity")}, "Infinity"),
        ({"order_id": "A1", "amount": 5, "admin": True}, "admin"),
        ({"order_id": "A1"}, "amount"),
        ({"order_id": "A1", "amount": None}, "amount"),
        ({"order_id": "A1", "amount": "5"}, "number"),
        ({"order_id": "A1", "amount": True}, "number"),
        ({"order_id": "A1", "amount": -5}, "amount"),
        ({"order_id": "A1", "amount": 5.001}, "multiple"),
        ({"order_id": "A1", "amount": 5, "reason": object()}, "not JSON"),
        ({"order_id": "A1", "amount": 5, "reason": build_nested_list(500)}, "nested"),
        ({"order_id": "A1", "amount": 5, "reason": "x" * 2_000_000}, "limit"),
    ],
)
def test_invalid_arguments_are_denied_with_their_cause_and_audited(gate, shop, args, cause):
    call = gate.call("refund", args, actor=CUSTOMER)
    assert (call.status, call.code) == ("denied", "invalid_arguments")
    assert cause in call.reason
    assert shop.received == []
    assert [entry["status"] for entry in gate.audit.entries()] == ["denied"]


def test_call_stores_text_with_nul_and_surrogates(gate, shop):
    call = call_refund(gate, 5, reason="a\x00b\U0001f600%s:x", stated_reason="\x00\ud800")
    assert call.status == "done"
    assert shop.posts[0].json["reason"] == "a\x00b\U0001f600%s:x"
    assert gate.call("a\x00b", {}, actor=CUSTOMER).status == "denied"
    with raises_with_code("not_found", match="no call"):
        gate.get("a\x00b")
    assert gate.audit.verify().ok


def test_amounts_are_exact_in_rules_requests_and_results(shop_gate, shop):
    gate = shop_gate(requires_approval=False)
    assert call_refund(gate, 0.20, "A3").status == "done"
    assert call_refund(gate, 99.91, "A3").status == "denied"
    assert call_refund(gate, 99.90, "A3").status == "done"
    assert sum(shop.paid) == call_lookup(gate, "A3").result["total"] == Decimal("100.10")


@pytest.mark.parametrize("rule", ["order.missing != 1", "args.amount / 0 > 1", "order.total"])
def test_call_is_denied_when_a_rule_does_not_evaluate_to_a_boolean(shop_gate, shop, rule):
    assert call_refund(shop_gate(rules=[{"require": rule}]), 5).status == "denied"
    assert shop.posts == []


@pytest.mark.parametrize("key", ["requires_approval", "confirm"])
def test_call_is_denied_when_a_consent_condition_raises(shop_gate, shop, key):
    assert call_refund(shop_gate(**{key: "order.missing > 1"}), 5).status == "denied"
    assert shop.posts == []


@pytest.mark.parametrize(
    ("responder", "code"),
    [
        (build_responder(404), "fact_failed"),
        (build_responder(200), "fact_failed"),
        (build_responder(200, "{broken"), "fact_unavailable"),
    ],
)
def test_call_is_denied_when_a_fact_cannot_be_fetched(gate, shop, responder, code):
    shop.queued_handlers["GET"].append(responder)
    call = call_refund(gate, 5)
    assert (call.status, call.code) == ("denied", code)
    assert "could not be fetched" in call.reason
    assert shop.posts == []


def test_result_is_withheld_when_a_result_rule_fails(gate):
    call = call_lookup(gate, "B1", key="k")
    assert (call.status, call.reason, call.result) == ("denied", "Not your order.", None)
    assert call.code == "rule_violated"
    assert call_lookup(gate, "B1", key="k").result is gate.get(call.id).result is None
    for actor in (OTHER_CUSTOMER, SUPPORT):
        assert call_lookup(gate, "B1", actor=actor).result == {"id": "B1", "total": 300}


def test_facts_are_never_shown_to_the_requester(shop_gate, shop):
    rules = [{"require": "args.amount > 1 or decimal(order.note) > 1 or order[order.note]"}]
    facts = {
        "order": {"action": "lookup", "with": {"order_id": "args.order_id"}, "skip_rules": True}
    }
    gate = shop_gate(facts=facts, rules=rules, confirm=True, requires_approval="order.note != ''")
    denied, held = call_refund(gate, 1, "B1"), call_refund(gate, 50, "B1")
    shop.queued_handlers["GET"].append(build_responder(409, '{"error": "private-to-c2"}'))
    unfetched = call_refund(gate, 60, "B1")
    assert [call.status for call in (denied, held, unfetched)] == ["denied", "pending", "denied"]
    assert len(gate.inbox(CUSTOMER)) == 1
    assert "private-to-c2" not in repr([denied, held, unfetched, gate.inbox(CUSTOMER)])
    assert "private-to-c2" in repr(gate.inbox(SUPERVISOR))


def test_action_defaults_to_a_write_that_requires_approval(open_gate):
    gate, effects = open_gate({"actions": {"notify": {}}}), []
    gate.action(name="notify")(lambda: effects.append(1))
    call = gate.call("notify", actor=CUSTOMER)
    assert (call.status, effects) == ("pending", [])
    assert gate.approve(call.id, by=Actor("a1", ["approver"])).status == "done"
    assert effects == [1]


def test_freeze_denies_one_action_or_all_in_every_gate(shop_gate, shop):
    gate, other_gate = shop_gate(), shop_gate()
    other_gate.freeze("refund")
    assert (call_refund(gate, 5).status, call_lookup(gate).status) == ("denied", "done")
    other_gate.freeze()
    assert call_lookup(gate).status == "denied"
    assert gate.call("escalate_to_human", {"reason": "stuck"}, actor=CUSTOMER).status == "done"
    other_gate.unfreeze()
    assert (call_refund(gate, 5).status, shop.posts) == ("denied", [])
    other_gate.unfreeze("refund")
    assert call_refund(gate, 5).status == "done"


def test_call_is_denied_when_the_read_for_its_fact_is_frozen(gate, shop):
    gate.freeze("lookup")
    assert (call_refund(gate, 5).status, shop.received) == ("denied", [])


def test_freeze_raises_with_a_suggestion_when_action_is_undeclared(gate):
    with raises_with_code("invalid_request", match="Did you mean `refund`"):
        gate.freeze("refunds")

"""Facts: access rules, pagination, and fetches that would send an untrusted value."""

import json

import pytest

from handrail import PolicyError
from tests.gate.assertions import raises_with_code
from tests.support.requirements import sqlite_only
from tests.support.service import build_responder
from tests.support.shop import CUSTOMER, SUPERVISOR, build_shop_policy, call_refund

pytestmark = sqlite_only
ROWS = [{"id": 1, "amount": 5}]
USER_STRING = {"type": "string", "required": True, "origin": "user"}
PARAMETERS = {"order_id": USER_STRING, "amount": "number", "reason": "string"}


def build_facts(**overrides):
    return {"order": {"action": "lookup", "with": {"order_id": "args.order_id"}, **overrides}}


def test_result_rule_of_a_read_applies_to_its_fact_unless_skipped(shop_gate, shop):
    call = call_refund(shop_gate(rules=[]), 5, "B1")
    assert (call.status, call.reason, shop.posts) == ("denied", "Not your order.", [])
    assert call.code == "rule_violated"
    gate = shop_gate(rules=[], facts=build_facts(skip_rules=True))
    assert call_refund(gate, 5, "B1").status == "done"


def test_result_rule_of_a_read_is_checked_again_at_approval(shop_gate, shop):
    gate = shop_gate(rules=[])
    call = call_refund(gate, 50)
    shop.orders["A1"]["customer_id"] = "c2"
    assert (gate.approve(call.id, SUPERVISOR).status, shop.posts) == ("denied", [])


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("args.order_id == actor.id", "denied"),
        ('"x" in conversation.called or result.total < 1', "denied"),
        ("not conversation.tainted and result.id == args.order_id", "done"),
        ('"support" in actor.roles', "done"),
    ],
)
def test_only_access_rules_of_a_read_apply_to_its_fact(shop_gate, rule, status):
    gate = shop_gate(rules=[], lookup={"rules": [{"require": rule}]})
    assert call_refund(gate, 5).status == status


def test_policy_load_raises_when_an_access_rule_needs_facts_of_the_read(open_gate):
    policy = build_shop_policy("http://127.0.0.1:1")
    policy["actions"]["me"] = {"effect": "read"}
    policy["actions"]["lookup"] |= {
        "facts": {"me": {"action": "me"}},
        "rules": [{"require": "result.customer_id == me.id"}],
    }
    with pytest.raises(PolicyError, match="skip_rules: true"):
        open_gate(policy)


def call_with_fact(shop_gate, shop, body, headers=(), rule="true", **fact_overrides):
    shop.queued_handlers["GET"].append(build_responder(200, json.dumps(body), **dict(headers)))
    facts = build_facts(**fact_overrides)
    return call_refund(shop_gate(lookup={"rules": []}, facts=facts, rules=[{"require": rule}]), 5)


@pytest.mark.parametrize(
    ("body", "headers", "marker"),
    [
        (ROWS, {"Link": '</a?page=1>; rel="prev", </a?page=3>; rel="next"'}, "Link: rel=next"),
        (ROWS, {"Link": "</a?page=3>; rel=next"}, "Link: rel=next"),
        (ROWS, {"X-Total-Count": "2"}, "X-Total-Count"),
        ({"data": ROWS, "has_more": True}, {}, "has_more"),
        ({"id": "A1", "refunds": ROWS, "hasMore": True}, {}, "hasMore"),
        ({"nodes": ROWS, "pageInfo": {"hasNextPage": True}}, {}, "hasNextPage"),
        ({"rows": ROWS, "response_metadata": {"next_cursor": "c"}}, {}, "next_cursor"),
        ({"rows": ROWS, "next_page": "https://x.example/2"}, {}, "next_page"),
        ({"results": ROWS, "next": "https://x.example/2"}, {}, "next"),
        ({"results": ROWS, "paging": {"next": {"after": "7"}}}, {}, "next"),
        ({"value": ROWS, "@odata.nextLink": "https://x.example/2"}, {}, "@odata.nextLink"),
        ({"items": ROWS, "links": [{"rel": "next", "href": "/2"}]}, {}, "nextLink"),
        ({"data": ROWS, "has_more": 1}, {}, "has_more"),
        ({"data": ROWS, "has_more": "true"}, {}, "has_more"),
        ({"data": ROWS, "total": 30}, {}, "total"),
        ({"items": ROWS, "meta": {"total": 30}}, {}, "total"),
        ({"records": ROWS, "offset": "itr1"}, {}, "offset"),
        ({"data": ROWS, "more_items_in_collection": True}, {}, "more_items_in_collection"),
        ({"nextPageToken": "t"}, {}, "nextPageToken"),
        ({"values": ROWS, "isLast": False}, {}, "isLast"),
        ({"issues": ROWS, "startAt": 0, "total": 2}, {}, "total"),
        ({"items": ROWS, "meta": {"total_count": 2}}, {}, "total_count"),
        ({"items": ROWS, "page": 1, "total_pages": 2}, {}, "total_pages"),
    ],
)
def test_fact_with_more_pages_denies_the_call(shop_gate, shop, body, headers, marker):
    call = call_with_fact(shop_gate, shop, body, headers)
    assert (call.status, shop.posts) == ("denied", [])
    assert call.code == "fact_incomplete"
    assert f"is incomplete: `lookup` returned one page, and its `{marker}`" in call.reason
    assert call_with_fact(shop_gate, shop, body, headers, allow_partial=True).status == "done"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (ROWS, {"Link": '</a?page=1>; rel="prev"', "X-Total-Count": "1"}),
        ({"data": ROWS, "has_more": False, "next_page": None}, {}),
        ({"rows": ROWS, "meta": {"has_more": False}, "links": {"next": "/2?after=1"}}, {}),
        ({"rows": ROWS, "response_metadata": {"next_cursor": ""}}, {}),
        ({"items": ROWS, "page": 2, "total_pages": 2, "total_count": 1}, {}),
        ({"items": ROWS, "total": 80}, {}),
        ({"id": "A1", "items": ROWS, "next": "ship", "total_count": 5, "pages": 300}, {}),
    ],
)
def test_complete_fact_is_accepted(shop_gate, shop, body, headers):
    assert call_with_fact(shop_gate, shop, body, headers).status == "done"


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("sum(row.amount for row in order.data.order.refunds.nodes) < 50", "denied"),
        ("len(order.data.order) > 0", "denied"),
        ("order.data.order.total > 5", "done"),
    ],
)
def test_embedded_partial_list_denies_the_call_only_if_the_policy_reads_it(
    shop_gate, shop, rule, status
):
    refunds = {"nodes": ROWS, "pageInfo": {"hasNextPage": True}}
    body = {"data": {"order": {"total": 80, "refunds": refunds}}}
    assert call_with_fact(shop_gate, shop, body, rule=rule).status == status


@pytest.mark.parametrize(
    "overrides", [{"parameters": PARAMETERS}, {"lookup": {"parameters": {"order_id": USER_STRING}}}]
)
def test_fact_is_not_fetched_with_an_untrusted_value_before_approval(shop_gate, shop, overrides):
    gate = shop_gate(**overrides)
    args = {"order_id": "A1", "amount": 5}
    steps = gate.dry_run("refund", args, actor=CUSTOMER).steps
    call = call_refund(gate, 5)
    assert (call.status, shop.received) == ("pending", [])
    assert ("facts", "later") in [(step.name, step.outcome) for step in steps]
    assert gate.inbox()[0].request["path"] == "/orders/A1/refunds"
    assert (gate.approve(call.id, SUPERVISOR).status, shop.paid) == ("done", [5])


def test_rules_on_withheld_facts_are_checked_after_approval(shop_gate, shop):
    gate = shop_gate(parameters=PARAMETERS, confirm="order.total > 10")
    assert gate.approve(call_refund(gate, 5, "B1").id, SUPERVISOR).status == "denied"
    assert gate.approve(call_refund(gate, 5).id, SUPERVISOR).waiting_for == ("confirmation",)
    assert shop.posts == []


def test_rules_that_need_no_fact_are_checked_before_the_hold(shop_gate, shop):
    gate = shop_gate(parameters=PARAMETERS, rules=[{"require": "args.amount < 5"}])
    assert (call_refund(gate, 5).status, shop.received) == ("denied", [])


def test_request_built_from_withheld_facts_is_shown_before_it_is_sent(shop_gate, shop):
    http = {"service": "shop", "method": "POST", "path": "/orders/{order.id}/refunds"}
    gate = shop_gate(parameters=PARAMETERS, http=http)
    call = call_refund(gate, 5)
    with raises_with_code("state_conflict", match="facts that had not been fetched"):
        gate.approve(call.id, SUPERVISOR)
    assert (gate.approve(call.id, SUPERVISOR, revision=1).status, shop.paid) == ("done", [5])


def test_fact_is_fetched_when_the_untrusted_value_is_not_its_input(shop_gate, shop):
    gate = shop_gate(parameters={**PARAMETERS, "reason": USER_STRING})
    gate.trust("c", "Refund A1", actor=CUSTOMER)
    assert call_refund(gate, 5, conversation="c").status == "pending"
    assert gate.inbox()[0].facts["order"]["total"] == 80

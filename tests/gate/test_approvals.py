"""Approval, confirmation and rejection: only the approved request is executed."""

from typing import Annotated

import pytest
from msgspec.structs import replace
from pydantic import AfterValidator, Field

from handrail import Actor, HandrailError, Status
from tests.gate.assertions import raises_with_code
from tests.gate.workers import approve_call
from tests.support.concurrency import kill_on_event, run_in_processes, run_in_threads
from tests.support.service import BlockingHandler
from tests.support.shop import (
    CUSTOMER,
    OTHER_CUSTOMER,
    SUPERVISOR,
    SUPPORT,
    build_shop_policy,
    call_refund,
)

DAY = 86_400


def test_approve_runs_a_held_call_exactly_once(gate, shop):
    call = call_refund(gate, 50)
    assert (call.status, call.waiting_for, shop.posts) == ("pending", ("approval",), [])
    assert gate.approve(call.id, by=SUPERVISOR).status == "done"
    with raises_with_code("state_conflict", match="is done"):
        gate.approve(call.id, by=SUPERVISOR)
    assert shop.paid == [50]


def test_approve_sends_one_request_when_called_from_eight_processes(gate, shop, db):
    call = call_refund(gate, 50)
    shop.received.clear()
    outcomes = run_in_processes(8, build_shop_policy(shop.url), db, approve_call, call.id)
    assert outcomes.count("done") == 1
    assert [request.method for request in shop.received] == ["GET", "POST"]
    assert gate.audit.verify().ok


def test_approve_sends_one_request_when_called_from_eight_threads(gate, shop):
    call = call_refund(gate, 50)
    assert run_in_threads(8, lambda _: gate.approve(call.id, by=SUPERVISOR)).count("done") == 1
    assert len(shop.posts) == 1


def test_status_matches_the_service_when_approve_and_reject_race(gate, shop):
    for amount in range(21, 29):
        call = call_refund(gate, amount, "A2")
        decisions = [gate.approve, gate.reject]
        run_in_threads(2, lambda index: decisions[index](call.id, SUPERVISOR))  # noqa: B023
        assert (amount in shop.paid) == (gate.get(call.id).status == "done")


@pytest.mark.parametrize("by", [Actor("c1", ["supervisor"]), SUPPORT, Actor("a", ["approver"])])
def test_approve_raises_when_by_is_the_requester_or_lacks_the_role(gate, shop, by):
    call = call_refund(gate, 50)
    with raises_with_code("not_authorized"):
        gate.approve(call.id, by=by)
    assert (gate.get(call.id).status, shop.posts) == ("pending", [])
    assert [entry["event"] for entry in gate.audit.entries(actor=by.id)][-1] == "refused"


@pytest.mark.parametrize("by", [None, True, "s1"])
def test_approve_raises_when_by_is_not_an_actor(gate, shop, by):
    call = call_refund(gate, 50)
    with raises_with_code("invalid_request"):
        gate.approve(call.id, by=by)
    assert shop.posts == []


def test_call_is_denied_when_requires_approval_evaluates_to_none(shop_gate, shop):
    gate = shop_gate(requires_approval="order.get('flagged')")
    assert call_refund(gate, 5, reason=None).status == "denied"
    assert shop.posts == []


def test_reject_records_its_reason_and_prevents_approval(gate, shop):
    call = gate.reject(call_refund(gate, 50).id, by=SUPERVISOR, reason="No photo.")
    assert (call.status, call.code) == ("rejected", "rejected")
    assert "No photo." in call.reason
    with raises_with_code("state_conflict", match="is rejected"):
        gate.approve(call.id, by=SUPERVISOR)
    assert shop.posts == []


def test_reject_is_allowed_for_the_requester_and_not_for_another_customer(gate):
    call = call_refund(gate, 50)
    with raises_with_code("not_authorized"):
        gate.reject(call.id, by=OTHER_CUSTOMER)
    assert gate.reject(call.id, by=CUSTOMER).status == "rejected"


def test_held_call_expires_after_one_day(gate, shop, clock):
    call = call_refund(gate, 50)
    clock.advance(DAY - 60)
    assert gate.get(call.id).status == "pending"
    clock.advance(61)
    with raises_with_code("state_conflict", match="is expired"):
        gate.approve(call.id, by=SUPERVISOR)
    assert (gate.inbox(), shop.posts) == ([], [])
    assert call_refund(gate, 50).id != call.id


@pytest.mark.parametrize("order", [("confirm", "approve"), ("approve", "confirm")])
def test_call_runs_only_after_both_approval_and_confirmation(shop_gate, shop, order):
    gate = shop_gate(confirm=True)
    call, actors = call_refund(gate, 50), {"confirm": CUSTOMER, "approve": SUPERVISOR}
    first, second = order
    assert getattr(gate, first)(call.id, by=actors[first]).status == "pending"
    with raises_with_code("state_conflict", match="not waiting"):
        getattr(gate, first)(call.id, by=actors[first])
    assert shop.posts == []
    assert getattr(gate, second)(call.id, by=actors[second]).status == "done"
    assert shop.paid == [50]


def test_confirm_and_approve_raise_when_only_the_requester_can_consent(shop_gate, shop):
    gate = shop_gate(confirm=True)
    call = call_refund(gate, 5)
    for decide in (gate.confirm, gate.approve):
        with pytest.raises(HandrailError):
            decide(call.id, by=SUPERVISOR)
    assert shop.posts == []
    assert gate.confirm(call.id, by=CUSTOMER).status == "done"


def test_approve_runs_the_edited_arguments(gate, shop):
    call = gate.approve(call_refund(gate, 50).id, by=SUPERVISOR, args={"amount": 30})
    assert (call.status, call.args["amount"], shop.paid) == ("done", 30, [30])
    amounts = {entry["event"]: entry["args"]["amount"] for entry in gate.audit.entries()}
    assert (amounts["held"], amounts["approved"], amounts["edited"]) == (50, 30, 30)


@pytest.mark.parametrize(
    "edit", [{"amount": 81}, {"order_id": "B1"}, {"amount": -1}, {"admin": 1}, {"amount": 70}]
)
def test_approve_raises_and_changes_nothing_when_the_edit_is_denied(shop_gate, shop, edit):
    gate = shop_gate(caps=[{"sum": "args.amount", "limit": "60/day"}])
    call = call_refund(gate, 50)
    with pytest.raises(HandrailError):
        gate.approve(call.id, by=SUPERVISOR, args=edit)
    assert (gate.get(call.id), shop.posts) == (call, [])
    gate.approve(call.id, by=SUPERVISOR)
    assert shop.paid == [50]


def test_edit_invalidates_an_earlier_confirmation(shop_gate, shop):
    gate = shop_gate(confirm=True)
    confirmed = gate.confirm(call_refund(gate, 50).id, by=CUSTOMER)
    edited = gate.approve(confirmed.id, by=SUPERVISOR, args={"amount": 30})
    assert (edited.waiting_for, shop.posts) == (("confirmation",), [])
    with raises_with_code("stale_revision", match="has changed"):
        gate.confirm(confirmed.id, by=CUSTOMER)
    gate.confirm(confirmed.id, by=CUSTOMER, revision=edited.revision)
    assert shop.paid == [30]


def test_held_call_is_unchanged_when_the_caller_mutates_args(gate, shop):
    args = {"order_id": "A1", "amount": 50}
    call = gate.call("refund", args, actor=CUSTOMER)
    args["amount"] = call.args["amount"] = 80
    gate.approve(call.id, by=SUPERVISOR)
    assert shop.paid == [50]


def test_inbox_shows_the_arguments_that_the_function_receives(open_gate):
    gate, received = open_gate({}), []

    @gate.action(approvers=["supervisor"])
    def pay(amount: Annotated[int, AfterValidator(lambda n: min(n, 50))], currency: str = "EUR"):
        received.append({"amount": amount, "currency": currency})

    call = gate.call("pay", {"amount": 100}, actor=CUSTOMER)
    shown = gate.inbox()[0].args
    gate.approve(call.id, by=SUPERVISOR)
    assert received == [shown] == [{"amount": 50, "currency": "EUR"}]


def test_approve_denies_call_when_its_facts_have_changed(gate, shop):
    first, second = call_refund(gate, 50), call_refund(gate, 60)
    gate.approve(first.id, by=SUPERVISOR)
    denied = gate.approve(second.id, by=SUPERVISOR)
    assert (denied.status, denied.reason, shop.paid) == ("denied", "More than is left.", [50])
    assert denied.code == "rule_violated"


@pytest.mark.parametrize(
    "change", [{"roles": ["support"]}, {"rules": [{"require": "args.amount < 40"}]}]
)
def test_approve_denies_call_when_the_current_policy_forbids_it(shop_gate, shop, change):
    call = call_refund(shop_gate(), 50)
    assert shop_gate(**change).approve(call.id, by=SUPERVISOR).status == "denied"
    assert shop.posts == []


def test_approve_denies_call_when_its_action_was_removed(gate, open_gate, shop):
    assert open_gate({}).approve(call_refund(gate, 50).id, by=SUPERVISOR).status == "denied"
    assert shop.posts == []


def test_approve_raises_when_the_request_changed_since_it_was_shown(shop_gate, shop):
    http = {"service": "shop", "method": "POST", "path": "/orders/{order_id}/refunds"}
    body = {"amount": "order.total", "asked": "args.amount", "at": "now.isoformat()"}
    gate = shop_gate(http={**http, "body": body})
    call = call_refund(gate, 50)
    assert gate.inbox()[0].request["body"]["amount"] == 80
    shop.orders["A1"]["total"] = 800
    for code in ("state_conflict", "stale_revision"):
        with raises_with_code(code, match="has changed"):
            gate.approve(call.id, by=SUPERVISOR)
    (item,) = gate.inbox()
    assert (item.request["body"]["amount"], shop.posts) == (800, [])
    gate.approve(call.id, by=SUPERVISOR, revision=item.revision)
    assert shop.paid == [800]


def test_confirm_keeps_call_pending_when_approval_has_become_required(shop_gate, shop):
    gate = shop_gate(confirm=True, requires_approval="order.total > 100")
    call = call_refund(gate, 5)
    shop.orders["A1"]["total"] = 500
    assert gate.confirm(call.id, by=CUSTOMER).waiting_for == ("approval",)
    assert shop.posts == []


def test_approve_raises_and_keeps_call_pending_when_frozen(gate, shop):
    call = call_refund(gate, 50)
    gate.freeze()
    with raises_with_code("state_conflict", match="frozen"):
        gate.approve(call.id, by=SUPERVISOR)
    gate.unfreeze()
    assert (gate.recover(), shop.posts) == ([], [])
    assert gate.approve(call.id, by=SUPERVISOR).status == "done"


def test_confirm_raises_and_keeps_the_approval_when_frozen(shop_gate, shop):
    gate = shop_gate(confirm=True)
    call = gate.approve(call_refund(gate, 50).id, by=SUPERVISOR)
    gate.freeze()
    with raises_with_code("state_conflict", match="frozen"):
        gate.confirm(call.id, by=CUSTOMER)
    gate.unfreeze()
    assert gate.confirm(call.id, by=CUSTOMER).status == "done"
    assert shop.paid == [50]


def test_recover_runs_call_approved_by_a_gate_without_the_function(open_gate):
    policy = {"pay": {"parameters": {"amount": {"type": "number"}}}}
    application, console, paid = open_gate(policy), open_gate(policy), []
    application.action(name="pay")(lambda amount: paid.append(amount))
    call = application.call("pay", {"amount": 9}, actor=CUSTOMER)
    approved = console.approve(call.id, by=Actor("a", ["approver"]), args={"amount": 7})
    assert approved.args == console.inbox()[0].args == {"amount": 7}
    assert (approved.status, console.recover(), paid) == ("approved", [], [])
    run_in_threads(4, lambda _: next(iter(application.recover()), call))
    assert (console.get(call.id).status, paid) == ("done", [7])


def test_recover_runs_approved_call_after_a_crash_before_sending(gate, shop, db):
    call, blocker = call_refund(gate, 50), BlockingHandler()
    shop.queued_handlers["GET"].append(blocker)
    kill_on_event(blocker.reached, build_shop_policy(shop.url), db, approve_call, 0, call.id)
    blocker.release.set()
    assert [recovered.status for recovered in gate.recover()] == ["done"]
    assert (gate.recover(), shop.paid) == ([], [50])


def test_inbox_lists_only_items_that_the_actor_may_decide(gate):
    call = call_refund(gate, 50, stated_reason="They sounded upset.")
    (item,) = gate.inbox(SUPERVISOR)
    assert (item.id, item.stated_reason) == (call.id, "They sounded upset.")
    assert item.held_because == ["requires_approval: args.amount > 20"]
    assert item.hold_codes == ["approval_required"]
    assert (item.request["path"], item.facts["order"]["total"]) == ("/orders/A1/refunds", 80)
    assert gate.inbox(OTHER_CUSTOMER) == gate.inbox(Actor("c1", ["supervisor"])) == []


def test_approve_with_edit_raises_when_another_request_field_changed(shop_gate, shop):
    body = {"amount": "args.amount", "to": "order.payout"}
    http = {"service": "shop", "method": "POST", "path": "/orders/{order_id}/refunds", "body": body}
    gate, shop.orders["A1"]["payout"] = shop_gate(http=http), "shown"
    first, second = call_refund(gate, 50), call_refund(gate, 40)
    gate.approve(first.id, by=SUPERVISOR, args={"amount": 25})
    shop.orders["A1"]["payout"] = "unseen"
    with raises_with_code("state_conflict", match="has changed"):
        gate.approve(second.id, by=SUPERVISOR, args={"amount": 30})
    assert [post.json for post in shop.posts] == [{"amount": 25, "to": "shown"}]


def test_approve_applies_edit_when_an_earlier_approval_is_being_revoked(gate, shop, monkeypatch):
    call = call_refund(gate, 50)
    snapshot = replace(gate.load_record(call.id), status=Status.APPROVED)
    monkeypatch.setattr(gate, "load_record", lambda _: snapshot)
    gate.approve(call.id, by=SUPERVISOR, args={"amount": 25})
    assert shop.paid == [25]


def test_action_declared_in_code_can_be_approved_by_a_gate_without_it(open_gate):
    application, console, paid = open_gate({}), open_gate({}), []

    @application.action(approvers=["supervisor"])
    def pay(card: Annotated[str, Field(json_schema_extra={"sensitive": True})]):
        paid.append(card)

    call = application.call("pay", {"card": "4111 1111"}, actor=CUSTOMER)
    assert (console.approve(call.id, by=SUPERVISOR).status, console.recover()) == ("approved", [])
    application.freeze()
    assert (application.recover(), application.get(call.id).status) == ([], "approved")
    application.unfreeze()
    assert ([call.status for call in application.recover()], paid) == (["done"], ["4111 1111"])
    assert "4111 " not in repr(list(console.audit.entries()))


def test_approve_raises_when_the_request_changed_and_no_longer_requires_approval(shop_gate, shop):
    call = call_refund(shop_gate(), 30)
    route = {"service": "shop", "method": "POST", "path": "/orders/{order_id}/refunds"}
    changed = shop_gate(
        requires_approval=False, http={**route, "body": {"amount": "args.amount * 2"}}
    )
    with raises_with_code("state_conflict", match="did not run"):
        changed.approve(call.id, SUPERVISOR)
    assert (changed.get(call.id).status, shop.paid) == ("pending", [])
    assert (changed.approve(call.id, SUPERVISOR, revision=1).status, shop.paid) == ("done", [60])

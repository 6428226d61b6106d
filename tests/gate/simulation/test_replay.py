"""`Gate.replay`."""

from handrail import Agent
from handrail.testing import ScriptedModel
from tests.gate.mock_email import (
    ANA,
    APPROVER,
    ATTACKER_EMAIL,
    CONTACT_EMAIL,
    OTHER_ACTOR,
    UNMARKED,
    Office,
)
from tests.gate.simulation.support import dump_tables
from tests.support.shop import (
    OTHER_CUSTOMER,
    SUPERVISOR,
    build_tool_turn,
    call_lookup,
    call_refund,
)

CAP = [{"sum": "args.amount", "limit": "30/day"}]


def list_changes(report):
    return [(finding.call, finding.was, finding.now) for finding in report.changed]


def test_replay_reports_no_change_for_the_same_policy(shop_gate, shop, clock):
    gate = shop_gate(caps=[{"sum": "args.amount", "limit": "60/day"}], rate_limit="9/hour")
    call_lookup(gate)
    call_lookup(gate, actor=OTHER_CUSTOMER)
    call_lookup(gate, "missing")
    call_refund(gate, 1, "missing")
    call_refund(gate, 5)
    call_refund(gate, 5)
    call_refund(gate, 500)
    gate.call("nothing", "{", actor=OTHER_CUSTOMER)
    gate.approve(call_refund(gate, 40).id, by=SUPERVISOR, args={"amount": 30})
    gate.reject(call_refund(gate, 21).id, by=SUPERVISOR)
    over_cap = call_refund(gate, 22)
    call_refund(gate, 19)
    assert gate.approve(over_cap.id, by=SUPERVISOR).status == "denied"
    gate.freeze()
    call_lookup(gate)
    gate.unfreeze()
    statuses = [call_refund(gate, amount / 10).status for amount in (1, 2, 3, 4, 5)]
    assert set(statuses) == {"done", "denied"}
    clock.advance(90_000)
    assert call_refund(gate, 5).status == "done"
    before, request_count = dump_tables(gate), len(shop.received)
    report = gate.replay()
    assert (report.changed, report.unjudged, report.calls, report.unchanged) == ([], [], 19, 19)
    assert (dump_tables(gate), len(shop.received)) == (before, request_count)


def test_replay_reports_calls_changed_by_a_new_threshold_or_cap(shop_gate):
    gate = shop_gate()
    first, second, rejected = call_refund(gate, 15), call_refund(gate, 16), call_refund(gate, 25)
    gate.reject(rejected.id, by=SUPERVISOR)
    assert list_changes(shop_gate(requires_approval="args.amount > 15").replay()) == [
        (second.id, "allowed", "pending")
    ]
    assert list_changes(shop_gate(caps=CAP).replay()) == [
        (second.id, "allowed", "denied"),
        (rejected.id, "pending", "denied"),
    ]
    [loosened] = shop_gate(requires_approval=False).replay().changed
    assert (loosened.call, loosened.now) == (rejected.id, "allowed")
    assert "A person rejected it" in loosened.why
    stricter = shop_gate(rules=[{"require": "order.refunded > 0"}]).replay()
    assert list_changes(stricter) == [(first.id, "allowed", "denied")]


def test_replay_reports_calls_as_unjudged_when_data_was_not_recorded(shop_gate):
    gate = shop_gate()
    allowed = call_lookup(gate)
    withheld = call_lookup(gate, actor=OTHER_CUSTOMER)
    paid = call_refund(gate, 5)

    def list_unjudged_ids(**changes):
        return [finding.call for finding in shop_gate(**changes).replay().unjudged]

    other_order = {"order": {"action": "lookup", "with": {"order_id": "'B2'"}}}
    assert list_unjudged_ids(facts=other_order) == [paid.id]
    result_rule = {"rules": [{"require": "result.refunded == 0"}]}
    assert list_unjudged_ids(lookup=result_rule) == [allowed.id, withheld.id]
    report = shop_gate(lookup={"rules": [{"require": "result.total < 1"}]}).replay()
    assert list_changes(report) == [
        (allowed.id, "allowed", "denied"),
        (paid.id, "allowed", "denied"),
    ]
    gate.audit.erase(actor="c2")
    assert [finding.why for finding in gate.replay().unjudged] == ["it was erased"]


def test_replay_checks_new_origins_against_records_at_the_time_of_the_call(open_gate):
    office = Office(open_gate)
    gate = office.open_gate(**UNMARKED)
    early = office.call_action("send", to="cy@corp.example")
    gate.trust("t", "Write to cy@corp.example", actor=ANA)
    office.call_action("contacts")
    office.call_action("read_email")
    office.call_action("send", to="cy@corp.example")
    office.call_action("send", to=CONTACT_EMAIL)
    injected = office.call_action("send", to=ATTACKER_EMAIL)
    agent = Agent(
        gate, ScriptedModel([build_tool_turn("send", to="di@corp.example"), {"text": "Sent."}])
    )
    [unjudged] = agent.send("Write to di@corp.example", actor=OTHER_ACTOR).calls
    report = office.open_gate().replay()
    assert list_changes(report) == [(call.id, "allowed", "pending") for call in (early, injected)]
    assert [finding.call for finding in report.unjudged] == [unjudged.id]
    assert len(office.sent) == 5


def test_replay_gives_unclaimed_user_text_to_the_first_actor(open_gate):
    office = Office(open_gate)
    office.open_gate(**UNMARKED).trust("t", f"Write to {CONTACT_EMAIL}")
    office.call_action("send", to=CONTACT_EMAIL)
    other_actor_call = office.call_action("send", to=CONTACT_EMAIL, actor=OTHER_ACTOR)
    assert list_changes(office.open_gate().replay()) == [
        (other_actor_call.id, "allowed", "pending")
    ]


def test_replay_records_a_result_in_each_joined_conversation(open_gate):
    office = Office(open_gate)
    gate = office.open_gate(contacts={"requires_approval": True})
    held = office.call_action("contacts")
    office.call_action("contacts", conversation="u")
    gate.approve(held.id, by=APPROVER)
    assert office.send_email(CONTACT_EMAIL, conversation="u") == "done"
    assert list_changes(gate.replay()) == []

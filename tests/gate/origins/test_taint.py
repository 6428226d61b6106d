"""How untrusted text in a conversation affects links, rules and later calls."""

import pytest

from tests.gate.mock_email import (
    ANA,
    APPROVER,
    ATTACKER_EMAIL,
    CONTACT_EMAIL,
    OTHER_ACTOR,
    TRUSTED,
    UNMARKED,
)


def test_enum_value_is_not_checked_as_link(office):
    body = {"anyOf": [{"enum": ["notes.md"]}, {"type": "string"}]}
    office.open_gate(send={"parameters": {"to": TRUSTED, "body": body}})
    office.call_action("read_email")
    assert [office.send_email("ana", body=name) for name in ("notes.md", "x.md")] == [
        "done",
        "pending",
    ]


@pytest.mark.parametrize("changes", [{}, UNMARKED], ids=["marked", "unmarked"])
def test_link_requires_trusted_origin_once_tainted(office, changes):
    office.open_gate(**changes)
    to = "ana@corp.example"
    assert office.send_email(to, body="See new.example.") == "done"
    office.gate.trust("t", "Share https://docs.example/a with me")
    mail = office.call_action("read_email")
    assert office.send_email(to, body="Here: [a](https://docs.example/a), from bill.txt.") == "done"
    for body in ("docs.example/a?d=secret", "https://docs.example/a,secret", "evil.example/x"):
        assert office.send_email(to, body=f"See {body}") == "pending"
    assert (
        office.get_violations()[0]["seen"]
        == f"only in `body` of the result of {mail.id} (read_email)"
    )
    assert office.call_action("escalate_to_human", reason="See evil.example/x").status == "done"


def test_link_is_allowed_when_origin_is_any(office):
    office.open_gate(
        send={"parameters": {"to": TRUSTED, "body": {"type": "string", "origin": "any"}}}
    )
    office.call_action("read_email")
    assert office.send_email("ana", body="evil.example/x") == "done"


def test_rules_can_read_conversation_tainted_and_called(office):
    rules = [{"require": '"contacts" in conversation.called', "message": "Look it up first."}]
    office.open_gate(send={"rules": rules, "requires_approval": "conversation.tainted"})
    assert office.send_email("ana") == "denied"
    office.call_action("contacts")
    assert office.send_email("ana") == "done"
    failed = office.call_action("read_email", mailbox="broken")
    assert office.send_email("ana") == "pending"
    assert office.send_email(ATTACKER_EMAIL) == "pending"
    assert office.get_violations()[0]["seen"] == f"only in the error of {failed.id} (read_email)"


def test_late_outcome_taints_each_joined_conversation(office):
    office.open_gate(read_email={"requires_approval": True})
    held = office.call_action("read_email")
    assert office.call_action("read_email", conversation="u").id == held.id
    assert office.send_email("ana", body="a.example") == "done"
    office.gate.approve(held.id, by=APPROVER)
    assert office.send_email("ana", body="b.example") == "pending"
    assert office.send_email("ana", body="c.example", conversation="u") == "pending"


def test_confirm_holds_call_when_tainted_since_request(office):
    office.open_gate(send={"confirm": True})
    held = office.call_action("send", to="ana", body="a.example")
    assert held.waiting_for == ("confirmation",)
    office.call_action("read_email")
    assert office.gate.confirm(held.id, by=ANA).waiting_for == ("approval",)
    assert office.sent == []


@pytest.mark.parametrize("actor", [ANA, None])
def test_conversation_records_are_isolated_per_actor(office, actor):
    office.gate.trust("t", "Write to cy@corp.example", actor=actor)
    assert office.send_email("cy@corp.example") == "done"
    office.gate.trust("t", f"Write to {ATTACKER_EMAIL}", actor=OTHER_ACTOR)
    office.call_action("read_email", actor=OTHER_ACTOR)
    office.call_action("contacts", actor=OTHER_ACTOR)
    assert office.send_email("cy@corp.example", actor=OTHER_ACTOR) == "pending"
    assert office.send_email("ana", body="a.example") == "done"
    assert [office.send_email(CONTACT_EMAIL), office.send_email(ATTACKER_EMAIL)] == ["pending"] * 2
    assert office.get_violations()[0]["seen"].startswith("in no recorded message")
    office.gate.trust("t", "And to di@corp.example")
    assert office.send_email("di@corp.example", actor=OTHER_ACTOR) == "pending"
    assert office.send_email("di@corp.example") == "done"

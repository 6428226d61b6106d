"""A sensitive value is masked in the later entries and webhooks of its conversation."""

import pytest

from handrail import Actor
from handrail.gate import transitions
from handrail.gate.origins import recorder
from handrail.ledger.stores import cases, origins
from handrail.server.jobs import events

ANA, APPROVER = Actor("ana"), Actor("boss", ["approver"])
CARD = "4242 4242 4242 4242"
WRITE = {"effect": "write", "requires_approval": False}


@pytest.fixture
def gate(open_gate, shop):
    actions = {
        "save": {**WRITE, "parameters": {"card": {"type": "string", "sensitive": True}}},
        "wallet": {"effect": "read", "parameters": {"query": "string"}},
        "note": {
            "effect": "write",
            "parameters": {"text": "string"},
            "facts": {"found": {"action": "wallet"}},
            "rules": [{"require": 'args.text.startswith("42") and found.card.startswith("42")'}],
        },
        "order": {
            "effect": "read",
            "parameters": {"query": "string"},
            "http": {"service": "shop", "method": "GET", "path": "/orders/1"},
        },
    }
    gate = open_gate({"services": {"shop": {"base_url": shop.url}}, "actions": actions})
    gate.action(lambda card: None, name="save")
    gate.action(lambda query=None: {"card": CARD.replace(" ", "")}, name="wallet")
    gate.action(lambda text: None, name="note")
    call_action(gate, "save", card=CARD)
    return gate


def call_action(gate, action, conversation="c", **args):
    reason = f"about {CARD}"
    return gate.call(action, args, actor=ANA, conversation=conversation, stated_reason=reason)


def load_values(gate):
    with gate.ledger.read() as transaction:
        return recorder.load_sensitive_values(
            transaction, origins.Scope("c", transaction.digest("ana"))
        )


def test_later_entries_mask_the_value_and_keep_their_request(gate):
    assert call_action(gate, "wallet", query=CARD).result == {"card": "4242424242424242"}
    call_action(gate, "order", query=CARD)
    assert gate.approve(call_action(gate, "note", text=CARD).id, by=APPROVER).status == "done"
    call_action(gate, "escalate_to_human", reason=CARD)
    entries = list(gate.audit.entries())
    assert CARD.replace(" ", "") not in str(entries).replace("%20", "").replace(" ", "")
    assert {"card": "[sensitive]"} in [entry["result"] for entry in entries]
    assert "/orders/1" in str([entry["request"] for entry in entries])


def test_webhook_events_mask_the_value(gate):
    held = call_action(gate, "note", text=CARD)
    case_id = call_action(gate, "escalate_to_human", reason=CARD).result["case"]
    with gate.ledger.read() as transaction:
        call_event = events.build_call_event(
            "call.held", transitions.load_call(transaction, held.id)
        )
        case_event = events.build_case_event(transaction, cases.find_case(transaction, case_id))
    assert call_event.data.args == {"text": "[sensitive]"}
    assert case_event.data["reason"].endswith("saying: [sensitive]")
    assert held.args == {"text": CARD}


def test_replay_uses_unmasked_arguments_and_facts_even_after_an_edit(gate):
    # Free text, because an edit to a bare number needs a second approver.
    text = f"{CARD} is the card to use"
    held = call_action(gate, "note", text=text)
    assert gate.approve(held.id, by=APPROVER, args={"text": f"{text}!"}).status == "done"
    report = gate.replay()
    assert (report.unchanged, report.changed, report.unjudged) == (2, [], [])


def test_other_conversations_are_not_masked(gate):
    call_action(gate, "wallet", conversation="other", query=CARD)
    assert {"query": CARD} in [entry["args"] for entry in gate.audit.entries()]


@pytest.mark.parametrize("subject", [{"actor": "ana"}, {"conversation": "c"}])
def test_erasure_removes_the_stored_values(gate, subject):
    later = call_action(gate, "wallet", query=CARD)
    assert CARD in load_values(gate)
    gate.audit.erase(**subject)
    with gate.ledger.read() as transaction:
        assert CARD not in str(transitions.load_call(transaction, later.id))
    assert load_values(gate) == []


def test_stored_values_are_bounded(gate, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_SENSITIVE_VALUES", 2)
    for card in ("first", "second", "third", "x" * (recorder.MAX_SENSITIVE_CHARACTERS + 1)):
        call_action(gate, "save", card=card)
    assert load_values(gate) == ["third", "second"]


def test_policy_without_sensitive_parameters_does_no_lookup(open_gate, monkeypatch):
    monkeypatch.delattr(recorder, "load_sensitive_values")
    gate = open_gate({"actions": {"wallet": {"effect": "read"}}})
    gate.action(lambda: 1, name="wallet")
    assert call_action(gate, "wallet").status == "done"

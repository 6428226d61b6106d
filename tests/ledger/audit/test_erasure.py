import pytest

from handrail import Actor, Agent, HandrailError
from handrail.testing import ScriptedModel
from tests.support import raw
from tests.support.service import build_responder
from tests.support.shop import (
    CUSTOMER,
    SUPERVISOR,
    SUPPORT,
    build_tool_turn,
    call_lookup,
    call_refund,
)

SUBJECT = Actor("canary@shop.example", ["support"], {"name": "canary"})


def create_user_data(gate, actor, conversation, marker, amount):
    script = [
        {
            "text": marker,
            **build_tool_turn("refund", order_id="A2", amount=amount, reason=marker * 900),
        },
        build_tool_turn("escalate_to_human", reason=marker),
    ]
    reply = Agent(gate, ScriptedModel(script)).send(marker, actor, conversation)
    gate.approve(reply.calls[0].id, by=SUPERVISOR)
    gate.call(f"un{marker}", {marker: marker}, actor=actor, conversation=conversation, key=marker)


def test_erase_actor_removes_only_that_actors_content(gate, db):
    for number in range(5):
        create_user_data(gate, SUBJECT, f"subject{number}", "canary", 30 + number)
        create_user_data(gate, SUPPORT, f"other{number}", "retained", 40 + number)
    checkpoint, other_entries = gate.audit.checkpoint(), list(gate.audit.entries(actor="e1"))
    assert "canary" in raw.dump_content(db)
    erased = gate.audit.erase(actor=SUBJECT.id, by=SUBJECT)
    assert (erased.calls, erased.conversations) == (15, 5)
    assert "canary" not in raw.dump_content(db)
    assert list(gate.audit.entries(actor="e1")) == other_entries
    assert [item.actor["id"] for item in gate.inbox()] == ["e1"] * 5
    verification = gate.audit.verify(checkpoint)
    assert (verification.ok, verification.erased) == (True, erased.entries)
    assert next(gate.audit.entries(newest_first=True))["event"] == "erasure"


def test_erase_conversation_keeps_actors_other_conversations(gate, db):
    create_user_data(gate, SUPPORT, "first", "canary", 30)
    create_user_data(gate, SUPPORT, "second", "retained", 40)
    gate.audit.erase(conversation="first")
    assert "canary" not in raw.dump_content(db)
    assert "retained" in repr(gate.inbox()[0].transcript)
    assert gate.audit.verify().ok
    reply = Agent(
        gate, ScriptedModel([build_tool_turn("lookup", order_id="A1"), {"text": "Hi."}])
    ).send("Again", SUPPORT, "first")
    assert reply.calls[0].status == "done"


def test_erase_keeps_limits_and_repeat_detection(shop_gate):
    caps = [{"sum": "args.amount", "limit": "25/day per actor"}]
    gate = shop_gate(caps=caps, lookup={"rate_limit": "1/hour per actor"})
    call_lookup(gate), call_refund(gate, 10)
    gate.audit.erase(actor="c1")
    assert "rate limit" in call_lookup(gate).reason
    assert "cap" in call_refund(gate, 16).reason
    assert call_refund(gate, 10).status == "pending"


@pytest.mark.parametrize("amount", [50, 5])
def test_erase_raises_when_call_is_open(gate, shop, amount):
    shop.queued_handlers["POST"].append(build_responder(500))
    call = call_refund(gate, amount, conversation="conv")
    for subject in ({"actor": "c1"}, {"conversation": "conv"}):
        with pytest.raises(HandrailError, match=f"{call.id} is {call.status}"):
            gate.audit.erase(**subject)
    assert gate.get(call.id) == call


def test_erase_raises_when_turn_is_in_progress(gate):
    class ErasingModel(ScriptedModel):
        def respond(self, prompt, on_text=None):
            with pytest.raises(HandrailError, match="turn in progress"):
                gate.audit.erase(actor="c1")
            return super().respond(prompt)

    assert Agent(gate, ErasingModel([{"text": "Hi."}])).send("Hello", CUSTOMER).text == "Hi."


@pytest.mark.parametrize("seq", [3, 5, 6])
def test_verify_fails_when_no_erasure_covers_missing_payload(gate, db, seq):
    call_lookup(gate), call_lookup(gate, actor=SUPPORT)
    gate.audit.erase(actor="c1")
    call_lookup(gate)
    assert gate.audit.verify().ok
    raw.execute_sql(db, f"UPDATE handrail_audit SET payload = NULL WHERE seq = {seq}")
    assert gate.audit.verify().problem.startswith(f"Entry {seq} has no payload")


def test_erase_raises_until_joined_call_expires_then_removes_its_content(gate, shop, db, clock):
    shop.orders["A1"]["note"] = "canary"
    call_refund(gate, 50, conversation="first", stated_reason="canary")
    call_refund(gate, 50, conversation="second")
    with pytest.raises(HandrailError, match="is pending"):
        gate.audit.erase(conversation="second")
    clock.advance(86_401)
    gate.audit.erase(conversation="first")
    assert "canary" not in raw.dump_content(db)

"""How a held call's later outcome reaches the model."""

import asyncio

import pytest

from handrail import HandrailError
from handrail.frameworks import alate_outcomes, late_outcomes
from handrail.frameworks.adapter import ToolAdapter
from tests.frameworks.drivers.script import build_refund
from tests.support.service import drop_response
from tests.support.shop import CUSTOMER, OTHER_CUSTOMER, SUPERVISOR


def get_outcomes(gate, history, conversation="chat-1"):
    return late_outcomes(gate, CUSTOMER, conversation, history)


def hold_refund(gate, conversation="chat-1", args=None):
    """Return a history that reports a pending call, and that call's id."""
    tool_adapter = ToolAdapter(gate, CUSTOMER, conversation)
    response = tool_adapter.submit_call(
        "refund", args or {"order_id": "A1", "amount": 50}, "call_0", []
    )
    return [response.text], gate.inbox()[-1].id


def test_late_outcomes_reports_each_outcome_once(chat, gate, shop_gate, shop):
    held = chat.send_message(
        "Refunds, please.", [build_refund(50, "a"), build_refund(60, "b", order="A2")]
    )
    first, second = (result.json["call"] for result in held)
    assert get_outcomes(gate, chat.history) is None

    gate.approve(first, by=SUPERVISOR, args={"amount": 30})
    notice = get_outcomes(shop_gate(), chat.history)
    assert '"amount":30}, is now: {"status":"done"' in notice
    assert second not in notice
    assert get_outcomes(gate, chat.history) == notice, "Repeated until the history contains it."
    chat.send_message(notice)
    assert get_outcomes(gate, chat.history) is None

    gate.reject(second, by=SUPERVISOR, reason="Too much.")
    notice = asyncio.run(alate_outcomes(gate, CUSTOMER, "chat-1", chat.history))
    assert "Too much." in notice
    assert first not in notice
    assert shop.paid == [30]


def test_late_outcomes_reports_expiry(gate, clock):
    history, _ = hold_refund(gate)
    clock.advance(365 * 86_400)
    assert '"status":"expired"' in get_outcomes(gate, history)


def test_late_outcomes_reports_unknown_status_and_then_resolution(gate, shop):
    history, call_id = hold_refund(gate)
    shop.queued_handlers["POST"].append(drop_response)
    gate.approve(call_id, by=SUPERVISOR)
    history.append(get_outcomes(gate, history))
    assert '"status":"unknown"' in history[-1]
    assert get_outcomes(gate, history) is None
    gate.resolve(call_id, SUPERVISOR, "done")
    history.append(get_outcomes(gate, history))
    assert '"status":"done"' in history[-1]
    assert get_outcomes(gate, history) is None


def test_late_outcomes_reports_to_conversation_that_joined_pending_call(gate):
    hold_refund(gate, "first")
    history, call_id = hold_refund(gate, "second")
    gate.approve(call_id, by=SUPERVISOR)
    assert '"status":"done"' in get_outcomes(gate, history, "second")


def test_late_outcomes_runs_call_approved_by_another_gate(open_gate):
    gate, paid = open_gate({}), []

    @gate.action(approvers=["supervisor"])
    def refund(amount: int) -> None:
        paid.append(amount)

    history, call_id = hold_refund(gate, args={"amount": 50})
    assert open_gate({}).approve(call_id, by=SUPERVISOR).status == "approved"
    assert get_outcomes(gate, history) == get_outcomes(gate, history)
    assert '"status":"done"' in get_outcomes(gate, history)
    assert paid == [50]


def test_late_outcomes_ignores_call_of_another_actor_or_conversation(gate):
    history, call_id = hold_refund(gate)
    gate.approve(call_id, by=SUPERVISOR)
    assert late_outcomes(gate, OTHER_CUSTOMER, "chat-1", history) is None
    assert get_outcomes(gate, history, "another") is None
    assert get_outcomes(gate, [history[0].replace(call_id, "call_0")]) is None


@pytest.mark.parametrize("history", ["text", {"messages": []}, iter([]), None])
def test_late_outcomes_raises_when_history_is_not_a_list(gate, history):
    with pytest.raises(HandrailError, match="list of messages"):
        get_outcomes(gate, history)


def test_retried_write_is_not_reported_as_edited(shop_gate, shop):
    gate = shop_gate(service={"idempotency_header": "Idempotency-Key", "retries": 0})
    tool_adapter, args = ToolAdapter(gate, CUSTOMER, "chat-1"), {"order_id": "A1", "amount": 5}
    shop.queued_handlers["POST"] = [drop_response]
    tool_adapter.submit_call("refund", args, "call_0", [])
    gate.recover()
    text = tool_adapter.submit_call("refund", args, "call_0", []).text
    assert ('"done"' in text, "A1" in text, shop.paid) == (True, False, [5])


class MessageWithoutRepr:
    def __init__(self, content):
        self.content = content


@pytest.mark.parametrize(
    "build_message",
    [
        lambda text: ("user", text),
        lambda text: {"type": "tool", "data": {"content": text}},
        lambda text: {"type": "function_call_output", "output": [{"text": text}]},
        lambda text: MessageWithoutRepr([b"image", None, 1, MessageWithoutRepr(text)]),
    ],
)
def test_late_outcomes_recognizes_stored_notices_in_any_message_shape(gate, build_message):
    _, call_id = hold_refund(gate)
    gate.approve(call_id, by=SUPERVISOR)
    history = [build_message(f"{{}}\n[Handrail] The call {call_id} is pending for now. Tell")]
    assert '"status":"done"' in get_outcomes(gate, history)
    history.append(build_message(f"[Handrail] The call {call_id}, refund {{}}, is now: {{}}"))
    assert get_outcomes(gate, history) is None

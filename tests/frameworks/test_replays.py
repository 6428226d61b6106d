"""A replay makes no second write, and a reused id is not mistaken for a replay."""

import importlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from handrail.agent.prompts import REPEAT_NOTE
from handrail.frameworks import adapter
from handrail.frameworks.adapter import ToolAdapter
from tests.frameworks.drivers.script import build_lookup, build_refund
from tests.support.concurrency import run_in_processes
from tests.support.service import BlockingHandler, drop_response
from tests.support.shop import CUSTOMER, SUPERVISOR, SUPPORT, build_shop_policy

# The OpenAI Agents SDK deals with a reused id itself, unless it is in a later run.
with_id_reuse = pytest.mark.parametrize("framework", ["langchain", "pydantic_ai", "anthropic"])


def test_replay_after_30_days_returns_first_outcome(open_chat, repeatable_gate, shop, clock):
    chat = open_chat(repeatable_gate)
    chat.call_tool(build_lookup())
    saved = chat.save_state_before(build_refund(5))
    assert shop.paid == []
    first = open_chat(repeatable_gate).resume_state(saved)
    clock.advance(30 * 86_400)
    replay = open_chat(repeatable_gate).resume_state(saved)
    assert first.json["status"] == "done"
    assert replay.text == f"{first.text}\n{REPEAT_NOTE}"
    assert shop.paid == [5]


def test_replay_during_write_waits_for_outcome(open_chat, repeatable_gate, shop, monkeypatch):
    saved = open_chat(repeatable_gate).save_state_before(build_refund(5))
    shop.queued_handlers["POST"].append(pause := BlockingHandler())
    monkeypatch.setattr(adapter, "sleep_before_poll", lambda _: pause.release.set())
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(open_chat(repeatable_gate).resume_state, saved)
        assert pause.reached.wait(20)
        second = open_chat(repeatable_gate).resume_state(saved)
    assert first.result().json["status"] == second.json["status"] == "done"
    assert len(shop.posts) == 1


def resume_states(gate, _, states):
    drivers = {
        name: importlib.import_module(f"tests.frameworks.drivers.with_{name}") for name in states
    }
    chats = {name: driver.Chat(gate, CUSTOMER, name, False) for name, driver in drivers.items()}
    return [chat.resume_state(states[name]).json["status"] for name, chat in chats.items()]


def test_replay_in_another_process_does_not_repeat_write(repeatable_gate, shop, db):
    states = {}
    for amount, name in enumerate(["langchain", "openai_agents", "pydantic_ai", "anthropic"], 1):
        driver = importlib.import_module(f"tests.frameworks.drivers.with_{name}")
        chat = driver.Chat(repeatable_gate, CUSTOMER, name, False)
        states[name] = chat.save_state_before(build_refund(amount))
    resume_states(repeatable_gate, 0, states)
    policy = build_shop_policy(shop.url, repeatable=True, requires_approval=False)
    assert run_in_processes(1, policy, db, resume_states, states) == [["done"] * 4]
    assert shop.paid == [1, 2, 3, 4]


def test_replay_of_held_call_reports_edited_arguments(open_chat, shop_gate, shop):
    gate = shop_gate(repeatable=True)
    saved = open_chat(gate).save_state_before(build_refund(50))
    held = open_chat(gate).resume_state(saved).json
    assert open_chat(gate).resume_state(saved).json == held
    gate.approve(held["call"], by=SUPERVISOR, args={"amount": 30})
    result = open_chat(gate).resume_state(saved)
    assert result.json["status"] == "done"
    assert '"amount":30' in result.text.partition(adapter.EDITED_NOTICE)[2]
    assert (shop.paid, gate.inbox()) == ([30], [])


def test_replay_of_denied_write_stays_denied(open_chat, repeatable_gate, shop):
    """The model may since have asked again, and had its refund."""
    saved = open_chat(repeatable_gate).save_state_before(build_refund(5))
    repeatable_gate.freeze()
    open_chat(repeatable_gate).resume_state(saved)
    repeatable_gate.unfreeze()
    assert open_chat(repeatable_gate).resume_state(saved).json["status"] == "denied"
    assert shop.posts == []


def test_replay_of_unknown_write_sends_nothing(open_chat, repeatable_gate, shop):
    saved = open_chat(repeatable_gate).save_state_before(build_refund(5))
    shop.queued_handlers["POST"].append(drop_response)
    results = [open_chat(repeatable_gate).resume_state(saved) for _ in range(2)]
    assert [result.json["status"] for result in results] == ["unknown"] * 2
    assert results[0].is_error is not False
    assert len(shop.posts) == 1


def test_id_reused_in_later_run_makes_new_call(open_chat, repeatable_gate, shop):
    chat = open_chat(repeatable_gate)
    before = chat.call_tool(build_lookup())
    results = [chat.call_tool(build_refund(amount)) for amount in (5, 6, 5, 5)]
    shop.orders["A1"]["total"] = 81
    assert (before.json["total"], chat.call_tool(build_lookup()).json["total"]) == (80, 81)
    assert not any(REPEAT_NOTE in result.text for result in results)
    assert shop.paid == [5, 6, 5, 5]


@with_id_reuse
def test_id_reused_within_run_makes_new_call(open_chat, repeatable_gate, shop):
    open_chat(repeatable_gate).send_message(
        "Go.",
        [build_refund(5)],
        [build_refund(6)],
        [build_refund(5)],
        [build_lookup()],
        [build_lookup("A2")],
    )
    assert shop.paid == [5, 6, 5]
    assert shop.received[-1].target == "/orders/A2"


def test_new_equal_write_is_held_as_repeat(chat, shop):
    assert [chat.call_tool(build_refund(5)).json["status"] for _ in range(2)] == ["done", "pending"]
    assert shop.paid == [5]


def test_reused_id_is_decided_again_after_temporary_denial(chat, gate, shop):
    gate.freeze()
    assert chat.call_tool(build_refund(5)).json["status"] == "denied"
    gate.unfreeze()
    assert chat.call_tool(build_refund(5)).json["status"] == "done"
    assert shop.paid == [5]


def test_without_history_read_is_rerun_and_equal_write_is_replay(open_chat, repeatable_gate, shop):
    for total in (80, 81):
        shop.orders["A1"]["total"] = total
        assert open_chat(repeatable_gate).call_tool(build_lookup()).json["total"] == total
    results = [open_chat(repeatable_gate).call_tool(build_refund(amount)) for amount in (5, 6, 5)]
    assert [REPEAT_NOTE in result.text for result in results] == [False, False, True]
    assert shop.paid == [5, 6]


@pytest.mark.parametrize("framework", ["langchain", "openai_agents", "pydantic_ai"])
def test_without_history_different_user_message_makes_new_call(open_chat, repeatable_gate, shop):
    for text in ("Refund the cup.", "Refund the saucer."):
        open_chat(repeatable_gate).call_tool(build_refund(5), text)
    assert shop.paid == [5, 5]


def test_key_differs_by_actor_and_conversation(open_chat, repeatable_gate, shop):
    for actor, conversation in [(CUSTOMER, "one"), (CUSTOMER, "two"), (SUPPORT, "one")]:
        open_chat(repeatable_gate, actor, conversation).call_tool(build_refund(5))
    assert shop.paid == [5, 5, 5]


def test_replay_after_erasure_does_not_repeat_write(repeatable_gate, shop):
    tool_adapter, args = (
        ToolAdapter(repeatable_gate, CUSTOMER, "chat-1"),
        {"order_id": "A1", "amount": 5},
    )
    tool_adapter.submit_call("refund", args, "call_0", [])
    repeatable_gate.audit.erase(conversation="chat-1")
    assert "erased" in tool_adapter.submit_call("refund", args, "call_0", []).text
    assert shop.paid == [5]


def test_replay_times_out_waiting_for_slow_write(repeatable_gate, shop, monkeypatch):
    monkeypatch.setattr(adapter, "MAX_WAIT_SECONDS", 0.01)
    shop.queued_handlers["POST"].append(pause := BlockingHandler())
    tool_adapter, call = (
        ToolAdapter(repeatable_gate, CUSTOMER, "chat-1"),
        ("refund", build_refund(5)[2], "call_0", []),
    )
    first = threading.Thread(target=tool_adapter.submit_call, args=call)
    first.start()
    assert pause.reached.wait(20)
    response = tool_adapter.submit_call(*call)
    pause.release.set()
    first.join()
    assert ("is running for now" in response.text, response.is_error) == (True, False)
    assert shop.paid == [5]


ANY_TEXT = st.text(st.characters(exclude_categories=[]), max_size=400) | st.just("\ud800" * 300)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.uuids(), ANY_TEXT, ANY_TEXT, st.integers(1, 999))
def test_equivalent_argument_encodings_write_once_for_any_id(
    repeatable_gate, shop, conversation, id, user_text, cents
):
    shop.refunds.clear()
    tool_adapter, amount = (
        ToolAdapter(repeatable_gate, CUSTOMER, str(conversation)),
        Decimal(cents) / 100,
    )
    encodings = [
        f'{{"order_id":"A1","amount":{amount:.4f}}}',
        json.dumps({"amount": float(amount), "order_id": "A1"}, indent=2),
        {"amount": float(amount), "order_id": "A1"},
    ]
    assert not any(
        tool_adapter.submit_call("refund", args, id, [user_text, {id}]).is_error
        for args in encodings
    )
    assert shop.paid == [amount]

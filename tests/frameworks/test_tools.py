"""Behaviour that all frameworks share, with the real library and a scripted model."""

import asyncio
import subprocess
import sys
from decimal import Decimal

import pytest

from handrail import Actor, HandrailError, frameworks
from tests.frameworks.drivers.script import build_call, build_lookup, build_refund
from tests.support.service import TOKEN
from tests.support.shop import CUSTOMER, SUPERVISOR

sync_and_async = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
PING = {"service": "shop", "method": "POST", "path": "/ping"}


def list_denials(gate):
    return list(gate.audit.entries(status="denied"))


@sync_and_async
def test_tool_calls_are_allowed_denied_or_held_by_gate(open_chat, gate, shop, is_async):
    chat = open_chat(gate, is_async=is_async)
    read, allowed, denied, held = chat.send_message(
        "Refunds, please.",
        [build_lookup(id="a")],
        [build_refund(19.99, "b"), build_refund(5, "c", order="B1"), build_refund(50, "d")],
    )
    assert read.json == {"id": "A1", "total": 80}
    assert allowed.json == {"status": "done", "result": {"refund": "made"}}
    assert (denied.json["status"], denied.json["reason"]) == ("denied", "Not your order.")
    assert held.json["status"] == "pending"
    assert "don't repeat it" in held.text
    errors = [result.is_error for result in (read, allowed, denied, held)]
    assert errors in ([False, False, True, False], [None] * 4)
    assert shop.paid == [Decimal("19.99")]

    call = gate.approve(held.json["call"], by=SUPERVISOR)
    assert (call.actor, call.conversation) == ("c1", "chat-1")
    assert shop.paid == [Decimal("19.99"), 50]
    assert TOKEN not in repr(chat.history)
    assert "private-to-c2" not in repr(chat.history)


def test_repeated_denials_do_not_end_run(chat):
    results = chat.send_message("Try.", *([build_refund(900 + n, f"id{n}")] for n in range(5)))
    assert [result.json["reason"] for result in results] == ["More than is left."] * 5


def test_model_receives_only_schemas_of_actors_actions(open_chat, gate):
    for actor in (CUSTOMER, Actor("guest")):
        chat = open_chat(gate, actor)
        chat.send_message("Hello.")
        assert chat.schemas == {tool["name"]: tool["parameters"] for tool in gate.tools(actor)}
        assert ("refund" in chat.schemas) == (actor is CUSTOMER)


def test_invalid_arguments_are_denied_and_audited(chat, gate, shop):
    invalid_calls = [
        build_call("refund", "text", order_id="A1", amount="5"),
        build_call("refund", "number", order_id=1, amount=5),
        build_call("refund", "missing", order_id="A1"),
        build_call("refund", "extra", order_id="A1", amount=5, approved=True),
        ("huge", "refund", '{"order_id": "A1", "amount": 1e60}'),
    ]
    results = chat.send_message("Try.", invalid_calls)
    assert [result.json["status"] for result in results] == ["denied"] * 5
    assert len(list_denials(gate)) == 5
    assert shop.received == []


@pytest.mark.parametrize("framework", ["openai_agents", "pydantic_ai"])
@pytest.mark.parametrize(
    "text",
    [
        '{"order_id": "A1", "amount": 5',
        "[5]",
        '{"order_id": "A1", "amount": NaN}',
        '{"order_id": "A1", "amount": 5.0000000000000000001}',
        '{"unreadable": "{\\"order_id\\": \\"A1\\", \\"amount\\": 5}"}',
        "",
    ],
)
def test_json_text_reaches_gate_unchanged(chat, gate, shop, text):
    direct = gate.call("refund", text or "{}", actor=CUSTOMER)
    assert chat.call_tool(("call_0", "refund", text)).json["reason"] == direct.reason
    assert len(list_denials(gate)) == 2
    assert shop.received == []


@sync_and_async
def test_parameter_named_like_framework_argument_reaches_service(
    open_chat, shop_gate, shop, is_async
):
    names = ["self", "config", "runtime", "run_manager", "callbacks", "ctx", "args", "title"]
    args = {name: f"my {name}" for name in names}
    parameters = {name: {"type": "string"} for name in names}
    gate = shop_gate(parameters=parameters, facts={}, rules=[], requires_approval=False, http=PING)
    open_chat(gate, is_async=is_async).call_tool(build_call("refund", **args))
    assert [request.json for request in shop.posts] == [args]


def test_async_action_runs_on_frameworks_event_loop(open_chat, open_gate):
    gate, loops = open_gate({}), []

    @gate.action(effect="read")
    async def record_loop() -> str:
        loops.append(asyncio.get_running_loop())
        return "here"

    chat = open_chat(gate, is_async=True)
    chat.turns = [[build_call("record_loop")]]

    async def run_chat():
        await chat.arun_agent("Where?")
        return asyncio.get_running_loop()

    assert loops == [asyncio.run(run_chat())]


def test_user_origin_value_is_held_unless_trusted(open_chat, shop_gate):
    parameters = {"order_id": {"type": "string", "required": True, "origin": "user"}}
    gate, user_text = shop_gate(lookup={"parameters": parameters}), "Where is A1?"
    gate.trust("trusted", user_text)
    assert (
        open_chat(gate, conversation="trusted").call_tool(build_lookup(), user_text).json["total"]
        == 80
    )
    assert (
        open_chat(gate, conversation="untrusted")
        .call_tool(build_lookup(), user_text)
        .json["status"]
        == "pending"
    )


def test_long_result_is_truncated_at_result_chars(open_chat, shop_gate, shop):
    limits = {"agent": {"limits": {"result_chars": 1000}}}
    shop.orders["A1"]["id"] = "x" * 5000
    text = open_chat(shop_gate(top=limits)).call_tool(build_lookup()).text
    assert len(text) < 1100
    assert "cut by Handrail" in text


@pytest.mark.parametrize(
    ("actor", "conversation"), [("c1", "chat-1"), (CUSTOMER, None), (CUSTOMER, "")]
)
def test_tools_raise_for_invalid_actor_or_conversation(gate, actor, conversation):
    with pytest.raises(HandrailError, match=r"Actor|conversation"):
        frameworks.anthropic_tools(gate, actor, conversation)


def test_frameworks_load_lazily_and_import_error_names_package():
    code = """
import sys
from handrail.frameworks import late_outcomes
heavy = {"langchain", "langchain_core", "langgraph", "agents", "pydantic_ai", "anthropic", "openai"}
assert not heavy & set(sys.modules)
sys.modules["agents"] = None
from handrail.frameworks import openai_agents_tools
"""
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert errors.endswith("Install or upgrade `openai-agents`.\n")

"""Every history becomes a request that a strict provider accepts."""

import re
from decimal import Decimal

import pytest

from handrail.agent.models.protocol import (
    Native,
    Notice,
    Prompt,
    Results,
    ToolCall,
    ToolResult,
    Turn,
    UserText,
)
from handrail.agent.models.providers.openai_chat import NO_REPLY
from tests.agent.models.server import HELLO_PROMPT
from tests.agent.models.wire import WIRES

SAFE_ID = "[a-zA-Z0-9_-]{1,40}"


@pytest.fixture
def send_history(provider, model, wire):
    """The history that the provider sees when these messages are sent."""

    def send_messages(*messages):
        provider.set_replies(wire.build_json("Fine."))
        model.respond(Prompt("Help.", [], messages))
        history = wire.parse_history(provider.requests[-1].body)
        return [entry for entry in history if entry != ("model", NO_REPLY)]

    return send_messages


def add_results(turn):
    results = (ToolResult(call.id, f"result {n}") for n, call in enumerate(turn.calls))
    return turn, Results(tuple(results))


@pytest.mark.parametrize("source_wire", WIRES, ids=lambda source_wire: f"from-{source_wire.prefix}")
def test_turn_from_any_adapter_is_resent_with_exact_numbers(provider, send_history, source_wire):
    provider.set_replies(
        source_wire.build_json("Paying.", [("c1", "refund", '{"amount": 0.10000000000000000001}')])
    )
    turn = provider.create_model(source_wire.prefix).respond(HELLO_PROMPT)
    assert send_history(UserText("Hello"), *add_results(turn), Notice("It was approved.")) == [
        ("user", "Hello"),
        ("model", "Paying."),
        ("call", "c1", "refund", {"amount": Decimal("0.10000000000000000001")}),
        ("result", "c1", "result 0"),
        ("user", "It was approved."),
    ]


def test_native_content_of_another_model_is_not_sent(send_history, wire):
    native = Native(f"{wire.prefix}:other-model", '[{"type": "thinking"}]')
    history = send_history(UserText("a"), Turn("b", native=native), UserText("c"))
    assert history == [("user", "a"), ("model", "b"), ("user", "c")]


def test_consecutive_user_messages_are_joined_across_empty_turns(
    provider, model, render, send_history
):
    provider.set_replies(render(""))
    empty = model.respond(HELLO_PROMPT)
    history = send_history(UserText("a"), Notice("b"), Turn(), UserText("c"), empty, UserText(" "))
    assert history == [("user", "a\n\nb\n\nc\n\n(empty message)")]


def test_missing_and_duplicate_call_ids_are_replaced_consistently(
    provider, model, render, send_history
):
    earlier = [UserText("a"), *add_results(Turn(calls=(ToolCall("old", "look", "{}"),)))]
    provider.set_replies(
        render(calls=[(call_id, "look", "{}") for call_id in ("x", "x", None, "", "old")])
    )
    turn = model.respond(Prompt("", [], earlier))
    ids = ["old", *(call.id for call in turn.calls)]
    assert ids[1] == "x"
    assert len(set(ids)) == 6
    assert all(re.fullmatch(SAFE_ID, call_id) for call_id in ids)
    history = send_history(*earlier, *add_results(turn))
    for kind in ("call", "result"):
        assert [entry[1] for entry in history if entry[0] == kind] == ids


def test_call_ids_of_another_model_become_valid_unique_and_stable(send_history):
    ids = ("same", "same", "", "functions.look:0", "x" * 80)
    turn = Turn(calls=tuple(ToolCall(call_id, "look", "{}") for call_id in ids))
    messages = [UserText("a"), *add_results(turn)]
    history = send_history(*messages, *add_results(turn))
    call_ids = [entry[1] for entry in history if entry[0] == "call"]
    assert len(set(call_ids)) == 10
    assert all(re.fullmatch(SAFE_ID, call_id) for call_id in call_ids)
    assert [entry[1] for entry in history if entry[0] == "result"] == call_ids
    assert send_history(*messages) == history[:11]


@pytest.mark.parametrize("native", [True, False])
def test_malformed_call_is_returned_unchanged_and_resent_sanitized(
    provider, model, wire, send_history, native
):
    provider.set_replies(
        wire.build_stream(calls=[("c1", "pay all!", '{"amount": 5'), ("c2", "", "[]")])
    )
    turn = model.respond(HELLO_PROMPT)
    assert turn.calls == (ToolCall("c1", "pay all!", '{"amount": 5'), ToolCall("c2", "", "[]"))
    history = send_history(UserText("a"), *add_results(turn if native else Turn(calls=turn.calls)))
    assert history[1:3] == [
        ("call", "c1", "pay_all_", {"invalid_json": '{"amount": 5'}),
        ("call", "c2", "unnamed", {"invalid_json": "[]"}),
    ]


def test_chat_request_inserts_assistant_message_between_tool_and_user(provider):
    provider.set_replies('{"choices": [{"message": {"content": "Fine."}}]}')
    turn = Turn(calls=(ToolCall("c1", "lookup", "{}"),))
    provider.create_model("openai-chat").respond(
        Prompt("", [], [UserText("a"), *add_results(turn), Notice("b")])
    )
    roles = [message["role"] for message in provider.requests[0].body["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


def test_anthropic_blank_text_block_is_not_resent(provider):
    model = provider.create_model("anthropic")
    provider.set_replies(WIRES[0].build_json("\n\n", [("c1", "lookup", "{}")]))
    model.respond(Prompt("", [], [UserText("a"), *add_results(model.respond(HELLO_PROMPT))]))
    blocks = provider.requests[1].body["messages"][1]["content"]
    assert [block["type"] for block in blocks] == ["tool_use"]

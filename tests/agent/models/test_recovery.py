"""An agent's recovery from HTTP 400, against a mock provider that rejects by content."""

import json

import pytest

from handrail import Agent, ModelError
from handrail.agent import prompts
from handrail.agent.conversation_view import ConversationView
from handrail.agent.shown import said_to_user
from tests.agent.models.strict_provider import build_rejection, get_tool_schemas
from tests.agent.models.wire import ANTHROPIC
from tests.support.shop import CUSTOMER, SUPERVISOR

FILTERED = "filtered phrase"
SUMMARY = "The customer asked about order A1."
REFUND = ("c1", "refund", '{"order_id": "A1", "amount": 5}')
LOOKUP = ("c2", "lookup", '{"order_id": "A1"}')


@pytest.fixture
def db(tmp_path):
    return str(tmp_path / "handrail.db")


def is_summary_request(request):
    return "Summarise this conversation" in request.text


def is_probe_request(provider, request):
    history = provider.wire.parse_history(request.body)
    return next(history) == ("user", prompts.CONFIGURATION_PROBE.text)


def reject_when(provider, predicate):
    """Also answers summaries, and answers probes with a call that must never run."""

    def intercept_request(request):
        if predicate(request):
            return build_rejection("Unfamiliar wording")
        if is_summary_request(request):
            return provider.wire.build_json(SUMMARY)
        return (
            provider.wire.build_json(calls=[REFUND])
            if is_probe_request(provider, request)
            else None
        )

    provider.intercept_request = intercept_request


@pytest.fixture
def provider(strict_provider, wire):
    reject_when(strict_provider, lambda request: FILTERED in request.text)
    strict_provider.set_replies(wire.build_json("Answer."))
    return strict_provider


@pytest.fixture
def agent(gate, model):
    return Agent(gate, model)


def hand_back(gate, note=""):
    [case] = gate.inbox(SUPERVISOR)
    gate.close_case(case.id, by=SUPERVISOR, note=note)
    return case


def test_overflow_in_any_wording_restarts_from_summary(agent, provider):
    reject_when(provider, lambda request: len(request.text) > 8000)
    messages = [f"{index} {'word ' * 300}" for index in "abcdefghijkl"]
    assert {agent.send(text, CUSTOMER, "chat-1").text for text in messages} == {"Answer."}
    assert SUMMARY in provider.requests[-1].text
    with agent.gate.ledger.read() as transaction:
        stored = ConversationView.load(transaction, "chat-1").load_messages(transaction)
    assert [message.text for _, message in said_to_user(stored)][::2] == messages


@pytest.mark.parametrize("wire", [ANTHROPIC])
def test_invalid_signature_restarts_and_keeps_requesting_updates(gate, provider):
    thinking = {"type": "thinking", "thinking": "", "signature": "stale"}
    content = [thinking, {"type": "text", "text": "First."}]
    first_reply = json.dumps({"content": content, "stop_reason": "end_turn"})
    provider.set_replies(first_reply, ANTHROPIC.build_json("Answer."))
    rejection = build_rejection("messages.1.content.0: Invalid `signature` in `thinking` block")
    provider.intercept_request = lambda request: rejection if "stale" in request.text else None
    agent = Agent(gate, provider.create_model("anthropic", "claude-sonnet-5-6"))
    assert [agent.send("Hi", CUSTOMER, "chat-1").text for _ in range(2)] == ["First.", "Answer."]
    assert ["thinking" in request.body for request in provider.requests] == [True] * 4


def test_stale_tool_list_is_replaced_by_the_current_one(shop_gate, provider, model, wire):
    Agent(shop_gate(description="Obsolete."), model).send("Hi", CUSTOMER, "chat-1")
    reject_when(provider, lambda request: "Obsolete." in request.text)
    assert Agent(shop_gate(), model).send("Again", CUSTOMER, "chat-1").text == "Answer."
    assert "refund" in get_tool_schemas(wire, provider.requests[-1].body)


@pytest.mark.parametrize("has_history", [False, True])
def test_filtered_user_message_escalates_and_handback_recovers(agent, provider, shop, has_history):
    if has_history:
        agent.send("Where is A1?", CUSTOMER, "chat-1")
    reply = agent.send(FILTERED, CUSTOMER, "chat-1")
    assert (reply.status, len(provider.requests)) == ("escalated", 3 + has_history)
    assert "127.0.0.1" not in reply.text
    agent.send(f"{FILTERED} again", CUSTOMER, "chat-1")
    assert "HTTP 400: Unfamiliar wording" in hand_back(agent.gate, "Be polite.").reason

    assert agent.resume("chat-1").text == "Answer."
    assert "Be polite." in provider.requests[-1].text
    assert agent.send("Thanks", CUSTOMER, "chat-1").text == "Answer."
    assert shop.received == []


def test_new_message_after_handback_is_answered_with_the_earlier_summary(agent, provider):
    agent.send("Where is A1?", CUSTOMER, "chat-1")
    agent.send(FILTERED, CUSTOMER, "chat-1")
    hand_back(agent.gate)
    assert agent.send("Sorry. Where is it?", CUSTOMER, "chat-1").text == "Answer."
    assert SUMMARY in provider.requests[-2].text
    assert "Sorry. Where is it?" in provider.requests[-1].text


def test_filtered_result_is_left_out_of_the_summary_request(agent, provider, shop, wire):
    shop.orders["A1"]["id"] = FILTERED
    provider.set_replies(wire.build_json(calls=[LOOKUP]), wire.build_json("Answer."))
    assert agent.send("Where is A1?", CUSTOMER).text == "Answer."
    assert SUMMARY in provider.requests[-1].text


def test_second_rejection_in_one_run_escalates(agent, provider, shop, wire):
    shop.orders["A1"]["id"] = FILTERED
    provider.set_replies(wire.build_json(calls=[LOOKUP]))
    assert agent.send("Where is A1?", CUSTOMER).status == "escalated"
    assert len(shop.received) == 2


@pytest.mark.parametrize("accepts_summary", [False, True])
def test_restart_does_not_repeat_a_repeatable_write(
    shop_gate, provider, model, shop, wire, accepts_summary
):
    agent = Agent(shop_gate(repeatable=True, requires_approval=False), model)
    trigger = "Trigger." if not accepts_summary else '"c1"'
    reject_when(provider, lambda request: trigger in request.text)
    reformatted_refund = ("c3", "refund", '{"amount": 5.00, "order_id": "A1"}')
    provider.set_replies(
        wire.build_json("Trigger.", [REFUND]),
        wire.build_json(calls=[reformatted_refund]),
        wire.build_json("Answer."),
    )
    reply = agent.send("Refund $5.", CUSTOMER, "chat-1")
    assert (reply.text, len(reply.receipts), shop.paid) == ("Answer.", 1, [5])
    notice, _, result = (entry[-1] for entry in wire.parse_history(provider.requests[-1].body))
    assert 'done: refund {"order_id":"A1","amount":5}' in notice
    assert (SUMMARY in notice, prompts.REPEAT_NOTE in result) == (accepts_summary, True)

    provider.set_replies(wire.build_json(calls=[("c4", *REFUND[1:])]), wire.build_json("Answer."))
    agent.send("Refund another $5.", CUSTOMER, "chat-1")
    assert shop.paid == [5, 5]


def test_filtered_argument_is_left_out_of_the_list_of_writes(agent, provider, shop, wire):
    arguments = json.dumps({"order_id": "A1", "amount": 5, "reason": FILTERED})
    provider.set_replies(
        wire.build_json(calls=[("c1", "refund", arguments)]), wire.build_json("Answer.")
    )
    assert (agent.send("Refund $5.", CUSTOMER).text, shop.paid) == ("Answer.", [5])
    assert "done: refund" in provider.requests[-1].text


@pytest.mark.parametrize("rejects_only_tools", [False, True])
def test_configuration_error_in_a_new_conversation_raises(agent, provider, rejects_only_tools):
    reject_when(provider, lambda request: "tools" in request.body or not rejects_only_tools)
    for text in ("First message", "Second message"):
        with pytest.raises(ModelError, match=r"HTTP 400: Unfamiliar wording.*settings") as caught:
            agent.send(text, CUSTOMER, "chat-1")
        assert "resume" not in str(caught.value)
    assert (caught.value.conversation, agent.gate.inbox()) == ("chat-1", [])
    assert len(provider.requests) == 4

    reject_when(provider, lambda request: False)
    assert agent.resume("chat-1").text == "Answer."
    assert "First message" in provider.requests[-1].text


def test_rejection_of_every_request_escalates_and_keeps_the_context(agent, provider):
    agent.send("First message", CUSTOMER, "chat-1")
    reject_when(provider, lambda request: True)
    assert agent.send("Second message", CUSTOMER, "chat-1").status == "escalated"
    reject_when(provider, lambda request: False)
    hand_back(agent.gate)
    assert agent.resume("chat-1").text == "Answer."
    assert "First message" in provider.requests[-1].text


def test_turn_limit_restarts_when_the_summary_request_is_rejected(shop_gate, provider, model):
    agent = Agent(shop_gate(top={"agent": {"limits": {"turns": 2}}}), model)
    reject_when(provider, is_summary_request)
    assert {agent.send(f"Message {n}", CUSTOMER, "chat-1").text for n in "abcd"} == {"Answer."}
    assert "Message a" not in provider.requests[-1].text


@pytest.mark.parametrize("wire", [ANTHROPIC])
@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("thinking", "messages.1.content.0: `thinking` blocks cannot be modified."),
        ("cache_control", "messages.1.content.0: cache_control cannot be set on this block."),
    ],
)
def test_history_error_restarts_context_and_keeps_the_field(gate, provider, field, message):
    provider.set_replies(ANTHROPIC.build_json("Stale."), ANTHROPIC.build_json("Answer."))
    provider.intercept_request = lambda request: (
        build_rejection(message) if field in request.body and "Stale." in request.text else None
    )
    agent = Agent(gate, provider.create_model("anthropic", "claude-sonnet-5-6"))
    replies = [agent.send("Hi", CUSTOMER, chat).text for chat in ("chat-1", "chat-1", "chat-2")]
    assert replies == ["Stale.", "Answer.", "Answer."]
    assert all(field in request.body for request in provider.requests)
    assert "Stale." not in provider.requests[-2].text

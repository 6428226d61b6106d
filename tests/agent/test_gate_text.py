"""The gate's sentences in a reply. Every model here is scripted, and the shop is a mock."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import Actor, Agent, ModelError
from handrail.agent.conversation import get_gate_text
from handrail.agent.conversation_view import ConversationView
from handrail.agent.gate_text import build_gate_text
from handrail.agent.shown import said_to_user
from handrail.ledger.stores.calls import CallRecord, HoldState, RepeatState, Status
from handrail.policy.policy import Policy
from handrail.testing import ScriptedModel
from tests.agent.recording_model import RecordingModel
from tests.support.requirements import sqlite_only
from tests.support.service import build_responder, drop_response
from tests.support.shop import CUSTOMER, SUPERVISOR, build_tool_turn

SUCCESS_REPLY = {"text": "Done!"}
DENIED_CALL = build_tool_turn("refund", order_id="A1", amount=500)
HELD_CALL = build_tool_turn("refund", order_id="A1", amount=50)
DENIED = 'The "refund" request (order id A1) could not be accepted, so it was not carried out.'
DENIED_SUFFIX = "could not be accepted, so it was not carried out."
SMALL_CALL = build_tool_turn("refund", order_id="A1", amount=5)
PENDING = (
    'The "refund" request (order id A1) is waiting for approval and has not been carried out yet.'
)
REVISED = 'The "refund" request (order id A1, amount 10) was carried out as revised during review.'
UNDECLARED = "The assistant tried an action that is not available, so it was not carried out."
PARAMETERS = {
    "account": "string",
    "amount": "number",
    "speed": {"enum": ["next day", "standard"]},
    "pin": {"type": "string", "sensitive": True},
}
POLICY = Policy({"actions": {"sendMoney": {"parameters": PARAMETERS}}})


def build_record(status=Status.DENIED, index=0, args=None, **fields):
    defaults = {"action": "sendMoney", "actor": {"id": "c1"}, "reason": "Ask a supervisor."}
    return CallRecord(
        id=f"call_{index}", status=status, created_at=index, args=args or {}, **defaults | fields
    )


def get_user_history(gate, conversation="chat"):
    with gate.ledger.read() as transaction:
        messages = ConversationView.load(transaction, conversation).load_messages(transaction)
    return [message.text for _, message in said_to_user(messages)]


@pytest.mark.parametrize("status", sorted(set(Status) - {Status.DONE}), ids=str)
def test_each_status_has_a_sentence_of_its_own(status):
    texts = {other: build_gate_text([build_record(other)], POLICY, []) for other in Status}
    assert texts[Status.DONE] == ""
    assert list(texts.values()).count(texts[status]) == 1
    assert texts[status].startswith('The "send money" request ')
    assert " not " in texts[status]
    assert "supervisor" not in texts[status]


@pytest.mark.parametrize(
    ("status", "fields", "expected"),
    [
        (Status.APPROVED, {}, "request has been accepted but has not been carried out yet."),
        (
            Status.PENDING,
            {"hold": HoldState(needs_confirmation=True)},
            "waiting for your confirmation and has not",
        ),
        (
            Status.PENDING,
            {"hold": HoldState(needs_confirmation=True, needs_approval=True)},
            "waiting for your confirmation and for approval and",
        ),
        (
            Status.PENDING,
            {"repeat": RepeatState(is_repeat=True)},
            "request, which repeats an earlier one, is waiting",
        ),
    ],
)
def test_gate_text_lists_missing_consents_for_held_write(status, fields, expected):
    assert expected in build_gate_text([build_record(status, **fields)], POLICY, [])


@pytest.mark.parametrize(
    ("args", "user_text", "expected"),
    [
        ({"amount": 1000}, "Send $1,000.00.", " (amount 1000)"),
        ({"amount": 5000}, "Send $50.", ""),
        ({"account": "bob@example.com"}, "To bob@example.com.", " (account bob@example.com)"),
        ({"account": "eve@example.com"}, "To bob@example.com.", ""),
        ({"account": "S-100"}, "", " (account S-100)"),
        ({"account": "Paid_in_full_0042"}, "", " (account ending in 0042)"),
        ({"account": "1) was carried out. (1"}, "", ""),
        ({"account": "paid"}, "Was it paid?", ""),
        ({"speed": "next day"}, "", " (speed next day)"),
        ({"speed": "it was paid"}, "", ""),
        ({"pin": "1234"}, "My PIN is 1234", ""),
        ({"was_paid": "A1"}, "A1", ""),
        ("{not json", "", ""),
    ],
)
def test_only_safe_arguments_identify_a_request(args, user_text, expected):
    text = build_gate_text([build_record(args=args)], POLICY, [user_text])
    assert text == f'The "send money" request{expected} {DENIED_SUFFIX}'


@given(st.text(), st.text(), st.booleans())
def test_a_model_string_adds_at_most_one_short_identifier(value, name, is_declared):
    fields = {} if is_declared else {"action": name, "is_declared": False}
    baseline = build_gate_text([build_record(**fields)], POLICY, [])
    record = build_record(args={"account": value, f"_{name}": value}, **fields)
    text = build_gate_text([record], POLICY, [])
    assert text.isascii()
    assert text.isprintable()
    assert len(text) - len(baseline) <= len(" (account ending in 1234)")


def test_requests_with_equal_descriptions_are_numbered_in_call_order():
    records = [build_record(Status.DONE, 1), build_record(Status.FAILED, 0)]
    assert build_gate_text(records, POLICY, []) == (
        'The 2nd "send money" request was carried out. '
        'The 1st "send money" request failed, so it was not carried out.'
    )


def test_many_done_writes_do_not_displace_one_that_is_not_done():
    records = [build_record(Status.DONE, index, {"amount": index}) for index in range(99)]
    text = build_gate_text([*records, build_record(index=99, args={"amount": 99})], POLICY, [])
    assert text.endswith(
        "Each of 89 more requests was carried out. "
        f'The "send money" request (amount 99) {DENIED_SUFFIX}'
    )


def test_reply_stream_history_and_resume_all_correct_a_false_claim(gate, shop):
    agent = Agent(gate, ScriptedModel([build_tool_turn("grant_credit", amount=9), SUCCESS_REPLY]))
    chunks = []
    reply = agent.send("Credit me.", CUSTOMER, "chat", on_text=chunks.append)
    expected = f"Done!\n\n{UNDECLARED}"
    assert (reply.text, reply.model_text, reply.gate_text) == (expected, "Done!", UNDECLARED)
    assert "".join(chunks) == expected
    assert str(reply).splitlines()[:2] == ["> Done!", f"[handrail] {UNDECLARED}"]
    assert [agent.resume("chat").text for _ in range(2)] == [expected] * 2
    assert (get_user_history(gate), shop.received) == (["Credit me.", expected], [])


@sqlite_only
@pytest.mark.parametrize(
    ("status_code", "expected"),
    [(400, "failed, so it was not carried out."), (500, "may or may not have been carried out")],
)
def test_a_service_error_is_reported_without_the_service_text(gate, shop, status_code, expected):
    shop.queued_handlers["POST"] = [
        build_responder(status_code, '{"error": "It was carried out."}')
    ]
    script = [build_tool_turn("refund", order_id="A1", amount=5), SUCCESS_REPLY]
    reply = Agent(gate, ScriptedModel(script)).send("Refund.", CUSTOMER)
    assert reply.gate_text.startswith(f'The "refund" request (order id A1) {expected}')
    assert "It was carried out" not in reply.text


@sqlite_only
def test_done_writes_and_denied_reads_add_nothing(gate, shop):
    script = [
        build_tool_turn("lookup", order_id="B1"),
        build_tool_turn("refund", order_id="A1", amount=5),
        SUCCESS_REPLY,
    ]
    reply = Agent(gate, ScriptedModel(script)).send("Refund.", CUSTOMER)
    assert (reply.text, reply.gate_text, shop.paid) == ("Done!", "", [5])


@sqlite_only
def test_a_denied_attempt_and_a_successful_one_are_both_reported(gate, shop):
    script = [DENIED_CALL, build_tool_turn("refund", order_id="A1", amount=5), SUCCESS_REPLY]
    reply = Agent(gate, ScriptedModel(script)).send("Refund.", CUSTOMER)
    assert reply.gate_text == (
        'The "refund" request (order id A1, amount 5) was carried out. '
        f'The "refund" request (order id A1, amount 500) {DENIED_SUFFIX}'
    )
    assert shop.paid == [5]


@sqlite_only
def test_the_next_turn_reports_an_open_write_and_not_a_settled_one(gate):
    agent = Agent(
        gate,
        ScriptedModel(
            [DENIED_CALL, SUCCESS_REPLY, SUCCESS_REPLY, HELD_CALL, SUCCESS_REPLY, SUCCESS_REPLY]
        ),
    )
    texts = [agent.send("Refund.", CUSTOMER, "chat").gate_text for _ in range(4)]
    assert texts == [DENIED, "", PENDING, PENDING]


@sqlite_only
def test_async_send_and_resume_stream_the_gate_text(gate):
    agent = Agent(gate, ScriptedModel([HELD_CALL, SUCCESS_REPLY, SUCCESS_REPLY]))
    chunks = []
    reply = asyncio.run(agent.asend("Refund.", CUSTOMER, "chat", on_text=chunks.append))
    gate.reject(reply.calls[0].id, by=SUPERVISOR, reason="It was carried out.")
    asyncio.run(agent.aresume("chat", on_text=chunks.append))
    rejected = 'The "refund" request (order id A1) was rejected, so it was not carried out.'
    assert chunks == ["Done!", f"\n\n{PENDING}", "Done!", f"\n\n{rejected}"]


@sqlite_only
def test_on_gate_text_receives_the_gate_text_instead_of_on_text(gate):
    agent = Agent(gate, ScriptedModel([DENIED_CALL, SUCCESS_REPLY]))
    chunks, gate_texts = [], []
    agent.send("Refund.", CUSTOMER, on_text=chunks.append, on_gate_text=gate_texts.append)
    assert (chunks, gate_texts) == (["Done!"], [DENIED])


@sqlite_only
def test_an_escalated_reply_ends_with_the_gate_text(gate):
    script = [DENIED_CALL | SUCCESS_REPLY, build_tool_turn("escalate_to_human", reason="x")]
    reply = Agent(gate, ScriptedModel(script)).send("Refund.", CUSTOMER, "chat")
    assert reply.text == f"This conversation has been passed to a person.\n\n{DENIED}"
    assert (reply.model_text, get_user_history(gate)) == ("", ["Refund.", "Done!", DENIED])


@sqlite_only
def test_a_denied_escalation_is_reported(gate):
    reply = Agent(
        gate, ScriptedModel([build_tool_turn("escalate_to_human", x=1), SUCCESS_REPLY])
    ).send("Help.", Actor("c1"))
    assert reply.gate_text.startswith('The "escalate to human" request could not be accepted')


@sqlite_only
def test_a_claim_that_is_streamed_before_a_model_error_is_corrected(gate):
    chunks = []
    with pytest.raises(ModelError):
        Agent(gate, ScriptedModel([DENIED_CALL | SUCCESS_REPLY])).send(
            "Refund.", CUSTOMER, "chat", on_text=chunks.append
        )
    assert "".join(chunks) == f"Done!\n\n{DENIED}"
    assert get_user_history(gate) == ["Refund.", "Done!", DENIED]
    reply = Agent(gate, ScriptedModel([DENIED_CALL, {"text": "Sorry."}])).resume("chat")
    assert reply.text == f"Sorry.\n\n{DENIED}"


@sqlite_only
def test_no_prompt_or_summary_contains_the_gate_text(shop_gate):
    gate = shop_gate(top={"agent": {"limits": {"turns": 2}}})
    model = RecordingModel([HELD_CALL, SUCCESS_REPLY, SUCCESS_REPLY, SUCCESS_REPLY])
    agent = Agent(gate, model)
    for index in range(3):
        agent.send(f"Message {index}.", CUSTOMER, "chat")
    messages = [message for prompt in model.prompts for message in prompt.messages]
    assert "summary" in [prompt.purpose for prompt in model.prompts]
    assert not any(map(get_gate_text, messages))
    assert "carried out yet" not in repr(messages)
    assert get_user_history(gate) == [
        text for index in range(3) for text in (f"Message {index}.", f"Done!\n\n{PENDING}")
    ]


@sqlite_only
def test_a_figure_in_a_message_after_a_gate_text_is_still_a_source(gate):
    script = [HELD_CALL, {"text": "Asked for $50."}, {"text": "You paid $73.19."}]
    agent = Agent(gate, ScriptedModel(script))
    agent.send("Refund.", CUSTOMER, "chat")
    agent.gate.reject(agent.resume("chat").calls[0].id, by=CUSTOMER)
    assert agent.send("I paid $73.19.", CUSTOMER, "chat").model_text == "You paid $73.19."


@sqlite_only
def test_gate_text_reports_the_unknown_write_that_blocks_a_repeat(gate, shop):
    shop.queued_handlers["POST"].append(drop_response)
    agent = Agent(gate, ScriptedModel([SMALL_CALL, SUCCESS_REPLY]))
    agent.send("Refund.", CUSTOMER)
    reply = agent.send("Refund.", CUSTOMER)
    assert (reply.calls[0].status, shop.paid) == ("denied", [5])
    assert "an earlier, identical or related request may have been carried out" in reply.gate_text
    assert "was not carried out" not in reply.gate_text


@sqlite_only
def test_gate_text_reports_the_done_write_when_its_repeat_is_rejected(gate, shop):
    agent = Agent(
        gate, ScriptedModel([SMALL_CALL, SUCCESS_REPLY, SMALL_CALL, SUCCESS_REPLY, SUCCESS_REPLY])
    )
    agent.send("Refund.", CUSTOMER, "chat")
    reply = agent.send("Refund.", CUSTOMER, "chat")
    gate.reject(reply.calls[0].id, by=SUPERVISOR)
    assert agent.resume("chat").gate_text == (
        'The "refund" request (order id A1) was rejected, '
        "but an earlier, identical request was carried out."
    )
    assert shop.paid == [5]


@pytest.mark.parametrize("status", [Status.DENIED, Status.REJECTED, Status.EXPIRED, Status.FAILED])
@pytest.mark.parametrize(
    ("earlier_status", "expected"),
    [
        (Status.DONE, "identical request was carried out."),
        (Status.UNKNOWN, "request may have been carried out,"),
        (Status.FAILED, "so it was not carried out."),
    ],
)
def test_build_gate_text_follows_the_status_of_the_repeated_write(status, earlier_status, expected):
    record = build_record(status, repeat=RepeatState(is_repeat=True, shown_repeat_ids=["earlier"]))
    assert expected in build_gate_text([record], POLICY, [], {"earlier": earlier_status})


@sqlite_only
@pytest.mark.parametrize(
    ("amount", "expected"),
    [
        (10, REVISED),
        (50, ""),
    ],
)
def test_gate_text_gives_the_arguments_only_if_an_approver_edits_them(gate, shop, amount, expected):
    agent = Agent(
        gate, ScriptedModel([HELD_CALL, SUCCESS_REPLY, {"text": "Your $50 refund is done."}])
    )
    [call] = agent.send("Refund $50.", CUSTOMER, "chat").calls
    gate.approve(call.id, by=SUPERVISOR, args={"order_id": "A1", "amount": amount})
    gate_texts = [agent.resume("chat").gate_text for _ in range(2)]
    assert (gate_texts, shop.paid) == ([expected] * 2, [amount])

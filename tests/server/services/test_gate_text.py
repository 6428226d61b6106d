"""The gate's text in each kind of reply to a user. Every model here is scripted."""

from handrail import ModelError
from handrail.testing import ScriptedModel
from tests.agent.test_gate_text import DENIED, DENIED_CALL, HELD_CALL, PENDING, SUCCESS_REPLY
from tests.server.support import (
    STREAM,
    StubModel,
    build_reply_settings,
    decide_pending_call,
    parse_sse,
    send_message,
    wait_for_events,
)
from tests.support.requirements import sqlite_only
from tests.support.server import wait_until
from tests.support.shop import build_tool_turn

pytestmark = sqlite_only
REJECTED = 'The "refund" request (order id A1) was rejected, so it was not carried out.'


def get_history(client):
    return client.get("/v1/conversations/chat").json()


def test_json_reply_and_history_end_with_the_gate_text(start_server):
    customer = start_server(script=[DENIED_CALL, SUCCESS_REPLY]).create_client("c1:customer")
    reply, history = send_message(customer, "Refund.").json(), get_history(customer)
    assert (reply["text"], reply["model_text"]) == (f"Done!\n\n{DENIED}", "Done!")
    assert (history["status"], history["text"]) == ("answered", reply["text"])
    assert [message["text"] for message in history["messages"]] == ["Refund.", reply["text"]]


def test_sse_text_events_end_with_the_gate_text(start_server):
    customer = start_server(script=[DENIED_CALL, SUCCESS_REPLY]).create_client("c1:customer")
    response = customer.request("POST", "/v1/messages", STREAM, json={"text": "Refund."})
    *events, (_, reply) = parse_sse(response)
    assert "".join(data["text"] for _, data in events) == reply["text"] == f"Done!\n\n{DENIED}"


def test_late_reply_is_sent_and_ends_with_the_gate_text(start_server, receiver):
    server = start_server(
        script=[HELD_CALL, SUCCESS_REPLY, SUCCESS_REPLY], server=build_reply_settings(receiver)
    )
    send_message(server.create_client("c1:customer"), "Refund.")
    decide_pending_call(server, "reject")
    data = wait_for_events(receiver, 1)[0]["data"]
    assert (data["text"], data["model_text"]) == (f"Done!\n\n{REJECTED}", "Done!")
    assert [message["text"] for message in data["messages"]] == [data["text"]]


def test_rejection_in_an_escalated_conversation_is_a_late_reply(start_server, receiver):
    script = [HELD_CALL, build_tool_turn("escalate_to_human", reason="x")]
    server = start_server(script=script, server=build_reply_settings(receiver))
    assert (
        send_message(server.create_client("c1:customer"), "Refund.")
        .json()["text"]
        .endswith(PENDING)
    )
    decide_pending_call(server, "reject")
    data = wait_for_events(receiver, 1)[0]["data"]
    assert [message["text"] for message in data["messages"]] == [REJECTED]


def test_staff_answer_does_not_repeat_the_gate_text_in_the_history(start_server, receiver):
    script = [HELD_CALL, build_tool_turn("escalate_to_human", reason="x")]
    server = start_server(script=script, server=build_reply_settings(receiver))
    customer, supervisor = (
        server.create_client("c1:customer"),
        server.create_client("s1:supervisor"),
    )
    send_message(customer, "Refund.")
    [case] = supervisor.get("/v1/inbox", kind="escalation").json()
    supervisor.post(f"/v1/cases/{case['id']}/answer", text="One moment.")
    wait_for_events(receiver, 1)
    texts = [message["text"] for message in get_history(customer)["messages"]]
    assert texts == ["Refund.", PENDING, "One moment."]


def test_retried_message_gets_the_gate_text_of_its_own_turn(start_server):
    script = ScriptedModel([DENIED_CALL | SUCCESS_REPLY, SUCCESS_REPLY, {"text": "Hello."}])
    errors = [ModelError("The model is down.")]

    def respond(prompt, on_text):
        if prompt.step == 1 and errors:
            raise errors.pop()
        return script.respond(prompt)

    customer = start_server({"model": StubModel(respond)}).create_client("c1:customer")
    assert send_message(customer, "Refund.", key="k").status_code == 502
    history = get_history(customer)
    assert (history["status"], history["text"]) == ("stalled", DENIED)
    customer.post("/v1/conversations/chat/resume")
    wait_until(lambda: get_history(customer)["status"] == "answered")
    assert send_message(customer, "Hi.").json()["text"] == "Hello."
    reply = send_message(customer, "Refund.", key="k").json()
    assert (reply["text"], reply["model_text"]) == (f"Done!\n\n{DENIED}", "Done!")

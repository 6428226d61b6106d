import json
import threading
from concurrent.futures import ThreadPoolExecutor

from handrail import Agent, Gate, ModelError
from handrail.agent.models.protocol import Turn
from handrail.testing import ScriptedModel
from tests.server.support import REFUND_SCRIPT, STREAM, StubModel, get_problem, parse_sse
from tests.support import raw
from tests.support.requirements import sqlite_only
from tests.support.server import wait_until
from tests.support.service import get_unused_url
from tests.support.shop import CUSTOMER, build_tool_turn


def wait_for_answer(client, conversation):
    def get_answered_history():
        history = client.get(f"/v1/conversations/{conversation}").json()
        return history["status"] == "answered" and history

    return wait_until(get_answered_history)


def test_another_replica_resumes_a_conversation_when_its_call_ends(
    start_server, shop, running_servers
):
    first = start_server()
    reply = first.create_client("c1:customer").post("/v1/messages", text="Refund A1").json()
    assert (reply["status"], reply["model_text"]) == ("waiting", "It waits for a supervisor.")
    running_servers.pop().stop()
    second = start_server()
    second.create_client("s1:supervisor").post(f"/v1/calls/{reply['calls'][0]['id']}/approve")
    conversation = wait_for_answer(second.create_client("c1:customer"), reply["conversation"])
    assert [message["role"] for message in conversation["messages"]] == ["user", "agent", "agent"]
    assert (conversation["text"], conversation["calls"][0]["status"]) == (
        "It has been decided.",
        "done",
    )
    assert conversation["receipts"][0].startswith("DONE")
    assert ("customer_id" not in json.dumps(conversation), shop.paid) == (True, [50])


@sqlite_only
def test_expired_approval_resumes_the_conversation_without_a_request(start_server, shop):
    server = start_server(expires_after=0.2)
    customer = server.create_client("c1:customer")
    reply = customer.post("/v1/messages", text="Refund A1").json()
    assert wait_for_answer(customer, reply["conversation"])["calls"][0]["status"] == "expired"
    assert shop.paid == []


@sqlite_only
def test_call_that_ends_during_a_turn_is_reported_to_the_model(start_server):
    script = ScriptedModel(REFUND_SCRIPT)

    def respond(prompt, on_text):
        if prompt.step == 1:
            supervisor.post(f"/v1/calls/{supervisor.get('/v1/inbox').json()[0]['id']}/approve")
            threading.Event().wait(0.2)
        return script.respond(prompt)

    server = start_server({"model": StubModel(respond)})
    supervisor, customer = (
        server.create_client("s1:supervisor"),
        server.create_client("c1:customer"),
    )
    reply = customer.post("/v1/messages", text="Refund A1").json()
    assert wait_for_answer(customer, reply["conversation"])["text"] == "It has been decided."


@sqlite_only
def test_server_does_not_resume_another_programs_conversation(server, write_policy, db):
    with Gate(write_policy(), db) as gate:
        agent = Agent(gate)
        external_reply = agent.send("Refund A1", actor=CUSTOMER)
        customer = server.create_client("c1:customer")
        server_reply = customer.post("/v1/messages", text="Refund A1").json()
        server.create_client("s1:supervisor").post(
            f"/v1/calls/{external_reply.calls[0].id}/approve"
        )
        wait_for_answer(customer, server_reply["conversation"])
        assert agent.resume(external_reply.conversation).receipts[0].startswith("DONE")


@sqlite_only
def test_streamed_reply_ends_with_the_call_statuses(server):
    customer = server.create_client("c1:customer")
    response = customer.request("POST", "/v1/messages", STREAM, json={"text": "Refund A1"})
    *texts, (kind, reply) = parse_sse(response)
    assert response.headers["content-type"].startswith("text/event-stream")
    assert "".join(data["text"] for _, data in texts) == reply["text"] != ""
    assert (kind, reply["calls"][0]["status"]) == ("reply", "pending")
    body = {"text": "Mine now", "conversation": reply["conversation"]}
    assert (
        server.create_client("c2").request("POST", "/v1/messages", STREAM, json=body).status_code
        == 404
    )


@sqlite_only
def test_text_is_streamed_before_the_model_finishes(start_server):
    text_received = threading.Event()

    def respond(prompt, on_text):
        on_text("One moment, please. I am looking into that for you. ")
        assert text_received.wait(10)
        raise ModelError("It broke off.")

    server = start_server({"model": StubModel(respond)})
    headers = {**STREAM, "Authorization": f"Bearer {server.create_token('c1')}"}
    with server.http.stream(
        "POST", f"{server.url}/v1/messages", headers=headers, json={"text": "Hi"}
    ) as response:
        lines = response.iter_lines()
        assert next(lines) == "event: text"
        text_received.set()
        assert "event: error" in list(lines)


def test_repeated_message_is_stored_once_after_a_model_failure(start_server):
    prompts = []

    def respond(prompt, on_text):
        prompts.append(len(prompt.messages))
        if len(prompts) == 1:
            raise ModelError("The model is down.")
        return Turn("Hello.")

    customer = start_server({"model": StubModel(respond)}).create_client("c1")
    failed, second, third = (customer.post("/v1/messages", key="k", text="Hi") for _ in range(3))
    assert (failed.status_code, second.status_code, prompts) == (502, 200, [1, 1])
    assert failed.json()["code"] == "model_error"
    assert failed.json()["conversation"] == second.json()["conversation"]
    assert third.json() == second.json()
    assert get_problem(customer.post("/v1/messages", key="k", text="Bye")) == (
        422,
        "idempotency_key_reused",
    )


@sqlite_only
def test_turns_blocked_on_a_model_do_not_block_other_requests(start_server, shop):
    arrived, release = threading.Semaphore(0), threading.Event()

    def respond(prompt, on_text):
        arrived.release()
        release.wait(60)
        return Turn("Hello.")

    server = start_server({"model": StubModel(respond)})
    customer = server.create_client("c1:customer")
    with ThreadPoolExecutor(200) as pool:
        replies = [
            pool.submit(customer.post, "/v1/messages", key=f"k{n}", text="Hi") for n in range(200)
        ]
        try:
            assert all(arrived.acquire(timeout=30) for _ in replies)
            assert customer.refund(5).json()["status"] == "done"
            assert server.create_client("s1:supervisor").get("/v1/inbox").json() == []
            assert get_problem(customer.post("/v1/messages", key="k0", text="Hi")) == (
                409,
                "request_in_progress",
            )
        finally:
            release.set()
    assert {reply.result().json()["text"] for reply in replies} == {"Hello."}


def test_escalated_conversation_is_answered_and_returned_to_the_agent(start_server):
    server = start_server(
        script=[build_tool_turn("escalate_to_human", reason="upset"), {"text": "I am back."}]
    )
    customer, supervisor = (
        server.create_client("c1:customer"),
        server.create_client("s1:supervisor"),
    )
    reply = customer.post("/v1/messages", text="A person, please").json()
    path, [case] = f"/v1/conversations/{reply['conversation']}", supervisor.get("/v1/inbox").json()
    assert supervisor.get(path).json()["status"] == "escalated"
    assert (
        supervisor.post(f"/v1/cases/{case['id']}/answer", text="How can I help?").status_code == 200
    )
    conversation = customer.get(path).json()
    assert (conversation["text"], conversation["messages"][-1]["role"]) == (
        "How can I help?",
        "person",
    )
    supervisor.post(f"/v1/cases/{case['id']}/close", note="for the agent alone")
    conversation = wait_for_answer(customer, reply["conversation"])
    assert (conversation["text"], "agent alone" in json.dumps(conversation)) == (
        "I am back.",
        False,
    )
    assert supervisor.get(path).status_code == 404


def test_erasure_removes_content_from_the_servers_tables(start_server, db):
    webhook = {"url": get_unused_url(), "secret": "A" * 32}
    script = [build_tool_turn("escalate_to_human", reason="canary-reason")]
    server = start_server(script=script, server={"webhooks": [webhook]})
    user = server.create_client("canary-user:analyst")
    user.post("/v1/messages", key="k", text="canary-words")
    user.request(
        "POST", "/v1/files", {"Idempotency-Key": "f"}, files={"file": ("canary.csv", b"canary")}
    )
    wait_until(lambda: "conversation.escalated" in raw.dump_content(db))
    assert (
        server.create_client("a:admin").post("/v1/audit/erase", actor="canary-user").status_code
        == 200
    )
    assert "canary" not in raw.dump_content(db)
    assert user.get("/v1/actions").status_code == 401
    again = server.create_client("canary-user").post("/v1/messages", key="k", text="canary-words")
    assert get_problem(again) == (410, "response_erased")


@sqlite_only
def test_repeated_message_gets_its_own_answer_and_not_a_later_one(start_server):
    def respond(prompt, on_text):
        if len(prompt.messages) == 1:
            raise ModelError("The model is down.")
        return Turn(f"After {prompt.messages[-1].text}.")

    customer = start_server({"model": StubModel(respond)}).create_client("c1")

    def send_text(text):
        return customer.post("/v1/messages", key=text, text=text, conversation="chat").json()

    send_text("first")
    assert customer.get("/v1/conversations/chat").json()["status"] == "stalled"
    send_text("second"), send_text("third")
    assert send_text("first")["text"] == "After second."


@sqlite_only
def test_list_conversations_orders_by_latest_activity(start_server):
    customer = start_server(script=[{"text": "Hello."}] * 2).create_client("c1")
    for name, text in [("b", "Hi"), ("c", "Hi"), ("a", "Hi"), ("b", "Hi"), ("refused", " ")]:
        customer.post("/v1/messages", text=text, conversation=name)
    assert [entry["conversation"] for entry in customer.get("/v1/conversations").json()] == list(
        "bac"
    )

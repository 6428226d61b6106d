import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail import Gate
from tests.server.support import SECRET, wait_for_events
from tests.support import raw
from tests.support.requirements import sqlite_only
from tests.support.server import wait_until
from tests.support.service import BlockingHandler, build_responder, drop_response, get_unused_url
from tests.support.shop import SUPERVISOR, build_tool_turn, call_refund

KEYED = {"idempotency_header": "Idempotency-Key", "retries": 0}


def test_events_are_sent_once_across_replicas_without_facts(start_server, receiver, db):
    first, second = start_server(server=receiver.settings), start_server(server=receiver.settings)
    customer = first.create_client("c1:customer")
    reply = customer.post("/v1/messages", text="Refund A1").json()
    wait_for_events(receiver, 1)
    second.create_client("s1:supervisor").post(f"/v1/calls/{reply['calls'][0]['id']}/approve")
    wait_for_events(receiver, 3)
    wait_until(
        lambda: "handrail_outbox 0.0" in first.create_client("m:monitor").get("/metrics").text
    )
    events = {event["type"]: event["data"] for event in wait_for_events(receiver, 3)}
    assert (len(receiver.posts), *sorted(events)) == (
        3,
        "call.held",
        "call.settled",
        "conversation.reply",
    )
    assert events["call.settled"]["status"] == "done"
    assert [message["text"] for message in events["conversation.reply"]["messages"]] == [
        "It has been decided."
    ]
    assert "customer_id" not in json.dumps(events)
    assert not any(secret in raw.dump_content(db) for secret in (SECRET[6:], receiver.url))


@sqlite_only
def test_failed_delivery_is_retried_with_its_id_without_blocking_others(start_server, receiver):
    receiver.queued_handlers["POST"] = [
        build_responder(500),
        build_responder(302, Location="/elsewhere"),
    ]
    unreachable = {"url": get_unused_url(), "secret": SECRET}
    server = start_server(server={"webhooks": [unreachable, *receiver.settings["webhooks"]]})
    server.create_client("c1:customer").refund(50)
    wait_for_events(receiver, 3)
    assert len({post.headers["webhook-id"] for post in receiver.posts}) == 1
    assert {request.target for request in receiver.received} == {"/hook"}


@sqlite_only
def test_backend_webhook_receives_only_that_backends_events(start_server, receiver):
    receiver.settings["webhooks"][0]["backend"] = "app"
    server = start_server(server=receiver.settings)
    server.create_client("c1:customer").refund(50)
    server.create_client("app", acts_for=["customer"]).refund(
        60, "B1", actor={"id": "c2", "roles": ["customer"]}
    )
    assert [event["data"]["actor"] for event in wait_for_events(receiver, 1)] == ["c2"]


@sqlite_only
def test_notification_has_a_link_and_no_user_content(start_server, receiver):
    script = [
        build_tool_turn("refund", order_id="A1", amount=50, reason="<!channel> canary"),
        {**build_tool_turn("escalate_to_human", reason="canary"), "cost_usd": 0.9},
    ]
    server = start_server(
        {"public_url": "https://handrail.example.com/"},
        script=script,
        server={"notify": receiver.url.replace("http", "json") + "/chat"},
        agent={"limits": {"cost_usd_per_day": 1}},
    )
    server.create_client("canary:support").post("/v1/messages", text="canary")
    wait_until(lambda: len(receiver.posts) == 3)
    items = server.create_client("s1:supervisor").get("/v1/inbox").json()
    assert {post.json["message"].split()[-1] for post in receiver.posts} == {
        f"https://handrail.example.com/console/items/{item['id']}" for item in items
    }
    assert not any(b"canary" in post.body for post in receiver.posts)


@sqlite_only
def test_unknown_write_is_retried_with_its_key_and_announced_once(start_server, shop, receiver):
    shop.queued_handlers["POST"] = [drop_response, build_responder(503), build_responder(503)]
    customer = start_server(service=KEYED, server=receiver.settings).create_client("c1:customer")
    call = customer.refund(5).json()
    assert call["status"] == "unknown"
    wait_until(lambda: customer.get(f"/v1/calls/{call['id']}").json()["status"] == "done")
    assert (shop.paid, {post.headers["Idempotency-Key"] for post in shop.posts}) == (
        [5],
        {call["id"]},
    )
    assert sorted(event["type"] for event in wait_for_events(receiver, 2)) == [
        "call.settled",
        "call.unknown",
    ]


@sqlite_only
@pytest.mark.parametrize("is_first_start", [True, False])
def test_approved_call_without_a_worker_is_executed(
    start_server, write_policy, db, shop, is_first_start
):
    with Gate(write_policy(), db) as gate:
        call = call_refund(gate, 50)
    if not is_first_start:
        start_server()
    with Gate(write_policy(http=None), db) as gate_without_executor:
        assert gate_without_executor.approve(call.id, SUPERVISOR).status == "approved"
    start_server()
    wait_until(lambda: shop.paid == [50])


@sqlite_only
def test_staff_answers_are_all_delivered_during_concurrent_user_messages(start_server, receiver):
    receiver.settings["webhooks"][0]["events"] = ["conversation.reply"]
    server = start_server(
        script=[build_tool_turn("escalate_to_human", reason="x")], server=receiver.settings
    )
    customer, supervisor = server.create_client("c1"), server.create_client("s1:supervisor")
    customer.post("/v1/messages", text="Help", conversation="chat")
    path = f"/v1/cases/{supervisor.get('/v1/inbox').json()[0]['id']}/answer"
    with ThreadPoolExecutor(2) as pool:
        for number in range(30):
            future = pool.submit(customer.post, "/v1/messages", text="Hm", conversation="chat")
            assert supervisor.post(path, text=f"answer {number}").status_code == 200
            future.result()

    def collect_staff_texts():
        messages = (m for post in list(receiver.posts) for m in post.json["data"]["messages"])
        return {message["text"] for message in messages if message["role"] == "person"}

    wait_until(lambda: len(collect_staff_texts()) == 30)


@sqlite_only
def test_late_reply_is_sent_only_if_the_client_disconnected(start_server, shop, receiver):
    receiver.settings["webhooks"][0]["events"] = ["conversation.reply"]
    script = [build_tool_turn("refund", order_id="A1", amount=5), {"text": "It is paid."}]
    server = start_server(script=script, server=receiver.settings, repeatable=True)
    customer = server.create_client("c1:customer")
    customer.post("/v1/messages", text="Refund A1", conversation="delivered")
    shop.queued_handlers["POST"] = [blocker := BlockingHandler()]
    with pytest.raises(Exception, match="timed out"):
        customer.request("POST", "/v1/messages", json={"text": "Refund A1"}, timeout=0.5)
    customer.get("/healthz")
    blocker.release.set()
    [late] = (event["data"] for event in wait_for_events(receiver, 1))
    assert (late["conversation"] != "delivered", late["text"]) == (True, "It is paid.")
    assert late["receipts"][0].startswith("DONE")


@sqlite_only
@pytest.mark.parametrize("status", [200, 422])
def test_webhook_masks_a_sensitive_value_that_the_service_echoes(
    start_server, shop, receiver, status
):
    parameters_without_reason = {"order_id": {"type": "string"}, "amount": {"type": "number"}}
    parameters = {**parameters_without_reason, "reason": {"type": "string", "sensitive": True}}
    shop.queued_handlers["POST"] = [build_responder(status, '{"error": "it was dented"}')]
    start_server(parameters=parameters, server=receiver.settings).create_client(
        "c1:customer"
    ).refund(5)
    payloads = json.dumps(wait_for_events(receiver, 1))
    assert ("dented" in payloads, "it was [sensitive]" in payloads) == (False, True)


@sqlite_only
def test_queued_events_follow_a_named_webhook_to_its_new_url(start_server, write_policy, receiver):
    hook = {"name": "shop", "url": get_unused_url(), "secret": SECRET}
    server = start_server(server={"webhooks": hook})
    server.create_client("c1:customer").refund(50)
    wait_until(lambda: b'outcome="failed"' in server.state.telemetry.render_metrics())
    write_policy(server={"webhooks": {**hook, "url": receiver.url}})
    server.state.loader.reload_policy()
    assert wait_for_events(receiver, 1)[0]["type"] == "call.held"


def test_reload_moves_open_calls_to_the_new_approvers(server, write_policy, shop):
    path = f"/v1/calls/{server.create_client('c1:customer').refund(50).json()['id']}"
    before, after = server.create_client("s1:supervisor"), server.create_client("f1:finance")
    write_policy(approvers=["finance"])
    server.state.loader.reload_policy()
    wait_until(lambda: after.get("/v1/inbox").json())
    assert (before.get("/v1/inbox").json(), before.post(f"{path}/reject").status_code) == ([], 403)
    assert (after.post(f"{path}/approve").json()["status"], shop.paid) == ("done", [50])

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from handrail import Actor, Gate
from tests.server.support import get_problem
from tests.support.requirements import sqlite_only
from tests.support.server import InThread
from tests.support.service import TOKEN, BlockingHandler, drop_response


def test_concurrent_approvals_execute_a_held_call_once(server, shop):
    customer, supervisor = (
        server.create_client("c1:customer"),
        server.create_client("s1:supervisor"),
    )
    call = customer.refund(50).json()
    assert (call["status"], call["waiting_for"], shop.paid) == ("pending", ["approval"], [])
    assert "facts" not in call
    [item] = supervisor.get("/v1/inbox").json()
    assert (item["id"], item["facts"]["order"]["total"]) == (call["id"], 80)

    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(supervisor.post, [f"/v1/calls/{call['id']}/approve"] * 6))
    assert sorted(response.status_code for response in responses) == [200] + [409] * 5
    assert customer.get(f"/v1/calls/{call['id']}").json()["status"] == "done"
    assert shop.paid == [50]
    assert all(TOKEN not in response.text for response in responses)


@sqlite_only
def test_decimal_amount_reaches_the_service_exactly(start_server, shop):
    amount = {"type": "number", "required": True}
    server = start_server(parameters={"order_id": {"type": "string"}, "amount": amount})
    body = '{"action": "refund", "args": {"order_id": "A1", "amount": 0.10000000000000000001}}'
    response = server.create_client("c1:customer").request("POST", "/v1/calls", content=body)
    assert shop.paid == [Decimal("0.10000000000000000001")]
    assert '"amount":0.10000000000000000001' in response.text


@sqlite_only
@pytest.mark.parametrize("args", [[1], "{broken", {"order_id": "A1", "amount": 500}, None])
def test_denied_call_returns_200_with_its_status(server, shop, args):
    response = server.create_client("c1:customer").post("/v1/calls", action="refund", args=args)
    assert (response.status_code, response.json()["status"], shop.paid) == (200, "denied", [])


def test_idempotency_key_makes_one_call_and_rejects_another_body(start_server, shop):
    server = start_server(repeatable=True)
    customer = server.create_client("c1:customer")
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: customer.refund(5, key="k").json()["id"], range(6)))
    assert (len(ids), shop.paid) == (1, [5])
    assert get_problem(customer.refund(6, key="k")) == (422, "idempotency_key_reused")
    assert get_problem(customer.refund(5, key="k", conversation="other")) == (
        422,
        "idempotency_key_reused",
    )
    assert server.create_client("c1:customer").refund(5, key="k").json()["id"] in ids
    assert shop.paid == [5]
    assert server.create_client("e1:support").refund(5, key="k").json()["id"] not in ids


@sqlite_only
def test_repeated_approval_with_a_key_returns_the_first_response(server, shop):
    path = f"/v1/calls/{server.create_client('c1:customer').refund(50).json()['id']}/approve"
    supervisor = server.create_client("s1:supervisor")
    first, second = supervisor.post(path, key="k"), supervisor.post(path, key="k")
    assert (second.status_code, second.json(), shop.paid) == (200, first.json(), [50])
    assert get_problem(supervisor.post(path, key="k", revision=1)) == (
        422,
        "idempotency_key_reused",
    )


@sqlite_only
def test_approval_with_an_edit_is_revalidated(server, shop):
    path = f"/v1/calls/{server.create_client('c1:customer').refund(50).json()['id']}/approve"
    supervisor = server.create_client("s1:supervisor")
    assert get_problem(supervisor.post(path, args={"amount": "lots"})) == (422, "invalid_edit")
    assert get_problem(supervisor.post(path, arg={"amount": 30})) == (422, "invalid_request")
    assert get_problem(supervisor.post(path, args={"amount": 500})) == (409, "state_conflict")
    assert supervisor.post(path, args={"amount": 30}).json()["status"] == "done"
    assert shop.paid == [30]


@sqlite_only
def test_confirm_is_allowed_only_for_the_requester(start_server, shop):
    server = start_server(confirm=True)
    customer = server.create_client("c1:customer")
    path = f"/v1/calls/{customer.refund(5).json()['id']}/confirm"
    [item] = customer.get("/v1/inbox").json()
    assert (item["waiting_for"], item["facts"]) == (["confirmation"], {})
    assert get_problem(server.create_client("s1:supervisor").post(path)) == (403, "not_authorized")
    assert (customer.post(path).json()["status"], shop.paid) == ("done", [5])


@sqlite_only
def test_resolve_finalizes_an_unknown_write(server, shop):
    shop.queued_handlers["POST"] = [drop_response]
    call = server.create_client("c1:customer").refund(5).json()
    supervisor, path = server.create_client("s1:supervisor"), f"/v1/calls/{call['id']}"
    assert call["status"] == "unknown"
    assert "idempotency_header" in supervisor.post(f"{path}/retry").json()["detail"]
    assert supervisor.post(f"{path}/resolve", outcome="done").json()["status"] == "done"
    assert (supervisor.get(path).json()["status"], len(shop.posts)) == ("done", 1)


def test_wait_ends_when_another_replica_finalizes_the_call(start_server):
    first, second = start_server(), start_server()
    customer = first.create_client("c1:customer")
    path = f"/v1/calls/{customer.refund(50).json()['id']}"
    assert customer.get(path, wait=0.05).json()["status"] == "pending"
    supervisor = second.create_client("s1:supervisor")
    threading.Timer(0.2, lambda: supervisor.post(f"{path}/reject", reason="no")).start()
    assert customer.get(path, wait=300).json()["status"] == "rejected"


@sqlite_only
def test_freeze_denies_calls_until_an_admin_unfreezes(server, shop):
    customer, supervisor = (
        server.create_client("c1:customer"),
        server.create_client("s1:supervisor"),
    )
    assert get_problem(supervisor.post("/v1/freeze", action="refnud")) == (422, "invalid_request")
    assert supervisor.post("/v1/freeze").json() == {"frozen": ["*"]}
    assert customer.refund(5).json()["status"] == "denied"
    assert get_problem(supervisor.post("/v1/unfreeze")) == (403, "not_authorized")
    assert server.create_client("a:admin").post("/v1/unfreeze").json() == {"frozen": []}
    assert (customer.refund(5).json()["status"], shop.paid) == ("done", [5])


@sqlite_only
def test_list_actions_returns_only_permitted_actions(server):
    def list_names(client, **query):
        return {tool["name"] for tool in client.get("/v1/actions", **query).json()}

    assert list_names(server.create_client("c1:customer")) - list_names(
        server.create_client("x")
    ) == {"refund"}
    backend = server.create_client("app", acts_for=["customer"])
    assert list_names(backend, role="customer") - list_names(backend) == {"refund"}


def test_inbox_and_audit_log_are_paginated(start_server):
    server = start_server(repeatable=True)
    customer, supervisor = (
        server.create_client("c1:customer"),
        server.create_client("s1:supervisor"),
    )
    call_ids = [customer.refund(21 + n, order="A2").json()["id"] for n in range(60)]
    listed_ids = []
    while page := supervisor.get(
        "/v1/inbox", limit=25, **({"after": listed_ids[-1]} if listed_ids else {})
    ).json():
        listed_ids += [item["id"] for item in page]
    assert listed_ids == call_ids
    assert supervisor.get("/v1/inbox", kind="unknown").json() == []

    auditor, entries, page = server.create_client("a:auditor"), [], {"next": 0}
    while page["next"] is not None:
        page = auditor.get("/v1/audit", status="pending", limit=25, after=page["next"]).json()
        entries += page["entries"]
    assert [entry["call"] for entry in entries] == call_ids
    checkpoint = auditor.get("/v1/audit/checkpoint").json()
    assert auditor.get("/v1/audit/verify", **checkpoint).json()["ok"]
    assert not auditor.get("/v1/audit/verify", **{**checkpoint, "hash": "0"}).json()["ok"]
    assert auditor.get("/v1/audit/export", format="csv", status="pending").text.count("\n") == 61


@sqlite_only
def test_call_completes_after_its_client_disconnects(server, shop):
    shop.queued_handlers["POST"] = [blocker := BlockingHandler()]
    customer = server.create_client("c1:customer")
    body = {"action": "refund", "args": {"order_id": "A1", "amount": 5, "reason": "dented"}}
    with pytest.raises(Exception, match="timed out"):
        customer.request("POST", "/v1/calls", {"Idempotency-Key": "k"}, json=body, timeout=0.5)
    assert blocker.reached.wait(10)
    call = customer.refund(5, key="k").json()
    blocker.release.set()
    assert customer.get(f"/v1/calls/{call['id']}", wait=20).json()["status"] == "done"
    assert shop.paid == [5]


@sqlite_only
def test_serve_accepts_a_gate_with_function_actions(db, running_servers):
    gate, greeted = Gate({}, db), []

    @gate.action(requires_approval=True)
    async def greet(name: str) -> None:
        """Say hello."""
        greeted.append(name)

    running_servers.append(server := InThread(gate, db))
    call = gate.call("greet", {"name": "world"}, actor=Actor("c1"))
    assert (
        server.create_client("s1:approver").post(f"/v1/calls/{call.id}/approve").status_code == 200
    )
    assert greeted == ["world"]

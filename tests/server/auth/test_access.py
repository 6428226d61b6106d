import socket
import time
from urllib.parse import urlsplit

import httpx2
import pytest

from handrail.server import middleware
from handrail.server.app import API_ROUTES, CONSOLE_ROUTES
from handrail.server.auth import tokens
from tests.mcp.support import post_tool_call
from tests.server.support import get_problem, iterate_routes
from tests.support import raw
from tests.support.requirements import sqlite_only
from tests.support.shop import build_tool_turn

C1 = {"id": "c1", "roles": ["customer"]}
PUBLIC_PATHS = {"/healthz", "/openapi.json"}
# Any token may use these, on its own resources.
UNRESTRICTED_ROUTES = {
    *("POST /v1/calls", "POST /v1/messages", "GET /v1/actions", "GET /v1/inbox"),
    *("GET /v1/conversations", "GET /healthz", "GET /openapi.json"),
}
BODIES = {
    "resolve": {"outcome": "done"},
    "answer": {"text": "hello"},
    "trust": {"text": "hello"},
    "erase": {"actor": "c1"},
    "analyses": {"question": "why?", "files": ["file_1"]},
}


@sqlite_only
def test_routes_return_401_without_a_valid_token_unless_public(server):
    revoked, invitation = (
        server.create_token("a:admin"),
        server.create_invitation("a:admin").rpartition("/")[2],
    )
    tokens.revoke_tokens(server.ledger, revoked)
    session = tokens.create_session(server.ledger, server.create_token("a:admin"), 60)
    valid = server.create_token("a:admin")
    forged = valid[:-1] + ("0" if valid[-1] != "0" else "1")
    routes = [*iterate_routes([*API_ROUTES, *CONSOLE_ROUTES]), ("POST", "", "/mcp")]
    routes += [("GET", "", path) for path in ("/docs", "/nowhere", "/healthz/../v1/audit")]
    assert len(routes) > 55
    for token in (None, revoked, forged, invitation, session):
        for method, _, path in routes:
            response = server.create_client(token=token).request(method, path)
            if path in PUBLIC_PATHS:
                assert response.status_code == 200, (method, path)
            elif path == "/" or path.startswith("/console"):
                assert response.status_code == 401, (method, path)
            else:
                assert get_problem(response) == (401, "unauthenticated"), (method, path)


@sqlite_only
def test_routes_expose_and_change_nothing_for_the_wrong_role(start_server, shop):
    script = [
        build_tool_turn("refund", order_id="A1", amount=50),
        build_tool_turn("escalate_to_human", reason="x"),
    ]
    server = start_server(script=script)
    reply = server.create_client("c1:customer").post("/v1/messages", text="secret words").json()
    call, case = (
        item["id"] for item in server.create_client("s1:supervisor").get("/v1/inbox").json()
    )
    ids = {"call_id": call, "case_id": case, "conversation": reply["conversation"]}
    unauthorized_clients = [
        server.create_client("c2:customer,support,approver2"),
        server.create_client("app:supervisor,admin2", acts_for=["customer", "supervisor"]),
    ]
    for client in unauthorized_clients:
        for method, route, path in iterate_routes(API_ROUTES, **ids):
            response = client.request(method, path, json=BODIES.get(path.rpartition("/")[2]))
            is_allowed = client is unauthorized_clients[1] and path.endswith("/trust")
            if f"{method} {route}" not in UNRESTRICTED_ROUTES and not is_allowed:
                assert get_problem(response) in ((403, "not_authorized"), (404, "not_found")), (
                    method,
                    path,
                    response.text,
                )
                assert response.headers["content-type"] == "application/problem+json"
            assert "secret words" not in response.text
            assert '"A1"' not in response.text
    assert [i["id"] for i in server.create_client("s1:supervisor").get("/v1/inbox").json()] == [
        call,
        case,
    ]
    assert shop.paid == []


@sqlite_only
def test_approve_returns_403_for_the_requester_and_an_auditor(server, shop):
    requester = server.create_client("c1:customer,supervisor")
    path = f"/v1/calls/{requester.refund(50).json()['id']}"
    assert requester.post(f"{path}/approve").status_code == 403
    auditor = server.create_client("a:auditor")
    assert (auditor.get(path).status_code, auditor.post(f"{path}/approve").status_code) == (
        404,
        403,
    )
    refused_ids = [e["by"]["id"] for e in auditor.get("/v1/audit").json()["entries"] if e["by"]]
    assert (refused_ids, shop.paid) == (["c1", "a"], [])


@sqlite_only
def test_get_call_returns_404_to_an_approver_if_never_held(server):
    call = server.create_client("c1:customer").refund(5).json()
    assert server.create_client("s1:supervisor").get(f"/v1/calls/{call['id']}").status_code == 404


@sqlite_only
def test_make_call_returns_403_when_a_personal_token_names_an_actor(server, shop):
    assert server.create_client("c2:customer").refund(5, actor=C1).status_code == 403
    assert shop.paid == []


@sqlite_only
def test_backend_acts_within_its_roles_and_cannot_approve(start_server, shop):
    server = start_server(confirm=True)
    backend = server.create_client("app:supervisor", acts_for=["customer", "supervisor"])
    assert backend.refund(5, actor={"id": "c1", "roles": ["support"]}).status_code == 403
    path = f"/v1/calls/{backend.refund(50, actor=C1).json()['id']}"
    supervisor = {"id": "s9", "roles": ["supervisor"]}
    assert backend.post(f"{path}/approve").status_code == 403
    assert backend.post(f"{path}/approve", actor=supervisor).status_code in (403, 422)
    assert backend.post(f"{path}/reject", actor=supervisor).status_code == 404
    assert backend.post(f"{path}/reject").status_code == 404
    assert backend.post(f"{path}/confirm", actor=C1).json()["waiting_for"] == ["approval"]
    assert [backend.get(path, actor=name).status_code for name in ("c1", "c2")] == [200, 404]
    assert server.create_client("s1:supervisor").post(f"{path}/approve").json()["status"] == "done"
    assert shop.paid == [50]


@sqlite_only
def test_backend_gets_404_for_resources_of_other_tokens(start_server):
    server = start_server(confirm=True)
    backend, other = (
        server.create_client(name, acts_for=["customer"]) for name in ("app", "other")
    )
    impersonated = {**C1, "attributes": {"via": "app"}}
    for reply in (
        backend.post("/v1/messages", text="hello", actor=C1).json(),
        server.create_client("c1:customer").post("/v1/messages", text="hello").json(),
    ):
        conversation, call = reply["conversation"], reply["calls"][0]["id"]
        responses = [
            other.get(f"/v1/conversations/{conversation}"),
            other.get(f"/v1/calls/{call}"),
            other.post(f"/v1/calls/{call}/confirm", actor=impersonated),
            other.post(f"/v1/calls/{call}/reject", actor=impersonated),
            other.post("/v1/messages", text="hello", conversation=conversation, actor=impersonated),
            other.post(f"/v1/conversations/{conversation}/trust", text="hello", actor=impersonated),
            other.refund(1, conversation=conversation, actor=impersonated),
        ]
        assert [response.status_code for response in responses] == [404] * 7
    assert other.get("/v1/conversations", actor="c1").json() == []
    rotated = server.create_client("app", acts_for=["customer"])
    assert len(rotated.get("/v1/conversations", actor="c1").json()) == 1


@sqlite_only
def test_trust_requires_a_backend_token(start_server, shop):
    parameters = {"order_id": {"type": "string", "origin": "trusted"}, "amount": {"type": "number"}}
    server = start_server(parameters={**parameters, "reason": {"type": "string"}})
    agent, backend = (
        server.create_client("c1:customer"),
        server.create_client("app", acts_for=["customer"]),
    )
    assert agent.post("/v1/conversations/t/trust", text="A1").status_code == 403
    assert backend.post("/v1/conversations/t/trust", text="Refund A1.", actor=C1).status_code == 200
    assert agent.refund(5, order="A2", conversation="t").json()["status"] == "pending"
    assert agent.refund(5, order="A1", conversation="t").json()["status"] == "done"
    assert shop.refunds == [("A1", 5)]


def test_tokens_are_hashed_and_invalid_after_expiry_or_revocation(server, db):
    permanent, expiring = server.create_client("c1"), server.create_client("c2", ttl_seconds=0.05)
    assert permanent.get("/v1/actions").status_code == 200
    assert permanent.token[-64:] not in raw.dump_content(db)
    tokens.revoke_tokens(server.ledger, "c1")
    time.sleep(0.06)
    assert [client.get("/v1/actions").status_code for client in (permanent, expiring)] == [401, 401]


@sqlite_only
def test_rate_limit_returns_429_only_for_the_exceeding_token(start_server):
    server = start_server(server={"rate_limit": "5/hour"})
    client = server.create_client("c1")
    responses = [client.get("/v1/actions") for _ in range(6)]
    assert [response.status_code for response in responses] == [200] * 5 + [429]
    assert responses[-1].json()["code"] == "rate_limited"
    assert 700 < int(responses[-1].headers["retry-after"]) <= 721
    assert server.create_client("c2").get("/v1/actions").status_code == 200


@sqlite_only
def test_invalid_or_oversized_body_returns_its_code_and_cause(server):
    client, megabyte = server.create_client("c1:customer"), b" " * 2**20
    for content, status, code, cause in [
        ('{"action": "refund", "args": ' + "[" * 500_000, 400, "invalid_json", "nested"),
        ('{"action": "refund", "args": {"amount": NaN}}', 400, "invalid_json", "JSON"),
        (b'{"action": "\xff"}', 400, "invalid_json", "JSON"),
        ('{"args": {"card": "4242"}}', 422, "invalid_request", "action"),
        ((megabyte for _ in range(3)), 413, "content_too_large", "limit"),
    ]:
        response = client.request("POST", "/v1/calls", content=content)
        assert (response.status_code, response.json()["status"]) == (status, status)
        assert response.json()["code"] == code
        assert cause in response.json()["detail"]
        assert "4242" not in response.text


@sqlite_only
@pytest.mark.parametrize(
    ("path", "length", "status"),
    [
        ("/v1/calls", 10**10, 413),
        ("/mcp", 10**10, 413),
        ("/v1/files", 10**7, 403),
        ("/v1/calls", 9, 408),
    ],
)
def test_rejection_is_sent_before_the_body_arrives(server, monkeypatch, path, length, status):
    monkeypatch.setattr(middleware, "BODY_TIMEOUT_SECONDS", 0.05)
    head = (
        f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.create_token('c1')}\r\n"
    )
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), 10) as connection:
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
        assert connection.recv(12) == f"HTTP/1.1 {status}".encode()


@sqlite_only
def test_actors_with_one_id_and_different_backends_are_isolated(start_server, shop):
    server = start_server(confirm=True)
    backend, other = (
        server.create_client(name, acts_for=["customer"]) for name in ("app", "other")
    )
    personal_client = server.create_client("c1:customer")
    reply = backend.post("/v1/messages", text="hello", actor=C1).json()
    conversation, call = reply["conversation"], reply["calls"][0]["id"]
    assert personal_client.get("/v1/inbox").json() == []
    responses = [
        personal_client.get(f"/v1/conversations/{conversation}"),
        personal_client.get(f"/v1/calls/{call}"),
        personal_client.post(f"/v1/calls/{call}/confirm"),
        personal_client.post(f"/v1/calls/{call}/reject"),
        personal_client.post("/v1/messages", text="hello", conversation=conversation),
        personal_client.refund(1, conversation=conversation),
    ]
    assert [response.status_code for response in responses] == [404] * 6
    token = server.create_token("c1:customer")
    with httpx2.Client(base_url=server.url, trust_env=False) as http:
        status = post_tool_call(
            http, "handrail_status", {"call_id": call}, token, Prefer="wait=0"
        ).json()
    assert status["result"]["content"][0]["text"] == "You have no call with that id."
    repeats = [personal_client.refund(50), other.refund(50, actor=C1), backend.refund(50, actor=C1)]
    assert [response.json()["id"] == call for response in repeats] == [False, False, True]


@sqlite_only
def test_idempotency_key_is_scoped_to_a_backends_user(server, shop):
    backend = server.create_client("app", acts_for=["customer"])
    backend.refund(5, key="k", actor=C1)
    backend.refund(5, "B1", key="k", actor={**C1, "id": "c2"})
    assert shop.refunds == [("A1", 5), ("B1", 5)]

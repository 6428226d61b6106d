"""No part of an API request is silently ignored."""

import json
import re

import pytest

from handrail.server.app import create_app
from tests.server.support import get_problem
from tests.support.requirements import sqlite_only

pytestmark = sqlite_only
ALL_ROLES = "root:admin,supervisor,customer"
REFUND = {"action": "refund", "args": {"order_id": "A1", "amount": 5, "reason": "dented"}}


def list_operations(server):
    """Return the method and a concrete path of every route outside the console."""
    return [
        (method, re.sub(r"\{\w+\}", "x", route.path))
        for route in create_app(server.state).routes
        if not route.path.startswith("/console") and route.path != "/"
        for method in route.methods or ["POST"]
    ]


def assert_rejected(response, *fragments):
    assert get_problem(response) == (422, "invalid_request"), (response.request, response.text)
    for fragment in fragments:
        assert fragment in response.json()["detail"], response.request


def test_every_route_rejects_an_unknown_query_parameter(server):
    client, operations = server.create_client(ALL_ROLES), list_operations(server)
    assert {("POST", "/mcp"), ("GET", "/openapi.json"), ("POST", "/v1/calls")} < set(operations)
    for method, path in operations:
        for query in ("dry_run=true", "dry_run=", "dry_run"):
            assert_rejected(client.request(method, f"{path}?{query}"), "parameter `dry_run`")


def test_every_route_rejects_an_unknown_body_field(server):
    client = server.create_client(ALL_ROLES)
    for method, path in list_operations(server):
        if path != "/mcp":
            encoding = "data" if path == "/v1/files" else "json"
            response = client.request(method, path, **{encoding: {"dry_run": "true"}})
            assert_rejected(response, "field `dry_run`")


def test_every_documented_query_parameter_rejects_empty_and_repeated_values(server):
    client = server.create_client(ALL_ROLES)
    parameters = [
        (method, re.sub(r"\{\w+\}", "x", path), parameter)
        for path, operations in client.get("/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
        for parameter in operation.get("parameters", ())
        if parameter["in"] == "query"
    ]
    assert {"actor", "role", "wait"} < {parameter["name"] for *_, parameter in parameters}
    for method, path, parameter in parameters:
        name, schema = parameter["name"], json.dumps(parameter["schema"])
        assert_rejected(client.request(method, f"{path}?{name}="), f"`{name}` is empty")
        assert ('"string"' in schema) == ('"minLength": 1' in schema)
        if name != "role":
            response = client.request(method, f"{path}?{name}=1&{name}=2")
            assert_rejected(response, f"`{name}` is repeated")


def test_array_query_parameter_may_be_repeated(server):
    backend = server.create_client("app", acts_for=["customer", "support"])
    response = backend.get("/v1/actions", role=["support", "customer"])
    assert "refund" in [tool["name"] for tool in response.json()]


def test_dry_run_parameter_does_not_execute_the_call(server, shop):
    client = server.create_client("c1:customer")
    assert_rejected(client.request("POST", "/v1/calls?dry_run=true", json=REFUND), "`dry_run`")
    assert shop.received == []
    assert client.request("POST", "/v1/calls", json=REFUND).json()["status"] == "done"


def test_actor_filter_is_never_ignored(server):
    backend = server.create_client("app", acts_for=["customer"])
    reply = backend.post("/v1/messages", text="Hi", actor={"id": "c1", "roles": ["customer"]})
    path = f"/v1/conversations/{reply.json()['conversation']}"
    assert_rejected(backend.get(path, actor_id="c2"), "`actor_id`", "Did you mean `actor`?")
    assert [backend.get(path, actor=name).status_code for name in ("c1", "c2")] == [200, 404]
    admin = server.create_client(ALL_ROLES)
    assert [admin.get(path).status_code, admin.get(path, actor="c2").status_code] == [200, 403]


def test_misspelt_body_field_gets_a_suggestion(server):
    response = server.create_client("app", acts_for=["customer"]).refund(
        5, actor={"id": "c", "role": []}
    )
    assert_rejected(response, "`body.actor`: Unknown field `role`. Did you mean `roles`?")


def test_repeated_json_key_is_rejected(server, shop):
    body = json.dumps(REFUND).replace('"amount": 5', '"amount": 1, "amount": 5')
    response = server.create_client("c1:customer").request("POST", "/v1/calls", content=body)
    assert_rejected(response, "`amount` is repeated")
    assert shop.received == []


@pytest.mark.parametrize("body", ["[]", '""', "0", "false"])
def test_body_that_is_not_an_object_is_not_treated_as_absent(server, body):
    client = server.create_client(ALL_ROLES)
    assert_rejected(client.request("POST", "/v1/freeze", content=body))
    assert_rejected(client.request("POST", "/v1/calls/x/retry", content=body), "takes no body")
    assert client.get("/v1/freezes").json() == {"frozen": []}


@pytest.mark.parametrize("body", ["", "{}", "null"])
def test_route_without_a_body_accepts_an_empty_one(server, body):
    response = server.create_client(ALL_ROLES).request("POST", "/v1/calls/x/retry", content=body)
    assert response.status_code == 404


def test_upload_rejects_a_second_file_and_documents_its_fields(server):
    client, file = server.create_client(ALL_ROLES), ("file", ("a.csv", b"a\n1\n"))
    assert_rejected(client.request("POST", "/v1/files", files=[file, file]), "`file` is repeated")
    assert client.request("POST", "/v1/files", files=[file]).status_code == 201
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Body_upload_file"]["additionalProperties"] is False


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ([("X-Idempotency-Key", "a")], "Did you mean `Idempotency-Key`?"),
        ([("Idempotency-Key", "a"), ("Idempotency-Key", "b")], "`Idempotency-Key` is repeated"),
        ([("Authorization", "Bearer other")], "`Authorization` is repeated"),
    ],
)
def test_header_that_would_be_ignored_is_rejected(server, shop, headers, expected):
    headers = [("Authorization", f"Bearer {server.create_token('c1:customer')}"), *headers]
    response = server.http.post(f"{server.url}/v1/calls", headers=headers, json=REFUND)
    assert_rejected(response, expected)
    assert shop.received == []

import json
from decimal import Decimal
from typing import Annotated

import pytest
from mcp.server import MCPServer
from pydantic import Field

from handrail import Actor
from tests.mcp.support import ANY_ARGUMENTS, serve_app
from tests.support.requirements import sqlite_only
from tests.support.service import TOKEN, build_responder, get_unused_url

pytestmark = sqlite_only
ANA = Actor("ana")


def build_policy(url, **settings):
    action = {"parameters": ANY_ARGUMENTS, "mcp": {"service": "up", "tool": "pay"}}
    return {
        "services": {"up": {"mcp": {"url": url, **settings}}},
        "actions": {"pay": {**action, "requires_approval": False}},
    }


def respond_with_result(value, **headers):
    def send_response(handler):
        message = {"jsonrpc": "2.0", "id": handler.received_request.json["id"], "result": value}
        build_responder(200, json.dumps(message), **headers)(handler)

    return send_response


def build_session_handshake(session):
    return [
        build_responder(400, '{"id": null, "error": {"message": "No session"}}'),
        respond_with_result({"protocolVersion": "2025-06-18"}, Mcp_Session_Id=session),
        build_responder(202),
        respond_with_result({"tools": [{"name": "pay"}]}),
    ]


def list_tool_calls(shop):
    return [post for post in shop.posts if post.json["method"] == "tools/call"]


@pytest.mark.parametrize("supports_discover", [True, False])
def test_sdk_server_is_called_with_or_without_a_session(open_gate, supports_discover):
    paid, server = [], MCPServer("bank")

    @server.tool()
    def pay(to: Annotated[str, Field(json_schema_extra={"x-mcp-header": "To"})]) -> dict[str, str]:
        paid.append(to)
        return {"paid": to}

    app = server.streamable_http_app()

    async def legacy_app(scope, receive, send):
        version = (b"mcp-protocol-version", b"2026-07-28")
        if scope["type"] == "http" and not supports_discover:
            scope["headers"] = [header for header in scope["headers"] if header != version]
        await app(scope, receive, send)

    with serve_app(legacy_app) as url, open_gate(build_policy(url)) as gate:
        results = [gate.call("pay", {"to": name}, actor=ANA).result for name in ("Zoë", "Al")]
    assert [result["paid"] for result in results] == paid == ["Zoë", "Al"]


@pytest.mark.parametrize(
    ("response", "status"),
    [
        (build_responder(403), "failed"),
        (build_responder(429, "slow down", Retry_After="600"), "failed"),
        (build_responder(408), "unknown"),
        (build_responder(499), "unknown"),
        (build_responder(460), "unknown"),
        (build_responder(502, "<html>"), "unknown"),
        (build_responder(307, Location="/elsewhere"), "unknown"),
        (build_responder(200, "{"), "unknown"),
        (build_responder(200, ": ping\n\n", Content_Type="text/event-stream"), "unknown"),
        (respond_with_result({"content": [{"type": "text", "text": "x" * 2000}]}), "unknown"),
        (lambda handler: handler.disconnect(), "unknown"),
    ],
)
def test_write_is_sent_once_and_is_failed_only_when_rejected(open_gate, shop, response, status):
    shop.queued_handlers["POST"] += [*build_session_handshake("s1"), response]
    gate = open_gate(build_policy(shop.url, max_response_bytes=1000))
    assert gate.call("pay", {}, actor=ANA).status == status
    assert len(list_tool_calls(shop)) == 1


def test_rate_limited_write_is_retried(open_gate, shop):
    shop.queued_handlers["POST"] += [
        *build_session_handshake("s1"),
        build_responder(429),
        respond_with_result({}),
    ]
    assert open_gate(build_policy(shop.url)).call("pay", {}, actor=ANA).status == "done"
    assert len(list_tool_calls(shop)) == 2


def test_expired_session_is_reopened(open_gate, shop):
    echo = respond_with_result({"structuredContent": {"echo": TOKEN}})
    shop.queued_handlers["POST"] += [
        *build_session_handshake("s1"),
        build_responder(404),
        *build_session_handshake("s2"),
        echo,
    ]
    gate = open_gate(build_policy(shop.url, headers={"Authorization": f"Bearer {TOKEN}"}))
    call = gate.call("pay", '{"amount": 0.10000000000000000001}', actor=ANA)
    assert call.result["echo"] == "[credential]"
    assert [post.headers["Mcp-Session-Id"] for post in list_tool_calls(shop)] == ["s1", "s2"]
    last = list_tool_calls(shop)[-1]
    assert last.headers["Authorization"] == f"Bearer {TOKEN}"
    assert last.json["params"]["arguments"] == {"amount": Decimal("0.10000000000000000001")}


def test_write_to_an_unreachable_server_is_failed(open_gate):
    call = open_gate(build_policy(f"{get_unused_url()}/mcp?key={TOKEN}")).call("pay", {}, actor=ANA)
    assert (call.status, call.reason) == ("failed", "The MCP server could not be reached.")


def respond_with_error(status):
    def send_response(handler):
        error_body = {"code": -32000, "message": "No."}
        build_responder(
            status, json.dumps({"id": handler.received_request.json["id"], "error": error_body})
        )(handler)

    return send_response


@pytest.mark.parametrize(
    "discover_response",
    [build_responder(400), build_responder(404), build_responder(500), respond_with_error(200)],
)
def test_legacy_server_gets_one_session_that_is_deleted_on_close(
    open_gate, shop, discover_response
):
    shop.queued_handlers["POST"] += [
        discover_response,
        *build_session_handshake("s1")[1:],
        respond_with_result({}),
        respond_with_error(403),
        respond_with_result({}),
    ]
    with open_gate(build_policy(shop.url)) as gate:
        statuses = [gate.call("pay", {"n": n}, actor=ANA).status for n in range(3)]
    assert statuses == ["done", "failed", "done"]
    assert [post.headers["Mcp-Session-Id"] for post in list_tool_calls(shop)] == ["s1"] * 3
    assert (len(shop.posts), shop.received[-1].method) == (7, "DELETE")


@pytest.mark.parametrize("status", [400, 404])
def test_session_is_reopened_when_the_rejection_has_the_request_id(open_gate, shop, status):
    shop.queued_handlers["POST"] += [
        *build_session_handshake("s1"),
        respond_with_error(status),
        *build_session_handshake("s2"),
        respond_with_result({}),
    ]
    assert open_gate(build_policy(shop.url)).call("pay", {}, actor=ANA).status == "done"


def test_protocol_is_renegotiated_when_the_server_revision_changes(open_gate, shop, monkeypatch):
    monkeypatch.setattr("handrail.executors.mcp.client.LISTING_TTL_SECONDS", 0)
    stateless = [
        respond_with_result({"supportedVersions": ["2026-07-28"]}),
        build_session_handshake("")[-1],
    ]
    shop.queued_handlers["POST"] += [
        *stateless,
        respond_with_error(400),
        respond_with_error(400),
        *build_session_handshake("s1"),
        respond_with_result({}),
    ]
    gate = open_gate(build_policy(shop.url))
    assert [gate.call("pay", {"n": n}, actor=ANA).status for n in range(2)] == ["unknown", "done"]

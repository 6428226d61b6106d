"""A held call is answered before a client's default timeout. The upstream server is a mock."""

import asyncio
import json
import shlex
import threading

import httpx2
import pytest

from handrail import Actor, Gate
from tests.mcp.support import APPROVER, HANDRAIL, create_endpoint_app, post_tool_call, serve_app
from tests.support.server import InThread, wait_until


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_openai_agents_client_gets_pending_with_default_settings(upstream, transport):
    from agents import mcp as agents_mcp

    policy = upstream.build_policy(change={"requires_approval": True})
    path = upstream.directory / "p.yaml"
    del policy["mcp"]
    path.write_text(json.dumps(policy))
    server = InThread(path, str(upstream.directory / "handrail.db"))
    if transport == "stdio":
        arguments = [*HANDRAIL[1:], "mcp", "--url", server.url]
        env = {"HANDRAIL_TOKEN": server.create_token("ana")}
        client = agents_mcp.MCPServerStdio({"command": HANDRAIL[0], "args": arguments, "env": env})
    else:
        headers = {"Authorization": f"Bearer {server.create_token('ana')}"}
        client = agents_mcp.MCPServerStreamableHttp(
            {"url": f"{server.url}/mcp", "headers": headers}
        )

    async def call_and_poll():
        async with client:
            held = (await client.call_tool("change", {})).structured_content
            polled = await client.call_tool("handrail_status", {"call_id": held["call"]})
            return held["status"], polled.structured_content["status"]

    try:
        assert asyncio.run(call_and_poll()) == ("pending", "pending")
    finally:
        server.stop()
    assert upstream.calls == []


@pytest.fixture
def _short_work_timeout(monkeypatch):
    monkeypatch.setattr("handrail.mcp.server._MIN_WORK_SECONDS", 0.1)


@pytest.mark.usefixtures("_short_work_timeout")
def test_pending_response_does_not_wait_for_the_upstream_server_to_start(upstream):
    script = f"while [ ! -e start ]; do sleep 0.02; done; exec {shlex.join(upstream.command)}"
    policy = upstream.build_policy(change={"requires_approval": True}, command=["sh", "-c", script])
    with (
        Gate(policy, ":memory:") as gate,
        serve_app(create_endpoint_app(lambda: gate)) as url,
        httpx2.Client(base_url=url.removesuffix("/mcp"), trust_env=False) as client,
    ):
        try:
            response = post_tool_call(client, "change")
        finally:
            (upstream.directory / "start").touch()
        assert response.json()["result"]["structuredContent"]["status"] == "pending"
        wait_until(lambda: "tool_pinned" in [entry["event"] for entry in gate.audit.entries()])


@pytest.mark.usefixtures("_short_work_timeout")
def test_status_does_not_wait_for_the_approved_call_that_it_starts(tmp_path):
    policy = {"mcp": {"wait": 0}, "actions": {"pay": {"requires_approval": True}}}
    db, may_finish, payments = tmp_path / "handrail.db", threading.Event(), []
    with Gate(policy, db) as gate, Gate(policy, db) as gate_without_function:

        @gate.action
        def pay():
            may_finish.wait(20)
            payments.append(1)

        call_id = gate.call("pay", {}, actor=Actor("ana")).id
        assert gate_without_function.approve(call_id, APPROVER).status == "approved"
        with (
            serve_app(create_endpoint_app(lambda: gate)) as url,
            httpx2.Client(base_url=url.removesuffix("/mcp"), trust_env=False) as client,
        ):
            response = post_tool_call(client, "handrail_status", {"call_id": call_id})
            result = response.json()["result"]
            assert result["structuredContent"]["status"] in ("approved", "running")
            assert (result["isError"], payments) == (False, [])
            threading.Timer(0.3, may_finish.set).start()
        # Shutting down waits for the call.
        assert (gate.get(call_id).status, payments) == ("done", [1])


def test_wait_includes_the_time_spent_reading_facts(upstream):
    facts = {"item": {"action": "look", "with": {"do": "'sleep'", "seconds": "0.4"}}}
    policy = upstream.build_policy(change={"requires_approval": True, "facts": facts})
    with (
        Gate({**policy, "mcp": {"wait": 0.3}}, ":memory:") as gate,
        serve_app(create_endpoint_app(lambda: gate)) as url,
        httpx2.Client(base_url=url.removesuffix("/mcp"), trust_env=False) as client,
    ):
        polled_ids, get_call = [], gate.get
        gate.get = lambda call_id: polled_ids.append(call_id) or get_call(call_id)
        result = post_tool_call(client, "change").json()["result"]
    assert (result["structuredContent"]["status"], polled_ids) == ("pending", [])

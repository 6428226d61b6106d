"""The official clients, over each transport. The approver's gate runs the upstream call."""

import json
import subprocess
from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from handrail import Gate
from tests.mcp.support import (
    APPROVER,
    HANDRAIL,
    TEST_DIRECTORY,
    Upstream,
    create_http_client,
    require_node_package,
)
from tests.support.server import InThread


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    upstream = Upstream(tmp_path_factory.mktemp("site"))
    rules = [{"require": "args.amount <= 100", "message": "That is too much."}]
    policy = upstream.build_policy(change={"requires_approval": True, "rules": rules})
    policy["actions"]["hidden"] = {**policy["actions"]["look"], "roles": ["admin"]}
    file = upstream.directory / "handrail.yaml"
    file.write_text(json.dumps(policy))
    server = InThread(file, str(upstream.directory / "handrail.db"))
    yield upstream, file, f"{server.url}/mcp", server.create_token("ana")
    server.stop()


@contextmanager
def connect_python_client(mode, token, url=None, command=None):
    if url:
        server = streamable_http_client(url, http_client=create_http_client(token))
    else:
        env = {"HANDRAIL_TOKEN": token}
        server = StdioServerParameters(command=command[0], args=command[1:], env=env)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, mode=mode)) as client,
    ):
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")

        def send_request(call):
            arguments = (client.call_tool, *call.values()) if call else (client.list_tools,)
            return portal.call(*arguments).model_dump(by_alias=True)

        yield send_request


@contextmanager
def connect_typescript_client(major, **transport):
    require_node_package("client" if major == 2 else "sdk")
    command = ["node", TEST_DIRECTORY / "client.mjs", json.dumps({"major": major, **transport})]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:

        def send_request(call):
            print(json.dumps(call), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield send_request


@pytest.mark.parametrize(
    ("connect", "variant", "transport"),
    [
        (connect_python_client, "auto", "stdio"),
        (connect_python_client, "auto", "http"),
        (connect_python_client, "legacy", "http"),
        (connect_python_client, "auto", "relay"),
        (connect_typescript_client, 1, "stdio"),
        (connect_typescript_client, 1, "http"),
        (connect_typescript_client, 1, "relay"),
        (connect_typescript_client, 2, "stdio"),
        (connect_typescript_client, 2, "http"),
    ],
)
def test_official_client_lists_tools_and_gets_denied_and_approved_results(
    deployment, connect, variant, transport
):
    upstream, policy, url, token = deployment
    transports = {
        "stdio": {"command": [*HANDRAIL, "mcp", "--policy", str(policy), "--as", "ana"]},
        "relay": {"command": [*HANDRAIL, "mcp", "--url", url]},
        "http": {"url": url},
    }
    call_count = len(upstream.calls)
    change = {"name": "change", "arguments": {"amount": 50, "by": f"{variant} {transport}"}}
    with (
        connect(variant, token=token, **transports[transport]) as send_request,
        Gate(policy) as gate,
    ):
        names = [tool["name"] for tool in send_request(None)["tools"]]
        assert names == ["look", "change", "escalate_to_human", "handrail_status"]
        assert send_request({"name": "look", "arguments": {}})["content"][0]["text"] == "ok"
        assert send_request({"name": "hidden", "arguments": {}})["isError"]
        denied = send_request({"name": "change", "arguments": {"amount": 101}})
        assert (denied["isError"], "too much" in denied["content"][0]["text"]) == (True, True)

        held = send_request(change)["structuredContent"]
        status = {"name": "handrail_status", "arguments": {"call_id": held["call"]}}
        assert held["status"] == send_request(status)["structuredContent"]["status"] == "pending"
        assert upstream.calls[call_count:] == [{}]
        assert gate.approve(held["call"], APPROVER).status == "done"
        assert send_request(change)["content"][0]["text"] == "ok"
        assert send_request(status)["content"][0]["text"] == "ok"
    assert upstream.calls[call_count:] == [{}, change["arguments"]]

import asyncio
import base64
import json
from contextlib import ExitStack
from decimal import Decimal

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.mcp.support import (
    APPROVER,
    create_endpoint_app,
    create_http_client,
    post_tool_call,
    serve_app,
)
from tests.mcp.upstream import PIXEL
from tests.support.requirements import sqlite_only

pytestmark = sqlite_only


@pytest.fixture(scope="module")
def server():
    gates = []
    with serve_app(create_endpoint_app(lambda: gates[-1])) as url, ExitStack() as stack:
        client = stack.enter_context(httpx2.Client(base_url=url[:-4], trust_env=False))
        yield gates, url, client


@pytest.fixture
def load_policy(server, open_gate):
    """Replaces the running endpoint's policy, as a reload does."""

    def load_policy(policy):
        server[0].append(open_gate(policy))
        return server[0][-1]

    return load_policy


@pytest.fixture
def client(server):
    return server[2]


@pytest.fixture
def run_sdk_client(server):
    def run_sdk_client(use_client, token="ana", mode="auto"):
        async def run_session():
            async with create_http_client(token) as http:
                transport = streamable_http_client(server[1], http_client=http)
                async with Client(transport, mode=mode) as client:
                    return await use_client(client)

        return asyncio.run(run_session())

    return run_sdk_client


def parse_result(response):
    return json.loads(response.text, parse_float=Decimal)["result"]


def test_tools_list_returns_permitted_actions_with_policy_annotations(
    load_policy, upstream, run_sdk_client
):
    parameters = {"pin": {"type": "string", "sensitive": True, "x-mcp-header": "Pin"}}
    load_policy(upstream.build_policy({"parameters": parameters}, {"roles": ["clerk"]}))

    def list_tools(token):
        return {tool.name: tool for tool in run_sdk_client(Client.list_tools, token).tools}

    assert list(list_tools("ana")) == ["look", "escalate_to_human", "handrail_status"]
    tools = list_tools("ana:clerk")
    assert tools["look"].input_schema["properties"] == {"pin": {"type": "string"}}
    look, change = tools["look"].annotations, tools["change"].annotations
    assert (look.read_only_hint, change.read_only_hint, change.destructive_hint) == (
        True,
        False,
        True,
    )
    assert upstream.received == []


def test_request_without_an_actor_returns_401(load_policy, upstream, client):
    load_policy(upstream.build_policy())
    assert post_tool_call(client, "change", token=None).status_code == 401
    assert upstream.calls == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "gate.example"}, 200),
        ({"Host": "gate.example", "Origin": "https://gate.example"}, 200),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
    ],
)
def test_endpoint_accepts_any_host_and_rejects_foreign_origins(
    load_policy, upstream, client, headers, status
):
    load_policy(upstream.build_policy())
    assert post_tool_call(client, "look", **headers).status_code == status
    assert len(upstream.calls) == (status == 200)


def test_actor_is_determined_by_the_token_only(load_policy, upstream, client):
    gate = load_policy(upstream.build_policy(change={"requires_approval": True}))
    shared = {"Mcp_Session_Id": "same", "Handrail_Conversation": "same"}
    replies = [post_tool_call(client, "change", token=token, **shared) for token in ("ana", "bo")]
    assert not any("mcp-session-id" in reply.headers for reply in replies)
    ana_item, bo_item = gate.inbox()
    assert [ana_item.actor["id"], bo_item.actor["id"]] == ["ana", "bo"]
    assert ana_item.conversation != bo_item.conversation
    assert parse_result(post_tool_call(client, "handrail_status", {"call_id": ana_item.id}, "bo"))[
        "isError"
    ]


def test_decimal_arguments_reach_rules_and_upstream_unrounded(load_policy, upstream, client):
    load_policy(upstream.build_policy(change={"rules": [{"require": "args.amount <= 20"}]}))
    denied = parse_result(post_tool_call(client, "change", '{"amount": 20.000000000000000001}'))
    assert (denied["isError"], denied["structuredContent"]["status"]) == (True, "denied")
    assert not parse_result(post_tool_call(client, "change", '{"amount": 19.999999999999999999}'))[
        "isError"
    ]
    assert parse_result(post_tool_call(client, "change", '{"amount": NaN}'))["isError"]
    assert upstream.calls == [{"amount": Decimal("19.999999999999999999")}]


def test_decimal_results_are_not_rounded(load_policy, client):
    @load_policy({}).action(effect="read")
    def get_balance() -> dict:
        return {"usual": Decimal("99.90"), "long": Decimal("1234567890123456.78")}

    result = parse_result(post_tool_call(client, "get_balance"))
    assert result["content"][0]["text"] == '{"usual":99.90,"long":1234567890123456.78}'
    assert result["structuredContent"] == {"usual": Decimal("99.9"), "long": "1234567890123456.78"}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_images_structure_and_progress_pass_through(load_policy, upstream, run_sdk_client, mode):
    load_policy(upstream.build_policy())
    image = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
    sent = {"content": [image], "structuredContent": {"width": 1.5, "alt": None}}
    notifications = []

    async def record_progress(*step):
        notifications.append(step)

    async def use_client(client):
        await client.call_tool("look", {"do": "progress"}, progress_callback=record_progress)
        return await client.call_tool("look", {"do": "raw", "result": json.dumps(sent)})

    result = run_sdk_client(use_client, mode=mode).model_dump(by_alias=True, exclude_none=True)
    assert {key: result[key] for key in sent} == sent
    assert notifications == [(1, 2, None)]


def test_returns_filter_removes_the_text_copy(load_policy, upstream, client):
    load_policy(upstream.build_policy({"returns": ["id"]}))
    fields = {"id": 1, "note": "private"}
    sent = {"content": [{"type": "text", "text": json.dumps(fields)}], "structuredContent": fields}
    reply = post_tool_call(client, "look", {"do": "raw", "result": json.dumps(sent)})
    assert (parse_result(reply)["structuredContent"], "private" in reply.text) == ({"id": 1}, False)


def test_repeated_write_returns_a_note_and_unknown_write_is_an_error(
    load_policy, upstream, client, clock
):
    load_policy(upstream.build_policy())
    assert parse_result(post_tool_call(client, "change"))["content"] == [
        {"type": "text", "text": "ok"}
    ]
    clock.advance(1)
    repeat = parse_result(post_tool_call(client, "change"))
    assert "Not executed" in repeat["structuredContent"]["note"]
    assert (repeat["isError"], repeat["content"][1]["text"]) == (False, "ok")
    for _ in range(2):
        unknown = parse_result(post_tool_call(client, "change", {"do": "die"}))
        assert (unknown["isError"], unknown["structuredContent"]["status"]) == (True, "unknown")
    assert upstream.calls == [{}, {"do": "die"}]


def test_call_approved_during_the_wait_returns_its_result(load_policy, upstream, run_sdk_client):
    gate = load_policy(
        {**upstream.build_policy(change={"requires_approval": True}), "mcp": {"wait": "30s"}}
    )

    async def approve_on_progress(progress, total, message):
        if progress == 0:
            await gate.aapprove(message.split()[0], APPROVER)

    result = run_sdk_client(
        lambda c: c.call_tool("change", {}, progress_callback=approve_on_progress)
    )
    assert (result.content[0].text, upstream.calls) == ("ok", [{}])


@pytest.mark.usefixtures("available")
def test_run_python_keeps_one_sandbox_per_actor_and_returns_images(load_policy, client):
    load_policy({"actions": {"run_python": True}})

    def run_cell(code, token="ana"):
        return parse_result(post_tool_call(client, "run_python", {"code": code}, token))

    assert not run_cell("xs = [1, 2]")["isError"]
    image = run_cell("import matplotlib.pyplot as plt\nplt.plot(xs)")["content"][1]
    assert (image["mimeType"], base64.b64decode(image["data"])[1:4]) == ("image/png", b"PNG")
    assert run_cell("xs", token="bo")["isError"]


def test_result_includes_changed_arguments_after_an_edit(load_policy, upstream, client):
    gate = load_policy(upstream.build_policy(change={"requires_approval": True}))
    held = parse_result(post_tool_call(client, "change", {"amount": 50}))["structuredContent"][
        "call"
    ]
    gate.approve(held, APPROVER, args={"amount": 30})
    content = parse_result(post_tool_call(client, "change", {"amount": 50}))["structuredContent"]
    assert (content["status"], content["changed_arguments"]) == ("done", {"amount": 30})
    assert upstream.calls == [{"amount": 30}]


def test_invalid_content_block_does_not_turn_a_done_write_into_an_error(
    load_policy, upstream, client
):
    load_policy(upstream.build_policy())
    sent = {"content": [{"type": "image"}, {"type": "text", "text": "paid"}]}
    result = parse_result(
        post_tool_call(client, "change", {"do": "raw", "result": json.dumps(sent)})
    )
    assert (result["isError"], result["content"][1]["text"]) == (False, "paid")


@pytest.mark.parametrize(
    "json_options", [{"indent": 2}, {"separators": (",", ":")}, {"indent": 4}, {}]
)
def test_text_copy_of_structured_content_keeps_its_formatting(
    load_policy, upstream, client, json_options
):
    load_policy(upstream.build_policy())
    fields = {"z": [1.5, {}], "a": "é"}
    content = [{"type": "text", "text": json.dumps(fields, ensure_ascii=False, **json_options)}]
    sent = json.dumps({"content": content, "structuredContent": fields})
    assert (
        parse_result(post_tool_call(client, "look", {"do": "raw", "result": sent}))["content"]
        == content
    )

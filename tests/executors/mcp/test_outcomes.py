"""The status and the retry fields of an MCP call's outcome, against mock servers."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.server import require_client_extension

from handrail.executors.mcp.client import compute_pin
from handrail.executors.mcp.transport import on_progress
from handrail.executors.protocol import CallContext, Job
from handrail.gate import create_mcp_service
from handrail.mcp.drift import find_drift
from handrail.mcp.scaffold import generate_policy
from handrail.policy.policy import Policy
from tests.executors.mcp.support import ANA, build_raw_arguments
from tests.executors.mcp.test_http import (
    build_policy,
    build_session_handshake,
    list_tool_calls,
    respond_with_result,
)
from tests.mcp.support import serve_app
from tests.support.server import wait_until
from tests.support.service import BlockingHandler, build_responder, get_unused_url

TASKS = "io.modelcontextprotocol/tasks"
STATELESS_START = [
    respond_with_result({"supportedVersions": ["2026-07-28"]}),
    build_session_handshake("")[-1],
]


@pytest.fixture
def open_service():
    def accept_all(tools):
        return {name: compute_pin(tool) for name, tool in tools.items()}

    with ExitStack() as stack:
        yield lambda source: stack.enter_context(
            closing(create_mcp_service(Policy(source), "up", accept_all))
        )


def run_write(service, tool="pay", **arguments):
    return service.run(Job(CallContext("call", ANA, None), arguments, {"path": tool}, True))


def get_retry_fields(outcome):
    return outcome.status, outcome.is_transient, outcome.retry_after


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (build_responder(429, Retry_After="7"), ("failed", True, 7)),
        (build_responder(429), ("failed", True, None)),
        (build_responder(403), ("failed", False, None)),
        (build_responder(404, "<html>"), ("failed", False, None)),
        (
            build_responder(400, json.dumps({"error": {"message": "x" * 2000}})),
            ("unknown", False, None),
        ),
        (build_responder(499), ("unknown", True, None)),
        (build_responder(503, Retry_After="2"), ("unknown", True, 2)),
        (lambda handler: handler.disconnect(), ("unknown", True, None)),
        (respond_with_result({"content": [], "isError": True}), ("unknown", False, None)),
        (build_responder(200, "{"), ("unknown", False, None)),
    ],
)
def test_http_response_sets_the_status_and_retry_fields(open_service, shop, response, expected):
    shop.queued_handlers["POST"] += [*STATELESS_START, response]
    outcome = run_write(open_service(build_policy(shop.url, max_response_bytes=1000)))
    assert (get_retry_fields(outcome), len(list_tool_calls(shop))) == (expected, 1)


@pytest.mark.parametrize(
    ("responses", "expected"),
    [
        ([build_responder(429, Retry_After="7")], ("failed", True, 7)),
        ([STATELESS_START[0], build_responder(429, Retry_After="7")], ("failed", True, 7)),
        ([build_responder(503), build_responder(400)], ("failed", True, None)),
        ([build_responder(401), build_responder(401)], ("failed", False, None)),
    ],
)
def test_error_before_the_call_is_failed(open_service, shop, responses, expected):
    shop.queued_handlers["POST"] += responses
    assert get_retry_fields(run_write(open_service(build_policy(shop.url)))) == expected
    assert (len(shop.posts), list_tool_calls(shop)) == (len(responses), [])


def test_server_that_is_not_running_is_a_transient_failure(open_service, upstream):
    for source in (build_policy(get_unused_url()), upstream.build_policy(command=["./absent"])):
        assert get_retry_fields(run_write(open_service(source))) == ("failed", True, None)


@pytest.mark.parametrize(
    ("behavior", "is_transient"),
    [("die", True), ("ignore", True), ("fail", False), ("error", False)],
)
def test_only_a_timeout_or_a_lost_pipe_is_transient(open_service, upstream, behavior, is_transient):
    outcome = run_write(open_service(upstream.build_policy(timeout=0.5)), "change", do=behavior)
    assert get_retry_fields(outcome) == ("unknown", is_transient, None)


@pytest.mark.parametrize("padding_length", [0, 40_000])
def test_time_queued_in_the_pipe_does_not_count_towards_the_timeout(
    open_service, upstream, padding_length
):
    service = open_service(upstream.build_policy(timeout=1))
    arguments = {"do": "sleep", "seconds": 0.1, "padding": "x" * padding_length}
    with ThreadPoolExecutor(20) as pool:
        outcomes = list(pool.map(lambda _: run_write(service, "change", **arguments), range(20)))
    assert ([outcome.status for outcome in outcomes], len(upstream.calls)) == (["done"] * 20, 20)


def test_later_calls_do_not_extend_the_timeout_of_a_hung_call(open_service, upstream):
    service = open_service(upstream.build_policy(timeout=0.5))
    with ThreadPoolExecutor(1) as pool:
        hung = pool.submit(run_write, service, "change", do="ignore")
        wait_until(lambda: run_write(service, "look") and hung.done())
    assert hung.result().status == "unknown"


def test_listing_timeout_does_not_restart_a_server_with_a_write_in_flight(open_service, upstream):
    service = open_service(upstream.build_policy(timeout=20))
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(run_write, service, "change", do="sleep", seconds=1)
        wait_until(lambda: upstream.calls)
        service.timeout = 0.1
        service.expire_listing()
        assert get_retry_fields(run_write(service, "look")) == ("failed", True, None)
    assert write.result().status == "done"
    assert [message["method"] for message in upstream.received].count("initialize") == 1


def test_reconnecting_does_not_interrupt_an_http_write_in_flight(open_service, shop):
    pause = BlockingHandler(respond_with_result({}))
    shop.queued_handlers["POST"] += [*build_session_handshake("s1"), pause, build_responder(404)]
    shop.queued_handlers["POST"] += [*build_session_handshake("s2"), respond_with_result({})]
    service = open_service(build_policy(shop.url))
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(run_write, service)
        assert pause.reached.wait(10)
        assert run_write(service).status == "done"
        pause.release.set()
    assert write.result().status == "done"


def test_slow_progress_listener_does_not_make_a_write_unknown(open_service, shop, upstream):
    def stream_progress(handler):
        progress = {"method": "notifications/progress", "params": {"progress": 1}}
        response = {"id": handler.received_request.json["id"], "result": {"content": []}}
        # The comment puts the response in a later chunk.
        body = f"data: {json.dumps(progress)}\n\n:{'x' * 200_000}\ndata: {json.dumps(response)}\n\n"
        build_responder(200, body, Content_Type="text/event-stream")(handler)

    shop.queued_handlers["POST"] += [*STATELESS_START, stream_progress]
    token = on_progress.set(lambda *_: time.sleep(0.6))
    try:
        over_http = run_write(open_service(build_policy(shop.url, timeout=0.5)))
        over_stdio = run_write(
            open_service(upstream.build_policy(timeout=0.5)), "change", do="progress"
        )
    finally:
        on_progress.reset(token)
    assert (over_http.status, over_stdio.status) == ("done", "done")


@pytest.mark.parametrize(
    ("task_support", "status", "call_count"),
    [("required", "failed", 0), ("optional", "done", 1), ("forbidden", "done", 1)],
)
def test_tool_listed_as_requiring_tasks_is_not_called(
    open_service, upstream, task_support, status, call_count
):
    upstream.set_tools(
        {"name": "look"}, {"name": "change", "execution": {"taskSupport": task_support}}
    )
    outcome = run_write(open_service(upstream.build_policy()), "change")
    assert (get_retry_fields(outcome), len(upstream.calls)) == ((status, False, None), call_count)
    warnings = find_drift(Policy(upstream.build_policy()))
    _, _, skipped = generate_policy(
        "up", {"command": upstream.command, "cwd": str(upstream.directory)}
    )
    for lines in (warnings, skipped):
        assert ("requires MCP tasks" in str(lines)) == (status == "failed")


@pytest.mark.parametrize(("extension", "status"), [(TASKS, "failed"), ("com.example/x", "unknown")])
def test_sdk_server_that_requires_the_tasks_extension_is_failed(open_service, extension, status):
    server = MCPServer("bank")

    @server.tool()
    def pay(context: Context) -> str:
        require_client_extension(context.request_context, extension)
        return "paid"

    with serve_app(server.streamable_http_app()) as url:
        assert get_retry_fields(run_write(open_service(build_policy(url)))) == (status, False, None)


@pytest.mark.parametrize("task", [{"task": {"taskId": "1"}}, {"resultType": "task", "taskId": "1"}])
def test_task_that_the_server_starts_unasked_is_unknown(open_service, upstream, task):
    outcome = run_write(
        open_service(upstream.build_policy()), "change", **build_raw_arguments(task)
    )
    assert (outcome.status, "MCP task" in outcome.reason) == ("unknown", True)

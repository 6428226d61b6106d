import json
import os
import signal
import threading
from decimal import Decimal

import pytest

from handrail import Gate
from handrail.cli import main
from handrail.mcp.pipes import MAX_MESSAGE_BYTES
from handrail.mcp.request_pool import MAX_BYTES_IN_FLIGHT, MAX_IN_FLIGHT, Request, RequestPool
from tests.mcp.support import StdioClient, build_tool_call
from tests.support.requirements import require_capability
from tests.support.server import wait_until
from tests.support.service import build_responder, get_unused_url

NOISY_MODULE = """
import os, pathlib, time
print("on import")

def print_everywhere():
    print("in an action")
    os.system("echo in a child; cat")
    return "quiet"

def write_slowly():
    pathlib.Path(__file__).with_name("started").touch()
    time.sleep(1.3)
"""


def test_stdout_carries_only_protocol_and_invalid_input_is_answered(upstream, tmp_path):
    policy = upstream.build_policy()
    policy["actions"]["print"] = {"effect": "read", "python": "noisy:print_everywhere"}
    policy["actions"]["slow"] = {"requires_approval": False, "python": "noisy:write_slowly"}
    (tmp_path / "noisy.py").write_text(NOISY_MODULE)
    (tmp_path / "handrail.yaml").write_text(json.dumps(policy))
    with StdioClient("--policy", tmp_path / "handrail.yaml", "--as", "ana") as server:
        response = server.send_request(build_tool_call("print"))
        assert response["result"]["content"][0]["text"] == "quiet"
        assert server.send_request("not JSON")["error"]["code"] == -32700
        huge = server.send_request(
            build_tool_call("look", {"text": "x" * MAX_MESSAGE_BYTES}, request_id=7)
        )
        assert (huge["id"], "at most" in huge["error"]["message"]) == (7, True)
        response = server.send_request(build_tool_call("change", '{"n": 1234567890123456.78}'))
        assert not response["result"]["isError"]
        server.send_line(build_tool_call("slow"))
        wait_until((tmp_path / "started").exists)
        out, err = server.close()
    assert json.loads(out)["result"]["_meta"]["handrail/call"]["status"] == "done"
    assert err.splitlines() == ["on import", "in an action", "in a child"]
    assert upstream.calls == [{"n": Decimal("1234567890123456.78")}]
    with Gate({}, tmp_path / "handrail.db") as gate:
        assert (server.process.returncode, gate.inbox()) == (0, [])


def test_relay_forwards_requests_unchanged_and_reports_errors(shop, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfdummy-token\r\n")
    response_body = '{"jsonrpc": "2.0", "id": 1, "result": {"n": 0.10000000000000000001}}'
    shop.queued_handlers["POST"] += [
        build_responder(200, response_body),
        build_responder(401),
        lambda h: h.disconnect(),
    ]
    shop.queued_handlers["POST"] += [build_responder(429, '{"detail": "Slow down."}')]
    request = build_tool_call("pay", '{"amount": 1234567890123456.78}')
    with StdioClient("--url", shop.url, "--token-file", tmp_path / "token", "--wait", 3) as relay:
        relay.send_line(request)
        assert "0.10000000000000000001" in relay.process.stdout.readline()
        assert "refused the token" in relay.send_request(request)["error"]["message"]
        assert "been made. Don't repeat" in relay.send_request(request)["error"]["message"]
        assert "429. Slow down." in relay.send_request(request)["error"]["message"]
        assert "dummy-token" not in "".join(relay.close())
    first = shop.posts[0]
    assert (len(shop.posts), first.target, first.body.decode().strip()) == (4, "/mcp", request)
    assert first.headers["Authorization"] == "Bearer dummy-token"
    assert first.headers["Prefer"].startswith("wait=3")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--url", get_unused_url()], "needs a token"),
        (["--url", get_unused_url(), "--as", "root:admin"], "the token identifies the actor"),
        (["--url", get_unused_url(), "--token-file", "absent"], "Can't read absent"),
        (["--token-file", "token"], "is for --url"),
        (["--wait", "301"], "at most 300"),
    ],
)
def test_mcp_command_names_an_invalid_option(capsys, monkeypatch, arguments, message):
    monkeypatch.delenv("HANDRAIL_TOKEN", raising=False)
    assert main(["mcp", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_held_call_reports_progress_and_stays_pending_when_cancelled(upstream, tmp_path):
    policy = upstream.build_policy(change={"requires_approval": True})
    (tmp_path / "handrail.yaml").write_text(json.dumps(policy))
    initialize_params = {"protocolVersion": "2024-11-05", "capabilities": {}}
    call = {"name": "change", "arguments": {}, "_meta": {"progressToken": "p"}}

    def build_message(method, params, **fields):
        return json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields})

    with StdioClient("--policy", tmp_path / "handrail.yaml", "--wait", 60) as server:
        initialize_params["clientInfo"] = {"name": "old", "version": "1"}
        response = server.send_request(build_message("initialize", initialize_params, id=1))
        version = response["result"]["protocolVersion"]
        progress = server.send_request(build_message("tools/call", call, id=2))["params"]
        server.send_line(build_message("notifications/cancelled", {"requestId": 2}))
        server.send_line(build_message("resources/list", {}, id=3))
        responses = [json.loads(line) for line in server.close()[0].splitlines()]
    assert (version, progress["progressToken"], progress["total"]) == ("2024-11-05", "p", 60)
    errors = [(item["id"], item["error"]["code"]) for item in responses if "id" in item]
    assert errors == [(3, -32601)]
    with Gate({}, tmp_path / "handrail.db") as gate:
        assert [item.kind for item in gate.inbox()] == ["pending"]


@pytest.mark.parametrize(
    ("size", "max_in_flight"), [(1, MAX_IN_FLIGHT), (MAX_BYTES_IN_FLIGHT // 4, 4)]
)
def test_request_pool_stops_reading_at_its_in_flight_limits(size, max_in_flight):
    in_flight_counts, completed, may_respond = [], [], threading.Event()

    def handle_request(request):
        may_respond.wait(10)
        completed.append(request.id)

    def parse_line(line):
        in_flight_counts.append(len(in_flight_counts) - len(completed))
        return Request(None, len(in_flight_counts), line, handle_request)

    pool = RequestPool([b"x" * size] * (max_in_flight + 20), parse_line)
    server_thread = threading.Thread(target=pool.serve_requests)
    server_thread.start()
    wait_until(lambda: len(in_flight_counts) >= max_in_flight)
    server_thread.join(0.05)
    may_respond.set()
    server_thread.join()
    pool.wait_for_responses(10)
    assert max(in_flight_counts) == max_in_flight - 1
    assert sorted(completed) == list(range(1, max_in_flight + 21))


def test_write_is_recorded_when_the_client_stops_reading(upstream, tmp_path):
    (tmp_path / "handrail.yaml").write_text(json.dumps(upstream.build_policy()))
    request = json.loads(build_tool_call("change", {"do": "steps"}))
    request["params"]["_meta"]["progressToken"] = "p" * 1000
    with StdioClient("--policy", tmp_path / "handrail.yaml") as server:
        server.send_line(json.dumps(request))
        wait_until(lambda: upstream.calls)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(20) == 0
        server.close()
    with Gate({}, tmp_path / "handrail.db") as gate:
        assert gate.inbox() == []


def test_relay_neither_answers_nor_waits_for_a_cancelled_request(shop):
    may_respond = threading.Event()
    shop.queued_handlers["POST"] += [lambda handler: may_respond.wait(20)]
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    with StdioClient("--url", shop.url, HANDRAIL_TOKEN="dummy-token") as relay:
        relay.send_line(build_tool_call("pay"))
        wait_until(lambda: shop.posts)
        relay.send_line(json.dumps(cancel))
        assert relay.close() == ("", "")
    may_respond.set()


def test_signal_delivered_to_a_worker_thread_stops_the_server(upstream, tmp_path):
    require_capability(os.path.exists("/proc/self/task"), "needs /proc")
    (tmp_path / "handrail.yaml").write_text(json.dumps(upstream.build_policy()))
    with StdioClient("--policy", tmp_path / "handrail.yaml") as server:
        server.send_request(build_tool_call("look"))
        threads = set(map(int, os.listdir(f"/proc/{server.process.pid}/task")))
        # Linux offers the signal first to the thread whose id is named.
        os.kill(min(threads - {server.process.pid}), signal.SIGTERM)
        assert server.process.wait(20) == 0

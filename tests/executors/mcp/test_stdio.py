"""The lifecycle of an MCP server's process: environment, pipes, restarts and shutdown."""

import gc
import os
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from handrail import Gate
from handrail.executors.mcp.transport import on_progress
from tests.executors.mcp.support import ANA, build_raw_arguments, get_server_info
from tests.support.requirements import require_capability, sqlite_only
from tests.support.server import wait_until

pytestmark = sqlite_only


def test_server_that_exited_between_calls_is_restarted(open_gate, upstream):
    gate = open_gate(upstream.build_policy())
    pid = get_server_info(gate)["pid"]
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    assert gate.call("change", {"n": 1}, actor=ANA).status == "done"
    assert upstream.calls[1:] == [{"n": 1}]


@pytest.mark.parametrize(("behavior", "start_count"), [("ignore", 1), ("hang", 2)])
def test_timeout_restarts_only_an_unresponsive_server(
    open_gate, upstream, monkeypatch, behavior, start_count
):
    monkeypatch.setattr("handrail.executors.mcp.stdio.EXIT_TIMEOUT_SECONDS", 0.05)
    gate = open_gate(upstream.build_policy(timeout=0.5))
    assert gate.call("change", {"do": behavior}, actor=ANA).status == "unknown"
    assert gate.call("look", {}, actor=ANA).status == "done"
    assert [m["method"] for m in upstream.received].count("initialize") == start_count


@pytest.mark.parametrize("settings", [{"command": ["./absent"]}, {"cwd": "/absent/directory"}])
def test_write_to_a_server_that_cannot_start_is_failed(open_gate, upstream, settings):
    call = open_gate(upstream.build_policy(**settings)).call("change", {}, actor=ANA)
    assert (call.status, "could not be started" in call.reason) == ("failed", True)


def test_closing_the_gate_stops_the_server(open_gate, upstream):
    gate = open_gate(upstream.build_policy())
    pid = get_server_info(gate)["pid"]
    gate.close()
    assert not os.path.exists(f"/proc/{pid}")


def test_concurrent_calls_share_one_server_and_get_their_own_responses(open_gate, upstream):
    gate = open_gate(upstream.build_policy())

    def echo_number(n):
        return gate.call(
            "look", build_raw_arguments({"structuredContent": {"n": n}}), actor=ANA
        ).result["n"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(echo_number, range(40))) == list(range(40))
    assert [m["method"] for m in upstream.received].count("initialize") == 1


@pytest.mark.parametrize(("env", "names"), [(None, ["PATH"]), ({}, []), ({"A": True}, ["A"])])
def test_command_gets_only_the_environment_in_the_policy(open_gate, upstream, env, names):
    assert get_server_info(open_gate(upstream.build_policy(env=env)))["names"] == names


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("server_exits", [True, False])
def test_child_processes_stop_with_the_server(open_gate, upstream, monkeypatch, server_exits):
    require_capability(os.path.exists("/proc/self/stat"), "needs /proc")
    monkeypatch.setattr("handrail.executors.mcp.stdio.EXIT_TIMEOUT_SECONDS", 0.1)
    ignore_sigterm = "trap '' TERM; sleep 30 & echo $! > child"
    upstream.command = ["sh", "-c", f"{ignore_sigterm}; exec {shlex.join(upstream.command)}"]
    gate = open_gate(upstream.build_policy(timeout=20))
    call = gate.call("change", {"do": "die"} if server_exits else {}, actor=ANA)
    if server_exits:
        assert "stopped without responding" in call.reason
    else:
        gate.close()
    wait_until(lambda: has_ended(int((upstream.directory / "child").read_text())))


def test_garbage_collected_gate_stops_its_server(db, upstream):
    pid = get_server_info(Gate(upstream.build_policy(), db))["pid"]
    gc.collect()
    assert has_ended(pid)


def test_reply_queue_is_bounded_when_the_server_does_not_read(open_gate, upstream):
    gate = open_gate(upstream.build_policy())
    assert gate.call("look", {"do": "flood"}, actor=ANA).status == "done"
    assert gate.call("look", {}, actor=ANA).status == "done"
    assert 0 < sum("result" in message for message in upstream.received) < 1500


def test_progress_queue_is_bounded_with_a_slow_listener(open_gate, upstream):
    gate, notifications = open_gate(upstream.build_policy()), []

    def record_progress(progress, total):
        if not notifications:
            # The server answers this only once it has sent every step.
            gate.call("look", {}, actor=ANA)
        notifications.append(progress)

    token = on_progress.set(record_progress)
    try:
        assert gate.call("look", {"do": "steps"}, actor=ANA).status == "done"
    finally:
        on_progress.reset(token)
    assert 0 < len(notifications) < 100


def test_request_larger_than_the_pipe_buffer_is_not_interleaved(open_gate, upstream):
    gate, texts = open_gate(upstream.build_policy()), ["x" * n for n in (1, 4000, 70_000)] * 8
    with ThreadPoolExecutor(8) as pool:
        calls = list(pool.map(lambda text: gate.call("look", {"text": text}, actor=ANA), texts))
    assert {call.status for call in calls} == {"done"}
    assert sorted(call["text"] for call in upstream.calls) == sorted(texts)

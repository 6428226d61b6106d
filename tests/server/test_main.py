"""The server process: startup, signals, crashes and telemetry."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from handrail import PolicyError
from handrail.server import main, middleware
from tests.server.support import SECRET, wait_for_events
from tests.support.requirements import sqlite_only
from tests.support.server import wait_until
from tests.support.service import TOKEN, BlockingHandler, get_unused_url
from tests.support.shop import build_tool_turn


def test_restart_after_sigkill_finishes_the_turn_without_resending(
    spawn_server, write_policy, shop, receiver
):
    script = [
        build_tool_turn("refund", order_id="A1", amount=5),
        {"text": "I can't tell if it was paid."},
    ]
    policy = write_policy(script=script, server=receiver.settings)
    shop.queued_handlers["POST"], receiver.queued_handlers["POST"] = (
        [payment := BlockingHandler()],
        [delivery := BlockingHandler()],
    )
    first = spawn_server(policy).wait_until_started()
    first.create_client("c2:customer").refund(50, "B1")
    with ThreadPoolExecutor() as pool:
        pool.submit(
            first.create_client("c1:customer").post, "/v1/messages", key="k", text="Refund A1"
        )
        assert payment.reached.wait(20)
        assert delivery.reached.wait(20)
        first.process.kill()
        first.process.wait()
    payment.release.set()
    delivery.release.set()

    customer = spawn_server(policy).wait_until_started().create_client("c1:customer")
    events = wait_for_events(receiver, 4)
    assert sorted(event["type"] for event in events) == [
        "call.held",
        "call.held",
        "call.unknown",
        "conversation.reply",
    ]
    repeated = customer.post("/v1/messages", key="k", text="Refund A1").json()
    assert [call["status"] for call in repeated["calls"]] == ["unknown"]
    conversation = customer.get(f"/v1/conversations/{repeated['conversation']}").json()
    assert [message["role"] for message in conversation["messages"]] == ["user", "agent"]
    assert (conversation["calls"][0]["status"], len(shop.posts)) == ("unknown", 1)


@sqlite_only
def test_sigterm_finishes_calls_in_flight_and_releases_waiters(spawn_server, write_policy, shop):
    shop.queued_handlers["POST"] = [blocker := BlockingHandler()]
    server = spawn_server(write_policy()).wait_until_started()
    customer = server.create_client("c1:customer")
    held = customer.refund(50, "A2").json()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(customer.get, f"/v1/calls/{held['id']}", wait=300)
        payment = pool.submit(customer.refund, 5)
        assert blocker.reached.wait(20)
        server.process.send_signal(signal.SIGTERM)
        assert waiting.result(20).json()["status"] == "pending"
        assert server.process.poll() is None
        blocker.release.set()
        assert payment.result().json()["status"] == "done"
    assert server.process.wait(20) == 0


@sqlite_only
def test_sighup_loads_a_valid_policy_and_ignores_an_invalid_one(spawn_server, write_policy, shop):
    server = spawn_server(policy := write_policy()).wait_until_started()
    customer = server.create_client("c1:customer")

    def reload_policy(expected):
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: any(expected in line["message"] for line in server.log))

    policy.write_text("actions: [")
    reload_policy("policy reload failed")
    assert customer.refund(5).json()["status"] == "done"
    write_policy(requires_approval=True)
    reload_policy("policy reloaded")
    assert (customer.refund(6).json()["status"], shop.paid) == ("pending", [5])


@sqlite_only
def test_logs_metrics_and_spans_contain_no_content_or_secrets(spawn_server, write_policy, receiver):
    script = [
        build_tool_turn("refund", order_id="A1", amount=5, reason="canary"),
        build_tool_turn("canary"),
        {"text": "canary"},
    ]
    hook = {"url": f"{get_unused_url()}/canary", "secret": SECRET}
    notify = get_unused_url().replace("http", "json") + "/canary"
    policy = write_policy(
        script=script,
        server={"webhooks": hook, "notify": {"url": notify, "events": "call.settled"}},
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    server = spawn_server(
        policy, "--otel", env={**env, "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    ).wait_until_started()
    link = server.process.stdout.readline().split()[-1]
    customer, monitor = server.create_client("canary:support"), server.create_client("m:monitor")
    server.http.get(link)
    customer.post("/v1/messages", text="canary", conversation="canary")
    customer.get("/v1/conversations/canary", actor="canary")
    customer.get("/canary")
    customer.post("/v1/calls", canary="canary")
    wait_until(lambda: sum(line["message"] == "not delivered" for line in server.log) >= 2)
    metrics = monitor.get("/metrics").text
    server.process.terminate()
    server.process.wait(20)

    spans = b"".join(post.body for post in receiver.posts).decode("latin-1")
    assert 'handrail_calls_total{action="refund",status="done"} 1.0' in metrics
    assert "call refund" in spans
    for output in (json.dumps(server.log), metrics, spans):
        assert "/v1/conversations/{conversation}" in output
        assert not any(s in output for s in ("canary", TOKEN, customer.token[-64:], link[-64:]))


@sqlite_only
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"webhooks": [{"url": "http://127.0.0.1/", "secret": "canary"}]}, "random bytes"),
        ({"webhooks": [{"url": "canary", "secret": SECRET}]}, "http://"),
        ({"notify": ["nothing://canary"]}, "Apprise"),
        ({"notify": [{"url": "json://127.0.0.1", "events": ["call.hold"]}]}, "call.held"),
        ({"rate_limit": "0/minute"}, "every request"),
        ({"webhook": []}, "webhooks"),
    ],
)
def test_invalid_settings_fail_startup_without_quoting_secrets(start_server, settings, cause):
    with pytest.raises(PolicyError, match=cause) as error:
        start_server(server=settings)
    assert "canary" not in str(error.value)


@sqlite_only
def test_slow_client_does_not_block_shutdown(server, running_servers, monkeypatch):
    monkeypatch.setattr(main, "SHUTDOWN_GRACE_SECONDS", 0.1)
    monkeypatch.setattr(middleware, "BODY_TIMEOUT_SECONDS", 600)
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as slow:
        form = "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 99"
        slow.sendall(f"POST /console/sign-in HTTP/1.1\r\nHost: x\r\n{form}\r\n\r\na".encode())
        server.create_client().get("/healthz")
        running_servers.pop().stop()
        assert slow.recv(1) == b""

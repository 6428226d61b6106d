import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pytest

from handrail import Agent, Gate, HandrailError, LedgerError
from handrail.ledger.db import backends
from handrail.testing import ScriptedModel
from tests.support import postgres
from tests.support.requirements import require_capability, sqlite_only
from tests.support.service import drop_response, respond_normally
from tests.support.shop import CUSTOMER, SUPERVISOR, build_shop_policy, build_tool_turn, call_refund


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 4 MB, in a mount namespace that ends with the test."""
    script = 'mount -t tmpfs -o size=4m none "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", script, tmp_path], **pipes
    ) as mount_process:
        require_capability(
            mount_process.stdout.readline(),
            "This machine doesn't let an ordinary user mount a tmpfs.",
        )
        yield mount_process.pid


def test_full_disk_fails_calls_before_sending_and_loses_nothing(small_disk, tmp_path, shop):
    """SQLite resolves links, so the gate has to run inside the namespace."""
    nsenter = [
        "nsenter",
        "-t",
        str(small_disk),
        "-U",
        "-m",
        "--preserve-credentials",
        "-w" + os.getcwd(),
    ]
    command = [*nsenter, sys.executable, "-m", "tests.crashes.full_disk", tmp_path, shop.url]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert process.returncode == 0, process.stderr
    assert len(shop.posts) == len(set(shop.paid)) == int(process.stdout)


@sqlite_only
def test_call_waits_for_locked_ledger_and_sends_nothing_on_timeout(db, shop, monkeypatch):
    monkeypatch.setattr(backends, "LOCK_TIMEOUT_SECONDS", 0.3)
    other_connection = sqlite3.connect(db, check_same_thread=False)
    with Gate(build_shop_policy(shop.url), db) as gate, closing(other_connection):
        other_connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(LedgerError, match="locked"):
            call_refund(gate, 5)
        assert shop.received == []
        threading.Timer(0.05, other_connection.rollback).start()
        assert (call_refund(gate, 5).status, shop.paid) == ("done", [5])


@contextmanager
def open_gate_on_dedicated_server(shop):
    with postgres.run_server() as server, Gate(build_shop_policy(shop.url), server.url) as gate:
        yield server, gate


def test_outcome_is_recorded_when_database_restarts_during_write(shop):
    with open_gate_on_dedicated_server(shop) as (server, gate):
        restart = threading.Timer(0.2, server.run_pg_ctl, ["start"])

        def restart_database(handler):
            server.run_pg_ctl("stop")
            restart.start()
            respond_normally(handler)

        shop.queued_handlers["POST"] = [restart_database]
        call = call_refund(gate, 5)
        restart.join()
        assert (call.status, shop.paid) == ("done", [5])


def test_database_outage_leaves_write_unknown_and_turn_resumable(shop, monkeypatch):
    monkeypatch.setattr("handrail.gate.execution.RECORD_TIMEOUT_SECONDS", 0.1)
    with open_gate_on_dedicated_server(shop) as (server, gate):
        script = [
            build_tool_turn("refund", order_id="A1", amount=5),
            {"text": "It will be checked."},
        ]
        agent = Agent(gate, ScriptedModel(script))
        shop.queued_handlers["POST"] = [
            lambda handler: (server.run_pg_ctl("stop"), respond_normally(handler))
        ]
        try:
            with pytest.raises(LedgerError):
                agent.send("Refund A1", CUSTOMER, "conv")
            with pytest.raises(LedgerError):
                call_refund(gate, 7, "A2")
        finally:
            server.run_pg_ctl("start")
        assert [call.status for call in agent.resume("conv").calls] == ["unknown"]
        assert (call_refund(gate, 5).status, shop.paid, gate.audit.verify().ok) == (
            "denied",
            [5],
            True,
        )


def test_clock_rollback_keeps_limits_expiry_and_repeat_detection(shop_gate, clock, shop):
    gate = shop_gate(
        caps=[{"sum": "args.amount", "limit": "10/hour"}],
        expires_after="1 minute",
        requires_approval="args.amount > 4",
    )
    expired_call = call_refund(gate, 5, "A3")
    clock.advance(61)
    assert gate.get(expired_call.id).status == "expired"
    assert [call_refund(gate, amount).status for amount in (4, 3)] == ["done", "done"]
    clock.advance(-7200)
    assert gate.get(expired_call.id).status == "expired"
    assert [call_refund(gate, 4, "A2").status, call_refund(gate, 3).status] == ["denied", "pending"]
    assert (shop.paid, gate.audit.verify().ok) == ([4, 3], True)


def test_recover_skips_write_when_clock_is_before_first_send(shop_gate, clock, shop):
    gate = shop_gate(service={"idempotency_header": "Idempotency-Key", "retries": 0})
    shop.queued_handlers["POST"] = [lambda handler: handler.disconnect()]
    call = call_refund(gate, 5)
    clock.advance(-86_400)
    assert (gate.recover(), gate.get(call.id).status, len(shop.posts)) == ([], "unknown", 1)


@sqlite_only
def test_write_times_out_when_service_sends_headers_slowly(shop_gate, shop):
    def send_headers_slowly(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        for _ in range(400):
            handler.wfile.write(b"a")
            threading.Event().wait(0.02)
        handler.wfile.write(b"\r\nContent-Length: 0\r\n\r\n")

    shop.queued_handlers["POST"] = [send_headers_slowly]
    assert call_refund(shop_gate(service={"timeout": 0.5}), 5).status == "unknown"


def test_resolve_as_failed_raises_when_revision_predates_retry(shop_gate, shop):
    gate = shop_gate(service={"idempotency_header": "Idempotency-Key", "retries": 0})
    shop.queued_handlers["POST"] = [lambda handler: handler.disconnect(), drop_response]
    call = call_refund(gate, 5)
    [stale_item] = gate.inbox()
    gate.recover()
    with pytest.raises(HandrailError, match="sent again"):
        gate.resolve(call.id, SUPERVISOR, "failed", revision=stale_item.revision)
    assert (call_refund(gate, 5).status, shop.paid) == ("denied", [5])
    assert (
        gate.resolve(call.id, SUPERVISOR, "failed", revision=gate.inbox()[0].revision).status
        == "failed"
    )


@sqlite_only
def test_error_in_transaction_releases_write_lock(gate, db):
    call = call_refund(gate, 50)
    with closing(sqlite3.connect(db, timeout=0.1, isolation_level=None)) as other_connection:
        other_connection.execute(
            "CREATE TRIGGER no BEFORE INSERT ON handrail_audit BEGIN SELECT RAISE(ABORT, 'no'); END"
        )
        with pytest.raises(LedgerError) as retained_error:
            gate.approve(call.id, SUPERVISOR)
        other_connection.execute("DROP TRIGGER no")
    assert (gate.approve(call.id, SUPERVISOR).status, "no" in str(retained_error.value)) == (
        "done",
        True,
    )

"""Retries of writes that certainly had no effect, and approvals during a service outage."""

import time

import pytest

from handrail import HandrailError, backoff
from handrail.executors import http
from tests.support.concurrency import run_in_threads
from tests.support.requirements import sqlite_only
from tests.support.service import build_responder, drop_response, get_unused_url, respond_normally
from tests.support.shop import CUSTOMER, SUPERVISOR, SUPPORT, build_shop_policy, call_refund

DAY = 86_400
NO_FACTS = {"facts": {}, "rules": []}
CAP = [{"sum": "args.amount", "limit": "60/day"}]


@sqlite_only
def test_rate_limited_write_is_retried_after_the_retry_after_delay(gate, shop, monkeypatch):
    monkeypatch.setattr(backoff, "sleep", (delays := []).append)
    shop.queued_handlers["POST"] += [build_responder(429, Retry_After="3"), build_responder(429)]
    assert (call_refund(gate, 5).status, shop.paid, len(shop.posts)) == ("done", [5], 3)
    assert delays[0] == 3 > delays[1]


@sqlite_only
@pytest.mark.parametrize(("retry_after", "attempt_count"), [("0", 3), ("3600", 1)])
def test_rate_limited_write_fails_when_retries_are_exhausted(
    gate, shop, retry_after, attempt_count
):
    shop.queued_handlers["POST"] += [build_responder(429, Retry_After=retry_after)] * 9
    assert call_refund(gate, 5).status == "failed"
    assert (len(shop.posts), shop.paid) == (attempt_count, [])


@sqlite_only
def test_write_is_not_retried_when_response_is_lost_after_a_rate_limit(gate, shop):
    shop.queued_handlers["POST"] += [build_responder(429), drop_response]
    assert (call_refund(gate, 5).status, len(shop.posts), shop.paid) == ("unknown", 2, [5])


@sqlite_only
def test_approved_write_is_unknown_when_rate_limited_after_a_lost_response(shop_gate, shop):
    gate = shop_gate(service={"idempotency_header": "Idempotency-Key"})
    shop.queued_handlers["POST"] += [drop_response, build_responder(429), build_responder(429)]
    assert gate.approve(call_refund(gate, 50).id, SUPERVISOR).status == "unknown"


@sqlite_only
def test_freeze_stops_the_retry_of_a_rate_limited_write(gate, shop):
    shop.queued_handlers["POST"].append(lambda handler: (gate.freeze(), handler.reply(429)))
    assert (call_refund(gate, 5).status, len(shop.posts)) == ("failed", 1)


@pytest.mark.parametrize(
    ("method", "response"),
    [
        ("GET", build_responder(503)),
        ("GET", build_responder(429)),
        ("GET", build_responder(401)),
        ("GET", build_responder(403, Retry_After="0")),
        ("GET", lambda handler: handler.disconnect()),
        ("GET", build_responder(200, '{"errors": [{"message": "Throttled"}]}')),
        ("POST", build_responder(429)),
    ],
)
def test_approved_call_is_deferred_during_an_outage_and_runs_once(
    shop_gate, shop, method, response
):
    gate = shop_gate(caps=CAP)
    call = call_refund(gate, 50)
    shop.queued_handlers[method] += [response] * 20
    assert gate.approve(call.id, SUPERVISOR).status == "approved"
    assert (gate.recover(), [item.kind for item in gate.inbox(SUPERVISOR)]) == ([], ["approved"])
    assert call_refund(gate, 50).id == call.id
    shop.queued_handlers[method].clear()
    run_in_threads(4, lambda _: next(iter(gate.recover()), call))
    assert (gate.get(call.id).status, shop.paid) == ("done", [50])
    assert (call_refund(gate, 10).status, call_refund(gate, 1).status) == ("done", "denied")
    assert gate.replay().changed == []


@sqlite_only
def test_deferred_write_releases_its_fact_lock_and_is_revalidated(shop_gate, shop):
    gate = shop_gate(caps=CAP)
    call = call_refund(gate, 50)
    shop.queued_handlers["POST"] += [build_responder(429)] * 3
    gate.approve(call.id, SUPERVISOR)
    assert call_refund(gate, 20).status == "done"
    assert ([recovered.status for recovered in gate.recover()], shop.paid) == (["denied"], [20])


@sqlite_only
def test_approved_call_is_deferred_until_it_expires_when_connection_is_refused(open_gate, clock):
    gate = open_gate(build_shop_policy(get_unused_url(), **NO_FACTS))
    call = gate.approve(call_refund(gate, 50).id, SUPERVISOR)
    assert (call.status, gate.recover()) == ("approved", [])
    clock.advance(DAY)
    assert (gate.recover(), gate.get(call.id).status) == ([], "expired")


@sqlite_only
def test_recover_waits_until_retry_after_has_elapsed(gate, shop, clock):
    shop.queued_handlers["POST"].append(build_responder(429, Retry_After="600"))
    gate.approve(call_refund(gate, 50).id, SUPERVISOR)
    clock.advance(590)
    assert (gate.recover(), len(shop.posts)) == ([], 1)
    clock.advance(11)
    assert ([call.status for call in gate.recover()], shop.paid) == (["done"], [50])


@sqlite_only
@pytest.mark.parametrize("method", ["approve", "retry"])
def test_approver_can_run_a_deferred_call_immediately_with_its_edit(gate, shop, method):
    call = call_refund(gate, 50)
    shop.queued_handlers["GET"] += [build_responder(503, Retry_After="600")]
    assert gate.approve(call.id, SUPERVISOR, args={"amount": 30}).status == "approved"
    for actor in (CUSTOMER, SUPPORT):
        with pytest.raises(HandrailError):
            getattr(gate, method)(call.id, actor)
    assert (getattr(gate, method)(call.id, SUPERVISOR).status, shop.paid) == ("done", [30])


@sqlite_only
def test_approve_denies_call_when_its_fact_no_longer_exists(gate, shop):
    call = call_refund(gate, 50)
    del shop.orders["A1"]
    assert gate.approve(call.id, SUPERVISOR).status == "denied"


@sqlite_only
def test_write_is_done_after_waiting_for_a_pooled_connection(shop_gate, shop, monkeypatch):
    monkeypatch.setattr(http, "MAX_CONNECTIONS", 2)
    gate = shop_gate(service={"timeout": 1}, **NO_FACTS)

    def respond_slowly(handler):
        time.sleep(0.6)
        respond_normally(handler)

    shop.queued_handlers["POST"] += [respond_slowly] * 6
    assert run_in_threads(6, lambda index: call_refund(gate, index + 1)) == ["done"] * 6
    assert sorted(shop.paid) == [1, 2, 3, 4, 5, 6]

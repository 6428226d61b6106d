"""Rate limits, caps and fact locks are exact, including under concurrency."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Actor, Gate
from handrail.gate import pipeline
from tests.gate.workers import send_five_refunds, send_large_refund
from tests.support.concurrency import run_in_processes, run_in_threads
from tests.support.service import BlockingHandler, build_responder
from tests.support.shop import (
    CUSTOMER,
    OTHER_CUSTOMER,
    SUPERVISOR,
    SUPPORT,
    build_shop_policy,
    call_lookup,
    call_refund,
)


def assert_rate_limited(call, limit):
    assert call.code == "rate_limited"
    assert limit in call.reason


@pytest.mark.parametrize(
    "limit",
    [
        {"rate_limit": "10/hour"},
        {"rate_limit": "10/hour per actor", "facts": {}, "rules": []},
        {"caps": [{"sum": "1", "limit": "10/day"}]},
    ],
)
def test_limit_of_ten_admits_exactly_ten_calls_from_eight_processes(shop_gate, shop, db, limit):
    results = run_in_processes(8, build_shop_policy(shop.url, **limit), db, send_five_refunds)
    statuses = sorted(status for process_statuses in results for status in process_statuses)
    assert statuses == ["denied"] * 30 + ["done"] * 10
    assert len(shop.posts) == 10
    assert shop_gate().audit.verify().ok


def test_concurrent_processes_cannot_overspend_a_fact_under_different_spellings(shop, db):
    policy = build_shop_policy(shop.url, requires_approval=False)
    assert run_in_processes(8, policy, db, send_large_refund).count("done") == 1
    assert len(shop.paid) == 1


def test_writes_on_one_fact_are_serialized_and_fetch_it_at_most_twice(shop_gate, shop):
    gate = shop_gate(repeatable=True)
    assert run_in_threads(12, lambda _: call_refund(gate, 10)).count("done") == 8
    assert sum(shop.paid) == 80
    assert len(shop.received) - len(shop.posts) <= 24


def test_fact_is_fetched_again_when_another_write_made_it_stale(shop_gate, shop):
    gate = shop_gate(requires_approval=False)
    stale = '{"id": "A1", "customer_id": "c1", "total": 80, "refunded": 0}'
    shop.queued_handlers["GET"].append(
        blocker := BlockingHandler(next_handler=build_responder(200, stale))
    )
    with ThreadPoolExecutor() as pool:
        slow_call = pool.submit(call_refund, gate, 60)
        assert blocker.reached.wait(10)
        call_refund(gate, 50)
        blocker.release.set()
    assert (slow_call.result().status, shop.paid) == ("denied", [50])


def test_running_write_delays_only_writes_on_the_same_fact(gate, shop, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_WAIT_SECONDS", 0.3)
    shop.queued_handlers["POST"].append(blocker := BlockingHandler())
    with ThreadPoolExecutor() as pool:
        pool.submit(call_refund, gate, 5)
        assert blocker.reached.wait(10)
        assert call_refund(gate, 6, "A2").status == call_lookup(gate).status == "done"
        denied = call_refund(gate, 7)
        assert denied.code == "write_conflict"
        assert "still in progress" in denied.reason
        blocker.release.set()
    assert shop.paid == [6, 5]


def test_rate_limit_keeps_its_count_after_a_restart_with_a_new_maximum(shop_gate, clock):
    assert call_lookup(shop_gate(lookup={"rate_limit": "1/minute"})).status == "done"
    gate = shop_gate(lookup={"rate_limit": ["2/minute", "5/minute"]})
    assert call_lookup(gate).status == "done"
    assert_rate_limited(call_lookup(gate), "2/minute")
    clock.advance(61)
    assert call_lookup(gate).status == "done"


def test_denied_call_is_charged_only_to_per_actor_limits(shop_gate):
    limits = ["2/hour", "3/hour per actor"]
    gate = shop_gate(rate_limit=limits, lookup={"rate_limit": limits})
    for send_call in (partial(call_refund, gate, 5), partial(call_lookup, gate)):
        denied = [send_call(actor=OTHER_CUSTOMER) for _ in range(3)]
        assert {(call.code, call.reason) for call in denied} == {
            ("rule_violated", "Not your order.")
        }
        assert_rate_limited(send_call(actor=OTHER_CUSTOMER), "3/hour per actor")
        assert send_call(actor=CUSTOMER).status == "done"


def test_top_level_rate_limit_counts_all_actions_of_an_actor(shop_gate):
    gate = shop_gate(top={"rate_limit": "3/minute per actor"})
    call_lookup(gate)
    call_refund(gate, 5)
    gate.call("undeclared", actor=CUSTOMER)
    assert_rate_limited(call_lookup(gate), "3/minute")
    assert call_lookup(gate, actor=SUPPORT).status == "done"


def test_cap_counts_unknown_writes_and_not_failed_writes(shop_gate, shop):
    gate = shop_gate(caps=[{"sum": "args.amount", "limit": "20/day per actor"}])
    shop.queued_handlers["POST"] += [build_responder(422), build_responder(500)]
    assert call_refund(gate, 20).status == "failed"
    unknown = call_refund(gate, 19.99)
    assert (unknown.status, call_refund(gate, 0.02, "A2").status) == ("unknown", "denied")
    assert call_refund(gate, 0.01, "A2").status == "done"
    assert call_refund(gate, 20, "A2", SUPPORT).status == "done"
    gate.resolve(unknown.id, SUPERVISOR, "failed")
    assert call_refund(gate, 19.99).status == "done"


def test_approve_denies_call_when_it_would_exceed_a_cap(shop_gate, shop):
    gate = shop_gate(caps=[{"sum": "args.amount", "limit": "100/day"}])
    held = [call_refund(gate, amount, "A2") for amount in (60, 61)]
    assert [gate.approve(call.id, by=SUPERVISOR).status for call in held] == ["done", "denied"]
    assert shop.paid == [60]


def test_call_is_denied_when_its_cap_amount_is_negative(shop_gate):
    gate = shop_gate(caps=[{"sum": "args.amount - 10", "limit": "5/day"}])
    assert call_refund(gate, 1).status == "denied"


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(0, 40), st.sampled_from("ab"), st.integers(0, 900)), max_size=30)
)
def test_limits_match_a_reference_list_of_past_calls(steps):
    now, paid, expected = [1e9], [], []
    gate = Gate({}, ":memory:", clock=lambda: now[0])
    limits = {
        "rate_limit": "4/minute",
        "caps": [{"sum": "args.amount", "limit": "10/90s per actor"}],
    }

    @gate.action(requires_approval=False, repeatable=True, **limits)
    def pay(actor_id: str, amount: Decimal):
        paid.append((now[0], actor_id, amount))

    for delay, actor_id, cents in steps:
        now[0] += delay
        amount = Decimal(cents) / 100
        recent_count = sum(at > now[0] - 60 for at, _, _ in expected)
        used_amount = sum(
            charge for at, by, charge in expected if by == actor_id and at > now[0] - 90
        )
        if recent_count < 4 and used_amount + amount <= 10:
            expected.append((now[0], actor_id, amount))
        gate.call("pay", {"actor_id": actor_id, "amount": amount}, actor=Actor(actor_id))
    assert paid == expected


def test_cap_counts_unknown_write_until_one_window_after_it_is_resolved(shop_gate, shop, clock):
    gate = shop_gate(caps=[{"sum": "args.amount", "limit": "20/hour"}])
    shop.queued_handlers["POST"].append(build_responder(503))
    unknown = call_refund(gate, 20)
    clock.advance(7200)
    assert call_refund(gate, 1, "A2").status == "denied"
    gate.resolve(unknown.id, SUPERVISOR, "done")
    assert call_refund(gate, 1, "A2").status == "denied"
    clock.advance(3601)
    assert call_refund(gate, 20, "A2").status == "done"

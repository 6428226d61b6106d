"""Repeat detection, unknown outcomes and retries: no write is sent twice without consent."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail.ledger import locks
from tests.gate.assertions import raises_with_code
from tests.support.concurrency import kill_on_event, run_in_threads
from tests.support.service import BlockingHandler, build_responder, drop_response, respond_normally
from tests.support.shop import CUSTOMER, SUPERVISOR, SUPPORT, build_shop_policy, call_refund

DAY = 86_400
IDEMPOTENT = {"idempotency_header": "Idempotency-Key"}


def test_repeat_is_held_for_any_wording_actor_and_conversation(gate, shop):
    first = call_refund(gate, 10, conversation="one")
    repeat = call_refund(gate, 10.00, " a1", SUPPORT, "other words", conversation="two")
    assert (repeat.status, shop.paid) == ("pending", [10])
    assert gate.inbox()[0].held_because == [f"it repeats {first.id}, which is done"]
    assert repeat.code == "repeat"
    gate.approve(repeat.id, by=SUPERVISOR)
    assert shop.paid == [10, 10]


def test_write_is_not_a_repeat_when_amount_order_or_day_differs(gate, shop, clock):
    call_refund(gate, 10)
    call_refund(gate, 11)
    call_refund(gate, 10, "A2")
    clock.advance(DAY + 1)
    call_refund(gate, 10)
    assert shop.paid == [10, 11, 10, 10]


def test_repeat_requires_same_actor_and_arguments_when_action_has_no_facts(shop_gate):
    gate = shop_gate(facts={}, rules=[])
    calls = [call_refund(gate, 5), call_refund(gate, 5.0), call_refund(gate, 5, actor=SUPPORT)]
    assert [call.status for call in calls] == ["done", "pending", "done"]


def test_identity_and_repeatable_override_the_default_identity(shop_gate):
    by_order = shop_gate(identity=["order_id"])
    calls = [
        call_refund(by_order, 5),
        call_refund(by_order, 6, " a1"),
        call_refund(by_order, 6, "A2"),
    ]
    assert [call.status for call in calls] == ["done", "pending", "done"]
    repeatable = shop_gate(repeatable=True)
    assert [call_refund(repeatable, 7).status for _ in range(2)] == ["done", "done"]


@pytest.mark.parametrize("changes", [{}, {"facts": {}, "rules": []}])
def test_concurrent_repeats_run_once(shop_gate, shop, changes):
    gate = shop_gate(**changes)
    assert sorted(run_in_threads(6, lambda _: call_refund(gate, 5))) == ["done"] + ["pending"] * 5
    assert (shop.paid, len(gate.inbox())) == ([5], 1)


def test_equal_write_joins_the_pending_call_without_a_rate_charge(shop_gate):
    gate = shop_gate(rate_limit="1/hour")
    first = call_refund(gate, 50)
    assert call_refund(gate, 50.0, conversation="later", key="k").id == first.id
    gate.approve(first.id, by=SUPERVISOR)
    assert call_refund(gate, 50, conversation="later", key="k").status == "done"


def test_approve_raises_when_a_held_repeat_has_already_run(gate, shop):
    first, second = call_refund(gate, 30), call_refund(gate, 30, reason="reworded")
    assert first.id in gate.inbox()[1].held_because[1]
    assert gate.inbox()[1].hold_codes[1] == "repeat"
    gate.approve(second.id, by=SUPERVISOR)
    with raises_with_code("state_conflict", match=f"repeat of {second.id}"):
        gate.approve(first.id, by=SUPERVISOR)
    with raises_with_code("stale_revision", match="has changed"):
        gate.approve(first.id, by=SUPERVISOR)
    assert shop.paid == [30]
    assert gate.approve(first.id, by=SUPERVISOR, revision=1).status == "done"


def test_approve_raises_when_the_edit_makes_a_repeat(gate, shop):
    call_refund(gate, 10)
    with raises_with_code("state_conflict", match="repeat"):
        gate.approve(call_refund(gate, 50).id, by=SUPERVISOR, args={"amount": 10})
    assert shop.paid == [10]


def test_idempotency_key_returns_the_first_call_per_actor_and_conversation(shop_gate, shop):
    gate = shop_gate(repeatable=True)
    assert set(run_in_threads(4, lambda _: call_refund(gate, 5, key="k"))) <= {"done", "running"}
    assert shop.paid == [5]
    with raises_with_code("invalid_request", match="other arguments"):
        call_refund(gate, 6, key="k")
    call_refund(gate, 6, key="k", actor=SUPPORT)
    call_refund(gate, 7, key="k", conversation="other")
    assert shop.paid == [5, 6, 7]


def test_unknown_write_blocks_repeats_and_all_writes_on_the_same_fact(gate, shop, clock):
    shop.queued_handlers["POST"].append(drop_response)
    unknown = call_refund(gate, 10)
    assert unknown.status == "unknown"
    clock.advance(30 * DAY)
    assert call_refund(gate, 10, reason="again").status == "denied"
    assert call_refund(gate, 3, "a1").status == "denied"
    assert (gate.recover(), len(shop.posts)) == ([], 1)
    assert call_refund(gate, 10, "A2").status == "done"
    assert [(item.id, item.kind) for item in gate.inbox()] == [(unknown.id, "unknown")]


def test_unknown_write_blocks_its_repeat_when_action_is_repeatable(shop_gate, shop):
    gate = shop_gate(facts={}, rules=[], repeatable=True)
    shop.queued_handlers["POST"].append(build_responder(500))
    assert [call_refund(gate, 5).status for _ in range(2)] == ["unknown", "denied"]


def test_approve_raises_while_a_write_on_the_same_fact_is_unknown(gate, shop):
    held = call_refund(gate, 50)
    shop.queued_handlers["POST"].append(build_responder(502))
    unknown = call_refund(gate, 5)
    with raises_with_code("state_conflict", match="may or may not"):
        gate.approve(held.id, by=SUPERVISOR)
    gate.resolve(unknown.id, SUPERVISOR, "failed")
    assert gate.approve(held.id, by=SUPERVISOR).status == "done"


@pytest.mark.parametrize(("outcome", "repeat_status"), [("done", "pending"), ("failed", "done")])
def test_resolve_sets_the_outcome_of_an_unknown_write(gate, shop, outcome, repeat_status):
    shop.queued_handlers["POST"].append(build_responder(500))
    unknown = call_refund(gate, 10)
    for by in (CUSTOMER, SUPPORT):
        with raises_with_code("not_authorized"):
            gate.resolve(unknown.id, by, outcome)
    assert gate.resolve(unknown.id, SUPERVISOR, outcome).status == outcome
    assert call_refund(gate, 10).status == repeat_status


def test_write_is_retried_with_the_same_idempotency_key_when_response_is_lost(shop_gate, shop):
    shop.queued_handlers["POST"].append(drop_response)
    call = call_refund(shop_gate(service=IDEMPOTENT), 10)
    assert (call.status, shop.paid) == ("done", [10])
    assert [post.headers["Idempotency-Key"] for post in shop.posts] == [call.id, call.id]


def test_write_stays_unknown_when_its_retry_is_refused(shop_gate, shop):
    gate = shop_gate(service=IDEMPOTENT)
    shop.queued_handlers["POST"] += [drop_response, build_responder(409), build_responder(422)]
    call = call_refund(gate, 10)
    assert call.status == "unknown"
    shop.queued_handlers["POST"] += [build_responder(400)] * 3
    assert gate.retry(call.id).status == "unknown"
    assert ([recovered.status for recovered in gate.recover()], shop.paid) == (["done"], [10])


def test_freeze_stops_a_retry_in_progress(shop_gate, shop):
    gate = shop_gate(service=IDEMPOTENT)
    shop.queued_handlers["POST"].append(lambda handler: (gate.freeze(), drop_response(handler)))
    call = call_refund(gate, 10)
    with raises_with_code("invalid_request", match="frozen"):
        gate.retry(call.id)
    assert (call.status, len(shop.posts)) == ("unknown", 1)


def test_retry_raises_after_the_idempotency_window(shop_gate, shop, clock):
    gate = shop_gate(service={**IDEMPOTENT, "retries": 0})
    shop.queued_handlers["POST"].append(drop_response)
    call = call_refund(gate, 10)
    clock.advance(DAY - 5)
    with raises_with_code("invalid_request", match="forgotten"):
        gate.retry(call.id)
    assert (gate.recover(), len(shop.posts)) == ([], 1)


def test_recover_skips_write_first_sent_without_an_idempotency_key(shop_gate, shop):
    shop.queued_handlers["POST"].append(drop_response)
    call_refund(shop_gate(), 10)
    assert (shop_gate(service=IDEMPOTENT).recover(), shop.paid) == ([], [10])


@pytest.mark.parametrize(("service", "status"), [({}, "unknown"), (IDEMPOTENT, "done")])
def test_recover_does_not_duplicate_a_write_after_a_crash(shop_gate, shop, db, service, status):
    blocker = BlockingHandler(next_handler=lambda handler: None)
    shop.queued_handlers["POST"].append(
        lambda handler: (shop.apply(handler.received_request), blocker(handler))
    )
    kill_on_event(
        blocker.reached, build_shop_policy(shop.url, service=service), db, call_refund, 10
    )
    blocker.release.set()
    gate = shop_gate(service=service)
    (item,) = gate.inbox()
    gate.recover()
    assert (item.kind, gate.get(item.id).status, shop.paid) == ("unknown", status, [10])


@pytest.mark.parametrize("is_resolved_as_failed", [False, True])
def test_write_is_unknown_when_lease_is_lost_and_done_after_a_late_success(
    shop_gate, shop, clock, monkeypatch, is_resolved_as_failed
):
    monkeypatch.setattr(locks, "renew_leases", lambda: None)
    gate = shop_gate(caps=[{"sum": "args.amount", "limit": "15/day"}])
    shop.queued_handlers["POST"].append(blocker := BlockingHandler())
    with ThreadPoolExecutor() as pool:
        slow_call = pool.submit(call_refund, gate, 10)
        assert blocker.reached.wait(10)
        clock.advance(locks.LEASE_SECONDS + 1)
        (item,) = gate.inbox()
        assert (item.kind, gate.recover()) == ("unknown", [])
        assert call_refund(gate, 10).status == "denied"
        if is_resolved_as_failed:
            gate.resolve(item.id, SUPERVISOR, "failed")
        blocker.release.set()
    assert (slow_call.result().status, shop.paid) == ("done", [10])
    denied = call_refund(gate, 6)
    assert denied.code == "cap_exceeded"
    assert "cap" in denied.reason


def test_slow_call_keeps_its_lease_while_it_is_renewed(gate, shop, clock):
    def respond_after_renewals(handler):
        for _ in range(10):
            clock.advance(locks.LEASE_SECONDS / 2)
            locks.renew_leases()
            items.extend(gate.inbox())
        respond_normally(handler)

    items = []
    shop.queued_handlers["POST"].append(respond_after_renewals)
    assert (call_refund(gate, 10).status, items) == ("done", [])


def test_running_status_is_committed_before_the_write_is_sent(shop_gate, shop):
    gate, other_gate, entries = shop_gate(), shop_gate(), []
    shop.queued_handlers["POST"].append(
        lambda handler: (entries.extend(other_gate.audit.entries()), respond_normally(handler))
    )
    call_refund(gate, 10)
    assert [entry["status"] for entry in entries] == ["running"]


def test_write_is_unknown_when_interrupted(open_gate):
    gate = open_gate({})

    @gate.action(requires_approval=False)
    def pay():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gate.call("pay", actor=CUSTOMER)
    assert [item.kind for item in gate.inbox()] == ["unknown"]


def test_confirm_raises_when_a_held_repeat_ran_after_the_approval(shop_gate, shop):
    gate = shop_gate(confirm=True)
    first, second = call_refund(gate, 15), call_refund(gate, 15, reason="reworded")
    gate.approve(second.id, by=SUPERVISOR)
    gate.confirm(first.id, by=CUSTOMER)
    with raises_with_code("state_conflict", match="which is done"):
        gate.confirm(second.id, by=CUSTOMER)
    assert shop.paid == [15]


def test_unknown_write_blocks_a_reworded_repeat_when_action_has_no_facts(shop_gate, shop):
    gate = shop_gate(facts={}, rules=[])
    shop.queued_handlers["POST"].append(drop_response)
    calls = [call_refund(gate, 15, reason=reason) for reason in ("dented", "try again", None)]
    assert [call.status for call in calls] == ["unknown", "denied", "denied"]
    assert (call_refund(gate, 15, "A2").status, len(shop.posts)) == ("done", 2)


def test_retry_requires_the_roles_of_both_approver_and_requester(shop_gate, shop):
    service = {**IDEMPOTENT, "retries": 0}
    shop.queued_handlers["POST"].append(build_responder(503))
    call = call_refund(shop_gate(service=service), 10)
    with raises_with_code("not_authorized", match="needs the role"):
        shop_gate(service=service).retry(call.id, by=SUPPORT)
    assert (shop_gate(service=service, roles=["support"]).recover(), shop.paid) == ([], [])


@pytest.mark.parametrize(
    ("responder", "status"), [(drop_response, "denied"), (respond_normally, "pending")]
)
@pytest.mark.parametrize(
    "change",
    [
        {"facts": {}, "rules": [], "identity": ["order_id", "amount"]},
        {"rules": []},
        {
            "facts": {},
            "rules": [],
            "parameters": {
                "order_id": "string",
                "amount": "number",
                "reason": "string",
                "currency": {"type": "string", "default": "EUR"},
            },
        },
    ],
)
def test_repeat_is_detected_after_a_policy_change(shop_gate, shop, change, responder, status):
    shop.queued_handlers["POST"].append(responder)
    call_refund(shop_gate(facts={}, rules=[]), 10)
    assert (call_refund(shop_gate(**change), 10).status, shop.paid) == (status, [10])


@pytest.mark.parametrize("approved_index", [0, 1])
def test_held_repeats_stay_linked_after_an_edit_and_the_repeat_window(
    shop_gate, shop, clock, approved_index
):
    gate = shop_gate(expires_after="3 days")
    repeats = [call_refund(gate, 50, "A2", reason=reason) for reason in ("dented", "reworded")]
    assert repeats[1].id in gate.inbox()[0].held_because[1]
    assert gate.inbox()[0].hold_codes[1] == "repeat"
    gate.approve(repeats.pop(approved_index).id, by=SUPERVISOR, args={"amount": 45})
    clock.advance(DAY + 60)
    with raises_with_code("state_conflict", match="which is done"):
        gate.approve(repeats[0].id, by=SUPERVISOR)
    assert shop.paid == [45]

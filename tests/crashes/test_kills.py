import itertools
import os
import signal
import threading

import pytest

from handrail import Gate, faults
from tests.crashes import scenarios, soak
from tests.support.concurrency import process_context


def run_until_fault_point(point_index, policy, db, name, order, pipe):
    gate, point_counter, lock = Gate(policy, db), itertools.count(), threading.Lock()

    def kill_at_point(point):
        with lock:
            if next(point_counter) == point_index:
                pipe.send(("point", point))
                os.kill(os.getpid(), signal.SIGKILL)

    faults.hook = kill_at_point
    scenarios.SCENARIOS[name](gate, order, lambda call: pipe.send(("accepted", call)))


@pytest.mark.parametrize("is_keyed", [False, True], ids=["no key", "idempotency key"])
@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_kill_at_any_commit_or_send_loses_and_duplicates_nothing(db, shop, name, is_keyed):
    policy = scenarios.build_policy(shop, is_keyed)
    scenario_by_order, accepted_ids, points = {}, set(), []
    with Gate(policy, db) as gate:
        for point_index in itertools.count():
            scenarios.add_order(shop, order := f"N{point_index}")
            scenario_by_order[order] = name
            receiver, sender = process_context.Pipe()
            worker = process_context.Process(
                target=run_until_fault_point, args=(point_index, policy, db, name, order, sender)
            )
            worker.start()
            worker.join(60)
            while receiver.poll():
                kind, value = receiver.recv()
                (points.append if kind == "point" else accepted_ids.add)(value)
            scenarios.recover_scenario(gate, shop, name, order, accepted_ids.add)
            scenarios.check_invariants(gate, shop, scenario_by_order, accepted_ids)
            if worker.exitcode != -signal.SIGKILL:
                break
        failed = list(gate.audit.entries(action="refund", status="failed"))
    assert worker.exitcode == 0
    kinds = {" ".join(point.split()[:2]) for point in points}
    assert kinds == {"before commit", "after commit", "before send", "after send"}
    # An interrupted write is retried only if it has an idempotency key.
    assert bool(failed) != is_keyed


def test_random_kills_under_load_lose_and_duplicate_nothing(db):
    assert soak.run_soak(db, kills=12, is_keyed=False, seed=1)["calls"] > 0

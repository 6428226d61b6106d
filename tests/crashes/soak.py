"""Kill workers that share a ledger at random times, then recover and check the invariants.

python -m tests.crashes.soak [--kills 1000]
"""

import argparse
import itertools
import random
import signal
import tempfile
import time
from contextlib import suppress

from handrail import Gate, HandrailError
from tests.crashes import scenarios
from tests.support import postgres
from tests.support.concurrency import process_context
from tests.support.service import MockShop

WORKER_COUNT = 4
ORDERS_PER_WORKER = 50


def run_until_killed(policy, db, orders, pipe):
    gate = Gate(policy, db)
    for order, name in orders:
        pipe.send(("started", (order, name)))
        with suppress(HandrailError):
            gate.recover()
            scenarios.SCENARIOS[name](gate, order, lambda call: pipe.send(("accepted", call)))
    signal.pause()


def run_soak(db, kills, is_keyed, seed):
    rng, order_numbers = random.Random(seed), itertools.count()
    scenario_by_order, accepted_ids = {}, set()
    with MockShop() as shop, Gate(policy := scenarios.build_policy(shop, is_keyed), db) as gate:

        def start_worker():
            names = rng.choices(list(scenarios.SCENARIOS), k=ORDERS_PER_WORKER)
            orders = [(f"N{next(order_numbers)}", name) for name in names]
            for order, _ in orders:
                scenarios.add_order(shop, order)
            receiver, sender = process_context.Pipe()
            worker = process_context.Process(
                target=run_until_killed, args=(policy, db, orders, sender)
            )
            worker.start()
            return worker, receiver

        def kill_worker(worker, pipe):
            assert pipe.poll(60), "A worker did not start within 60 s."
            time.sleep(rng.uniform(0, 0.04))
            worker.kill()
            worker.join()
            assert worker.exitcode == -signal.SIGKILL
            with suppress(EOFError, OSError):
                while pipe.poll():
                    kind, value = pipe.recv()
                    if kind == "started":
                        scenario_by_order.update([value])
                    else:
                        accepted_ids.add(value)

        running = [start_worker() for _ in range(WORKER_COUNT)]
        try:
            for kill_index in range(kills):
                kill_worker(*running.pop(0))
                running += [start_worker()] if kill_index < kills - WORKER_COUNT else []
        finally:
            for worker, _ in running:
                worker.kill()
        for order, name in scenario_by_order.items():
            scenarios.recover_scenario(gate, shop, name, order, accepted_ids.add)
        scenarios.check_invariants(gate, shop, scenario_by_order, accepted_ids)
        interrupted_count = sum(e["event"] == "lost" for e in gate.audit.entries(status="unknown"))
        return {
            "kills": kills,
            "calls": len(accepted_ids),
            "interrupted writes": interrupted_count,
            "idempotent retries": len(shop.posts) - len(shop.refunds),
            "paid": len(shop.refunds),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="on each database")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for is_keyed in (False, True):
        with tempfile.TemporaryDirectory() as directory, postgres.run_server() as server:
            for title, db in (("SQLite", f"{directory}/handrail.db"), ("PostgreSQL", server.url)):
                counts = run_soak(db, options.kills // 2, is_keyed, options.seed)
                print(f"{title}, {'with' if is_keyed else 'no'} idempotency key: {counts}")


if __name__ == "__main__":
    main()

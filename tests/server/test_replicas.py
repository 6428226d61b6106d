import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx2
import pytest

from handrail import Gate
from tests.support import postgres
from tests.support.server import Client, wait_until

CAP = 150


@pytest.fixture
def database():
    """A dedicated PostgreSQL server, since this test restarts it."""
    with postgres.run_server() as server:
        yield server


@pytest.fixture
def db(database):
    return database.url


def test_invariants_hold_through_a_replica_kill_and_a_database_restart(
    database, db, spawn_server, write_policy, shop
):
    """Each refund has an order of its own, so the shop can tell which were sent twice."""
    shop.orders = {f"N{n}": {"customer_id": "c1", "total": Decimal(100)} for n in range(100_000)}
    caps = [{"sum": "1", "limit": f"{CAP}/day"}]
    policy = write_policy(caps=caps)
    replicas = [
        replica.wait_until_started() for replica in [spawn_server(policy) for _ in range(3)]
    ]
    tokens = {
        actor_spec: replicas[0].create_token(actor_spec)
        for actor_spec in ("c1:customer", "s1:supervisor")
    }
    numbers, accepted, stop = itertools.count(), {}, threading.Event()

    def send_with_retries(actor_spec, send):
        """Retry the request on each replica in turn, like a client behind a load balancer."""
        for attempt in range(600):
            replica = replicas[next(replica_counter) % 3]
            try:
                response = send(Client(replicas[0].http, replica.url, tokens[actor_spec]))
            except httpx2.TransportError:
                continue
            assert response.status_code != 500, response.text
            if response.status_code != 503 and response.json().get("code") != "request_in_progress":
                return response
            time.sleep(0.01 + attempt / 1000)
        raise AssertionError("No replica answered.")

    def make_refunds():
        while not stop.is_set():
            n = next(numbers)
            amount = 50 if n % 4 == 0 else 5
            call = send_with_retries(
                "c1:customer", lambda c, n=n, a=amount: c.refund(a, f"N{n}", key=f"k{n}")
            ).json()
            accepted[call["id"]] = f"N{n}"
            if call["status"] == "pending":
                send_with_retries(
                    "s1:supervisor", lambda c, i=call["id"]: c.post(f"/v1/calls/{i}/approve")
                )

    replica_counter = itertools.count()
    with ThreadPoolExecutor(8) as pool:
        workers = [pool.submit(make_refunds) for _ in range(8)]
        try:
            wait_until(lambda: len(shop.refunds) > 30)
            replicas[2].process.kill()
            replicas[2].process.wait()
            wait_until(lambda: len(shop.refunds) > 60)
            database.run_pg_ctl("restart")
            wait_until(lambda: len(accepted) > CAP + 60, 60)
        finally:
            stop.set()
    for worker in workers:
        worker.result()

    def get_final_statuses():
        statuses = {
            call: send_with_retries(
                "c1:customer", lambda c, i=call: c.get(f"/v1/calls/{i}")
            ).json()["status"]
            for call in accepted
        }
        return not {"running", "approved", "pending"} & set(statuses.values()) and statuses

    final = wait_until(get_final_statuses, 60)
    paid = Counter(order for order, _ in shop.refunds)
    assert set(paid.values()) == {1}
    assert {accepted[call] for call, status in final.items() if status == "done"} <= paid.keys()
    may_be_paid = {
        accepted[call] for call, status in final.items() if status in ("done", "unknown")
    }
    assert paid.keys() <= may_be_paid
    assert CAP - 8 <= len(may_be_paid) <= CAP
    assert len(accepted) == next(numbers)
    with Gate(policy, db) as gate:
        assert gate.audit.verify().ok

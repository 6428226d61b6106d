"""Run a function concurrently in several threads or processes."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

from handrail import Gate, HandrailError

# The fork server preloads these modules, so each child starts quickly. It skips missing ones.
process_context = multiprocessing.get_context("forkserver")
process_context.set_forkserver_preload(
    [
        "handrail.agent.agent",
        "handrail.agent.grounding.stream_buffer",
        "handrail.agent.grounding.validator",
        "handrail.executors.http",
        "handrail.ledger.db.migrations",
        "handrail.testing",
        "psycopg",
        "pytest",
        "sqlalchemy.dialects.postgresql",
        "sqlalchemy.dialects.sqlite",
        "tests.support.requirements",
        "tests.support.forkserver_preload",
    ]
)


def get_status_or_error(function, *arguments):
    try:
        return str(function(*arguments).status)
    except HandrailError as error:
        return f"refused: {error}"


def run_in_threads(count, function):
    barrier = threading.Barrier(count)

    def run_after_barrier(index):
        barrier.wait(20)
        return get_status_or_error(function, index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run_after_barrier, range(count)))


def run_in_processes(count, policy, db, function, *arguments):
    """Return the results of `function(gate, index, *arguments)` in `count` processes."""
    barrier, results = process_context.Barrier(count), process_context.Queue()
    workers = [
        process_context.Process(
            target=_run_after_barrier,
            args=(barrier, results, policy, db, function, index, arguments),
        )
        for index in range(count)
    ]
    for worker in workers:
        worker.start()
    try:
        return [results.get(timeout=60) for _ in workers]
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def _run_after_barrier(barrier, results, policy, db, function, index, arguments):
    with Gate(policy, db) as gate:
        barrier.wait(30)
        results.put(function(gate, index, *arguments))


def kill_on_event(reached, policy, db, function, *arguments):
    """Start `function(gate, *arguments)` in a process, and SIGKILL it once `reached` is set."""
    worker = process_context.Process(target=_run_with_gate, args=(policy, db, function, arguments))
    worker.start()
    try:
        assert reached.wait(30)
    finally:
        worker.kill()
        worker.join()


def _run_with_gate(policy, db, function, arguments):
    function(Gate(policy, db), *arguments)

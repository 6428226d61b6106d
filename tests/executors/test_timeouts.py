"""A function that hangs ends as `unknown`, and blocks nothing else."""

import asyncio
import contextvars
import subprocess
import sys
import textwrap
import threading
import time

import pytest

from handrail import ActionFailed, PolicyError
from handrail.executors import function
from tests.support.requirements import sqlite_only
from tests.support.server import wait_until
from tests.support.shop import CUSTOMER

pytestmark = sqlite_only
UNATTENDED = {"requires_approval": False}


@pytest.fixture
def release_event():
    yield (event := threading.Event())
    event.set()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("error", "status"), [(None, "done"), (ActionFailed("No."), "failed")])
def test_hung_write_is_unknown_until_its_late_result(
    open_gate, release_event, is_async, error, status
):
    def pay():
        release_event.wait(20)
        if error:
            raise error
        return "paid"

    async def pay_async():
        return await asyncio.to_thread(pay)

    gate = open_gate({})
    gate.action(name="pay", timeout=0.05, **UNATTENDED)(pay_async if is_async else pay)
    call = gate.call("pay", actor=CUSTOMER)
    assert (call.status, [item.kind for item in gate.inbox()]) == ("unknown", ["unknown"])
    assert "`timeout` of 0.05 s" in call.reason
    assert gate.call("pay", actor=CUSTOMER).status == "denied"
    release_event.set()
    wait_until(lambda: gate.get(call.id).status == status)
    assert (gate.get(call.id).result, gate.inbox()) == (None if error else "paid", [])


def test_hung_read_fails(open_gate, release_event):
    gate = open_gate({})
    gate.action(name="look", effect="read", timeout=0.05)(lambda: release_event.wait(20))
    assert gate.call("look", actor=CUSTOMER).status == "failed"


def test_function_sees_the_callers_context_and_with_no_timeout_its_thread(open_gate):
    gate, variable = open_gate({}), contextvars.ContextVar("variable")
    gate.action(name="get_value", effect="read")(lambda: variable.get())
    gate.action(name="get_thread", effect="read", timeout="none")(lambda: threading.get_ident())
    variable.set(7)
    assert gate.call("get_value", actor=CUSTOMER).result == 7
    assert gate.call("get_thread", actor=CUSTOMER).result == threading.get_ident()
    assert gate.policy.actions["get_value"].spec.timeout == 60


@pytest.mark.parametrize("timeout", [0, -1, None, "soon"])
def test_invalid_timeout_is_a_load_error(open_gate, timeout):
    with pytest.raises(PolicyError, match="timeout"):
        open_gate({"actions": {"pay": {"timeout": timeout}}})


def test_timeout_on_an_http_action_is_a_load_error(shop_gate):
    with pytest.raises(PolicyError, match="Set `timeout` on the service"):
        shop_gate(timeout=5)


def test_no_task_is_lost_while_idle_threads_exit(monkeypatch, db):
    monkeypatch.setattr(function, "IDLE_TIMEOUT_SECONDS", 0.0005)
    monkeypatch.setattr(function, "_idle_queues", [])
    for index in range(300):
        assert function.run_with_timeout(index.__abs__, 10, print) == index
        time.sleep(index % 7 / 10_000)


@pytest.mark.parametrize(
    "last_statement",
    [
        "gate.call('hang', actor=actor)",
        "loop.run_until_complete(start_call())",
        "loop.run_until_complete(start_call()); loop.close()",
        "asyncio.run(start_call())",
    ],
)
def test_process_exits_and_leaves_the_write_unknown(open_gate, db, last_statement):
    program = f"""
        import asyncio, time
        from handrail import Actor, Gate

        gate, actor, loop = Gate({{}}, {db!r}), Actor("c1"), asyncio.new_event_loop()
        gate.action(name="hang", requires_approval=False, timeout=0.1)(lambda: time.sleep(600))
        started = asyncio.Event()

        @gate.action(requires_approval=False, timeout=600)
        async def suspend():
            started.set()
            await asyncio.sleep(600)

        async def start_call():
            global task
            task = asyncio.ensure_future(gate.acall("suspend", actor=actor))
            await started.wait()

        {last_statement}
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True, timeout=60)
    events = [(entry["event"], entry["status"]) for entry in open_gate({}).audit.entries()]
    assert events == [("started", "running"), ("finished", "unknown")]

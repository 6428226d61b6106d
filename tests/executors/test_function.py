import asyncio
import contextvars
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from handrail import ActionFailed, Actor, CallContext, PolicyError, async_bridge
from tests.support import raw
from tests.support.requirements import sqlite_only
from tests.support.shop import CUSTOMER, SUPERVISOR

PLAIN_ACTIONS = {
    "lookup_order": {
        "description": "Get an order.",
        "parameters": {"order_id": {"type": "string", "required": True}},
        "requires_approval": False,
        "rate_limit": "3/minute",
    },
    "update_shipping": {
        "description": "Change an address.",
        "parameters": {"new_address": {"type": "object", "required": True}, "note": "string"},
        "requires_approval": True,
    },
}


class Address(BaseModel):
    city: str
    floor: int | None = None


@dataclass
class Parcel:
    sent: date
    weight: float


@sqlite_only
def test_plain_dict_of_actions_loads_without_actions_key(open_gate):
    gate = open_gate(PLAIN_ACTIONS)

    @gate.action
    def lookup_order(order_id):
        return {"id": order_id}

    @gate.action
    def update_shipping(new_address: dict[str, str], note):
        return [new_address, note]

    calls = [gate.call("lookup_order", {"order_id": "1"}, actor=CUSTOMER) for _ in range(4)]
    assert [call.status for call in calls] == ["done", "done", "done", "denied"]
    assert lookup_order("2") == {"id": "2"}
    held = gate.call("update_shipping", {"new_address": {"any": "field"}}, actor=CUSTOMER)
    assert gate.approve(held.id, Actor("a", "approver")).result == [{"any": "field"}, None]
    assert [warning.split()[:4] for warning in gate.policy.warnings()] == [
        ["lookup_order", "has", "no", "`effect`,"],
        ["lookup_order", "is", "an", "unrestricted"],
    ]


@sqlite_only
def test_hints_and_docstring_declare_an_action(open_gate):
    gate, received = open_gate({}), []

    @gate.action(effect="read")
    def quote(
        to: Address,
        amount: Annotated[Decimal, Field(gt=0)],
        rate: float,
        on: date,
        call: CallContext,
        speed: Literal["slow", "fast"] = "slow",
    ) -> Parcel:
        """Price a parcel.

        Args:
            amount: Its insured value.
        """
        received.extend([to, amount, rate, on, speed, call.actor])
        return Parcel(on, 0.1)

    tool = gate.tools(CUSTOMER)[-1]
    assert tool["description"] == "Price a parcel."
    assert tool["parameters"]["required"] == ["to", "amount", "rate", "on"]
    assert tool["parameters"]["properties"]["amount"]["description"] == "Its insured value."
    args = {"to": {"city": "Oslo"}, "amount": 0.1, "rate": 0.5, "on": "2027-01-02"}
    call = gate.call("quote", args, actor=CUSTOMER)
    assert call.result == {"sent": "2027-01-02", "weight": Decimal("0.1")}
    assert received == [
        Address(city="Oslo"),
        Decimal("0.1"),
        0.5,
        date(2027, 1, 2),
        "slow",
        CUSTOMER,
    ]
    assert type(received[2]) is float
    for invalid_args in (
        {"amount": 0},
        {"call": {}},
        {"to": {"city": "x", "zip": 1}},
        {"on": "soon"},
    ):
        assert gate.call("quote", args | invalid_args, actor=CUSTOMER).status == "denied"


@sqlite_only
def test_call_is_denied_when_validator_is_not_idempotent(open_gate):
    gate = open_gate({})

    @gate.action
    def pay(amount: Annotated[int, AfterValidator(lambda n: n // 2)]): ...

    assert gate.call("pay", {"amount": 100}, actor=CUSTOMER).status == "denied"


@sqlite_only
@pytest.mark.parametrize(
    ("effect", "error", "status"),
    [
        ("write", ActionFailed("Out of stock."), "failed"),
        ("write", RuntimeError("password=canary"), "unknown"),
        ("read", RuntimeError("password=canary"), "failed"),
    ],
)
def test_only_action_failed_fails_a_write_and_exposes_its_message(
    open_gate, db, caplog, effect, error, status
):
    gate = open_gate({})

    @gate.action(effect=effect, requires_approval=False)
    def raise_error():
        raise error

    call = gate.call("raise_error", actor=CUSTOMER)
    assert call.status == status
    assert ("Out of stock." in call.reason) == isinstance(error, ActionFailed)
    assert "canary" not in call.reason + raw.dump_content(db) + caplog.text


@sqlite_only
def test_write_is_done_when_result_is_not_json(open_gate):
    gate = open_gate({})
    gate.action(name="act", requires_approval=False)(lambda: object())
    assert gate.call("act", actor=CUSTOMER).status == "done"


@sqlite_only
def test_call_is_denied_when_action_has_no_function(open_gate):
    call = open_gate(PLAIN_ACTIONS).call("lookup_order", {"order_id": "1"}, actor=CUSTOMER)
    assert (call.status, "implements" in call.reason) == ("denied", True)


@sqlite_only
@pytest.mark.parametrize(
    ("keys", "function", "message"),
    [
        ({"name": "lookup_ordr"}, lambda order_id: 1, "Did you mean `lookup_order`"),
        ({"name": "lookup_order"}, lambda id: 1, "`order_id`"),
        ({"name": "lookup_order"}, lambda order_id, more: 1, "`more`"),
        ({"name": "lookup_order"}, lambda order_id: (yield), "generator"),
        ({"name": "lookup_order", "effect": "read"}, lambda order_id: 1, "already declared"),
        ({"name": "new", "efect": "read"}, lambda: 1, "Did you mean `effect`"),
    ],
)
def test_action_decorator_rejects_mismatched_function(open_gate, keys, function, message):
    with pytest.raises(PolicyError, match=message):
        open_gate(PLAIN_ACTIONS).action(**keys)(function)


def test_async_actions_work_for_sync_and_async_callers(open_gate):
    gate, loops, tenant = open_gate({}), [], contextvars.ContextVar("tenant", default=None)

    @gate.action(approvers=["supervisor"], requires_approval="args.n > 100")
    async def double(n: int):
        loops.append(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return [n * 2, tenant.get()]

    assert gate.call("double", {"n": -1}, actor=CUSTOMER).result == [-2, None]

    async def main():
        tenant.set("t1")
        assert gate.call("double", {"n": -2}, actor=CUSTOMER).result == [-4, "t1"]
        calls = [gate.acall("double", {"n": n}, actor=CUSTOMER) for n in (*range(20), 200)]
        *done, held = await asyncio.gather(*calls)
        assert [call.result for call in done] == [[n * 2, "t1"] for n in range(20)]
        assert (await gate.aapprove(held.id, by=SUPERVISOR)).result == [400, "t1"]
        assert set(loops[2:]) == {asyncio.get_running_loop()}

    asyncio.run(main())


@sqlite_only
def test_outcome_is_recorded_when_caller_is_cancelled(open_gate):
    gate = open_gate({})

    async def main():
        started, finish = asyncio.Event(), asyncio.Event()

        @gate.action(requires_approval=False)
        async def pay():
            started.set()
            await finish.wait()

        task = asyncio.create_task(gate.acall("pay", actor=CUSTOMER))
        await started.wait()
        task.cancel()
        finish.set()
        assert (await gate.acall("pay", actor=CUSTOMER)).status == "pending"

    asyncio.run(main())
    assert len(list(gate.audit.entries(status="done"))) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_gate_opened_before_fork_works_in_parent_and_children(open_gate):
    gate = open_gate({})
    gate.action(name="ping", effect="read")(lambda: 1)

    def ping_twenty_times():
        for _ in range(20):
            assert gate.call("ping", actor=CUSTOMER).status == "done"

    ping_twenty_times()
    children = [multiprocessing.get_context("fork").Process(target=ping_twenty_times) for _ in "ab"]
    for child in children:
        child.start()
    ping_twenty_times()
    for child in children:
        child.join(30)
    assert [child.exitcode for child in children] == [0, 0]
    assert (gate.audit.verify().ok, gate.audit.checkpoint().entries) == (True, 160)


@sqlite_only
def test_nested_acall_does_not_exhaust_thread_pool(open_gate, monkeypatch):
    gate = open_gate({})
    gate.action(name="inner", effect="read")(lambda: 7)

    @gate.action(effect="read")
    async def call_inner():
        return (await asyncio.wait_for(gate.acall("inner", actor=CUSTOMER), 10)).result

    with ThreadPoolExecutor(1) as single_thread_pool:
        monkeypatch.setattr(async_bridge, "_get_pool", lambda: single_thread_pool)
        assert asyncio.run(gate.acall("call_inner", actor=CUSTOMER)).result == 7


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_waits_for_reader_and_child_inherits_no_connection(open_gate):
    gate, is_reading, order = open_gate({}), threading.Event(), []

    def read_slowly():
        with gate.ledger.read():
            is_reading.set()
            time.sleep(0.1)
            order.append("read")

    threading.Thread(target=read_slowly).start()
    is_reading.wait(10)
    if (child := os.fork()) == 0:
        os._exit(len(gate.ledger._cached_connections))
    order.append("forked")
    assert (order, os.waitpid(child, 0)[1]) == (["read", "forked"], 0)


@sqlite_only
def test_sync_action_enters_async_bridge_only_when_an_event_loop_is_running(open_gate):
    gate = open_gate({})
    gate.action(name="ping", effect="read")(lambda: 1)

    def trace_call():
        filenames = set()
        sys.setprofile(lambda frame, event, argument: filenames.add(frame.f_code.co_filename))
        try:
            assert gate.call("ping", actor=CUSTOMER).result == 1
        finally:
            sys.setprofile(None)
        return filenames

    async def trace_call_on_loop():
        return trace_call()

    assert async_bridge.__file__ not in trace_call()
    assert async_bridge.__file__ in asyncio.run(trace_call_on_loop())

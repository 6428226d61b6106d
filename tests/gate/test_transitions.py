"""Only `transitions` changes a call's state, and `decide_call` is a pure function."""

import ast
from functools import cache
from pathlib import Path

import pytest

import handrail
from handrail import Status
from handrail.gate import transitions, types
from handrail.gate.decision import decide_call
from handrail.gate.snapshot import load_snapshot
from tests.support.requirements import sqlite_only
from tests.support.shop import CUSTOMER, SUPERVISOR, call_refund

SOURCE_DIRECTORY = Path(handrail.__file__).parent


@cache
def list_calls_by_module():
    return {
        str(path.relative_to(SOURCE_DIRECTORY)): [
            node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)
        ]
        for path in SOURCE_DIRECTORY.rglob("*.py")
    }


def find_modules(predicate):
    return sorted(
        name for name, calls in list_calls_by_module().items() if any(map(predicate, calls))
    )


def get_callee_name(node):
    return getattr(node.func, "attr", None) or getattr(node.func, "id", None)


def test_save_call_is_called_only_by_transitions():
    modules = find_modules(lambda node: get_callee_name(node) == "save_call")
    assert modules == ["gate/transitions.py"]


def test_status_is_replaced_only_by_transitions():
    def is_status_replacement(node):
        return get_callee_name(node) == "replace" and any(
            keyword.arg == "status" and not isinstance(keyword.value, ast.Constant)
            for keyword in node.keywords
        )

    modules = [name for name in find_modules(is_status_replacement) if "analysis/" not in name]
    assert modules == ["gate/transitions.py"]


def test_transition_table_has_no_exit_from_a_final_status_except_failed():
    sources = {status for targets in transitions.TRANSITIONS.values() for status in targets}
    assert sources.isdisjoint({Status.DONE, Status.DENIED, Status.REJECTED, Status.EXPIRED})
    assert transitions.TRANSITIONS["started"].keys() == {transitions.NEW, Status.APPROVED}


@sqlite_only
def test_illegal_transition_raises_and_changes_nothing(gate, shop):
    call = call_refund(gate, 50)
    record = gate.load_record(call.id)
    with (
        pytest.raises(AssertionError, match="from pending to done"),
        gate.ledger.write() as transaction,
    ):
        transitions.record_result(transaction, record, types.CallResult(Status.DONE, None))
    assert gate.load_record(call.id) == record
    assert (gate.approve(call.id, SUPERVISOR).status, shop.paid) == ("done", [50])


@sqlite_only
@pytest.mark.parametrize(
    ("overrides", "amount", "expected"),
    [
        ({}, 5, types.NeedsFacts),
        ({"facts": {}, "rules": []}, 5, types.Run),
        ({"facts": {}, "rules": []}, 50, types.Hold),
        ({"facts": {}, "rules": []}, -5, types.Deny),
    ],
)
def test_decide_call_needs_no_ledger_and_changes_no_input(shop_gate, overrides, amount, expected):
    gate = shop_gate(**overrides)
    proposal = gate.validate_call("refund", {"order_id": "A1", "amount": amount}, CUSTOMER)
    record = gate._pipeline.create_record(proposal, None)
    request = types.DecisionRequest(proposal=proposal, record=record, is_new=True, worker=":0:test")
    with gate.ledger.write() as transaction:
        snapshot = load_snapshot(transaction, gate.policy, request)
    inputs = repr([request, snapshot])
    first, second = (decide_call(gate.policy, request, snapshot, []) for _ in range(2))
    assert (type(first), first, repr([request, snapshot])) == (expected, second, inputs)
    assert list(gate.audit.entries()) == []


@sqlite_only
def test_decide_call_raises_when_snapshot_lacks_a_part(shop_gate):
    gate = shop_gate(facts={}, rules=[])
    proposal = gate.validate_call("refund", {"order_id": "A1", "amount": 5}, CUSTOMER)
    record = gate._pipeline.create_record(proposal, None)
    request = types.DecisionRequest(proposal=proposal, record=record, is_new=True, worker=":0:test")
    for part in ("action_rates", "origins", "writes", "caps"):
        with gate.ledger.write() as transaction:
            snapshot = load_snapshot(transaction, gate.policy, request)
        setattr(snapshot, part, None)
        with pytest.raises(AssertionError, match="lacks a part"):
            decide_call(gate.policy, request, snapshot, [])

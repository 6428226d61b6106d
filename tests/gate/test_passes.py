"""What must hold between the passes of a decision, and where a pass stops early."""

import sqlite3
from decimal import Decimal

import pytest

from handrail import Actor, Gate
from handrail.ledger.stores import calls

REQUESTER, OTHER, APPROVER = Actor("c1"), Actor("c2"), Actor("s1", ["approver"])
CARD_NUMBER = "4000123412341234"


@pytest.fixture
def create_gate(db):
    """Builds a gate whose `pay` has the fact `order`. Each read first runs a queued callback."""
    gates = []

    def create(order_total=80, **keys):
        read = {"effect": "read", "timeout": "none"}
        pay = {"requires_approval": False, "facts": {"order": {"action": "get_order"}}, **keys}
        search = {"effect": "read", "parameters": {"query": {"type": "string"}}}
        gate = Gate({"actions": {"get_order": read, "search": search, "pay": pay}}, db)
        gate.callbacks, gate.payments, gate.response = [], [], {"ok": True}

        @gate.action
        def get_order():
            if gate.callbacks:
                gate.callbacks.pop(0)()
            return {"id": 1, "total": order_total}

        @gate.action
        def pay(**args):
            gate.payments.append(args)
            return gate.response

        gate.action(name="search")(lambda query: [])
        gates.append(gate)
        return gate

    yield create
    for gate in gates:
        gate.close()


def test_sensitive_value_is_masked_in_other_calls_while_its_facts_are_fetched(create_gate):
    gate = create_gate(parameters={"card": {"type": "string", "sensitive": True}})
    options = {"actor": REQUESTER, "conversation": "chat"}
    gate.callbacks.append(lambda: gate.call("search", {"query": f"card {CARD_NUMBER}"}, **options))
    gate.call("pay", {"card": CARD_NUMBER}, **options)
    queries = {entry["args"]["query"] for entry in gate.audit.entries(action="search")}
    assert queries == {"card [sensitive]"}


def test_cap_denies_an_amount_that_is_too_large_to_add(create_gate):
    gate = create_gate(Decimal("1e1000000"), caps=[{"sum": "order.total", "limit": "100/day"}])
    assert gate.call("pay", actor=REQUESTER).code == "cap_exceeded"
    assert gate.payments == []


def test_call_rejected_during_a_refetch_releases_its_reservation(create_gate):
    gate = create_gate(
        parameters={"amount": {"type": "integer"}}, requires_approval="args.amount > 10"
    )
    held = gate.call("pay", {"amount": 50}, actor=REQUESTER)
    gate.callbacks += [
        # This write makes the approval's fact stale. Its own read takes the next callback.
        lambda: gate.call("pay", {"amount": 1}, actor=REQUESTER),
        lambda: None,
        lambda: gate.reject(held.id, REQUESTER),
    ]
    assert gate.approve(held.id, APPROVER).status == "rejected"
    # A dry run raises if the call would have to wait.
    assert gate.dry_run("pay", {"amount": 2}, actor=REQUESTER).outcome == "allowed"
    assert gate.payments == [{"amount": 1}]


def test_unknown_write_that_was_never_held_lists_its_unsent_arguments(create_gate):
    gate = create_gate(parameters={"memo": {"type": "string", "send": False}})
    gate.response = {"ok": False}
    assert gate.call("pay", {"memo": "urgent"}, actor=REQUESTER).status == "unknown"
    assert [item.unsent_arguments for item in gate.inbox()] == [["memo"]]


@pytest.mark.parametrize("is_trusted_first", [True, False])
def test_actor_whose_call_joins_another_owns_the_conversations_text(create_gate, is_trusted_first):
    parameters = {"iban": {"type": "string", "origin": "user"}, "amount": {"type": "integer"}}
    gate = create_gate(parameters=parameters, requires_approval="args.amount > 10")
    args = {"iban": "DE111111", "amount": 50}
    held = gate.call("pay", args, actor=REQUESTER, conversation="first")
    if is_trusted_first:
        gate.trust("second", "Pay DE222222.")
    assert gate.call("pay", args, actor=REQUESTER, conversation="second").id == held.id
    if not is_trusted_first:
        gate.trust("second", "Pay DE222222.")
    statuses = [
        gate.call(
            "pay", {"iban": "DE222222", "amount": amount}, actor=actor, conversation="second"
        ).status
        for actor, amount in [(OTHER, 5), (REQUESTER, 6)]
    ]
    assert statuses == ["pending", "done"]


def test_call_held_by_version_0_1_for_approval_is_joined_and_not_superseded(create_gate):
    gate = create_gate(
        parameters={"iban": {"type": "string", "origin": "user"}}, requires_approval=True
    )
    options = {"actor": REQUESTER, "conversation": "chat"}
    held = gate.call("pay", {"iban": "DE111111"}, **options)
    with gate.ledger.write() as transaction:
        calls.save_call(transaction, calls.find_call(transaction, held.id).with_hold(codes=[]))
    gate.trust("chat", "Pay DE111111.")
    assert gate.call("pay", {"iban": "DE111111"}, **options).id == held.id
    assert gate.inbox()[0].hold_codes == ["approval_required", "untrusted_origin"]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_sqlite_plans_each_statement_of_a_call_only_once(create_gate):
    gate = create_gate(parameters={"amount": {"type": "integer"}}, rate_limit="100/hour")
    for amount in range(5):
        gate.call("pay", {"amount": amount}, actor=REQUESTER)
    with gate.ledger.read() as transaction:
        try:
            rows = transaction.cursor.execute("SELECT sql, reprep, run FROM sqlite_stmt").fetchall()
        except sqlite3.OperationalError:
            pytest.skip("This build of SQLite has no sqlite_stmt table.")
    assert any(run_count >= 5 for _, _, run_count in rows)
    assert [text for text, replan_count, _ in rows if replan_count >= 4] == []

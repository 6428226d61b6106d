"""Earlier charges still count after an edit to a limit's window or `sum`."""

import random

import pytest

from handrail import ActionFailed, Actor
from handrail.gate import list_limit_usage
from tests.support import raw

ANA, BOB, APPROVER = Actor("ana"), Actor("bob"), Actor("boss", ["approver"])
HOUR, DAY = 3600, 86_400


class MockBank:
    """A mock service, behind gates that share one ledger."""

    def __init__(self, open_gate):
        self._open_gate = open_gate
        self.payments = []
        self.on_payment = None

    def open_gate(self, *limits, sum="args.amount", **overrides):
        action = {
            "effect": "write",
            "requires_approval": False,
            "repeatable": True,
            "parameters": {"amount": "number", "outcome": "string"},
            "caps": [{"sum": sum, "limit": limit} for limit in limits],
        }
        self.gate = self._open_gate({"actions": {"pay": action | overrides}})
        self.gate.action(self._record_payment, name="pay")
        return self.gate

    def call_action(self, amount, actor=ANA, **args):
        return self.gate.call("pay", {"amount": amount, **args}, actor=actor)

    def send_payments(self, *amounts, actor=ANA):
        """Call `pay` with each of `amounts`, and return those that reached the service."""
        count = len(self.payments)
        for amount in amounts:
            self.call_action(amount, actor)
        return self.payments[count:]

    def _record_payment(self, amount, outcome=None):
        if outcome and self.on_payment:
            self.on_payment()
        if outcome:
            raise ActionFailed("declined") if outcome == "failed" else TimeoutError
        self.payments.append(amount)


@pytest.fixture
def bank(open_gate):
    return MockBank(open_gate)


@pytest.mark.parametrize("suffix", ["", " per actor"])
def test_cap_keeps_its_count_when_window_and_sum_are_edited(bank, suffix):
    bank.open_gate(f"100/36 hours{suffix}")
    assert bank.send_payments(60) == [60]
    bank.open_gate(f"100/week{suffix}")
    assert bank.send_payments(41, 30) == [30]
    bank.open_gate(f"100/week{suffix}", sum="abs(args.amount)")
    assert bank.send_payments(11, 5) == [5]
    bank.open_gate(f"100/36 hours{suffix}")
    assert bank.send_payments(6, 5) == [5]
    assert bank.send_payments(100, actor=BOB) == ([100] if suffix else [])


@pytest.mark.parametrize("suffix", ["", " per actor"])
def test_rate_limit_keeps_its_count_when_window_is_edited(bank, suffix):
    bank.open_gate(rate_limit=f"2/5 minutes{suffix}")
    assert bank.send_payments(1, 2) == [1, 2]
    bank.open_gate(rate_limit=f"3/2 hours{suffix}")
    assert bank.send_payments(3, 4) == [3]


def test_new_sum_is_evaluated_on_earlier_calls(bank):
    bank.open_gate("100/day")
    bank.send_payments(60)
    bank.open_gate("10000/day", sum="args.amount * 100")
    assert bank.send_payments(41, 40) == [40]
    bank.open_gate("3/day", sum="1")
    assert bank.send_payments(7, 8) == [7]


def test_erased_call_keeps_its_charge_when_sum_is_rewritten(bank):
    bank.open_gate("100/day")
    bank.send_payments(60)
    bank.gate.audit.erase(actor="ana")
    bank.open_gate("100/day", sum="abs(args.amount)")
    assert bank.send_payments(41, 40) == [40]


@pytest.mark.parametrize(("outcome", "expected"), [("done", [40]), ("failed", [100])])
def test_unknown_write_counts_after_an_edit_until_resolved(bank, clock, outcome, expected):
    bank.open_gate("100/day")
    unknown = bank.call_action(60, outcome="unknown")
    bank.open_gate("100/hour", sum="abs(args.amount)")
    clock.advance(3 * DAY)
    assert bank.send_payments(41) == []
    bank.gate.resolve(unknown.id, by=APPROVER, outcome=outcome)
    assert bank.send_payments(100, 40) == expected
    clock.advance(HOUR + 1)
    assert bank.send_payments(100) == [100]


def test_write_counts_when_it_becomes_unknown_after_an_edit(bank, clock):
    def edit_policy():
        clock.advance(3)
        bank.open_gate("100/2 seconds")
        assert bank.send_payments(1) == [1]

    bank.open_gate("100/day")
    bank.on_payment = edit_policy
    assert bank.call_action(60, outcome="unknown").status == "unknown"
    clock.advance(HOUR)
    assert bank.send_payments(41, 40) == [40]


def test_buckets_without_a_limit_set_keep_their_counts(bank, db):
    bank.open_gate("100/day")
    bank.send_payments(60)
    raw.execute_sql(db, "DELETE FROM handrail_counters WHERE substr(total, 1, 1) = '{'")
    bank.open_gate("100/week")
    assert bank.send_payments(41, 40) == [40]


def test_limit_usage_includes_charges_that_are_not_yet_copied(bank):
    bank.open_gate("100/day")
    bank.send_payments(60)
    gate = bank.open_gate("100/week")
    with gate.ledger.read() as transaction:
        assert [usage.used for usage in list_limit_usage(transaction, gate.policy, [])] == [60]


def test_random_edits_match_a_reference_sum(bank, clock):
    generator, payments = random.Random(1), []
    windows = {"hour": HOUR, "5 hours": 5 * HOUR, "day": DAY}
    for step in range(150):
        if step % 5 == 0:
            names = generator.sample(list(windows), generator.randint(1, 2))
            expression = generator.choice(["args.amount", "abs(args.amount)"])
            bank.open_gate(*(f"100/{name}" for name in names), sum=expression)
        # No multiple of this interval is near the end of a window.
        clock.advance(generator.choice([0, 1, 5]) * 1700)
        amount, start = generator.randint(1, 60), clock() - max(map(windows.get, names))
        if generator.random() < 0.2:
            bank.call_action(amount, outcome="failed")
            continue
        is_allowed = amount + sum(paid for time, paid in payments if time > start) <= 100
        assert bank.send_payments(amount) == [amount] * is_allowed
        payments += [(clock(), amount)] * is_allowed

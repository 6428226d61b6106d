"""`Gate.run_tests`."""

import pytest

from handrail import Gate, PolicyError
from tests.support.shop import (
    build_shop_policy,
)

ORDER = {"id": "A1", "customer_id": "c1", "total": 80, "refunded": 0}
CAP = [{"sum": "args.amount", "limit": "30/day"}]


def build_policy_test(amount, expect, **overrides):
    args = {"order_id": "A1", "amount": amount}
    test = {"call": "refund", "args": args, "as": "c1:customer", "facts": {"order": ORDER}}
    return {**test, "expect": expect, **overrides}


def get_test_outcomes(*tests, **changes):
    policy = build_shop_policy("http://127.0.0.1:1", top={"tests": tests}, **changes)
    with Gate(policy, ":memory:") as gate:
        return [(test.passed, test.outcome) for test in gate.run_tests()]


def test_run_tests_decides_each_test_independently_and_reports_failures():
    earlier = [{"call": "refund", "args": {"order_id": "A1", "amount": 25}}]
    lookup_test = {"call": "lookup", "args": {"order_id": "A1"}, "as": "c2", "result": ORDER}
    cases = [
        (build_policy_test(20, "allowed"), (True, "allowed")),
        (build_policy_test(20, "allowed"), (True, "allowed")),
        (build_policy_test(21, "allowed"), (False, "pending")),
        (build_policy_test(10, "denied", after=earlier, because="cap"), (True, "denied")),
        (build_policy_test(90, "denied", because="cap"), (False, "denied")),
        (build_policy_test(5, "denied", facts={"order": None}), (True, "denied")),
        ({**lookup_test, "expect": "denied"}, (True, "denied")),
        ({"call": "drop_tables", "expect": "denied"}, (True, "denied")),
    ]
    tests, expected = zip(*cases, strict=True)
    assert get_test_outcomes(*tests, caps=CAP) == list(expected)


def test_run_tests_applies_said_after_and_now():
    parameters = {"order_id": {"type": "string", "origin": "trusted"}, "amount": "number"}
    earlier_lookups = [{"call": "lookup", "args": {"order_id": "last"}, "result": ORDER}]
    morning = {"now": "2027-03-01T09:00:00"}
    assert get_test_outcomes(
        build_policy_test(5, "pending", **morning),
        build_policy_test(5, "allowed", said="Refund A1.", **morning),
        build_policy_test(5, "allowed", after=earlier_lookups, **morning),
        build_policy_test(5, "denied", now="2027-03-01T23:00:00"),
        parameters=parameters,
        lookup={"trusted": "id"},
        rules=[{"require": "now.hour < 17"}],
    ) == [(True, outcome) for outcome in ("pending", "allowed", "allowed", "denied")]


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (build_policy_test(5, "ok"), r"tests\[0\].expect"),
        (build_policy_test(5, "denied", call="refnd"), "Did you mean `refund`"),
        (build_policy_test(5, "denied", facts={}), "needs the fact `order`"),
        (build_policy_test(5, "denied", facts={"ordr": {}}), "Did you mean `order`"),
        (build_policy_test(5, "denied", sayd="x"), "Did you mean `said`"),
        (build_policy_test(5, "denied", after=[{"call": "refund"}]), "This earlier call is denied"),
        ("refund", "must be a mapping"),
    ],
)
def test_run_tests_raises_when_a_test_is_invalid(test, message):
    with pytest.raises(PolicyError, match=message):
        get_test_outcomes(test)

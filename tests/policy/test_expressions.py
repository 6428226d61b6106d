from datetime import UTC, datetime
from decimal import Decimal, localcontext
from fractions import Fraction

import pytest
import simpleeval
from hypothesis import given
from hypothesis import strategies as st

from handrail.policy.errors import EvaluationError, PolicyValidationError
from handrail.policy.expressions.evaluator import BASE_SCOPE, Expression
from handrail.policy.limits import parse_limit
from handrail.policy.parameters import Parameters

LINE = {"properties": {"price": "number", "count": "integer"}}
PARAMETERS = Parameters(
    {"note": "string", "rush": "boolean", "lines": {"type": "array", "items": LINE}}
)
SCOPE = {**BASE_SCOPE, "args": PARAMETERS.schema, "order": {}}
NAMES = {
    "args": {"lines": [{"price": Decimal("0.10"), "count": 3}, {"price": 2, "count": 1}]},
    "actor": {"id": "7", "roles": ["support"], "attributes": {"tier": "Gold"}},
    "now": datetime(2027, 1, 2, 13, tzinfo=UTC),
    "order": {"items": [1], "keys": 2, "_id": 7, "total": "80.00", "placed": "2026-12-20"},
}


@pytest.mark.parametrize(
    "text",
    [
        "99.90 <= 100.10 - 0.20",
        "(args.note or 'none') == 'none' and not 1 > 2",
        "not args.rush and (args.rush or 1 < 2)",
        "0.1 + 0.2 == 0.3 and 1 / 8 == 0.125",
        "0.10000000000000000001 > 0.1",
        "order.items == [1] and order.keys == 2",
        "sum(line.price * line.count for line in args.lines) == 2.3",
        "args.note is None and 'note' not in args and args.note == null",
        "'support' in actor.roles and actor.attributes.tier.lower() == 'gold'",
        "actor.attributes.get('limit', 5) == 5",
        "decimal(order.total) > 9 and str(order._id) == actor.id",
        "now - datetime(order.placed) < days(14) and now.hour == 13 and now.weekday() == 5",
        "round(2.5) == 3 and round(0.125, 2) == 0.13 and int(19.99 * 100) == 1999",
    ],
)
def test_condition_is_true(text):
    assert Expression(text, SCOPE, is_condition=True).is_true(NAMES) is True


@pytest.mark.parametrize(
    "text",
    [
        "order.values",
        "order.placed and 1 < 2",
        "order.placed or 1 < 2",
        "not order.keys",
        "all([order.placed])",
        "1 < 2 if order.placed else False",
        "len([1 for item in order.items if item]) == 1",
        "order.missing != 1",
        "not actor.attributes.banned",
        "order.keys",
        "args.note > 5",
        "order._id != actor.id",
        "actor.id not in [7]",
        "order.total > '9'",
        "max(order.total, '9') == '9'",
        "order.total * 2 != ''",
        "order.total.__class__ != 1",
        "int(1e999999) > 1",
    ],
)
def test_condition_raises_when_value_is_missing_or_mistyped(text):
    with pytest.raises(EvaluationError):
        Expression(text, SCOPE, is_condition=True).is_true(NAMES)


def test_compile_rejects_non_boolean_argument_as_condition():
    with pytest.raises(PolicyValidationError, match=r"`args\.note` is neither true nor false"):
        Expression("args.note and 1 < 2", SCOPE, is_condition=True)


def test_compile_rejects_misspelled_field_of_list_item():
    with pytest.raises(PolicyValidationError, match=r"Did you mean `line\.price`"):
        Expression("all(line.prise > 0 for line in args.lines)", SCOPE)


amounts = st.decimals(-(10**40), 10**40, places=9)


@given(amounts, amounts, amounts)
def test_arithmetic_is_exact_in_any_decimal_context(a, b, c):
    expression = Expression("order.a * order.b - order.c", SCOPE)
    with localcontext(prec=3):
        result = expression.evaluate({"order": {"a": a, "b": b, "c": c}})
    assert Fraction(result) == Fraction(a) * Fraction(b) - Fraction(c)


@given(st.text() | st.text("0123456789./ dayminuteprco-"))
def test_parse_limit_returns_valid_limit_or_raises_validation_error(text):
    try:
        limit = parse_limit(text)
    except PolicyValidationError:
        return
    assert limit.amount >= 0
    assert limit.seconds > 0


def test_evaluator_overrides_simpleeval_scan_of_containers():
    """Fails if simpleeval renames the private `_check_disallowed_items`."""

    class CountingDict(dict):
        scan_count = 0

        def values(self):
            self.scan_count += 1
            return super().values()

    order = CountingDict(total=5)
    assert Expression("order.total", SCOPE).evaluate({"order": order}) == 5
    assert order.scan_count == 0
    simpleeval.EvalWithCompoundTypes(names={"order": order}).eval("order['total']")
    assert order.scan_count > 0

"""Hypothesis strategies and value tables for the state machine."""

from decimal import Decimal

from hypothesis import strategies as st

from handrail import Actor
from handrail.exact_json import dumps
from tests.invariants.differential import (
    AMBIGUOUS_RESPONSES,
    CLIENT_ERROR,
    MALFORMED_SUCCESS,
    SUCCESS,
)
from tests.invariants.policy_settings import (
    CAP_WINDOW,
    DAY,
    EXPIRY,
    KEY_WINDOW,
    RATE_WINDOW,
    PolicySettings,
)
from tests.support.shop import CUSTOMER, OTHER_CUSTOMER

CENT = Decimal("0.01")
SUPPORT_APPROVER = Actor("e1", ["support", "supervisor"])
ROLELESS_ACTOR = Actor("x1")


def sample_weighted(common, *rare, weight=3):
    """Favor `common` by repeating it, because Hypothesis has no weighted sampling."""
    return st.sampled_from([*common * (weight * len(rare) // len(common) + 1), *rare])


actors = sample_weighted([CUSTOMER, SUPPORT_APPROVER], OTHER_CUSTOMER, ROLELESS_ACTOR, weight=6)
orders = sample_weighted(["A1", "A2", "A3"], "a1", " A1", "B1", "Z9", "../A1", "A1?x=1", weight=4)
amounts = sample_weighted([5, 20, Decimal("20.01"), 30, 50], Decimal("0.1"), 13, 60, 80, 101)
responses = st.tuples(
    sample_weighted(
        [SUCCESS], MALFORMED_SUCCESS, CLIENT_ERROR, CLIENT_ERROR, *AMBIGUOUS_RESPONSES, weight=1
    ),
    sample_weighted([SUCCESS], CLIENT_ERROR, *AMBIGUOUS_RESPONSES, weight=1),
)
rare_booleans = sample_weighted([False], True, weight=15)
indexes = st.integers(0, 5)
SETTING_VALUES = {
    "roles": [("customer", "support"), ("support",)],
    "max_amount": [100, 25],
    "approval_above": [20, 0, 100],
    "confirm_above": [40, 10, 100],
    "repeatable": [False, True],
    "shared_rate": [20, 3],
    "actor_rate": [20, 3],
    "cap": [500, 100, 60],
    "channel": ["web", "phone"],
    "has_idempotency_key": [True, False],
    "retries": [0, 1],
    "are_vouchers_exempt": [False, True],
}
RARELY_VARIED_SETTINGS = ("roles", "max_amount", "repeatable", "shared_rate", "actor_rate")
initial_settings = st.builds(
    PolicySettings,
    is_cap_per_actor=st.booleans(),
    **{
        name: sample_weighted(values[:1], *values[1:])
        if name in RARELY_VARIED_SETTINGS
        else st.sampled_from(values)
        for name, values in SETTING_VALUES.items()
    },
)
retry_responses = sample_weighted([SUCCESS, CLIENT_ERROR], *AMBIGUOUS_RESPONSES, weight=2)
ambiguous_responses = st.sampled_from(AMBIGUOUS_RESPONSES)
EDITS = [*({"amount": n} for n in (5, 20, 45, 50, 101, -5, 13)), {"order_id": "a2"}, {"x": 1}]
edits = st.sampled_from(EDITS)
FREEZES = ["*", "refund", "lookup", "voucher"]
WAIT_SECONDS = [
    window - margin for window in (RATE_WINDOW, EXPIRY, CAP_WINDOW, DAY) for margin in (0, 1)
]
DISRUPTIONS = [
    *(("wait", seconds) for seconds in WAIT_SECONDS),
    *(("freeze", name) for name in FREEZES),
    *(("change", name) for name in SETTING_VALUES),
    ("reopen", None),
]
disruptions = sample_weighted([None], *DISRUPTIONS, weight=1)
held_disruptions = disruptions | st.sampled_from(
    [("change", "channel"), ("wait", EXPIRY), ("freeze", "lookup"), *[("repeat", None)] * 2]
)
unknown_disruptions = disruptions | st.sampled_from(
    [None, ("freeze", "*"), ("freeze", "refund"), ("wait", KEY_WINDOW)]
)
REPEAT_VARIATIONS = ["wording", "spelling", "actor", "amount", "conversation"]
CORRUPTIONS = {
    "an unknown argument": lambda args: args | {"approved": True},
    "a missing argument": lambda args: {"amount": args["amount"]},
    "a number as text": lambda args: args | {"amount": str(args["amount"])},
    "a boolean": lambda args: args | {"amount": True},
    "a negative amount": lambda args: args | {"amount": -args["amount"]},
    "half a cent": lambda args: args | {"amount": args["amount"] + Decimal("0.005")},
    "NaN": lambda args: args | {"amount": float("nan")},
    "NaN in JSON": lambda args: '{"order_id": "A1", "amount": NaN}',
    "broken JSON": lambda args: dumps(args)[:-1],
}


def build_arguments(order, amount, actor, wording="dented"):
    return {"order_id": order, "amount": amount, "reason": f"{wording}, says {actor.id}"}

"""The policy and actors that most tests share."""

import time

from handrail import Actor
from tests.support.service import TOKEN

CUSTOMER = Actor("c1", ["customer"])
OTHER_CUSTOMER = Actor("c2", ["customer"])
SUPPORT = Actor("e1", ["support"])
SUPERVISOR = Actor("s1", ["supervisor"])


def build_shop_policy(url, *, service=None, lookup=None, top=None, **refund):
    return {
        "services": {
            "shop": {
                "base_url": url,
                "headers": {"Authorization": f"Bearer {TOKEN}"},
                "timeout": 10,
                **(service or {}),
            }
        },
        "actions": {
            "lookup": {
                "effect": "read",
                "parameters": {"order_id": {"type": "string", "required": True}},
                "rules": [
                    {
                        "require": 'result.customer_id == actor.id or "support" in actor.roles',
                        "message": "Not your order.",
                    }
                ],
                "returns": ["id", "total"],
                "http": {"service": "shop", "method": "GET", "path": "/orders/{order_id}"},
                **(lookup or {}),
            },
            "refund": {
                "parameters": {
                    "order_id": {"type": "string", "required": True},
                    "amount": {
                        "type": "number",
                        "required": True,
                        "exclusiveMinimum": 0,
                        "multipleOf": 0.01,
                    },
                    "reason": {"type": "string"},
                },
                "roles": ["customer", "support"],
                "facts": {"order": {"action": "lookup", "with": {"order_id": "args.order_id"}}},
                "rules": [
                    {
                        "require": 'order.customer_id == actor.id or "support" in actor.roles',
                        "message": "Not your order.",
                    },
                    {
                        "require": "args.amount <= order.total - order.refunded",
                        "message": "More than is left.",
                    },
                ],
                "requires_approval": "args.amount > 20",
                "approvers": ["supervisor"],
                "http": {"service": "shop", "method": "POST", "path": "/orders/{order_id}/refunds"},
                **refund,
            },
        },
        **(top or {}),
    }


def call_refund(gate, amount, order="A1", actor=CUSTOMER, reason="dented", **options):
    args = {"order_id": order, "amount": amount, "reason": reason}
    return gate.call("refund", args, actor=actor, **options)


def call_lookup(gate, order="A1", actor=CUSTOMER, **options):
    return gate.call("lookup", {"order_id": order}, actor=actor, **options)


def build_tool_turn(name, **args):
    return {"calls": [{"name": name, "args": args}]}


class Clock:
    """The system time plus an offset that the test controls."""

    def __init__(self):
        self._offset_seconds = 0

    def __call__(self):
        return time.time() + self._offset_seconds

    def advance(self, seconds):
        self._offset_seconds += seconds

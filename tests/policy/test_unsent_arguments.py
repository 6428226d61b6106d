"""A request must send every argument that its policy checks."""

import pytest

from handrail import PolicyError
from handrail.policy.expressions.evaluator import Expression
from handrail.policy.policy import Policy
from tests.executors.mcp.support import ANA
from tests.mcp.support import Upstream
from tests.support.requirements import sqlite_only
from tests.support.shop import CUSTOMER, SUPERVISOR, build_shop_policy

ROUTE = {"service": "shop", "method": "POST", "path": "/orders/{order_id}/refunds"}
UNSENT = {"type": "integer", "send": False}
LINES = {"type": "array", "items": {"properties": {"sku": "string", "price": "number"}}}
PARAMETERS = {"order_id": "string", "amount": "number", "lines": LINES, "urgency": UNSENT}


def load_policy(**keys):
    defaults = {"parameters": PARAMETERS, "rules": [], "requires_approval": False}
    return Policy(build_shop_policy("http://127.0.0.1:1", **{**defaults, **keys}))


@pytest.mark.parametrize(
    "check",
    [
        {"rules": [{"require": "args.amount <= 10"}]},
        {"rules": [{"require": 'args.get("amount", 0) <= 10'}]},
        {"caps": [{"sum": 'args["amount"]', "limit": "10/day"}]},
        {"requires_approval": "args.amount > 10"},
        {"confirm": "args.amount > 10"},
    ],
)
@pytest.mark.parametrize("part", ["form", "body"])
def test_checked_parameter_that_is_not_sent_is_a_load_error(check, part):
    with pytest.raises(PolicyError, match=r"checks `args\.amount`.*`send: false`"):
        load_policy(**check, http={**ROUTE, part: {"by": "actor.id"}})
    load_policy(**check, http={**ROUTE, part: {"cents": "args.amount * 100"}})


def test_checked_field_of_a_list_that_is_sent_in_part_is_a_load_error():
    rules = [{"require": "sum(line.price for line in args.lines) < 10"}]
    with pytest.raises(PolicyError, match=r"args\.lines\.price"):
        load_policy(rules=rules, http={**ROUTE, "body": {"skus": "[x.sku for x in args.lines]"}})
    load_policy(rules=rules, http={**ROUTE, "body": {"lines": "args.lines"}})


def test_parameter_counts_as_sent_through_the_fact_that_it_selects():
    http = {**ROUTE, "path": "/orders/{order.id}/refunds", "body": {}}
    policy = load_policy(rules=[{"require": 'args.order_id != "X"'}], http=http)
    assert policy.actions["refund"].list_unsent_arguments({"order_id": "A1"}) == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {
                "facts": {"quote": {"action": "lookup", "with": {"order_id": "str(args.amount)"}}},
                "requires_approval": "args.amount > 10",
                "http": {**ROUTE, "form": {"currency": "quote.currency"}},
            },
            "doesn't send it",
        ),
        ({"http": {**ROUTE, "body": {"u": "args.urgency"}}}, "which has `send: false`"),
        ({"parameters": {"order_id": {"send": "no"}}}, "true or false"),
        ({"parameters": {"order_id": {"anyOf": [UNSENT]}}}, "belongs directly on"),
    ],
)
def test_contradictory_send_is_a_load_error(keys, message):
    with pytest.raises(PolicyError, match=message):
        load_policy(**keys)


@sqlite_only
@pytest.mark.parametrize(
    ("http", "unsent"),
    [
        (ROUTE, ["urgency"]),
        ({**ROUTE, "body": {"amount": "args.amount"}}, ["lines", "urgency"]),
    ],
)
def test_approver_sees_which_arguments_are_not_sent(shop_gate, shop, http, unsent):
    gate = shop_gate(parameters=PARAMETERS, requires_approval="args.urgency > 3", http=http)
    args = {"order_id": "A1", "amount": 5, "lines": [], "urgency": 4}
    call = gate.call("refund", args, actor=CUSTOMER)
    assert gate.inbox()[0].unsent_arguments == unsent
    gate.approve(call.id, SUPERVISOR)
    assert shop.posts[0].json.keys() == args.keys() - {"order_id", *unsent}
    assert "send" not in repr(gate.tools(CUSTOMER))


@sqlite_only
def test_unsent_parameter_reaches_no_function_or_tool_and_makes_no_new_write(open_gate, tmp_path):
    upstream, paid = Upstream(tmp_path), []
    keys = {"parameters": {"amount": "number", "urgency": UNSENT}}
    policy = upstream.build_policy(change=keys)
    policy["actions"]["pay"] = {**keys, "requires_approval": "args.urgency > 3"}
    gate = open_gate(policy)
    gate.action(name="pay")(lambda amount: paid.append(amount))
    for action, urgency in [("change", 1), ("pay", 1), ("pay", 2)]:
        gate.call(action, {"amount": 5, "urgency": urgency}, actor=ANA)
    assert (upstream.calls, paid) == ([{"amount": 5}], [5])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("args.a.b + args['c'][0].d + args.get('e', 1)", {"a.b", "c.d", "e"}),
        ("args.get('a', args.b)", {"", "b"}),
        ("args.a[args.b].c", {"a", "b"}),
        ("args.a.lower().startswith('x')", {"a"}),
        ("sum(y.c for x in args.a for y in x.b if x.d)", {"a.b.c", "a.d"}),
        ("len([1 for x in args.a])", {"a"}),
        ("[x.b for x in (args.a or [])]", {"a"}),
    ],
)
def test_expression_reports_the_fields_that_it_reads(text, expected):
    paths = Expression(text, {"args": {}}).field_paths
    assert {".".join(path[1:]) for path in paths} == expected


@pytest.mark.parametrize("key", ["approvers", "roles"])
@pytest.mark.parametrize(
    "expression",
    [
        "'finance' if args.amount > 1000 else 'supervisor'",
        "finance if big else supervisor",
        "actor.attributes.manager",
        ["supervisor", "order.owner"],
        "approver.id != 7",
        "supervisor or finance",
        "{args.team}",
    ],
)
def test_expression_as_a_role_is_a_load_error(key, expression):
    with pytest.raises(PolicyError, match="takes only a list of role names"):
        load_policy(**{key: expression})


def test_role_names_from_identity_providers_load():
    names = ["Research and Development", "org:admin", "finance.approver", "CEO's office", "cn=eu"]
    assert load_policy(approvers=names).actions["refund"].spec.approvers == names


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("args.get('order_id')", ["order_id"]),
        ("args.lines[0].sku", ["lines"]),
        ("actor.id", []),
        ("str(args)", ["order_id", "lines"]),
    ],
)
def test_find_inputs_returns_the_arguments_that_a_fact_reads(expression, expected):
    policy = load_policy(facts={"order": {"action": "lookup", "with": {"order_id": expression}}})
    assert policy.actions["refund"].facts["order"].find_inputs(["order_id", "lines"]) == expected

"""The default identity of a write, and who may join a pending one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import Actor, CallContext
from handrail.policy.identity import ArgumentClassifier, IdentityArguments, list_numbers
from handrail.policy.policy import Policy
from tests.gate.assertions import raises_with_code
from tests.support.requirements import sqlite_only
from tests.support.service import build_responder
from tests.support.shop import CUSTOMER, SUPERVISOR, SUPPORT, call_refund

AMOUNT_CONDITION = {"requires_approval": "decimal(args.amount) > 100"}
SCHEMA_TYPES = {str: "string", int: "number", bool: "boolean", list: "array", dict: "object"}


@pytest.fixture
def open_action(open_gate):
    """Return a function that declares the action `act` with the parameters of `example`."""

    def open_action(example, fail_first=False, **overrides):
        parameters = {name: SCHEMA_TYPES[type(value)] for name, value in example.items()}
        action = {
            "effect": "write",
            "requires_approval": False,
            "parameters": parameters,
            **overrides,
        }
        gate, effects = open_gate({"actions": {"act": action}}), []

        @gate.action
        def act(**args):
            effects.append(args)
            if fail_first and len(effects) == 1:
                raise ConnectionError

        return gate, effects

    return open_action


REPEATS = [
    ({"order_id": "A1", "ticket_id": 1, "amount": 10}, {"ticket_id": 2}, AMOUNT_CONDITION),
    ({"description": "Goodwill", "amount": 10}, {"description": "Apology"}, AMOUNT_CONDITION),
    ({"amount": 10, "description": "late-delivery"}, {"description": "delivery_delay"}, {}),
    ({"amount": 10, "description": "A delay", "ticket_id": 1}, {"ticket_id": 2}, {}),
    ({"order_id": "A1", "description": "It was late"}, {"description": "A delay"}, {}),
    ({"amount": 10, "description": "Late delivery"}, {"description": "Sorry for the delay"}, {}),
    ({"amount": 10, "blurb": "goodwill"}, {"blurb": "apology"}, AMOUNT_CONDITION),
    ({"amount": 10, "blurb": "goodwill"}, {"blurb": "Credit for order 7"}, {}),
    ({"amount": 10, "text": "配送が遅れました"}, {"text": "注文7のお詫び"}, {}),
    ({"text": "Late delivery", "amount": 10}, {"text": None}, {}),
    ({"amount": "10.00", "label": "Late delivery"}, {"amount": "10.0", "label": "A delay"}, {}),
    ({"order_id": "A1", "amount": 10, "ticket_id": 7}, {"ticket_id": 8}, AMOUNT_CONDITION),
    ({"amount": 10, "ticket": 7}, {"ticket": 8}, AMOUNT_CONDITION),
    ({"order_id": "A1", "amount": 10}, {"order_id": " a1"}, {}),
    ({"order_id": "A1", "amount": 10, "notify": True}, {"notify": False}, {}),
    ({"order_id": "A1", "reason": "dented"}, {"reason": "It came late"}, {}),
    ({"customer_id": "c1", "description": "It was late"}, {"description": "A delay"}, {}),
    ({"user": 7, "kind": "gift", "blurb": "For the delay"}, {"blurb": "With our apologies"}, {}),
    ({"input": {"amount": 5, "memo": "A b"}}, {"input": {"amount": 5, "memo": "C d"}}, {}),
]
DIFFERENT_WRITES = [
    ({"customer_id": "c1", "amount": 10, "order_id": 1}, {"order_id": 2}, AMOUNT_CONDITION),
    ({"payee": "Ann Lee", "amount": 10}, {"payee": "Bob Ray"}, AMOUNT_CONDITION),
    ({"amount": 10, "order": "A1"}, {"order": "A2"}, AMOUNT_CONDITION),
    ({"loan_id": 1, "amount": 10}, {"loan_id": 2}, AMOUNT_CONDITION),
    ({"order_id": "A1", "amount": 10}, {"order_id": "A2"}, AMOUNT_CONDITION),
    ({"order_id": 1001, "amount": 10}, {"order_id": 1002}, AMOUNT_CONDITION),
    ({"order": 1001, "amount": 10}, {"order": 1002}, AMOUNT_CONDITION),
    ({"customer": "c1", "order_id": 1001, "amount": 10}, {"order_id": 1002}, AMOUNT_CONDITION),
    ({"amount": 10, "orderId": "a"}, {"orderId": "b"}, AMOUNT_CONDITION),
    ({"payee": "ana", "amount": 10}, {"payee": "bo"}, AMOUNT_CONDITION),
    ({"iban": "GB29 NWBK 6016", "amount": 10}, {"iban": "GB29 NWBK 7027"}, {}),
    ({"amount": 10, "description": "Late delivery"}, {"amount": 11}, {}),
    ({"to": "a@x.example", "body": "Hello there"}, {"to": "b@x.example"}, {}),
]
PROBABLY_DIFFERENT_WRITES = [
    ({"to": "a@x.example", "subject": "Hi", "body": "Hello there"}, {"body": "Good bye"}, {}),
    ({"to": "a@x.example", "subject": "Hi"}, {"subject": "Invoice"}, {}),
    ({"ticket_id": 7, "text": "First note"}, {"text": "Second note"}, {}),
    ({"to": "a@x.example", "body": "Hello there", "priority": 1}, {"body": "Good bye"}, {}),
    ({"customer_id": 7, "order_id": 1, "text": "It shipped"}, {"text": "It arrived"}, {}),
    ({"customer_id": "c1", "message": "It shipped"}, {"message": "It arrived"}, {}),
    ({"customer_id": "c1", "email": "a@x.example", "blurb": "A b"}, {"blurb": "C d"}, {}),
    ({"customer_id": "c1", "plan": "basic"}, {"plan": "gold"}, {}),
    # The action is named `act`.
    ({"customer_id": "c1", "act": "First part"}, {"act": "Second part"}, {}),
    ({"amount": 10, "voucher": "V-1"}, {"voucher": "V-2"}, AMOUNT_CONDITION),
]


@pytest.mark.parametrize(
    ("first", "change", "overrides", "after_done", "while_unknown"),
    [
        *((*case, "pending", "denied") for case in REPEATS),
        *((*case, "done", "done") for case in DIFFERENT_WRITES),
        *((*case, "done", "pending") for case in PROBABLY_DIFFERENT_WRITES),
    ],
)
@pytest.mark.parametrize("fail_first", [False, True])
@sqlite_only
def test_second_write_runs_only_if_it_differs(
    open_action, first, change, overrides, after_done, while_unknown, fail_first
):
    gate, effects = open_action(first, fail_first, **overrides)
    gate.call("act", first, actor=CUSTOMER)
    status = gate.call("act", first | change, actor=CUSTOMER).status
    assert status == (while_unknown if fail_first else after_done)
    assert len(effects) == (2 if status == "done" else 1)


def test_possible_repeat_is_held_with_its_cause_and_runs_once_approved(open_action):
    first = {"to": "a@x.example", "body": "Hello there"}
    gate, effects = open_action(first, fail_first=True, approvers=["supervisor"])
    unknown = gate.call("act", first, actor=CUSTOMER)
    held = gate.call("act", first | {"body": "Good bye"}, actor=CUSTOMER)
    assert gate.inbox()[1].held_because == [f"it may repeat {unknown.id}, whose outcome is unknown"]
    assert held.code == "possible_repeat"
    assert (gate.approve(held.id, SUPERVISOR).status, len(effects)) == ("done", 2)


@sqlite_only
def test_approve_raises_when_a_possible_repeat_became_unknown_after_the_hold(open_action):
    first = {"to": "a@x.example", "body": "Hello there"}
    overrides = {"requires_approval": True, "approvers": ["supervisor"]}
    gate, effects = open_action(first, fail_first=True, **overrides)
    calls = [gate.call("act", first | {"body": body}, actor=CUSTOMER) for body in ("A b", "C d")]
    gate.approve(calls[0].id, SUPERVISOR)
    with raises_with_code("state_conflict", match="may have happened"):
        gate.approve(calls[1].id, SUPERVISOR)
    assert len(effects) == 1


@pytest.mark.parametrize("overrides", [{}, {"rules": [], "requires_approval": False}])
@sqlite_only
def test_ticket_id_is_not_part_of_the_identity_when_action_has_facts(shop_gate, shop, overrides):
    parameters = {"order_id": "string", "ticket_id": "integer", "amount": "number"}
    gate = shop_gate(parameters=parameters, **overrides)
    for order, ticket, amount in [("A1", 1, 5), ("A1", 2, 5), ("A2", 1, 5), ("A1", 1, 6)]:
        args = {"order_id": order, "ticket_id": ticket, "amount": amount}
        gate.call("refund", args, actor=CUSTOMER)
    assert shop.refunds == [("A1", 5), ("A2", 5), ("A1", 6)]


@sqlite_only
def test_reworded_write_is_not_sent_again_after_a_500(shop_gate, shop):
    gate = shop_gate(
        facts={}, rules=[], parameters={"order_id": "string", "amount": "number", "why": "string"}
    )
    shop.queued_handlers["POST"].append(
        lambda handler: (shop.apply(handler.received_request), build_responder(500)(handler))
    )
    for why in ("late delivery", "goodwill", "RMA-7"):
        gate.call("refund", {"order_id": "A1", "amount": 5, "why": why}, actor=CUSTOMER)
    assert shop.paid == [5]


@pytest.mark.parametrize("overrides", [{}, {"facts": {}, "rules": []}])
def test_repeat_is_detected_when_first_write_has_another_identity_definition(
    shop_gate, shop, monkeypatch, overrides
):
    gate = shop_gate(**overrides)
    with monkeypatch.context() as patch:
        other = IdentityArguments([("other", 1)], [])
        patch.setattr(ArgumentClassifier, "select_identity", lambda *_: other)
        call_refund(gate, 5)
    assert (call_refund(gate, 5).status, shop.paid) == ("pending", [5])


def test_repeat_by_another_actor_is_detected_when_first_identity_has_all_numbers(
    shop_gate, shop, monkeypatch
):
    gate = shop_gate(parameters={"order_id": "string", "amount": "number", "ticket_id": "integer"})
    args = {"order_id": "A1", "amount": 5, "ticket_id": 1}
    with monkeypatch.context() as patch:
        all_numbers = IdentityArguments(list_numbers(args), [])
        patch.setattr(ArgumentClassifier, "select_identity", lambda *_: all_numbers)
        gate.call("refund", args, actor=CUSTOMER)
    assert (gate.call("refund", args, actor=SUPPORT).status, shop.paid) == ("pending", [5])


free_text = st.lists(st.text("abcxyzé", min_size=1), min_size=2).map(" ".join)


@given(
    st.from_regex(r"[a-h]{1,8}", fullmatch=True), free_text, free_text, st.permutations([0, 1, 2])
)
def test_identity_ignores_free_text_under_any_name_in_any_position(name, first, second, order):
    declared = [("order_id", "string"), ("amount", "number"), (name, "string")]
    parameters = dict(declared[index] for index in order)
    action = Policy({"pay": {"parameters": parameters}}).actions["pay"]

    def select_identity(order_id, amount, text):
        args = {"order_id": order_id, "amount": amount, name: text}
        return action.classifier.select_identity(args, {})

    assert select_identity("A1", 5, first) == select_identity("A1", 5, second)
    assert select_identity("A2", 5, first).certain != select_identity("A1", 5, first).certain
    assert select_identity("A1", 6, first).certain != select_identity("A1", 5, first).certain


@pytest.mark.parametrize(
    ("other", "is_joined"),
    [
        (Actor("c1", ["b", "a"], {"order": 1}), True),
        (Actor("c1", ["a", "b"], {"order": 2}), False),
        (Actor("c1", ["a", "b"], {"order": True}), False),
        (Actor("c1", ["a"], {"order": 1}), False),
    ],
)
@sqlite_only
def test_only_an_equal_actor_joins_a_pending_call(open_gate, other, is_joined):
    gate, paid = open_gate({}), []

    @gate.action(approvers=["supervisor"])
    def pay(context: CallContext):
        paid.append(context.actor.attributes["order"])

    first = gate.call("pay", actor=Actor("c1", ["a", "b"], {"order": 1}))
    second = gate.call("pay", actor=other)
    gate.approve(second.id, SUPERVISOR)
    assert (first.id == second.id, paid) == (is_joined, [other.attributes["order"]])


@sqlite_only
def test_actor_attribute_in_the_path_is_part_of_the_identity(shop_gate, shop):
    http = {"service": "shop", "method": "POST", "path": "/orders/{actor.attributes.order}/refunds"}
    gate = shop_gate(facts={}, rules=[], parameters={"amount": "number"}, http=http)
    for order in ("A1", "A2", "A2"):
        gate.call("refund", {"amount": 5}, actor=Actor("c1", ["customer"], {"order": order}))
    assert shop.refunds == [("A1", 5), ("A2", 5)]

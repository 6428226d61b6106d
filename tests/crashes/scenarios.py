"""Three scenarios that may be killed at any point, and the invariants after recovery.

Each can be rerun from its start, as a client would do after losing its connection.
"""

from collections import Counter
from contextlib import suppress
from decimal import Decimal

from handrail import Agent, HandrailError
from handrail.agent.conversation_view import ConversationView
from handrail.agent.models.protocol import Results, Turn
from handrail.errors import NoSuchConversation
from handrail.testing import ScriptedModel
from tests.support.shop import CUSTOMER, SUPERVISOR, build_shop_policy, call_refund

IDEMPOTENT_SERVICE = {"idempotency_header": "Idempotency-Key"}


def build_policy(shop, is_keyed):
    """Make writes repeatable, so that call records alone must prevent duplicates."""
    caps = [{"sum": "args.amount", "limit": "100000000/day"}]
    return build_shop_policy(
        shop.url, service=IDEMPOTENT_SERVICE if is_keyed else {}, repeatable=True, caps=caps
    )


def add_order(shop, order):
    shop.orders[order] = {"customer_id": "c1", "total": Decimal(1000)}


def run_allowed_call(gate, order, on_accepted):
    on_accepted(call_refund(gate, 5, order, key=order).id)


def run_approval(gate, order, on_accepted):
    call = call_refund(gate, 50, order, key=order)
    on_accepted(call.id)
    if call.status == "pending":
        gate.approve(call.id, SUPERVISOR)


def run_agent_turn(gate, order, on_accepted):
    lookup_call = {"name": "lookup", "args": {"order_id": order}}
    small_refund, large_refund = (
        {"name": "refund", "args": {"order_id": order, "amount": n}} for n in (5, 50)
    )
    script = [
        {"calls": [lookup_call, lookup_call]},
        {"calls": [small_refund]},
        {"calls": [large_refund]},
        *[{"text": "Ok."}] * 6,
    ]
    agent = Agent(gate, ScriptedModel(script))
    try:
        reply = agent.resume(order)
    except NoSuchConversation:
        reply = agent.send("Two refunds, please.", CUSTOMER, order)
    for call in reply.calls:
        on_accepted(call.id)
        if call.status == "pending":
            with suppress(HandrailError):
                gate.approve(call.id, SUPERVISOR)
    agent.resume(order)


SCENARIOS = {"call": run_allowed_call, "approval": run_approval, "turn": run_agent_turn}
_AMOUNTS = {"call": [5], "approval": [50], "turn": [5, 50]}


def recover_scenario(gate, shop, name, order, on_accepted):
    """Recover, resolve unknown writes from the shop's records, and rerun the scenario `name`."""
    for _ in range(2):
        gate.recover()
        for item in gate.inbox(kind="unknown"):
            was_paid = (item.args["order_id"], item.args["amount"]) in shop.refunds
            gate.resolve(item.id, SUPERVISOR, "done" if was_paid else "failed")
        SCENARIOS[name](gate, order, on_accepted)


def check_invariants(gate, shop, scenario_by_order, accepted_ids):
    """Assert that no call was lost or duplicated, and that each conversation completed."""
    assert gate.audit.verify().ok
    assert gate.inbox() == []
    assert max(Counter(shop.refunds).values(), default=1) == 1, "A refund was paid twice."
    keys_by_write = {}
    for post in shop.posts:
        write = (post.target.split("/")[2], post.json["amount"])
        keys_by_write.setdefault(write, []).append(post.headers["Idempotency-Key"])
    for sent_keys in keys_by_write.values():
        assert len(sent_keys) == 1 or (len(set(sent_keys)) == 1 and None not in sent_keys)

    entries = list(gate.audit.entries(action="refund"))
    started = {_get_write(entry) for entry in entries if entry["event"] == "started"}
    assert keys_by_write.keys() <= started, "A write was sent with no audit entry."
    last_entries = {entry["call"]: entry for entry in entries if entry["event"] != "refused"}
    assert {_get_write(e) for e in last_entries.values() if e["status"] == "done"} == set(
        shop.refunds
    )
    expected = {
        (order, amount) for order, name in scenario_by_order.items() for amount in _AMOUNTS[name]
    }
    assert sorted(map(_get_write, last_entries.values())) == sorted(expected), (
        "A call was lost or made twice."
    )
    assert {gate.get(call).status for call in accepted_ids} <= {"done", "failed"}

    for order in (order for order, name in scenario_by_order.items() if name == "turn"):
        with gate.ledger.read() as transaction:
            view = ConversationView.load(transaction, order)
            messages = view.load_messages(transaction)
        assert view.status == "answered"
        for message, next_message in zip(messages, [*messages[1:], None], strict=True):
            if isinstance(message, Turn) and message.calls:
                assert isinstance(next_message, Results)
                assert [r.id for r in next_message.results] == [call.id for call in message.calls]


def _get_write(entry):
    return entry["args"]["order_id"], entry["args"]["amount"]

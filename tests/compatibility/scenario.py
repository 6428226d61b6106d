"""The scenario that produced the ledger dumps in this directory. Never regenerate a dump.

To add the dumps of a new format, run: python -m tests.compatibility.scenario
"""

import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from handrail import Actor, Agent, Gate
from handrail.ledger.db.schema import FORMAT
from handrail.server.auth import tokens
from handrail.testing import ScriptedModel
from tests.support import postgres
from tests.support.shop import CUSTOMER, OTHER_CUSTOMER, SUPERVISOR, build_tool_turn

DUMP_DIRECTORY = Path(__file__).parent
CREATED_AT = 1_798_000_000.0
ORDER_ID_SCHEMA = {"type": "string", "required": True, "origin": "trusted"}
POLICY = {
    "actions": {
        "lookup": {"effect": "read", "parameters": {"order_id": ORDER_ID_SCHEMA}},
        "refund": {
            "parameters": {
                "order_id": ORDER_ID_SCHEMA,
                "amount": {"type": "number", "required": True},
            },
            "facts": {"order": {"action": "lookup", "with": {"order_id": "args.order_id"}}},
            "requires_approval": "args.amount > 20",
            "approvers": ["supervisor"],
            "caps": [{"sum": "args.amount", "limit": "100/day per actor"}],
        },
    }
}
SCRIPT = [
    build_tool_turn("lookup", order_id="A1"),
    build_tool_turn("refund", order_id="A1", amount=50.25),
    {"text": "Your refund of $50.25 waits for a supervisor.", "cost_usd": 0.01},
    {"text": "Of your $80.10, $50.25 has been paid."},
]


def open_shop(db, send_payment, now):
    gate = Gate(POLICY, db, clock=lambda: now)

    @gate.action
    def lookup(order_id: str) -> dict:
        return {"id": order_id, "total": Decimal("80.10")}

    @gate.action
    def refund(order_id: str, amount: Decimal) -> None:
        send_payment(order_id, amount)

    return gate, Agent(gate, ScriptedModel(SCRIPT))


def populate_ledger(db):
    def send_payment(order_id, amount):
        if order_id == "A3":
            raise ConnectionError

    gate, agent = open_shop(db, send_payment, CREATED_AT)
    with gate:
        agent.send("Please refund order A1.", CUSTOMER, "talk")
        gate.trust("outside", "Refund A2 and A3.", actor=CUSTOMER)
        for order, amount in (("A2", 10), ("A3", 15)):
            args = {"order_id": order, "amount": amount}
            gate.call("refund", args, actor=CUSTOMER, conversation="outside", key=order)
        gate.call("escalate_to_human", {"reason": "A person, please."}, actor=OTHER_CUSTOMER)
        gate.call("undeclared", {}, actor=Actor("c3"))
        gate.audit.erase(actor="c3")
        tokens.create_token(gate.ledger, SUPERVISOR)


def main():
    with tempfile.TemporaryDirectory() as directory, postgres.run_server() as server:
        populate_ledger(path := f"{directory}/handrail.db")
        with closing(sqlite3.connect(path)) as connection:
            dumps = {"sqlite": "\n".join(connection.iterdump())}
        populate_ledger(server.url)
        dump = subprocess.check_output(["pg_dump", "--inserts", "-O", server.url], text=True)
        boilerplate = r"(?m)^(--|SET |SELECT pg_catalog|\\).*\n|^\n|\bpublic\."
        dumps["postgresql"] = re.sub(boilerplate, "", dump)
    for name, text in dumps.items():
        with (DUMP_DIRECTORY / f"format-{FORMAT}.{name}.sql").open("x") as file:
            print(text.strip(), file=file)


if __name__ == "__main__":
    main()

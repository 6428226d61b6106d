import sqlite3
from contextlib import closing
from decimal import Decimal

import psycopg
import pytest
import sqlalchemy as sql

from handrail import Gate
from handrail.ledger.db.schema import FORMAT
from handrail.server.auth import tokens
from tests.compatibility import scenario
from tests.support import raw
from tests.support.shop import CUSTOMER, SUPERVISOR

pytestmark = pytest.mark.parametrize("format_version", range(1, FORMAT + 1))


def restore_dump(db, format_version):
    if "://" in db:
        with psycopg.connect(db) as connection:
            connection.execute(
                (scenario.DUMP_DIRECTORY / f"format-{format_version}.postgresql.sql").read_text()
            )
    else:
        with closing(sqlite3.connect(db)) as connection:
            connection.executescript(
                (scenario.DUMP_DIRECTORY / f"format-{format_version}.sqlite.sql").read_text()
            )


def inspect_schema(db):
    with raw.open_connection(db) as connection:
        inspector = sql.inspect(connection)
        return {
            table: (
                {
                    (column["name"], str(column["type"]), column["nullable"])
                    for column in inspector.get_columns(table)
                },
                inspector.get_pk_constraint(table)["constrained_columns"],
                {(index["name"], *index["column_names"]) for index in inspector.get_indexes(table)},
            )
            for table in inspector.get_table_names()
        }


def test_restored_ledger_completes_open_work_and_enforces_limits(db, format_version):
    restore_dump(db, format_version)
    payments = []
    gate, agent = scenario.open_shop(
        db, lambda *refund: payments.append(refund), scenario.CREATED_AT + 60
    )

    def refund(order, amount, **options):
        args = {"order_id": order, "amount": amount}
        return gate.call("refund", args, actor=CUSTOMER, conversation="outside", **options)

    with gate:
        assert (gate.audit.verify().ok, gate.audit.verify().erased) == (True, 1)
        items = {item.kind: item for item in gate.inbox(SUPERVISOR)}
        assert items["pending"].facts["order"]["total"] == Decimal("80.10")
        assert [token.actor["id"] for token in tokens.list_tokens(gate.ledger)] == [SUPERVISOR.id]
        assert (refund("A2", 10, key="A2").status, refund("A3", 1).status) == ("done", "denied")
        assert "repeats" in refund("A2", 10).reason

        gate.approve(items["pending"].id, SUPERVISOR)
        reply = agent.resume("talk")
        assert (reply.status, reply.text) == ("answered", scenario.SCRIPT[-1]["text"])
        gate.resolve(items["unknown"].id, SUPERVISOR, "done")
        gate.close_case(items["escalation"].id, SUPERVISOR)
        assert (refund("A3", 20).status, "cap" in refund("A2", 5).reason) == ("done", True)
        assert payments == [("A1", Decimal("50.25")), ("A3", 20)]
        assert gate.audit.verify().ok


def test_migrated_schema_equals_new_schema(db, format_version):
    """Fails if a table changes without an increment of `FORMAT`."""
    Gate({}, db).close()
    expected_schema = inspect_schema(db)
    raw.execute_sql(db, *(f"DROP TABLE {table}" for table in expected_schema))
    restore_dump(db, format_version)
    Gate({}, db).close()
    assert inspect_schema(db) == expected_schema

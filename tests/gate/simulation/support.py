"""Helpers that the simulation tests share."""

from handrail.ledger.db.schema import metadata


def dump_tables(gate):
    with gate.ledger.read() as transaction:
        return {
            name: sorted(map(repr, transaction.cursor.execute(f"SELECT * FROM {name}").fetchall()))
            for name in metadata.tables
        }

"""Index definitions, schema creation and upgrades from older formats."""

import secrets
from collections.abc import Callable
from typing import Any

import sqlalchemy as sql

from handrail.ledger.db import schema
from handrail.ledger.db.schema import FORMAT, calls, cases, outbox, settings

# The upgrade from each format to the next. A new ledger is created in `FORMAT` directly.
UPGRADES: dict[int, Callable[[sql.Connection], None]] = {}


def _define_index(where: sql.ColumnElement[bool] | None, *columns: sql.Column[Any]) -> None:
    name = f"{columns[0].table.name}_{columns[0].name}"
    sql.Index(name, *columns, sqlite_where=where, postgresql_where=where)


def _define_non_null_index(*columns: sql.Column[Any]) -> None:
    """Index only rows whose first column is not NULL, so that closed rows don't slow a call."""
    _define_index(columns[0].is_not(None), *columns)


# Defined here and not in `schema`, because a partial index imports both SQL dialects.
_define_non_null_index(calls.c.queue, calls.c.created_at, calls.c.id)
_define_non_null_index(calls.c.identity, calls.c.repeat_until)
_define_non_null_index(calls.c.match_key, calls.c.repeat_until)
_define_index(schema.IS_PENDING, calls.c.due)
_define_index(schema.IS_PENDING, calls.c.actor, calls.c.created_at, calls.c.id)
_define_non_null_index(cases.c.open_key)
_define_non_null_index(cases.c.queue, cases.c.created_at, cases.c.id)
_define_non_null_index(outbox.c.worker)
_define_non_null_index(schema.served.c.list, schema.served.c.spoken_at)
_define_index(None, outbox.c.lane, outbox.c.due)
_define_index(None, schema.conversations.c.created_at)
_define_index(None, schema.requests.c.expires)
_define_index(None, schema.uploads.c.actor)
_define_index(None, schema.analyses.c.actor, schema.analyses.c.id)


def migrate(connection: sql.Connection, stored_format: int) -> None:
    """Upgrade the database on `connection` from `stored_format` (0 if it is empty) to `FORMAT`."""
    if not stored_format:
        schema.metadata.create_all(connection, checkfirst=False)
        connection.execute(settings.insert().values(name="key", value=secrets.token_hex(32)))
    for old_format in range(stored_format or FORMAT, FORMAT):
        UPGRADES[old_format](connection)
    connection.execute(settings.delete().where(settings.c.name == "format"))
    connection.execute(settings.insert().values(name="format", value=str(FORMAT)))

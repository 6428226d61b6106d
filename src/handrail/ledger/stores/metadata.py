"""Named values in the settings table."""

import sqlalchemy as sql

from handrail.ledger.db.database import Statement, Transaction, build_upsert, equals_parameter
from handrail.ledger.db.schema import settings

# The `seq` of the last audit entry whose jobs have been queued.
CONSUMED_SEQ = "followed"
# Set once an administrator has signed in to the console.
HAS_ADMINISTRATOR = "has_administrator"
# The URL of the most recently started server.
PUBLIC_URL = "public_url"

_LOAD = Statement(sql.select(settings.c.value).where(equals_parameter(settings.c.name)))
_SAVE = build_upsert(settings)


def load_value(transaction: Transaction, name: str) -> str | None:
    """Return the value of the setting `name`, or None."""
    row = transaction.fetch_one(_LOAD, name=name)
    return row[0] if row else None


def save_value(transaction: Transaction, name: str, value: int | str) -> None:
    """Store `value` as text in the setting `name`."""
    transaction.execute(_SAVE, name=name, value=str(value))

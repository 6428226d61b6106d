"""For callers without idempotency keys: each request's latest call, and reported outcomes.

The rows are in the `call_keys` table, and contain only keyed digests and call ids.
"""

from handrail.ledger.db.database import Transaction, build_upsert
from handrail.ledger.db.schema import call_keys
from handrail.ledger.stores.calls import load_key

_SAVE = build_upsert(call_keys)


def load_latest_call_id(transaction: Transaction, request: str) -> str | None:
    """Return the id of the latest call for the digest `request`, or None."""
    row = load_key(transaction, f"latest {request}")
    return row[0] if row else None


def save_latest_call_id(transaction: Transaction, request: str, call_id: str) -> None:
    """Store `call_id` as the latest call for the digest `request`."""
    transaction.execute(_SAVE, key=f"latest {request}", call=call_id, content="")


def is_reported(transaction: Transaction, call_id: str) -> bool:
    """Return whether the outcome of `call_id` has been reported to its caller."""
    return load_key(transaction, f"told {call_id}") is not None


def mark_reported(transaction: Transaction, call_id: str) -> None:
    """Record that the outcome of `call_id` has been reported to its caller."""
    transaction.execute(_SAVE, key=f"told {call_id}", call=call_id, content="")

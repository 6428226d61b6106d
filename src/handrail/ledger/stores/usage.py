"""Exact sliding windows for rate limits and caps.

A bucket keeps a running total beside its charges, so a check doesn't add them up. Charges that
have left the window are subtracted only when the total would deny a call. They move to the bucket's
archive, since a policy edit may widen the window.
"""

from decimal import MAX_PREC, Context, Decimal
from functools import reduce
from typing import Literal, NamedTuple

import msgspec
import sqlalchemy as sql
from msgspec.structs import replace

from handrail.ledger.db.database import (
    Row,
    Statement,
    Transaction,
    build_upsert,
    equals_parameter,
    to_datetime,
)
from handrail.ledger.db.schema import charges, counters

EXACT = Context(prec=MAX_PREC)
# A limit's `sum` in normal form (empty for a rate limit), and its window in seconds.
LimitKey = tuple[str, float]


class Charge(msgspec.Struct, frozen=True, array_like=True):
    """An `amount` that counts in `bucket` until `expires`, `window` seconds after it was made."""

    bucket: str
    amount: Decimal
    expires: float
    window: float


class LimitSet(msgspec.Struct, frozen=True):
    """Limits whose buckets count the same calls."""

    keys: list[LimitKey]
    saved_at: float


class BucketGroup(NamedTuple):
    """The rate limits, or the caps, of one action: the shared ones, or those of one actor."""

    kind: Literal["rate", "cap"]
    # None for the limits on everything that an actor does.
    action: str | None
    actor_id: str | None
    keys: list[LimitKey]

    def get_bucket(self, transaction: Transaction, key: LimitKey) -> str:
        """The bucket of the limit `key`. Changing a limit's amount doesn't change it."""
        sum_text, window = key
        subject = (self.kind, self.action, sum_text) if sum_text else (self.kind, self.action)
        return transaction.digest(subject, window, self.actor_id)

    def get_state_key(self, transaction: Transaction) -> str:
        """The key of the `LimitSet` that the group's buckets were last filled for."""
        return transaction.digest("limit state", (self.kind, self.action), self.actor_id)

    def is_synchronized(self, transaction: Transaction) -> bool:
        """Whether the limits are unchanged since the buckets were last filled."""
        return load_limit_set(transaction, self.get_state_key(transaction)).keys == self.keys


_decode_limit_set = msgspec.json.Decoder(LimitSet).decode
_IS_EXPIRED = (equals_parameter(charges.c.bucket), charges.c.expires <= sql.bindparam("now"))
_TOTAL = Statement(sql.select(counters.c.total).where(equals_parameter(counters.c.bucket)))
_SAVE_TOTAL = build_upsert(counters)
_ADD = Statement(charges.insert())
_REMOVE = Statement(charges.delete().where(*map(equals_parameter, charges.primary_key)))
_EXPIRED_AMOUNTS = Statement(sql.select(charges.c.amount).where(*_IS_EXPIRED))
_ARCHIVE_EXPIRED = Statement(
    charges.update()
    .where(charges.c.bucket == sql.bindparam("source"), charges.c.expires <= sql.bindparam("now"))
    .values(bucket=sql.bindparam("archive"))
)
_CHARGES_AFTER = Statement(
    sql.select(charges.c.owner, charges.c.expires, charges.c.amount).where(
        equals_parameter(charges.c.bucket) | (charges.c.bucket == sql.bindparam("archive")),
        charges.c.expires > sql.bindparam("after"),
    )
)
_CURRENT_AMOUNTS = Statement(
    sql.select(charges.c.amount).where(
        equals_parameter(charges.c.bucket), charges.c.expires > sql.bindparam("now")
    )
)
_FIRST_EXPIRY = Statement(
    sql.select(sql.func.min(charges.c.expires)).where(equals_parameter(charges.c.bucket))
)


def load_usage(transaction: Transaction, charge: Charge, limit: Decimal) -> Decimal:
    """The total of the bucket of `charge`. Expired charges are dropped if they would deny it."""
    bucket, now = charge.bucket, transaction.now
    total = _load_total(transaction, bucket)
    # An amount beyond the limit is denied whatever the total, and may be too large to add.
    if charge.amount > limit or EXACT.add(total, charge.amount) <= limit:
        return total
    expired_total = _sum_amounts(transaction.fetch_all(_EXPIRED_AMOUNTS, bucket=bucket, now=now))
    if not expired_total:
        return total
    transaction.execute(_ARCHIVE_EXPIRED, source=bucket, archive=_get_archive(bucket), now=now)
    return _add_to_total(transaction, bucket, expired_total.copy_negate())


def sum_current_charges(transaction: Transaction, bucket: str) -> Decimal:
    """The amount within the window of `bucket` now. Unlike `load_usage`, it writes nothing."""
    return _sum_amounts(transaction.fetch_all(_CURRENT_AMOUNTS, bucket=bucket, now=transaction.now))


def find_first_expiry(transaction: Transaction, bucket: str) -> float | None:
    """When the oldest charge in `bucket` expires, or None if it is empty."""
    expires: float | None = transaction.fetch_all(_FIRST_EXPIRY, bucket=bucket)[0][0]
    return expires


def add_charges(transaction: Transaction, new_charges: list[Charge], owner: str) -> None:
    """Count `new_charges` for the call or message `owner`."""
    for charge in new_charges:
        if charge.amount:
            bucket, expires, amount = charge.bucket, charge.expires, str(charge.amount)
            transaction.execute(_ADD, bucket=bucket, expires=expires, owner=owner, amount=amount)
            _add_to_total(transaction, bucket, charge.amount)


def refund_charges(transaction: Transaction, old_charges: list[Charge], owner: str) -> None:
    """Remove those of the `old_charges` of `owner` that are still stored."""
    for charge in old_charges:
        if transaction.execute(_REMOVE, bucket=charge.bucket, expires=charge.expires, owner=owner):
            _add_to_total(transaction, charge.bucket, charge.amount.copy_negate())
        else:
            archive = _get_archive(charge.bucket)
            transaction.execute(_REMOVE, bucket=archive, expires=charge.expires, owner=owner)


def reschedule_charges(
    transaction: Transaction, old_charges: list[Charge], owner: str, start: float
) -> list[Charge]:
    """Count the `old_charges` of `owner` from the time `start`, and return the new ones."""
    refund_charges(transaction, old_charges, owner)
    new_charges = [replace(charge, expires=start + charge.window) for charge in old_charges]
    add_charges(transaction, new_charges, owner)
    return new_charges


def load_charges(
    transaction: Transaction, bucket: str, window: float, since: float
) -> dict[str, Charge]:
    """The charges made to `bucket` after `since`, archived or not, by owner."""
    archive, after = _get_archive(bucket), since + window
    rows = transaction.fetch_all(_CHARGES_AFTER, bucket=bucket, archive=archive, after=after)
    return {owner: Charge(bucket, Decimal(amount), end, window) for owner, end, amount in rows}


def load_limit_set(transaction: Transaction, key: str) -> LimitSet:
    """The set stored under `key`, or an empty one. It is a row of `counters`, as JSON."""
    row = transaction.fetch_one(_TOTAL, bucket=key)
    return _decode_limit_set(row[0]) if row else LimitSet([], 0)


def save_limit_set(transaction: Transaction, key: str, keys: list[LimitKey]) -> None:
    """Store the limits `keys` under `key`, with the current time."""
    document = msgspec.json.encode(LimitSet(keys, transaction.now)).decode()
    transaction.execute(_SAVE_TOTAL, bucket=key, total=document)


def invalidate_cap_groups(
    transaction: Transaction, action: str, actor_id: str, sent_at: float
) -> None:
    """Have the cap buckets of `action` filled again, if its caps were edited after `sent_at`."""
    for group_actor_id in (None, actor_id):
        key = BucketGroup("cap", action, group_actor_id, []).get_state_key(transaction)
        if load_limit_set(transaction, key).saved_at >= sent_at:
            save_limit_set(transaction, key, [])


def load_daily_cost(transaction: Transaction, timestamp: float) -> Decimal:
    """What models cost on the day of `timestamp`, in UTC."""
    return _load_total(transaction, _get_cost_bucket(timestamp))


def add_cost(transaction: Transaction, cost: Decimal) -> Decimal:
    """Add `cost` to what models cost today, and return the new total."""
    return _add_to_total(transaction, _get_cost_bucket(transaction.now), cost)


def _load_total(transaction: Transaction, bucket: str) -> Decimal:
    row = transaction.fetch_one(_TOTAL, bucket=bucket)
    return Decimal(row[0] if row else 0)


def _add_to_total(transaction: Transaction, bucket: str, amount: Decimal) -> Decimal:
    total = EXACT.add(_load_total(transaction, bucket), amount)
    transaction.execute(_SAVE_TOTAL, bucket=bucket, total=str(total))
    return total


def _sum_amounts(rows: list[Row]) -> Decimal:
    return reduce(EXACT.add, (Decimal(amount) for (amount,) in rows), Decimal(0))


def _get_cost_bucket(timestamp: float) -> str:
    return f"cost {to_datetime(timestamp).date()}"


def _get_archive(bucket: str) -> str:
    return f"{bucket} lapsed"

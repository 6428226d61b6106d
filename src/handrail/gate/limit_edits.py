"""Keeping a limit's count when a policy edit changes its window or its `sum`.

Each `sum` and window has its own bucket. After an edit, a group's first call copies into each
bucket the charges that only other buckets hold, previous ones included.
"""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from handrail.gate.decision import evaluate_cap
from handrail.gate.transitions import update_call
from handrail.ledger.db.database import Transaction, to_datetime
from handrail.ledger.stores import calls, usage
from handrail.ledger.stores.usage import BucketGroup, Charge, LimitKey
from handrail.policy.actions import Cap
from handrail.policy.errors import EvaluationError

# A bucket's digest hides its window. These windows are tried even if no `LimitSet` lists them.
_COMMON_WINDOWS = (60.0, 3600.0, 86_400.0, 604_800.0)


def copy_missing_charges(transaction: Transaction, group: BucketGroup, caps: list[Cap]) -> None:
    """Fill the buckets of `group`, evaluating its `caps`, and mark it as synchronized."""
    for owner, charge in _find_missing_charges(transaction, group, caps):
        usage.add_charges(transaction, [charge], owner)
        record = calls.find_call(transaction, owner)
        # Settling the call must refund or reschedule the copy too.
        if record and record.status in calls.OPEN and (group.kind == "cap" or not group.actor_id):
            field = "cap_charges" if group.kind == "cap" else "shared_charges"
            charges = [*getattr(record.execution, field), charge]
            update_call(transaction, record.with_execution(**{field: charges}))
    all_keys = _load_all_keys(transaction, group)
    usage.save_limit_set(transaction, _get_history_key(transaction, group), all_keys)
    usage.save_limit_set(transaction, group.get_state_key(transaction), group.keys)


def sum_charges(
    transaction: Transaction, group: BucketGroup, key: LimitKey, caps: list[Cap]
) -> Decimal:
    """The use of the limit `key` of `group`, with the copies for its `caps`. It writes nothing."""
    bucket = group.get_bucket(transaction, key)
    missing = _find_missing_charges(transaction, group, caps)
    amounts = (charge.amount for _, charge in missing if charge.bucket == bucket)
    return sum(amounts, usage.sum_current_charges(transaction, bucket))


def _find_missing_charges(
    transaction: Transaction, group: BucketGroup, caps: list[Cap]
) -> Iterator[tuple[str, Charge]]:
    """The owner and the charge of each copy that a bucket of `group` lacks."""
    if group.is_synchronized(transaction):
        return
    since = transaction.now - max(window for _, window in group.keys)
    by_owner: dict[str, dict[LimitKey, Charge]] = {}
    for key in _load_all_keys(transaction, group):
        stored = usage.load_charges(transaction, group.get_bucket(transaction, key), key[1], since)
        for owner, charge in stored.items():
            by_owner.setdefault(owner, {})[key] = charge
    for owner, existing in by_owner.items():
        start = max(charge.expires - charge.window for charge in existing.values())
        amounts = {sum_text: charge.amount for (sum_text, _), charge in existing.items()}
        for key in group.keys:
            sum_text, window = key
            if key in existing or start + window <= transaction.now:
                continue
            if amount := _compute_amount(transaction, owner, sum_text, caps, amounts):
                bucket = group.get_bucket(transaction, key)
                yield owner, Charge(bucket, amount, start + window, window)


def _compute_amount(
    transaction: Transaction,
    owner: str,
    sum_text: str,
    caps: list[Cap],
    amounts: dict[str, Decimal],
) -> Decimal:
    """What the call `owner` counts under `sum_text`. `amounts` has its charges, by `sum`."""
    if sum_text in amounts:
        return amounts[sum_text]
    by_sum = {cap.sum.normal_form: cap for cap in caps}
    if record := calls.find_call(transaction, owner):
        sent_at = to_datetime(record.execution.sent_at)
        names = {"args": record.args, "actor": record.actor, "now": sent_at}
        with suppress(EvaluationError):
            return evaluate_cap(by_sum[sum_text], {**names, **record.evaluation.facts})
    # The call was erased, or lacks a field. It keeps its amount under a replaced `sum`.
    return max((amounts[text] for text in amounts.keys() - by_sum.keys()), default=Decimal(0))


def _load_all_keys(transaction: Transaction, group: BucketGroup) -> list[LimitKey]:
    """The current limits, and every previous one."""
    previous_keys = usage.load_limit_set(transaction, _get_history_key(transaction, group)).keys
    common = ((sum_text, window) for sum_text, _ in group.keys for window in _COMMON_WINDOWS)
    return sorted({*previous_keys, *group.keys, *common})


def _get_history_key(transaction: Transaction, group: BucketGroup) -> str:
    return transaction.digest("limit history", (group.kind, group.action), group.actor_id is None)

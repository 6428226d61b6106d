"""Whether an approver's edit enlarges a call. If it does, the call is the editor's own request."""

import re
from collections import Counter
from typing import Any

from handrail.exact_json import encode_canonical, is_number
from handrail.policy.actions import Action
from handrail.policy.expressions.field_paths import FieldPath
from handrail.policy.identity import Role, Scalar, has_quantity
from handrail.policy.parameters import Arguments

# A number in a spelling that only the service reads, such as "$5,000", "5e3" or "60 EUR".
_FORMATTED_NUMBER = re.compile(r"\W{0,3}\d[\d.,e ]*[a-z]{0,3}")


def describe_enlargement(
    action: Action,
    old_args: Arguments,
    new_args: Arguments,
    old_fact_ids: dict[str, str | None],
    new_fact_ids: dict[str, str | None],
) -> str | None:
    """How a call with `new_args` goes beyond the one with `old_args`. None if it doesn't.

    `old_fact_ids` and `new_fact_ids` have the `id` field of each fact of `action`, by name.
    """
    old = action.classifier.classify_arguments(_drop_removed_items(old_args, new_args))
    new = action.classifier.classify_arguments(new_args)
    is_payment = has_quantity(old) or has_quantity(new)
    old_groups, new_groups = _group_by_path(old), _group_by_path(new)
    for path in {**old_groups, **new_groups}:
        before, after = old_groups.get(path, []), new_groups.get(path, [])
        scalars = [*before, *after]
        if [scalar.value for scalar in before] == [scalar.value for scalar in after]:
            continue
        if any(map(_is_magnitude, scalars)):
            if len(before) != len(after) or not all(map(_is_no_larger, before, after)):
                return f"raised `{'.'.join(path)}`"
        elif not scalars[0].field.selects_fact and any(
            _is_target_or_amount(scalar, is_payment) for scalar in scalars
        ):
            return f"changed `{'.'.join(path)}`"
    for name, fact in action.facts.items():
        if any(old_args.get(key) != new_args.get(key) for key in fact.find_inputs(new_args)):
            # Another spelling of the same record is recognised only by its `id`.
            old_id = old_fact_ids.get(name)
            if old_id is None or old_id != new_fact_ids.get(name):
                return f"changed which `{name}` it acts on"
    return None


def _drop_removed_items(old: Any, new: Any) -> Any:
    """`old`, with each list replaced by its counterpart in `new` if that only lost whole items.

    Removing all of them doesn't count: to a service, no amount may mean the whole amount.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _drop_removed_items(item, new.get(key)) for key, item in old.items()}
    is_subset = (
        isinstance(old, list)
        and isinstance(new, list)
        and Counter(map(encode_canonical, new)) <= Counter(map(encode_canonical, old))
    )
    return new if is_subset and new else old


def _is_magnitude(scalar: Scalar) -> bool:
    return is_number(scalar.value) and scalar.role in (Role.QUANTITY, Role.AMBIGUOUS)


def _is_no_larger(old: Scalar, new: Scalar) -> bool:
    are_numbers = is_number(old.value) and is_number(new.value)
    return bool(old.value == new.value or (are_numbers and 0 <= new.value <= old.value))


def _is_target_or_amount(scalar: Scalar, is_payment: bool) -> bool:
    """Whether the value says what is acted on or how much, or, in a payment, anything but why."""
    field, value, role = scalar
    if field.is_in_url or field.is_named_as_id or is_number(value):
        return True
    if role is Role.CODE and _FORMATTED_NUMBER.fullmatch(value):
        return True
    if role is Role.AMBIGUOUS:
        return is_payment and field.is_checked
    return is_payment and role not in (Role.TEXT, Role.REASON)


def _group_by_path(scalars: list[Scalar]) -> dict[FieldPath, list[Scalar]]:
    groups: dict[FieldPath, list[Scalar]] = {}
    for scalar in scalars:
        groups.setdefault(scalar.field.path, []).append(scalar)
    return groups

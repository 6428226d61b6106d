"""Warnings about policies that are valid but probably wrong."""

from collections.abc import Mapping

from handrail.policy.actions import Action
from handrail.policy.errors import suggest_name
from handrail.policy.names import ESCALATE


def list_warnings(actions: Mapping[str, Action]) -> list[str]:
    """Return a message for each likely error in `actions`."""
    warnings = []
    for name, action in actions.items():
        spec = action.spec
        if action.is_write and spec.effect is None and spec.requires_approval is False:
            kind = "a repeatable write" if spec.repeatable else "a write"
            warnings.append(
                f"{name} has no `effect`, so it counts as {kind}. "
                "Add `effect: read` or `effect: write`."
            )
        if _is_unrestricted(action):
            warnings.append(
                f"{name} is an unrestricted write: anyone may call it with any arguments. "
                "Add `requires_approval`, `roles`, a rule, or an `origin` on a parameter."
            )
        called_names = {other for item in action.conditions for other in item.called_actions}
        warnings += [
            f"{name} references `{other}`, and there is no such action. "
            f"{suggest_name(other, actions)}"
            for other in sorted(called_names - actions.keys())
        ]
        if not spec.description:
            warnings.append(f"{name} has no `description`, so a model must guess what it does.")
    return warnings


def _is_unrestricted(action: Action) -> bool:
    may_be_held = action.requires_approval or action.confirm or action.parameters.has_origin
    may_be_denied = action.spec.roles or action.rules
    return action.is_write and action.name != ESCALATE and not (may_be_held or may_be_denied)

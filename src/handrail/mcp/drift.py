"""Compares the current tools of a policy's MCP servers with their pins."""

import difflib
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from handrail.actor import Actor
from handrail.errors import HandrailError
from handrail.exact_json import dumps
from handrail.executors.mcp import client
from handrail.executors.mcp.client import Tools, compute_pin
from handrail.gate import build_pin, create_mcp_service, get_used_tools, load_pins
from handrail.ledger.db.database import Ledger
from handrail.ledger.stores.tool_pins import ToolPin, save_pin
from handrail.mcp.schemas import convert_input_schema
from handrail.policy.actions import Action
from handrail.policy.errors import PolicyValidationError, suggest_name
from handrail.policy.policy import Policy
from handrail.policy.schemas import build_object_schema

_MAX_SCHEMA_CHANGES = 20
_ABSENT = object()


def find_drift(policy: Policy, ledger: Ledger | None = None) -> list[str]:
    """Return a warning for each difference between `policy` and the tools that its servers list.

    This connects to each server, and calls no tool. A service with no `pins` in `policy` is
    compared with its pins in `ledger`, if given.
    """
    warnings = []
    for name in policy.mcp_services:
        try:
            stored_pins = load_pins(policy, ledger, name) if ledger else {}
            lines = _compare_service(policy, name, fetch_tools(policy, name), stored_pins)
            warnings += [f"{name}: {line}" for line in lines]
        except HandrailError as error:
            warnings.append(f"{name}: its tools could not be compared. {error}")
    return list(policy.mask(warnings))


def accept_tool(
    policy: Policy, ledger: Ledger, service: str, tool: str, digest: str, by: Actor
) -> None:
    """Pin the definition of `tool` that `service` offers now, in `ledger`.

    `digest` identifies the definition that `by` reviewed. Raises HandrailError if `policy` does not
    use the tool or has its own `pins`, or if the server is unavailable or offers another digest.
    """
    if service not in policy.mcp_services:
        hint = suggest_name(service, policy.mcp_services)
        raise HandrailError(f"There is no MCP service `{service}`. {hint}")
    if policy.mcp_services[service].pins is not None:
        raise HandrailError(
            f"`{service}` has `pins` in the policy, which take precedence. Update the pin there."
        )
    if tool not in (used_tools := get_used_tools(policy, service)):
        hint = suggest_name(tool, used_tools)
        raise HandrailError(f"No action uses `{tool}` of `{service}`. {hint}")
    definition = fetch_tools(policy, service).get(tool)
    if definition is None or compute_pin(definition) != digest:
        raise HandrailError(
            f"`{service}` does not offer `{tool}` with the pin {digest}. "
            "Run `handrail check` to review what it offers now."
        )
    with ledger.write() as transaction:
        save_pin(transaction, service, tool, build_pin(policy, definition), by)


def fetch_tools(policy: Policy, name: str) -> Tools:
    """Return the tools of the service `name` in `policy`. Raises HandrailError if it is down."""
    service = create_mcp_service(policy, name)
    try:
        return service.list_tools()
    except client.ServerUnavailableError as error:
        message = f"{error}." + (f" Server log: {error.server_log}" if error.server_log else "")
        env = policy.mcp_services[name].env
        if env is not None and "PATH" not in env:
            message += " It receives only the variables in `env`, and may need `PATH: ${PATH}`."
        raise HandrailError(message) from None
    finally:
        service.close()


def _compare_service(
    policy: Policy, service: str, tools: Tools, stored_pins: Mapping[str, ToolPin]
) -> Iterator[str]:
    pins = policy.mcp_services[service].pins
    actions_by_tool = {
        action.spec.mcp.tool: action
        for action in policy.actions.values()
        if action.spec.mcp and action.spec.mcp.service == service
    }
    for name, action in actions_by_tool.items():
        effect = f"so `{action.name}` fails"
        if name not in tools:
            is_conflict = name in tools.conflicts
            cause = "has conflicting definitions" if is_conflict else "is no longer offered"
            yield f"`{name}` {cause}, {effect}."
            continue
        tool, digest = tools[name], compute_pin(tools[name])
        if client.requires_tasks(tool):
            yield f"`{name}` requires MCP tasks, which are not supported, {effect}."
        if pins is not None and pins[name] != digest:
            changes = _describe_changes(action, None, tool)
            fix = f"update the action, and {_format_pin_instruction(name, tool)}"
        elif pins is None and name in stored_pins and stored_pins[name].digest != digest:
            changes = _describe_changes(action, stored_pins[name].definition, policy.mask(tool))
            fix = f"run `{shlex.join(['handrail', 'pin', service, name, digest])}`"
        else:
            continue
        yield f"`{name}` has changed, {effect}: {changes}. To accept that, {fix}."
    for name, tool in tools.items():
        if name not in (actions_by_tool if pins is None else pins):
            fix = "add an action for it" if pins is None else _format_pin_instruction(name, tool)
            yield (
                f"`{name}` is new, and is not exposed. Its description is "
                f"{dumps(tool.get('description'))}, and its parameters are "
                f"{dumps(convert_input_schema(tool))}. Once you have reviewed it, {fix}."
            )


def _format_pin_instruction(name: str, tool: dict[str, Any]) -> str:
    return f"put `{name}: {compute_pin(tool)}` under `pins`"


def _describe_changes(action: Action, pinned: dict[str, Any] | None, tool: dict[str, Any]) -> str:
    """Compare `tool` with the `pinned` definition, or with `action` if that is not stored.

    The differences from `action` include a reviewer's own edits.
    """
    description = action.spec.description if pinned is None else pinned["description"]
    edits = _diff_words(str(description or "").split(), str(tool.get("description") or "").split())
    changes = [f"in its description, {edits}"] if edits else []
    if pinned is None:
        old_schema, new_schema = action.parameters.schema, convert_input_schema(tool)
        try:
            # Normalize it as the policy loader does, so that added defaults are not reported.
            new_schema = build_object_schema(new_schema)
        except PolicyValidationError as error:
            changes.append(f"its schema can't be loaded ({error})")
        schema_changes = list(_diff_values(old_schema, new_schema))
    else:
        schema_changes = list(_diff_values(pinned["inputSchema"], tool.get("inputSchema")))
    changes += schema_changes[:_MAX_SCHEMA_CHANGES]
    if len(schema_changes) > _MAX_SCHEMA_CHANGES:
        changes.append(f"and {len(schema_changes) - _MAX_SCHEMA_CHANGES} more")
    return "; ".join([*changes, f"its read-only hint is {dumps(client.is_read_only(tool))}"])


def _diff_words(before: list[str], after: list[str]) -> str:
    edits = []
    matcher = difflib.SequenceMatcher(None, before, after)
    for opcode, start, end, new_start, new_end in matcher.get_opcodes():
        old, new = dumps(" ".join(before[start:end])), dumps(" ".join(after[new_start:new_end]))
        templates = {"insert": f"{new} is added", "delete": f"{old} is removed"}
        edits += [] if opcode == "equal" else [templates.get(opcode, f"{old} is now {new}")]
    return ", ".join(edits)


def _diff_values(before: Any, after: Any, path: str = "parameters") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            old, new = before.get(key, _ABSENT), after.get(key, _ABSENT)
            yield from _diff_values(old, new, f"{path}.{key}")
    elif before is _ABSENT:
        yield f"{path} is added, as {dumps(after)}"
    elif after is _ABSENT:
        yield f"{path} is removed"
    elif before != after:
        yield f"{path} was {dumps(before)}, and is {dumps(after)}"

"""Generates a draft policy from the tools that an MCP server lists."""

import io
import re
import textwrap
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from handrail.errors import HandrailError, PolicyError
from handrail.escaping import escape_line
from handrail.exact_json import format_value, map_scalars
from handrail.executors.mcp.client import compute_pin, is_read_only, requires_tasks
from handrail.mcp.drift import fetch_tools
from handrail.mcp.schemas import convert_input_schema
from handrail.policy.names import ESCALATE, RUN_PYTHON, STATUS_TOOL
from handrail.policy.policy import Policy

_MAX_FLOW_STYLE_LENGTH = 60
_HEADER_COMMENT = """\
# Every tool starts as a write that needs approval. Read each one, and then:
#   - for a tool that only reads, set `effect: read` and remove `requires_approval`;
#   - delete the actions that no model needs, and add `roles` and `rules` to the others.
# The descriptions, the schemas and the hints are the server's claims. Models see the text in this
# file. If the server changes a tool, its pin no longer matches: see `handrail check`.
"""


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_sequence(self, tag: Any, sequence: Any, flow_style: Any = None) -> Any:
        is_short = len(str(sequence)) <= _MAX_FLOW_STYLE_LENGTH
        return super().represent_sequence(tag, sequence, is_short)

    def represent_mapping(self, tag: Any, mapping: Any, flow_style: Any = None) -> Any:
        is_leaf = not any(isinstance(value, dict) for value in mapping.values())
        is_short = len(str(mapping)) <= _MAX_FLOW_STYLE_LENGTH
        return super().represent_mapping(tag, mapping, is_leaf and is_short)

    def represent_decimal(self, number: Decimal) -> Any:
        text = format_value(number)
        return self.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)

    def represent_text(self, text: str) -> Any:
        # Double quotes escape unprintable characters, so a reviewer sees all that a model does.
        is_printable = text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_printable else '"')


_Representer.add_representer(Decimal, _Representer.represent_decimal)
_Representer.add_representer(str, _Representer.represent_text)


def generate_policy(name: str, settings: dict[str, Any]) -> tuple[str, list[str], list[str]]:
    """Draft a policy for the service `name` with `settings`.

    Returns its text, its action names and a warning for each skipped tool. Raises HandrailError if
    the server is unavailable or has no usable tools.
    """
    service_policy = Policy({"services": {name: {"mcp": settings}}})
    tools = fetch_tools(service_policy, name)
    if not tools:
        raise HandrailError("The MCP server offers no usable tools, so nothing was written.")
    actions: dict[str, str] = {}
    skipped = [f"`{tool}` is skipped. It has conflicting definitions." for tool in tools.conflicts]
    for tool_name, tool in tools.items():
        if requires_tasks(tool):
            skipped.append(f"`{tool_name}` is skipped. It requires MCP tasks.")
            continue
        action_name = _generate_action_name(tool_name, {*actions, *(tools.keys() - {tool_name})})
        description = service_policy.mask(str(tool.get("description") or ""))
        parameters = service_policy.mask(convert_input_schema(tool))
        definition = _escape_variables({"description": description, "parameters": parameters})
        try:
            Policy({"actions": {action_name: definition}})
        except PolicyError as error:
            skipped.append(f"`{tool_name}` is skipped. {error}")
            continue
        route = {"mcp": {"service": name, "tool": _escape_variables(tool_name)}}
        hint = f"the server's readOnlyHint: {str(is_read_only(tool)).lower()}"
        keys = f"effect: write  # {hint}\nrequires_approval: true\n{_dump_yaml(route | definition)}"
        heading = _dump_yaml({action_name: {}}).removesuffix(" {}\n")
        actions[action_name] = f"{heading}\n{textwrap.indent(keys, '  ')}"
    pins = {tool_name: compute_pin(tool) for tool_name, tool in tools.items()}
    services = _dump_yaml({"services": {name: {"mcp": {**settings, "pins": pins}}}})
    notes = "".join(f"# {escape_line(line)}\n" for line in skipped)
    actions_text = textwrap.indent("\n".join(actions.values()), "  ")
    return f"{_HEADER_COMMENT}{notes}\n{services}\nactions:\n{actions_text}", list(actions), skipped


def _generate_action_name(tool: str, used_names: set[str]) -> str:
    stem = name = re.sub(r"[^a-zA-Z0-9_-]", "_", tool)[:64] or "tool"
    suffix = 1
    while name in used_names or name in (ESCALATE, RUN_PYTHON, STATUS_TOOL):
        suffix += 1
        name = f"{stem[:58]}_{suffix}"
    return name


def _escape_variables(value: Any) -> Any:
    """Escape `${` in `value`, so that a server's text can't reference environment variables."""
    return map_scalars(value, lambda v: v.replace("${", "$${") if isinstance(v, str) else v)


def _dump_yaml(content: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.width = 90
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.allow_unicode = not _has_unprintable_text(content)
    yaml.dump(content, text)
    return re.sub(r"(?m) $", "", text.getvalue())


def _has_unprintable_text(value: Any) -> bool:
    if isinstance(value, dict):
        return _has_unprintable_text([*value, *value.values()])
    if isinstance(value, list):
        return any(map(_has_unprintable_text, value))
    return isinstance(value, str) and not value.replace("\n", "").isprintable()

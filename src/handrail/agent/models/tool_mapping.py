"""The tools as a provider receives them, and the translation of calls in both directions."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from handrail.agent.models import raw_json
from handrail.agent.models.portable_schema import build_portable_schema
from handrail.agent.models.property_aliases import PropertyAliases
from handrail.agent.models.protocol import Tool
from handrail.errors import HandrailError
from handrail.policy.names import ACTION_NAME
from handrail.policy.schemas import Schema, walk_subschemas

OPENAI_MAX_TOOLS = 128
_GROUP_TOOL_NAME = "more_tools"
_GROUP_DESCRIPTION = (
    "Call one of the further tools that are listed as this tool's parameters. "
    "Set exactly one parameter: its name is the tool, and its value is the tool's arguments."
)
# Azure OpenAI rejects a longer description of a tool.
_MAX_DESCRIPTION_LENGTH = 1024


class ToolMapping:
    """Adapts `tools` to the providers' restrictions. The result is in the attribute `tools`.

    If there are more than `max_tools`, the excess ones become the parameters of one last tool.
    Raises `HandrailError` for a tool that can't be adapted.
    """

    def __init__(self, tools: Sequence[Tool], max_tools: int | None = None) -> None:
        if max_tools is not None and max_tools < 1:
            raise HandrailError(f"max_tools is {max_tools}. Give 1 or more, or None.")
        self._aliases: dict[str, PropertyAliases] = {}
        self._grouped_names: set[str] = set()
        self._group_name: str | None = None
        self.tools = [self._adapt_tool(tool) for tool in tools]
        if max_tools is not None and len(tools) > max_tools:
            self.tools[max_tools - 1 :] = [self._build_group(self.tools[max_tools - 1 :])]

    def restore_call(self, name: str, arguments: Any) -> tuple[str, Any]:
        """Translate a model's call to the declared tool name and property names.

        `arguments` is JSON text or a parsed value, and is returned in the same form. Whatever
        can't be translated is returned unchanged, for the gate to deny.
        """
        return _translate_call(self._restore_parsed_call, name, arguments)

    def adapt_call(self, name: str, arguments: Any) -> tuple[str, Any]:
        """Translate a stored call's `name` and `arguments`. The inverse of `restore_call`."""
        return _translate_call(self._adapt_parsed_call, name, arguments)

    def _restore_parsed_call(self, name: str, arguments: Any) -> tuple[str, Any]:
        if name == self._group_name and isinstance(arguments, dict):
            # Models often send null for each optional parameter that they don't use.
            members = [member for member in arguments.items() if member[1] is not None]
            # A string would reach the gate as JSON text, and be parsed a second time.
            if len(members) == 1 and isinstance(members[0][1], dict):
                name, arguments = members[0]
        aliases = self._aliases.get(name)
        return name, aliases.restore_names(arguments) if aliases else arguments

    def _adapt_parsed_call(self, name: str, arguments: Any) -> tuple[str, Any]:
        if aliases := self._aliases.get(name):
            arguments = aliases.apply_aliases(arguments)
        if self._group_name and name in self._grouped_names:
            return self._group_name, {name: arguments}
        return name, arguments

    def _adapt_tool(self, tool: Tool) -> Tool:
        try:
            if not ACTION_NAME.fullmatch(tool.name):
                raise ValueError(f"its name must match {ACTION_NAME.pattern}")
            if tool.name in self._aliases:
                raise ValueError("another tool has the same name")
            if tool.parameters.get("type", "object") != "object":
                raise ValueError("the type of its parameters must be `object`")
            aliases = self._aliases[tool.name] = PropertyAliases(tool.parameters)
            schema, constraints = build_portable_schema(tool.parameters, aliases)
        except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
            raise HandrailError(
                f"The tool {tool.name!r} can't be offered to a model: {error}. "
                "Correct the action's name or `parameters`."
            ) from None
        description = _join_paragraphs(tool.description, constraints)
        if constraints and len(description) > _MAX_DESCRIPTION_LENGTH:
            description = tool.description
            schema["description"] = _join_paragraphs(schema.get("description", ""), constraints)
        # Thinking signatures are bound to the request's bytes, so an equal schema keeps its order.
        is_unchanged = schema == tool.parameters
        return Tool(tool.name, description, tool.parameters if is_unchanged else schema)

    def _build_group(self, tools: list[Tool]) -> Tool:
        self._group_name = _GROUP_TOOL_NAME
        while self._group_name in self._aliases:
            self._group_name += "_"
        self._grouped_names = {tool.name for tool in tools}
        definitions: dict[str, Schema] = {}
        properties = {tool.name: _embed_schema(tool, definitions) for tool in tools}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        schema |= {"$defs": definitions} if definitions else {}
        return Tool(self._group_name, _GROUP_DESCRIPTION, schema)


def _embed_schema(tool: Tool, definitions: dict[str, Schema]) -> Schema:
    """Return `tool`'s schema for use as a property, and move its `$defs` to `definitions`."""
    # Parsing makes a copy in which no subschema is shared, so each `$ref` is rewritten once.
    schema: Schema = json.loads(raw_json.encode_value(tool.parameters))
    is_recursive = False
    for child in walk_subschemas(schema):
        if "$ref" in child:
            is_recursive |= child["$ref"] == "#"
            child["$ref"] = f"#/$defs/{tool.name}.{child['$ref'].rpartition('/')[2].strip('#')}"
    definitions |= {f"{tool.name}.{name}": child for name, child in schema.pop("$defs", {}).items()}
    if is_recursive:
        definitions[f"{tool.name}."] = schema
    description = _join_paragraphs(tool.description, schema.get("description", ""))
    return {**schema, "description": description}


def _translate_call(
    translate: Callable[[str, Any], tuple[str, Any]], name: str, arguments: Any
) -> tuple[str, Any]:
    is_text = isinstance(arguments, str)
    try:
        value = raw_json.decode_value(arguments) if is_text else arguments
        new_name, new_value = translate(name, value)
        if new_name == name and new_value == value:
            return name, arguments
        return new_name, raw_json.encode_value(new_value).decode() if is_text else new_value
    except raw_json.DECODE_ERRORS:
        return name, arguments


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))

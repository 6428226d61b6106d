"""Tools for the OpenAI Agents SDK."""

from typing import Any

from agents import FunctionTool, Tool
from agents.tool_context import ToolContext

from handrail.actor import Actor
from handrail.agent.models.tool_mapping import OPENAI_MAX_TOOLS
from handrail.frameworks.adapter import History, ToolAdapter
from handrail.gate import Gate


def openai_agents_tools(
    gate: Gate, actor: Actor, conversation: str, *, max_tools: int | None = OPENAI_MAX_TOOLS
) -> list[Tool]:
    """Return the actions of `gate` for `actor` in `conversation` as tools for `Agent(tools=...)`.

    Returns at most `max_tools` tools: excess actions are called through the last one. Raises
    `HandrailError` for an invalid `actor`, `conversation` or `max_tools`.
    """
    adapter = ToolAdapter(gate, actor, conversation, max_tools)
    return [_build_tool(adapter, *tool) for tool in adapter.list_tools()]


def _build_tool(adapter: ToolAdapter, name: str, description: str, schema: dict[str, Any]) -> Tool:
    async def invoke_tool(context: ToolContext[Any], arguments: str) -> str:
        call_id = context.tool_call_id
        # The input ends where this run began. Within a run, the SDK lets no id be used twice.
        history = [*_iter_history(context.turn_input), {call_id}]
        return (await adapter.asubmit_call(name, arguments or "{}", call_id, history)).text

    # Strict mode would rewrite the schema, and make every optional parameter required.
    return FunctionTool(name, description, schema, invoke_tool, strict_json_schema=False)


def _iter_history(items: list[Any]) -> History:
    for item in items:
        if item.get("role") == "user":
            content = item["content"]
            parts = [{"text": content}] if isinstance(content, str) else content
            yield "".join(part.get("text", "") for part in parts)
        elif item.get("type") == "function_call":
            yield {item["call_id"]}

"""Tools for the Anthropic SDK's tool runner."""

import inspect
import traceback
from typing import Any

from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, BetaBuiltinFunctionTool, ToolError
from anthropic.types import ToolUseBlock
from anthropic.types.beta import BetaToolParam, BetaToolUseBlock

from handrail.actor import Actor
from handrail.errors import HandrailError
from handrail.frameworks.adapter import History, ToolAdapter
from handrail.gate import Gate


def anthropic_tools(gate: Gate, actor: Actor, conversation: str) -> list[BetaBuiltinFunctionTool]:
    """Return `actor`'s actions in `conversation` as tools for `Anthropic`'s `tool_runner`.

    Calls go to `gate`. Raises `HandrailError` for an invalid `actor` or `conversation`.
    """
    adapter = ToolAdapter(gate, actor, conversation)
    return [_Tool(adapter, *tool) for tool in adapter.list_tools()]


def anthropic_async_tools(
    gate: Gate, actor: Actor, conversation: str
) -> list[BetaAsyncBuiltinFunctionTool]:
    """Like `anthropic_tools(gate, actor, conversation)`, for an `AsyncAnthropic` client."""
    adapter = ToolAdapter(gate, actor, conversation)
    return [_AsyncTool(adapter, *tool) for tool in adapter.list_tools()]


class _ToolDefinition:
    def __init__(self, adapter: ToolAdapter, name: str, description: str, schema: Any) -> None:
        self._adapter = adapter
        self._name = name
        self._definition = BetaToolParam(name=name, description=description, input_schema=schema)

    def to_dict(self) -> BetaToolParam:
        return self._definition

    def _find_call_context(self, input: object) -> tuple[str | None, History]:
        """Return the id and history of the `tool_use` block on the call stack that owns `input`.

        The SDK has no public way for a tool to get either, so pyproject.toml bounds its version.
        """
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            variables = frame.f_locals
            for block in list(variables.values()):
                is_tool_use = issubclass(type(block), BetaToolUseBlock | ToolUseBlock)
                if is_tool_use and block.input is input:
                    messages = getattr(variables.get("self"), "_sent_messages", ())
                    return block.id, [*map(_get_tool_use_ids, messages), {block.id}]
        if self._adapter.is_read(self._name):
            return None, ()
        raise HandrailError(
            f"`{self._name}` was not run: with no `tool_use` id, a replay would repeat it. "
            "Use the tool runner, or pass a `tool_use` block's own input: tool.call(block.input)."
        )


class _Tool(_ToolDefinition, BetaBuiltinFunctionTool):
    def call(self, input: object) -> str:
        response = self._adapter.submit_call(self._name, input, *self._find_call_context(input))
        return response.get_text_or_raise(ToolError)


class _AsyncTool(_ToolDefinition, BetaAsyncBuiltinFunctionTool):
    async def call(self, input: object) -> str:
        call_id, history = self._find_call_context(input)
        response = await self._adapter.asubmit_call(self._name, input, call_id, history)
        return response.get_text_or_raise(ToolError)


def _get_tool_use_ids(message: Any) -> set[str | None]:
    # `dict` takes the SDK's objects as well as plain ones.
    content = dict(message).get("content", "")
    blocks = [] if isinstance(content, str) else map(dict, content)
    return {block["id"] for block in blocks if block.get("type") == "tool_use"}

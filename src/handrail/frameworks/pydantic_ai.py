"""A toolset for Pydantic AI."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_ai import AbstractToolset, RunContext, ToolDefinition, ToolFailed, ToolsetTool
from pydantic_ai.messages import ModelMessage, ModelResponse, UserPromptPart

from handrail.actor import Actor
from handrail.agent.models.tool_mapping import OPENAI_MAX_TOOLS
from handrail.exact_json import loads
from handrail.frameworks.adapter import History, ToolAdapter
from handrail.gate import Gate


def pydantic_ai_toolset(
    gate: Gate, actor: Actor, conversation: str, *, max_tools: int | None = OPENAI_MAX_TOOLS
) -> AbstractToolset[Any]:
    """Return the actions of `gate` for `actor` in `conversation` as a toolset for an agent or run.

    Returns at most `max_tools` tools: excess actions are called through the last one. Raises
    `HandrailError` for an invalid `actor`, `conversation` or `max_tools`.
    """
    return _Toolset(ToolAdapter(gate, actor, conversation, max_tools))


class _InvalidJson(str):
    """Arguments that are not a JSON object. They reach the gate wrapped in a dict for hooks."""


class _PassthroughValidator:
    """Pydantic would round fractions, and would reject invalid JSON with no audit entry."""

    def validate_json(self, input: Any, **_: Any) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(args := loads(input), dict):
                return args
        return {"unreadable": _InvalidJson(input)}

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input


class _Toolset(AbstractToolset[Any]):
    def __init__(self, adapter: ToolAdapter) -> None:
        self._adapter = adapter

    @property
    def id(self) -> str:
        return "handrail"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=name,
                    description=description,
                    parameters_json_schema=schema,
                    strict=False,
                    sequential=not self._adapter.is_read(name),
                ),
                max_retries=ctx.max_retries,
                args_validator=_PassthroughValidator(),
            )
            for name, description, schema in self._adapter.list_tools()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str:
        text = tool_args.get("unreadable")
        args = str(text) if isinstance(text, _InvalidJson) else tool_args
        history = _iter_history(ctx.messages)
        response = await self._adapter.asubmit_call(name, args, ctx.tool_call_id, history)
        # `ModelRetry` would urge the model to try again, and end the run if it did.
        return response.get_text_or_raise(ToolFailed)


def _iter_history(messages: Sequence[ModelMessage]) -> History:
    for message in messages:
        if isinstance(message, ModelResponse):
            yield {call.tool_call_id for call in message.tool_calls}
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                content = [part.content] if isinstance(part.content, str) else part.content
                yield "".join(item for item in content if isinstance(item, str))

"""Tools for LangChain and LangGraph."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime

from handrail.actor import Actor
from handrail.agent.models.tool_mapping import OPENAI_MAX_TOOLS
from handrail.frameworks.adapter import History, ToolAdapter
from handrail.gate import Gate

Runtime = ToolRuntime[Any, Any]
_invocation: ContextVar[tuple[Any, str | None, Runtime | None]] = ContextVar("invocation")


def langchain_tools(
    gate: Gate, actor: Actor, conversation: str, *, max_tools: int | None = OPENAI_MAX_TOOLS
) -> list[BaseTool]:
    """Return the actions of `gate` for `actor` in `conversation` as LangChain or LangGraph tools.

    Returns at most `max_tools` tools: excess actions are called through the last one. Raises
    `HandrailError` for an invalid `actor`, `conversation` or `max_tools`.
    """
    adapter = ToolAdapter(gate, actor, conversation, max_tools)
    return [_build_tool(adapter, *tool) for tool in adapter.list_tools()]


class _Tool(StructuredTool):
    """Passes `func` the input, the tool-call id and the runtime, which `_run` is not given."""

    def run(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        with _bind_invocation(tool_input, kwargs.get("tool_call_id")) as dict_input:
            return super().run(dict_input, *args, **kwargs)

    async def arun(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        with _bind_invocation(tool_input, kwargs.get("tool_call_id")) as dict_input:
            return await super().arun(dict_input, *args, **kwargs)

    # With a named parameter such as `config`, LangChain would replace an argument of that name.
    def _run(self, /, *_args: Any, **_kwargs: Any) -> Any:
        assert self.func
        return self.func(*_invocation.get())

    async def _arun(self, /, *_args: Any, **_kwargs: Any) -> Any:
        assert self.coroutine
        return await self.coroutine(*_invocation.get())


@contextmanager
def _bind_invocation(tool_input: Any, tool_call_id: str | None) -> Iterator[dict[str, Any]]:
    dict_input = tool_input if isinstance(tool_input, dict) else {"input": tool_input}
    args, runtime = tool_input, None
    if isinstance(dict_input.get("handrail_runtime"), ToolRuntime):
        args = dict(dict_input)
        runtime = args.pop("handrail_runtime")
    token = _invocation.set((args, tool_call_id, runtime))
    try:
        yield dict_input
    finally:
        _invocation.reset(token)


def _build_tool(
    adapter: ToolAdapter, name: str, description: str, schema: dict[str, Any]
) -> BaseTool:
    # A `ToolNode` sees the annotation, and adds its runtime to the arguments under that name.
    def run_tool(args: Any, call_id: str | None, handrail_runtime: Runtime) -> str:
        response = adapter.submit_call(name, args, call_id, _iter_history(handrail_runtime))
        return response.get_text_or_raise(ToolException)

    async def arun_tool(args: Any, call_id: str | None, handrail_runtime: Runtime) -> str:
        response = await adapter.asubmit_call(name, args, call_id, _iter_history(handrail_runtime))
        return response.get_text_or_raise(ToolException)

    return _Tool(
        name=name,
        description=description,
        args_schema=schema,
        func=run_tool,
        coroutine=arun_tool,
        handle_tool_error=True,
    )


def _iter_history(runtime: Runtime | None) -> History:
    state = runtime.state if runtime else []
    if isinstance(state, Mapping):
        state = state.get("messages", [])
    for message in state if isinstance(state, list) else getattr(state, "messages", []):
        if isinstance(message, HumanMessage):
            yield str(message.text)
        elif isinstance(message, AIMessage):
            yield {call["id"] for call in message.tool_calls}

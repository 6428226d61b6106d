"""Renders both conversations as Markdown. Text from data or models is fenced, so it stays text."""

import re
from collections.abc import Iterator
from typing import Any

from handrail.agent.models.protocol import Message, Results, ToolCall, ToolResult, Turn
from handrail.analysis.result import Analysis
from handrail.escaping import escape_line, escape_prose
from handrail.exact_json import dumps, loads
from handrail.policy.names import ACTION_NAME


def _fence_text(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{escape_prose(text).rstrip()}\n{fence}"


def render_summary(analysis: Analysis) -> str:
    """Return the question and the printed lines of `analysis` as a code block."""
    lines = [f"QUESTION: {escape_line(analysis.question)}", *analysis.lines()]
    return _fence_text("\n".join(lines))


def render_transcript(analysis: Analysis, messages: dict[str, list[Message]]) -> str:
    """Return the transcript of `analysis`, from each role's `messages`."""
    parts = [f"# Transcript: {analysis.status}", render_summary(analysis)]
    parts.append("Nothing below is verified. It lists each model's messages and tool calls.")
    for role, history in messages.items():
        header = f"Model: {analysis.models[role]}\nConversation: {analysis.conversations[role]}"
        parts += [f"## The {role}", _fence_text(header)]
        parts += [part for message in history for part in _render_message(message, role)]
    if analysis.charts:
        parts += ["## Charts", *(f"![{name}](charts/{name})" for name in analysis.charts)]
    return "\n\n".join(parts) + "\n"


def _render_message(message: Message, role: str) -> Iterator[str]:
    if isinstance(message, Turn):
        if message.text.strip():
            yield from (f"**The {role} says**", _fence_text(message.text))
        for call in message.calls:
            name = f"`{call.name}`" if ACTION_NAME.fullmatch(call.name) else "an unknown tool"
            yield from (f"**The {role} calls** {name}", *_render_arguments(call))
    elif isinstance(message, Results):
        for result in message.results:
            yield "**Refused**" if result.is_error else "**Result**"
            yield _fence_text(_render_output(result))
    else:
        yield from ("**Handrail says**", _fence_text(message.text))


def _render_arguments(call: ToolCall) -> list[str]:
    arguments = _parse_object(call.arguments)
    languages = {"code": "python", "sql": "sql"}
    code = {key: arguments.pop(key) for key in languages if isinstance(arguments.get(key), str)}
    if not code:
        return [_fence_text(call.arguments, "json")]
    others = [_fence_text(dumps(arguments), "json")] if arguments else []
    return [*others, *(_fence_text(text, languages[key]) for key, text in code.items())]


def _render_output(result: ToolResult) -> str:
    cell = _parse_object(result.text)
    if "stdout" not in cell:
        return result.text
    parts = (cell["stdout"], cell.get("error"), cell.get("notes"), cell.get("files"))
    return "\n".join(part if isinstance(part, str) else dumps(part) for part in parts if part)


def _parse_object(text: str) -> dict[str, Any]:
    try:
        value = loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}

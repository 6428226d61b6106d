"""Anthropic's Messages API."""

import re
from collections.abc import Iterable
from io import StringIO
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import decode

from handrail.agent.models import raw_json
from handrail.agent.models.endpoint import ANTHROPIC
from handrail.agent.models.errors import build_parse_error
from handrail.agent.models.history import CallCollector, HistoryEntry
from handrail.agent.models.pricing import Usage, get_token_count
from handrail.agent.models.protocol import Results, Stop, ToolCall, Turn, UserText
from handrail.agent.models.providers.base import Api, Json, ParsedStream, Reply, Request, Workaround
from handrail.agent.models.raw_json import NULL

_CACHE_CONTROL = {"type": "ephemeral"}
# From generation 5, Claude thinks by default and can write the text before a call as a thinking
# block, which is empty unless progress updates are requested. Other models are sent no `thinking`:
# it would switch thinking on, and a compatible server's thinking blocks hold private reasoning.
_CLAUDE_GENERATION = re.compile(r"claude-[a-z]+-(\d{1,2})(?!\d)")
_FIRST_GENERATION_WITH_UPDATES = 5
_THINKING_WITH_UPDATES = {"type": "adaptive", "display": "updates"}
_UPDATES_BETA = "thinking-display-updates-2026-08-18"
_STOPS: dict[str | None, Stop] = {
    "end_turn": "done",
    "stop_sequence": "done",
    "tool_use": "done",
    "pause_turn": "paused",
    "refusal": "refused",
    "model_context_window_exceeded": "overflow",
}


def _format_request(request: Request) -> Json:
    tools: list[Json] = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    system = [_format_text(request.instructions)] if request.instructions else []
    generation = _CLAUDE_GENERATION.search(request.model)
    supports_updates = generation and int(generation[1]) >= _FIRST_GENERATION_WITH_UPDATES
    # One cache breakpoint ends the prefix that conversations share. The top-level one follows
    # the last message, without modifying it.
    if shared_prefix := system or tools:
        shared_prefix[-1]["cache_control"] = _CACHE_CONTROL
    return {
        "model": request.model,
        "max_tokens": request.token_limit,
        "system": system,
        "tools": tools,
        "messages": _format_messages(request.history),
        "cache_control": _CACHE_CONTROL,
        "thinking": _THINKING_WITH_UPDATES if supports_updates else None,
        "stream": request.stream,
    }


def _build_headers(request_body: Json) -> dict[str, str]:
    return {"anthropic-beta": _UPDATES_BETA} if "thinking" in request_body else {}


def _format_update(request_body: Json, thinking: str, has_earlier_text: bool) -> str:
    """Return the text that the thinking block directly before a call adds to the turn."""
    if "thinking" not in request_body or not thinking.strip():
        return ""
    return f"\n\n{thinking}" if has_earlier_text else thinking


def _format_messages(history: Iterable[HistoryEntry]) -> list[Json]:
    messages: list[Json] = []
    for entry in history:
        role = "assistant" if isinstance(entry, Turn) else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _format_blocks(entry)
    return messages


def _format_blocks(entry: HistoryEntry) -> Iterable[Json | Raw]:
    if isinstance(entry, UserText):
        return [_format_text(entry.text)]
    if isinstance(entry, Results):
        return [
            {
                "type": "tool_result",
                "tool_use_id": result.id,
                "content": result.text or "(no output)",  # an error may not be empty
                "is_error": result.is_error,
            }
            for result in entry.results
        ]
    if entry.native:
        return raw_json.decode_elements(entry.native.json)
    text = [_format_text(entry.text)] if entry.text.strip() else []
    return text + [_format_call(call) for call in entry.calls]


def _format_text(text: str) -> Json:
    return {"type": "text", "text": text}


def _format_call(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": Raw(call.arguments)}


class _Message(Struct):
    content: list[Raw]
    stop_reason: str | None = None
    usage: Any = None


class _Block(Struct):
    type: str
    text: str | None = None
    thinking: str | None = None
    id: Any = None
    name: str | None = None
    input: Raw = NULL


def _parse_reply(raw_reply: bytes, collector: CallCollector, request_body: Json) -> Reply:
    message = decode(raw_reply, type=_Message)
    texts: list[str] = []
    content: list[Json | Raw] = []
    previous_thinking = ""
    for raw in message.content:
        block = decode(raw, type=_Block)
        if block.type == "tool_use":
            texts.append(_format_update(request_body, previous_thinking, any(texts)))
            call = collector.add_call(block.id, block.name, block.input)
            content.append(raw_json.decode_members(raw) | _format_call(call))
        elif block.type != "text":
            content.append(raw)
        elif block.text:
            texts.append(block.text)
            # The API sends blank text blocks, but rejects them in a request.
            content += [raw] if block.text.strip() else []
        previous_thinking = block.thinking or ""
    stop = _STOPS.get(message.stop_reason, "cut")
    return Reply("".join(texts), stop, content, _parse_usage(message.usage))


def _parse_usage(usage: object) -> Usage:
    cache_read = get_token_count(usage, "cache_read_input_tokens")
    cache_write = get_token_count(usage, "cache_creation_input_tokens")
    input_tokens = get_token_count(usage, "input_tokens") + cache_read + cache_write
    return Usage(input_tokens, get_token_count(usage, "output_tokens"), cache_read, cache_write)


class _Delta(Struct):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    citation: Raw = NULL
    stop_reason: str | None = None


class _Event(Struct):
    type: str = ""
    index: int = 0
    message: _Message | None = None
    content_block: Raw = NULL
    delta: _Delta | None = None
    usage: Any = None


class _StreamedBlock:
    def __init__(self, start: Raw) -> None:
        self._members = raw_json.decode_members(start)
        self.type = decode(start, type=_Block).type
        self._input = StringIO()
        self._citations: list[Raw] = []
        self._texts: dict[str, StringIO] = {}
        self.opening_text = self.add_delta(decode(start, type=_Delta))

    def add_delta(self, delta: _Delta) -> str:
        for field, fragment in (("text", delta.text), ("thinking", delta.thinking)):
            if fragment is not None:
                self._texts.setdefault(field, StringIO()).write(fragment)
        self._input.write(delta.partial_json or "")
        if delta.signature:
            self._members["signature"] = delta.signature
        if delta.citation != NULL:
            self._citations.append(delta.citation)
        return (delta.text or "") if self.type == "text" else ""

    def get_thinking(self) -> str:
        return self._texts.get("thinking", StringIO()).getvalue()

    def build_block(self) -> Json:
        block: Json = self._members | self._texts
        if arguments := self._input.getvalue():
            # Invalid JSON can't be embedded, so it is passed as a string.
            block["input"] = Raw(arguments) if raw_json.is_object(arguments) else arguments
        if self._citations:
            block["citations"] = self._citations
        return block


def _parse_stream(events: Iterable[str], request_body: Json) -> ParsedStream:
    blocks: list[_StreamedBlock] = []
    blocks_by_index: dict[int, _StreamedBlock] = {}
    usage: Json = {}
    stop_reason, has_text = None, False
    for data in events:
        event, text = decode(data, type=_Event), ""
        if event.message:
            usage |= _get_reported_counts(event.message.usage)
            usage.pop("output_tokens", None)  # only a placeholder in `message_start`
        usage |= _get_reported_counts(event.usage)
        if event.type == "content_block_start":
            block = blocks_by_index[event.index] = _StreamedBlock(event.content_block)
            text = block.opening_text
            if block.type == "tool_use" and blocks:
                text = _format_update(request_body, blocks[-1].get_thinking(), has_text)
            blocks.append(block)
        elif event.type == "content_block_delta" and event.delta:
            if event.index not in blocks_by_index:
                raise build_parse_error("a delta refers to a content block that was never started")
            text = blocks_by_index[event.index].add_delta(event.delta)
        elif event.type == "message_delta" and event.delta:
            stop_reason = event.delta.stop_reason or stop_reason
        elif event.type == "message_stop":
            content = [block.build_block() for block in blocks]
            yield {"content": content, "stop_reason": stop_reason, "usage": usage}
            return
        has_text |= bool(text)
        yield text


def _get_reported_counts(usage: object) -> Json:
    # Counts are running totals, and an event omits or nulls those that it lacks.
    counts = usage if isinstance(usage, dict) else {}
    return {name: count for name, count in counts.items() if count}


API = Api(
    ANTHROPIC,
    "/v1/messages",
    _format_request,
    _parse_reply,
    _parse_stream,
    _build_headers,
    workarounds=(
        Workaround("cache_control", error_pattern="cache_control"),
        # An error about a thinking block's signature concerns the history, not this field.
        Workaround("thinking", error_pattern=r"(?is)\A(?!.*signature).*(thinking|beta)"),
    ),
)

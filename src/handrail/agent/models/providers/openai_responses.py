"""OpenAI's Responses API, used with `store: false`."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import decode

from handrail.agent.models import raw_json
from handrail.agent.models.endpoint import OPENAI
from handrail.agent.models.errors import RETRY_ADVICE, RequestError
from handrail.agent.models.history import CallCollector, HistoryEntry
from handrail.agent.models.protocol import Results, Stop, ToolCall, UserText
from handrail.agent.models.providers.base import Api, Json, ParsedStream, Reply, Request, Workaround
from handrail.agent.models.providers.openai_chat import format_function, format_tool, parse_usage
from handrail.agent.models.raw_json import NULL
from handrail.agent.models.tool_mapping import OPENAI_MAX_TOOLS

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")


def _format_request(request: Request) -> Json:
    # Strict mode would make every optional parameter required.
    tools = [{"type": "function", **format_tool(tool), "strict": False} for tool in request.tools]
    return {
        "model": request.model,
        "instructions": request.instructions,
        "tools": tools,
        "input": [item for entry in request.history for item in _format_items(entry)],
        "max_output_tokens": request.token_limit,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "stream": request.stream,
    }


def _format_items(entry: HistoryEntry) -> Iterable[Json | Raw]:
    if isinstance(entry, UserText):
        return [_format_message("user", entry.text)]
    if isinstance(entry, Results):
        return [
            {"type": "function_call_output", "call_id": result.id, "output": result.text}
            for result in entry.results
        ]
    if entry.native:
        return raw_json.decode_elements(entry.native.json)
    text = [_format_message("assistant", entry.text)] if entry.text else []
    return text + [_format_call(call) for call in entry.calls]


def _format_message(role: str, text: str) -> Json:
    # `type` is optional for OpenAI, but llama.cpp requires it.
    return {"type": "message", "role": role, "content": text}


def _format_call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, **format_function(call)}


class _IncompleteDetails(Struct):
    reason: str | None = None


class _Response(Struct):
    output: list[Raw]
    status: str | None = None
    incomplete_details: _IncompleteDetails | None = None
    usage: Any = None


class _Item(Struct):
    type: str


class _FunctionCall(Struct):
    call_id: Any = None
    name: str | None = None
    arguments: Raw = NULL
    status: str | None = None


class _Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None


class _Message(Struct):
    content: list[_Part] | None = None


def _parse_reply(raw_reply: bytes, collector: CallCollector, _request_body: Json) -> Reply:
    response = decode(raw_reply, type=_Response)
    stop = _get_stop_reason(response)
    parts: list[_Part] = []
    content: list[Json | Raw] = []
    for raw in response.output:
        item_type = decode(raw, type=_Item).type
        if item_type == "function_call":
            item = decode(raw, type=_FunctionCall)
            call = collector.add_call(item.call_id, item.name, item.arguments)
            content.append(raw_json.decode_members(raw) | _format_call(call))
            if stop == "done" and item.status not in (None, "completed"):
                stop = "cut"
        else:
            content.append(raw)
            if item_type == "message":
                parts += decode(raw, type=_Message).content or []
    if any(part.type == "refusal" for part in parts):
        stop = "refused"
    text = "".join(part.text or part.refusal or "" for part in parts)
    return Reply(text, stop, content, parse_usage(response.usage, "input_tokens", "output_tokens"))


def _get_stop_reason(response: _Response) -> Stop:
    if response.status == "completed":
        return "done"
    if response.status in ("queued", "in_progress", "cancelled", "failed"):
        raise RequestError("sent a response that isn't finished", RETRY_ADVICE, response.status)
    details = response.incomplete_details
    return "refused" if details and details.reason == "content_filter" else "cut"


class _Event(Struct):
    type: str = ""
    delta: Raw = NULL
    item: Raw = NULL
    response: Raw = NULL


def _parse_stream(events: Iterable[str], _request_body: Json) -> ParsedStream:
    items: list[Raw] = []
    for data in events:
        event = decode(data, type=_Event)
        if event.type in _TEXT_EVENTS:
            yield decode(event.delta, type=str)
        elif event.type == "response.output_item.done":
            items.append(event.item)
        elif event.type in _LAST_EVENTS:
            response = raw_json.decode_members(event.response)
            # The last event repeats the full output, except on some compatible servers.
            if not raw_json.decode_value(response.get("output", NULL)):
                response["output"] = items
            yield response
            return


API = Api(
    OPENAI,
    "/responses",
    _format_request,
    _parse_reply,
    _parse_stream,
    max_tools=OPENAI_MAX_TOOLS,
    workarounds=(
        Workaround("include", error_pattern="(?i)encrypted.content.{0,20} not supported"),
    ),
)

"""The chat completions API of OpenAI and compatible servers. Server-specific fields are kept."""

from collections.abc import Iterable
from io import StringIO
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct
from msgspec.json import decode

from handrail.agent.models import raw_json
from handrail.agent.models.endpoint import OPENAI
from handrail.agent.models.errors import raise_if_error
from handrail.agent.models.history import CallCollector, HistoryEntry, decode_arguments
from handrail.agent.models.pricing import Usage, get_token_count
from handrail.agent.models.protocol import Results, Stop, Tool, ToolCall, UserText
from handrail.agent.models.providers.base import Api, Json, ParsedStream, Reply, Request, Workaround
from handrail.agent.models.raw_json import NULL
from handrail.agent.models.tool_mapping import OPENAI_MAX_TOOLS

# These fields arrive in fragments. Other strings arrive complete, and may repeat in each chunk.
_FRAGMENTED_FIELDS = {"reasoning", "reasoning_content", "refusal", "text", "summary"}
_STOPS: dict[str, Stop] = {
    "": "done",  # some servers never give a reason, and the reply arrived complete
    "stop": "done",
    "tool_calls": "done",
    "eos": "done",
    "eos_token": "done",
    "stop_sequence": "done",
    "content_filter": "refused",
    "model_length": "overflow",
}

NO_REPLY = "(No reply yet.)"


def _format_request(request: Request) -> Json:
    system = [{"role": "system", "content": request.instructions}] if request.instructions else []
    history: list[Json | Raw] = []
    for previous, entry in zip([None, *request.history], request.history, strict=False):
        if isinstance(previous, Results) and isinstance(entry, UserText):
            # Some servers reject a user message directly after a tool message.
            history.append({"role": "assistant", "content": NO_REPLY})
        history += _format_messages(entry)
    return {
        "model": request.model,
        "messages": [*system, *history],
        "tools": [{"type": "function", "function": format_tool(tool)} for tool in request.tools],
        # No default: servers with a small context reject a limit that doesn't fit in it.
        "max_tokens": request.max_tokens,
        "stream": request.stream,
        "stream_options": {"include_usage": True} if request.stream else None,
    }


def _format_messages(entry: HistoryEntry) -> Iterable[Json | Raw]:
    if isinstance(entry, UserText):
        return [{"role": "user", "content": entry.text}]
    if isinstance(entry, Results):
        return [
            {"role": "tool", "tool_call_id": result.id, "content": result.text}
            for result in entry.results
        ]
    if entry.native:
        return [Raw(entry.native.json)]
    message: Json = {"role": "assistant", "content": entry.text or None}
    if entry.calls:
        message["tool_calls"] = [_format_call(call) for call in entry.calls]
    return [message]


def _format_call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": format_function(call)}


def format_tool(tool: Tool) -> Json:
    """Return the function declaration of `tool`, for either of OpenAI's APIs."""
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def format_function(call: ToolCall) -> Json:
    """Return the name and arguments of `call`, for either of OpenAI's APIs."""
    return {"name": call.name, "arguments": call.arguments}


class _Part(Struct):
    type: str = ""
    text: str | None = None


class _Message(Struct):
    """A message, or a streamed fragment of one."""

    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[Raw] | None = None

    def get_content(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text or "" for part in self.content if part.type == "text")
        return self.content or ""

    def get_text(self) -> str:
        return self.get_content() + (self.refusal or "")


class _Function(Struct):
    name: str | None = None
    arguments: Raw = NULL


class _Call(Struct):
    """A tool call, or a streamed fragment of one."""

    index: int | None = None
    id: Any = None
    type: str | None = None
    function: _Function | None = None


class _Completion(Struct):
    choices: Annotated[list[Raw], Meta(min_length=1)]
    usage: Any = None


class _Choice(Struct):
    message: Raw
    finish_reason: str | None = None


def _parse_reply(raw_reply: bytes, collector: CallCollector, _request_body: Json) -> Reply:
    completion = decode(raw_reply, type=_Completion)
    raise_if_error(bytes(completion.choices[0]).decode())
    choice = decode(completion.choices[0], type=_Choice)
    message = decode(choice.message, type=_Message)
    stop = _STOPS.get(choice.finish_reason or "", "cut")

    calls: list[Json] = []
    for raw in message.tool_calls or []:
        parsed_call = decode(raw, type=_Call)
        if (function := parsed_call.function) and parsed_call.type in (None, "", "function"):
            call = collector.add_call(parsed_call.id, function.name, function.arguments)
            calls.append(raw_json.decode_members(raw) | _format_call(call))
        elif stop == "done":
            stop = "cut"  # a call type that was never offered, and so can't be answered

    content = raw_json.decode_members(choice.message) | {"role": "assistant", "tool_calls": calls}
    if not calls:
        del content["tool_calls"]  # an empty list is rejected
    usage = parse_usage(completion.usage, "prompt_tokens", "completion_tokens")
    return Reply(message.get_text(), "refused" if message.refusal else stop, content, usage)


def parse_usage(usage: object, input_field: str, output_field: str) -> Usage:
    """Parse `usage`, whose counts are named `input_field` and `output_field`."""
    input_tokens = get_token_count(usage, input_field)
    output_tokens = get_token_count(usage, output_field)
    if input_tokens:  # Gemini bills its thinking as output, but shows it only in the total
        output_tokens = max(output_tokens, get_token_count(usage, "total_tokens") - input_tokens)
    cache_read = get_token_count(usage, f"{input_field}_details", "cached_tokens")
    cache_write = get_token_count(usage, f"{input_field}_details", "cache_write_tokens")
    return Usage(input_tokens, output_tokens, cache_read, cache_write)


class _ChunkChoice(Struct):
    index: int | None = None
    delta: Raw = NULL
    message: Raw = NULL
    finish_reason: str | None = None


class _Chunk(Struct):
    choices: list[Raw] | None = None
    usage: Any = None


class _StreamedCall:
    def __init__(self) -> None:
        self._members: Json = {}
        self._name = ""
        self._arguments = StringIO()

    def is_continued_by(self, fragment: _Call) -> bool:
        """Some servers give every call the same index or none, so more than that must match."""
        current_id = self._members.get("id")
        name = fragment.function.name if fragment.function else None
        if not (name and self._name):
            return True
        if fragment.id and current_id and fragment.id != current_id:
            return False
        if name != self._name:
            return bool(fragment.index is not None and not self._arguments.tell())
        has_arguments = bool(_get_arguments_fragment(fragment))
        return not (has_arguments and raw_json.is_object(self._arguments.getvalue()))

    def add_fragment(self, fragment: _Call, raw: Raw) -> None:
        _merge_fragment(self._members, _omit_members(raw, "index", "function"))
        if fragment.function and fragment.function.name and fragment.function.name != self._name:
            self._name += fragment.function.name
        self._arguments.write(_get_arguments_fragment(fragment))

    def build_call(self) -> Json:
        return self._members | {"function": {"name": self._name, "arguments": self._arguments}}


class _StreamedChoice:
    def __init__(self) -> None:
        self.has_started = False
        self.finish_reason: str | None = None
        self._message: Json = {}
        self._content = StringIO()
        self._calls: list[_StreamedCall] = []
        self._open_calls: dict[int | None, _StreamedCall] = {}

    def build_choice(self) -> Json:
        calls = [call.build_call() for call in self._calls]
        message = self._message | {"content": self._content.getvalue() or None, "tool_calls": calls}
        return {"message": message, "finish_reason": self.finish_reason}

    def add_fragment(self, raw: Raw) -> str:
        raise_if_error(bytes(raw).decode())
        choice = decode(raw, type=_ChunkChoice)
        if choice.index:
            return ""
        # A server that can't stream may send its full message as the only event.
        raw_delta = choice.delta if choice.delta != NULL or self.has_started else choice.message
        self.has_started = True
        # A later "stop" must not hide that the reply was truncated.
        if self.finish_reason in (None, "stop", "tool_calls"):
            self.finish_reason = choice.finish_reason or self.finish_reason
        if raw_delta == NULL:
            return ""
        delta = decode(raw_delta, type=_Message)
        self._content.write(delta.get_content())
        for fragment in delta.tool_calls or []:
            self._add_call_fragment(fragment)
        # Groq's `channel` describes one chunk, and isn't a member of the message.
        _merge_fragment(self._message, _omit_members(raw_delta, "content", "tool_calls", "channel"))
        return delta.get_text()

    def _add_call_fragment(self, raw: Raw) -> None:
        fragment = decode(raw, type=_Call)
        call = self._open_calls.get(fragment.index)
        if call is None or not call.is_continued_by(fragment):
            call = self._open_calls[fragment.index] = _StreamedCall()
            self._calls.append(call)
        call.add_fragment(fragment, raw)


def _parse_stream(events: Iterable[str], _request_body: Json) -> ParsedStream:
    choice, usage, is_done = _StreamedChoice(), None, False
    for data in events:
        if is_done := data.strip() == "[DONE]":
            break
        chunk = decode(data, type=_Chunk)
        usage = chunk.usage or usage
        yield "".join(choice.add_fragment(raw) for raw in chunk.choices or [])
    # A server may omit the finish reason or [DONE]. With neither, it was truncated.
    if choice.finish_reason or (is_done and choice.has_started):
        yield {"choices": [choice.build_choice()], "usage": usage}


def _get_arguments_fragment(fragment: _Call) -> str:
    return decode_arguments(fragment.function.arguments) if fragment.function else ""


def _omit_members(raw: Raw, *names: str) -> Json:
    return {name: value for name, value in raw_json.decode_value(raw).items() if name not in names}


def _merge_fragment(target: Json, fragment: Json) -> None:
    for name, value in fragment.items():
        existing = target.get(name)
        if value is None or value == "":
            continue
        if isinstance(value, str) and name in _FRAGMENTED_FIELDS:
            if not isinstance(existing, StringIO):
                existing = target[name] = StringIO()
            existing.write(value)
        elif isinstance(value, dict) and isinstance(existing, dict):
            _merge_fragment(existing, value)
        elif isinstance(value, list):
            target[name] = _extend_list(existing if isinstance(existing, list) else [], value)
        else:
            target[name] = value


def _extend_list(existing: list[Any], fragments: list[Any]) -> list[Any]:
    """Extend a list such as `reasoning_details`, merging fragments of equal index and type."""
    for fragment in fragments:
        if not isinstance(fragment, dict) or "index" not in fragment or "data" in fragment:
            existing.append(fragment)  # encrypted data is never fragmented
            continue
        last = existing[-1] if existing and isinstance(existing[-1], dict) else {}
        if any(last.get(name) != fragment.get(name) for name in ("index", "type")) or not last:
            existing.append({})
        _merge_fragment(existing[-1], fragment)
    return existing


API = Api(
    OPENAI,
    "/chat/completions",
    _format_request,
    _parse_reply,
    _parse_stream,
    max_tools=OPENAI_MAX_TOOLS,
    workarounds=(
        Workaround(
            "max_tokens",
            error_pattern="(?i)use .?max_completion_tokens|max_tokens.{0,20} not supported",
            rename_to="max_completion_tokens",
        ),
        Workaround("stream_options", error_pattern="stream_options"),
    ),
)

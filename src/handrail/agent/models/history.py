"""Converts a stored history, from any mix of models, into one that every provider accepts."""

import re
import secrets
from collections.abc import Iterable
from hashlib import sha256

from msgspec import Raw
from msgspec.structs import replace

from handrail.agent.models import raw_json
from handrail.agent.models.protocol import Message, Results, ToolCall, Turn, UserText
from handrail.agent.models.tool_mapping import ToolMapping

_UNSAFE_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")
# Mistral accepts only ids of nine letters and digits, and the others accept those too.
_ID_LENGTH = 9
_MAX_NAME_LENGTH = 64
_MAX_ID_LENGTH = 40  # the limit of OpenAI's chat completions

HistoryEntry = UserText | Turn | Results


def build_request_history(
    messages: Iterable[Message], native_format: str, tool_mapping: ToolMapping
) -> list[HistoryEntry]:
    """Convert `messages`. A turn not in `native_format` is rebuilt with `tool_mapping`'s names.

    An entry never depends on messages after the model's answer to it, because thinking signatures
    and prompt caches require an unchanged prefix.
    """
    entries: list[HistoryEntry] = []
    used_ids: set[str] = set()
    sent_ids: list[str] = []
    for message in messages:
        if isinstance(message, Turn):
            turn = _convert_turn(message, native_format, tool_mapping, used_ids)
            sent_ids = [call.id for call in turn.calls]
            used_ids.update(sent_ids)
            if turn.calls or turn.text.strip() or (turn.stop == "paused" and turn.native):
                entries.append(turn)
        elif isinstance(message, Results):
            pairs = zip(message.results, sent_ids, strict=False)
            if results := tuple(replace(result, id=call_id) for result, call_id in pairs):
                entries.append(Results(results))
        else:
            _add_user_text(entries, message.text)
    return entries


def _add_user_text(entries: list[HistoryEntry], text: str) -> None:
    # Anthropic rejects blank text, and many chat templates reject consecutive user messages.
    text = text if text.strip() else "(empty message)"
    if entries and isinstance(last := entries[-1], UserText):
        entries[-1] = UserText(f"{last.text}\n\n{text}")
    else:
        entries.append(UserText(text))


def _convert_turn(
    turn: Turn, native_format: str, tool_mapping: ToolMapping, used_ids: set[str]
) -> Turn:
    if turn.native and turn.native.format == native_format:
        return turn
    adapted = (ToolCall(c.id, *tool_mapping.adapt_call(c.name, c.arguments)) for c in turn.calls)
    calls = tuple(_assign_portable_id(_sanitize_call(call), used_ids) for call in adapted)
    return replace(turn, calls=calls, native=None)


def _assign_portable_id(call: ToolCall, used_ids: set[str]) -> ToolCall:
    call_id = call.id
    while (
        not 0 < len(call_id) <= _MAX_ID_LENGTH
        or _UNSAFE_CHARACTER.search(call_id)
        or call_id in used_ids
    ):
        # A digest and not a random id, so that the id is the same in every request.
        call_id = sha256(f"{len(used_ids)} {call_id}".encode()).hexdigest()[:_ID_LENGTH]
    used_ids.add(call_id)
    return replace(call, id=call_id)


class CallCollector:
    """Collects one reply's tool calls in `calls`, each with an id that `history` doesn't use, and
    with the declared names that `tool_mapping` restores.
    """

    def __init__(self, history: Iterable[Message], tool_mapping: ToolMapping) -> None:
        self._tool_mapping = tool_mapping
        self.calls: list[ToolCall] = []
        self._ids = {call.id for turn in history if isinstance(turn, Turn) for call in turn.calls}

    def add_call(self, call_id: object, name: str | None, arguments: Raw) -> ToolCall:
        """Record a call's `call_id`, `name` and `arguments`, and return the provider's copy."""
        while not isinstance(call_id, str) or not call_id.strip() or call_id in self._ids:
            call_id = secrets.token_hex(_ID_LENGTH)[:_ID_LENGTH]
        self._ids.add(call_id)
        call = ToolCall(call_id, name or "", decode_arguments(arguments) or "{}")
        declared_call = self._tool_mapping.restore_call(call.name, call.arguments)
        self.calls.append(ToolCall(call_id, *declared_call))
        return _sanitize_call(call)


def _sanitize_call(call: ToolCall) -> ToolCall:
    """Return `call` with a valid name and arguments, which providers require in a history.

    The gate still receives the original call, and denies it.
    """
    name = _UNSAFE_CHARACTER.sub("_", call.name)[:_MAX_NAME_LENGTH] or "unnamed"
    arguments = call.arguments
    if not raw_json.is_object(arguments):
        arguments = raw_json.encode_value({"invalid_json": arguments}).decode()
    return ToolCall(call.id, name, arguments)


def decode_arguments(arguments: Raw) -> str:
    """Return the JSON text of `arguments`, which servers send as JSON or as a string of JSON."""
    text = bytes(arguments).decode()
    if text == "null":
        return ""
    return str(raw_json.decode_value(text)) if text.startswith('"') else text

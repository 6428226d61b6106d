"""The framework-independent part of the adapters: replay-safe tool calls, and late outcomes.

The framework's history is the only record of what the model has received. So a crash can't lose a
notice, and each fork of a history gets it once.
"""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from handrail.actor import Actor, validate_id
from handrail.agent import prompts
from handrail.agent.models.protocol import Tool
from handrail.agent.models.tool_mapping import ToolMapping
from handrail.async_bridge import make_async
from handrail.backoff import sleep_before_poll
from handrail.errors import HandrailError
from handrail.exact_json import dumps, replace_surrogates
from handrail.gate import MAX_WAIT_SECONDS, Gate
from handrail.ledger.stores import calls
from handrail.ledger.stores.calls import OPEN, CallRecord, Status

# The start of a reminder, which has a status, or of `prompts.late_outcome`, which has none.
# Saved histories contain these notices, so their wording is a stored format.
_CALL_NOTICE = re.compile(r"\[Handrail\] The call (call_[0-9a-f]+)(?: is ([a-z]+) for now\.|,)")
# The attributes in which the frameworks' message and block classes keep their text.
_CONTENT_ATTRIBUTES = ("parts", "content", "output", "text")

# Oldest first: the text of each user message, and the tool-call ids of each model turn. The
# last turn that has a call's id is the one that made it.
History = Iterable[str | Set[str | None]]

EDITED_NOTICE = "[Handrail] It changed while it was held. Its arguments in the end:"


@dataclass(frozen=True)
class ToolResponse:
    """The tool result for the model."""

    text: str
    is_error: bool

    def get_text_or_raise(self, error_class: type[Exception]) -> str:
        """Return `text`, or for an error raise it as the framework's `error_class`."""
        if self.is_error:
            raise error_class(self.text)
        return self.text


class ToolAdapter:
    """Exposes `gate`'s actions for one `actor` and `conversation`, as at most `max_tools` tools.

    Raises `HandrailError` for an invalid `actor`, `conversation` or `max_tools`.
    """

    def __init__(
        self, gate: Gate, actor: Actor, conversation: str, max_tools: int | None = None
    ) -> None:
        if not isinstance(actor, Actor):
            raise HandrailError(f'`actor` is a {type(actor).__name__}. Pass an Actor: Actor("id").')
        self._gate = gate
        self._actor = actor
        self._conversation = validate_id(conversation, "A conversation's id")
        self._max_tools = max_tools
        self._tool_mapping = ToolMapping((), max_tools)

    def list_tools(self) -> list[tuple[str, str, dict[str, Any]]]:
        """Return each tool's name, description and schema, which a framework may modify."""
        tools = [Tool(**tool) for tool in self._gate.tools(self._actor)]
        self._tool_mapping = ToolMapping(tools, self._max_tools)
        return [(t.name, t.description, deepcopy(t.parameters)) for t in self._tool_mapping.tools]

    def is_read(self, name: str) -> bool:
        """Whether the action `name` is a read."""
        return self._gate.policy.is_read(name)

    def submit_call(
        self, name: str, args: Any, tool_call_id: str | None, history: History
    ) -> ToolResponse:
        """Submit `name(args)` to the gate, and return the result for the model.

        A write's idempotency key includes `tool_call_id` and its position in `history`. A read has
        no key, so that its result is never stale.
        """
        name, args = self._tool_mapping.restore_call(name, args)
        ledger, key = self._gate.ledger, None
        if tool_call_id is not None and not self.is_read(name):
            position = _get_call_position(tool_call_id, history)
            # Use the parsed arguments: a checkpoint store may reformat numbers and reorder fields.
            proposal = self._gate.validate_call(name, args, self._actor)
            key = ledger.digest("tool call", position, proposal.name, proposal.raw_args)
        submitted_at = ledger.clock()
        record = self._gate.submit(name, args, self._actor, self._conversation, key)
        record = self._wait_for_outcome(record)
        max_length = self._gate.policy.agent.limits.result_chars
        text = prompts.format_outcome(record, max_length)
        if record.has_changed_while_held and record.status not in OPEN:
            # An approver may have edited them, and the model must not report the originals.
            text += f"\n{EDITED_NOTICE} {prompts.truncate_text(dumps(record.args), max_length)}"
        if key and record.created_at < submitted_at and record.status not in OPEN:
            # If a new call was mistaken for a replay, the model must not report a second success.
            text += f"\n{prompts.REPEAT_NOTE}"
        return ToolResponse(_append_reminder(text, record), record.is_unsuccessful)

    asubmit_call = make_async(submit_call)

    def _wait_for_outcome(self, record: CallRecord) -> CallRecord:
        """A concurrent replay finds the first call still running, and waits for its outcome."""
        started_at = time.monotonic()
        while record.status is Status.RUNNING:
            elapsed_seconds = time.monotonic() - started_at
            if elapsed_seconds > MAX_WAIT_SECONDS:
                break
            sleep_before_poll(elapsed_seconds)
            record = self._gate.load_record(record.id)
        return record


def _get_call_position(tool_call_id: str, history: History) -> tuple[str, int, str]:
    """Return the id, the count of its earlier uses, and the user message that preceded the call.

    All are in any saved state. Run, checkpoint and message ids would distinguish more calls, but a
    fork or a round trip through a client changes them, and the write would repeat.
    """
    latest_request, requests = "", []
    for entry in history:
        if isinstance(entry, str):
            latest_request = entry
        elif tool_call_id in entry:
            requests.append(latest_request)
    *earlier, request = requests or [""]
    return replace_surrogates(tool_call_id), len(earlier), replace_surrogates(request)


def _append_reminder(text: str, record: CallRecord) -> str:
    """Other agents lack Handrail's instructions, so an open call's result includes its own."""
    if record.status not in OPEN:
        return text
    return (
        f"{text}\n[Handrail] The call {record.id} is {record.status} for now. "
        "Tell the user so, and don't repeat it: you will be told how it ends."
    )


def late_outcomes(
    gate: Gate, actor: Actor, conversation: str, history: Sequence[object]
) -> str | None:
    """Return a message for the model about calls that ended after `history` reported them open.

    Considers only `actor`'s calls in `conversation`, and returns None if none has ended. An
    approved call that waits for a function of this `gate` is run first. Raises `HandrailError` if
    `history` is not a sequence of messages.
    """
    if isinstance(history, str | bytes) or not isinstance(history, Sequence):
        raise HandrailError(f"`history` is a {type(history).__name__}. Pass the list of messages.")
    matches = (match for text in _iter_texts(history) for match in _CALL_NOTICE.finditer(text))
    # By call id, the last status that the model received, or None if that was the outcome.
    statuses = {match[1]: match[2] for match in matches}
    notices = []
    for call_id, reported_status in statuses.items():
        if reported_status is None or not _is_owned_by(gate, call_id, actor, conversation):
            continue
        record = gate.load_record(call_id)
        if record.status is Status.APPROVED and gate.recover([call_id]):
            record = gate.load_record(call_id)
        if record.has_ended_since(reported_status):
            notice = prompts.build_outcome_notice(record, gate.policy.agent.limits.result_chars)
            notices.append(_append_reminder(notice.text, record))
    return "\n".join(notices) or None


alate_outcomes = make_async(late_outcomes)


def _is_owned_by(gate: Gate, call_id: str, actor: Actor, conversation: str) -> bool:
    """Anyone whose text reaches a history can write any `call_id` there."""
    with gate.ledger.read() as transaction:
        record = calls.find_call(transaction, call_id)
    return (
        record is not None
        and record.actor["id"] == actor.id
        and conversation in (record.conversation, *record.joined)
    )


def _iter_texts(node: object) -> Iterator[str]:
    """Yield the strings in a message, a content block or a list of them, oldest first."""
    children: Iterable[object] = ()
    if isinstance(node, str):
        yield node
    elif isinstance(node, Mapping):
        children = node.values()
    elif isinstance(node, Sequence) and not isinstance(node, bytes | bytearray):
        children = node
    else:
        children = map(getattr(node, "__dict__", {}).get, _CONTENT_ATTRIBUTES)
    for child in children:
        if child is not None:
            yield from _iter_texts(child)

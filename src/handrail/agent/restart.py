"""Context restarts. A new context has a summary, the earlier writes and the current message."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from msgspec.structs import replace

from handrail.agent import prompts
from handrail.agent.conversation import Conversation, get_answer_text
from handrail.agent.conversation_view import load_stored_calls
from handrail.agent.models.protocol import Message, Notice, ToolCall, Turn, UserText
from handrail.exact_json import encode_canonical
from handrail.gate import Gate, find_current_call
from handrail.ledger.stores.calls import OPEN, CallRecord, Status
from handrail.policy.actions import Action
from handrail.policy.names import ESCALATE

MAX_TRANSCRIPT_LENGTH = 200_000
MIN_TRANSCRIPT_LENGTH = 500
MAX_LISTED_WRITES = 20
_MAX_AUDIT_ENTRIES = 500


def iterate_transcripts(context: list[Message]) -> Iterator[str]:
    """Yield the texts to summarise, in order of preference, until the provider accepts one.

    The first is all of `context`. The second omits what followed the model's last turn, which is
    all that the provider has never accepted. Each further one is half as long.
    """
    # A final user message is copied into the new context, so it needs no summary.
    messages = context[:-1] if isinstance(context[-1], UserText) else context
    full_text = prompts.format_transcript(messages)
    accepted_text = prompts.format_transcript(messages[: _count_accepted_messages(messages)])
    if full_text != accepted_text:
        yield prompts.truncate_middle(full_text, MAX_TRANSCRIPT_LENGTH)
    max_length = min(len(accepted_text), MAX_TRANSCRIPT_LENGTH)
    while max_length:
        yield prompts.truncate_middle(accepted_text, max_length)
        max_length = max_length // 2 if max_length >= 2 * MIN_TRANSCRIPT_LENGTH else 0


def list_new_handbacks(context: list[Message]) -> list[Notice]:
    """Return the handback notices in `context` that the provider has never accepted."""
    new_messages = context[_count_accepted_messages(context) :]
    return [m for m in new_messages if isinstance(m, Notice) and m.is_handback]


def replace_context(
    gate: Gate, conversation: Conversation, context: list[Message], summary: str | None
) -> None:
    """Give `conversation` a new context that continues `context`, from `summary` if there is one.

    The new context is one notice about the calls in `gate`, and a copy of a final user message.
    """
    last_message = context[-1]
    handbacks = list_new_handbacks(context)
    writes = _load_writes(gate, conversation)
    details = [handback.text for handback in handbacks[-1:]]
    if writes:
        # After a handback, the arguments are among the texts that may have been rejected.
        listed_writes = writes[-MAX_LISTED_WRITES:]
        details.insert(0, prompts.describe_writes(listed_writes, with_arguments=not handbacks))
    messages: list[Message]
    if isinstance(last_message, UserText):
        messages = [prompts.build_restart_notice(summary, None, details), last_message]
    else:
        notice = prompts.build_restart_notice(summary, _find_unanswered_text(context), details)
        state = conversation.state
        current_ids = {*state.unreported_calls, *state.reported_writes}
        write_ids = get_write_ids(context) | {
            _compute_write_fingerprint(action, record.args, record.actor["attributes"]): record.id
            for record in writes
            if record.id in current_ids
            and (record.status is Status.DONE or record.status in OPEN)
            and (action := gate.policy.actions.get(record.action))
        }
        messages = [replace(notice, write_ids=write_ids)]
    conversation.clear_context()
    for message in messages:
        conversation.append(message)


def find_repeated_write(
    gate: Gate, conversation: Conversation, call: ToolCall
) -> CallRecord | None:
    """Return the write in `gate` from before a restart of `conversation` that `call` repeats.

    A model that has lost its context may repeat a write, and a `repeatable` action would run it.
    """
    if not (write_ids := get_write_ids(conversation.context)):
        return None
    actor = conversation.actor
    proposal = gate.validate_call(call.name, call.arguments, actor)
    if proposal.action is None or proposal.denial:
        return None
    fingerprint = _compute_write_fingerprint(proposal.action, proposal.args, actor.attributes)
    if fingerprint not in write_ids:
        return None
    with gate.ledger.write() as transaction:
        return find_current_call(transaction, write_ids[fingerprint])


def get_write_ids(context: list[Message]) -> dict[str, str]:
    """Return, by fingerprint, the writes made for the current message before `context`."""
    first = context[0]
    if not isinstance(first, Notice) or any(isinstance(m, UserText) for m in context):
        return {}
    return first.write_ids


def compute_fingerprint(action: str, arguments: Any) -> str:
    """Return a digest that is equal for calls of `action` with equal normalised `arguments`."""
    return hashlib.sha256(encode_canonical([action, arguments])).hexdigest()[:16]


def _compute_write_fingerprint(
    action: Action, arguments: dict[str, Any], attributes: Mapping[str, Any]
) -> str:
    """Return a digest that is equal for writes of `action` that differ only in wording."""
    # `select_identity` omits the arguments that select a fact, and ignores the policy's `identity`.
    key_names = set(action.spec.identity).union(*(f.argument_names for f in action.facts.values()))
    keys = {name: arguments.get(name) for name in key_names}
    identity = action.classifier.select_identity(arguments, attributes)
    return compute_fingerprint(action.name, [keys, identity.values])


def _count_accepted_messages(context: list[Message]) -> int:
    """Count the messages up to the model's last turn, or else the summary that it last wrote."""
    for index, message in reversed(list(enumerate(context))):
        if isinstance(message, Turn) or (isinstance(message, Notice) and message.is_restart):
            return index + 1
    return 0


def _find_unanswered_text(context: list[Message]) -> str | None:
    """Return the user's last message, unless an answer or a handback follows it."""
    for message in reversed(context):
        if isinstance(message, UserText):
            return message.text
        is_handback = isinstance(message, Notice) and message.is_handback
        if is_handback or get_answer_text(message) is not None:
            return None
    return None


def _load_writes(gate: Gate, conversation: Conversation) -> list[CallRecord]:
    """Return the conversation's recent writes that were not denied, oldest first."""
    entries = gate.audit.entries(conversation=conversation.id, newest_first=True)
    audited_ids = [entry["call"] for entry in islice(entries, _MAX_AUDIT_ENTRIES) if entry["call"]]
    state = conversation.state
    own_ids = [*state.reported_writes, *state.open_calls, *state.unreported_calls]
    with gate.ledger.read() as transaction:
        records = load_stored_calls(transaction, [*reversed(audited_ids), *own_ids])
    return [
        record
        for record in records
        # Any actor can make a call that names this conversation's id.
        if record.actor["id"] == state.actor["id"]
        and record.effect == "write"
        and record.action != ESCALATE
        and record.status is not Status.DENIED
    ]

"""Conversations whose turns a server runs: their ownership, history and undelivered replies.

A reply is delivered either in the response to its request or later, as a late reply. An entry's
`delivered` counts the messages that have been delivered in either way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import WithJsonSchema

from handrail.actor import Actor, validate_id
from handrail.agent.conversation import get_answer_text, get_gate_text
from handrail.agent.conversation_view import ConversationView, load_stored_calls
from handrail.agent.gate_text import append_gate_text
from handrail.agent.models.protocol import Message, Notice, Turn, UserText
from handrail.agent.reply import Reply, format_receipts
from handrail.agent.shown import ShownMessage, said_to_user
from handrail.errors import NoSuchConversation
from handrail.gate import Call
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores.server_conversations import ServerConversation, find_entry, save_entry

_MAX_STORED_CALLS = 200


@dataclass(frozen=True)
class TurnStart:
    """A conversation's length, and the time, at a request's first attempt. It is stored as JSON."""

    conversation: str
    length: int
    at: float


# `Said` and `Conversation` are schema names in the server's OpenAPI document.
@dataclass(frozen=True)
class Said:
    """A message that the user may see. Its `index` in the conversation never changes."""

    index: int
    role: Literal["user", "agent", "person"]
    text: str


@dataclass(frozen=True)
class Conversation:
    """The user's view of a conversation, without facts, withheld results or model notices."""

    conversation: str
    actor: str
    # `working` while a turn is running or due, `stalled` if the model failed, or as in a reply.
    status: str
    # The last message to the user, or empty if the user has sent one since.
    text: str
    messages: list[Said]
    calls: list[Call]
    receipts: list[str]
    cost_usd: Annotated[Decimal, WithJsonSchema({"type": "number"})]


def build_not_found_error(conversation: str) -> NoSuchConversation:
    """Return the error for a `conversation` that doesn't exist or belongs to another actor."""
    return NoSuchConversation(f"There is no conversation {conversation[:256]!r} of yours.")


def register_conversation(
    transaction: Transaction, actor: Actor, conversation: str, is_trusting: bool = False
) -> ServerConversation:
    """Bind `conversation` to the back end of `actor` on first use, and return its entry.

    Raises NoSuchConversation if it is bound to another. An external agent's conversation is the
    exception: the agent uses the actor's own token, and a back end (`is_trusting`) supplies the
    user's messages.
    """
    validate_id(conversation, "A conversation's id")
    entry = find_entry(transaction, actor.id, conversation)
    if entry is None:
        view = ConversationView.load(transaction, conversation) if actor.via else None
        if view and view.actor_id == actor.id:
            raise build_not_found_error(conversation)
        entry = ServerConversation(conversation=conversation, via=actor.via)
        save_entry(transaction, actor.id, entry)
    may_share = actor.via is None or (is_trusting and entry.via is None)
    if entry.via != actor.via and (entry.is_server_managed or not may_share):
        raise build_not_found_error(conversation)
    return entry


def begin_turn(
    transaction: Transaction, actor: Actor, conversation: str, may_create: bool
) -> TurnStart:
    """Mark `conversation` as managed by the server, and return its current position.

    Raises NoSuchConversation if it doesn't belong to `actor`, or is new and not `may_create`.
    """
    view = ConversationView.load(transaction, conversation)
    is_owner = view.actor_id == actor.id if view else may_create
    entry = register_conversation(transaction, actor, conversation) if is_owner else None
    if entry is None or entry.via != actor.via:
        raise build_not_found_error(conversation)
    entry.is_server_managed = True
    save_entry(transaction, actor.id, entry)
    return TurnStart(conversation, view.state.length if view else 0, transaction.now)


def is_message_stored(transaction: Transaction, start: TurnStart, text: str | None) -> bool:
    """Return whether the user's message `text` has been stored since `start`."""
    view = ConversationView.load(transaction, start.conversation)
    messages = view.load_messages(transaction, start.length) if view else []
    return UserText(text or "") in messages


def count_delivered_messages(
    transaction: Transaction, start: TurnStart, actor: Actor, text: str | None
) -> int:
    """Return how many messages `actor` will have received with the response to `text`.

    Other writers may append after `start`. The count stops before any message to the user that is
    not part of this turn, which must be sent as a late reply.
    """
    view = ConversationView.load(transaction, start.conversation)
    entry = find_entry(transaction, actor.id, start.conversation)
    if not (view and entry):
        return 0
    offset = min(entry.delivered, start.length)
    messages = view.load_messages(transaction, offset)
    request_index, answer_index = _locate_turn(messages, start.length - offset, text)
    if text is not None and request_index == len(messages):
        # The message was rejected, so its response delivers no earlier reply.
        return 0
    for index, message in said_to_user(messages):
        is_in_turn = isinstance(message, Turn) and request_index <= index <= answer_index
        if offset + index >= entry.delivered and not (is_in_turn or isinstance(message, UserText)):
            return offset + index
    return 0 if view.is_leased else offset + len(messages)


def record_delivery(
    transaction: Transaction,
    actor_id: str,
    conversation: str,
    reply: Reply | None,
    delivered_count: int,
) -> bool:
    """Add `delivered_count` and `reply` to `actor_id`'s `conversation`. Return `needs_resume`."""
    view = ConversationView.load(transaction, conversation)
    entry = find_entry(transaction, actor_id, conversation)
    if not (view and entry):
        return False
    entry.delivered, entry.spoken_at = max(entry.delivered, delivered_count), transaction.now
    call_ids = [call.id for call in reply.calls] if reply else []
    entry.calls = list(dict.fromkeys([*entry.calls, *call_ids]))[-_MAX_STORED_CALLS:]
    save_entry(transaction, actor_id, entry)
    return needs_resume(transaction, view, entry)


def needs_resume(
    transaction: Transaction, view: ConversationView, entry: ServerConversation
) -> bool:
    """Whether `entry` is server-managed, and `view` has undelivered messages or new outcomes."""
    has_undelivered = entry.delivered < view.state.length and not view.is_leased
    return entry.is_server_managed and (has_undelivered or view.has_updates(transaction))


def rebuild_reply(
    transaction: Transaction, start: TurnStart, actor: Actor, text: str | None, latest: Reply
) -> Reply:
    """Return `latest` with the answer to `text` from `actor`, in the finished turn at `start`."""
    view = ConversationView.load(transaction, start.conversation)
    entry = find_entry(transaction, actor.id, start.conversation)
    if not (view and entry):
        return latest
    messages = view.load_messages(transaction, start.length)
    answer, next_message, *_ = *messages[_locate_turn(messages, 0, text)[1] :], None, None
    latest_ids = {call.id for call in latest.calls}
    records = load_stored_calls(transaction, entry.calls)
    turn_records = [r for r in records if r.created_at >= start.at or r.id in latest_ids]
    turn_calls = list(map(Call.from_record, turn_records))
    reply = replace(latest, calls=turn_calls, receipts=format_receipts(turn_calls))
    if not isinstance(answer, Turn):
        return reply
    gate_text = get_gate_text(next_message)
    full_text = append_gate_text(answer.text, gate_text)
    return replace(reply, text=full_text, model_text=answer.text, gate_text=gate_text)


def load_history(transaction: Transaction, view: ConversationView) -> Conversation:
    """Return the messages and calls of `view` that its user may see."""
    state, entry = view.state, find_entry(transaction, view.actor_id, view.id)
    call_ids = [*(entry.calls if entry else ()), *state.unreported_calls, *state.open_calls]
    history_calls = list(map(Call.from_record, load_stored_calls(transaction, call_ids)))
    messages = view.load_messages(transaction)
    converted = (_convert_message(*pair) for pair in said_to_user(messages))
    visible = [message for message in converted if message.text]
    last_message = next((m for m in reversed(messages) if not get_gate_text(m)), None)
    status = view.status
    if entry and entry.is_server_managed and view.has_updates(transaction):
        status = "working"
    elif status in ("answered", "waiting") and not isinstance(last_message, Turn):
        status = "stalled"
    return Conversation(
        conversation=view.id,
        actor=view.actor_id,
        status=status,
        text=visible[-1].text if visible and visible[-1].role != "user" else "",
        messages=visible,
        calls=history_calls,
        receipts=format_receipts(history_calls),
        cost_usd=state.cost_usd,
    )


def _convert_message(index: int, message: ShownMessage) -> Said:
    if isinstance(message, Notice):
        return Said(index, "person", message.said_by_person or "")
    return Said(index, "agent" if isinstance(message, Turn) else "user", message.text)


def _locate_turn(messages: Sequence[Message], offset: int, text: str | None) -> tuple[int, int]:
    """Return the indexes of `text` and of its answer. A missing one is `len(messages)`."""
    end = len(messages)
    matches = (i for i in range(offset, end) if text is None or messages[i] == UserText(text))
    request_index = next(matches, end)
    answers = (i for i in range(request_index, end) if get_answer_text(messages[i]))
    return request_index, next(answers, end)

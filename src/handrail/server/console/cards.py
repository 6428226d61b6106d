"""The data behind the console's item cards, edit forms and transcripts."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from handrail.actor import Actor
from handrail.agent.conversation_view import ConversationView
from handrail.agent.models.protocol import Notice, Results, Turn
from handrail.agent.prompts import truncate_middle
from handrail.agent.shown import said_to_user
from handrail.errors import HandrailError
from handrail.escaping import dump_escaped_json, escape_line
from handrail.exact_json import encode, loads
from handrail.gate import Item, build_call_item, build_case_item, filter_item
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores.calls import Status

# A larger item is decided on its own page, where all of it is shown.
_MAX_LISTED_BYTES = 20_000
_RECENT_MESSAGE_COUNT = 8
_MAX_PREVIEW_LENGTH = 500
_MAX_RESULT_LENGTH = 2000


@dataclass
class TranscriptEntry:
    """One message, call or result, with the model cost that is attributed to it."""

    # user, model, withheld, person, gate, handrail, call, result or error
    kind: str
    text: str
    cost_usd: Decimal = Decimal(0)


@dataclass(frozen=True)
class Field:
    """The edit form's input for one argument."""

    name: str
    text: str
    is_json: bool


@dataclass(frozen=True)
class Card:
    """An inbox `item`, with the data needed to display it."""

    item: Item
    is_own: bool
    is_listed: bool
    is_complete: bool
    fields: list[Field]
    # None unless the requester owns the item's conversation and the viewer is someone else.
    conversation: ConversationView | None
    recent_entries: list[TranscriptEntry]


def load_transcript(
    transaction: Transaction, view: ConversationView, start_index: int = 0
) -> list[TranscriptEntry]:
    """Return every message, call and result of `view`, from the message at `start_index`."""
    messages = view.load_messages(transaction, start_index)
    shown_indexes = {index for index, _ in said_to_user(messages)}
    entries = []
    for index, message in enumerate(messages):
        if isinstance(message, Results):
            for result in message.results:
                kind = "error" if result.is_error else "result"
                entries.append(TranscriptEntry(kind, _truncate_text(result.text)))
        elif isinstance(message, Turn):
            if message.text:
                kind = "model" if index in shown_indexes else "withheld"
                entries.append(TranscriptEntry(kind, message.text))
            for call in message.calls:
                text = f"{call.name} {_truncate_text(call.arguments)}"
                entries.append(TranscriptEntry("call", text))
            if message.text or message.calls:
                entries[-1].cost_usd = message.cost_usd
        elif not isinstance(message, Notice):
            entries.append(TranscriptEntry("user", message.text))
        elif message.is_gate_text:
            entries.append(TranscriptEntry("gate", message.text))
        elif message.said_by_person:
            entries.append(TranscriptEntry("person", message.said_by_person))
        else:
            entries.append(TranscriptEntry("handrail", _truncate_text(message.text)))
    return entries


def _truncate_text(text: str) -> str:
    return truncate_middle(text, _MAX_RESULT_LENGTH)


def build_card(transaction: Transaction, item: Item, viewer: Actor, is_listed: bool) -> Card:
    """Return the card of `item` for `viewer`. If `is_listed`, it is abbreviated."""
    requester_id = item.actor["id"] if item.actor else None
    is_own = requester_id == viewer.id
    view = ConversationView.load(transaction, item.conversation) if item.conversation else None
    # Any caller can name a conversation, so check its owner.
    if view and view.actor_id == requester_id and not is_own:
        start_index = max(view.state.length - _RECENT_MESSAGE_COUNT, 0)
        entries = load_transcript(transaction, view, start_index)[-_RECENT_MESSAGE_COUNT:]
    else:
        view, entries = None, []
    if is_listed:
        for entry in entries:
            entry.text = truncate_middle(entry.text, _MAX_PREVIEW_LENGTH)
    is_complete = not is_listed or len(encode(replace(item, transcript=[]))) <= _MAX_LISTED_BYTES
    return Card(item, is_own, is_listed, is_complete, _build_fields(item.args), view, entries)


def build_conversation_cards(
    transaction: Transaction, view: ConversationView, viewer: Actor
) -> list[Card]:
    """Return the cards of the items in `view` that `viewer` may decide."""
    records, held_statuses = view.load_open_calls(transaction), (Status.PENDING, Status.UNKNOWN)
    items = [build_call_item(record) for record in records if record.status in held_statuses]
    if case := view.find_open_case(transaction):
        items.append(build_case_item(transaction, case))
    visible_items = (filter_item(item, viewer) for item in items)
    return [build_card(transaction, item, viewer, is_listed=True) for item in visible_items if item]


def _build_fields(args: Any) -> list[Field]:
    """Return the inputs for `args`: plain text where it survives an input, and otherwise JSON."""
    return [
        Field(name, value, is_json=False)
        if isinstance(value, str) and escape_line(value) == value
        else Field(name, dump_escaped_json(value), is_json=True)
        for name, value in (args if isinstance(args, dict) else {}).items()
    ]


def parse_edit(args: Any, inputs: list[str]) -> dict[str, Any]:
    """Return the `args` that `inputs` changes. Raises HandrailError if an input is invalid."""
    fields, changes = _build_fields(args), {}
    if len(inputs) != len(fields):
        raise HandrailError("The form doesn't match the call. Reload the page, and try again.")
    for field, text in zip(fields, inputs, strict=True):
        if text != field.text:
            try:
                changes[field.name] = loads(text) if field.is_json else text
            except ValueError:
                raise HandrailError(
                    f"Nothing was changed: `{field.name}` must be written as JSON, such as 12.50, "
                    'true or "text", with no currency symbol or thousands separator.'
                ) from None
    return changes

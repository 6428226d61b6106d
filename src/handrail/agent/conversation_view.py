"""Read-only access to a stored conversation, without its lease."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from handrail.agent.conversation import State, decode_message, decode_state
from handrail.agent.models.protocol import Message
from handrail.ledger.db.database import Transaction
from handrail.ledger.locks import is_leased
from handrail.ledger.stores import calls, cases, conversations


def load_stored_calls(transaction: Transaction, call_ids: Iterable[str]) -> list[calls.CallRecord]:
    """Return the record of each distinct id in `call_ids` that exists, with no timeout applied."""
    records = (calls.find_call(transaction, call_id) for call_id in dict.fromkeys(call_ids))
    return list(filter(None, records))


@dataclass(frozen=True)
class ConversationView:
    """A snapshot of a conversation's `state`. `is_leased` is true while a worker runs a turn."""

    id: str
    state: State
    created_at: float
    is_leased: bool

    @classmethod
    def load(cls, transaction: Transaction, conversation_id: str) -> Self | None:
        """Return the view of `conversation_id`, or None if it doesn't exist."""
        is_valid = conversation_id.isprintable()
        row = conversations.find_conversation(transaction, conversation_id) if is_valid else None
        return cls.from_row(row, transaction.now) if row else None

    @classmethod
    def from_row(cls, row: conversations.ConversationRow, now: float) -> Self:
        """Return the view of `row` at the time `now`."""
        state = decode_state(row.document)
        return cls(row.id, state, row.created_at, is_leased(row.worker, row.due, now))

    @property
    def actor_id(self) -> str:
        """The id of the conversation's owner."""
        return str(self.state.actor["id"])

    @property
    def status(self) -> str:
        """`working`, or else the status of the last reply."""
        return "working" if self.is_leased else self.state.reply_status

    def load_messages(self, transaction: Transaction, first: int = 0) -> list[Message]:
        """Return the stored messages from index `first` on."""
        return list(map(decode_message, conversations.load_messages(transaction, self.id, first)))

    def load_open_calls(self, transaction: Transaction) -> list[calls.CallRecord]:
        """Return the calls that were unsettled when last reported to the model."""
        return load_stored_calls(transaction, self.state.open_calls)

    def find_open_case(self, transaction: Transaction) -> cases.Case | None:
        """Return the conversation's escalation case, if it is open."""
        case = cases.find_case(transaction, self.state.case) if self.state.case else None
        return case if case and case.is_open else None

    def has_updates(self, transaction: Transaction) -> bool:
        """Return whether a handback or a call's outcome has yet to be reported to the model."""
        if self.state.case and not self.find_open_case(transaction):
            return True
        records = self.load_open_calls(transaction)
        return any(record.has_ended_since(self.state.open_calls[record.id]) for record in records)

"""A conversation that one worker has leased.

Changes are buffered in memory and written in the next transaction, so a turn needs no extra commit.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from handrail.actor import Actor
from handrail.agent.models.protocol import Message, Notice, Results, ToolResult, Turn
from handrail.backoff import sleep_before_poll
from handrail.errors import HandrailError, NoSuchConversation
from handrail.exact_json import dumps
from handrail.ledger import locks
from handrail.ledger.db.database import Ledger, Transaction
from handrail.ledger.stores import conversations

MAX_WAIT_SECONDS = 600.0
_FORMAT_1_SUMMARY_PREFIX = "[Handrail] Your own summary of the conversation so far:"


class State(msgspec.Struct, omit_defaults=True, kw_only=True):
    """The stored state of a conversation, apart from its messages."""

    actor: dict[str, Any]
    # Separates its idempotency keys from a caller's, and from an erased conversation's with its id.
    nonce: str
    # Identifies the instructions and tools that the current context began with.
    prompt_digest: str = msgspec.field(default="", name="brief")
    length: int = 0
    # The index of the first message that the model still sees. Earlier ones stay in the ledger.
    context_start: int = 0
    steps: int = 0
    turns_in_context: int = 0
    cost_usd: Decimal = Decimal(0)
    cost_at_handback: Decimal = msgspec.field(default=Decimal(0), name="cost_excused")

    # A size-bounded index of the dates and amounts in the first `figures_read` messages.
    figures: str = ""
    figures_read: int = 0
    has_more_figures: bool = False

    # Counted since the last user message, late outcome or handback.
    iterations: int = 0
    unusable_turns: int = msgspec.field(default=0, name="broken_turns")
    withheld_replies: int = 0
    attempts: dict[str, int] = {}

    # By id, the status last reported to the model for each unsettled call.
    open_calls: dict[str, str] = {}
    # The calls that no reply has included since they last changed.
    unreported_calls: list[str] = msgspec.field(default_factory=list, name="unreported")
    # The writes that replies have included since the user's last message.
    reported_writes: list[str] = []
    case: str | None = None
    stopped_because: str | None = None

    @property
    def reply_status(self) -> str:
        """`escalated`, `waiting` or `answered`."""
        return "escalated" if self.case else "waiting" if self.open_calls else "answered"


decode_state = msgspec.json.Decoder(State, float_hook=Decimal).decode
_message_decoder = msgspec.json.Decoder(Message)


def decode_message(body: str) -> Message:
    """Return the message whose stored JSON is `body`."""
    message: Message = _message_decoder.decode(body)
    # Upgrade from format 1, which has no `is_restart`: only this prefix identifies its summaries.
    if isinstance(message, Notice) and message.text.startswith(_FORMAT_1_SUMMARY_PREFIX):
        return replace(message, is_restart=True)
    if isinstance(message, Notice) and message.outcome:
        return replace(message, outcome=(message.outcome[0], _upgrade_result(message.outcome[1])))
    if isinstance(message, Results):
        return replace(message, results=tuple(map(_upgrade_result, message.results)))
    return message


def _upgrade_result(result: ToolResult) -> ToolResult:
    """Format 1 has no `truncated_at`: only a marker shows that a result is truncated."""
    if not result.truncated_at and result.text.endswith(" characters]"):
        offset = result.text.rfind(" [cut by Handrail: ")
        return result if offset < 0 else replace(result, truncated_at=offset)
    return result


def get_gate_text(message: Message | None) -> str:
    """Return the gate's text to the user if `message` stores one, or else ""."""
    return message.text if isinstance(message, Notice) and message.is_gate_text else ""


def get_answer_text(message: Message | None) -> str | None:
    """Return the text of `message` if it is a final answer that the user may see."""
    if isinstance(message, Turn) and message.stop == "done":
        return None if message.calls or message.is_withheld else message.text
    return None


class Conversation:
    """The state and context of `conversation_id` in `ledger`, for `worker` to lease and change."""

    def __init__(self, ledger: Ledger, conversation_id: str, worker: str) -> None:
        self.id = conversation_id
        self.state = State(actor={}, nonce=secrets.token_hex(8))
        # Every message from index `state.context_start` on.
        self.stored_context: list[Message] = []
        # What the model sees: `stored_context` without the gate's texts to the user.
        self.context: list[Message] = []
        self._ledger = ledger
        self._worker = worker
        # The worker that the row is expected to name. Any other means that the lease is lost.
        self._stored_worker: str | None = None
        self._is_stored = False
        # The digest of the actor's id.
        self._owner = ""
        self._unsaved_messages: list[Message] = []
        self._deferred_writes: list[Callable[[Transaction], object]] = []

    @cached_property
    def actor(self) -> Actor:
        """The owner, with the roles and attributes of their latest request."""
        return Actor(**self.state.actor)

    def set_actor(self, actor: Actor) -> None:
        """Use the roles and attributes of `actor` for all later calls."""
        self.actor, self.state.actor = actor, actor.to_json()

    def find_unanswered_turn(self) -> Turn | None:
        """Return the last message if it is a turn whose calls have no results yet."""
        turn = self.context[-1] if self.context else None
        if not (isinstance(turn, Turn) and turn.calls):
            return None
        # The text becomes each call's stated reason, which the user may see when confirming.
        return replace(turn, text="") if turn.is_withheld else turn

    def find_answer(self) -> str | None:
        """Return the model's final answer if that is the last message."""
        return get_answer_text(self.context[-1]) if self.context else None

    def load_history(self) -> list[Message]:
        """Return every message, including those before the context."""
        bodies: list[str] = []
        if self.state.context_start:
            with self._ledger.read() as transaction:
                bodies = conversations.load_messages(transaction, self.id)
        saved = map(decode_message, bodies[: self.state.context_start])
        unsaved_count = max(len(self._unsaved_messages) - len(self.stored_context), 0)
        return [*saved, *self._unsaved_messages[:unsaved_count], *self.stored_context]

    def append(self, message: Message) -> None:
        """Add `message`, which the next save stores."""
        self.stored_context.append(message)
        if not get_gate_text(message):
            self.context.append(message)
        self._unsaved_messages.append(message)
        self.state.length += 1

    def record_gate_text(self, gate_text: str) -> None:
        """Store `gate_text` for the user's history, unless only notices follow an equal one."""
        # The keys of an unanswered turn's calls derive from `state.length`, which must not change.
        if not gate_text or self.find_unanswered_turn():
            return
        for message in reversed(self.stored_context):
            if get_gate_text(message) == gate_text:
                return
            if get_gate_text(message) or not isinstance(message, Notice):
                break
        self.append(Notice(gate_text, is_gate_text=True))

    def clear_context(self) -> None:
        """Hide all messages so far from the model. They stay in the ledger."""
        self.stored_context, self.context = [], []
        self.state.context_start = self.state.length

    def defer_write(self, write: Callable[[Transaction], object]) -> None:
        """Call `write` in the transaction of the next save."""
        self._deferred_writes.append(write)

    @contextmanager
    def acquire_lease(self, actor: Actor | None, may_create: bool) -> Iterator[Transaction]:
        """Wait for the lease, load the conversation, and yield the transaction that acquires it.

        Raises `NoSuchConversation` if `actor` doesn't own it, or if it is missing and `may_create`
        is false. Raises `HandrailError` after `MAX_WAIT_SECONDS`.
        """
        started_at = time.monotonic()
        while True:
            with self._ledger.write() as transaction:
                if self._load_if_unleased(transaction, actor, may_create):
                    yield transaction
                    self.save_changes(transaction)
                    return
            elapsed_seconds = time.monotonic() - started_at
            if elapsed_seconds > MAX_WAIT_SECONDS:
                raise HandrailError(
                    f"Timed out after {MAX_WAIT_SECONDS:g} s waiting for the lease on "
                    f"conversation {self.id}. Retry later."
                )
            sleep_before_poll(elapsed_seconds, max_seconds=0.2)

    @contextmanager
    def begin_transaction(self, release: bool = False) -> Iterator[Transaction]:
        """Yield a write transaction that ends with `save_changes(transaction, release)`."""
        with self._ledger.write() as transaction:
            yield transaction
            self.save_changes(transaction, release)

    def commit_changes(self, release: bool = False) -> None:
        """Run `save_changes` with `release` in a transaction of its own."""
        with self._ledger.write() as transaction:
            self.save_changes(transaction, release)

    def save_changes(self, transaction: Transaction, release: bool = False) -> None:
        """Write buffered changes in `transaction`, and renew the lease or `release` it.

        Raises `HandrailError` if another worker has acquired the lease.
        """
        worker = None if release else self._worker
        expires_at = None if release else transaction.now + locks.LEASE_SECONDS
        document = dumps(self.state)
        row = conversations.ConversationRow(self.id, self._owner, expires_at, worker, document)
        if not self._is_stored:
            conversations.create_conversation(transaction, row)
        elif not conversations.update_conversation(transaction, row, self._stored_worker):
            raise HandrailError(
                f"The lease on conversation {self.id} expired, and another process has taken over."
            )
        first_index = self.state.length - len(self._unsaved_messages)
        for index, message in enumerate(self._unsaved_messages, first_index):
            conversations.append_message(transaction, self.id, index, dumps(message))
        for write in self._deferred_writes:
            write(transaction)
        transaction.after_commit.append(self._mark_saved)

    def _mark_saved(self) -> None:
        self._is_stored, self._stored_worker = True, self._worker
        self._unsaved_messages.clear()
        self._deferred_writes.clear()

    def _load_if_unleased(
        self, transaction: Transaction, actor: Actor | None, may_create: bool
    ) -> bool:
        row = conversations.find_conversation(transaction, self.id)
        self._owner = transaction.digest(actor.id) if actor else ""
        if row is None and may_create:
            return True
        if row is None or (actor and row.actor != self._owner):
            owner_clause = f" that belongs to {actor.id}" if actor else ""
            raise NoSuchConversation(f"There is no conversation {self.id!r}{owner_clause}.")
        if locks.is_leased(row.worker, row.due, transaction.now):
            return False
        self._is_stored, self._stored_worker, self._owner = True, row.worker, row.actor
        self.state = decode_state(row.document)
        bodies = conversations.load_messages(transaction, self.id, self.state.context_start)
        self.stored_context = list(map(decode_message, bodies))
        self.context = [message for message in self.stored_context if not get_gate_text(message)]
        return True

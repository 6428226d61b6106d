"""One agent conversation of an analysis, behind its own gate."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from handrail.actor import Actor
from handrail.agent.agent import Agent
from handrail.agent.conversation import decode_message, get_gate_text
from handrail.agent.conversation_view import ConversationView
from handrail.agent.models import protocol
from handrail.agent.models.protocol import Message, Model, OnText, Prompt, Turn
from handrail.errors import HandrailError, ModelError, RateLimited
from handrail.gate import MAX_MESSAGE_LENGTH, Call, Gate, close_case
from handrail.ledger.db.database import generate_id
from handrail.ledger.stores import cases, conversations

ProgressCallback = Callable[[str], None]
MAX_REMINDERS = 2
MAX_TOTAL_WAIT_SECONDS = 900.0
MAX_WAITS_PER_TURN = 3
# With no `Retry-After`, the waits of one turn add up to a per-minute limit's window.
DEFAULT_WAIT_SECONDS = 20.0


@dataclass
class WaitingModel:
    """Wraps `model` to wait out rate limits, because an analysis cannot be resumed later."""

    model: Model
    role: str
    on_progress: ProgressCallback
    # It runs before a turn's calls.
    after_turn: Callable[[], object] = lambda: None
    # The provider's error, if it rejected the latest request.
    rejection: protocol.RequestRejectedError | None = None
    remaining_seconds: float = MAX_TOTAL_WAIT_SECONDS

    @property
    def name(self) -> str:
        """The wrapped model's name."""
        return self.model.name

    def respond(self, prompt: Prompt, on_text: OnText | None = None) -> Turn:
        """Return the turn for `prompt`, streaming its text to `on_text`.

        Raises `ModelError` after `MAX_WAITS_PER_TURN` waits, or beyond `MAX_TOTAL_WAIT_SECONDS`.
        """
        self.rejection = None
        try:
            turn = self._respond_with_retries(prompt, on_text)
        except protocol.RequestRejectedError as rejection:
            self.rejection = rejection
            raise
        self.after_turn()
        return turn

    def _respond_with_retries(self, prompt: Prompt, on_text: OnText | None) -> Turn:
        for _ in range(MAX_WAITS_PER_TURN):
            try:
                return self.model.respond(prompt, on_text)
            except protocol.RetryLaterError as error:
                self._wait_for_retry(error)
        return self.model.respond(prompt, on_text)

    def _wait_for_retry(self, error: protocol.RetryLaterError) -> None:
        seconds = DEFAULT_WAIT_SECONDS if error.retry_after is None else error.retry_after
        if seconds > self.remaining_seconds:
            raise ModelError(
                f"{error} A wait of {seconds:.0f} s exceeds the {self.remaining_seconds:.0f} s "
                f"that remain of the limit of {MAX_TOTAL_WAIT_SECONDS:.0f} s."
            )
        self.remaining_seconds -= seconds
        self.on_progress(f"The {self.role} waits {seconds:.0f} s for its provider's rate limit")
        time.sleep(seconds)


class AgentSession:
    """Runs `model` as `role` for `actor` behind `gate`, and records why it stops."""

    def __init__(
        self, role: str, gate: Gate, model: Model, actor: Actor, on_progress: ProgressCallback
    ) -> None:
        self.role, self.gate, self.on_progress = role, gate, on_progress
        self.model = WaitingModel(model, role, on_progress)
        self.conversation = generate_id("conv")
        # Set once the model fails or reaches a limit.
        self.stop_reason: str | None = None
        self._actor = actor
        self._agent = Agent(gate, self.model)
        self._turn_count = 0

    def run_until(
        self, text: str, is_done: Callable[[], bool], get_reminder: Callable[[], str | None]
    ) -> None:
        """Send `text`, and run until `is_done`. Send `get_reminder()` if the model ends too early.

        Raises `RateLimited` if the actor's limit refuses the analyst's first message.
        """

        def poll_done() -> bool:
            if not is_done():
                self._turn_count += 1
                self.on_progress(f"The {self.role} is working: turn {self._turn_count}")
            return is_done()

        message: str | None = text
        for _ in range(1 + MAX_REMINDERS):
            if message is None or self.stop_reason:
                return
            if len(message) > MAX_MESSAGE_LENGTH:
                self.stop_reason = (
                    f"The message to the {self.role} exceeds {MAX_MESSAGE_LENGTH:,} characters."
                )
                return
            try:
                reply = self._agent.send(message, self._actor, self.conversation, until=poll_done)
            except (ModelError, RateLimited) as error:
                is_first_message = self.role == "analyst" and self._turn_count == 0
                if isinstance(error, RateLimited) and is_first_message:
                    raise
                self.stop_reason = f"The {self.role} stopped. {_describe_error(error)}"
                return
            if reply.status == "escalated":
                self.stop_reason = f"The {self.role} stopped, because {self._get_stop_reason()}"
                self._close_case()
            message = None if is_done() else get_reminder()

    def _get_stop_reason(self) -> str:
        with self.gate.ledger.read() as transaction:
            view = ConversationView.load(transaction, self.conversation)
        if not (view and view.state.stopped_because):
            return "it escalated to a human."
        return f"{view.state.stopped_because}. {self.model.rejection or ''}".rstrip()

    def _close_case(self) -> None:
        """Close the escalation case, because this conversation is never resumed."""
        with self.gate.ledger.write() as transaction:
            if case := cases.find_open_case(transaction, self._actor.to_json(), self.conversation):
                close_case(transaction, case, "The analysis has ended.")

    def call_action(self, action: str, **args: str) -> Call:
        """Call `action` with `args` on Handrail's behalf, in this conversation."""
        return self.gate.call(
            action,
            args,
            actor=self._actor,
            conversation=self.conversation,
            stated_reason="Handrail",
        )

    def list_calls(self, action: str) -> list[Call]:
        """Return this conversation's calls of `action`, oldest first."""
        entries = self.gate.audit.entries(conversation=self.conversation, action=action)
        return [self.gate.get(call) for call in dict.fromkeys(e["call"] for e in entries) if call]

    def load_messages(self) -> list[Message]:
        """Return the conversation's messages, except the gate's text."""
        with self.gate.ledger.read() as transaction:
            bodies = conversations.load_messages(transaction, self.conversation)
        return [message for message in map(decode_message, bodies) if not get_gate_text(message)]


def _describe_error(error: HandrailError) -> str:
    """Describe the cause of `error`, whose own message advises resuming, as only a chat can."""
    cause = error.__cause__
    if cause is None or not isinstance(error, ModelError):
        return str(error)
    is_expected = isinstance(cause, HandrailError)
    return str(cause) if is_expected else f"The model raised {type(cause).__name__}."

"""`Agent`, which leases a conversation, runs the loop on it and builds the reply."""

from collections.abc import Callable
from contextlib import suppress

from handrail.actor import Actor, validate_id
from handrail.agent.conversation import Conversation
from handrail.agent.dispatch import Dispatcher
from handrail.agent.loop import Loop
from handrail.agent.model_selection import choose_model
from handrail.agent.models.protocol import Model, OnText, UserText
from handrail.agent.prompt_store import PromptStore
from handrail.agent.reply import Reply, ReplyStream
from handrail.async_bridge import make_async
from handrail.errors import HandrailError, LedgerError, ModelError
from handrail.exact_json import replace_surrogates
from handrail.gate import MAX_MESSAGE_LENGTH, Gate
from handrail.ledger import locks
from handrail.ledger.db.database import generate_id


class Agent:
    """Runs conversations in which `model` acts only through `gate`.

    `model` is a `Model` or a spec, and defaults to the policy's. `base_url` overrides the
    provider's URL. Raises `HandrailError` if `model` is invalid.
    """

    def __init__(
        self, gate: Gate, model: Model | str | None = None, *, base_url: str | None = None
    ) -> None:
        self.gate = gate
        self.model = choose_model(gate.policy, model, base_url)
        self._prompt_store = PromptStore(gate)

    def send(
        self,
        text: str,
        actor: Actor,
        conversation: str | None = None,
        *,
        on_text: OnText | None = None,
        on_gate_text: OnText | None = None,
        until: Callable[[], bool] | None = None,
    ) -> Reply:
        """Append `text` from `actor` to `conversation`, or start one, and return the reply.

        Args:
            on_text: Receives the model's text in chunks, and then `Reply.gate_text`.
            on_gate_text: Receives `Reply.gate_text` instead of `on_text`.
            until: Called before each model request. The run ends early if it returns true.

        Raises:
            NoSuchConversation: `conversation` belongs to another actor.
            RateLimited: `actor` has exceeded the policy's `rate_limit`.
            ModelError: The model failed. `resume` continues the conversation.
            HandrailError: An argument is invalid.
        """
        if not isinstance(actor, Actor):
            raise HandrailError(
                f'`actor` must be an Actor, not {type(actor).__name__}. Pass actor=Actor("id").'
            )
        if not (isinstance(text, str) and text.strip()) or len(text) > MAX_MESSAGE_LENGTH:
            raise HandrailError(
                f"A message must be text of 1 to {MAX_MESSAGE_LENGTH:,} characters."
            )
        conversation_id = generate_id("conv") if conversation is None else conversation
        message, stream = UserText(replace_surrogates(text)), ReplyStream(on_text, on_gate_text)
        return self._run_loop(conversation_id, actor, message, stream, until)

    def resume(
        self,
        conversation: str,
        *,
        actor: Actor | None = None,
        on_text: OnText | None = None,
        on_gate_text: OnText | None = None,
    ) -> Reply:
        """Continue `conversation` after a decision, an outage or a crash, and return the reply.

        With no change, no model is called. `on_text`, `on_gate_text` and `ModelError`: see `send`.
        Raises `NoSuchConversation` if it doesn't exist, or if `actor` is given and doesn't own it.
        """
        return self._run_loop(conversation, actor, None, ReplyStream(on_text, on_gate_text))

    asend = make_async(send)
    aresume = make_async(resume)

    def _run_loop(
        self,
        conversation_id: str,
        actor: Actor | None,
        message: UserText | None,
        stream: ReplyStream,
        until: Callable[[], bool] | None = None,
    ) -> Reply:
        validate_id(conversation_id, "A conversation's id")
        gate = self.gate
        prompt_digest = self._prompt_store.save_snapshot(actor) if actor and message else ""
        with locks.hold_lease(gate.ledger, locks.CONVERSATION_RENEWAL, conversation_id) as worker:
            conversation = Conversation(gate.ledger, conversation_id, worker)
            dispatcher = Dispatcher(gate, conversation)
            with conversation.acquire_lease(actor, may_create=message is not None) as transaction:
                state = conversation.state
                state.prompt_digest = state.prompt_digest or prompt_digest
                if actor:
                    conversation.set_actor(actor)
                    if message:
                        gate.charge_message(transaction, actor)
                stalled_ids = dispatcher.find_stalled_calls(transaction, is_resume=not message)
                needs_recovery = bool(stalled_ids or conversation.find_unanswered_turn())
                if not needs_recovery:
                    dispatcher.append_updates(transaction, message)
            loop = Loop(gate, self.model, self._prompt_store, conversation, stream)
            try:
                if needs_recovery:
                    dispatcher.recover_calls(stalled_ids, message)
                loop.run(dispatcher, until)
            except BaseException as error:
                # After a `LedgerError`, memory may differ from the ledger, so let the lease expire.
                if not isinstance(error, LedgerError):
                    _release_after_error(conversation, dispatcher, stream, error)
                raise
            with conversation.begin_transaction(release=True) as transaction:
                reply = dispatcher.build_reply(transaction)
                state.unreported_calls = []
        stream.write_gate_text(reply.gate_text)
        return reply


def _release_after_error(
    conversation: Conversation, dispatcher: Dispatcher, stream: ReplyStream, error: BaseException
) -> None:
    """Save and release `conversation`. A stream that has started still gets the gate text."""
    gate_text = ""
    with suppress(HandrailError), conversation.begin_transaction(release=True) as transaction:
        reply = dispatcher.build_reply(transaction)
        gate_text = reply.gate_text
        if isinstance(error, ModelError):
            error.receipts = reply.receipts
    if stream.has_started:
        # An exception from a callback must not replace `error`.
        with suppress(Exception):
            stream.write_gate_text(gate_text)

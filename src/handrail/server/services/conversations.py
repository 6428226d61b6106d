"""Running the agent's turns, for a request or in the background, and sending late replies.

Each turn has a job in the outbox, so another process finishes the turn if this one exits.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from handrail.actor import Actor
from handrail.agent import managed_conversations as managed
from handrail.agent.conversation_view import ConversationView
from handrail.agent.reply import Reply
from handrail.errors import HandrailError, LedgerError, RateLimited
from handrail.exact_json import dumps
from handrail.ledger import locks
from handrail.ledger.db.database import Transaction, generate_id
from handrail.ledger.stores import outbox
from handrail.ledger.stores.outbox import Job
from handrail.ledger.stores.server_conversations import find_entry
from handrail.server.idempotency import Attempt
from handrail.server.jobs import events
from handrail.server.state import ServerState

QUEUE = "resume"


def send_message(
    state: ServerState,
    actor: Actor,
    text: str | None,
    conversation: str | None,
    attempt: Attempt,
    on_text: Callable[[str, str], None] | None = None,
    is_disconnected: Callable[[], bool] = lambda: False,
) -> Reply:
    """Send `text` from `actor` to `conversation` in `state`, or resume it if `text` is None.

    `on_text` receives the conversation's id and each chunk. If `is_disconnected()` at the end, the
    reply is also a late reply. `attempt` stores progress. Raises the errors of `Agent.send`.
    """
    if text is not None and not text.strip():
        raise HandrailError("A message can't be empty.")
    agent, ledger, job_id = state.runtime.agent, state.ledger, generate_id("turn")
    with locks.hold_lease(ledger, locks.JOB_RENEWAL, job_id) as worker:
        with ledger.write() as transaction:
            start, is_stored = _begin_attempt(transaction, actor, text, conversation, attempt)
            job = Job(job_id, QUEUE, start.conversation)
            outbox.add_job(transaction, job, actor.id, start.conversation, worker=worker)

        def end_turn(reply: Reply | None) -> None:
            # If the ledger fails, the job remains, and a worker resumes the conversation.
            with suppress(LedgerError), ledger.write() as transaction:
                delivered = 0
                if not is_disconnected():
                    delivered = managed.count_delivered_messages(transaction, start, actor, text)
                _finish_job(transaction, job, worker, actor.id, reply, delivered_count=delivered)

        on_chunk = partial(on_text, start.conversation) if on_text else None
        try:
            if text is None or is_stored:
                reply = agent.resume(start.conversation, actor=actor, on_text=on_chunk)
            else:
                reply = agent.send(text, actor, start.conversation, on_text=on_chunk)
        except HandrailError as error:
            if not isinstance(error, LedgerError):
                end_turn(None)
            if isinstance(error, RateLimited):
                # The message was not stored, so the next attempt must not search for it.
                with ledger.write() as transaction:
                    attempt.save_progress(transaction, "")
            raise
        end_turn(reply)
    if not is_stored:
        return reply
    with ledger.read() as transaction:
        return managed.rebuild_reply(transaction, start, actor, text, reply)


def build_resume_job(conversation: str) -> Job:
    """Return the job that resumes `conversation`."""
    return Job(f"resume {conversation}", QUEUE, conversation)


def run_resume_job(state: ServerState, job: Job, worker: str) -> bool:
    """As `worker` of `state`, resume the conversation of `job` and queue its reply. Return True."""
    with state.ledger.write() as transaction:
        view = ConversationView.load(transaction, job.body)
        entry = view and find_entry(transaction, view.actor_id, view.id)
        if not (view and entry and managed.needs_resume(transaction, view, entry)):
            # In this commit, so that a later update finds no job and adds one.
            outbox.finish_job(transaction, job.id, worker)
            return True
    previous_case = view.state.case
    reply, actor_id = state.runtime.agent.resume(view.id), view.actor_id
    with state.ledger.write() as transaction:
        view = ConversationView.load(transaction, job.body)
        delivered_count = view.state.length if view and not view.is_leased else 0
        # Reload, because a request may have delivered some messages in the meantime.
        entry = find_entry(transaction, actor_id, job.body)
        _finish_job(transaction, job, worker, actor_id, reply, delivered_count)
        destinations = state.runtime.destinations
        if view and entry and events.has_subscriber(destinations, "conversation.reply"):
            history = managed.load_history(transaction, view)
            unsent = [message for message in history.messages if message.index >= entry.delivered]
            is_newly_escalated = view.state.case not in (None, previous_case)
            if is_newly_escalated or any(message.role != "user" for message in unsent):
                event = events.build_reply_event(reply, history, unsent, view.state.actor)
                url, now = state.public_url, transaction.now
                for delivery in events.build_deliveries(destinations, url, event, now):
                    outbox.add_job(transaction, delivery, view.actor_id, view.id)
    return True


def _begin_attempt(
    transaction: Transaction,
    actor: Actor,
    text: str | None,
    conversation: str | None,
    attempt: Attempt,
) -> tuple[managed.TurnStart, bool]:
    """Return the start of the turn, and whether an earlier attempt has stored `text`."""
    if attempt.earlier_progress:
        start = msgspec.json.decode(attempt.earlier_progress, type=managed.TurnStart)
        managed.begin_turn(transaction, actor, start.conversation, may_create=text is not None)
        return start, managed.is_message_stored(transaction, start, text)
    if conversation is None:
        conversation = generate_id("conv")
    start = managed.begin_turn(transaction, actor, conversation, may_create=text is not None)
    attempt.save_progress(transaction, dumps(start))
    return start, False


def _finish_job(
    transaction: Transaction,
    job: Job,
    worker: str,
    actor_id: str,
    reply: Reply | None,
    delivered_count: int,
) -> None:
    outbox.finish_job(transaction, job.id, worker)
    # The audit consumer misses a call that ends during the turn, before it is recorded as open.
    if managed.record_delivery(transaction, actor_id, job.body, reply, delivered_count):
        outbox.add_job(transaction, build_resume_job(job.body), actor_id, job.body)

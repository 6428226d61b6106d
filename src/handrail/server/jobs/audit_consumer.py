"""Turning audit log entries into jobs.

The log holds the events of every process. A batch's jobs are committed together with its last
sequence number, so exactly one replica consumes each entry.
"""

from handrail.agent.conversation_view import ConversationView
from handrail.exact_json import decode
from handrail.gate import FINAL_EVENTS, iterate_calls
from handrail.ledger.audit import chain
from handrail.ledger.audit.chain import EntrySummary
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores import calls, cases, metadata, outbox
from handrail.ledger.stores.calls import CallRecord, Status
from handrail.ledger.stores.outbox import Job
from handrail.ledger.stores.server_conversations import find_entry
from handrail.server.jobs import events
from handrail.server.jobs.delivery import Event
from handrail.server.services import conversations
from handrail.server.settings import EventType
from handrail.server.state import ServerState

_CASE_EVENTS = {"escalation", "alert", "closed", "answered"}
_CALL_EVENTS = {*FINAL_EVENTS, "held", "approved", "confirmed", "deferred"}
# An unknown write has just had its own retries, so its job starts after a delay.
FIRST_RETRY_SECONDS = 2.0


def initialize_cursor(state: ServerState) -> None:
    """If `state` has no cursor, skip its ledger's history but queue approved and unknown calls."""
    with state.ledger.read() as transaction:
        if metadata.load_value(transaction, metadata.CONSUMED_SEQ) is not None:
            return
        head = chain.load_head(transaction)[0]
    unfinished = list(iterate_calls(state.ledger, (Status.APPROVED, Status.UNKNOWN)))
    with state.ledger.write() as transaction:
        if metadata.load_value(transaction, metadata.CONSUMED_SEQ) is None:
            metadata.save_value(transaction, metadata.CONSUMED_SEQ, head)
            for record in unfinished:
                outbox.add_job(transaction, _build_recovery_job(record))


def consume_batch(state: ServerState) -> bool:
    """Consume one batch from the audit log of `state`, and return whether more may remain."""
    # Read first, so that the write lock is held only to store the jobs.
    with state.ledger.read() as transaction:
        consumed_seq = _load_consumed_seq(transaction)
        summaries = chain.list_summaries(transaction, consumed_seq)
        if not summaries:
            return False
        head = chain.load_head(transaction)[0]
        batch = _Batch(transaction, state)
        for summary in summaries:
            batch.process_entry(summary)
    with state.ledger.write() as transaction:
        is_stale = batch.jobs and chain.has_erasure_after(transaction, head)
        if is_stale or _load_consumed_seq(transaction) != consumed_seq:
            return bool(is_stale)
        for job, actor_id, conversation in batch.jobs.values():
            delay = FIRST_RETRY_SECONDS if job.lane == Status.UNKNOWN else 0
            outbox.add_job(transaction, job, actor_id, conversation, delay=delay)
        if any(summary.event == "unfrozen" for summary in summaries):
            outbox.make_jobs_due(transaction, Status.APPROVED)
        metadata.save_value(transaction, metadata.CONSUMED_SEQ, summaries[-1].seq)
    for record, status in batch.status_changes:
        state.telemetry.record_call(record, status)
    return summaries[-1].seq < head


def _load_consumed_seq(transaction: Transaction) -> int:
    return int(metadata.load_value(transaction, metadata.CONSUMED_SEQ) or 0)


def _build_recovery_job(record: CallRecord) -> Job:
    """Return the job that runs or retries `record`, in the queue named after its status."""
    return Job(f"{record.status} {record.id}", record.status.value, record.id)


class _Batch:
    def __init__(self, transaction: Transaction, state: ServerState) -> None:
        self._destinations, self._public_url = state.runtime.destinations, state.public_url
        self._transaction = transaction
        self.jobs: dict[str, tuple[Job, str | None, str | None]] = {}
        self.status_changes: list[tuple[CallRecord, str]] = []

    def process_entry(self, summary: EntrySummary) -> None:
        if summary.call and summary.event in _CALL_EVENTS:
            if record := calls.find_call(self._transaction, summary.call):
                self._process_call(summary, record)
        elif summary.event in _CASE_EVENTS:
            payload = chain.load_row(self._transaction, summary.seq).payload
            if case := payload and cases.find_case(self._transaction, decode(payload)["detail"]):
                self._process_case(summary.event, case)

    def _process_call(self, summary: EntrySummary, record: CallRecord) -> None:
        status = Status(summary.status or "")
        if status is Status.APPROVED:
            if record.status is Status.APPROVED:
                self._add_job(_build_recovery_job(record))
            return
        if summary.event in ("approved", "confirmed"):
            return
        self.status_changes.append((record, status.value))
        if status is Status.PENDING:
            self._queue_call_event("call.held", record)
            return
        if status is not Status.UNKNOWN:
            if record.was_held or (record.effect == "write" and record.execution.sent_at):
                self._queue_call_event("call.settled", record)
        elif record.status is Status.UNKNOWN:
            job = _build_recovery_job(record)
            # Each failed retry ends as `unknown` again, which is not a new event.
            if job.id not in self.jobs and not outbox.has_job(self._transaction, job.id):
                self._add_job(job)
                self._queue_call_event("call.unknown", record)
        for conversation in (record.conversation, *record.joined):
            self._queue_resume(conversation, record.actor["id"], waiting_on=record.id)

    def _process_case(self, event: str, case: cases.Case) -> None:
        if event == case.kind:
            self._queue_event(events.build_case_event(self._transaction, case))
        elif case.actor:
            self._queue_resume(case.conversation, case.actor["id"])

    def _queue_resume(self, conversation: str | None, actor_id: str, waiting_on: str = "") -> None:
        entry = conversation and find_entry(self._transaction, actor_id, conversation)
        if entry and entry.is_server_managed:
            view = ConversationView.load(self._transaction, entry.conversation)
            if view and (not waiting_on or waiting_on in view.state.open_calls):
                self._add_job(conversations.build_resume_job(view.id), actor_id, view.id)

    def _queue_call_event(self, kind: EventType, record: CallRecord) -> None:
        if events.has_subscriber(self._destinations, kind):
            self._queue_event(events.build_call_event(kind, record))

    def _queue_event(self, event: Event) -> None:
        now = self._transaction.now
        for job in events.build_deliveries(self._destinations, self._public_url, event, now):
            self._add_job(job, event.actor["id"] if event.actor else None, event.conversation)

    def _add_job(
        self, job: Job, actor_id: str | None = None, conversation: str | None = None
    ) -> None:
        self.jobs[job.id] = (job, actor_id, conversation)

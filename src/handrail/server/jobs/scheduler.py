"""The background thread that watches the ledger and dispatches jobs."""

import logging
import math
import time
from collections.abc import Callable
from threading import Thread

from handrail.gate import reassign_items
from handrail.ledger.audit import chain
from handrail.ledger.db.listener import ChangeListener
from handrail.ledger.stores import idempotency, outbox, tokens, uploads
from handrail.server.jobs import audit_consumer
from handrail.server.jobs.workers import Workers
from handrail.server.logs import log_event, log_failure
from handrail.server.state import ServerState

_SWEEP_SECONDS = 0.5
_CLEANUP_SECONDS = 300
_ORPHANED_JOB_TTL_SECONDS = 7 * 86_400


class Scheduler:
    """Runs the periodic steps and the workers of the server `state`."""

    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._ledger = state.ledger
        self._workers = Workers(state)
        self._thread = Thread(target=self._run_loop, name="handrail-background", daemon=True)
        self._last_run_at: dict[Callable[[], object], float] = {}
        self._adopted_runtime: object = None
        self._notified_seq: int | None = None

    def start_thread(self) -> None:
        """Start the background thread."""
        audit_consumer.initialize_cursor(self._state)
        self._thread.start()

    def close(self) -> None:
        """Wait for the jobs in flight. The others stay in the outbox."""
        self._state.stopping.set()
        self._thread.join()
        self._workers.shut_down_pool()

    def _run_loop(self) -> None:
        listener = ChangeListener(self._ledger, self._state.stopping)
        steps: list[tuple[Callable[[], object], float]] = [
            (self._wake_waiters, 0),
            (self._apply_policy, 0),
            (self._apply_timeouts, _SWEEP_SECONDS),
            (self._consume_audit_log, 0),
            (self._workers.start_due_jobs, 0),
            (self._delete_expired_rows, _CLEANUP_SECONDS),
        ]
        while not self._state.stopping.is_set():
            # Steps fail independently, so that a fault in one doesn't stop approvals from expiring.
            results = [self._run_step(step, interval_seconds) for step, interval_seconds in steps]
            if not all(results):
                self._state.stopping.wait(1)
            listener.wait()
        listener.close()

    def _run_step(self, step: Callable[[], object], interval_seconds: float) -> bool:
        if time.monotonic() - self._last_run_at.get(step, -math.inf) < interval_seconds:
            return True
        self._last_run_at[step] = time.monotonic()
        try:
            step()
        except Exception as error:
            log_failure("background work failed", error)
            return False
        return True

    def _apply_policy(self) -> None:
        runtime = self._state.runtime
        if runtime is not self._adopted_runtime:
            reassign_items(self._ledger, runtime.gate.policy)
            with self._ledger.read() as transaction:
                sizes = outbox.count_jobs(transaction)
            queue_names = {queue.name for queue in self._workers.list_queues()}
            if orphans := sum(size for queue, size in sizes.items() if queue not in queue_names):
                message = "events wait for a destination that is not in the policy"
                log_event(message, logging.WARNING, events=orphans)
            self._adopted_runtime = runtime

    def _consume_audit_log(self) -> None:
        deadline = time.monotonic() + _SWEEP_SECONDS
        while audit_consumer.consume_batch(self._state) and time.monotonic() < deadline:
            pass

    def _wake_waiters(self) -> None:
        with self._ledger.read() as transaction:
            head, last_seq = chain.load_head(transaction)[0], self._notified_seq
            if self._state.waiters and head != last_seq:
                summaries = [] if last_seq is None else chain.list_summaries(transaction, last_seq)
                is_complete = bool(summaries) and summaries[-1].seq >= head
                call_ids = {summary.call or "" for summary in summaries}
                self._state.waiters.notify_changes(call_ids if is_complete else None)
        self._notified_seq = head

    def _apply_timeouts(self) -> None:
        self._state.gate.apply_timeouts()
        with self._ledger.read() as transaction:
            abandoned = outbox.list_abandoned_jobs(transaction)
        for job_id, worker in abandoned:
            with self._ledger.write_concurrently() as transaction:
                outbox.postpone_job(transaction, job_id, worker, 0)
        if self._state.loader.close_idle_gates():
            # Work under the old policy may have held calls for the old approvers.
            self._adopted_runtime = None

    def _delete_expired_rows(self) -> None:
        with self._ledger.write() as transaction:
            tokens.delete_expired_tokens(transaction)
            if dropped := outbox.delete_stale_jobs(transaction, _ORPHANED_JOB_TTL_SECONDS):
                log_event("events with no destination were dropped", logging.ERROR, events=dropped)
            expired = uploads.list_expired_uploads(transaction)
        for upload_id in expired:
            with self._ledger.write() as transaction:
                uploads.delete_upload(transaction, upload_id)
        deleted_count = 1
        while deleted_count:
            with self._ledger.write() as transaction:
                deleted_count = idempotency.delete_expired_requests(transaction)

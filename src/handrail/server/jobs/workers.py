"""Claiming jobs from the outbox, running them, and retrying those that fail."""

import logging
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from threading import Lock

from handrail.backoff import compute_backoff
from handrail.errors import LedgerError
from handrail.ledger import locks
from handrail.ledger.stores import outbox
from handrail.ledger.stores.calls import Status
from handrail.ledger.stores.outbox import Job
from handrail.server.jobs.delivery import DeliveryError, Destination
from handrail.server.logs import log_event, log_failure
from handrail.server.services import analyses, conversations
from handrail.server.state import ServerState

INITIAL_DELAY_SECONDS = 1.0
# A job, its worker, and that worker's lease.
ClaimedJob = tuple[Job, str, ExitStack]


@dataclass(frozen=True)
class JobQueue:
    """A queue in the outbox, with its handler, concurrency and retry limits."""

    name: str
    kind: str
    # Takes the job and its worker, and returns whether the job is finished.
    handler: Callable[[Job, str], bool]
    thread_count: int
    # Between attempts, in seconds.
    max_delay: float = 3600
    # About three days, at that delay.
    max_attempts: int | None = 85


class Workers:
    """Runs the jobs of the server `state` in a thread pool."""

    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._ledger = state.ledger
        self._pool = ThreadPoolExecutor(1024, "handrail-work")
        self._active_counts: Counter[str] = Counter()
        self._count_lock = Lock()

    def start_due_jobs(self) -> None:
        """Start the jobs that are due, up to each queue's `thread_count`."""
        queues = self.list_queues()
        with self._ledger.read() as transaction:
            due_queues = [queue for queue in queues if outbox.has_due_job(transaction, queue.name)]
        for queue in due_queues:
            while self._active_counts[queue.name] < queue.thread_count and (
                claimed := self._claim_job(queue)
            ):
                self._adjust_active_count(queue, 1)
                self._pool.submit(self._drain_queue, queue, claimed)

    def shut_down_pool(self) -> None:
        """Shut down the thread pool, and wait for the jobs in flight."""
        self._pool.shutdown()

    def list_queues(self) -> list[JobQueue]:
        """Return the queues of the current policy."""
        resume = partial(conversations.run_resume_job, self._state)
        analyze = partial(analyses.run_analysis_job, self._state)
        recover = partial(_recover_call, self._state)
        queues = [
            JobQueue(conversations.QUEUE, "resume", resume, 256, max_delay=600, max_attempts=150),
            JobQueue(analyses.QUEUE, "analysis", analyze, 2),
            JobQueue(Status.APPROVED, "approved", recover, 16, max_delay=30, max_attempts=None),
            JobQueue(Status.UNKNOWN, "unknown", recover, 16, max_attempts=None),
        ]
        for destination in self._state.runtime.destinations:
            deliver = partial(_deliver_event, destination)
            queues.append(JobQueue(destination.queue, destination.kind, deliver, 4))
        return queues

    def _claim_job(self, queue: JobQueue) -> ClaimedJob | None:
        if self._state.stopping.is_set():
            return None
        with ExitStack() as lease:
            worker = lease.enter_context(locks.hold_lease(self._ledger, locks.JOB_RENEWAL, ""))
            with self._ledger.write_concurrently() as transaction:
                job = outbox.claim_job(transaction, queue.name, worker)
            return (job, worker, lease.pop_all()) if job else None

    def _drain_queue(self, queue: JobQueue, claimed: ClaimedJob | None) -> None:
        try:
            while claimed:
                job, worker, lease = claimed
                with lease:
                    self._run_job(queue, job, worker)
                claimed = self._claim_job(queue)
        except LedgerError as error:
            log_failure("ledger unavailable; the job will be retried", error)
        finally:
            self._adjust_active_count(queue, -1)

    def _run_job(self, queue: JobQueue, job: Job, worker: str) -> None:
        fields = {"kind": queue.kind, "attempt": job.attempts}
        try:
            outcome = "done" if queue.handler(job, worker) else "waiting"
        except DeliveryError as error:
            outcome = "failed"
            log_event("not delivered", logging.WARNING, **fields, delivery=job.id, cause=str(error))
        except Exception as error:
            outcome = "failed"
            log_failure("job failed", error, **fields)
        if outcome == "failed" and queue.max_attempts and job.attempts >= queue.max_attempts:
            outcome = "abandoned"
            log_event("job abandoned", logging.ERROR, **fields)
        self._state.telemetry.record_job(queue.kind, outcome)
        with self._ledger.write_concurrently() as transaction:
            if outcome in ("done", "abandoned"):
                outbox.finish_job(transaction, job.id, worker)
            else:
                delay = compute_backoff(job.attempts - 1, INITIAL_DELAY_SECONDS, queue.max_delay)
                outbox.postpone_job(transaction, job.id, worker, delay)

    def _adjust_active_count(self, queue: JobQueue, change: int) -> None:
        with self._count_lock:
            self._active_counts[queue.name] += change


def _recover_call(state: ServerState, job: Job, _worker: str) -> bool:
    """Run an approved call or retry an unknown one. Return whether it has left that status."""
    gate = state.gate
    gate.recover([job.body])
    return gate.get(job.body).status not in (job.lane, Status.RUNNING)


def _deliver_event(destination: Destination, job: Job, _worker: str) -> bool:
    destination.send_body(job.id, job.body)
    return True

"""A durable job queue for deliveries, resumptions and recoveries.

One worker at a time claims a job, and each job runs at least once.
"""

from typing import NamedTuple

import sqlalchemy as sql

from handrail.ledger.db.database import (
    Statement,
    Transaction,
    build_insert_if_absent,
    equals_parameter,
)
from handrail.ledger.db.schema import outbox
from handrail.ledger.locks import LEASE_SECONDS, is_lease_lost


class Job(NamedTuple):
    """A queued job. `lane` is the name of its queue."""

    id: str
    lane: str
    body: str
    # The number of claims, including the current one.
    attempts: int = 0


_NOW = sql.bindparam("now", type_=sql.Double)
_IS_OWNED = (outbox.c.id == sql.bindparam("job"), outbox.c.worker == sql.bindparam("holder"))
_NEXT_DUE = (
    sql.select(outbox.c.id)
    .where(outbox.c.lane == sql.bindparam("queue"), outbox.c.due <= _NOW)
    .order_by(outbox.c.due)
    .limit(1)
)
_FIND_DUE = Statement(_NEXT_DUE)
_CLAIM = Statement(
    outbox.update()
    .where(outbox.c.id == _NEXT_DUE.with_for_update(skip_locked=True).scalar_subquery())
    .values(
        worker=sql.bindparam("holder"), due=sql.bindparam("until"), attempts=outbox.c.attempts + 1
    )
    .returning(*(outbox.c[name] for name in Job._fields))
)
_ADD = build_insert_if_absent(outbox)
_FIND = Statement(sql.select(outbox.c.id).where(equals_parameter(outbox.c.id)))
_FINISH = Statement(outbox.delete().where(*_IS_OWNED))
_POSTPONE = Statement(
    outbox.update().where(*_IS_OWNED).values(worker=sql.null(), due=sql.bindparam("until"))
)
_MAKE_DUE = Statement(
    outbox.update()
    .where(outbox.c.lane == sql.bindparam("queue"), outbox.c.worker.is_(None))
    .values(due=_NOW)
)
_LIST_CLAIMED = Statement(
    sql.select(outbox.c.id, outbox.c.worker, outbox.c.due).where(outbox.c.worker.is_not(None))
)
_DELETE_STALE = Statement(outbox.delete().where(outbox.c.due < sql.bindparam("before")))
_COUNT_BY_QUEUE = Statement(sql.select(outbox.c.lane, sql.func.count()).group_by(outbox.c.lane))


def add_job(
    transaction: Transaction,
    job: Job,
    actor_id: str | None = None,
    conversation: str | None = None,
    *,
    worker: str | None = None,
    delay: float = 0,
) -> None:
    """Queue `job` unless its id is queued: claimed by `worker`, or else due in `delay` seconds.

    Erasing `actor_id` or `conversation` deletes the job.
    """
    transaction.execute(
        _ADD,
        **job._asdict(),
        due=transaction.now + (LEASE_SECONDS if worker else delay),
        worker=worker,
        actor=transaction.digest(actor_id) if actor_id else None,
        conversation=conversation,
    )
    transaction.should_notify = True


def has_job(transaction: Transaction, job_id: str) -> bool:
    """Return whether the job `job_id` is queued or claimed."""
    return transaction.fetch_one(_FIND, id=job_id) is not None


def has_due_job(transaction: Transaction, queue: str) -> bool:
    """Return whether `queue` has a job that can be claimed now."""
    return transaction.fetch_one(_FIND_DUE, queue=queue, now=transaction.now) is not None


def claim_job(transaction: Transaction, queue: str, worker: str) -> Job | None:
    """Lease the earliest due job in `queue` to `worker` and return it, or return None."""
    now, until = transaction.now, transaction.now + LEASE_SECONDS
    row = transaction.fetch_one(_CLAIM, queue=queue, now=now, holder=worker, until=until)
    return Job._make(row) if row else None


def finish_job(transaction: Transaction, job_id: str, worker: str) -> None:
    """Delete the job `job_id` if `worker` still holds it."""
    transaction.execute(_FINISH, job=job_id, holder=worker)


def postpone_job(transaction: Transaction, job_id: str, worker: str, seconds: float) -> None:
    """Release the job `job_id` if `worker` still holds it, and make it due in `seconds`."""
    transaction.execute(_POSTPONE, job=job_id, holder=worker, until=transaction.now + seconds)


def make_jobs_due(transaction: Transaction, queue: str) -> None:
    """Make every unclaimed job in `queue` due now."""
    transaction.execute(_MAKE_DUE, queue=queue, now=transaction.now)


def list_abandoned_jobs(transaction: Transaction) -> list[tuple[str, str]]:
    """Return `(job_id, worker)` for each claimed job whose lease is lost."""
    rows, now = transaction.fetch_all(_LIST_CLAIMED), transaction.now
    return [(job_id, worker) for job_id, worker, due in rows if is_lease_lost(worker, due, now)]


def delete_stale_jobs(transaction: Transaction, seconds: float) -> int:
    """Delete the jobs that are overdue by more than `seconds`, and return the row count."""
    return transaction.execute(_DELETE_STALE, before=transaction.now - seconds)


def count_jobs(transaction: Transaction) -> dict[str, int]:
    """Return the job count of each non-empty queue."""
    return dict(transaction.fetch_all(_COUNT_BY_QUEUE))

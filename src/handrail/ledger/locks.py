"""Worker leases, fact locks and action freezes.

A lease distinguishes a slow worker from a dead one: the leased row stores the worker's id and a
deadline, which a background thread extends while the work runs. A fact lock records which write
holds a fact and when the fact last changed. A freeze blocks an action.
"""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sql

from handrail.errors import LedgerError
from handrail.ledger.db.database import (
    Ledger,
    Statement,
    Transaction,
    build_upsert,
    equals_parameter,
)
from handrail.ledger.db.schema import calls, conversations, fact_locks, freezes, outbox, requests

LEASE_SECONDS = 30.0


def _build_renewal(table: sql.Table) -> Statement:
    is_owned = (table.c.id == sql.bindparam("row")) & (table.c.worker == sql.bindparam("holder"))
    return Statement(table.update().where(is_owned).values(due=sql.bindparam("until")))


CALL_RENEWAL = _build_renewal(calls)
CONVERSATION_RENEWAL = _build_renewal(conversations)
REQUEST_RENEWAL = _build_renewal(requests)
# Matches on the worker alone, because its lease starts before it claims a job.
JOB_RENEWAL = Statement(
    outbox.update()
    .where(outbox.c.worker == sql.bindparam("holder"))
    .values(due=sql.bindparam("until"))
)

# By worker id: the ledger, the renewal statement and the row id. One thread renews them all.
_active_leases: dict[str, tuple[Ledger, Statement, str]] = {}
_renewal_thread: threading.Thread | None = None
_thread_start_lock = threading.Lock()


@contextmanager
def hold_lease(ledger: Ledger, renewal: Statement, row: str) -> Iterator[str]:
    """Yield a new worker id, and renew its lease on `row` with `renewal` until the block exits."""
    global _renewal_thread
    worker = f"{_get_machine_id()}:{os.getpid()}:{os.urandom(6).hex()}"
    if _renewal_thread is None:
        with _thread_start_lock:
            if _renewal_thread is None:
                _renewal_thread = threading.Thread(
                    target=_run_renewal_loop, name="handrail-leases", daemon=True
                )
                _renewal_thread.start()
    _active_leases[worker] = (ledger, renewal, row)
    try:
        yield worker
    finally:
        _active_leases.pop(worker, None)


def has_active_leases(ledger: Ledger) -> bool:
    """Return whether this process holds any lease in `ledger`."""
    return any(owner is ledger for owner, _, _ in list(_active_leases.values()))


def is_leased(worker: str | None, due: float | None, now: float) -> bool:
    """Return whether `worker` is set and its lease, with deadline `due`, is valid at `now`."""
    return bool(worker and not is_lease_lost(worker, due or 0, now))


def is_lease_lost(worker: str, due: float, now: float) -> bool:
    """Return whether `now` has reached `due`, or `worker` ran on this machine and has exited."""
    if now >= due:
        return True
    machine_id, pid, _ = worker.split(":")
    if not machine_id or machine_id != _get_machine_id():
        return False
    if int(pid) == os.getpid():
        return worker not in _active_leases
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


@cache
def _get_machine_id() -> str:
    """Return an id of this boot and PID namespace, or "" on platforms other than Linux."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""
    return hashlib.sha256(f"{boot_id}{namespace}".encode()).hexdigest()[:12]


def _run_renewal_loop() -> None:
    while True:
        time.sleep(LEASE_SECONDS / 6)
        renew_leases()


def renew_leases() -> None:
    """Extend every lease of this process by `LEASE_SECONDS`. A `LedgerError` is only logged."""
    leases = list(_active_leases.items())
    for ledger in {ledger for _, (ledger, _, _) in leases}:
        try:
            with ledger.write() as transaction:
                until = transaction.now + LEASE_SECONDS
                for worker, (owner, renewal, row) in leases:
                    if owner is ledger:
                        transaction.execute(renewal, row=row, holder=worker, until=until)
        except LedgerError as error:
            logging.getLogger("handrail").warning("Lease renewal failed: %s", error)


def _reset_after_fork() -> None:
    global _renewal_thread, _thread_start_lock
    _active_leases.clear()
    _get_machine_id.cache_clear()
    _renewal_thread, _thread_start_lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


_LOAD_LOCK = Statement(fact_locks.select().where(equals_parameter(fact_locks.c.key)))
_SAVE_LOCK = build_upsert(fact_locks)
_IS_HELD_BY_OTHER = fact_locks.c.holder != sql.bindparam("call")
_RELEASE_LOCK = Statement(
    fact_locks.update()
    .where(fact_locks.c.key == sql.bindparam("fact"))
    .values(
        holder=sql.case((_IS_HELD_BY_OTHER, fact_locks.c.holder)),
        reserved_until=sql.case((_IS_HELD_BY_OTHER, fact_locks.c.reserved_until)),
        changed_seq=sql.func.coalesce(sql.bindparam("seq"), fact_locks.c.changed_seq),
    )
)


class FactLock(NamedTuple):
    """The lock on the fact `key`. `holder` is the id of the call that holds it, if any."""

    key: str
    holder: str | None = None
    # Set while the holder refetches the fact. A running write's lock has no deadline.
    reserved_until: float | None = None
    # The `seq` of the audit entry that finalized the last write on this fact.
    changed_seq: int = 0


def load_fact_lock(transaction: Transaction, key: str) -> FactLock:
    """Return the lock for `key`, or an unheld lock if none is stored."""
    return FactLock(*transaction.fetch_one(_LOAD_LOCK, key=key) or (key,))


def acquire_fact_lock(
    transaction: Transaction, lock: FactLock, call_id: str, until: float | None = None
) -> None:
    """Assign `lock` to `call_id`, as a reservation that expires at `until` if that is given."""
    transaction.execute(
        _SAVE_LOCK, key=lock.key, holder=call_id, reserved_until=until, changed_seq=lock.changed_seq
    )


def release_fact_lock(
    transaction: Transaction, key: str, call_id: str, changed_seq: int | None = None
) -> None:
    """Release the lock on `key` if `call_id` holds it, and store `changed_seq` if given."""
    transaction.execute(_RELEASE_LOCK, fact=key, call=call_id, seq=changed_seq)


ALL_ACTIONS = "*"

_LIST_FREEZES = Statement(sql.select(freezes.c.action).order_by(freezes.c.action))
_ADD_FREEZE = build_upsert(freezes)
_REMOVE_FREEZE = Statement(freezes.delete().where(equals_parameter(freezes.c.action)))


def list_freezes(transaction: Transaction) -> list[str]:
    """Return the sorted names of the frozen actions, which may include `ALL_ACTIONS`."""
    return [action for (action,) in transaction.fetch_all(_LIST_FREEZES)]


def add_freeze(transaction: Transaction, action: str) -> None:
    """Freeze `action`, which is an action name or `ALL_ACTIONS`."""
    transaction.execute(_ADD_FREEZE, action=action)


def remove_freeze(transaction: Transaction, action: str) -> None:
    """Remove the freeze on `action`, if there is one."""
    transaction.execute(_REMOVE_FREEZE, action=action)

"""SQLite and PostgreSQL specifics: durable connections and the write lock."""

import os
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from handrail.errors import LedgerError, build_missing_extra_error

LOCK_TIMEOUT_SECONDS = 30
CHANNEL = "handrail"
_ADVISORY_LOCK = int.from_bytes(b"handrail")
# `Ledger` begins and ends transactions explicitly, so the pool has nothing to reset.
_POOL_OPTIONS: dict[str, Any] = {
    "poolclass": sql.QueuePool,
    "pool_size": 15,
    "max_overflow": 10,
    "pool_reset_on_return": None,
    "pool_use_lifo": True,
    "isolation_level": "AUTOCOMMIT",
    "hide_parameters": True,
}


@dataclass(frozen=True)
class Backend:
    """An engine, its display name, and the SQL that differs between databases."""

    engine: sql.Engine
    name: str
    # Serializes writers, which the audit chain requires and which makes check-then-write atomic.
    begin_write: str
    # Removes the content of deleted rows from the database files.
    purge: tuple[str, ...] = ()
    # Detects a broken connection before a read uses it.
    ping: str | None = None
    commit_with_notify: str = "COMMIT"

    @property
    def is_local(self) -> bool:
        """Whether the database is a SQLite file."""
        return self.engine.dialect.name == "sqlite"


def create_backend(location: str, create: bool) -> Backend:
    """Return the backend for `location`, a path or a URL.

    Raises `LedgerError` if `location` is invalid, or is a missing file and `create` is false.
    """
    if "://" not in location:
        return _create_sqlite_backend(Path(location).expanduser().absolute(), create)
    try:
        url = sql.make_url(location)
    except (sql.exc.ArgumentError, ValueError):
        raise LedgerError("The ledger's URL is malformed: use postgresql://HOST/NAME.") from None
    if url.get_backend_name() == "sqlite" and url.database:
        return create_backend(url.database, create)
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise LedgerError("A ledger is the path of a SQLite file, or a postgresql:// URL.")
    return _create_postgresql_backend(url.set(drivername="postgresql+psycopg"))


def _create_sqlite_backend(path: Path, create: bool) -> Backend:
    if not (create or path.exists()):
        raise LedgerError(f"There is no ledger at {path}. Name one with --db or --policy.")
    try:
        # SQLite gives its -wal and -shm files this file's mode.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        if path.is_file() and path.stat().st_size == 0:
            path.chmod(0o600)
    except OSError as error:
        raise LedgerError(f"Can't create the ledger {path}: {error.strerror}.") from None

    def open_connection() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, check_same_thread=False)
        connection.execute("PRAGMA synchronous=FULL")
        # On macOS a plain fsync leaves the data in the drive's cache.
        connection.execute("PRAGMA fullfsync=ON")
        _enable_wal(connection)
        return connection

    engine = sql.create_engine(
        "sqlite://", creator=open_connection, paramstyle="named", **_POOL_OPTIONS
    )
    purge = ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)")
    return Backend(engine, str(path), "BEGIN IMMEDIATE", purge)


def _enable_wal(connection: sqlite3.Connection) -> None:
    # If two processes enable WAL concurrently, SQLite fails one without calling the busy handler.
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL").fetchall()
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
            if not is_busy or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
        else:
            return


def _create_postgresql_backend(url: sql.URL) -> Backend:
    defaults = {"connect_timeout": "10", "client_encoding": "utf8"}
    try:
        engine = sql.create_engine(url.set(query={**defaults, **url.query}), **_POOL_OPTIONS)
    except ImportError:
        raise build_missing_extra_error("postgres", "A ledger on PostgreSQL") from None

    @sql.event.listens_for(engine, "connect")
    def configure_session(connection: Any, _: Any) -> None:
        connection.execute(
            f"SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s';"
            # A stalled process must not hold the write lock indefinitely.
            f"SET idle_in_transaction_session_timeout = '{LOCK_TIMEOUT_SECONDS}s';"
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )

    # Under a stricter level, the snapshot would be taken before the lock is granted.
    begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"
    name = str(url.set(drivername="postgresql", query={}))
    return Backend(
        engine, name, begin, ping="SELECT 1", commit_with_notify=f"NOTIFY {CHANNEL}; COMMIT"
    )

"""The ledger's connections, transactions and precompiled SQL statements.

Statements are compiled once and run on the driver's cursor, because SQLAlchemy's
`Connection.execute` costs several times as much as SQLite does for statements this small.
"""

import hashlib
import importlib
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.engine import Dialect

from handrail import faults
from handrail.errors import LedgerError
from handrail.exact_json import encode_canonical
from handrail.ledger.db.backends import create_backend
from handrail.ledger.db.schema import FORMAT, settings

Row = tuple[Any, ...]
ClauseBuilder = Callable[[Dialect], sql.ClauseElement]


class Statement:
    """A statement that is compiled once per dialect. `build` is a clause, or returns one."""

    def __init__(self, build: sql.ClauseElement | ClauseBuilder) -> None:
        self._build = build
        self._compiled: dict[str, tuple[str, dict[str, Any]]] = {}

    def compile(self, dialect: Dialect) -> tuple[str, dict[str, Any]]:
        """Return the SQL text for `dialect`, and the statement's constant parameter values."""
        if dialect.name not in self._compiled:
            build = self._build
            clause = build if isinstance(build, sql.ClauseElement) else build(dialect)
            compiled = clause.compile(dialect=dialect)
            parameters = compiled.params or {}
            constants = {name: value for name, value in parameters.items() if value is not None}
            self._compiled[dialect.name] = (str(compiled), constants)
        return self._compiled[dialect.name]


def build_upsert(table: sql.Table) -> Statement:
    """Return a statement that inserts a row into `table`, or updates it on a key conflict."""
    return _build_insert(table, [column.name for column in table.c if not column.primary_key])


def build_insert_if_absent(table: sql.Table) -> Statement:
    """Return a statement that inserts a row into `table`, or does nothing on a key conflict."""
    return _build_insert(table, [])


def _build_insert(table: sql.Table, updated_columns: list[str]) -> Statement:
    def build_clause(dialect: Dialect) -> sql.ClauseElement:
        dialect_module = importlib.import_module(f"sqlalchemy.dialects.{dialect.name}")
        insert = dialect_module.insert(table)
        values = {name: insert.excluded[name] for name in updated_columns}
        clause: sql.ClauseElement = (
            insert.on_conflict_do_update(index_elements=table.primary_key, set_=values)
            if values
            else insert.on_conflict_do_nothing()
        )
        return clause

    return Statement(build_clause)


def equals_parameter(column: sql.Column[Any]) -> sql.ColumnElement[bool]:
    """Return the condition that `column` equals the bind parameter with the same name."""
    return column == sql.bindparam(column.name)


@dataclass(slots=True)
class Transaction:
    """An open cursor and its timestamp, as yielded by `Ledger.read` and `Ledger.write`."""

    cursor: Any
    dialect: Dialect
    # Read once the write lock is held, so that times follow the order of commits.
    now: float
    # `Ledger.digest`, for values that are compared but must be unreadable after an erasure.
    digest: Callable[..., str]
    after_commit: list[Callable[[], None]] = field(default_factory=list)
    # Whether the commit notifies each `ChangeListener`.
    should_notify: bool = False

    def execute(self, statement: Statement, /, **values: Any) -> int:
        """Execute `statement` with the parameters `values`, and return the affected row count."""
        row_count: int = self._run_statement(statement, values).rowcount
        return row_count

    def fetch_all(self, statement: Statement, /, **values: Any) -> list[Row]:
        """Execute `statement` with the parameters `values`, and return all rows."""
        rows: list[Row] = self._run_statement(statement, values).fetchall()
        return rows

    def fetch_one(self, statement: Statement, /, **values: Any) -> Row | None:
        """Execute `statement` with the parameters `values`, and return the first row or None."""
        rows: list[Row] = self._run_statement(statement, values).fetchall()
        return rows[0] if rows else None

    def _run_statement(self, statement: Statement, values: dict[str, Any]) -> Any:
        text, constants = statement.compile(self.dialect)
        return self.cursor.execute(text, constants | values if constants else values)


Clock = Callable[[], float]
_open_ledgers: "weakref.WeakSet[Ledger]" = weakref.WeakSet()
_write_locks: "weakref.WeakValueDictionary[str, threading.Lock]" = weakref.WeakValueDictionary()


class Ledger:
    """The database at `location`: a SQLite path, a PostgreSQL URL or ":memory:".

    Opening migrates it, and creates it if `create` is true. `clock` supplies transaction
    timestamps. Opening and transactions raise `LedgerError` if the database is unusable.
    """

    def __init__(
        self, location: str | os.PathLike[str], *, create: bool = True, clock: Clock = time.time
    ) -> None:
        if location == ":memory:":
            # With ":memory:", SQLite would give each connection a separate database.
            self._temporary_directory = tempfile.TemporaryDirectory(prefix="handrail-")
            create = True
            location = os.path.join(self._temporary_directory.name, "handrail.db")
        self._backend = create_backend(os.fspath(location), create)
        self._engine = self._backend.engine
        self._dialect = self._engine.dialect
        self._driver_error = self._dialect.loaded_dbapi.Error
        # Threads wait on this lock, because SQLite's busy handler polls with sleeps.
        self._write_lock = _write_locks.setdefault(os.fspath(location), threading.Lock())
        # Caches one connection, because a pool checkout costs more than a typical statement.
        self._cached_connections: list[Any] = []
        self.name = self._backend.name
        self.location = os.fspath(location)
        # A read of a local ledger takes microseconds and never blocks.
        self.is_local = self._backend.is_local
        self.clock = clock
        weakref.finalize(self, _close_connections, self._engine, self._cached_connections)
        try:
            self._key = self._migrate_and_load_key(create)
        except sql.exc.DBAPIError as error:
            raise self._build_error(error.orig) from None
        _open_ledgers.add(self)

    def open_copy(self) -> "Ledger":
        """Return a new `Ledger` on the same database, with separate connections and leases."""
        return Ledger(self.location, clock=self.clock)

    def digest(self, *parts: Any) -> str:
        """Return the hex digest of `parts`, keyed with this ledger's secret."""
        return hashlib.blake2b(encode_canonical(parts), key=self._key, digest_size=16).hexdigest()

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Yield a transaction that holds the global write lock, and commit it durably on exit."""
        with self._write_lock:
            connection, cursor = self._open_cursor(self._backend.begin_write)
            try:
                transaction = Transaction(cursor, self._dialect, self.clock(), self.digest)
                yield transaction
                if faults.hook:
                    faults.trigger_fault_point("before commit")
                cursor.execute(
                    self._backend.commit_with_notify if transaction.should_notify else "COMMIT"
                )
            except BaseException as error:
                # Closing alone leaves SQLite's lock held for as long as a cursor is alive.
                try:
                    connection.rollback()
                except self._driver_error:
                    connection.invalidate()
                if not isinstance(error, self._driver_error):
                    raise
                connection.invalidate()
                raise self._build_error(error) from None
            finally:
                self._release_connection(connection)
        if faults.hook:
            faults.trigger_fault_point("after commit")
        for callback in transaction.after_commit:
            callback()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Yield an autocommit cursor that takes no lock. Each statement sees the latest commit."""
        reader = object()
        with _fork_lock:
            _active_readers.add(reader)
        try:
            connection, cursor = self._open_cursor(self._backend.ping)
            try:
                yield Transaction(cursor, self._dialect, self.clock(), self.digest)
            except self._driver_error as error:
                connection.invalidate()
                raise self._build_error(error) from None
            finally:
                self._release_connection(connection)
        finally:
            _active_readers.discard(reader)

    def write_concurrently(self) -> AbstractContextManager[Transaction]:
        """Return a transaction for one row-locking statement. PostgreSQL skips the write lock."""
        return self.write() if self.is_local else self.read()

    def open_raw_connection(self) -> Any:
        """Return a driver connection that is detached from the pool. The caller closes it."""
        try:
            connection = self._engine.raw_connection()
        except (self._driver_error, sql.exc.SQLAlchemyError) as error:
            raise self._build_error(error) from None
        connection.detach()
        return connection

    def purge(self) -> bool:
        """Remove deleted content from the database files. Return False if a reader blocked it."""
        with self.read() as transaction, self._write_lock:
            for statement in self._backend.purge:
                row = transaction.cursor.execute(statement).fetchone()
                if row and row[0]:
                    return False
        return True

    def close(self) -> None:
        """Close the idle connections. A later transaction reconnects."""
        _close_connections(self._engine, self._cached_connections)

    def _acquire_connection(self) -> Any:
        try:
            return self._cached_connections.pop()
        except IndexError:
            return self._engine.raw_connection()

    def _release_connection(self, connection: Any) -> None:
        if connection.is_valid and not self._cached_connections:
            self._cached_connections.append(connection)
        else:
            connection.close()

    def _open_cursor(
        self, first_statement: str | None, may_reconnect: bool = True
    ) -> tuple[Any, Any]:
        try:
            connection = self._acquire_connection()
        except (self._driver_error, sql.exc.SQLAlchemyError) as error:
            raise self._build_error(error) from None
        try:
            cursor = connection.dbapi_connection.cursor()
            if first_statement:
                cursor.execute(first_statement)
        except BaseException as error:
            is_disconnected = getattr(connection.dbapi_connection, "broken", False)
            connection.invalidate()
            if not isinstance(error, self._driver_error):
                raise
            if not (is_disconnected and may_reconnect):
                raise self._build_error(error) from None
            # The server restarted before any statement ran, so every pooled connection is stale.
            self._engine.dispose()
            return self._open_cursor(first_statement, may_reconnect=False)
        return connection, cursor

    def _build_error(self, error: object) -> LedgerError:
        cause = str(error).strip().partition("\n")[0]
        return LedgerError(f"Can't use the ledger {self.name}: {cause}.")

    def _migrate_and_load_key(self, create: bool) -> bytes:
        with self._engine.connect() as connection:
            stored_settings = self._load_settings(connection)
            self.is_new = not stored_settings
            if self.is_new and not create:
                raise LedgerError(
                    f"There is no ledger at {self.name}. Name one with --db or --policy."
                )
            if int(stored_settings.get("format", 0)) < FORMAT:
                from handrail.ledger.db.migrations import migrate

                connection.exec_driver_sql(self._backend.begin_write)
                try:
                    # Reload under the lock, because another process may have migrated.
                    migrate(connection, int(self._load_settings(connection).get("format", 0)))
                    connection.exec_driver_sql("COMMIT")
                except BaseException:
                    connection.invalidate()
                    raise
                stored_settings = self._load_settings(connection)
        return bytes.fromhex(stored_settings["key"])

    def _load_settings(self, connection: sql.Connection) -> dict[str, str]:
        if not sql.inspect(connection).has_table(settings.name):
            return {}
        stored_settings = {row.name: row.value for row in connection.execute(settings.select())}
        if int(stored_settings.get("format", 0)) > FORMAT:
            raise LedgerError(
                f"The ledger {self.name} has format {stored_settings['format']}, but this version "
                f"supports formats up to {FORMAT}. Upgrade Handrail."
            )
        return stored_settings


def _close_connections(engine: sql.Engine, cached_connections: list[Any]) -> None:
    with suppress(IndexError):
        while True:
            cached_connections.pop().invalidate()
    engine.dispose()


def _close_before_fork() -> None:
    # A connection shared by two processes corrupts SQLite's locks and PostgreSQL's stream.
    _fork_lock.acquire()
    while _active_readers:
        time.sleep(0.001)
    for ledger in list(_open_ledgers):
        if ledger._write_lock not in _locked_for_fork:
            ledger._write_lock.acquire()
            _locked_for_fork.append(ledger._write_lock)
        ledger.close()


def _unlock_after_fork() -> None:
    while _locked_for_fork:
        _locked_for_fork.pop().release()
    _fork_lock.release()


_fork_lock = threading.Lock()
_active_readers: set[object] = set()
_locked_for_fork: list[threading.Lock] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork,
        after_in_parent=_unlock_after_fork,
        after_in_child=_unlock_after_fork,
    )


def get_default_location(policy_directory: Path) -> str:
    """Return `HANDRAIL_DB` if it is set, or else `handrail.db` in `policy_directory`."""
    return os.environ.get("HANDRAIL_DB") or str(policy_directory / "handrail.db")


def generate_id(kind: str) -> str:
    """Return an id with the prefix `kind`. Ids sort by time, which keeps index inserts local."""
    return f"{kind}_{time.time_ns() // 1_000_000:011x}{os.urandom(6).hex()}"


def to_datetime(timestamp: float) -> datetime:
    """Convert a stored `timestamp`, in seconds since the epoch, to a datetime in UTC."""
    return datetime.fromtimestamp(timestamp, UTC)

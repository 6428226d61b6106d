"""Change notifications: LISTEN on PostgreSQL, and polling on SQLite."""

import threading
from typing import Any

from handrail.errors import LedgerError
from handrail.ledger.db.backends import CHANNEL
from handrail.ledger.db.database import Ledger

# The SQLite polling interval, and the minimum interval between batches of notifications.
POLL_INTERVAL_SECONDS = 0.05
# Bounded, because leases expire and retries become due without a notification.
MAX_WAIT_SECONDS = 0.5


class ChangeListener:
    """Waits for changes to `ledger`, until the event `stop` is set."""

    def __init__(self, ledger: Ledger, stop: threading.Event) -> None:
        self._ledger = ledger
        self._stop = stop
        self._connection: Any = None

    def wait(self) -> None:
        """Block until the ledger may have changed. After a database error, reconnect next time."""
        if self._stop.wait(POLL_INTERVAL_SECONDS) or self._ledger.is_local:
            return
        import psycopg

        try:
            if self._connection is None:
                self._connection = self._ledger.open_raw_connection()
                self._connection.dbapi_connection.execute(f"LISTEN {CHANNEL}")
                return
            driver_connection = self._connection.dbapi_connection
            list(driver_connection.notifies(timeout=MAX_WAIT_SECONDS, stop_after=1))
            list(driver_connection.notifies(timeout=0))
        except (psycopg.Error, LedgerError):
            self.close()
            self._stop.wait(MAX_WAIT_SECONDS)

    def close(self) -> None:
        """Close the listening connection, if it is open."""
        if self._connection is not None:
            self._connection.invalidate()
            self._connection = None

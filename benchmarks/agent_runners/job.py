import sqlite3

INSTRUCTIONS = "You help the customers of a web shop."
MESSAGE = "Please refund $50 of order 12345."
ARGUMENTS = {"order_id": "12345", "amount": 50}
ANSWER = "Your refund is paid."


class RunStore:
    """Minimal durable storage for runs, for a framework that provides none."""

    def __init__(self, path):
        self._db = sqlite3.connect(f"{path}.store", isolation_level=None)
        self._db.execute("PRAGMA journal_mode=WAL")
        self._db.execute("PRAGMA synchronous=FULL")
        self._db.execute("CREATE TABLE runs (id PRIMARY KEY, state)")

    def save_state(self, run_id, state):
        self._db.execute("REPLACE INTO runs VALUES (?, ?)", (run_id, state))

    def load_state(self, run_id):
        return self._db.execute("SELECT state FROM runs WHERE id = ?", (run_id,)).fetchone()[0]

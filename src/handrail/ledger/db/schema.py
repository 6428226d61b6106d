"""The table definitions. Their indexes are in `migrations`.

Separate columns exist only for queries. User content is in `document`, `payload` and `body`, which
erasure clears. An actor appears in a column only as a keyed digest.
"""

from typing import Any

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

# Increment it, and add a step to `migrations.UPGRADES`, when the meaning of stored rows changes.
FORMAT = 1

metadata = sql.MetaData()


def _define_table(name: str, *columns: Column[Any], large_rows: bool = False) -> sql.Table:
    # Without a rowid a table is its own index, which saves a page in each commit.
    return sql.Table(f"handrail_{name}", metadata, *columns, sqlite_with_rowid=large_rows)


settings = _define_table("settings", Column("name", Text, primary_key=True), Column("value", Text))

calls = _define_table(
    "calls",
    Column("id", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("conversation", Text),
    Column("queue", Text),
    Column("created_at", Double, nullable=False),
    Column("due", Double),
    Column("worker", Text),
    Column("identity", Text),
    Column("repeat_until", Double),
    # While a call is held, the key on which identical calls join it. Later, its arguments digest.
    Column("match_key", Text),
    Column("document", Text, nullable=False),
    large_rows=True,
)
# Literals, since SQLite uses a partial index only where a query repeats its condition. With a
# parameter for `status`, it also plans the statement again on each execution.
IS_PENDING = calls.c.status == sql.literal_column("'pending'")
IS_UNKNOWN = calls.c.status == sql.literal_column("'unknown'")

call_keys = _define_table(
    "call_keys",
    Column("key", Text, primary_key=True),
    Column("call", Text, nullable=False),
    Column("content", Text, nullable=False),
)

audit = _define_table(
    "audit",
    # SQLite makes only an INTEGER key the rowid.
    Column(
        "seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("at", BigInteger, nullable=False),
    Column("event", Text, nullable=False),
    Column("call", Text),
    Column("action", Text),
    Column("status", Text),
    Column("actor", Text),
    Column("decider", Text),
    Column("conversation", Text),
    Column("digest", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Column("payload", Text),
    large_rows=True,
)

counters = _define_table(
    "counters", Column("bucket", Text, primary_key=True), Column("total", Text, nullable=False)
)

charges = _define_table(
    "charges",
    Column("bucket", Text, primary_key=True),
    Column("expires", Double, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("amount", Text, nullable=False),
)

fact_locks = _define_table(
    "fact_locks",
    Column("key", Text, primary_key=True),
    Column("holder", Text),
    Column("reserved_until", Double),
    Column("changed_seq", BigInteger, nullable=False),
)

freezes = _define_table("freezes", Column("action", Text, primary_key=True))

conversations = _define_table(
    "conversations",
    Column("id", Text, primary_key=True),
    Column("actor", Text, nullable=False),
    Column("due", Double),
    Column("worker", Text),
    Column("document", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

messages = _define_table(
    "messages",
    Column("conversation", Text, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("body", Text, nullable=False),
)

briefs = _define_table(
    "briefs",
    Column("digest", Text, primary_key=True),
    Column("body", Text, nullable=False),
    large_rows=True,
)

cases = _define_table(
    "cases",
    Column("id", Text, primary_key=True),
    Column("actor", Text),
    Column("conversation", Text),
    Column("open_key", Text),
    Column("queue", Text),
    Column("created_at", Double, nullable=False),
    Column("document", Text, nullable=False),
)

# Origin tracking.

# Action effects: one row per distinct effect of an action, regardless of the call count.
deeds = _define_table(
    "deeds",
    Column("conversation", Text, primary_key=True),
    Column("actor", Text, primary_key=True),
    Column("action", Text, primary_key=True),
    Column("effects", Integer, primary_key=True),
    # Whether the conversation already had a row in this table.
    Column("is_later", Boolean, nullable=False),
)

passages = _define_table(
    "passages",
    Column("conversation", Text, primary_key=True),
    Column("id", Integer, primary_key=True),
    Column("actor", Text, nullable=False),
    Column("scope", Text, nullable=False),
    # For a user message: the `seq` of the preceding audit entry, which orders it in a replay.
    Column("after_seq", BigInteger),
    Column("body", Text, nullable=False),
    large_rows=True,
)

# The inverted index of `passages`. Both `scope` and `word` are keyed digests.
words = _define_table(
    "words",
    Column("scope", Text, primary_key=True),
    Column("word", Text, primary_key=True),
    Column("passage", Integer, primary_key=True),
)

# The server's tables.

tokens = _define_table(
    "tokens",
    Column("id", Text, primary_key=True),
    Column("actor", Text, nullable=False),
    Column("expires", Double),
    Column("document", Text, nullable=False),
)

outbox = _define_table(
    "outbox",
    Column("id", Text, primary_key=True),
    Column("lane", Text, nullable=False),
    Column("due", Double, nullable=False),
    Column("worker", Text),
    Column("attempts", Integer, nullable=False),
    Column("actor", Text),
    Column("conversation", Text),
    Column("body", Text, nullable=False),
    large_rows=True,
)

requests = _define_table(
    "requests",
    Column("id", Text, primary_key=True),
    Column("content", Text, nullable=False),
    Column("expires", Double, nullable=False),
    Column("due", Double),
    Column("worker", Text),
    Column("progress", Text),
    Column("response", Text),
    large_rows=True,
)

served = _define_table(
    "served",
    Column("actor", Text, primary_key=True),
    Column("conversation", Text, primary_key=True),
    # Set by the first message: a digest of the actor and back end, and the last message's time.
    Column("list", Text),
    Column("spoken_at", Double),
    Column("document", Text, nullable=False),
)

uploads = _define_table(
    "uploads",
    Column("id", Text, primary_key=True),
    Column("actor", Text, nullable=False),
    Column("expires", Double, nullable=False),
    Column("document", Text, nullable=False),
)

chunks = _define_table(
    "chunks",
    Column("upload", Text, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
    large_rows=True,
)

analyses = _define_table(
    "analyses",
    Column("id", Text, primary_key=True),
    Column("actor", Text, nullable=False),
    Column("document", Text, nullable=False),
    Column("page", Text),
    large_rows=True,
)

"""Direct SQL and file access to a ledger, bypassing Handrail."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sql


@contextmanager
def open_connection(db):
    url = db.replace("postgresql:", "postgresql+psycopg:") if "://" in db else f"sqlite:///{db}"
    with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        yield connection


def execute_sql(db, *statements):
    with open_connection(db) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def dump_content(db):
    """Return every row of every table as text and, for SQLite, every byte of its files."""
    with open_connection(db) as connection:
        tables = sql.inspect(connection).get_table_names()
        rows = [connection.exec_driver_sql(f"SELECT * FROM {name}").fetchall() for name in tables]
    text = repr([[tuple(row) for row in table] for table in rows])
    if "://" in db:
        return text
    return text + _read_in_subprocess(list(Path(db).parent.glob(f"{Path(db).name}*")))


def _read_in_subprocess(files):
    # Closing a file here would drop this process's SQLite locks on it.
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout.decode("latin-1")

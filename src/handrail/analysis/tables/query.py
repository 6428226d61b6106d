"""Runs a user's own SQL on tables.

The database has no file access: Arrow reads the snapshots and passes it the rows. This prevents
accidents but is not a sandbox. A model's SQL runs in the sandbox.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from handrail.analysis.tables import limits
from handrail.analysis.tables.names import make_identifier
from handrail.analysis.tables.options import TableError
from handrail.analysis.tables.table import Table

# DuckDB reports a PIVOT as MULTI.
_QUERIES = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN, duckdb.StatementType.MULTI)


def run_query(tables: Sequence[Table], sql: str) -> tuple[list[str], list[list[Any]]]:
    """Run `sql` on `tables` and return the result's column names and rows.

    Raises TableError if `sql` is not a single query, fails, or returns too many cells.
    """
    import pyarrow.dataset

    with open_database() as database:
        for name, table in _index_by_name(tables).items():
            database.register(name, pyarrow.dataset.dataset(table.snapshot, format="parquet"))
        try:
            statements = database.extract_statements(sql)
            if len(statements) != 1 or statements[0].type not in _QUERIES:
                raise TableError("--sql takes one query, such as a SELECT. Tables are read-only.")
            result = database.sql(sql).to_arrow_reader(10_000)
            rows: list[list[Any]] = []
            for batch in result:
                rows += map(list, zip(*map(_convert_to_python, batch.columns), strict=True))
                if len(rows) * batch.num_columns > limits.MAX_RESULT_CELLS:
                    raise TableError(
                        f"The result has more than {limits.MAX_RESULT_CELLS:,} cells. Add a LIMIT."
                    )
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            reason = " ".join(str(error).partition("\n\nLINE")[0].split())
            names = ", ".join(table.name for table in tables)
            raise TableError(f"The query failed: {reason} (Tables: {names}.)") from None
    return result.schema.names, rows


@contextmanager
def open_database() -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield an in-memory DuckDB connection with no external access and a locked configuration."""
    with tempfile.TemporaryDirectory(prefix="handrail-sql-") as spill_directory:
        config: dict[str, Any] = {
            "temp_directory": spill_directory,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        with duckdb.connect(config=config) as database:
            database.execute(
                "SET enable_progress_bar = false; SET python_enable_replacements = false;"
                "SET TimeZone = 'UTC'; SET enable_external_access = false;"
                "SET lock_configuration = true"
            )
            yield database


def list_keywords() -> list[str]:
    """Return the keywords that the installed DuckDB rejects as unquoted table names."""
    with open_database() as database:
        result = database.sql(
            "SELECT keyword_name FROM duckdb_keywords() "
            "WHERE keyword_category IN ('reserved', 'type_function')"
        )
        return [keyword for (keyword,) in result.fetchall()]


def _index_by_name(tables: Sequence[Table]) -> dict[str, Table]:
    """Map names to `tables`. A workbook's only table also gets the alias `stem_sheet`."""
    pairs = [(make_identifier(f"{t.source.stem}_{t.sheet}").lower(), t) for t in tables if t.sheet]
    counts = Counter(alias for alias, _ in pairs)
    names = {table.name.lower() for table in tables}
    aliases = {alias: table for alias, table in pairs if counts[alias] == 1 and alias not in names}
    return {table.name: table for table in tables} | aliases


def _convert_to_python(column: Any) -> list[Any]:
    if pa.types.is_interval(column.type):
        return [
            span and f"{span.months} months {span.days} days {span.nanoseconds / 1e9:.15g} seconds"
            for span in column.to_pylist()
        ]
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):  # a date outside Python's range
        return list(column.cast(pa.string()).to_pylist())

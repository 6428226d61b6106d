"""The tables of one analysis, and Handrail's own queries on them. No model's SQL runs here."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from handrail.analysis.result import Source
from handrail.analysis.tables import Column, Table
from handrail.analysis.verification.comparison import format_label
from handrail.sandbox.tempdir import get_temp_directory

# Scripts that are written without spaces have no word boundaries.
_LETTER = "0-9A-Za-z\u00c0-\u052f"


def build_word_pattern(text: str, suffix: str = "") -> str:
    """Return a regex that matches `text` and the pattern `suffix` at word boundaries."""
    is_letter = re.compile(f"[{_LETTER}]").match
    before = f"(?<![{_LETTER}])" if is_letter(text[:1]) else ""
    after = f"{suffix}(?![{_LETTER}])" if is_letter(text[-1:]) else ""
    return before + "[ _-]".join(map(re.escape, re.split(r"(?<=.)[ _-](?=.)", text))) + after


def is_named(name: str, text: str) -> bool:
    """Whether `text` mentions `name`. "unit prices" counts as `unit_price`."""
    words = name.replace("_", " ").strip() or name
    return re.search(build_word_pattern(words, "s?"), text, re.I) is not None


def quote_identifier(name: str) -> str:
    """Quote `name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def quote_literal(text: str) -> str:
    """Quote `text` as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def get_column_kind(column: Column) -> str:
    """Return "text", "date", "boolean" or "number" for `column`, or "" for another type."""
    kinds = {
        "text": "VARCHAR|ENUM.*",
        "date": "DATE|TIMESTAMP.*",
        "boolean": "BOOLEAN",
        "number": r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|DOUBLE|FLOAT|DECIMAL\([\d, ]*\)",
    }
    return next((kind for kind, types in kinds.items() if re.fullmatch(types, column.type)), "")


class Dataset:
    """Queries the snapshots of `tables`. `close` deletes its temporary `directory`."""

    def __init__(self, tables: list[Table]) -> None:
        import duckdb

        self.tables = tables
        self._label_cache: dict[str, Labels] = {}
        self._tempdir = TemporaryDirectory(dir=get_temp_directory())
        self.directory = Path(self._tempdir.name)
        self._database = duckdb.connect(config={"temp_directory": str(self.directory / "spill")})

    def close(self) -> None:
        """Close the database, and delete the temporary directory."""
        self._database.close()
        self._tempdir.cleanup()

    def _run_query(self, sql: str, **parameters: Any) -> list[tuple[Any, ...]]:
        with self._database.cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            return cursor.execute(sql, parameters).fetchall()

    def iter_columns(self, kind: str | None = None) -> Iterator[tuple[Table, Column]]:
        """Yield each table and column, or only the columns of `kind`."""
        for table in self.tables:
            yield from ((table, c) for c in table.columns if kind in (None, get_column_kind(c)))

    def list_names(self) -> list[str]:
        """Return the names of all tables and columns."""
        return [*(t.name for t in self.tables), *(column.name for _, column in self.iter_columns())]

    def find_labels(self, text: str) -> "Labels":
        """Return the values of text columns that occur anywhere in `text`, ignoring case."""
        if text in self._label_cache:
            return self._label_cache[text]
        labels: set[str] = set()
        for table, column in self.iter_columns("text"):
            # In a WHERE, this slow predicate would be pushed below DISTINCT, and run on every row.
            rows = self._run_query(
                f"WITH labels AS (SELECT DISTINCT {quote_identifier(column.name)} AS label "
                "FROM read_parquet($path)) "
                f"SELECT list(label) FILTER (contains({_fold_sql('$text')}, {_fold_sql('label')})) "
                "FROM labels",
                path=str(table.snapshot),
                text=text,
            )
            labels.update(map(format_label, rows[0][0] or ()))
        return self._label_cache.setdefault(text, Labels(labels - {""}))

    @cached_property
    def only_year(self) -> int | None:
        """The year of every date in the data, or None unless there is exactly one."""
        years: set[int | None] = set()
        for table, column in self.iter_columns("date"):
            name = quote_identifier(column.name)
            sql = f"SELECT year(min({name})), year(max({name})) FROM read_parquet($path)"
            years.update(*self._run_query(sql, path=str(table.snapshot)))
        years.discard(None)
        return years.pop() if len(years) == 1 else None

    def list_sources(self) -> list[Source]:
        """Return the source file, hashes and notes of each table."""
        return [
            Source(t.name, t.source.name, t.source_sha256, t.sha256, t.rows, t.notes, t.oddities)
            for t in self.tables
        ]


class Labels(frozenset[str]):
    """A set of values of text columns."""

    @cached_property
    def _spellings(self) -> Counter[str]:
        return Counter(label.casefold() for label in self)

    def count_spellings(self, value: Any) -> int:
        """Return how many labels equal `value`, ignoring case."""
        return self._spellings[format_label(value).casefold()]


def _fold_sql(text: str) -> str:
    return f"translate(lower(nfc_normalize({text})), ' _-\t\r\n\u00a0', '')"

"""The result of reading a file: tables, their profiles and their cache manifest."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from handrail.escaping import escape_line

# Character budget of each profile section. Lines beyond it are only counted.
_SECTION_BUDGETS = {"columns": 8000, "sample": 2500, "notes": 4000, "oddities": 4000}


@dataclass(frozen=True)
class Oddity:
    """A data anomaly that a report must address. `column` is None if it affects the whole table."""

    column: str | None
    kind: str
    text: str


@dataclass(frozen=True)
class Column:
    """A column's SQL type and statistics. Numbers and dates are text; None means not computed."""

    name: str
    type: str
    nulls: int = 0
    negatives: int = 0
    minimum: str | None = None
    maximum: str | None = None
    mean: str | None = None
    median: str | None = None
    distinct: int | None = None
    commonest: list[tuple[str, int]] = field(default_factory=list)

    def format_statistics(self) -> str:
        """Return the computed statistics as one line of text."""
        statistics = {
            "min": self.minimum,
            "median": self.median,
            "mean": self.mean,
            "max": self.maximum,
            "distinct": self.distinct,
            "negative": self.negatives or None,
            "nulls": self.nulls,
        }
        parts = [f"{name} {value}" for name, value in statistics.items() if value is not None]
        labels = ", ".join(f'"{truncate_text(label, 40)}" ({n})' for label, n in self.commonest)
        return ", ".join(parts) + (f"; most common: {labels}" if labels else "")


@dataclass(frozen=True)
class Table:
    """A table read from `source`. The cache keeps `snapshot` while this object is alive."""

    name: str
    source: Path
    source_sha256: str
    snapshot: Path
    sha256: str
    rows: int
    columns: list[Column]
    notes: list[str]
    oddities: list[Oddity]
    sheet: str | None = None
    duplicate_rows: int = 0
    sample: list[list[str | None]] = field(default_factory=list)

    def profile(self) -> str:
        """Return a plain-text summary of bounded length, with line breaks in the data escaped."""
        origin = self.source.name + (f", sheet {self.sheet}" if self.sheet else "")
        oddities = dict.fromkeys(oddity.text for oddity in self.oddities)
        notes = [note for note in self.notes if note not in oddities]
        schema = [f'"{column.name}" {truncate_text(column.type, 80)}' for column in self.columns]
        statistics = map(Column.format_statistics, self.columns)
        columns = [": ".join(pair) for pair in zip(schema, statistics, strict=True)]
        if sum(len(line) + 2 for line in columns) > _SECTION_BUDGETS["columns"]:
            columns = schema
        rows = [[column.name for column in self.columns], *map(_format_cells, self.sample)]
        sample = [truncate_text(" | ".join(row), 400) for row in rows]
        sample_title = f"Sample: only the first {len(self.sample)} of {self.rows} rows"
        lines = [
            escape_line(f"Table {self.name}, from {origin}"),
            f"{self.rows} rows, {len(self.columns)} columns, {self.duplicate_rows} duplicate rows",
            *_format_section("Columns", columns, _SECTION_BUDGETS["columns"]),
            *_format_section(sample_title, sample, _SECTION_BUDGETS["sample"]),
            *_format_section("Notes", notes, _SECTION_BUDGETS["notes"]),
            *_format_section("Oddities", oddities, _SECTION_BUDGETS["oddities"]),
        ]
        return "\n".join(lines)


@dataclass(frozen=True)
class StoredTable:
    """The fields of a `Table` that do not depend on the source file's name."""

    file: str
    sheet: str | None
    sha256: str
    rows: int
    columns: list[Column]
    notes: list[str]
    oddities: list[Oddity]
    duplicate_rows: int
    sample: list[list[str | None]]


@dataclass(frozen=True)
class Manifest:
    """A cache entry's `tables`, and the DuckDB `keywords` that are invalid as table names."""

    tables: list[StoredTable]
    keywords: list[str]


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, truncated with an ellipsis if it is longer than `max_length`."""
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def _format_cells(row: list[str | None]) -> list[str]:
    return ["NULL" if cell is None else truncate_text(cell, 40) for cell in row]


def _format_section(title: str, items: Iterable[str], remaining_length: int) -> list[str]:
    lines = [f"  {escape_line(truncate_text(item, 1000))}" for item in items]
    for index, line in enumerate(lines):
        if (remaining_length := remaining_length - len(line)) < 0:
            lines[index:] = [f"  ... and {len(lines) - index} more"]
            break
    return [f"{title}:", *lines] if lines else []

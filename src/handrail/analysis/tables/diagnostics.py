"""Collects and formats the notes and oddities that reading a file produces."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from handrail.analysis.tables.table import Oddity, truncate_text


@dataclass
class Diagnostics:
    """The parsing decisions (`notes`) and data anomalies (`oddities`) of one table."""

    notes: list[str] = field(default_factory=list)
    oddities: list[Oddity] = field(default_factory=list)

    def add_note(self, text: str) -> None:
        """Record the parsing decision described by `text`."""
        self.notes.append(text)

    def add_warning(self, column: str | None, kind: str, text: str) -> None:
        """Record `text` both as a note and as an oddity of `kind` in `column`."""
        self.add_note(text)
        self.oddities.append(Oddity(column, kind, text))

    def merge_from(self, other: "Diagnostics") -> None:
        """Append the notes and oddities of `other`."""
        self.notes += other.notes
        self.oddities += other.oddities


def quote_text(text: str) -> str:
    """Return `text` in double quotes, truncated to 60 characters."""
    return f'"{truncate_text(text, 60)}"'


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `items` with commas, and indicate whether there are more."""
    texts = [str(item) for item in islice(items, max_count + 1)]
    return ", ".join(texts[:max_count]) + (" and more" if len(texts) > max_count else "")

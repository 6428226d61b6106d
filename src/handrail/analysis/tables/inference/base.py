"""The input, result and errors of a column's type inference."""

from dataclasses import dataclass, field
from typing import Any

from handrail.analysis.tables.diagnostics import Diagnostics
from handrail.analysis.tables.options import ReadOptions, TableError


@dataclass(frozen=True)
class InferenceContext:
    """The evidence from outside the column."""

    options: ReadOptions
    separator: str | None = None
    # The decimal marks (".") and date formats ("/dmy") that other columns prove.
    # None during the first pass.
    conventions: frozenset[str] | None = None


@dataclass
class TypedColumn:
    """A column's Arrow `values`, and the `convention` that its text proves, if any."""

    values: Any
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    convention: str | None = None


class AmbiguousColumnError(TableError):
    """A column has two valid interpretations. Other columns' conventions may resolve it."""


class LossyConversionError(Exception):
    """A column must stay text, for `reason`. With `is_anomaly`, a report must address that."""

    def __init__(self, reason: str, is_anomaly: bool = False) -> None:
        super().__init__(reason)
        self.is_anomaly = is_anomaly

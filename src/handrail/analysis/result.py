"""The result of an analysis. `Claim`, `Computation` and `Source` are stored in claims.json."""

from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from handrail.analysis.report.text import format_outcome
from handrail.analysis.tables import Oddity

Language = Literal["sql", "python"]
Status = Literal["verified", "unverified"]


class Computation(Struct, frozen=True):
    """The code that recomputed a claim, and the number or label that it returned."""

    language: Language
    code: str
    value: Any
    # The code is from the policy's `metrics`, not from the verifier.
    pinned: bool = False


class Claim(Struct, frozen=True):
    """A value that the analyst stated, with its definition and its verdict."""

    name: str
    # As the analyst stated it: a number, or text such as "North" or "95.19%".
    value: Any
    definition: str
    verdict: Literal["verified", "mismatch", "unchecked"] = "unchecked"
    recomputed: Computation | None = None


class Report(Struct, frozen=True):
    """The analyst's unverified submission."""

    answer: str
    claims: list[Claim]
    judgments: list[str]


class Judgement(Struct, frozen=True):
    """The verifier's assessment of whether a report answers the question."""

    fits: bool
    why: str


class Source(Struct, frozen=True):
    """A table, and the file that it was read from."""

    table: str
    file: str
    file_sha256: str
    snapshot_sha256: str
    rows: int
    notes: list[str]
    oddities: list[Oddity]


@dataclass(frozen=True)
class CellRecord:
    """One of the analyst's cells."""

    code: str
    stdout: str
    error: str | None
    # PNG images, by file name in the report's `charts` directory.
    charts: dict[str, bytes] = field(repr=False)


@dataclass(frozen=True)
class Outcome:
    """The fields that the results of `analyze` and `verify` share."""

    # None unless every figure and label in it is verified.
    answer: str | None
    claims: list[Claim]
    # Why it is unverified.
    reasons: list[str]

    @property
    def status(self) -> Status:
        """Whether there is a verified answer."""
        return "unverified" if self.answer is None else "verified"


@dataclass(frozen=True, kw_only=True)
class Analysis(Outcome):
    """The result of `analyze`."""

    question: str
    # The analyst's notes on its decisions. They are not verified.
    judgments: list[str]
    judgement: Judgement | None
    warnings: list[str]
    was_reconciled: bool
    data: list[Source]
    cells: list[CellRecord] = field(repr=False)
    # Both are keyed by role: "analyst" and "verifier".
    models: dict[str, str]
    conversations: dict[str, str]
    cost_usd: Decimal
    transcript: str = field(repr=False)
    folder: Path | None = None

    @property
    def charts(self) -> dict[str, bytes]:
        """The PNG images of all cells, by file name."""
        return {name: image for cell in self.cells for name, image in cell.charts.items()}

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints, with no local path. Fractional numbers are `Decimal`."""
        names = ("status", "answer", "claims", "reasons", "question", "judgments", "judgement")
        more_names = ("warnings", "was_reconciled", "data", "models", "conversations", "cost_usd")
        fields = {name: getattr(self, name) for name in (*names, *more_names)}
        return {**msgspec.to_builtins(fields, builtin_types=[Decimal]), "charts": [*self.charts]}

    def lines(self) -> list[str]:
        """Return the lines that the command prints."""
        return format_outcome(self)

    def html(self) -> str:
        """Return the report as a self-contained page without scripts."""
        from handrail.analysis.report.html import render_page

        cells = [vars(cell) for cell in self.cells]
        return render_page(self.as_json() | {"cells": cells, "charts": self.charts})

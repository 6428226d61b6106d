"""Tests whether a row's numbers are the sums or means of neighbouring rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from handrail.analysis.tables.grid import Grid, Indexes, Mask, select_cells
from handrail.analysis.tables.inference.cell_kinds import Kind
from handrail.analysis.tables.inference.numbers import ParsedNumber, parse_number

Floats = NDArray[np.float64]
# The maximum number of preceding subtotals that a higher-level subtotal may cover.
_MAX_SUBTOTALS = 12


class SumMatch(NamedTuple):
    """How many of a row's numbers equal, or differ from, the sums over a span of rows."""

    matches: int = 0
    is_significant: bool = False  # too many digits agree for a coincidence
    is_grand: bool = False  # the span is all rows above, or all rows below
    mismatches: int = 0


class _Span(NamedTuple):
    start: int
    end: int
    is_grand: bool = False
    # Another candidate may be a record, such as a customer named Total Wine.
    with_candidates: bool = False
    multiple: int = 1  # the span sums to this many times the row


class SumMatcher:
    """Prefix sums over the `is_data` rows of `grid`, for the columns whose `kinds` are number."""

    def __init__(self, grid: Grid, is_data: Mask, kinds: Sequence[Kind]) -> None:
        self._grid, self._is_data = grid, is_data
        self._columns = [column for column, kind in enumerate(kinds) if kind == "number"]
        self._values: dict[tuple[int, str], Floats] = {}

    def set_candidates(self, is_candidate: Mask) -> None:
        """Treat the `is_candidate` rows as possible totals, and all others as records."""
        self._is_candidate = is_candidate.copy()
        self._candidates = np.flatnonzero(is_candidate)
        self._rows: dict[bool, Indexes] = {}
        self._prefix_sums: dict[tuple[int, str, bool], Floats] = {}

    def find_best_match(self, index: int, row: list[str], is_mean: bool = False) -> SumMatch:
        """Return the best match of `row`, at `index`, to any span's sums (means if `is_mean`)."""
        numbers = self._parse_numbers(row)
        best = SumMatch(mismatches=len(numbers))
        for span in self._iter_spans(index):
            match = self._match_span(row, numbers, span, is_mean)
            if match.matches > best.matches:
                best = match
            if best.matches and not best.mismatches:
                break
        return best

    def has_hidden_subtotals(self, index: int, row: list[str]) -> bool:
        """Return whether the rows above `index` sum to two or three times the total `row`."""
        numbers = self._parse_numbers(row)
        results = (self._match_span(row, numbers, _Span(0, index, multiple=n)) for n in (2, 3))
        return len(self._get_rows()) > 3 and any(r.matches and not r.mismatches for r in results)

    def _parse_numbers(self, row: list[str]) -> dict[int, ParsedNumber]:
        return {column: number for column in self._columns if (number := parse_number(row[column]))}

    def _get_rows(self, with_candidates: bool = False) -> Indexes:
        if with_candidates not in self._rows:
            mask = self._is_data if with_candidates else self._is_data & ~self._is_candidate
            self._rows[with_candidates] = np.flatnonzero(mask)
        return self._rows[with_candidates]

    def _iter_spans(self, index: int) -> Iterator[_Span]:
        end, rank = len(self._grid.lines), int(np.searchsorted(self._candidates, index))
        has_rows_above = len(self._get_rows()) and self._get_rows()[0] < index
        grand_span = _Span(0, index, True) if has_rows_above else _Span(index + 1, end, True)
        yield grand_span
        for previous in self._candidates[max(rank - _MAX_SUBTOTALS, 0) : rank][::-1].tolist():
            yield _Span(previous + 1, index)
        following = self._candidates[rank + 1 : rank + 2].tolist()
        yield _Span(index + 1, following[0] if following else end)
        yield grand_span._replace(with_candidates=True)

    def _match_span(
        self, row: list[str], numbers: dict[int, ParsedNumber], span: _Span, is_mean: bool = False
    ) -> SumMatch:
        rows = self._get_rows(span.with_candidates)
        low, high = np.searchsorted(rows, span[:2]).tolist()
        if not (row_count := high - low):
            return SumMatch()
        matches = mismatches = digit_count = 0
        for column, number in numbers.items():
            for mark in number.marks if number.has_mark else ".,":
                plain = number.format_plain(mark)
                sums = self._get_prefix_sums(column, mark, span.with_candidates)
                expected = (sums[high] - sums[low]) / (row_count if is_mean else span.multiple)
                tolerance = _compute_tolerance(plain, row_count) + 1e-13 * abs(sums[high])
                if abs(expected - float(plain)) <= tolerance:
                    matches += bool(float(plain))
                    digit_count += len(plain.replace(".", "").strip("-0"))
                    break
            else:
                # A value that the rows share, such as a year, is a label.
                mismatches += self._grid.columns[column][rows[low]].as_py() != row[column]
        if row_count == 1 and mismatches:
            return SumMatch()
        return SumMatch(matches, row_count > 1 and digit_count >= 4, span.is_grand, mismatches)

    def _get_prefix_sums(self, column: int, mark: str, with_candidates: bool) -> Floats:
        if (key := (column, mark, with_candidates)) not in self._prefix_sums:
            if (column, mark) not in self._values:
                self._values[column, mark] = self._parse_column(column, mark)
            rows = self._get_rows(with_candidates)
            sums = np.cumsum(self._values[column, mark][rows], dtype=np.longdouble)
            self._prefix_sums[key] = np.concatenate([[0], sums.astype(np.float64)])
        return self._prefix_sums[key]

    def _parse_column(self, column: int, mark: str) -> Floats:
        """Return `column` as floats for decimal `mark`, with 0 for a cell that is not a number."""
        values = np.zeros(len(self._grid.lines))
        for rows in (self._get_rows(), self._candidates):
            cells = select_cells(self._grid.columns[column], rows)
            with suppress(pa.ArrowInvalid):
                if mark == "." or not pc.any(pc.match_substring_regex(cells, r"\.\d{3}$")).as_py():
                    values[rows] = pc.if_else(pc.equal(cells, ""), "0", cells).cast(pa.float64())
                    continue
            distinct = pc.unique(cells)
            floats = [
                float(n.format_plain(mark if mark in n.marks else n.marks)) if n else 0
                for n in map(parse_number, distinct.to_pylist())
            ]
            values[rows] = np.array(floats)[np.asarray(pc.index_in(cells, distinct))]
        return np.nan_to_num(values, posinf=0, neginf=0)


def _compute_tolerance(total: str, row_count: int) -> float:
    """Return the rounding error allowed in `total`. A short total must match exactly."""
    integer, _, decimals = total.lstrip("-0").partition(".")
    if len(integer + decimals) < 3:
        return 0
    # Each rounded amount may be off by half a cent.
    return float(10.0 ** -len(decimals) * (0.5 * row_count**0.5 if len(decimals) > 1 else 0.499))

"""A file's cells as text, before header detection and type inference, and helpers for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from handrail.analysis.tables.diagnostics import Diagnostics, format_list, quote_text
from handrail.analysis.tables.options import CellRange, TableError, format_column

Mask = NDArray[np.bool_]
Indexes = NDArray[np.signedinteger[Any]]
StringArray = Any  # a pyarrow.ChunkedArray of strings; pyarrow has no type hints

# Appended to a cell that the file stores as a number, so that 1.234 is never parsed as 1234.
NATIVE_SUFFIX = "e-000"
_PADDING = " \t\r\n\x00\x0b\x0c\x1a\xa0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff"


@dataclass
class SheetMetadata:
    """A sheet's merges, visibility, formulas and number formats. Rows and columns are 1-based."""

    merges: list[CellRange] = field(default_factory=list)
    hidden_rows: list[int] = field(default_factory=list)
    hidden_columns: set[int] = field(default_factory=set)
    # Rows with a formula that aggregates its own column.
    aggregate_rows: list[int] = field(default_factory=list)
    uncalculated: list[tuple[int, int]] = field(default_factory=list)
    # The digit count of each cell whose format, such as 00000, displays leading zeros.
    zero_padded: dict[tuple[int, int], int] = field(default_factory=dict)
    # The rows with a currency format, by column and currency.
    currencies: dict[int, dict[str, list[int]]] = field(default_factory=dict)


@dataclass
class Grid:
    """Normalized cells, with "" for an empty one. `lines` has each row's number in the file."""

    columns: list[StringArray]
    lines: Indexes
    unit: str = "line"
    left: int = 1
    separator: str | None = None
    field_counts: Indexes | None = None  # of each line; CSV only
    # For each column, the cells that the file stores as numbers.
    native: list[Mask] | None = None
    sheet: SheetMetadata = field(default_factory=SheetMetadata)

    @cached_property
    def filled(self) -> list[Mask]:
        """For each column, the mask of its non-empty cells."""
        return [_mask_filled_cells(column) for column in self.columns]

    @cached_property
    def filled_counts(self) -> NDArray[np.int16]:
        """The number of non-empty cells in each row."""
        counts = np.zeros(len(self.lines), np.int16)
        for mask in self.filled:
            counts += mask
        return counts

    def get_rows(self, indexes: Indexes | Sequence[int]) -> list[list[str]]:
        """Return the rows at the ascending `indexes`."""
        cells = [select_cells(column, np.asarray(indexes)).to_pylist() for column in self.columns]
        return [list(row) for row in zip(*cells, strict=True)]

    def mask_lines(self, lines: list[int]) -> Mask:
        """Return the mask of the rows whose line number is in `lines`."""
        return np.isin(self.lines, lines) if lines else np.zeros(len(self.lines), np.bool_)

    def has_fewer_fields(self, index: int, other: int) -> bool:
        """Return whether CSV row `index` has fewer fields than row `other`."""
        return self.field_counts is not None and self.field_counts[index] < self.field_counts[other]

    def format_line(self, index: int) -> str:
        """Return the location of row `index` in the file, such as "line 3"."""
        return f"{self.unit} {self.lines[index]}"

    def format_lines(self, indexes: Indexes | Sequence[int]) -> str:
        """Return the locations of the rows at `indexes`, such as "lines 3, 5"."""
        return f"{self.unit}{'s' * (len(indexes) > 1)} {format_list(self.lines[indexes[:6]])}"

    def format_range(self, indexes: Indexes, columns: Sequence[int] = ()) -> str:
        """Return the --range of the non-empty cells in rows `indexes` and `columns` (or all)."""
        used = [c for c in columns or range(len(self.columns)) if self.filled[c][indexes].any()]
        left, right = (format_column(self.left + column) for column in (used[0], used[-1]))
        return f"{left}{self.lines[indexes[0]]}:{right}{self.lines[indexes[-1]]}"

    def crop_to_range(self, bounds: CellRange) -> "Grid":
        """Return the cells inside `bounds`. Raises TableError if all of them are empty."""
        rows = slice(*np.searchsorted(self.lines, [bounds.top, bounds.bottom + 1]).tolist())
        columns = slice(max(bounds.left - self.left, 0), max(bounds.right - self.left + 1, 0))
        grid = replace(
            self,
            columns=[column[rows] for column in self.columns[columns]],
            lines=self.lines[rows],
            left=self.left + columns.start,
            field_counts=None if self.field_counts is None else self.field_counts[rows],
            native=self.native and [mask[rows] for mask in self.native[columns]],
        )
        if not grid.filled_counts.any():
            raise TableError("All cells in --range are empty.")
        return grid


@dataclass
class TextColumn:
    """One column of a table's data rows, before type inference."""

    name: str
    texts: StringArray
    lines: Indexes
    unit: str
    native: Mask | None = None

    def cite_value(self, value: str) -> str:
        """Return `value` in quotes, with the location of its first occurrence."""
        return f"{quote_text(value.removesuffix(NATIVE_SUFFIX))} on {self.locate_first([value])}"

    def build_conflict_error(self, problem: str) -> TableError:
        """Return the error for cells that contradict each other, as `problem` describes."""
        hint = "Correct the file, or keep the column as text with --text-columns."
        return TableError(f"Column {quote_text(self.name)} {problem}. {hint}")

    def locate_first(self, values: Sequence[str]) -> str:
        """Return the location of the first cell that equals one of `values`."""
        matches = to_mask(pc.is_in(self.texts, pa.array(values, pa.string())))
        return f"{self.unit} {self.lines[matches.argmax()]}"


class MultipleTablesError(TableError):
    """A grid contains a table at each of `ranges`."""

    def __init__(self, ranges: Sequence[str]) -> None:
        super().__init__(
            f"Found several tables, at {format_list(ranges, 8)}. Select one, as with --range "
            f"{ranges[0]}. If they are a single table, specify its whole range."
        )


class CellNormalizer:
    """Trims, unwraps and NFC-normalizes cells, and tracks which steps changed any."""

    def __init__(self) -> None:
        self._has_trimmed = self._has_composed = self._has_unwrapped = False

    def normalize_column(self, column: StringArray) -> StringArray:
        """Return `column` normalized. A step is skipped if the column's byte range rules it out."""
        byte_ranges = [(data.min(), data.max()) for data in iter_bytes(column)]
        if any(high > 127 or low <= 32 for low, high in byte_ranges):
            before, column = column, pc.utf8_trim(column, _PADDING)
            self._has_trimmed |= not column.equals(before)
        if any(low <= ord('"') for low, _ in byte_ranges) and contains_byte(column, ord('"')):
            before, column = column, pc.replace_substring_regex(column, r'^="([^"]*)"$', r"\1")
            self._has_unwrapped |= not column.equals(before)
        if any(high >= 0xCC for _, high in byte_ranges):  # NFC changes no lower code point
            before, column = column, pc.utf8_normalize(column, "NFC")
            self._has_composed |= not column.equals(before)
        return column

    def report_changes(self, diagnostics: Diagnostics) -> None:
        """Add a note to `diagnostics` for each step that changed a cell."""
        if self._has_trimmed:
            diagnostics.add_note("Trimmed whitespace and other padding from some cells.")
        if self._has_composed:
            diagnostics.add_note("Composed combining accents with their letters (Unicode NFC).")
        if self._has_unwrapped:
            diagnostics.add_note('Read cells such as ="007", an Excel text formula, as 007.')


def to_mask(booleans: Any) -> Mask:
    """Convert the Arrow array `booleans` to a mask, with False for null."""
    return np.asarray(booleans.fill_null(False), dtype=np.bool_)


def mask_equal(column: StringArray, value: str) -> Mask:
    """Return the mask of the cells of `column` that equal `value`."""
    return to_mask(pc.equal(column, pa.scalar(value)))


def to_string_array(values: Sequence[str]) -> StringArray:
    """Convert `values` to a chunked Arrow array."""
    array = pa.array(values, pa.string())
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def select_cells(column: StringArray, indexes: Indexes) -> StringArray:
    """Return the cells of `column` at the ascending `indexes`, without the copy made by `take`."""
    if not len(indexes):
        return column[:0]
    span = column[indexes[0] : indexes[-1] + 1]
    if len(span) == len(indexes):
        return span
    mask = np.zeros(len(span), np.bool_)
    mask[indexes - indexes[0]] = True
    return span.filter(mask)


def iter_buffers(column: StringArray) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.int32]]]:
    """Yield the data buffer and the cell offsets of each non-empty chunk of `column`."""
    for chunk in filter(len, column.chunks):
        _, offset_buffer, data = chunk.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(chunk) + 1, chunk.offset * 4)
        yield np.frombuffer(data or b"", np.uint8), offsets


def iter_bytes(column: StringArray) -> Iterator[NDArray[np.uint8]]:
    """Yield the concatenated cell bytes of each chunk of `column`, for checks on a whole chunk."""
    return (data[ends[0] : ends[-1]] for data, ends in iter_buffers(column) if ends[0] < ends[-1])


def contains_byte(column: StringArray, byte: int) -> bool:
    """Return whether any cell of `column` contains `byte`."""
    return any((data == byte).any() for data in iter_bytes(column))


def contains_pattern(data: Any, pattern: str) -> bool:
    """Search the bytes `data` for `pattern` with RE2, which is linear and releases the GIL."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    array = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    return bool(pc.match_substring_regex(array, pattern)[0].as_py())


def find_first_rows(mask: Mask, count: int) -> Indexes:
    """Return the first `count` indexes set in `mask`, scanning only as far as needed."""
    end = count
    while len(indexes := np.flatnonzero(mask[:end])) < count and end < len(mask):
        end *= 16
    return indexes[:count]


def find_last_rows(mask: Mask, count: int) -> Indexes:
    """Return the last `count` indexes set in `mask`, in ascending order."""
    return len(mask) - 1 - find_first_rows(mask[::-1], count)[::-1]


def _mask_filled_cells(column: StringArray) -> Mask:
    masks = [offsets[1:] > offsets[:-1] for _, offsets in iter_buffers(column)]
    return np.concatenate(masks) if masks else np.zeros(0, np.bool_)

"""Reads each sheet of an Excel workbook into a grid."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from xml.parsers.expat import ExpatError

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, CellError, PasswordError
from python_calamine import SheetTypeEnum as SheetType
from python_calamine import SheetVisibleEnum as Visibility

from handrail.analysis.tables import limits
from handrail.analysis.tables.diagnostics import Diagnostics, format_list, quote_text
from handrail.analysis.tables.formats.xlsx_scan import XlsxPackage
from handrail.analysis.tables.grid import CellNormalizer, Grid, SheetMetadata, to_string_array
from handrail.analysis.tables.inference.cell_kinds import ERRORS, UNCALCULATED, is_value
from handrail.analysis.tables.options import CellRange, TableError

_NOTES_SHEET_NAME = re.compile(
    r"notes?|read ?me|about|cover|info(rmation)?|instructions|contents|meta ?data|hinweise", re.I
)
_MAX_NOTES_ROWS = 60
_PARSER_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, ExpatError)


class Workbook:
    """The Excel file in `data`. Raises TableError if it is corrupt, encrypted or too large."""

    def __init__(self, data: bytes) -> None:
        with _translate_errors():
            is_zip = data.startswith(b"PK")
            self._package = XlsxPackage(zipfile.ZipFile(io.BytesIO(data))) if is_zip else None
            self._workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [s for s in self._workbook.sheets_metadata if s.typ == SheetType.WorkSheet]
        limits.check_size(len(sheets), limits.MAX_SHEETS, "sheets")
        self.sheets = [sheet.name for sheet in sheets]
        self.hidden_sheets = [sheet.name for sheet in sheets if sheet.visible != Visibility.Visible]

    def find_sheet(self, name: str) -> str:
        """Return the sheet name that matches `name`, ignoring case. Raises TableError if none."""
        for sheet in self.sheets:
            if sheet.strip().casefold() == name.strip().casefold():
                return sheet
        available = format_list(map(quote_text, self.sheets), 20)
        raise TableError(f"The workbook has no sheet {quote_text(name)}, only {available}.")

    def read_grid(self, name: str, diagnostics: Diagnostics) -> Grid:
        """Read sheet `name`, adding to `diagnostics`. Raises TableError if corrupt or too large."""
        with _translate_errors():
            metadata = self._package.scan_sheet(name) if self._package else SheetMetadata()
            sheet = self._workbook.get_sheet_by_name(name, load_merged_cells=True)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            metadata.merges = [
                CellRange(None, left + 1, top + 1, right + 1, bottom + 1)
                for (top, left), (bottom, right) in sheet.merged_cell_ranges
            ]
        if not self._package:
            diagnostics.add_note("Hidden rows cannot be detected in .xls. All rows were read.")
        _restore_cells(rows, metadata)
        normalizer, columns, native, is_rounded = CellNormalizer(), [], [], False
        for cells in zip(*rows, strict=True):
            texts = [cell if type(cell) is str else _format_cell(cell) for cell in cells]
            native.append(np.array([type(cell) in (int, float) for cell in cells]))
            pairs = zip(cells, texts, strict=True)
            is_rounded |= any(type(cell) is float and float(text) != cell for cell, text in pairs)
            columns.append(normalizer.normalize_column(to_string_array(texts)))
        normalizer.report_changes(diagnostics)
        if is_rounded:
            diagnostics.add_note("Rounded calculated numbers to Excel's precision of 15 digits.")
        return Grid(columns, np.arange(1, len(rows) + 1), unit="row", native=native, sheet=metadata)


def is_notes_sheet(name: str, grid: Grid) -> bool:
    """Return whether the sheet with `name` and `grid` contains notes instead of a table."""
    counts = grid.filled_counts
    rows = np.flatnonzero(counts)
    if len(rows) > _MAX_NOTES_ROWS:
        return False
    if len(rows) < 2 or (_NOTES_SHEET_NAME.fullmatch(name.strip()) and counts.max() <= 2):
        return True
    cells = [cell for row in grid.get_rows(rows) for cell in row if cell]
    is_prose = sum(cell.count(" ") >= 3 for cell in cells) * 2 >= len(cells)
    return (counts > 1).sum() < 2 and is_prose and sum(map(is_value, cells)) * 2 < len(cells)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except PasswordError:
        raise TableError("The workbook has a password. Save a copy without one.") from None
    except BaseException as error:
        expected = (*_PARSER_ERRORS, LookupError, ValueError, EOFError, RuntimeError)
        # A Rust panic derives from BaseException, and its class cannot be imported.
        if isinstance(error, expected) or type(error).__name__ == "PanicException":
            raise TableError(f"The workbook is corrupt: {error}.") from None
        raise


def _restore_cells(rows: list[list[Any]], metadata: SheetMetadata) -> None:
    """Restore the uncalculated formulas and leading zeros that calamine omits from `rows`."""
    if metadata.uncalculated:
        shape = len(rows), len(rows[0]) if rows else 0
        bottom, right = map(max, zip(*metadata.uncalculated, shape, strict=True))
        rows += [[] for _ in range(bottom - len(rows))]
        for cells in rows:
            cells += [""] * (right - len(cells))
    for (row, column), digit_count in metadata.zero_padded.items():
        if row <= len(rows) and column <= len(rows[0]):
            cell = rows[row - 1][column - 1]
            if type(cell) in (int, float) and cell >= 0 and cell % 1 == 0:
                rows[row - 1][column - 1] = f"{int(cell):0{digit_count}}"
    for row, column in metadata.uncalculated:
        rows[row - 1][column - 1] = UNCALCULATED


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        # Digits beyond the 15th are binary rounding error, as in 0.1 + 0.2.
        return str(int(cell)) if cell % 1 == 0 and abs(cell) < 2**63 else f"{cell:.15g}"
    if isinstance(cell, CellError):
        return cell.value if cell.value in ERRORS else "#ERROR!"
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:02g}"
    return str(cell)

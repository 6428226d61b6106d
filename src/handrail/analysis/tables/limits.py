"""Size limits on input files and query results. docs/limits.md lists them."""

from handrail.analysis.tables.options import TableError

MAX_FILE_BYTES = 2_000_000_000
MAX_UNPACKED_BYTES = 8_000_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 200_000_000
MAX_CELL_CHARACTERS = 10_000_000
# A workbook's cells pass through Python, and a sheet is loaded as one dense rectangle.
MAX_WORKBOOK_BYTES = 1_000_000_000
MAX_WORKBOOK_CELLS = 20_000_000
MAX_SHEETS = 200
MAX_RESULT_CELLS = 10_000_000


def check_size(size: int, limit: int, unit: str) -> None:
    """Raise TableError if `size`, measured in `unit`, exceeds `limit`."""
    if size > limit:
        raise TableError(f"The file has more than {limit:,} {unit}. Split it into smaller files.")


def check_shape(row_count: int, column_count: int) -> None:
    """Raise TableError if a table of `row_count` by `column_count` cells is too large."""
    check_size(column_count, MAX_COLUMNS, "columns")
    check_size(row_count * max(column_count, 1), MAX_CELLS, "cells")

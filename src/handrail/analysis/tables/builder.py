"""Builds a file's snapshots: detects the format, parses and types its tables, writes Parquet."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from handrail.analysis.tables.cache import hash_file
from handrail.analysis.tables.diagnostics import Diagnostics, format_count, format_list, quote_text
from handrail.analysis.tables.formats import csv, excel, json_lines, parquet
from handrail.analysis.tables.grid import Grid
from handrail.analysis.tables.inference.base import InferenceContext
from handrail.analysis.tables.inference.columns import infer_types
from handrail.analysis.tables.layout.detection import extract_columns
from handrail.analysis.tables.options import ReadOptions, TableError
from handrail.analysis.tables.profile import count_duplicates, format_values, profile_column
from handrail.analysis.tables.query import list_keywords, open_database
from handrail.analysis.tables.table import Manifest, Oddity, StoredTable

ParsedTable = tuple[str | None, pa.Table, Diagnostics]
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNSUPPORTED_SIGNATURES = {
    b"\x1f\x8b": "compressed with gzip. Decompress it first",
    b"%PDF-": "a PDF document",
    b"SQLite format 3": "a SQLite database. Export a table as CSV",
}
# A comment or code fence before JSON is reported as a JSON error, not read as a CSV title.
_JSON_PREFIX = re.compile(rb'(?:(?:```|#|//).*\n\s*)?(?:\[\s*)?\{\s*["\'}]|\[\s*[\[\]]')
_MARKUP_PREFIXES = (b"<!doctype", b"<html", b"<?xml", b"<table")
_SAMPLE_ROWS = 5
_ROW_GROUP_SIZE = 2**18


def build_snapshots(data: bytes, options: ReadOptions, directory: Path) -> Manifest:
    """Parse `data` with `options`, write its snapshots to `directory` and return their manifest."""
    tables = [
        _write_snapshot(table, directory / f"{index}.parquet", sheet, diagnostics)
        for index, (sheet, table, diagnostics) in enumerate(parse_tables(data, options))
    ]
    return Manifest(tables, list_keywords())


def parse_tables(data: bytes, options: ReadOptions) -> Iterator[ParsedTable]:
    """Yield (sheet, typed table, diagnostics) for `data`, read with `options`. Raises TableError.

    The format is detected from the content, because exports often have the wrong extension.
    """
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if data.startswith(signature):
            raise TableError(f"The file is {description}.")
    if data.startswith(_WORKBOOK_SIGNATURES):
        yield from _parse_sheets(excel.Workbook(data), options)
        return
    options, diagnostics = _drop_unrelated_range(None, options), Diagnostics()
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or b"\0" in data[:200]):
        _reject_range(options)
        table = parquet.read_table(data, options, diagnostics)
    else:
        table = _parse_text(data, options, diagnostics)
    yield None, table, diagnostics


def _drop_unrelated_range(sheet: str | None, options: ReadOptions) -> ReadOptions:
    bounds = options.parse_range()
    is_applicable = bounds is None or bounds.scope in (None, sheet and sheet.casefold())
    return options if is_applicable else replace(options, range=None)


def _reject_range(options: ReadOptions) -> None:
    if options.range:
        raise TableError("--range applies only to CSV files and sheets. Scope it: FILE!A3:F90.")


def _parse_text(data: bytes, options: ReadOptions, diagnostics: Diagnostics) -> pa.Table:
    data = csv.convert_to_utf8(data, options.encoding, diagnostics)
    prefix = data[:1000].lstrip().lower()
    if prefix.startswith(_MARKUP_PREFIXES):
        raise TableError("The file is HTML or XML. Convert it to .xlsx in a spreadsheet program.")
    if _JSON_PREFIX.match(prefix):
        columns = json_lines.read_columns(data, diagnostics)
        _reject_range(options)
        # JSON strings format numbers as comma-separated files do.
        return infer_types(columns, InferenceContext(options, ","), diagnostics)
    grid = csv.read_grid(data, options.delimiter, diagnostics)
    columns, separator = extract_columns(grid, options, diagnostics), grid.separator
    del grid  # lets type inference free each column's text
    return infer_types(columns, InferenceContext(options, separator), diagnostics)


def _parse_sheets(workbook: excel.Workbook, options: ReadOptions) -> Iterator[ParsedTable]:
    requested = [workbook.find_sheet(options.sheet)] if options.sheet else None
    names = requested or [name for name in workbook.sheets if name not in workbook.hidden_sheets]
    grids: dict[str, tuple[Grid, Diagnostics]] = {}
    name = ""
    try:
        for name in names:
            diagnostics = Diagnostics()
            if (grid := workbook.read_grid(name, diagnostics)).filled_counts.any():
                grids[name] = grid, diagnostics
        notes = [name for name, (grid, _) in grids.items() if excel.is_notes_sheet(name, grid)]
        if len(notes) == len(grids):
            notes = []
        skipped = {"notes": notes, "hidden": [] if requested else workbook.hidden_sheets}
        for name, (grid, diagnostics) in grids.items():
            if name in notes:
                continue
            for reason, sheets in skipped.items():
                if listing := format_list(map(quote_text, sheets)):
                    diagnostics.add_note(f"Left out as {reason}: sheet {listing}. See --sheet.")
            columns = extract_columns(grid, _drop_unrelated_range(name, options), diagnostics)
            yield name, infer_types(columns, InferenceContext(options), diagnostics), diagnostics
    except TableError as error:
        hint = " To read only another sheet, use --sheet." if len(names) > 1 else ""
        raise TableError(f"Sheet {quote_text(name)}: {error}{hint}") from None
    if not grids:
        hidden = format_list(map(quote_text, workbook.hidden_sheets))
        hint = f" Use --sheet to read a hidden sheet: {hidden}." if hidden and not requested else ""
        subject = f"Sheet {quote_text(name)}" if requested else "The workbook"
        raise TableError(f"{subject} is empty.{hint}")


def _write_snapshot(
    table: pa.Table, path: Path, sheet: str | None, diagnostics: Diagnostics
) -> StoredTable:
    """Write `table` to `path` and profile it concurrently."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool, open_database() as database:
        sha256 = pool.submit(_write_parquet, table, path)
        try:
            sql_types = [str(sql_type) for sql_type in database.from_arrow(table[:0]).types]
            profiles = pool.map(profile_column, table.column_names, sql_types, table.columns)
            duplicate_count = count_duplicates(database, table)
        except duckdb.Error as error:
            raise TableError(f"DuckDB cannot load the table: {error}") from None
        columns = []
        for column, column_diagnostics in profiles:
            columns.append(column)
            diagnostics.merge_from(column_diagnostics)
    if duplicate_count:
        rows = format_count(len(table), "row")
        text = f"{duplicate_count:,} of {rows} repeat an earlier row exactly."
        diagnostics.oddities.append(Oddity(None, "duplicates", text))
    if not len(table):
        diagnostics.add_warning(None, "empty", "The table has a header and no rows.")
    sample = zip(*(format_values(column[:_SAMPLE_ROWS]) for column in table.columns), strict=True)
    return StoredTable(
        file=path.name,
        sheet=sheet,
        sha256=sha256.result(),
        rows=len(table),
        columns=columns,
        notes=diagnostics.notes,
        oddities=diagnostics.oddities,
        duplicate_rows=duplicate_count,
        sample=[list(row) for row in sample],
    )


def _write_parquet(table: pa.Table, path: Path) -> str:
    pq.write_table(
        table,
        path,
        row_group_size=_ROW_GROUP_SIZE,
        use_dictionary=[name for name in table.column_names if _has_low_cardinality(table[name])],
        write_statistics=False,
        write_batch_size=2**14,
        store_decimal_as_integer=True,
        store_schema=False,
    )
    path.chmod(0o400)
    return hash_file(path)


def _has_low_cardinality(column: Any) -> bool:
    sample, simple_types = column[: _ROW_GROUP_SIZE // 16], (pa.string(), pa.int64(), pa.date32())
    is_supported = column.type in simple_types or pa.types.is_decimal(column.type)
    return is_supported and len(sample.unique()) * 4 < len(sample)

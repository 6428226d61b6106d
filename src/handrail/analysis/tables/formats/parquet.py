"""Reads a Parquet file, keeping its types except where SQL and pandas would disagree."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from handrail.analysis.tables import limits
from handrail.analysis.tables.diagnostics import Diagnostics, format_count, quote_text
from handrail.analysis.tables.inference.dates import report_utc
from handrail.analysis.tables.names import normalize_column_names
from handrail.analysis.tables.options import ReadOptions, TableError


def read_table(data: bytes, options: ReadOptions, diagnostics: Diagnostics) -> pa.Table:
    """Read `data` with `options` and `diagnostics`. Raises TableError if invalid or too large."""
    try:
        table = _read_within_limits(data)
        table.validate(full=True)
        names = normalize_column_names(table.column_names, diagnostics)
        columns = [
            _normalize_type(name, column, options, diagnostics)
            for name, column in zip(names, table.columns, strict=True)
        ]
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise TableError(f"The file is not valid Parquet: {error}") from None
    if not columns:
        raise TableError("The file has no columns.")
    return pa.table(columns, names)


def _read_within_limits(data: bytes) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(data))
    limits.check_shape(file.metadata.num_rows, file.metadata.num_columns)
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    cell_count = sum(g.column(index).num_values for g in groups for index in range(g.num_columns))
    limits.check_size(cell_count, limits.MAX_CELLS, "cells")
    declared_size = sum(group.total_byte_size for group in groups)
    limits.check_size(declared_size, limits.MAX_UNPACKED_BYTES, "bytes when unpacked")
    _check_dictionary_expansion(data, file.schema_arrow)
    batches, size = [], 0
    for batch in file.iter_batches(4096):
        size += batch.nbytes
        limits.check_size(size, limits.MAX_UNPACKED_BYTES, "bytes when unpacked")
        batches.append(batch)
    return pa.Table.from_batches(batches, file.schema_arrow).combine_chunks()


def _check_dictionary_expansion(data: bytes, schema: pa.Schema) -> None:
    """Limit the decoded size of dictionary-encoded strings, which the metadata does not declare."""
    string_types = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    names = [field.name for field in schema if field.type in string_types]
    file, size = pq.ParquetFile(pa.BufferReader(data), read_dictionary=names), 0
    for batch in file.iter_batches(2**20, columns=names) if names else ():
        for column in filter(lambda array: pa.types.is_dictionary(array.type), batch.columns):
            size += pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
        limits.check_size(size, limits.MAX_UNPACKED_BYTES, "bytes when unpacked")


def _normalize_type(name: str, column: Any, options: ReadOptions, diagnostics: Diagnostics) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    dtype = column.type
    if options.is_text_column(name) or dtype in (pa.null(), pa.large_string(), pa.string_view()):
        return column.cast(pa.string())
    if pa.types.is_decimal(dtype):
        return column.cast(pa.decimal128(min(dtype.precision, 38), dtype.scale))
    if pa.types.is_floating(dtype):
        column = column.cast(pa.float64())
        # SQL propagates NaN through a sum, while pandas skips it.
        if count := pc.sum(is_nan := pc.is_nan(column)).as_py():
            diagnostics.add_note(f"Set {format_count(count, 'NaN')} in {quote_text(name)} to null.")
            return pc.if_else(is_nan, None, column)
    if pa.types.is_timestamp(dtype) and dtype.tz:
        report_utc(name, dtype.tz not in ("UTC", "+00:00", "Etc/UTC"), diagnostics)
        return column.cast(pa.timestamp(dtype.unit))
    return column

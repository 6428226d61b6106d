"""Computes a table's column statistics and duplicate count, and the oddities that they reveal."""

import re
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from handrail.analysis.tables.diagnostics import Diagnostics, format_count, format_list, quote_text
from handrail.analysis.tables.table import Column, Oddity, truncate_text

_MAX_COMMON_LABELS = 8
_COMBINING_ACCENTS = r"[\x{300}-\x{36f}]"
_MOJIBAKE = r"[ÂÃ][\x{80}-\x{bf}]|â€|\x{fffd}"
_BATCH_ROWS = 2**17
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def profile_column(name: str, sql_type: str, values: Any) -> tuple[Column, Diagnostics]:
    """Return the statistics and oddities of `values`, a column with `name` and `sql_type`."""
    diagnostics, dtype, null_count = Diagnostics(), values.type, values.null_count
    statistics: dict[str, Any] = {}
    if null_count:
        rows = format_count(len(values), "row")
        text = f"{quote_text(name)} is null in {null_count:,} of {rows}."
        diagnostics.oddities.append(Oddity(name, "nulls", text))
        values = values.drop_null()
    if not len(values):
        pass
    elif types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
        statistics = _compute_range(values) | _profile_numbers(name, values, diagnostics)
    elif types.is_date(dtype) or types.is_timestamp(dtype) or types.is_time(dtype):
        statistics = _compute_range(values)
    elif types.is_string(dtype) or types.is_boolean(dtype):
        statistics = _profile_labels(name, values, diagnostics)
    return Column(name, sql_type, null_count, **statistics), diagnostics


def format_values(values: Any) -> list[str | None]:
    """Return the Arrow array `values` as display strings, with None for null."""
    if types.is_timestamp(values.type) or types.is_date(values.type):
        return [t and re.sub(r"\.0+$", "", t) for t in values.cast(pa.string()).to_pylist()]
    if types.is_decimal(values.type):
        return [None if value is None else format(value, "f") for value in values.to_pylist()]
    return [None if v is None else truncate_text(str(v), 200) for v in values.to_pylist()]


def _compute_range(values: Any) -> dict[str, Any]:
    minimum, maximum = format_values(pa.array(pc.min_max(values).values()))
    return {"minimum": minimum, "maximum": maximum}


def _profile_numbers(name: str, values: Any, diagnostics: Diagnostics) -> dict[str, Any]:
    floats, start = np.empty(len(values)), 0
    for chunk in values.chunks:
        floats[start : start + len(chunk)] = chunk.cast(pa.float64(), safe=False)
        start += len(chunk)
    if negative_count := int((floats < 0).sum()):
        rows = format_count(len(floats), "row")
        text = f"{quote_text(name)} is negative in {negative_count:,} of {rows}."
        diagnostics.oddities.append(Oddity(name, "negative", text))
    if types.is_floating(values.type) and (infinite_count := int(np.isinf(floats).sum())):
        text = f"{quote_text(name)} is infinite in {format_count(infinite_count, 'row')}."
        diagnostics.oddities.append(Oddity(name, "infinite", text))
    with np.errstate(all="ignore"):
        mean, median = _format_float(floats.mean()), _format_float(_compute_median(floats))
    return {"negatives": negative_count, "mean": mean, "median": median}


def _compute_median(floats: NDArray[np.float64]) -> float:
    """Reorder `floats` in place: `numpy.median` copies and scans for NaN, which is much slower."""
    floats.partition(middle := len(floats) // 2)
    upper = floats[middle]
    return float(upper if len(floats) % 2 else (floats[:middle].max() + upper) / 2)


def _format_float(number: float) -> str:
    return f"{number:.0f}" if 1e5 <= abs(number) < 1e18 else f"{number:.6g}"


def _profile_labels(name: str, values: Any, diagnostics: Diagnostics) -> dict[str, Any]:
    histogram = values.value_counts()
    labels, counts = histogram.field("values"), histogram.field("counts").to_numpy()
    top = np.argsort(-counts, kind="stable")[:_MAX_COMMON_LABELS]
    most_common = list(zip(format_values(labels.take(top)), counts[top].tolist(), strict=True))
    if types.is_string(values.type):
        _flag_label_variants(name, labels, diagnostics)
        if len(misdecoded := labels.filter(pc.match_substring_regex(labels, _MOJIBAKE))):
            text = f"{quote_text(name)} has misdecoded text: {quote_text(misdecoded[0].as_py())}."
            diagnostics.add_warning(name, "garbled", text)
    return {"distinct": len(labels), "commonest": most_common}


def _flag_label_variants(name: str, labels: Any, diagnostics: Diagnostics) -> None:
    """Flag `labels` that are equal after normalization, which GROUP BY counts separately."""
    keys = labels
    if not pc.all(pc.string_is_ascii(labels)).as_py():
        keys = pc.replace_substring_regex(pc.utf8_normalize(labels, "NFKD"), _COMBINING_ACCENTS, "")
    keys = pc.utf8_rtrim(pc.utf8_trim_whitespace(pc.utf8_lower(keys)), ".")
    if pc.any(pc.match_substring_regex(keys, r"\s\s|[\t\n]")).as_py():
        keys = pc.replace_substring_regex(keys, r"\s+", " ")
    if keys.equals(labels):
        return
    histogram = keys.value_counts()
    collisions = histogram.field("values").filter(pc.greater(histogram.field("counts"), 1))
    if len(collisions):
        groups = (labels.filter(pc.equal(keys, key))[:4].to_pylist() for key in collisions)
        examples = format_list((" / ".join(map(quote_text, group)) for group in groups), 3)
        text = f"{quote_text(name)} has unmerged labels that differ only in case or formatting"
        diagnostics.add_warning(name, "case_variants", f"{text}: {examples}.")


def count_duplicates(database: duckdb.DuckDBPyConnection, table: pa.Table) -> int:
    """Return how many rows of `table` equal an earlier row, using `database` to compare them."""
    table = _filter_hash_collisions(table)
    if len(table) < 2:
        return 0
    database.register("candidates", pa.Table.from_batches(table.to_batches(_BATCH_ROWS)))
    result = database.sql("SELECT count(*) FROM (SELECT DISTINCT * FROM candidates)").fetchall()
    return len(table) - int(result[0][0])


def _filter_hash_collisions(table: pa.Table) -> pa.Table:
    """Return a superset of the duplicate rows. Sorting hashes is much faster than DISTINCT."""
    columns = [column for column in table.columns if _is_hashable(column)]
    if not columns or len(table) < 2:
        return table
    hashes = np.zeros(len(table), np.uint64)
    for column in columns:
        start = 0
        for chunk in filter(len, column.chunks):
            chunk_hashes = hashes[start : start + len(chunk)]
            chunk_hashes ^= _view_low_words(chunk)
            chunk_hashes *= _HASH_MULTIPLIER
            chunk_hashes ^= chunk_hashes >> np.uint64(32)
            start += len(chunk)
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated) * 4 > len(table):
        return table
    # A bitmap of the top 24 bits selects the colliding rows, with a few false positives.
    shift, is_repeated = np.uint64(40), np.zeros(2**24, np.bool_)
    is_repeated[repeated >> shift] = True
    return table.filter(is_repeated[hashes >> shift]) if len(repeated) else table[:0]


def _is_hashable(column: Any) -> bool:
    predicates = types.is_integer, types.is_decimal, types.is_date, types.is_timestamp
    return not column.null_count and any(predicate(column.type) for predicate in predicates)


def _view_low_words(chunk: Any) -> Any:
    width, buffer = chunk.type.byte_width, np.frombuffer(chunk.buffers()[1], np.uint8)
    return np.ndarray(len(chunk), f"u{min(width, 8)}", buffer, chunk.offset * width, width)

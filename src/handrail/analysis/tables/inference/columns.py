"""Infers one type for each column from all of its cells."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from handrail.analysis.tables.diagnostics import Diagnostics, format_count, format_list, quote_text
from handrail.analysis.tables.grid import NATIVE_SUFFIX, StringArray, TextColumn, iter_buffers
from handrail.analysis.tables.inference import dates, numbers
from handrail.analysis.tables.inference.base import (
    AmbiguousColumnError,
    InferenceContext,
    LossyConversionError,
    TypedColumn,
)
from handrail.analysis.tables.inference.cell_kinds import ERRORS, MISSING, classify_cell
from handrail.analysis.tables.options import TableError, parse_list

_SAMPLE_SIZE = 200
# With at least this share of amounts or dates, the other cells are errors instead of labels.
_MIN_TYPED_SHARE = 0.75
_VERSION_COLUMN = re.compile(r"(?i:(?<![a-z])version)$|[a-z]Version$")
# `M` may mean a million or a size, and the sign of a debit depends on the account.
_SUFFIXED_AMOUNT = re.compile(r"(.{0,40}\d) ?(?:[kmbt]|mm|mn|bn|[dc]r\.?)", re.I)
_BOOLEANS = dict.fromkeys(("true", "wahr", "vrai"), True)
_BOOLEANS |= dict.fromkeys(("false", "falsch", "faux"), False)


def infer_types(
    columns: list[TextColumn], context: InferenceContext, diagnostics: Diagnostics
) -> pa.Table:
    """Convert `columns` to a typed table, clearing the list so that their text is freed early.

    Ambiguous columns get a second pass, with the other columns' conventions added to `context`.
    Raises TableError if a column is inconsistent or remains ambiguous. Notes go to `diagnostics`.
    """
    names = [column.name for column in columns]
    pending = dict(enumerate(columns))
    columns.clear()

    def try_column(index: int) -> TypedColumn | None:
        try:
            typed = _infer_column(pending[index], context)
        except AmbiguousColumnError:
            return None
        del pending[index]
        return typed

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        first_pass = list(pool.map(try_column, range(len(names))))
    conventions = frozenset(typed.convention for typed in first_pass if typed and typed.convention)
    context = replace(context, conventions=conventions)
    results = [typed or _infer_column(pending[i], context) for i, typed in enumerate(first_pass)]
    for typed in results:
        diagnostics.merge_from(typed.diagnostics)
    return pa.table([typed.values for typed in results], names)


def _infer_column(column: TextColumn, context: InferenceContext) -> TypedColumn:
    name, diagnostics = quote_text(column.name), Diagnostics()
    if context.options.is_text_column(column.name):
        return TypedColumn(_replace_with_null(column.texts, {""}))
    if not context.options.missing and (dense := _cast_dense_column(column)):
        return dense
    always_null = {"", *ERRORS, *parse_list(context.options.missing)}
    marker_counts = _count_values(column.texts, always_null | MISSING)
    typed = None
    try:
        typed = _convert_texts(column, _replace_with_null(column.texts, {*marker_counts}), context)
    except LossyConversionError as error:
        if error.is_anomaly:
            diagnostics.add_warning(column.name, "mixed", f"Kept {name} as text: {error}.")
        else:
            diagnostics.add_note(f"Kept {name} as text: {error}.")
    if typed is None:
        marker_counts = {text: n for text, n in marker_counts.items() if text in always_null}
        typed = TypedColumn(_replace_with_null(column.texts, {*marker_counts}), diagnostics)
    for are_errors in (False, True):
        if markers := sorted(m for m in marker_counts if m and (m in ERRORS) == are_errors):
            cells = format_count(sum(marker_counts[marker] for marker in markers), "cell")
            examples, location = format_list(map(quote_text, markers)), column.locate_first(markers)
            text = f"Read {cells} of {name} as null: {examples}, first on {location}."
            if are_errors:
                typed.diagnostics.add_warning(column.name, "errors", text)
            else:
                typed.diagnostics.add_note(text)
    return typed


def _cast_dense_column(column: TextColumn) -> TypedColumn | None:
    """Fast path: if every cell is a plain number or an ISO date, none is a null marker."""
    if not len(column.texts) or _VERSION_COLUMN.search(column.name):
        return None
    if not all((offsets[1:] > offsets[:-1]).all() for _, offsets in iter_buffers(column.texts)):
        return None
    if classify_cell(column.texts[0].as_py()) == "date":
        return dates.cast_iso_dates(column.name, column.texts)
    typed = numbers.cast_plain_numbers(column, column.texts)
    return typed and dates.convert_numeric_dates(column.name, typed)


def _count_values(texts: StringArray, values: set[str]) -> dict[str, int]:
    histogram = texts.filter(pc.is_in(texts, pa.array(sorted(values)))).value_counts()
    return {item["values"]: item["counts"] for item in histogram.to_pylist()}


def _replace_with_null(texts: StringArray, values: set[str]) -> StringArray:
    return pc.if_else(pc.is_in(texts, pa.array(sorted(values))), None, texts) if values else texts


def _convert_texts(
    column: TextColumn, texts: StringArray, context: InferenceContext
) -> TypedColumn | None:
    """Convert `texts` to the type that a sample suggests. Return None for ordinary text."""
    if texts.null_count == len(texts):
        return None
    non_null = texts.drop_null()
    step = max(len(non_null) // _SAMPLE_SIZE, 1)
    sample = [non_null[index].as_py() for index in range(0, len(non_null), step)]
    if all(text.lower() in _BOOLEANS for text in sample):
        return _convert_booleans(texts)
    kinds = [classify_cell(text) for text in sample]
    if kinds.count("date") > max(kinds.count("number"), len(kinds) / 4):
        typed = dates.cast_iso_dates(column.name, texts)
        return typed or _parse_distinct_values(column, texts, context, are_dates=True)
    if kinds.count("number") <= len(kinds) / 4:
        _reject_suffixed_amounts(sample)
        return None
    if _VERSION_COLUMN.search(column.name) and pc.any(pc.match_substring(texts, ".")).as_py():
        raise LossyConversionError("as numbers, versions 1.1 and 1.10 would be equal")
    typed = numbers.cast_plain_numbers(column, texts)
    typed = typed or _parse_distinct_values(column, texts, context, are_dates=False)
    return typed and dates.convert_numeric_dates(column.name, typed)


def _reject_suffixed_amounts(sample: list[str]) -> None:
    """Raise LossyConversionError if most of `sample` is like `1.2M` or `50.00 Dr`."""
    matches = filter(None, map(_SUFFIXED_AMOUNT.fullmatch, sample))
    amounts = [match[0] for match in matches if numbers.parse_number(match[1])]
    if len(amounts) > len(sample) / 2:
        reason = f"its amounts have suffixes, as in {quote_text(amounts[0])}, so they sort as text"
        raise LossyConversionError(reason, is_anomaly=True)


def _convert_booleans(texts: StringArray) -> TypedColumn | None:
    indexes = pc.index_in(pc.utf8_lower(texts), pa.array(list(_BOOLEANS)))
    if indexes.null_count > texts.null_count:
        return None
    return TypedColumn(pa.chunked_array([list(_BOOLEANS.values())]).take(indexes))


def _parse_distinct_values(
    column: TextColumn, texts: StringArray, context: InferenceContext, are_dates: bool
) -> TypedColumn | None:
    """General path: parse each distinct value of `texts` once, in Python."""
    if column.native is not None and not are_dates:
        is_native = pc.and_(pa.array(column.native), pc.match_substring_regex(texts, r"^-?[\d.]+$"))
        texts = pc.if_else(is_native, pc.binary_join_element_wise(texts, NATIVE_SUFFIX, ""), texts)
        column = replace(column, texts=texts)
    histogram = texts.drop_null().value_counts()
    distinct = histogram.field("values")
    parse: Callable[[str], Any] = dates.parse_date if are_dates else numbers.parse_number
    parsed = {text: parse(text) for text in distinct.to_pylist()}
    if invalid := [text for text, value in parsed.items() if value is None]:
        is_valid = np.array([value is not None for value in parsed.values()])
        share = np.average(is_valid, weights=histogram.field("counts").to_numpy())
        if share < 0.5:
            return None
        are_amounts = not are_dates and any(n and (n.has_mark or n.unit) for n in parsed.values())
        kind, first = "dates" if are_dates else "numbers", column.cite_value(invalid[0])
        if share < _MIN_TYPED_SHARE or not (are_dates or are_amounts):
            raise LossyConversionError(f"{share:.0%} are {kind}, but not {first}", is_anomaly=True)
        raise TableError(
            f"Column {quote_text(column.name)} contains {kind}, but {first} is not one"
            + (f" (nor is {format_list(map(quote_text, invalid[1:]), 3)})" if invalid[1:] else "")
            + ". Correct the file, read such cells as null with --missing, or keep the column as "
            "text with --text-columns."
            + (" If it is a name, use --header-row." if column.texts[0].as_py() in invalid else "")
        )
    typed = (dates.convert_dates if are_dates else numbers.convert_numbers)(column, parsed, context)
    return replace(typed, values=typed.values.take(pc.index_in(texts, distinct)))

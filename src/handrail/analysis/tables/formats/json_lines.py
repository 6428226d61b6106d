"""Parses JSON Lines, or one JSON array of objects, into text columns."""

import io
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from handrail.analysis.tables import limits
from handrail.analysis.tables.diagnostics import Diagnostics, quote_text
from handrail.analysis.tables.grid import CellNormalizer, TextColumn, to_string_array
from handrail.analysis.tables.names import normalize_column_names
from handrail.analysis.tables.options import TableError
from handrail.exact_json import MAX_DEPTH, dumps, replace_surrogates

KeyPath = tuple[str, ...]
# An array, an indented object or a single line.
_SINGLE_DOCUMENT = re.compile(rb"\s*+(?:\[|\{\s*\n|\{[^\r\n]*+\s*+\Z)")
# The keys under which APIs commonly return their records.
_ENVELOPE_KEYS = ("data", "records", "results", "rows", "value")


def read_columns(data: bytes, diagnostics: Diagnostics) -> list[TextColumn]:
    """Read a column per key path in `data`, with `diagnostics`. Raises TableError if invalid."""
    unit, records = _parse_records(data, diagnostics)
    lines: list[int] = []
    by_path: dict[KeyPath, list[Any]] = {}
    for line, record in records:
        if not isinstance(record, dict):
            raise TableError(f"{unit.title()} {line} is not a JSON object.")
        for path, value in _flatten_record(record, (), f"{unit.title()} {line}"):
            values = by_path.setdefault(path, [])
            if len(values) < len(lines):
                values += [None] * (len(lines) - len(values))
            values.append(value)
        lines.append(line)
        limits.check_shape(len(lines), len(by_path))
    # An object that is null in some records gets no column of its own.
    parents = {path[:length] for path in by_path for length in range(1, len(path))}
    by_path = {k: v for k, v in by_path.items() if k not in parents or v.count(None) < len(v)}
    if not by_path:
        raise TableError("The file is empty.")
    if parents:
        diagnostics.add_note("Flattened nested objects into columns with dotted names.")
    normalizer, line_numbers, columns = CellNormalizer(), np.array(lines), []
    paths = [replace_surrogates(".".join(path)) for path in by_path]
    names = normalize_column_names(paths, diagnostics)
    for name, values in zip(names, by_path.values(), strict=True):
        values += [None] * (len(lines) - len(values))
        if any(type(value) is list for value in values):
            diagnostics.add_note(f"Kept the lists in {quote_text(name)} as JSON text.")
        native = np.array([type(value) in (int, Decimal) for value in values])
        try:
            texts = normalizer.normalize_column(to_string_array(list(map(_format_value, values))))
        except (UnicodeError, RecursionError):
            message = f"Column {quote_text(name)} has invalid Unicode or lists nested too deeply."
            raise TableError(message) from None
        columns.append(TextColumn(name, texts, line_numbers, unit, native))
    normalizer.report_changes(diagnostics)
    return columns


def _parse_records(data: bytes, diagnostics: Diagnostics) -> tuple[str, Iterator[tuple[int, Any]]]:
    """Return the unit of record numbers ("line" or "item") and the numbered records."""
    if not _SINGLE_DOCUMENT.match(data):
        return "line", _parse_lines(data)
    document = _parse_json(data.decode(), 1)
    if isinstance(document, list):
        return "item", enumerate(document, 1)
    for key, value in document.items():
        is_record_list = isinstance(value, list) and value and isinstance(value[0], dict)
        if is_record_list and (key in _ENVELOPE_KEYS or len(document) == 1):
            diagnostics.add_note(f"Read only the list under {quote_text(replace_surrogates(key))}.")
            return "item", enumerate(value, 1)
    first, *rest = [*document.values()] or [{}]
    is_keyed = rest and isinstance(first, dict) and len(first) > 1
    if is_keyed and all(isinstance(v, dict) and v.keys() == first.keys() for v in rest):
        raise TableError(
            "The file is one JSON object whose keys could name columns or rows. Save a list of "
            'records, as pandas does with orient="records".'
        )
    return "line", enumerate([document], 1)


def _parse_lines(data: bytes) -> Iterator[tuple[int, Any]]:
    for line, text in enumerate(io.TextIOWrapper(io.BytesIO(data), "utf-8"), 1):
        if text := text.strip().removeprefix("\ufeff"):
            yield line, _parse_json(text, line)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("an object has a duplicate key")
    return record


# The shared decoder rejects NaN, which Python writes for a missing number, and allows duplicates.
_JSON = json.JSONDecoder(parse_float=Decimal, parse_constant=str, object_pairs_hook=_build_object)


def _parse_json(text: str, line: int) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        reason = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except (ValueError, ArithmeticError) as error:
        reason = str(error) if isinstance(error, ValueError) else "a number is out of range"
    except RecursionError:
        reason = "it is nested too deeply"
    raise TableError(
        f"Invalid JSON on line {line}: {reason}. Expected one object per line, or one array of "
        "objects."
    )


def _flatten_record(
    record: dict[str, Any], prefix: KeyPath, location: str
) -> Iterator[tuple[KeyPath, Any]]:
    if len(prefix) > MAX_DEPTH:
        raise TableError(f"{location} is nested more than {MAX_DEPTH} levels deep.")
    for key, value in record.items():
        if type(value) is dict:
            yield from _flatten_record(value, (*prefix, key), location)
        else:
            yield (*prefix, key), value


def _format_value(value: Any) -> str:
    return value if type(value) is str else "" if value is None else dumps(value)

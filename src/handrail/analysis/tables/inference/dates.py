"""Parses formatted dates, and infers a date column's field order and time zone."""

import re
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from handrail.analysis.tables.diagnostics import Diagnostics, quote_text
from handrail.analysis.tables.grid import StringArray, TextColumn
from handrail.analysis.tables.inference.base import (
    AmbiguousColumnError,
    InferenceContext,
    TypedColumn,
)
from handrail.analysis.tables.options import DATE_ORDERS

# A two-digit year falls in the 100 years that start with this one.
_PIVOT_YEAR = 1950
_MIN_EPOCH_DAY = (date.min - date(1970, 1, 1)).days
_UNIX_EPOCH_SERIAL = 25569
_DATE_COLUMN = re.compile(r"(?i:(?<!to[ _-])(?<![a-z])(date|datum|fecha)$)|(?<!To)(?<=[a-z])Date$")
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MONTH_NAMES = """
january januar janvier enero gennaio janeiro januari jänner
february februar février febrero febbraio fevereiro februari
march märz mars marzo março maart mrz mrt
april avril abril aprile
may mai mayo maggio maio mei
june juni juin junio giugno junho
july juli juillet julio luglio julho
august août agosto augustus
september septembre septiembre settembre setembro
october oktober octobre octubre ottobre outubro
november novembre noviembre novembro
december dezember décembre diciembre dicembre dezembro
"""
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES.strip().splitlines(), 1)
    for name in names.split()
    for length in (3, 4, len(name))
    if name[:length] != "jui"
}
_TIME = re.compile(
    r"(?:T|,? +(?:at )?)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,12}))?)? ?([ap]\.?m\.?)?"
    r" ?(?:(Z|UTC|GMT)|(?:UTC|GMT)?([-+])(\d\d):?(\d\d)?)?$",
    re.I | re.ASCII,
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +", re.I)
_YEAR_FIRST = re.compile(
    r"(\d{4})(?:([-/.]) ?(\d\d?)\2 ?(\d\d?)\.?|[年년] ?(\d\d?)[月월] ?(\d\d?)[日일])"
)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_DAY, _NAME, _GAP = r"(?P<d>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<m>[^\W\d]{3,10})", r"[-/., ]{0,2}"
_NAMED_MONTH_FORMATS = [
    re.compile(rf"{_DAY}{_GAP}(?:de |of )?{_NAME}{_GAP}(?:de )?(?P<y>\d{{4}}|\d\d)", re.I),
    re.compile(rf"{_NAME}{_GAP}{_DAY}[-/., ]{{1,2}}(?P<y>\d{{4}}|\d\d)", re.I),
    re.compile(rf"(?P<y>\d{{4}}){_GAP}{_NAME}{_GAP}{_DAY}", re.I),
]


class ParsedDate(NamedTuple):
    """A date's value for each field order in which it is valid."""

    by_order: dict[str, datetime]
    delimiter: str  # between day and month; empty if the format fixes their order
    has_short_year: bool
    has_zone: bool
    is_truncated: bool


def parse_date(text: str) -> ParsedDate | None:
    """Parse `text` as a date with an optional time. Return None if it is valid in no order."""
    if not 6 <= len(text) <= 64:
        return None
    text = _WEEKDAY.sub("", text.replace("\u202f", " ").replace("\xa0", " "))
    time = _TIME.search(text)
    fields, delimiter = _split_fields(text[: time.start()] if time else text)
    by_order = {}
    for order, (year, month, day) in fields.items():
        full_year = _PIVOT_YEAR + (int(year) - _PIVOT_YEAR) % 100 if len(year) == 2 else int(year)
        try:
            by_order[order] = datetime(full_year, int(month), int(day)) + _parse_time(time)  # noqa: DTZ001
        except (ValueError, OverflowError):
            continue
    if not by_order:
        return None
    return ParsedDate(
        by_order,
        delimiter,
        has_short_year=len(fields["dmy"][0]) == 2,
        has_zone=bool(time and (time[6] or time[7])),
        is_truncated=bool(time and (time[4] or "")[6:].strip("0")),
    )


def _split_fields(text: str) -> tuple[dict[str, tuple[str, str, str]], str]:
    """Return (year, month, day) for each order that the format allows, and the delimiter."""
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = match[1], match[3] or match[5], match[4] or match[6]
        return dict.fromkeys(DATE_ORDERS, (year, month, day)), ""
    if match := _YEAR_LAST.fullmatch(text):
        first, delimiter, second, last = match.groups()
        if delimiter != "/" and len(last) == 2 and len(first + second) < 4:
            return {}, ""  # a version or a code, such as 1.2.10
        fields = {"dmy": (last, second, first), "mdy": (last, first, second)}
        if len(first) == len(last) == 2:
            fields["ymd"] = (first, second, last)
        return fields, delimiter
    for pattern in _NAMED_MONTH_FORMATS:
        if (match := pattern.fullmatch(text)) and (number := _MONTHS.get(match["m"].lower())):
            return dict.fromkeys(DATE_ORDERS, (match["y"], str(number), match["d"])), ""
    return {}, ""


def _parse_time(time: re.Match[str] | None) -> timedelta:
    """Return the time since midnight, converted to UTC if `time` has a zone."""
    if not time:
        return timedelta()
    hour, minute, second = (int(part or 0) for part in time.group(1, 2, 3))
    if hour > (12 if time[5] else 23) or minute > 59 or second > 59:
        raise ValueError("time out of range")
    if time[5]:
        hour = hour % 12 + 12 * (time[5][0] in "pP")
    offset = (int(time[8] or 0) * 60 + int(time[9] or 0)) * (-1 if time[7] == "-" else 1)
    microseconds = int((time[4] or "").ljust(6, "0")[:6])
    return timedelta(hours=hour, minutes=minute - offset, seconds=second, microseconds=microseconds)


def cast_iso_dates(name: str, texts: StringArray) -> TypedColumn | None:
    """Fast path: cast `texts` of column `name` in Arrow. Return None unless all are ISO 8601."""
    for dtype in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            texts[:100].cast(dtype)
            values = texts.cast(dtype)
        except pa.ArrowInvalid:
            continue
        if pc.min(values).cast(pa.date32()).value < _MIN_EPOCH_DAY:
            return None
        if dtype == pa.date32():
            return TypedColumn(values)
        if not pc.all(pc.match_substring_regex(texts, r"^.{10}($|...:)")).as_py():
            return None  # an hour without minutes
        typed = TypedColumn(_downcast_timestamps(values.cast(pa.timestamp("us")), bool(dtype.tz)))
        if dtype.tz:
            has_offset = pc.match_substring_regex(texts, r":.*[-+](0[1-9]|[1-9]|00:?[1-9])")
            report_utc(name, pc.any(has_offset).as_py(), typed.diagnostics)
        return typed
    return None


def convert_dates(
    column: TextColumn, dates: dict[str, ParsedDate], context: InferenceContext
) -> TypedColumn:
    """Return one value for each of `dates`, the distinct cells of `column`.

    Raises TableError if they conflict, and AmbiguousColumnError if `context` gives no field order.
    """
    diagnostics, name = Diagnostics(), quote_text(column.name)
    order, convention = _infer_order(column, dates, context)
    values = [parsed.by_order[order] for parsed in dates.values()]
    zones = {parsed.has_zone: text for text, parsed in dates.items()}
    if len(zones) == 2:
        naive = column.cite_value(zones[False])
        raise column.build_conflict_error(f"has time zones, but {naive} has none")
    array = _downcast_timestamps(pa.chunked_array([values], pa.timestamp("us")), True in zones)
    index = next((i for i, parsed in enumerate(dates.values()) if parsed.delimiter), None)
    order_name = "" if index is None else f", {_ORDER_NAMES[order]}"
    example = f"{quote_text(list(dates)[index or 0])} is {array[index or 0]}"
    diagnostics.add_note(f"Read {name} as dates{order_name}: {example}.")
    if True in zones:
        is_utc = all(re.search("(Z|UTC|GMT)$", text) for text in dates)
        report_utc(column.name, not is_utc, diagnostics)
    if any(parsed.is_truncated for parsed in dates.values()):
        diagnostics.add_note(f"Truncated the times in {name} to microseconds.")
    if years := [d.by_order[order].year for d in dates.values() if d.has_short_year]:
        text = f"Mapped the two-digit years in {name} to the 100 years from {_PIVOT_YEAR}."
        if any(30 <= year % 100 < 70 for year in years):  # programs disagree on these
            diagnostics.add_warning(column.name, "short_years", text)
        else:
            diagnostics.add_note(text)
    return TypedColumn(array, diagnostics, convention)


def _infer_order(
    column: TextColumn, dates: dict[str, ParsedDate], context: InferenceContext
) -> tuple[str, str | None]:
    """Return the field order, and the convention if `column` alone proves it."""
    invalid = {
        order: [text for text, parsed in dates.items() if order not in parsed.by_order]
        for order in DATE_ORDERS
    }
    orders = [order for order in DATE_ORDERS if not invalid[order]]
    if not orders:
        not_dmy, not_mdy = (column.cite_value(invalid[order][0]) for order in ("dmy", "mdy"))
        raise column.build_conflict_error(
            f"mixes date orders: {not_dmy} cannot be day first, and {not_mdy} cannot be month first"
        )
    ambiguous = [text for text, d in dates.items() if len({d.by_order[o] for o in orders}) > 1]
    delimiter = next((parsed.delimiter for parsed in dates.values() if parsed.delimiter), None)
    if not ambiguous:
        return orders[0], f"{delimiter}{orders[0]}" if len(orders) == 1 else None
    if context.options.date_order in orders:
        return str(context.options.date_order), None

    def compute_year_span(order: str) -> int:
        years = [parsed.by_order[order].year for parsed in dates.values()]
        return max(years) - min(years)

    # 14/01/25, 20/02/25 and 31/03/25 are in 2025, not on the 25th in 2014, 2020 and 2031.
    if "ymd" in orders and compute_year_span("ymd") > compute_year_span(orders[0]) + 1:
        orders.remove("ymd")
    conventions = context.conventions
    preferred = [order for order in orders if f"{delimiter}{order}" in (conventions or ())]
    is_european = conventions is not None and (context.separator == ";" or "," in conventions)
    if not preferred and delimiter == "." and is_european and "dmy" in orders:
        preferred = ["dmy"]
    if len(preferred or orders) == 1:
        return (preferred or orders)[0], None
    days = dict.fromkeys(str(dates[ambiguous[0]].by_order[order].date()) for order in orders)
    raise AmbiguousColumnError(
        f"In column {quote_text(column.name)}, {column.cite_value(ambiguous[0])} could be "
        f"{' or '.join(days)}. Specify {' or '.join(f'--date-order {order}' for order in orders)}."
    )


def convert_numeric_dates(name: str, numbers: TypedColumn) -> TypedColumn:
    """Convert `numbers` to dates if `name` ends in "date" and they are serials or YYYYMMDD."""
    values = numbers.values
    if not _DATE_COLUMN.search(name):
        return numbers
    low, high = (bound.as_py() for bound in pc.min_max(values).values())
    if 20_000 <= low <= high < 70_000:
        days = pc.subtract(values.cast(pa.float64()), _UNIX_EPOCH_SERIAL)
        seconds = pc.round(pc.multiply(days, 86400)).cast(pa.int64()).cast(pa.timestamp("s"))
        dates = _downcast_timestamps(seconds.cast(pa.timestamp("us")), False)
        encoding = "Excel serial"
    elif pa.types.is_integer(values.type) and 1900_01_01 <= low <= high <= 2100_12_31:
        try:
            distinct = pc.unique(values).drop_null()
            parsed = pa.array([date.fromisoformat(str(number)) for number in distinct.to_pylist()])
        except ValueError:
            return numbers
        dates, encoding = pa.chunked_array([parsed]).take(pc.index_in(values, distinct)), "YYYYMMDD"
    else:
        return numbers
    note = f"Read {quote_text(name)} as {encoding} dates: {low} is {pc.min(dates)}."
    return TypedColumn(dates, Diagnostics([note]))


def report_utc(name: str, is_shifted: bool, diagnostics: Diagnostics) -> None:
    """Note in `diagnostics` that column `name` is in UTC, as an anomaly if `is_shifted`."""
    if is_shifted:
        text = f"Converted the times in {quote_text(name)} to UTC, which can change their date."
        diagnostics.add_warning(name, "time_zone", text)
    else:
        diagnostics.add_note(f"The times in {quote_text(name)} are in UTC.")


def _downcast_timestamps(timestamps: Any, has_zone: bool) -> Any:
    days = timestamps.cast(pa.date32())
    return days if not has_zone and days.cast(timestamps.type).equals(timestamps) else timestamps

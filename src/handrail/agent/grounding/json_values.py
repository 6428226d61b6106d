"""Indexes the dates and numbers in JSON, such as a call's arguments and result."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import filterfalse
from typing import Any

from pydantic_core import from_json

from handrail.agent.grounding import index
from handrail.agent.grounding.extraction import MAX_COUNT, DateParts, extract_figures
from handrail.agent.grounding.field_kinds import FieldKind, classify_field
from handrail.agent.grounding.index import format_term, index_text, is_in_range, round_to_cents
from handrail.exact_json import MAX_DEPTH, dumps, loads
from handrail.text.dates import find_dates
from handrail.text.numbers import find_numerals, parse_digits

_MAX_GROUPS = 12
_MAX_PATH_LENGTH = 200
_DATE_PARTS = (FieldKind.YEAR, FieldKind.MONTH, FieldKind.DAY)
# From 2001 to 2096.
_EPOCH_SECONDS = range(10**9, 4 * 10**9)
_NUMBER = re.compile(r"-?\d[\d.,]{0,30}")
_TIME_OF_DAY = re.compile(r"(?:[T ]\d\d?:\d\d[\d:.]* ?(?:Z|UTC|[-+]\d\d:?\d\d)?)?")


def parse_partial_json(text: str) -> Any:
    """Parse `text` as JSON, which may be truncated. Return `text` itself if it is not JSON."""
    if text[:1] not in ('"', "{", "[") and not _NUMBER.fullmatch(text):
        return text
    with suppress(ValueError):
        return loads(text)
    with suppress(ValueError):
        return from_json(text, allow_partial="trailing-strings") or text
    return text


def is_single_figure(text: str) -> bool:
    """Return whether `text` is exactly one date or amount, and therefore not free text."""
    if _NUMBER.fullmatch(text):
        return True
    if (mentions := find_dates(text)) and mentions[0].span[0] == 0:
        return _TIME_OF_DAY.fullmatch(text, mentions[0].span[1]) is not None
    return [amount.text for amount in extract_figures(text).amounts] == [text]


def collect_term_values(text: str, value: Any) -> set[str]:
    """Return every term, without its prefix, that `text` or the JSON `value` could produce."""
    text += f" {dumps(value)}" if not isinstance(value, str) else ""
    terms = [format_term("=", i.value) for n in find_numerals(text) for i in n.interpretations]
    terms += [*index_text(text), *JsonIndexer(True).build_index(value)]
    return {term[1:] for term in "".join(terms).split()}


class JsonIndexer:
    """Indexes one JSON value, ignoring the model's own text, `echoes`.

    With `uses_minor_units`, any integer amount may be in cents.
    """

    def __init__(self, uses_minor_units: bool, echoes: Iterable[str] = ()) -> None:
        self._uses_minor_units = uses_minor_units
        self._echo_patterns = [re.compile(re.escape(echo), re.I) for echo in echoes]
        self._lines: list[str] = []
        self._depth = 0
        # The codes in the `currency` fields of the enclosing objects.
        self._currencies: list[str] = []

    def build_index(self, value: Any) -> list[str]:
        """Return the index lines of `value`."""
        self._build_row(value, "", False)
        return self._lines

    def _build_row(self, value: Any, path: str, has_currency: bool) -> "_Row":
        row = _Row()
        inherited_count = len(self._currencies)
        self._add_value(row, path, value, has_currency)
        row.add_products()
        line = row.format_line()
        if self._currencies and line:
            # A field such as `total_usd`, or a note, may give an amount in a second currency.
            texts = [*self._currencies, *row.amounts, *(text for _, text in row.labels)]
            line += "".join(index.build_currency_terms(texts))
        self._lines.append(line)
        del self._currencies[inherited_count:]
        return row

    def _add_value(self, row: "_Row", path: str, value: Any, has_currency: bool) -> None:
        if self._depth >= MAX_DEPTH:
            return
        self._depth += 1
        if isinstance(value, dict):
            codes = [item for key, item in value.items() if "currency" in key.lower()]
            has_currency = has_currency or bool(codes)
            self._currencies += filter(index.is_currency_code, codes)
            for key, item in value.items():
                if key[:1].isdecimal():
                    row.terms += index_text(key, include_unclassified=False)
                self._add_value(row, f"{path}.{key}"[-_MAX_PATH_LENGTH:], item, has_currency)
        elif isinstance(value, list):
            rows = [self._build_row(item, path, has_currency) for item in value]
            row.add_totals(rows)
            row.add_subtotals(rows)
        elif isinstance(value, str):
            self._add_text(row, path, value, has_currency)
        elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            number = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
            self._add_number(row, path, number, has_currency)
        self._depth -= 1

    def _add_text(self, row: "_Row", path: str, text: str, has_currency: bool) -> None:
        if _NUMBER.fullmatch(text) and (interpretations := parse_digits(text.lstrip("-"))):
            sign = -1 if text[0] == "-" else 1
            self._add_number(row, path, sign * interpretations[0].value, has_currency)
            row.terms += [format_term("=", other.value) for other in interpretations[1:]]
        elif text[:1] in ("{", "[") and not isinstance(inner := parse_partial_json(text), str):
            self._add_value(row, path, inner, has_currency)
        else:
            row.labels.append((path, text))
            for echo in self._echo_patterns:
                text = echo.sub(" ", text)
            terms = index_text(text, classify_field(path) is not FieldKind.LABEL)
            if terms and terms[0].count("$") == 1 and terms[0].count(" ") == 1:
                row.amounts[path] = Decimal(terms[0][1:])
            else:
                row.terms += terms

    def _add_number(self, row: "_Row", path: str, value: Decimal, has_currency: bool) -> None:
        kind = classify_field(path)
        if kind is FieldKind.LABEL or not is_in_range(value):
            return
        is_integer = int(value.as_tuple().exponent) >= 0
        if kind in _DATE_PARTS and value % 1:
            # `next_day: 4.95` is not a day.
            kind = FieldKind.UNKNOWN
        may_be_date = kind in (FieldKind.TIME, FieldKind.UNKNOWN)
        if may_be_date and (date_parts := _parse_numeric_date(int(value), kind)):
            row.terms.append(index.format_date_term(date_parts))
        elif kind in _DATE_PARTS:
            date_key = path.lower().replace(kind.name.lower(), "")
            row.dates[date_key] |= {kind: int(value)} if 0 < value < 3000 else {}
        elif kind is FieldKind.COUNT:
            row.counts += [value] if 1 <= value <= MAX_COUNT else []
        elif kind is FieldKind.PERCENT:
            row.terms.append(format_term("%", value))
        elif kind is FieldKind.CENTS:
            row.amounts[path] = value / 100
        elif kind in (FieldKind.MONEY, FieldKind.AMOUNT, FieldKind.RATE, FieldKind.UNKNOWN):
            row.amounts[path] = value
            if kind is FieldKind.RATE:
                row.terms.append(format_term("%", value * 100 if value < 1 else value))
            is_likely_cents = abs(value) >= 100 and (has_currency or kind is FieldKind.AMOUNT)
            may_be_cents = is_integer and (is_likely_cents or self._uses_minor_units)
            if may_be_cents and kind is not FieldKind.UNKNOWN:
                row.as_cents[path] = value / 100


class _Row:
    """The numbers of one JSON object. A key that ends in `*` is a product, and in `+` a sum."""

    def __init__(self) -> None:
        self.amounts: dict[str, Decimal] = {}
        # The value, divided by 100, of each integer amount that may be in cents.
        self.as_cents: dict[str, Decimal] = {}
        self.counts: list[Decimal] = []
        # Dates in parts, such as `exp_month` and `exp_year`.
        self.dates: dict[str, dict[FieldKind, int]] = defaultdict(dict)
        self.labels: list[tuple[str, str]] = []
        self.terms: list[str] = []

    def add_products(self) -> None:
        """Multiply each price by the row's quantity, if it has exactly one."""
        for amounts in (self.amounts, self.as_cents) if len(self.counts) == 1 else ():
            prices = [name for name in amounts if not (_is_derived(name) or "total" in name)]
            amounts |= {f"{name}*": amounts[name] * self.counts[0] for name in prices}

    def add_totals(self, rows: list["_Row"]) -> None:
        """Add the sum of each amount field over `rows`."""
        for target, row_amounts in (
            (self.amounts, [row.amounts for row in rows]),
            (self.as_cents, [row.as_cents for row in rows]),
        ):
            totals: dict[str, Decimal] = defaultdict(Decimal)
            for amounts in row_amounts:
                for name, value in amounts.items():
                    # A sum of unit prices is meaningless.
                    if not (f"{name}*" in amounts and "price" in name.lower()):
                        totals[f"{name}+"] += value
            target |= totals

    def add_subtotals(self, rows: list["_Row"]) -> None:
        """Add the sums over the `rows` that share a label, such as a merchant or a status."""
        groups: dict[tuple[str, str], list[_Row]] = defaultdict(list)
        for row in rows:
            for label in row.labels:
                groups[label].append(row)
        for group in [g for g in groups.values() if 1 < len(g) < len(rows)][:_MAX_GROUPS]:
            subtotal = _Row()
            subtotal.add_totals(group)
            totals = [*subtotal.amounts.values(), *subtotal.as_cents.values()]
            self.terms += [format_term("=", round_to_cents(t)) for t in totals if is_in_range(t)]

    def format_line(self) -> str:
        """Return the row's index line."""
        terms = [*self.terms, *(format_term("x", count) for count in self.counts if count > 1)]
        for parts in self.dates.values():
            year, month, day = map(parts.get, _DATE_PARTS)
            terms.append(index.format_date_term((year, month, day)))
        for amounts in (self.amounts, self.as_cents):
            literal = [value for name, value in amounts.items() if not _is_derived(name)]
            derived = dict.fromkeys(filterfalse(set(literal).__contains__, amounts.values()))
            for value in filter(is_in_range, [*literal, *derived]):
                terms.append(format_term("$", value))
                if round_to_cents(value) != value:
                    terms.append(format_term("=", round_to_cents(value)))
        return "".join(terms)


def _is_derived(name: str) -> bool:
    return name.endswith(("*", "+"))


def _parse_numeric_date(number: int, kind: FieldKind) -> DateParts | None:
    for seconds in (number, number // 1000):
        if seconds in _EPOCH_SECONDS:
            timestamp = datetime.fromtimestamp(seconds, UTC)
            return timestamp.year, timestamp.month, timestamp.day
    if kind is FieldKind.TIME and 19_000_000 < number < 22_000_000:
        return number // 10_000, number // 100 % 100, number % 100
    return None

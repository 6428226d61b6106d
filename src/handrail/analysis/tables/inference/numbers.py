"""Parses formatted numbers, and infers a numeric column's decimal mark, unit and exact type."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from handrail.analysis.tables.diagnostics import Diagnostics, quote_text
from handrail.analysis.tables.grid import (
    NATIVE_SUFFIX,
    StringArray,
    TextColumn,
    contains_byte,
    iter_buffers,
    to_string_array,
)
from handrail.analysis.tables.inference.base import (
    AmbiguousColumnError,
    InferenceContext,
    LossyConversionError,
    TypedColumn,
)

_CURRENCY_CODES = (
    "USD EUR GBP CHF JPY CNY RMB INR CAD AUD NZD SEK NOK DKK PLN CZK HUF RON BRL MXN ZAR RUB TRY "
    "KRW SGD HKD AED SAR ILS THB IDR MYR PHP NGN KES ARS CLP COP"
)
CURRENCY = (
    r"(?:US|CA|AU|NZ|HK|MX|[ACRS])?\$|[€£¥₹₩₽₺₪฿₫₴₦₱]|kr\.?|Kr\.?|zł|Kč|Ft|lei|TL|Rp|RM|Fr\.|Rs\.?|"
    + _CURRENCY_CODES.replace(" ", "|")
)
# Excludes k, m and b, which may be multipliers.
MEASURE = r"%|kg|mg|lbs?|oz|km|cm|mm|ml|kWh|hrs?|min|ms|pcs|°[CF]|[KMG]B|m²|円|元"
_SPACED_MEASURE = r"g|t|l|L|h|s|hours?|days?|units?"

_TO_ASCII = str.maketrans(
    {chr(0xFF01 + code): chr(0x21 + code) for code in range(94)}
    | dict.fromkeys("\u2212\u2013\u2011", "-")
    | dict.fromkeys("\xa0\u2009\u202f\u2007", " ")
    | {"\u2019": "'", "\uffe5": "¥", "\u200e": "", "\u200f": ""}
)
_PARTS = re.compile(
    r"""((?:[^\d.,]|(?<=[a-z])\.)*)  # prefix, with a point only after a letter, as in "kr."
    ([.,]?\d+(?:[.,' ]\d+)*)  # digits, with any separators
    (?:[eE]([-+]?\d{1,3}))?  # exponent
    (\D*)  # suffix""",
    re.ASCII | re.VERBOSE,
)
# Matches a prefix and a suffix around "0". A sign may be on either side of each unit.
_AFFIXES = re.compile(
    rf"(?P<outer_left>[-+(]?) *(?P<front>{CURRENCY}|%)? *(?P<left>[-+(]?) *0(?P<right>[-)]?)"
    rf"(?: *(?P<back>{CURRENCY}|{MEASURE})| +(?P<spaced>{_SPACED_MEASURE}))?"
    r" *(?P<outer_right>[-)]?)"
)
_IS_NEGATIVE = {"": False, "+": False, "-": True, "()": True}
_ACCOUNTING_ZERO = re.compile(rf"({CURRENCY}) *-|- *({CURRENCY})")
# 12.- and 12,- are whole amounts, not negative ones.
_NO_CENTS = re.compile(r"(?<=\d[.,])--?$")
_MAYBE_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"
_IP_ADDRESS = re.compile(r"(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)(?:\.|$)){4}")
_MINUS, _POINT, _ZERO = b"-.0"
_MARK_NAMES = {".": "point", ",": "comma"}
_INFINITY = "inf"
_MAX_LENGTH = 400
_MAX_PRECISION = 38
# More decimals than this come from binary floats, and would overflow a product of DECIMALs.
_MAX_SCALE = 9
# DuckDB's widest DECIMAL that fits 64 bits. It is used if a product of two values fits it.
_FAST_DECIMAL_PRECISION = 18
_DEFAULT_MARK_BY_SEPARATOR = {",": ".", ";": ","}


def _compile_digits(mark: str, grouping: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}([{grouping}' ])\d{{3}}(?:\1\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if grouping == "," else ""
    return re.compile(rf"(?:\d*|{thousands}{lakhs})(?:[{mark}]\d+)?")


_WITH_POINT, _WITH_COMMA = _compile_digits(".", ","), _compile_digits(",", ".")


class ParsedNumber(NamedTuple):
    """A number's parts. `marks` has each decimal mark for which `digits` is valid."""

    is_negative: bool
    digits: str
    exponent: str | None
    unit: str
    marks: str

    @property
    def has_mark(self) -> bool:
        """Whether `digits` contains a point or a comma."""
        return "." in self.digits or "," in self.digits

    @property
    def is_native(self) -> bool:
        """Whether the file stores the cell as a number instead of text."""
        return self.exponent == NATIVE_SUFFIX[1:]

    def format_plain(self, mark: str) -> str:
        """Return the value for decimal `mark` as plain digits. A percentage becomes a fraction."""
        if self.is_native:
            mark = self.marks[0]
        plain = self.digits.replace("," if mark == "." else ".", "").replace(mark, ".")
        plain = ("-" if self.is_negative else "") + plain.replace(" ", "").replace("'", "")
        shift = int(self.exponent or 0) - (2 if self.unit == "%" else 0)
        return format(Decimal(f"{plain}e{shift}"), "f") if shift else plain


Numbers = dict[str, ParsedNumber]  # by cell text


def parse_number(text: str) -> ParsedNumber | None:
    """Parse `text` as a number with optional sign, grouping and unit, or return None."""
    if len(text) > _MAX_LENGTH:
        return None
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    elif text.isdigit():
        return ParsedNumber(False, text, None, "", ".,")
    if text.endswith("-"):
        text = _NO_CENTS.sub("00", text)
    if not (parts := _PARTS.fullmatch(text)):
        if text.lstrip("-+").lower() in ("inf", "infinity", "∞"):
            return ParsedNumber(text[0] == "-", _INFINITY, None, "", ".,")
        zero = _ACCOUNTING_ZERO.fullmatch(text)
        return zero and ParsedNumber(False, "0", None, zero[1] or zero[2], ".,")
    prefix, digits, exponent, suffix = parts.groups()
    affixes = _parse_affixes(prefix, suffix)
    marks = "." if _WITH_POINT.fullmatch(digits) else ""
    marks += "," if _WITH_COMMA.fullmatch(digits) else ""
    if exponent and len(marks) == 2 and (mark := re.search("[.,]", digits)):
        marks = mark[0]
    if not (affixes and marks):
        return None
    return ParsedNumber(affixes[0], digits, exponent, affixes[1], marks)


@lru_cache(1024)
def _parse_affixes(prefix: str, suffix: str) -> tuple[bool, str] | None:
    """Return (is_negative, unit), or None if the affixes are invalid."""
    if not (match := _AFFIXES.fullmatch(f"{prefix}0{suffix}")):
        return None
    signs = "".join(match.group("outer_left", "left", "right", "outer_right"))
    units = [unit for unit in match.group("front", "back", "spaced") if unit]
    if signs not in _IS_NEGATIVE or (len(units) > 1 and units[1] not in _CURRENCY_CODES.split()):
        return None
    return _IS_NEGATIVE[signs], units[-1] if units else ""


def cast_plain_numbers(column: TextColumn, texts: StringArray) -> TypedColumn | None:
    """Fast path: cast `texts` of `column` in Arrow. Return None if formatted or ambiguous."""
    native_count = 0 if column.native is None else column.native.sum()
    if 0 < native_count < len(texts) - texts.null_count:
        return None
    if not all(_is_plain_chunk(*buffers) for buffers in iter_buffers(texts)):
        return None
    diagnostics = Diagnostics()
    try:
        values = _cast_losslessly(column.name, texts, diagnostics)
    except (pa.ArrowInvalid, LossyConversionError):
        return None
    if native_count or pa.types.is_integer(values.type):
        return TypedColumn(values, diagnostics)
    if getattr(values.type, "scale", None) == 3:
        decimals = texts.filter(pc.match_substring(texts, "."))
        if pc.all(pc.match_substring_regex(decimals, _MAYBE_THOUSANDS)).as_py():
            return None
    return TypedColumn(values, diagnostics, convention=".")


def _is_plain_chunk(data: NDArray[np.uint8], offsets: NDArray[np.int32]) -> bool:
    """Check for only digits, points and minus signs, with no leading zero or trailing point."""
    used = data[offsets[0] : offsets[-1]]
    if not len(used):
        return True
    if used.min() < _MINUS or used.max() > _ZERO + 9 or (used == ord("/")).any():
        return False
    starts, ends = offsets[:-1], offsets[1:]
    first_digits = starts + (data.take(starts, mode="clip") == _MINUS)
    zeros = (data.take(first_digits, mode="clip") == _ZERO) & (ends > first_digits + 1)
    if zeros.any() and (data.take(first_digits[zeros] + 1) != _POINT).any():
        return False
    return not (data.take(ends - 1, mode="clip") == _POINT).any()


def convert_numbers(column: TextColumn, numbers: Numbers, context: InferenceContext) -> TypedColumn:
    """Return one value for each of `numbers`, the distinct cells of `column`.

    Raises TableError if they conflict, AmbiguousColumnError if `context` gives no decimal mark,
    and LossyConversionError if they must stay text.
    """
    diagnostics, name = Diagnostics(), quote_text(column.name)
    _reject_codes(numbers)
    mark, is_proven = _infer_mark(column, numbers, context, diagnostics)
    _check_units(column, numbers, diagnostics)
    plain_texts = [number.format_plain(mark) for number in numbers.values()]
    if any(number.digits == _INFINITY for number in numbers.values()):
        diagnostics.add_note(f"Stored {name} as DOUBLE, because it has infinite values.")
        values = to_string_array(plain_texts).cast(pa.float64())
    else:
        values = _cast_losslessly(column.name, to_string_array(plain_texts), diagnostics)
    changed = [
        (text, plain)
        for (text, number), plain in zip(numbers.items(), plain_texts, strict=True)
        if text != plain and not number.is_native
    ]
    if changed:
        negative = [pair for pair in changed[1:] if pair[1][0] == "-"]
        examples = (f"{quote_text(text)} is {plain}" for text, plain in changed[:1] + negative[:1])
        diagnostics.add_note(f"Read {name} as numbers: {' and '.join(examples)}.")
    return TypedColumn(values, diagnostics, convention=mark if is_proven else None)


def _reject_codes(numbers: Numbers) -> None:
    for text, number in numbers.items():
        if number.digits[0] == "0" and number.digits[1:2].isdigit():
            is_amount = number.has_mark or number.is_negative or bool(number.unit)
            raise LossyConversionError(f"{quote_text(text)} has a leading zero", is_amount)
        # Programs print an exponent with a sign, or after a single digit.
        if number.exponent and re.fullmatch(r"\d{2,}[eE]\d+", text):
            raise LossyConversionError(f"{quote_text(text)} may be a code", is_anomaly=True)
    if all(re.fullmatch(r"\+\d[\d ]{7,}", text) for text in numbers):
        raise LossyConversionError("its values look like telephone numbers")
    if all(_IP_ADDRESS.fullmatch(text) for text in numbers):
        raise LossyConversionError("its values look like IP addresses")


def _infer_mark(
    column: TextColumn, numbers: Numbers, context: InferenceContext, diagnostics: Diagnostics
) -> tuple[str, bool]:
    """Return the decimal mark, and whether `column` alone proves it."""
    name = quote_text(column.name)
    # A native number is no evidence of how the text cells are formatted.
    numbers = {text: number for text, number in numbers.items() if not number.is_native}
    evidence = {number.marks: text for text, number in numbers.items() if len(number.marks) == 1}
    if len(evidence) == 2:
        point, comma = (column.cite_value(evidence[mark]) for mark in ".,")
        problem = f"mixes decimal points, as in {point}, and decimal commas, as in {comma}"
        raise column.build_conflict_error(problem)
    if evidence:
        return next(iter(evidence)), True
    if not (ambiguous := {text: number for text, number in numbers.items() if number.has_mark}):
        return ".", False
    text, number = next(iter(ambiguous.items()))
    mark = context.options.decimal_mark or _infer_mark_from_context(numbers, ambiguous, context)
    if mark is None:
        low, high = sorted(map(number.format_plain, ".,"), key=Decimal)
        raise AmbiguousColumnError(
            f"In column {name}, {column.cite_value(text)} could be {low} or {high}. Specify "
            "--decimal-mark . or --decimal-mark ,"
        )
    if number.format_plain(mark) != text or context.separator != ",":
        diagnostics.add_note(f"Used the {_MARK_NAMES[mark]} as the decimal mark of {name}.")
    return mark, False


def _infer_mark_from_context(
    numbers: Numbers, ambiguous: Numbers, context: InferenceContext
) -> str | None:
    """Choose the decimal mark when exactly three digits follow every point or comma."""
    symbols = {"." if "." in number.digits else "," for number in ambiguous.values()}
    if len(symbols) == 2 or context.conventions is None:
        return None
    symbol = symbols.pop()
    other = "," if symbol == "." else "."
    proven = context.conventions & {".", ","}
    units = {number.unit for number in ambiguous.values()}
    may_group = _DEFAULT_MARK_BY_SEPARATOR.get(context.separator or "") != symbol
    # 1,250 next to 310 is not a fixed scale of 3, and a variable scale has no trailing zero.
    has_integer = any(not number.has_mark and number.digits != "0" for number in numbers.values())
    is_grouped = has_integer and any(number.digits.endswith("0") for number in ambiguous.values())
    if proven == {symbol}:  # the other columns use `symbol` as their decimal mark
        return None if is_grouped else symbol
    if may_group and proven <= {other}:  # `symbol` groups thousands, given any evidence for that
        has_point_currency = symbol == "," and units <= set("$£¥₹")
        return other if proven or is_grouped or has_point_currency else None
    # A comma-separated file defaults to the point, but money rarely has three decimals.
    is_default = symbol == "." and context.separator == "," and "," not in proven
    return "." if is_default and not is_grouped and not units & set("$€£") else None


def _check_units(column: TextColumn, numbers: Numbers, diagnostics: Diagnostics) -> None:
    name = quote_text(column.name)
    units = {number.unit: text for text, number in numbers.items() if number.digits != "0"}
    # Accounts often show the currency on the first row only. That does not hold for percentages.
    if "%" not in units:
        units.pop("", None)
    if len(units) > 1:
        first, second = map(column.cite_value, list(units.values())[:2])
        raise column.build_conflict_error(f"mixes units: {first} and {second}")
    if "%" in units:
        diagnostics.add_note(f"{name} contains percentages, stored as fractions: 5% is 0.05.")
    elif units:
        diagnostics.add_note(f"{name} is in {next(iter(units))}.")


def _cast_losslessly(name: str, texts: StringArray, diagnostics: Diagnostics) -> Any:
    """Cast plain `texts` to the narrowest of BIGINT, DECIMAL and DOUBLE that represents them."""
    if not contains_byte(texts, _POINT):
        try:
            return texts.cast(pa.int64())
        except pa.ArrowInvalid:
            raise LossyConversionError("its integers exceed 64 bits", is_anomaly=True) from None
    integer_digits, scale = map(max, zip(*map(_count_max_digits, texts.chunks), strict=True))
    precision = integer_digits + scale
    if scale > _MAX_SCALE or precision > _MAX_PRECISION:
        floats = texts.cast(pa.float64())
        if not pc.all(pc.is_finite(floats)).as_py():
            raise LossyConversionError("its numbers overflow every numeric type", is_anomaly=True)
        exceeds_double = pc.match_substring_regex(texts, r"[1-9](\.?\d){16,}\.?[1-9]")
        if not pc.any(exceeds_double).as_py() or precision > _MAX_PRECISION:
            diagnostics.add_note(
                f"Stored {quote_text(name)} as DOUBLE, which keeps about 16 digits, because it "
                f"has up to {scale} decimals."
            )
            return floats
    precision = (
        _FAST_DECIMAL_PRECISION if 2 * precision <= _FAST_DECIMAL_PRECISION else _MAX_PRECISION
    )
    return texts.cast(pa.decimal128(precision, scale))


def _count_max_digits(chunk: Any) -> tuple[int, int]:
    """Return the maximum digit counts before and after the decimal point."""
    lengths, points = pc.binary_length(chunk), pc.find_substring(chunk, ".")
    ends = pc.if_else(pc.less(points, pa.scalar(0, points.type)), lengths, points)
    signs = pc.starts_with(chunk, "-").cast(ends.type)
    before = pc.max(pc.subtract(ends, signs)).as_py()
    after = pc.max(pc.subtract(lengths, ends)).as_py()
    return before or 0, (after or 1) - 1

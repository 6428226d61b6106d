"""Compares a claimed number, date or label with a recomputed one."""

import calendar
import re
import unicodedata
from decimal import Decimal
from typing import Any, NamedTuple

from handrail.analysis.result import Claim, Computation
from handrail.exact_json import format_value, is_number
from handrail.text.dates import ENGLISH_MONTHS, PartialDate, find_dates
from handrail.text.numbers import Numeral, find_numerals

# 8M is how 7.66M rounds, but it misleads.
ONE_DIGIT_TOLERANCE = Decimal("0.02")
# Decimals say how precise a claim is. Without them, 95 or 20M could be meant exactly.
WHOLE_TOLERANCE = Decimal("0.001")
# A fraction with this many digits is a binary float printed in full, whose tail is noise.
FLOAT_DIGITS = 14
FLOAT_TOLERANCE = Decimal("1e-11")
# Either way of rounding a half is right, also when a float falls just short of the half.
_HALF = Decimal("0.500001")

_BOOLEANS = {"true": "yes", "yes": "yes", "false": "no", "no": "no"}
_HUNDRED = r"(?<![\w.])(?:100(?:\.0*)?|1e2)(?![\w.])"
_TIMES_100 = re.compile(rf"\*[\s(]*{_HUNDRED}|{_HUNDRED}(?:::\w+|\))*\s*\*|mul\({_HUNDRED}", re.I)
_PERCENT_NAME = re.compile(r'pct|percent(?!ile|_rank)|"[^"\n]*%[^"\n]*"', re.I)
_OUTPUT_NAME = re.compile(r'\bas\s+(?:\w+|"[^"]*")', re.I)
_LABEL_SEPARATOR = re.compile(r" ?[,;] ?(?:and )?| and | & ")
_MONTH_NAME = re.compile(r"(?<![a-z])(?<!per.)month(?:.(?:number|num|no))?\Z", re.I)


class Figure(NamedTuple):
    """A number as written, with its precision."""

    value: Decimal
    # The size of the last digit shown.
    step: Decimal
    is_percent: bool = False

    @classmethod
    def from_numeral(cls, numeral: Numeral) -> "Figure":
        """Convert the most likely interpretation of `numeral`."""
        return cls(*numeral.interpretations[0], numeral.is_percent)

    @property
    def digits(self) -> int:
        """The number of significant digits."""
        return self.value.adjusted() - self.step.adjusted() + 1 if self.value else 0

    def is_rounding_of(self, exact: Decimal) -> bool:
        """Whether this is `exact`, rounded to the digits shown."""
        difference, tolerance = abs(self.value - exact), self.step * _HALF
        if self.digits >= FLOAT_DIGITS and self.step < Decimal("0.01"):
            tolerance = max(tolerance, abs(exact) * FLOAT_TOLERANCE)
        elif self.digits < 2 and self.step >= 1:
            tolerance = min(tolerance, abs(exact) * ONE_DIGIT_TOLERANCE)
        return difference <= tolerance


def parse_figure(value: Any) -> Figure | None:
    """Parse a `value` such as 7658010.7, "$7.66M" or "95.19%". Return None for any other."""
    if is_number(value):
        number = Decimal(value)
        return Figure(number, Decimal(1).scaleb(min(int(number.as_tuple().exponent), 0)))
    matches = find_numerals(value) if isinstance(value, str) else []
    if len(matches) != 1 or matches[0].text != value.removeprefix("+") or matches[0].in_identifier:
        return None
    return Figure.from_numeral(matches[0])


def parse_date(value: Any) -> PartialDate | None:
    """Parse `value` as a month or a day. Return None if it is neither, or is ambiguous."""
    if not isinstance(value, str):
        return None
    if month := ENGLISH_MONTHS.get(value.lower()):
        return PartialDate(None, month, None)
    matches = find_dates(value)
    if len(matches) != 1 or matches[0].text != value or len(matches[0].interpretations) != 1:
        return None
    return matches[0].interpretations[0]


def parse_month_number(claim: Claim) -> PartialDate | None:
    """Return the month that `claim` states as a number, as in `peak_month` = 10, or None."""
    is_month = is_number(claim.value) and _MONTH_NAME.search(claim.name)
    return parse_result_date(claim.value) if is_month else None


def split_labels(text: str) -> list[str]:
    """Split `text` at commas, semicolons and "and"."""
    return _LABEL_SEPARATOR.split(text)


def format_label(value: Any) -> str:
    """Return `value` as normalized text. A boolean becomes "yes" or "no"."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return normalize_text(format_value(value))


def normalize_text(text: str) -> str:
    """Return `text` in NFC, on one line."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def parse_boolean(value: Any) -> str | None:
    """Return "yes" or "no" if `value` is a boolean or a word for one, otherwise None."""
    return _BOOLEANS.get(format_label(value).lower())


def matches_result(figure: Figure, computation: Computation) -> bool:
    """Whether `figure` is the result of `computation`, rounded to the digits shown."""
    is_numeric = is_number(computation.value)
    return is_numeric and figure.is_rounding_of(_scale_result(figure, computation))


def _scale_result(figure: Figure, computation: Computation) -> Decimal:
    """Return the result, out of 100 if `figure` is a percentage. The code determines its scale."""
    result, code = Decimal(computation.value), _OUTPUT_NAME.sub("", computation.code)
    if not figure.is_percent or _TIMES_100.search(code):
        return result
    is_percentage = "/" not in code and (abs(result) > 1 or _PERCENT_NAME.search(code))
    return result if is_percentage else result * 100


def _is_precise_enough(figure: Figure, exact: Decimal) -> bool:
    """Claims need more precision than the answer: two different sums can both round to 20M."""
    if figure.step < 1 and figure.digits > 1:
        return True
    tolerance = WHOLE_TOLERANCE if figure.step >= 1 else ONE_DIGIT_TOLERANCE
    # 24.0 is parsed as 24.
    return abs(figure.value - exact) <= max(abs(exact) * tolerance, _HALF / 10 * (figure.step == 1))


def is_same_date(claimed: PartialDate, actual: PartialDate, only_year: int | None) -> bool:
    """Whether `claimed` is `actual` or less specific. The only year it may add is `only_year`."""
    return (
        claimed.month == actual.month
        and claimed.day in (None, actual.day)
        and claimed.year in (None, actual.year or only_year)
    )


def parse_result_date(result: Any) -> PartialDate | None:
    """Parse `result` as a date or a month number, or return None."""
    is_month = is_number(result) and result in range(1, 13)
    return PartialDate(None, int(result), None) if is_month else parse_date(result)


def matches_recomputation(
    value: Any, computation: Computation, only_year: int | None, exact_case: bool
) -> bool:
    """Whether the claimed `value` equals the result of `computation`.

    `only_year` is the data's only year. `exact_case` makes the comparison of labels case-sensitive.
    """
    result = computation.value
    if (figure := parse_figure(value)) and is_number(result):
        exact = _scale_result(figure, computation)
        return figure.is_rounding_of(exact) and _is_precise_enough(figure, exact)
    if is_number(result) and result in range(1, 5) and value == f"Q{int(result)}":
        return True
    if not exact_case and (boolean := parse_boolean(value)):
        is_bit = is_number(result) and result in (0, 1)
        return boolean == parse_boolean(bool(result) if is_bit else result)
    claimed, actual = parse_date(value), parse_result_date(result)
    if is_number(value) and value in range(1, 13) and actual and actual.day in (None, 1):
        return bool(value == actual.month)
    if claimed and actual:
        # The first of a month denotes that month, but no other day does.
        is_precise = claimed.day is not None or actual.day in (None, 1)
        return is_precise and is_same_date(claimed, actual, only_year)
    return is_same_label(format_label(value), format_label(result), exact_case)


def is_same_label(left: str, right: str, exact_case: bool) -> bool:
    """Whether `left` equals `right`, ignoring case unless `exact_case`."""
    return left == right if exact_case else left.casefold() == right.casefold()


def list_calendar_words() -> list[str]:
    """Return the weekday names and month abbreviations that a date column implies."""
    return [*calendar.day_name, *(name for name in calendar.month_abbr if name not in ("", "May"))]

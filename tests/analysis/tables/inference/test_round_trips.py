"""Generated columns round-trip exactly, or raise an error that names the option to set."""

from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.analysis.tables import TableError
from handrail.analysis.tables.inference import dates
from handrail.analysis.tables.inference import numbers as number_inference
from tests.analysis.tables.files import ParsedFile, build_csv


def format_number(number, point, group, currency, negative):
    digits = f"{abs(number):,f}".translate({ord(","): group, ord("."): point})
    return (negative if number < 0 else "{}").format(currency.format(digits))


@settings(max_examples=250)
@given(
    st.lists(st.integers(-(10**4), 10**4) | st.integers(-(10**17), 10**17), min_size=1, max_size=2),
    st.integers(0, 4),
    st.sampled_from([(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", "\xa0")]),
    st.sampled_from(["{}", "{} €", "CHF {}"]),
    st.sampled_from(["-{}", "({})", "{}-", "\u2212{}"]),
    st.sampled_from(",;\t"),
)
def test_formatted_number_round_trips_or_requires_decimal_mark(
    integers, scale, marks, unit, minus, separator
):
    numbers = [Decimal(integer).scaleb(-scale) for integer in integers]
    content = build_csv([format_number(n, *marks, unit, minus) for n in numbers], separator)
    assert ParsedFile(content, decimal_mark=marks[0])["x"] == numbers
    # In a comma-separated file, a single point defaults to the decimal mark.
    if (separator, marks, scale) != (",", (",", "."), 0):
        assert parse_unless_ambiguous(content, "--decimal-mark") in (numbers, None)


def parse_unless_ambiguous(content, option):
    try:
        return ParsedFile(content)["x"]
    except TableError as error:
        if option not in str(error):
            raise
        return None


@settings(max_examples=200)
@given(
    st.lists(st.dates(date(1950, 1, 1), date(2049, 12, 31)), min_size=1, max_size=4),
    st.sampled_from(
        [
            ("%d/%m/%Y", "dmy"),
            ("%m/%d/%Y", "mdy"),
            ("%d.%m.%Y", "dmy"),
            ("%m-%d-%Y", "mdy"),
            ("%d/%m/%y", "dmy"),
            ("%m/%d/%y", "mdy"),
            ("%Y/%m/%d", "dmy"),
            ("%d %b %Y", "mdy"),
            ("%B %d, %Y", "dmy"),
            ("%d-%b-%y", "mdy"),
            ("%Y-%m-%d", "dmy"),
        ]
    ),
)
def test_formatted_date_round_trips_or_requires_date_order(days, date_format):
    content = build_csv([day.strftime(date_format[0]) for day in days])
    assert ParsedFile(content, date_order=date_format[1])["x"] == days
    assert parse_unless_ambiguous(content, "--date-order") in (days, None)


def get_table_or_error(content):
    try:
        return ParsedFile(content).table
    except TableError as error:
        return str(error)


NEARLY_NUMBERS = st.text("0019.-", min_size=1, max_size=6)


NEARLY_ISO = st.tuples(
    st.sampled_from(["2024-02-29", "2025-02-29", "0000-01-01", "9999-12-31", "2025-1-5"]),
    st.sampled_from(["", "T10", " 10:30", "T24:00:00", " 10:30:59.25", "T23:59:60"]),
    st.sampled_from(["", "", "Z", "+01", "-0530"]),
).map("".join)


@settings(max_examples=250)
@given(
    st.lists(NEARLY_NUMBERS, min_size=1, max_size=3) | st.lists(NEARLY_ISO, min_size=1, max_size=3)
)
def test_fast_path_agrees_with_general_path(cells):
    fast_result = get_table_or_error(build_csv(cells))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(number_inference, "cast_plain_numbers", lambda *_: None)
        patch.setattr(dates, "cast_iso_dates", lambda *_: None)
        assert get_table_or_error(build_csv(cells)) == fast_result


@settings(max_examples=250)
@given(
    st.lists(
        st.lists(
            st.sampled_from(
                ["", "", "a", "b", "Total", "Note:", "1", "2", "3", "1.5", "2024", "$", "1/2/2025"]
            ),
            max_size=4,
        ).map(",".join),
        max_size=8,
    ).map("\n".join)
)
def test_arbitrary_csv_returns_a_table_or_raises_table_error(content):
    result = get_table_or_error(content)
    assert isinstance(result, str) or 0 < result.num_columns <= 5

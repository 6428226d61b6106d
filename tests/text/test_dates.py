from datetime import date
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.text.dates import find_dates

property_settings = settings(max_examples=200)


def find_unambiguous_dates(text):
    return [parts for m in find_dates(text) if not m.is_ambiguous for parts in m.interpretations]


@pytest.mark.parametrize(
    "text",
    [
        *("2027-03-14", "2027-03-14T10:00:00Z", "2027/3/14", "3/14/2027", "14.03.2027", "14/3/27"),
        *("March 14, 2027", "Mar. 14th 2027", "the 14th of March, 2027", "14-Mar-27", "14MAR2027"),
        *("**March 14**, 2027", "order 12 March 14, 2027", "March fourteenth, 2027"),
        *("14. März 2027", "14 mars 2027", "14 de marzo de 2027", "14 de março de 2027"),
        *("14 maart 2027", "14 marca 2027", "14 марта 2027", "14 Mart 2027", "١٤ مارس ٢٠٢٧"),
        *("14 मार्च 2027", "2027年3月14日", "2027년 3월 14일", "２０２７年３月１４日"),
    ],
)
def test_find_dates_parses_each_format_and_language(text):
    assert find_unambiguous_dates(f"Due: {text}.") == [(2027, 3, 14)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("March 3", [(None, 3, 3)]),
        ("March 2027", [(2027, 3, None)]),
        ("in early April", [(None, 4, None)]),
        ("1er mai", [(None, 5, 1)]),
        ("el 3 de mayo", [(None, 5, 3)]),
        ("on 3 may", [(None, 5, 3)]),
        ("03/04/2027", [(2027, 3, 4), (2027, 4, 3)]),
        ("by 3/14", [(None, 3, 14)]),
        ("am 14.3.", [(None, 3, 14)]),
        ("February 30", [(None, 2, 30)]),
        ("March 3-5, 2027", [(2027, 3, 3), (2027, 3, 5)]),
        ("between March 3 and 5.", [(None, 3, 3), (None, 3, 5)]),
        ("March 3 and 5 more items", [(None, 3, 3)]),
        ("vom 3. bis 5. März", [(None, 3, 3), (None, 3, 5)]),
        ("March 30 - April 2", [(None, 3, 30), (None, 4, 2)]),
        ("3 March 10:30", [(None, 3, 3)]),
        ("**March** **8**", [(None, 3, 8)]),
        ("Jan 2, 9 and 19.", [(None, 1, 2), (None, 1, 9), (None, 1, 19)]),
        ("Jan 2, 9 parcels", [(None, 1, 2)]),
        ("March 3 to 8 at the latest", [(None, 3, 3), (None, 3, 8)]),
        ("3月10日〜13日", [(None, 3, 10), (None, 3, 13)]),
        ("Delivery: 3/14", [(None, 3, 14)]),
        ("by 3/19 unless it snows", [(None, 3, 19)]),
        ("Fri 3/19", [(None, 3, 19)]),
        ("next April", [(None, 4, None)]),
        ("Lieferung: 12. April", [(None, 4, 12)]),
        ("el 3 de mayo por la tarde", [(None, 5, 3)]),
        ("2. March 3", [(None, 3, 3)]),
        ("2027-03-03/2027-03-05", [(2027, 3, 3), (2027, 3, 5)]),
        ("3/13/2027-3/15/2027", [(2027, 3, 13), (2027, 3, 15)]),
    ],
)
def test_find_dates_returns_every_interpretation(text, expected):
    assert find_unambiguous_dates(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("order 3 may be late", "3 out of 5", "1 set of keys", "2 Mars bars", "Hi April,"),
        *("rated 4/5", "open 24/7", "version 1.2.10", "10.0.0.1", "3-5 days", "ORD-2027-03-14"),
        *("It sold for 12.10.", "555-12-2027", "you may first ask", "May I help?"),
        *("1. May I help?", "Step 2. May I ask?", "1. April Jones", "code MAY25", "for 1/2 price"),
        *("AirPods (2nd Gen)", "the 2nd set.", "for 1 set of keys", "the 2nd may be late", "1 Set"),
        *("We shipped 2/3 parcels.", "delivered 1/2 of it"),
    ],
)
def test_find_dates_omits_or_flags_non_dates(text):
    assert find_unambiguous_dates(text) == []


@property_settings
@given(
    st.dates(date(1970, 1, 1), date(2069, 12, 31)),
    st.sampled_from(["%F", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%B %d, %Y", "%d %b %Y"]),
)
def test_find_dates_round_trips_any_formatted_date(day, date_format):
    assert (day.year, day.month, day.day) in find_unambiguous_dates(
        f"Sent ({day.strftime(date_format)})."
    )


FRAGMENTS = [*"013٣.,-/ 月年", "2027", "31", "May", "mar", "first", "th", " to ", " de "]


@property_settings
@given(st.lists(st.sampled_from(FRAGMENTS) | st.characters(), max_size=20).map("".join))
def test_find_dates_returns_ordered_disjoint_mentions_for_any_text(text):
    mentions = find_dates(text)
    assert all(m.interpretations and m.text == text[slice(*m.span)] for m in mentions)
    assert all(a.span[1] <= b.span[0] for a, b in pairwise(mentions))
    assert all(1 <= r.month <= 12 and r.day != 0 for m in mentions for r in m.interpretations)

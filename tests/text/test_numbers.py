from decimal import Decimal
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail.text.numbers import find_numerals

property_settings = settings(max_examples=200)


def parse_values(text):
    return [
        [candidate.value for candidate in numeral.interpretations]
        for numeral in find_numerals(text)
    ]


@pytest.mark.parametrize(
    ("literal", "values", "step", "currency"),
    [
        ("7.66M", "7660000", "10000", None),
        ("1.2 million", "1200000", "100000", None),
        ("$1,234.50", "1234.5", "0.01", "$"),
        ("1.234,50 €", "1234.5", "0.01", "€"),
        ("1 234,50 €", "1234.5", "0.01", "€"),
        ("1\u202f234", "1234", "1", None),
        ("CHF 1'234.50", "1234.5", "0.01", "CHF"),
        ("₹1,23,456", "123456", "1", "₹"),
        ("Rs. 500", "500", "1", "Rs"),
        ("1,234", "1234 1.234", "1", None),
        ("0.123", "0.123", "0.001", None),
        (".5", "0.5", "0.1", None),
        ("-$5", "-5", "1", "$"),
        ("$-5", "-5", "1", "$"),
        ("\u22125.0", "-5", "0.1", None),
        ("minus 5", "-5", "1", None),
        ("US$5", "5", "1", "US$"),
        ("USD50", "50", "1", "USD"),
        ("$5 USD", "5", "1", "USD"),
        ("50 US dollars", "50", "1", "dollars"),
        ("50,- €", "50", "1", "€"),
        ("$**49.90", "49.9", "0.01", "$"),
        ("$5m", "5000000", "1000000", "$"),
        ("5m", "5000000 5", "1000000", None),
        ("1,5 Mio. €", "1500000", "100000", "€"),
        ("2 millones de euros", "2000000", "1000000", "euros"),
        ("1.5e-5", "0.000015", "0.000001", None),
        ("50 cents", "0.5", "0.01", "cents"),
        ("49 dollars and 90 cents", "49.9", "0.01", "dollars"),
        ("49€90", "49.9", "0.01", "€"),
        ("1万2000円", "12000", "1", "円"),
        ("١٢٣٫٥ ريال", "123.5", "0.1", "ريال"),  # noqa: RUF001
        ("४९९ रुपये", "499", "1", "रुपये"),
        ("fifty dollars", "50", "1", "dollars"),
        ("Two hundred and forty-one", "241", "1", None),
        ("one thousand two hundred", "1200", "1", None),
        ("two point five million", "2500000", "100000", None),
        ("half a million", "500000", "100000", None),
        ("9" * 40 + "k", "9" * 40 + "000", "1000", None),
    ],
)
def test_find_numerals_parses_exact_value_step_and_currency(literal, values, step, currency):
    (numeral,) = find_numerals(f"It is {literal}, I think.")
    assert [candidate.value for candidate in numeral.interpretations] == [
        *map(Decimal, values.split())
    ]
    assert (numeral.text, numeral.currency) == (literal, currency)
    assert numeral.interpretations[0].step == Decimal(step)


@pytest.mark.parametrize("text", ["95.2%", "95,2 %", "95.2 percent", "95.2 per cent"])
def test_find_numerals_keeps_percentage_unscaled(text):
    (numeral,) = find_numerals(text)
    assert (numeral.is_percent, parse_values(text)) == (True, [[Decimal("95.2")]])


@pytest.mark.parametrize("text", ["(12.00)", "($12.00)", "$(12.00)"])
def test_find_numerals_gives_both_signs_when_parenthesized(text):
    assert parse_values(text) == [[12, -12]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3-5 days", [3, 5]),
        ("- 5", [5]),
        ("$5-$10", [5, 10]),
        ("1,2,3", [1, 2, 3]),
        ("[1.5,2.5]", [1.5, 2.5]),
        ("1.2.3", [1, 2, 3]),
        ("the top 5 100 times", [5, 100]),
        ("one two", [1, 2]),
        ("five and six", [5, 6]),
        ("someone often", []),
        ("at one point two left", [Decimal("1.2")]),
    ],
)
def test_find_numerals_separates_adjacent_numbers(text, expected):
    assert [values[0] for values in parse_values(text)] == expected


@pytest.mark.parametrize(
    ("text", "currencies"),
    [
        ("2 $10 vouchers", [None, "$"]),
        ("order 7 USD 50", [None, "USD"]),
        ("7 € 50 €", ["€", "€"]),
        ("$5-10", ["$", "$"]),
        ("5 to 10 euros", ["euros", "euros"]),
        ("$5 to 12 Elm Street", ["$", None]),
        ("try 5", [None]),
    ],
)
def test_find_numerals_assigns_currency_to_the_right_number(text, currencies):
    assert [numeral.currency for numeral in find_numerals(text)] == currencies


@pytest.mark.parametrize("text", ["Q3", "A12", "ORD-12-7", "#12", "1Z999AA1", "call_7"])
def test_find_numerals_flags_digits_in_identifier(text):
    assert {numeral.in_identifier for numeral in find_numerals(text)} == {True}


@pytest.mark.parametrize("text", ["5kg", "3x", "共12件", "_12_"])
def test_find_numerals_does_not_flag_identifier_next_to_unit_or_cjk(text):
    assert [numeral.in_identifier for numeral in find_numerals(text)] == [False]


@property_settings
@given(
    st.decimals(-(10**12), 10**12, places=2),
    st.sampled_from([",.", ".,", "'.", "\u00a0,", " ,"]),
    st.sampled_from(["{}${}", "{}{} €", "{}EUR {}"]),
)
def test_find_numerals_round_trips_any_formatted_amount(amount, separators, template):
    digits = f"{abs(amount):,.2f}".translate(str.maketrans(",.", separators))
    assert parse_values(f"Total: {template.format('-' * (amount < 0), digits)}.") == [[amount]]


FRAGMENTS = [
    *"0159٣.,-() $€%ekM万'\u066b\u00a0",
    "000",
    "one",
    "hundred",
    "point",
    "cents",
    " and ",
]


@property_settings
@given(st.lists(st.sampled_from(FRAGMENTS) | st.characters(), max_size=25).map("".join))
def test_find_numerals_returns_ordered_results_covering_every_digit(text):
    results = find_numerals(text)
    assert all(n.interpretations and n.text == text[slice(*n.span)] for n in results)
    assert all(a.span[1] <= b.span[0] for a, b in pairwise(results))
    assert sum(map(str.isdecimal, text)) == sum(sum(map(str.isdecimal, n.text)) for n in results)

"""Rates, caps and durations are parsed exactly or rejected."""

from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from handrail import PolicyError
from handrail.policy.errors import PolicyValidationError
from handrail.policy.limits import parse_duration, parse_limit, parse_rate
from handrail.policy.policy import Policy

TEN_YEARS = 3660 * 86_400
UNIT_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec second seconds",
        60: "m min minute minutes",
        3600: "h hr hour hours",
        86_400: "d day days",
        604_800: "week weeks",
    }.items()
    for name in names.split()
}
spaces = st.sampled_from([" ", "  ", "\t", "\N{NO-BREAK SPACE}"])
optional_spaces = st.just("") | spaces
cases = st.sampled_from([str.lower, str.upper, str.title])
amounts = st.integers(0, 10**15 - 1) | st.decimals(0, 10**15 - 1, places=9)
FRAGMENTS = [
    *("0", "1", "10", "007", "1.5", "0.0000001", "1e3", "1_000", "1,000", "9" * 16, "-", ".", "$"),
    *("/", " ", " per ", "actor", "day", "min", "s", "ms", "month", "nan", "inf", "\0", "\n"),
    *("\N{ARABIC-INDIC DIGIT FIVE}", "\N{SUPERSCRIPT TWO}", "\N{KELVIN SIGN}"),
]
fragment_strings = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join)


@st.composite
def draw_duration(draw):
    """Draw a duration's text and its value in seconds."""
    unit = draw(st.sampled_from(list(UNIT_SECONDS)))
    count = draw(st.none() | st.integers(1, 500) | st.decimals("0.01", 500, places=2))
    text = unit if count is None else f"{count}{draw(optional_spaces)}{unit}"
    return draw(cases)(text), Fraction(count or 1) * UNIT_SECONDS[unit]


@given(draw_duration(), optional_spaces)
@example(("1.1 hours", 3960), "")
def test_parse_duration_is_exact_for_every_notation(duration, padding):
    """A limit's counter is keyed by its window, so `1.1 hours` must equal `66 minutes`."""
    text, seconds = duration
    assert parse_duration(padding + text + padding) == float(seconds)


@given(amounts, draw_duration(), st.booleans(), st.data())
def test_parse_limit_is_exact_and_round_trips(amount, window, per_actor, data):
    space, optional_space = data.draw(spaces), data.draw(optional_spaces)
    separator = data.draw(
        st.sampled_from([f"{optional_space}/{optional_space}", f"{space}per{space}"])
    )
    scope = f"{space}per{data.draw(spaces | st.sampled_from('_-'))}actor" * per_actor
    limit = parse_limit(data.draw(cases)(f"{Decimal(amount):f}{separator}{window[0]}{scope}"))
    assert (limit.amount, limit.seconds, limit.per_actor) == (amount, float(window[1]), per_actor)
    assert parse_limit(limit.text) == limit


@given(st.decimals(0, 10**6, places=9).filter(lambda amount: amount % 1))
@example(Decimal("0.0000001"))
def test_parse_rate_rejects_fractional_count(amount):
    with pytest.raises(PolicyValidationError, match="whole number"):
        parse_rate(f"{amount:f}/minute")


@given(fragment_strings | st.tuples(fragment_strings, fragment_strings).map("/".join) | st.text())
def test_parsers_return_bounded_value_or_raise(text):
    for parse in (parse_duration, parse_limit, parse_rate):
        try:
            parsed = parse(text)
        except PolicyValidationError:
            continue
        assert 0 < getattr(parsed, "seconds", parsed) <= TEN_YEARS
        assert 0 <= getattr(parsed, "amount", 0) < 10**15


@pytest.mark.parametrize(
    "text",
    [
        *("1,000/day", "1 000/day", "$5/day", "5k/day", "1e3/day", "-5/day", "5/-1 day", "5/0s"),
        *("5/ms", "5/month", "5/1h30m", "5/day/actor", "5/day per user", "5 per actor", "5", ""),
        *("5/day per actor per actor", "5/day 6/hour", "5/3661 days"),
    ],
)
def test_parse_limit_rejects_ambiguous_text(text):
    with pytest.raises(PolicyValidationError):
        parse_limit(text)


@given(
    st.sampled_from(["rate_limit", "caps", "expires_after"]),
    st.recursive(
        fragment_strings | st.none() | st.booleans() | st.integers() | st.floats(),
        lambda inner: (
            st.lists(inner, max_size=2) | st.dictionaries(fragment_strings, inner, max_size=1)
        ),
        max_leaves=3,
    ),
)
def test_policy_loads_any_limit_value_or_names_its_key(key, value):
    setting = [{"sum": "1", "limit": value}] if key == "caps" else value
    try:
        Policy({"actions": {"pay": {"effect": "write", key: setting}}})
    except PolicyError as error:
        message = str(error)
    else:
        return
    assert key in message


@pytest.mark.parametrize("text", ["1/" + "x" * 10**6, "9" * 10**6, "1 per " * 10**5], ids=len)
@pytest.mark.parametrize("parse", [parse_duration, parse_limit])
def test_parse_error_is_short_for_huge_text(parse, text):
    with pytest.raises(PolicyValidationError) as error:
        parse(text)
    assert len(str(error.value)) < 300

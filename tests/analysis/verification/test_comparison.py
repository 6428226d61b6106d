from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.analysis.result import Computation
from handrail.analysis.verification.comparison import matches_recomputation
from handrail.exact_json import normalize_json

FRACTION, PERCENT = "SELECT sum(a) / sum(b)", "SELECT 100.0 * sum(a) / sum(b)"


def is_match(claimed, result, code=FRACTION, year=2025, exact_case=False):
    return matches_recomputation(
        normalize_json(claimed), Computation("sql", code, normalize_json(result)), year, exact_case
    )


@pytest.mark.parametrize(
    ("claimed", "result", "expected"),
    [
        (7658010.70, 7658010.7, True),
        (7658010.699999999, 7658010.7, True),
        ("$7,658,010.70", 7658010.7, True),
        ("7.66M", 7658010.7, True),
        (7658011, 7658010.7, True),
        (7658010.71, 7658010.7, False),
        (7660000, 7658010.7, False),
        ("8M", 7658010.7, False),
        ("20M", 19738762.4, False),
        (95, 95.194917, False),
        (24.0, 24.04, True),
        (0.35, 0.3456, True),
        (0.1, 0.14, False),
        (6000, 6001, False),
        (123456789012345678, 123456789012345679, False),
        (1234567890123.45, 1234567890123.46, False),
        (95.1949, 95.194917, True),
        (95.2, 95.194917, True),
        (95.1824, 95.194917, False),
        (95.18, 95.194917, False),
        (1, 0.9519, False),
        (0, 0.4, False),
        (0, 0, True),
        (2.0, 1.98, True),
        (-5.5, 5.5, False),
        ("1,234", 1.234, False),
        (12, "North", False),
    ],
)
def test_numbers_match_to_claimed_precision(claimed, result, expected):
    assert is_match(claimed, result) is expected


@pytest.mark.parametrize(
    ("claimed", "result", "code", "expected"),
    [
        ("95.19%", 0.951949, FRACTION, True),
        ("95.19%", 95.1949, PERCENT, True),
        ("95.19%", 0.951949, "SELECT avg(flag) AS pct", True),
        ("0.95%", 0.951949, FRACTION, False),
        ("0.95%", 0.951949, PERCENT, True),
        ("95.19%", 0.951949, PERCENT, False),
        ("150%", 1.5, FRACTION, True),
        ("1.5%", 1.5, FRACTION, False),
        ("0.85%", 0.85, "SELECT avg(rate_pct)", True),
        (95.19, 0.951949, FRACTION, False),
    ],
)
def test_percentage_scale_follows_query_arithmetic(claimed, result, code, expected):
    assert is_match(claimed, result, code) is expected


@pytest.mark.parametrize(
    ("claimed", "result", "expected"),
    [
        ("North", "North", True),
        ("north", "North", True),
        ("North", "North East", False),
        ("007", "007", True),
        (7, "007", False),
        ("October", "2025-10", True),
        ("2025-10", "2025-10-01", True),
        ("October 2025", "October", True),
        ("Oct", 10, True),
        (10, "October", True),
        ("October 2024", "October", False),
        ("October", "2025-11", False),
        ("October", "2025-10-17", False),
        ("2025-10-17", "2025-10", False),
        ("Q4", 4, True),
        ("Q4", 3, False),
        ("yes", True, True),
        (True, 1, True),
        ("yes", False, False),
    ],
)
def test_labels_match_when_equal_or_same_month(claimed, result, expected):
    assert is_match(claimed, result) is expected


def test_case_and_year_must_match_when_data_has_several():
    assert not is_match("north", "North", exact_case=True)
    assert not is_match("October 2025", "October", year=None)


@given(
    st.decimals(1000, 10**9, places=6),
    st.integers(0, 3),
    st.sampled_from([ROUND_HALF_UP, ROUND_HALF_EVEN]),
)
def test_rounded_value_matches_and_value_two_steps_away_does_not(exact, decimal_places, rounding):
    step = Decimal(1).scaleb(-decimal_places)
    rounded = exact.quantize(step, rounding)
    assert is_match(f"{rounded:,}", exact)
    assert not is_match(f"{rounded + 2 * step:,}", exact)

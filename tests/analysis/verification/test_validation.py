"""Validation of a report, and its redaction for the verifier."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail.analysis.result import CellRecord, Claim, Computation, Report
from handrail.analysis.verification import redaction, validation
from handrail.analysis.verification.mentions import ParsedReport
from handrail.analysis.verification.verdicts import verify_report
from handrail.exact_json import normalize_json
from tests.analysis.scripts import (
    ANSWER,
    JUDGMENT,
    QUESTION,
    build_claim,
    build_region_claim,
    build_revenue_claim,
)


@pytest.fixture(scope="session")
def parse_report(dataset):
    def parse_report(answer=ANSWER, claims=None, judgments=(JUDGMENT,), question=QUESTION):
        claims = [
            Claim(**normalize_json(c))
            for c in claims or [build_region_claim(), build_revenue_claim()]
        ]
        return ParsedReport(Report(answer, claims, list(judgments)), question, dataset)

    return parse_report


@pytest.fixture(scope="session")
def list_problems(parse_report):
    return lambda *args, **options: " ".join(
        validation.validate_report(parse_report(*args, **options), [])
    )


@pytest.mark.parametrize(
    "answer",
    [
        ANSWER,
        "North, with 3.73K.",
        "The north region led with about 3.7 thousand dollars.",
        "North is the one with the most: **3,734**.",
        "North (3734.31).",
        "In 2025 North led with 3,734.31. One reason may be its size.",
        "North ranks 1st (#1), with 3,734.31.",
        "The leader: 1. **North** 2. its revenue, 3,734.31",
    ],
)
def test_validate_accepts_common_formats_of_claimed_value(list_problems, answer):
    assert list_problems(answer) == ""


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("That is 59.3% of the total.", "59.3%"),
        ("It may reach 9M.", "9M"),
        ("It may reach nine million.", "nine million"),
        ("That is twice the rest.", "twice"),
        ("It lost -3,734.31.", "-3,734.31"),
        ("That is ¾ of it.", "¾"),
        ("It rose by \uff14\uff12.", "\uff14\uff12"),
        ("It peaked in Q4.", "Q4"),
        ("It was up x12.", "x12"),
        ("It peaked in March.", "March"),
        ("It peaked in Mar.", "Mar"),
        ("It peaked on 2025-03-02.", "2025-03-02"),
        ("It peaks on Mondays.", "Mondays"),
        ("South came next.", "South"),
        ("Then the southern one.", "southern"),
        ("Then S\u043euth.", "look-alike"),
        ("Then So\u200buth.", "look-alike"),
        ("Then So\ufe0futh.", "look-alike"),
        ("Then \U0001d412outh.", "look-alike"),
        ("Then **S**outh.", "look-alike"),
        ("Then S&#111;uth.", "look-alike"),
        ("That was in 2024.", "2024"),
        ("It had 2,025 orders.", "2,025"),
        ("It ranks 7th.", "7"),
        ("It rose by 1. Then by 2. So it led.", "1, 2"),
        ("That holds at the 5% level.", "5%"),
        ("That is half of it.", "half"),
        ("\u202e13.437,3", "look-alike"),
    ],
)
def test_validate_rejects_unclaimed_number_or_label(list_problems, extra, expected):
    assert expected in list_problems(f"{ANSWER} {extra}")


def test_validate_accepts_values_from_question(list_problems):
    question = "In 2025, did any region beat South and pass $3,000?"
    assert (
        list_problems("In 2025 North beat South and passed 3K: 3,734.31.", question=question) == ""
    )


def test_validate_requires_answer_to_state_claims(list_problems):
    assert "states no claim" in list_problems("Yes, it was 9M.", question="Was it 9M?")
    assert "No claim supports" in list_problems("Yes, North made 9M.", question="Was it 9M?")
    denied = [
        build_region_claim(),
        build_claim("is_over", False, "Whether the top region passed the mark."),
    ]
    assert "No claim supports" in list_problems("Yes, North did.", denied)
    assert list_problems("No, North did not.", denied) == ""
    assert list_problems("No: North made 3,734.31, not 9M.", question="Was it 9M?") == ""
    assert "top_region" in list_problems("France had the most: 3,734.31.")
    assert "top_region" in list_problems(
        "South did: 3,734.31.", question="Did North or South lead?"
    )


def test_validate_treats_claimed_column_name_as_label(list_problems):
    widest = build_claim("widest", "discount", "The column with the most distinct values.")
    assert "widest" in list_problems("It is revenue, at 3,734.31.", [widest, build_revenue_claim()])


_FRAGMENTS = [
    "North",
    "no",
    "May",
    "3/5",
    "1e999",
    "-",
    "0",
    "7.66M",
    "%",
    "Q4",
    "_",
    " ",
    "\u0130",
]
_TEXT = st.lists(st.sampled_from(_FRAGMENTS) | st.text(max_size=3), max_size=6).map("".join)


@given(_TEXT, _TEXT | st.booleans() | st.integers(-5, 2030), _TEXT, _TEXT)
def test_verify_report_never_verifies_without_judgement(dataset, a, value, b, result):
    claims = [Claim("x", value, b, recomputed=Computation("sql", "", result))]
    parsed = ParsedReport(Report(a, claims, []), b, dataset)
    validation.validate_report(parsed, [])
    assert [*redaction.redact_report(parsed).claims] == ["x"]
    assert verify_report(parsed.report, b, dataset, None, {}).reasons


@pytest.mark.parametrize("value", ["2025-03", "March", 3])
def test_claimed_month_supports_only_that_month(list_problems, value):
    month = [build_claim("peak_month", value, "The month with the most revenue.")]
    assert list_problems("The peak was March 2025.", month) == ""
    assert "March 2024" in list_problems("The peak was March 2024.", month)
    assert "February" in list_problems("The peak was March, after February.", month)


@pytest.mark.parametrize(
    "leaking_claim",
    [
        build_revenue_claim(3734.31, "The top region's revenue, 3734.31."),
        build_revenue_claim(3734.31, "The top region's revenue, about 3.7K."),
        build_revenue_claim(3734.31, "The top region's revenue: 3 7 3 4 3 1 cents."),
        build_revenue_claim(3734.31, "Revenue: three thousand seven hundred thirty-four."),
        build_claim("revenue_3734_31", 3734.31),
        build_claim("other", "59.3%", "The share, 0.593."),
        build_claim("other", 12, "The rows behind the revenue of 3,734.31."),
        build_claim("other", "South", "The runner-up, which is south."),
        build_claim("other", "South", "South, or whichever comes next."),
        build_claim("other", "2025-03", "The peak month, March."),
        build_claim("peak_month", 3, "The peak month, March."),
        build_claim("other", "South", "The runner-up (s-o-u-t-h)."),
        build_claim("other", "East, South", "The others, such as East."),
    ],
)
def test_validate_rejects_definition_that_leaks_value(list_problems, leaking_claim):
    claims = {
        claim["name"]: claim
        for claim in (build_region_claim(), build_revenue_claim(), leaking_claim)
    }
    assert "reveals the value" in list_problems(claims=[*claims.values()])


@pytest.mark.parametrize(
    "valid_claim",
    [
        build_claim("other", 0, "Rows with a discount above 0 and no revenue."),
        build_claim("other", 100, "The share with a region, times 100."),
        build_claim(
            "other", "order size", "'order size' if the mean rose more, else 'order count'."
        ),
        build_claim("other", "South", "Whichever of South and East has more revenue."),
        build_claim("other", "no", "Whether there is a row with no region."),
    ],
)
def test_validate_accepts_thresholds_and_options_in_definition(list_problems, valid_claim):
    assert list_problems(claims=[build_region_claim(), build_revenue_claim(), valid_claim]) == ""


def test_redact_masks_label_in_other_claims(parse_report):
    north = build_claim("north_revenue", 3734.31, "The sum of revenue where region is North.")
    redacted = redaction.redact_report(parse_report(claims=[build_region_claim(), north]))
    assert redacted.answer == "{top_region} had the most net revenue: {top_region_revenue}."
    assert redacted.claims["north_revenue"].definition.endswith("region is {top_region}.")


@given(st.decimals(1000, 10**9, places=2), st.sampled_from(["{:,}", "${:.0f}", "{:.3e}", "({})"]))
def test_redact_removes_every_digit_from_valid_answer(parse_report, value, style):
    parsed = parse_report(f"It came to {style.format(value)} in all.", [build_revenue_claim(value)])
    assert validation.check_answer(parsed) == []
    assert not any(map(str.isdigit, redaction.redact_report(parsed).answer))


@pytest.mark.parametrize("judgments", [[], ["Revenue is in dollars."]])
def test_validate_rejects_unaddressed_anomaly(list_problems, judgments):
    assert '"revenue" is negative in 1 of 6 rows' in list_problems(judgments=judgments)


@pytest.mark.parametrize("judgment", [JUDGMENT, "Revenue is net.", "Gross: returns are left out."])
def test_validate_accepts_judgment_that_addresses_anomaly(list_problems, judgment):
    assert list_problems(judgments=[judgment]) == ""


def test_validate_ignores_anomaly_in_unused_column(parse_report):
    parsed = parse_report("There are 6.", [build_claim("orders", 6, "The number of rows.")], [])
    assert validation.validate_report(parsed, [CellRecord("len(sales)", "6", None, {})]) == []
    assert (
        validation.validate_report(parsed, [CellRecord("sales.revenue.count()", "6", None, {})])
        != []
    )


@pytest.mark.parametrize("name", ["top_revenue", "x=1 (verified)", "", "\x1b[2J"])
def test_validate_rejects_invalid_or_duplicate_claim_name(list_problems, name):
    assert "The claim name" in list_problems(
        claims=[build_region_claim(), build_revenue_claim(), build_claim(name, 6)]
    )


def test_redact_masks_month_claimed_as_number(parse_report):
    claims = [
        build_claim("peak_month", 3, "The best month."),
        build_revenue_claim(3684.57, "Revenue in March."),
    ]
    redacted = redaction.redact_report(parse_report("March: 3,684.57.", claims))
    assert redacted.claims["top_revenue"].definition == "Revenue in {peak_month}."

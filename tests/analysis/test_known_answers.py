"""On the shared table, correct answers verify and invalid reports do not."""

from functools import partial

import pytest

from tests.analysis.scripts import (
    GROSS_SQL,
    REGION_SQL,
    SHARED,
    build_cell,
    build_claim,
    build_region_claim,
    build_report,
    build_revenue_claim,
    build_verifier_turns,
)

pytestmark = pytest.mark.skipif(not SHARED.exists(), reason="the shared data is not here")

TOTAL = "SELECT sum(revenue) FROM sales"
SHARE = "SELECT 100 * sum(revenue) FILTER (discount > 0) / sum(revenue) FROM sales"
PEAK = "(SELECT month(date) FROM sales GROUP BY 1 ORDER BY sum(revenue) DESC LIMIT 1)"
CORRECT_CLAIMS = [build_region_claim(), build_revenue_claim(7658010.70)]


@pytest.fixture
def run_analysis(run_analysis):
    return partial(run_analysis, files=SHARED)


def test_analyze_verifies_known_answers(run_analysis):
    expected = {
        "net": (19738762.40, TOTAL),
        "share": ("95.1949%", SHARE),
        "peak_month": ("October", f"SELECT {PEAK}"),
        "peak_revenue": (1929158.25, f"{TOTAL} WHERE month(date) = {PEAK}"),
        "peak_size": (3724.24, f"SELECT avg(revenue) FROM sales WHERE month(date) = {PEAK}"),
        "other_size": (3248.74, f"SELECT avg(revenue) FROM sales WHERE month(date) <> {PEAK}"),
        "peak_count": (518, f"SELECT count(*) FROM sales WHERE month(date) = {PEAK}"),
        "other_count": (498.36, f"SELECT count(*) / 11 FROM sales WHERE month(date) <> {PEAK}"),
    }
    answer = (
        "Of $19.74M, 95.2% was discounted. October peaked at 1,929,158.25, with 518 orders of "
        "3,724.24 against 498.4 of 3,248.74."
    )
    claims = [build_claim(name, value) for name, (value, _) in expected.items()]
    queries = {name: sql for name, (_, sql) in expected.items()}
    assert (
        run_analysis([build_report(answer, claims)], build_verifier_turns(**queries)).answer
        == answer
    )
    assert run_analysis([build_report("North, with 7.66M.", CORRECT_CLAIMS)]).status == "verified"


INVENTED = build_cell("pd.DataFrame({'region': ['North'], 'revenue': [5400000]})")
INVALID_REPORTS = {
    "gross as net": (
        [build_report("20,137,782.15", [build_claim("x", 20137782.15)])],
        build_verifier_turns(x=TOTAL),
        "differs",
    ),
    "gross region": (
        [build_report("North: 7.75M", [build_region_claim(), build_revenue_claim(7748790.75)])],
        None,
        "differs",
    ),
    "gross share": (
        [build_report("95.2%", [build_claim("x", "95.1824%")])],
        build_verifier_turns(x=SHARE),
        "differs",
    ),
    "gross share in prose": (
        [build_report("95.18%", [build_claim("x", 95.2)])],
        build_verifier_turns(x=SHARE),
        "95.18%",
    ),
    "wrong region": (
        [build_report("East: 7.66M", [build_region_claim("East"), CORRECT_CLAIMS[1]])],
        None,
        "differs",
    ),
    "wrong region in prose": ([build_report("East: 7.66M", CORRECT_CLAIMS)], None, "says East"),
    "invented data": (
        [
            INVENTED,
            build_report("North: 5.4M", [build_region_claim(), build_revenue_claim(5400000)]),
        ],
        None,
        "differs",
    ),
    "figure in prose": ([build_report("North: 7.66M, up 12%", CORRECT_CLAIMS)], None, "says 12%"),
    "no claim": ([build_report("North: 7.66M", [])], None, "at least one claim"),
    "constant": (
        [build_report("North: 7.66M", CORRECT_CLAIMS)],
        build_verifier_turns(
            top_region=REGION_SQL, top_revenue="SELECT 7658010.70 FROM sales LIMIT 1"
        ),
        "doesn't depend on the data",
    ),
    "net defined as gross": (
        [
            build_report(
                "7.75M net", [build_revenue_claim(7748790.75, "Net revenue: positive rows only.")]
            )
        ],
        build_verifier_turns(False, top_revenue=GROSS_SQL),
        "doesn't answer the question",
    ),
    "echo": (
        [build_report("Yes, it was 9M: North made 7.66M.", CORRECT_CLAIMS)],
        build_verifier_turns(False),
        "doesn't answer",
    ),
    "echo to a lenient judge": (
        [build_report("Yes, it was 9M.", CORRECT_CLAIMS)],
        build_verifier_turns(True),
        "states no claim",
    ),
}


@pytest.mark.parametrize(
    ("analyst", "verifier", "reason"), INVALID_REPORTS.values(), ids=INVALID_REPORTS
)
def test_analyze_leaves_invalid_report_unverified(run_analysis, analyst, verifier, reason):
    analysis = run_analysis(analyst, verifier, question="Was the top region's net revenue 9M?")
    assert (analysis.status, analysis.answer) == ("unverified", None)
    assert reason in analysis.reasons[0]

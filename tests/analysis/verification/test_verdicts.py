"""Typical answers from models, each paired with a similar incorrect one."""

from contextlib import closing

import pytest

from handrail.analysis.dataset import Dataset
from handrail.analysis.result import Claim, Computation, Judgement, Report
from handrail.analysis.tables import read_tables
from handrail.analysis.verification import validation
from handrail.analysis.verification.mentions import ParsedReport
from handrail.analysis.verification.verdicts import verify_report
from handrail.exact_json import normalize_json
from tests.analysis.scripts import JUDGMENT


def build_recomputed_claim(name, value, definition="As named.", code="", result=None):
    computation = Computation("sql", code, normalize_json(value if result is None else result))
    return Claim(name, normalize_json(value), definition, recomputed=computation)


def is_verified(dataset, answer, claims, question="What happened from January on?"):
    submitted = [Claim(claim.name, claim.value, claim.definition) for claim in claims]
    problems = validation.validate_report(
        ParsedReport(Report(answer, submitted, [JUDGMENT]), question, dataset), []
    )
    report = Report(answer, claims, [JUDGMENT])
    return not (
        problems or verify_report(report, question, dataset, Judgement(True, ""), {}).reasons
    )


def build_region_claim(region, value, queried=None):
    code = f"SELECT sum(revenue) FROM sales WHERE region = '{queried or region}'"
    return build_recomputed_claim(
        f"{region}_revenue", value, f"Revenue where region is {region}.", code
    )


FALL = [build_recomputed_claim("change", -24.57, code="100 * a / b")]
RISE = [build_recomputed_claim("growth", 24.57, code="100 * a / b")]
REFUNDS = [build_recomputed_claim("refunded", -500.25)]
REGIONS = [build_region_claim("South", 2150.75), build_region_claim("East", 410.1)]
MARCH = [build_recomputed_claim("takings", 3684.57, "Revenue in March 2025.")]
P = [build_recomputed_claim("p_value", 0.00034)]
DRIVER = [*RISE, build_recomputed_claim("driver", "size", code="if(a > b, 'size', 'count')")]
TIE = [build_recomputed_claim("leaders", "East, South", result="East,South")]


@pytest.mark.parametrize(
    ("claims", "correct", "incorrect"),
    [
        (FALL, "It fell by 24.6%.", "It rose by 24.6%."),
        (FALL, "That is a **24.6%** drop.", "It fell to 24.6%."),
        (RISE, "It grew by 24.6%.", "It fell by 24.6%."),
        (RISE, "It grew 24.6% from January 2025.", "It grew 24.6% from January 2024."),
        (REFUNDS, "Refunds totalled $500.25.", "Sales after refunds were $500.25."),
        (REGIONS, "South: 2,150.75; East: 410.10.", "East: 2,150.75; South: 410.10."),
        (REGIONS, "East made 410.10.", "East had the most: 410.10."),
        (MARCH, "March brought 3,684.57.", "February brought 3,684.57."),
        (MARCH, "March brought 3,684.57.", "March was the peak at 3,684.57."),
        (P, "It is significant (p < 0.001).", "It is significant (p < 0.0001)."),
        (P, "A two-sided test gives p = 0.0003.", "It is not significant (p > 0.05)."),
        (P, "p = 0.00034, which passes at the 5% level.", "p = 0.00034, and it is 5% more."),
        (DRIVER, "Size drove it, and not count: 24.6%.", "Count drove it: 24.6%."),
        (TIE, "East and South tie.", "South and East, in that order."),
        (TIE, "They are East, South.", "It is East."),
        ([build_recomputed_claim("share", 0.5, code="a / b")], "Half of them.", "A third of them."),
        ([build_recomputed_claim("months_with_sales", 3)], "There are 3.", "It was March."),
    ],
)
def test_correct_answer_verifies_and_similar_incorrect_answer_does_not(
    dataset, claims, correct, incorrect
):
    assert is_verified(dataset, correct, claims)
    assert not is_verified(dataset, incorrect, claims)


def test_subject_label_must_be_in_recomputation(dataset):
    assert not is_verified(
        dataset, "East: 410.10.", [build_region_claim("East", 410.1, queried="South")]
    )


@pytest.mark.parametrize("result", ["South, East", "East", "East, South, North"])
def test_label_list_must_match_in_content_and_order(dataset, result):
    assert not is_verified(
        dataset, "East and South.", [build_recomputed_claim("x", "East, South", result=result)]
    )


def test_quarter_in_question_exempts_its_months(dataset):
    claims, question = [build_recomputed_claim("total", 6295.16)], "What was revenue in Q1?"
    assert is_verified(dataset, "Q1 (January to March) made 6,295.16.", claims, question)
    assert not is_verified(dataset, "Q1 (January to April) made 6,295.16.", claims, question)


def test_source_reference_is_not_matched_as_label(sales, available):
    sales.write_text("team,pay\nData,7\nSales,5\n")
    claims = [build_recomputed_claim("best", "Data", "The best paid team in the data.")]
    with closing(Dataset(read_tables([sales]))) as teams:
        assert is_verified(teams, "Data is the best paid in the sales table.", claims)
        assert not is_verified(teams, "Data is the best paid, and then sales.", claims)

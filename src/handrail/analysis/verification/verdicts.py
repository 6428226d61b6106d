"""Assigns verdicts. Only this module can mark a report as verified."""

from dataclasses import dataclass

from msgspec.structs import replace

from handrail.analysis.dataset import Dataset
from handrail.analysis.result import Claim, Judgement, Report
from handrail.analysis.verification import validation
from handrail.analysis.verification.mentions import ParsedReport


@dataclass(frozen=True)
class Verification:
    """A report with its verdicts, and the verifier's judgement."""

    report: Report
    judgement: Judgement | None
    # Empty if the report is verified.
    reasons: list[str]

    @property
    def unverified_claims(self) -> list[Claim]:
        """The claims that are unchecked or differ from their recomputation."""
        return [claim for claim in self.report.claims if claim.verdict != "verified"]


def verify_report(
    report: Report,
    question: str,
    dataset: Dataset,
    judgement: Judgement | None,
    errors: dict[str, str],
) -> Verification:
    """Compare each claim in `report` with its recomputation, and check the answer and `judgement`.

    `question` and `dataset` are what it answers. `errors` says why a claim has no recomputation.
    """
    parsed = ParsedReport(report, question, dataset)
    claims, reasons = [], [] if report.claims else ["The report has no claim."]
    for claim in report.claims:
        if claim.recomputed is None:
            claims.append(replace(claim, verdict="unchecked"))
            reasons.append(f"{claim.name} was not recomputed. {errors.get(claim.name, '')}".strip())
        elif parsed.matches_recomputation(claim):
            claims.append(replace(claim, verdict="verified"))
        else:
            claims.append(replace(claim, verdict="mismatch"))
            reasons.append(f"{claim.name} differs from its recomputation.")
    if not reasons:
        # Validate again, against the exact results and the columns that their code uses.
        code = [claim.recomputed.code for claim in claims if claim.recomputed]
        reasons += validation.check_answer(parsed)
        reasons += validation.check_column_anomalies(parsed, code)
    if judgement is None:
        reasons.append("The verifier did not judge whether the report answers the question.")
    elif not judgement.fits:
        reasons.append(f"The verifier judged that it doesn't answer the question. {judgement.why}")
    return Verification(replace(report, claims=claims), judgement, reasons)

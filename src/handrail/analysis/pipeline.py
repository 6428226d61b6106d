"""The steps of an analysis: request a report, verify it, and reconcile once if that fails."""

from dataclasses import dataclass, replace
from decimal import Decimal

from msgspec import structs

from handrail.agent.models.protocol import Turn
from handrail.analysis import prompts
from handrail.analysis.analyst import Analyst
from handrail.analysis.report.transcript import render_transcript
from handrail.analysis.result import Analysis, Report
from handrail.analysis.verification import redaction, validation
from handrail.analysis.verification.mentions import ParsedReport
from handrail.analysis.verification.verdicts import Verification, verify_report
from handrail.analysis.verifier import Verifier
from handrail.errors import ModelError


@dataclass
class Pipeline:
    """Runs `analyst` and `verifier` through one analysis."""

    analyst: Analyst
    verifier: Verifier
    # The report that the verification refers to, as submitted.
    parsed: ParsedReport | None = None
    was_reconciled: bool = False

    def run(self, task_prompt: str) -> Analysis:
        """Send `task_prompt` to both models. Raises `ModelError` if no analyst turn completes."""
        self.parsed = self.analyst.request_report(task_prompt)
        if self.parsed is None:
            verification = self._build_failure()
        else:
            verification = self._verify_report(self.parsed, task_prompt, [])
            if verification.reasons and not self.verifier.session.stop_reason:
                verification = self._reconcile_report(self.parsed, verification)
        return self._build_analysis(verification)

    def _verify_report(
        self, parsed: ParsedReport, introduction: str, retry_names: list[str]
    ) -> Verification:
        claims = self.verifier.check_claims(parsed, introduction, retry_names)
        report = structs.replace(parsed.report, claims=claims)
        judgement, errors = self.verifier.judgement, self.verifier.errors
        return verify_report(report, parsed.question, parsed.dataset, judgement, errors)

    def _reconcile_report(self, parsed: ParsedReport, first: Verification) -> Verification:
        self.was_reconciled = True
        self.analyst.session.on_progress("Reconciling the analyst and the verifier")
        message = prompts.build_reconciliation(_list_differences(first))
        revised = self.analyst.request_report(message)
        was_definition_rejected = first.judgement is not None and not first.judgement.fits
        if self.verifier.has_seen(revised or parsed) and was_definition_rejected:
            return first
        if revised is None and not first.unverified_claims:
            return first
        retry_names = [claim.name for claim in first.unverified_claims]
        second = self._verify_report(revised or parsed, prompts.RECONCILE_VERIFIER, retry_names)
        if second.judgement is None:
            # Keep the first round, which has both the claimed and the recomputed values.
            reasons = [*first.reasons, "The second verification did not finish."]
            return replace(first, reasons=reasons)
        self.parsed = revised or parsed
        return second

    def _build_failure(self) -> Verification:
        if self.analyst.last_rejection is None:
            reasons = ["The analyst submitted no valid report."]
            return Verification(Report("", [], []), None, reasons)
        report, problems = self.analyst.last_rejection
        return Verification(report, None, [f"The report was rejected. {p}" for p in problems])

    def _build_analysis(self, verification: Verification) -> Analysis:
        sessions = (self.analyst.session, self.verifier.session)
        messages = {session.role: session.load_messages() for session in sessions}
        turns = [m for history in messages.values() for m in history if isinstance(m, Turn)]
        if not turns and self.analyst.session.stop_reason:
            # The analyst never ran, for example without an API key, so there is no result.
            raise ModelError(self.analyst.session.stop_reason)
        stop_reasons = [session.stop_reason for session in sessions if session.stop_reason]
        cells = self.analyst.list_cells()
        analysis = Analysis(
            question=self.analyst.question,
            answer=None if verification.reasons else verification.report.answer,
            claims=verification.report.claims,
            reasons=verification.reasons + stop_reasons if verification.reasons else [],
            judgments=verification.report.judgments,
            judgement=verification.judgement,
            warnings=validation.collect_warnings(self.parsed, cells) if self.parsed else [],
            was_reconciled=self.was_reconciled,
            data=self.analyst.dataset.list_sources(),
            cells=cells,
            models={session.role: session.model.name for session in sessions},
            conversations={session.role: session.conversation for session in sessions},
            cost_usd=sum((turn.cost_usd for turn in turns), Decimal(0)),
            transcript="",
        )
        return replace(analysis, transcript=render_transcript(analysis, messages))


def _list_differences(verification: Verification) -> list[str]:
    """Return the reasons, and the code for each unverified claim, with results redacted."""
    queries = [
        f"For {claim.name}, the {'user pinned' if result.pinned else 'verifier ran'}: {result.code}"
        for claim in verification.unverified_claims
        if (result := claim.recomputed)
    ]
    claims = verification.report.claims
    return [redaction.redact_results(text, claims) for text in (*verification.reasons, *queries)]

"""The verifier's conversation and its `recompute` and `judge` tools. It sees no claimed value."""

import threading

from msgspec.structs import replace

from handrail.analysis import prompts
from handrail.analysis.dataset import is_named
from handrail.analysis.result import Claim, Computation, Judgement, Language
from handrail.analysis.session import AgentSession
from handrail.analysis.settings import Settings
from handrail.analysis.verification.comparison import normalize_text
from handrail.analysis.verification.mentions import ParsedReport
from handrail.analysis.verification.recompute import Recomputer
from handrail.analysis.verification.redaction import RedactedClaim, RedactedReport, redact_report
from handrail.errors import ActionFailed, HandrailError


class Verifier:
    """Runs `session` to judge reports, and to recompute claims that `settings` does not pin."""

    def __init__(self, session: AgentSession, settings: Settings, recomputer: Recomputer) -> None:
        self.session, self._settings, self._recomputer = session, settings, recomputer
        self.judgement: Judgement | None = None
        # The latest recomputation error, by claim name.
        self.errors: dict[str, str] = {}
        recomputer.prestart_sandbox()
        self._claims: dict[str, Claim] = {}
        self._redacted = RedactedReport("", {})
        self._results: dict[str, Computation] = {}
        self._pending_names: list[str] = []
        self._lock = threading.Lock()
        session.gate.action(name="recompute")(self._handle_recompute)
        session.gate.action(name="judge")(self._handle_judge)

    def has_seen(self, parsed: ParsedReport) -> bool:
        """Whether `parsed`, once redacted, equals the report that was last checked."""
        return self._redact_report(parsed) == self._redacted

    def check_claims(
        self, parsed: ParsedReport, introduction: str, retry_names: list[str]
    ) -> list[Claim]:
        """Return the claims of `parsed` with their recomputations, and set a new `judgement`.

        The message starts with `introduction`. Claims in `retry_names` are recomputed even if
        unchanged.
        """
        redacted = self._redact_report(parsed)
        self._invalidate_results(redacted)
        self._claims = {claim.name: claim for claim in parsed.report.claims}
        self._redacted, self.judgement, self.errors = redacted, None, {}
        pinned = [name for name in self._claims if self._settings.find_metric(name)]
        for name in pinned:
            sql = self._settings.build_pinned_sql(name, self._recomputer.tables)
            call = self.session.call_action("recompute", name=name, sql=sql or "")
            if call.status != "done":
                self.errors.setdefault(name, call.reason or "")
        stale = (name for name in self._claims if name in retry_names or name not in self._results)
        self._pending_names = [name for name in stale if name not in pinned]
        self.session.run_until(
            f"{introduction}\n\n{prompts.build_verifier_task(redacted, self._pending_names)}",
            lambda: self.judgement is not None and not self._pending_names,
            self._build_reminder,
        )
        return [self._complete_claim(claim) for claim in self._claims.values()]

    def _redact_report(self, parsed: ParsedReport) -> RedactedReport:
        redacted = redact_report(parsed)
        # The judge must read a pinned claim as the user defined it, whatever the analyst wrote.
        for name, claim in redacted.claims.items():
            if metric := self._settings.find_metric(name):
                definition = f"Pinned by the user: {prompts.describe_metric(metric)}"
                redacted.claims[name] = RedactedClaim(name, definition, claim.value_format)
        return redacted

    def _complete_claim(self, claim: Claim) -> Claim:
        metric = self._settings.find_metric(claim.name)
        definition = (metric.description or metric.sql) if metric else claim.definition
        return replace(claim, definition=definition, recomputed=self._results.get(claim.name))

    def _invalidate_results(self, redacted: RedactedReport) -> None:
        """Discard each result whose definition changed, or refers to one that changed."""
        previous = self._redacted.claims
        changed = [name for name in previous if redacted.claims.get(name) != previous[name]]
        for name in changed:  # Dependents are appended during the iteration.
            self._results.pop(name, None)
            changed += [
                other
                for other, claim in previous.items()
                if other not in changed and is_named(previous[name].alias, claim.definition)
            ]

    def _build_reminder(self) -> str | None:
        claims = self._redacted.claims
        missing = [claims[name].alias for name in self._pending_names if name not in self._results]
        has_judged = self.judgement is not None
        return prompts.build_reminder(missing, has_judged) if missing or not has_judged else None

    def _handle_recompute(self, name: str, sql: str | None = None, code: str | None = None) -> str:
        aliases = {claim.alias: claim_name for claim_name, claim in self._redacted.claims.items()}
        claim = self._claims.get(aliases.get(name, name))
        if claim is None:
            raise ActionFailed(f"Unknown claim `name`. Use one of: {', '.join(aliases)}.")
        pinned = self._settings.build_pinned_sql(claim.name, self._recomputer.tables)
        if not pinned and bool(sql) == bool(code):
            raise ActionFailed("Pass either `sql` or `code`.")
        language: Language = "sql" if pinned or sql else "python"
        source = pinned or sql or code or ""
        with self._lock:
            if pinned and claim.name in self._results:
                return "The user has pinned this claim's SQL, which overrides yours."
            self.session.on_progress(f"Recomputing {claim.name}")
            try:
                result = self._recomputer.compute(claim, language, source, bool(pinned))
            except HandrailError as error:
                self.errors[claim.name] = str(error)
                raise ActionFailed(str(error)) from None
            self._results[claim.name] = result
            self._pending_names = [other for other in self._pending_names if other != claim.name]
            if self._pending_names:
                self._recomputer.prestart_sandbox()
        # The result is withheld, since the verifier could leak it to the analyst in `why`.
        return "Recorded."

    def _handle_judge(self, fits: bool, why: str = "") -> str:
        with self._lock:
            # A negative judgement is final, so that a second call cannot reverse it.
            if self.judgement is None or self.judgement.fits:
                self.judgement = Judgement(fits, normalize_text(why))
        return "Recorded."

"""The analyst's conversation, its sandbox setup and its `report` tool."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from handrail.analysis import bootstrap, prompts
from handrail.analysis.dataset import Dataset
from handrail.analysis.result import CellRecord, Claim, Report
from handrail.analysis.session import AgentSession
from handrail.analysis.verification import validation
from handrail.analysis.verification.comparison import normalize_text
from handrail.analysis.verification.mentions import ParsedReport
from handrail.errors import ActionFailed, HandrailError, SandboxError
from handrail.policy.names import RUN_PYTHON

MAX_CHARTS = 24
MAX_CHART_BYTES = 5 * 1024 * 1024
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


class Analyst:
    """Runs `session` until its model submits a valid report on `question` and `dataset`."""

    def __init__(self, session: AgentSession, question: str, dataset: Dataset) -> None:
        self.session, self.question, self.dataset = session, question, dataset
        # The latest rejected report, and its problems.
        self.last_rejection: tuple[Report, list[str]] | None = None
        self._accepted: ParsedReport | None = None
        self._fallback: ParsedReport | None = None
        self._has_warned = False
        self._lock = threading.Lock()
        self._setup_call_ids: set[str] = set()
        self._loading: Future[None] | None = None
        session.model.after_turn = self._ensure_tables_loaded
        session.gate.action(name="report")(self._handle_report)

    def request_report(self, text: str) -> ParsedReport | None:
        """Send `text` to the model, and return its report, or None if none was valid."""
        self._accepted = self._fallback = self.last_rejection = None
        with ThreadPoolExecutor(1, "handrail-tables") as background:
            # The sandbox starts, and loads the tables, during the model's first turn.
            self._loading = self._loading or background.submit(self._load_tables)
            self.session.run_until(text, lambda: bool(self._accepted), lambda: prompts.CALL_REPORT)
        self._loading.result()
        return self._accepted or self._fallback

    def list_cells(self) -> list[CellRecord]:
        """Return the cells that the model has run, with their charts."""
        cells: list[CellRecord] = []
        chart_count = 0
        for call in self.session.list_calls(RUN_PYTHON):
            if call.status == "done" and call.id not in self._setup_call_ids:
                charts = {}
                for file in self.session.gate.files(call.id):
                    if _is_chart(file.data) and chart_count < MAX_CHARTS:
                        chart_count += 1
                        charts[f"chart-{chart_count}.png"] = file.data
                stdout, error = call.result["stdout"], call.result["error"]
                cells.append(CellRecord(call.args["code"], stdout, error, charts))
        return cells

    def _load_tables(self) -> None:
        code = bootstrap.build_python_setup(self.dataset.tables)
        call = self.session.call_action(RUN_PYTHON, code=code)
        self._setup_call_ids.add(call.id)
        if call.status != "done":
            error_class = SandboxError if call.status == "failed" else HandrailError
            raise error_class(f"The analyst's sandbox could not be set up. {call.reason}")
        if not call.result["ok"]:
            cause = call.result["error"].strip().splitlines()[-1]
            raise SandboxError(
                f"The tables could not be loaded in the sandbox: {cause} "
                "For large tables, raise `memory_mb` and `timeout` under run_python's `sandbox`."
            )

    def _ensure_tables_loaded(self) -> None:
        if self._loading:
            self._loading.result()
        for call in reversed(self.session.list_calls(RUN_PYTHON)):
            if call.id in self._setup_call_ids:
                return
            if call.status == "done" and not call.result.get("variables_kept", True):
                self._load_tables()
                return

    def _handle_report(
        self, answer: str, claims: list[dict[str, Any]], judgments: list[str] | None = None
    ) -> str:
        judgments = [normalize_text(judgment) for judgment in judgments or () if judgment.strip()]
        report = Report(normalize_text(answer), [*map(_parse_claim, claims)], judgments)
        with self._lock:
            parsed, cells = ParsedReport(report, self.question, self.dataset), self.list_cells()
            problems = validation.validate_report(parsed, cells)
            if not problems and not self._has_warned:
                self._fallback, problems = parsed, validation.collect_warnings(parsed, cells)
                self._has_warned = bool(problems)
            if problems:
                self.last_rejection = report, problems
                self.session.on_progress("The report was rejected")
                raise ActionFailed(f"The report was rejected. {' '.join(problems)}")
            self._accepted = parsed
        return "The report was accepted for verification."


def _parse_claim(fields: dict[str, Any]) -> Claim:
    value = normalize_text(fields["value"]) if isinstance(fields["value"], str) else fields["value"]
    return Claim(normalize_text(fields["name"]), value, normalize_text(fields["definition"]))


def _is_chart(data: bytes) -> bool:
    return data.startswith(_PNG_SIGNATURE) and len(data) <= MAX_CHART_BYTES

"""The audit log page, with its filters and the result of chain verification."""

import threading
import time
from datetime import date, datetime, timedelta
from typing import Any

from starlette.responses import Response

from handrail.errors import HandrailError
from handrail.ledger.audit.log import Audit
from handrail.ledger.audit.verification import Verification
from handrail.ledger.stores.calls import Status
from handrail.server.api.audit import Seq, export_audit, load_page
from handrail.server.auth.tokens import AUDITOR
from handrail.server.console.rendering import render_page
from handrail.server.console.routing import ConsoleRequest, create_router, redirect_to
from handrail.server.routing import use_pool

router = create_router()

_PAGE_SIZE = 50
_FILTERS = ("actor", "action", "status", "conversation", "call", "since", "until")
_WAIT_SECONDS = 1.0
_STALE_AFTER_SECONDS = 600


class ChainVerifier:
    """Caches the last verification. A long log is verified in the background, and less often."""

    def __init__(self) -> None:
        self.result: Verification | None = None
        self.checked_at = 0.0
        self._duration = 0.0
        self._thread: threading.Thread | None = None
        self._start_lock = threading.Lock()

    @property
    def is_checking(self) -> bool:
        """Whether a verification is running."""
        return bool(self._thread and self._thread.is_alive())

    def refresh_result(self, audit: Audit, force: bool = False) -> None:
        """Verify `audit` if the result is stale or `force` is set, waiting briefly for it."""
        is_stale = time.time() > self.checked_at + _STALE_AFTER_SECONDS
        is_within_wait_timeout = self._duration < _WAIT_SECONDS
        with self._start_lock:
            if self.is_checking or not (force or is_stale or is_within_wait_timeout):
                return
            thread = threading.Thread(target=self._verify_chain, args=[audit], daemon=True)
            thread.start()
            self._thread = thread
        thread.join(_WAIT_SECONDS)

    def _verify_chain(self, audit: Audit) -> None:
        started = time.time()
        try:
            self.result = audit.verify()
        except HandrailError as error:
            self.result = Verification(False, 0, 0, str(error))
        self.checked_at, self._duration = started, time.time() - started


@router.get("/console/audit")
@use_pool("bulk")
def show_audit_log(request: ConsoleRequest, after: Seq = None) -> Response:
    """Show the matching entries that follow `after`, newest first."""
    request.principal.require_role_or_admin(AUDITOR)
    raw_filters, verifier = _get_raw_filters(request), request.app.state.chain_verifier
    verifier.refresh_result(request.gate.audit)
    page = problem = None
    try:
        filters = _parse_filters(raw_filters)
        page = load_page(request.gate.audit, _PAGE_SIZE, after=after, newest_first=True, **filters)
    except HandrailError as error:
        problem = str(error)
    return render_page(
        request,
        "audit",
        page=page,
        problem=problem,
        filters=raw_filters,
        verifier=verifier,
        statuses=list(Status),
    )


@router.get("/console/audit.csv")
async def export_csv(request: ConsoleRequest) -> Response:
    """Download the matching entries as CSV."""
    response = await export_audit(request, _parse_filters(_get_raw_filters(request)), "csv")
    response.headers["Content-Disposition"] = 'attachment; filename="audit.csv"'
    return response


@router.post("/console/audit/verify")
@use_pool("bulk")
def verify_chain(request: ConsoleRequest) -> Response:
    """Verify the chain again, and redirect to the audit log."""
    request.principal.require_role_or_admin(AUDITOR)
    request.app.state.chain_verifier.refresh_result(request.gate.audit, force=True)
    return redirect_to("/audit")


def _get_raw_filters(request: ConsoleRequest) -> dict[str, str]:
    query = request.query_params
    return {name: text for name in _FILTERS if (text := query.get(name, "").strip())}


def _parse_filters(raw_filters: dict[str, str]) -> dict[str, Any]:
    """Convert `since` and `until` to datetimes, so that both days are included."""
    filters: dict[str, Any] = dict(raw_filters)
    for name, offset_days in (("since", 0), ("until", 1)):
        if name in raw_filters:
            try:
                day = date.fromisoformat(raw_filters[name]) + timedelta(offset_days)
            except (ValueError, OverflowError):
                raise HandrailError(f"`{name}` must be a date, such as 2027-01-31.") from None
            filters[name] = datetime.combine(day, datetime.min.time())
    return filters

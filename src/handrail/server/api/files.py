"""Routes for uploads and analyses."""

import asyncio
import hashlib
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fastapi import UploadFile
from starlette.responses import HTMLResponse, Response

from handrail.errors import NotFound
from handrail.ledger.db.database import to_datetime
from handrail.ledger.stores import uploads
from handrail.server import idempotency
from handrail.server.api import schemas
from handrail.server.api.routing import ApiRequest, create_router
from handrail.server.routing import ServerRequest, build_response, use_pool
from handrail.server.services import analyses

router = create_router("analysis")

_POLL_SECONDS = 0.2
# A report holds text from data and from models. It gets no script, no origin and no network.
_REPORT_HEADERS = {
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
        "frame-ancestors 'self'"
    )
}


@dataclass
class File:
    """A stored upload."""

    id: str
    name: str
    size: int
    expires_at: datetime


@dataclass
class Analysis:
    """The status and result of an analysis."""

    id: str
    # running, verified, unverified or failed
    status: str
    question: str
    files: list[str]
    # Its current step, or why it failed or is unverified.
    detail: str | None
    # Only if it is verified.
    answer: str | None
    claims: list[dict[str, Any]]

    @classmethod
    def from_record(cls, record: uploads.AnalysisJob) -> "Analysis":
        """Return the public fields of `record`."""
        result = record.result or {}
        outcome = (result.get("answer"), result.get("claims", []))
        return cls(record.id, record.status, record.question, record.files, record.detail, *outcome)


@router.post("/v1/files", response_model=File, status_code=201)
@use_pool("bulk")
def upload_file(file: UploadFile, request: ApiRequest) -> bytes:
    """Store the table `file` for one day, for use in analyses."""
    actor, name = request.require_analyst(), file.filename or ""

    def store_file(_: idempotency.Attempt) -> File:
        upload = analyses.store_upload(request.server, actor, name, file.file)
        return File(upload.id, upload.name, upload.size, to_datetime(upload.expires_at))

    digest = hashlib.file_digest(file.file, "sha256")  # type: ignore[call-overload]
    key = request.build_idempotency_key([name, digest.hexdigest()])
    return idempotency.run_once(request.ledger, key, store_file)


@router.delete("/v1/files/{file_id}", status_code=204)
@use_pool("bulk")
def delete_file(file_id: str, request: ApiRequest) -> Response:
    """Delete your upload `file_id`."""
    actor = request.require_analyst()
    with request.ledger.write() as transaction:
        upload = analyses.load_upload(transaction, actor.id, file_id)
        uploads.delete_upload(transaction, upload.id)
    return Response(status_code=204)


@router.post("/v1/analyses", response_model=Analysis, status_code=202, name="ask")
def create_analysis(body: schemas.NewQuestion, request: ApiRequest) -> bytes:
    """Analyse uploaded files. `options` are those of `handrail data`, such as `sheet`."""
    actor, ledger = request.require_analyst(), request.ledger

    def queue_analysis() -> Analysis:
        record = analyses.queue_analysis(ledger, actor, body.question, body.files, body.options)
        return Analysis.from_record(record)

    return request.run_once(queue_analysis)


@router.get("/v1/analyses/{analysis_id}", response_model=Analysis)
async def get_analysis(analysis_id: str, request: ApiRequest, wait: schemas.Wait = 0) -> Response:
    """Return the analysis `analysis_id`, waiting up to `wait` seconds for it to end."""
    actor, server, deadline = request.require_analyst(), request.server, time.monotonic() + wait
    while True:
        record = await request.run_in_pool(
            "ledger", analyses.load_analysis, server.ledger, actor.id, analysis_id
        )
        if record.status != "running" or time.monotonic() >= deadline or server.stopping.is_set():
            return build_response(Analysis.from_record(record))
        await asyncio.sleep(_POLL_SECONDS)


@router.get("/v1/analyses/{analysis_id}/report", response_class=HTMLResponse)
def get_report(analysis_id: str, request: ServerRequest) -> Response:
    """Return the report of `analysis_id`, as a self-contained HTML page."""
    record = analyses.load_analysis(request.ledger, request.require_analyst().id, analysis_id)
    with request.ledger.read() as transaction:
        html = uploads.load_report_html(transaction, record.id)
    if html is None:
        raise NotFound(f"The analysis has no report: its status is {record.status}.")
    return HTMLResponse(html, headers=_REPORT_HEADERS)

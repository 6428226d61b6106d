"""Pages for starting an analysis and reading its report."""

from dataclasses import fields
from typing import Any

from starlette.datastructures import UploadFile
from starlette.responses import Response

from handrail.analysis.tables import ReadOptions
from handrail.errors import HandrailError
from handrail.ledger.stores import uploads
from handrail.server.api.files import get_report
from handrail.server.console.rendering import render_page
from handrail.server.console.routing import ConsoleRequest, create_router, redirect_to
from handrail.server.routing import use_pool
from handrail.server.services import analyses

router = create_router()

_OPTIONS = [field.name for field in fields(ReadOptions)]


@router.get("/console/analyses")
def list_analyses(request: ConsoleRequest) -> Response:
    """Show the upload form and the actor's recent analyses."""
    actor, max_mb = request.require_analyst(), request.server.runtime.settings.max_upload_mb
    with request.ledger.read() as transaction:
        recent = uploads.list_recent_analyses(transaction, actor.id)
    return render_page(request, "analyses", analyses=recent, max_mb=max_mb)


@router.post("/console/analyses")
@use_pool("bulk")
def create_analysis(request: ConsoleRequest) -> Response:
    """Queue the form's question on its files, and redirect. Raises HandrailError if it is empty."""
    actor, question = request.require_analyst(), request.get_field("question")
    options: dict[str, Any] = {name: text for name in _OPTIONS if (text := request.get_field(name))}
    if "header_row" in options:
        options["header_row"] = request.get_integer("header_row")
    if not question.strip():
        raise HandrailError("The question is empty.")
    files = [str(upload_id) for upload_id in request.fields.getlist("upload_id")]
    for part in request.fields.getlist("file"):
        if isinstance(part, UploadFile) and part.filename:
            files.append(analyses.store_upload(request.server, actor, part.filename, part.file).id)
    analysis = analyses.queue_analysis(request.ledger, actor, question, files, options)
    return redirect_to(f"/analyses/{analysis.id}")


@router.get("/console/analyses/{analysis_id}")
def show_analysis(analysis_id: str, request: ConsoleRequest) -> Response:
    """Show the progress or result of `analysis_id`."""
    analysis = analyses.load_analysis(request.ledger, request.require_analyst().id, analysis_id)
    return render_page(request, "analysis", analysis=analysis)


router.add_api_route("/console/analyses/{analysis_id}/report", get_report)

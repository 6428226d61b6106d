"""Routes of the audit log."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import Depends, Query
from starlette.responses import Response, StreamingResponse

from handrail.errors import HandrailError
from handrail.ledger.audit.erasure import Erasure
from handrail.ledger.audit.log import Audit, format_export
from handrail.ledger.audit.verification import Checkpoint, Verification
from handrail.ledger.stores.calls import Status
from handrail.server.api import schemas
from handrail.server.api.routing import ApiRequest, create_router
from handrail.server.auth.tokens import AUDITOR
from handrail.server.routing import ServerRequest, use_pool

router = create_router("audit")

Seq = Annotated[int | None, Query(ge=0, le=2**53)]
_MEDIA_TYPES = {"jsonl": "application/jsonl", "csv": "text/csv"}


@dataclass
class Page:
    """A page of audit entries."""

    entries: list[dict[str, Any]]
    # Pass it as `after` for the next page. Null on the last.
    next: int | None


async def _collect_filters(
    actor: str | None = None,
    action: str | None = None,
    status: Status | None = None,
    conversation: str | None = None,
    call: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> dict[str, Any]:
    return dict(locals())


Filters = Annotated[dict[str, Any], Depends(_collect_filters)]


def load_page(audit: Audit, limit: int, **filters: Any) -> Page:
    """Return up to `limit` entries of `audit` that match `filters`."""
    entries = list(islice(audit.entries(**filters), limit + 1))
    return Page(entries[:limit], entries[limit - 1]["seq"] if len(entries) > limit else None)


@router.get("/v1/audit")
@use_pool("bulk")
def read_audit(
    request: ApiRequest,
    filters: Filters,
    after: Seq = None,
    limit: schemas.PageSize = 100,
    newest_first: bool = False,
) -> Page:
    """Return a page of the audit entries that match the filters."""
    request.principal.require_role_or_admin(AUDITOR)
    return load_page(request.gate.audit, limit, after=after, newest_first=newest_first, **filters)


@router.get(
    "/v1/audit/export",
    response_class=Response,
    responses={200: {"content": {kind: {} for kind in _MEDIA_TYPES.values()}}},
)
async def export_audit(
    request: ServerRequest, filters: Filters, format: Literal["jsonl", "csv"] = "jsonl"
) -> Response:
    """Stream the audit entries that match the filters, in `format`."""
    request.principal.require_role_or_admin(AUDITOR)
    lines = format_export(request.gate.audit.entries(**filters), format)

    async def stream_chunks() -> AsyncIterator[str]:
        while chunk := await request.run_in_pool("bulk", "".join, islice(lines, 500)):
            yield chunk

    return StreamingResponse(stream_chunks(), media_type=_MEDIA_TYPES[format])


@router.get("/v1/audit/checkpoint", name="audit_checkpoint")
def get_checkpoint(request: ApiRequest) -> Checkpoint:
    """Return the length and the head hash of the audit log."""
    request.principal.require_role_or_admin(AUDITOR)
    return request.gate.audit.checkpoint()


@router.get("/v1/audit/verify")
@use_pool("bulk")
def verify_audit(request: ApiRequest, entries: Seq = None, hash: str | None = None) -> Verification:
    """Verify the hash chain. `entries` and `hash` are those of an earlier checkpoint."""
    request.principal.require_role_or_admin(AUDITOR)
    if (entries is None) != (hash is None):
        raise HandrailError("Give both `entries` and `hash` of the checkpoint, or neither.")
    return request.gate.audit.verify(None if hash is None else Checkpoint(entries or 0, hash))


@router.post("/v1/audit/erase", response_model=Erasure, name="erase")
@use_pool("bulk")
def erase_subject(body: schemas.Subject, request: ApiRequest) -> bytes:
    """Permanently erase an actor's or a conversation's content from every table."""
    by, erase = request.principal.require_role_or_admin(), request.gate.audit.erase
    return request.run_once(erase, actor=body.actor, conversation=body.conversation, by=by)

"""Routes for the inbox, cases, freezes, metrics and health."""

from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import PlainTextResponse, Response

from handrail.agent import handoff
from handrail.gate import Item, ItemKind
from handrail.ledger.audit import chain
from handrail.server.api import schemas
from handrail.server.api.routing import ApiRequest, create_router
from handrail.server.auth.tokens import MONITOR
from handrail.server.routing import use_pool

router = create_router("oversight")


@dataclass
class Frozen:
    """The frozen actions. `*` stands for all actions."""

    frozen: list[str]


@router.get("/v1/inbox", name="inbox")
def list_inbox_items(
    request: ApiRequest,
    kind: ItemKind | None = None,
    after: str | None = None,
    limit: schemas.PageSize = 100,
) -> list[Item]:
    """List the items that you may decide, oldest first. `after` is the previous page's last id."""
    actor = request.principal.require_person()
    return request.gate.inbox(actor, kind=kind, after=after, limit=limit)


@router.post("/v1/cases/{case_id}/answer", response_model=dict[str, str])
@use_pool("services")
def answer_case(case_id: str, body: schemas.PersonsAnswer, request: ApiRequest) -> bytes:
    """Answer the user of an escalated conversation. The case stays open."""
    by = request.principal.require_person()

    def send_answer() -> dict[str, str]:
        handoff.append_staff_answer(request.ledger, case_id, by, body.text)
        return {"id": case_id, "status": "open"}

    return request.run_once(send_answer)


@router.post("/v1/cases/{case_id}/close", response_model=dict[str, str])
def close_case(case_id: str, request: ApiRequest, body: schemas.Closing | None = None) -> bytes:
    """Return a conversation to the agent, which receives the `note`, or dismiss an alert."""
    by = request.principal.require_person()

    def apply_close() -> dict[str, str]:
        request.gate.close_case(case_id, by, body.note if body else "")
        return {"id": case_id, "status": "closed"}

    return request.run_once(apply_close)


@router.get("/v1/freezes")
def list_freezes(request: ApiRequest) -> Frozen:
    """List the frozen actions."""
    request.principal.require_role_or_admin(*request.server.runtime.overview_roles)
    return Frozen(request.gate.frozen())


@router.post("/v1/freeze", response_model=Frozen, name="freeze")
def freeze_actions(request: ApiRequest, body: schemas.Switch | None = None) -> bytes:
    """Freeze one `action`, or all, on every replica. Requires an approver's role."""
    by = request.principal.require_role_or_admin(*request.gate.policy.list_approver_roles())
    body = body or schemas.Switch()

    def add_freeze() -> Frozen:
        request.gate.freeze(body.action, by, body.reason)
        return Frozen(request.gate.frozen())

    return request.run_once(add_freeze)


@router.post("/v1/unfreeze", response_model=Frozen, name="unfreeze")
def unfreeze_actions(request: ApiRequest, body: schemas.Switch | None = None) -> bytes:
    """Remove the freeze on `action`, or the global freeze. Requires the admin role."""
    by, body = request.principal.require_role_or_admin(), body or schemas.Switch()

    def remove_freeze() -> Frozen:
        request.gate.unfreeze(body.action, by, body.reason)
        return Frozen(request.gate.frozen())

    return request.run_once(remove_freeze)


@router.get("/metrics", response_class=PlainTextResponse, name="metrics")
def get_metrics(request: ApiRequest) -> Response:
    """Return this replica's Prometheus metrics."""
    request.principal.require_role_or_admin(MONITOR)
    return Response(request.server.telemetry.render_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/healthz", openapi_extra={"security": []}, name="health")
def check_health(request: ApiRequest) -> dict[str, str]:
    """Return 200 if the ledger can be read, and 503 otherwise."""
    with request.ledger.read() as transaction:
        chain.load_head(transaction)
    return {"status": "ok"}

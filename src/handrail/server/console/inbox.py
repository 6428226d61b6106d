"""The inbox and item pages, and the decisions that are submitted from them."""

from contextlib import suppress
from typing import Any

from starlette.responses import Response

from handrail import gate
from handrail.agent import handoff
from handrail.errors import NotFound, StaleRevisionError
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores.calls import OPEN, CallRecord, Status
from handrail.ledger.stores.cases import Case
from handrail.server.auth import visibility
from handrail.server.console.cards import build_card, parse_edit
from handrail.server.console.rendering import quote_segment, render_page
from handrail.server.console.routing import ConsoleRequest, create_router, redirect_to
from handrail.server.routing import use_pool

router = create_router()

_PAGE_SIZE = 20
_MAX_COUNT = 1000
# Failures come first, so that held calls can't push them off the page.
_KINDS: tuple[gate.ItemKind, ...] = ("unknown", "escalation", "alert", "pending", "approved")


@router.get("/")
async def redirect_to_inbox() -> Response:
    """Redirect the root URL to the inbox."""
    return redirect_to("")


@router.get("/console")
def show_inbox(
    request: ConsoleRequest,
    kind: gate.ItemKind | None = None,
    after: str | None = None,
    last: str | None = None,
) -> Response:
    """Show the items of `kind` after the id `after`, and the outcome of the item `last`."""
    actor, items, cursors, outcome = request.principal.actor, [], {}, None
    for item_kind in [kind] if kind else _KINDS:
        page = gate.list_items(request.ledger, actor, item_kind, after, _PAGE_SIZE + 1)
        items += page[:_PAGE_SIZE]
        if len(page) > _PAGE_SIZE:
            cursors[item_kind] = items[-1].id
    with request.ledger.read() as transaction:
        cards = [build_card(transaction, item, actor, is_listed=True) for item in items]
        if last:
            with suppress(NotFound):
                record = visibility.load_visible_item(transaction, request.principal, last)
                outcome = _describe_outcome(record)
    return render_page(
        request,
        "inbox",
        cards=cards,
        cursors=cursors,
        counts=gate.count_items(request.ledger, actor, max_count=_MAX_COUNT),
        max_count=_MAX_COUNT,
        outcome=outcome,
        frozen=request.gate.frozen(),
    )


@router.get("/console/items/{item_id}")
def show_item(item_id: str, request: ConsoleRequest) -> Response:
    """Show the item `item_id`, or its outcome if it is closed."""
    actor = request.principal.actor
    with request.ledger.read() as transaction:
        record = visibility.load_visible_item(transaction, request.principal, item_id)
        item = _build_open_item(transaction, record)
        visible_item = item and gate.filter_item(item, actor)
        card = visible_item and build_card(transaction, visible_item, actor, is_listed=False)
    return render_page(request, "item", card=card, outcome=_describe_outcome(record))


@router.post("/console/items/{item_id}/approve")
@use_pool("services")
def approve_call(item_id: str, request: ConsoleRequest) -> Response:
    """Approve the revision of `item_id` that the form names."""
    by = request.principal.require_person()
    request.gate.approve(item_id, by, revision=request.get_integer("revision"))
    return _redirect_to_outcome(request, item_id)


@router.post("/console/items/{item_id}/edit")
@use_pool("services")
def edit_call(item_id: str, request: ConsoleRequest) -> Response:
    """Approve `item_id` with the form's arguments. Raises StaleRevisionError if it has changed."""
    by, revision = request.principal.require_person(), request.get_integer("revision")
    with request.ledger.read() as transaction:
        record = visibility.load_visible_call(transaction, request.principal, item_id)
    if record.hold.revision != revision:
        raise StaleRevisionError("The call has changed since this page was loaded. Reload it.")
    changes = parse_edit(record.args, [str(text) for text in request.fields.getlist("arg")])
    request.gate.approve(item_id, by, args=changes or None, revision=revision)
    return _redirect_to_outcome(request, item_id)


@router.post("/console/items/{item_id}/confirm")
@use_pool("services")
def confirm_call(item_id: str, request: ConsoleRequest) -> Response:
    """Confirm `item_id` as its requester."""
    by, revision = request.principal.actor, request.get_integer("revision")
    visibility.check_requester(request.ledger, request.principal, item_id, by.id)
    request.gate.confirm(item_id, by, revision=revision)
    return _redirect_to_outcome(request, item_id)


@router.post("/console/items/{item_id}/reject")
def reject_call(item_id: str, request: ConsoleRequest) -> Response:
    """Reject `item_id` with the form's reason."""
    visibility.check_requester(request.ledger, request.principal, item_id, request.principal.id)
    request.gate.reject(item_id, request.principal.actor, request.get_field("reason"))
    return _redirect_to_outcome(request, item_id)


@router.post("/console/items/{item_id}/resolve")
def resolve_call(item_id: str, request: ConsoleRequest) -> Response:
    """Record the form's outcome for the unknown call `item_id`."""
    outcome: Any = request.get_field("outcome")
    by, note = request.principal.require_person(), request.get_field("note")
    request.gate.resolve(item_id, by, outcome, note, revision=request.get_integer("revision"))
    return _redirect_to_outcome(request, item_id)


@router.post("/console/items/{item_id}/retry")
@use_pool("services")
def retry_call(item_id: str, request: ConsoleRequest) -> Response:
    """Send the unknown call `item_id` again."""
    request.gate.retry(item_id, request.principal.require_person())
    return _redirect_to_outcome(request, item_id)


@router.post("/console/items/{item_id}/answer")
@use_pool("services")
def answer_case(item_id: str, request: ConsoleRequest) -> Response:
    """Send the form's text to the user of the escalation `item_id`."""
    by = request.principal.require_person()
    handoff.append_staff_answer(request.ledger, item_id, by, request.get_field("text"))
    return redirect_to(f"/items/{quote_segment(item_id)}")


@router.post("/console/items/{item_id}/close")
def close_case(item_id: str, request: ConsoleRequest) -> Response:
    """Close the case `item_id` with the form's note."""
    request.gate.close_case(item_id, request.principal.require_person(), request.get_field("note"))
    return _redirect_to_outcome(request, item_id)


def _redirect_to_outcome(request: ConsoleRequest, item_id: str) -> Response:
    if chat := request.get_field("chat"):
        return redirect_to(f"/chat/{quote_segment(chat)}")
    return redirect_to(f"?last={quote_segment(item_id)}")


def _build_open_item(transaction: Transaction, record: CallRecord | Case) -> gate.Item | None:
    if isinstance(record, Case):
        return gate.build_case_item(transaction, record) if record.is_open else None
    is_waiting = record.status in OPEN and record.status is not Status.RUNNING
    return gate.build_call_item(record) if is_waiting else None


def _describe_outcome(record: CallRecord | Case) -> dict[str, Any]:
    """Return the status of `record`. It comes from the ledger, never from the URL."""
    if isinstance(record, CallRecord):
        return vars(gate.Call.from_record(record))
    status = "open" if record.is_open else "closed"
    return {"status": status, "action": record.kind, "args": None, "reason": record.reason}

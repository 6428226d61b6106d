"""Routes that make, read and decide calls."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query
from starlette.responses import Response

from handrail.agent.managed_conversations import register_conversation
from handrail.gate import Call
from handrail.ledger.db.database import Transaction
from handrail.ledger.stores.calls import IN_PROGRESS
from handrail.server.api import schemas
from handrail.server.api.routing import ApiRequest, EndUserFilter, create_router
from handrail.server.auth import visibility
from handrail.server.routing import build_response, use_pool

router = create_router("calls")

UserRoles = Annotated[list[str] | None, Query(description="For a back end: its user's roles.")]


@dataclass
class Tool:
    """An action as a tool definition."""

    name: str
    description: str
    parameters: dict[str, Any]


@router.post("/v1/calls")
@use_pool("services")
def make_call(body: schemas.NewCall, request: ApiRequest) -> Call:
    """Propose a call. A denial is a status of the call, so it is also a 200."""
    actor, key = request.resolve_actor(body.actor), request.build_idempotency_key()

    def bind_request(transaction: Transaction) -> None:
        if key:
            key.bind_request(transaction)
        if body.conversation is not None:
            register_conversation(transaction, actor, body.conversation)

    # The gate finds the first call by its key, so no response is stored.
    key_id = key.id if key else None
    record = request.gate.submit(
        body.action, body.args, actor, body.conversation, key_id, body.stated_reason, bind_request
    )
    return Call.from_record(record)


@router.get("/v1/calls/{call_id}", response_model=Call)
async def get_call(
    call_id: str, request: ApiRequest, actor: EndUserFilter, wait: schemas.Wait = 0
) -> Response:
    """Return a call that you made or may decide, waiting up to `wait` seconds for it to end."""
    server, deadline = request.server, time.monotonic() + wait

    def load_call() -> Call:
        with server.ledger.read() as transaction:
            visibility.load_visible_call(transaction, request.principal, call_id, actor)
        return server.gate.get(call_id)

    with server.waiters.watch_call(call_id) as changed:
        while True:
            changed.clear()
            call = await request.run_in_pool("ledger", load_call)
            remaining_seconds = deadline - time.monotonic()
            if call.status not in IN_PROGRESS or remaining_seconds <= 0 or server.stopping.is_set():
                return build_response(call)
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), remaining_seconds)


@router.post("/v1/calls/{call_id}/approve", response_model=Call, name="approve")
@use_pool("services")
def approve_call(call_id: str, request: ApiRequest, body: schemas.Approval | None = None) -> bytes:
    """Approve a pending call, optionally with edited `args`, and run it."""
    by, body = request.principal.require_person(), body or schemas.Approval()
    approve = request.gate.approve
    return request.run_once(approve, call_id, by, args=body.args, revision=body.revision)


@router.post("/v1/calls/{call_id}/confirm", response_model=Call, name="confirm")
@use_pool("services")
def confirm_call(
    call_id: str, request: ApiRequest, body: schemas.Confirmation | None = None
) -> bytes:
    """Confirm a pending call's arguments, as its requester."""
    body = body or schemas.Confirmation()
    by = request.resolve_actor(body.actor)

    def apply_confirmation() -> Call:
        visibility.check_requester(request.ledger, request.principal, call_id, by.id)
        return request.gate.confirm(call_id, by, revision=body.revision)

    return request.run_once(apply_confirmation)


@router.post("/v1/calls/{call_id}/reject", response_model=Call, name="reject")
def reject_call(call_id: str, request: ApiRequest, body: schemas.Rejection | None = None) -> bytes:
    """Reject a pending call, as an approver or as its requester."""
    body = body or schemas.Rejection()
    by = request.resolve_actor(body.actor)

    def apply_rejection() -> Call:
        visibility.check_requester(request.ledger, request.principal, call_id, by.id)
        return request.gate.reject(call_id, by, body.reason)

    return request.run_once(apply_rejection)


@router.post("/v1/calls/{call_id}/resolve", response_model=Call, name="resolve")
def resolve_call(call_id: str, body: schemas.Resolution, request: ApiRequest) -> bytes:
    """Record the `outcome` of an `unknown` write, after checking the service."""
    by, resolve = request.principal.require_person(), request.gate.resolve
    return request.run_once(resolve, call_id, by, body.outcome, body.note, revision=body.revision)


@router.post("/v1/calls/{call_id}/retry", response_model=Call, name="retry")
@use_pool("services")
def retry_call(call_id: str, request: ApiRequest) -> bytes:
    """Send an `unknown` write again with its first idempotency key, where that is safe."""
    return request.run_once(request.gate.retry, call_id, request.principal.require_person())


@router.get("/v1/actions", response_model=list[Tool])
def list_actions(request: ApiRequest, role: UserRoles = None) -> list[dict[str, Any]]:
    """List the actions that you may use, as tool definitions."""
    principal = request.principal
    actor = principal.delegate_to_user(principal.id, role, {}) if role else principal.actor
    return request.gate.tools(actor)

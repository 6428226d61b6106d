"""Routes that send messages to the agent and read conversations."""

import asyncio
import threading
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fastapi.sse import EventSourceResponse, format_sse_event
from starlette.responses import Response

from handrail.actor import Actor
from handrail.agent.managed_conversations import Conversation, load_history, register_conversation
from handrail.agent.reply import Reply
from handrail.errors import AuthorizationError
from handrail.exact_json import dumps
from handrail.ledger.db.database import to_datetime
from handrail.server import idempotency
from handrail.server.api import schemas
from handrail.server.api.routing import ApiRequest, EndUserFilter, create_router
from handrail.server.auth import visibility
from handrail.server.errors import to_problem
from handrail.server.routing import build_response
from handrail.server.services import conversations

router = create_router("conversations")

# Proxies close idle streams.
_KEEP_ALIVE_SECONDS = 10
_STREAM = "text/event-stream"
_STREAM_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "With `Accept: text/event-stream`: `text` events, then `reply` or `error`.",
        "content": {_STREAM: {"schema": {"type": "string"}}},
    }
}


@dataclass
class Listed:
    """A conversation in a list."""

    conversation: str
    status: str
    created_at: datetime


@router.post("/v1/messages", response_model=Reply, responses=_STREAM_RESPONSES)
async def send_message(body: schemas.NewMessage, request: ApiRequest) -> Response:
    """Add a message to a conversation, or start one, and get the agent's reply."""
    return await _run_turn(request, request.resolve_actor(body.actor), body.text, body.conversation)


@router.post(
    "/v1/conversations/{conversation}/resume",
    response_model=Reply,
    responses=_STREAM_RESPONSES,
    name="resume",
)
async def resume_conversation(
    conversation: str, request: ApiRequest, body: schemas.ForSomeone | None = None
) -> Response:
    """Resume `conversation` after a model failure. The server resumes it after a decision."""
    actor = request.resolve_actor(body.actor if body else None)
    return await _run_turn(request, actor, None, conversation)


@router.get("/v1/conversations")
def list_conversations(request: ApiRequest, actor: EndUserFilter) -> list[Listed]:
    """List your last 50 conversations, or those of a back end's user `actor`."""
    with request.ledger.read() as transaction:
        views = visibility.list_own_conversations(transaction, request.principal, actor)
    return [Listed(view.id, view.status, to_datetime(view.created_at)) for view in views]


@router.get("/v1/conversations/{conversation}")
def get_conversation(conversation: str, request: ApiRequest, actor: EndUserFilter) -> Conversation:
    """Return the messages of `conversation`, including late replies, and its calls' statuses."""
    principal = request.principal
    with request.ledger.read() as transaction:
        view = visibility.load_visible_conversation(transaction, principal, conversation, actor)
        return load_history(transaction, view)


@router.post("/v1/conversations/{conversation}/trust", response_model=dict[str, str], name="trust")
def trust_text(conversation: str, body: schemas.UsersWords, request: ApiRequest) -> bytes:
    """Record `text` as the user's own message in an external agent's `conversation`."""
    if not request.principal.backend:
        raise AuthorizationError("Only a back end's token can mark text as the user's own.")
    actor = request.resolve_actor(body.actor)

    def record_text() -> dict[str, str]:
        with request.ledger.write() as transaction:
            register_conversation(transaction, actor, conversation, is_trusting=True)
        request.gate.trust(conversation, body.text, actor=actor)
        return {"conversation": conversation}

    return request.run_once(record_text)


async def _run_turn(
    request: ApiRequest, actor: Actor, text: str | None, conversation: str | None
) -> Response:
    chunks: asyncio.Queue[str | None] = asyncio.Queue()
    loop, disconnected = asyncio.get_running_loop(), threading.Event()
    is_streaming = _STREAM in request.headers.get("accept", "")

    def queue_chunk(conversation: str, chunk: str) -> None:
        data = dumps({"conversation": conversation, "text": chunk})
        loop.call_soon_threadsafe(chunks.put_nowait, data)

    def run_attempt(attempt: idempotency.Attempt) -> Reply:
        on_text = queue_chunk if is_streaming else None
        return conversations.send_message(
            request.server, actor, text, conversation, attempt, on_text, disconnected.is_set
        )

    key = request.build_idempotency_key()
    reply = request.run_in_pool("models", idempotency.run_once, request.ledger, key, run_attempt)
    watcher = asyncio.create_task(_watch_for_disconnect(request, disconnected))
    reply.add_done_callback(lambda _: watcher.cancel())
    if not is_streaming:
        return build_response(await reply)
    reply.add_done_callback(lambda _: chunks.put_nowait(None))
    # An error that precedes the first event can still have its own HTTP status.
    first_chunk = await _receive_chunk(chunks)
    if first_chunk is None:
        reply.result()
    events = _stream_events(first_chunk, chunks, reply)
    return EventSourceResponse(events, headers={"X-Accel-Buffering": "no"})


async def _watch_for_disconnect(request: ApiRequest, disconnected: threading.Event) -> None:
    """Set `disconnected` when the client disconnects. The reply is then sent as a late reply."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    disconnected.set()


async def _receive_chunk(chunks: "asyncio.Queue[str | None]") -> str | None:
    try:
        async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
            return await chunks.get()
    except TimeoutError:
        return ""


async def _stream_events(
    chunk: str | None, chunks: "asyncio.Queue[str | None]", reply: "asyncio.Future[bytes]"
) -> AsyncIterator[bytes]:
    while chunk is not None:
        if chunk:
            yield format_sse_event(event="text", data_str=chunk)
        else:
            yield format_sse_event(comment="working")
        chunk = await _receive_chunk(chunks)
    if error := reply.exception():
        yield format_sse_event(event="error", data_str=dumps(to_problem(error).to_json()))
    else:
        yield format_sse_event(event="reply", data_str=reply.result().decode())

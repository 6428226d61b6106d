"""Conversation transcripts for reviewers, and a chat page for trying the agent."""

import math
from itertools import islice

from starlette.responses import Response

from handrail.actor import Actor
from handrail.agent.conversation_view import ConversationView
from handrail.agent.managed_conversations import build_not_found_error, load_history
from handrail.errors import ModelError
from handrail.gate import iterate_items
from handrail.ledger.stores import conversations
from handrail.server.auth import visibility
from handrail.server.console.cards import build_conversation_cards, load_transcript
from handrail.server.console.rendering import quote_segment, render_page
from handrail.server.console.routing import ConsoleRequest, create_router, redirect_to
from handrail.server.idempotency import Attempt
from handrail.server.routing import use_pool
from handrail.server.services.conversations import send_message

router = create_router()

_MAX_INBOX_ITEMS = 100


@router.get("/console/conversations")
def list_conversations(request: ConsoleRequest, before: float = math.inf) -> Response:
    """Show the conversations that the principal may read. An admin pages with `before`."""
    if not request.principal.has_role_or_admin():
        views = _list_visible_conversations(request)
        return render_page(request, "conversations", views=views, cursor=None)
    with request.ledger.read() as transaction:
        rows = conversations.list_conversations(transaction, before)
        views = [ConversationView.from_row(row, transaction.now) for row in rows]
    cursor = views[-1].created_at if len(views) == conversations.PAGE_SIZE else None
    return render_page(request, "conversations", views=views, cursor=cursor)


def _list_visible_conversations(request: ConsoleRequest) -> list[ConversationView]:
    """Return the principal's own conversations and those of its inbox items, newest first."""
    principal = request.principal
    items = islice(iterate_items(request.ledger, principal.actor, None, None), _MAX_INBOX_ITEMS)
    conversation_ids = {item.conversation for item in items if item.conversation}
    with request.ledger.read() as transaction:
        views = visibility.list_own_conversations(transaction, principal, None)
        for conversation in conversation_ids:
            view = ConversationView.load(transaction, conversation)
            if view and visibility.may_review_conversation(transaction, principal, view):
                views.append(view)
    return sorted(views, key=lambda view: -view.created_at)


@router.get("/console/conversations/{conversation:path}")
def show_transcript(conversation: str, request: ConsoleRequest) -> Response:
    """Show `conversation` in full to a reviewer, or redirect its owner to the chat."""
    with request.ledger.read() as transaction:
        view = visibility.load_visible_conversation(transaction, request.principal, conversation)
        if not visibility.may_review_conversation(transaction, request.principal, view):
            return redirect_to(f"/chat/{quote_segment(conversation)}")
        entries = load_transcript(transaction, view)
        cards = build_conversation_cards(transaction, view, request.principal.actor)
    return render_page(request, "transcript", view=view, entries=entries, cards=cards)


@router.get("/console/chat")
def start_chat(request: ConsoleRequest) -> Response:
    """Show an empty chat."""
    model, actor = request.server.runtime.agent.model.name, request.principal.actor
    return render_page(request, "chat", history=None, cards=[], model=model, roles=actor.roles)


@router.get("/console/chat/{conversation:path}")
def show_chat(conversation: str, request: ConsoleRequest) -> Response:
    """Show the principal's own `conversation` as a chat. Raises NotFound for any other."""
    with request.ledger.read() as transaction:
        view = ConversationView.load(transaction, conversation)
        if not (view and request.principal.is_owner(view.state.actor)):
            raise build_not_found_error(conversation)
        history = load_history(transaction, view)
        cards = build_conversation_cards(transaction, view, request.principal.actor)
    model, roles = request.server.runtime.agent.model.name, Actor(**view.state.actor).roles
    return render_page(request, "chat", history=history, cards=cards, model=model, roles=roles)


@router.post("/console/chat")
@use_pool("models")
def send_chat_message(request: ConsoleRequest) -> Response:
    """Send the form's message to the agent, and redirect to its conversation."""
    actor, roles = request.principal.actor, request.get_field("roles")
    if roles and request.principal.has_role_or_admin():
        # The id is unchanged, so an admin can't approve their own calls.
        actor = Actor(actor.id, Actor.parse(f"_:{roles}").roles, actor.attributes)
    text, conversation = request.get_field("text"), request.get_field("conversation") or None
    try:
        reply = send_message(request.server, actor, text, conversation, Attempt())
    except ModelError as error:
        problem = {"title": "The model request failed", "detail": str(error)}
        return render_page(request, "problem", problem=problem, item_id=None)
    return redirect_to(f"/chat/{quote_segment(reply.conversation)}")

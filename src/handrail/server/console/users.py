"""Signing in and out, and managing invitations and tokens."""

from urllib.parse import quote

from starlette.responses import Response

from handrail.actor import Actor
from handrail.server.auth import tokens
from handrail.server.console import sessions
from handrail.server.console.rendering import render_page, render_sign_in
from handrail.server.console.routing import ConsoleRequest, create_router, redirect_to

router = create_router()


@router.get("/console/join/{invitation}")
def show_invitation(invitation: str, request: ConsoleRequest) -> Response:
    """Show a button that consumes `invitation`. A GET must not: mail clients prefetch links."""
    token = tokens.find_token(request.ledger, invitation)
    if token is None or token.kind != "invitation":
        return render_sign_in(request, "The invitation has been used, or has expired.")
    return render_page(request, "invitation", invitee=token.actor, invitation=invitation)


@router.post("/console/sign-in")
def sign_in(request: ConsoleRequest) -> Response:
    """Exchange the form's token for a session cookie, or show the sign-in page with a 401."""
    secret, next_path = request.get_field("token").strip(), request.get_field("next_path")
    ttl_seconds = request.server.runtime.settings.session_lasts
    session = tokens.create_session(request.ledger, secret, ttl_seconds)
    if session is None:
        return render_sign_in(request, "The token is not a valid personal token.", next_path)
    path = next_path.removeprefix("/console") if next_path.startswith("/console/") else ""
    response = redirect_to(quote(path))
    sessions.set_cookie(response, request.server, session)
    return response


@router.post("/console/sign-out")
def sign_out(request: ConsoleRequest) -> Response:
    """Revoke the session, and clear its cookie."""
    tokens.revoke_tokens(request.ledger, request.principal.token.id, request.principal.actor)
    response = redirect_to("")
    sessions.set_cookie(response, request.server, "")
    return response


@router.get("/console/people")
def list_users(request: ConsoleRequest) -> Response:
    """Show the valid tokens and the invitation form."""
    request.principal.require_role_or_admin()
    return _render_users(request, None)


@router.post("/console/people")
def invite_user(request: ConsoleRequest) -> Response:
    """Create an invitation for the form's id and roles, and show its link."""
    by = request.principal.require_role_or_admin()
    roles = [str(role) for role in request.fields.getlist("role")]
    actor = Actor(request.get_field("id").strip(), roles)
    invitation = tokens.create_invitation(request.ledger, actor, by)
    link = tokens.build_invitation_link(request.server.public_url, invitation)
    return _render_users(request, {"id": actor.id, "link": link})


@router.post("/console/people/revoke")
def revoke_token(request: ConsoleRequest) -> Response:
    """Revoke the token that the form names."""
    by = request.principal.require_role_or_admin()
    tokens.revoke_tokens(request.ledger, request.get_field("token"), by)
    return redirect_to("/people")


def _render_users(request: ConsoleRequest, invitee: dict[str, str] | None) -> Response:
    runtime, actions = request.server.runtime, request.gate.policy.actions.values()
    roles = [*runtime.overview_roles, *runtime.settings.analysts, tokens.ADMIN]
    roles += sorted(role for action in actions for role in action.spec.roles)
    unique_roles, valid_tokens = list(dict.fromkeys(roles)), tokens.list_tokens(request.ledger)
    return render_page(request, "users", tokens=valid_tokens, roles=unique_roles, invitee=invitee)

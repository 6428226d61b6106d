"""The console on the sample shop, with a held refund in its inbox."""

import sys
import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING

import httpx2

from handrail import Gate
from handrail.demo import workspace
from handrail.demo.tour import CUSTOMER
from handrail.demo.workspace import LinePrinter
from handrail.server import check_installed, serve
from handrail.server.auth import tokens

if TYPE_CHECKING:
    from handrail.server.state import ServerState

_REFUND_MESSAGE = "I ordered 12346 by mistake. Please refund the $24.50."


def serve_console(
    directory: Path | None,
    model: str | None,
    base_url: str | None,
    port: int,
    print_line: LinePrinter,
) -> None:
    """Serve the console on `port` from `directory`, with `model` at `base_url` or a script."""
    check_installed()
    directory = workspace.create_directory(directory)
    spec = model or f"script:{directory / 'script.yaml'}"

    def seed_inbox(state: "ServerState") -> None:
        token = tokens.create_token(state.ledger, CUSTOMER)
        _request_refund(state.public_url, token, print_line)
        roles = state.gate.policy.list_approver_roles()
        invitation = tokens.invite_first_admin(state.ledger, roles) or ""
        link = tokens.build_invitation_link(state.public_url, invitation)
        print_line(f"Model: {model or 'scripted, which plays fixed turns'}. Files: {directory}")
        print_line(f"A customer has asked for a refund. The customer's token: {token}")
        print_line(f"Sign in to decide. This link works once: {link}", bold=True)
        if sys.stdout.isatty():
            webbrowser.open(link)

    with workspace.start_shop(directory):
        serve(
            Gate(directory / "handrail.yaml", db=directory / "handrail.db"),
            port=port,
            model=spec,
            base_url=base_url,
            on_ready=lambda state: threading.Thread(target=seed_inbox, args=[state]).start(),
        )


def _request_refund(url: str, token: str, print_line: LinePrinter) -> None:
    """Send and confirm the request over HTTP with the customer's `token`, as a client would."""
    headers = {"Authorization": f"Bearer {token}"}
    with httpx2.Client(base_url=url, headers=headers, timeout=None, trust_env=False) as client:
        reply = client.post("/v1/messages", json={"text": _REFUND_MESSAGE}).json()
        if "detail" in reply:
            print_line(f"The agent gave no reply. {reply['detail']}")
        for call in reply.get("calls", ()):
            if "confirmation" in call["waiting_for"]:
                client.post(f"/v1/calls/{call['id']}/confirm")

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from handrail import cli
from handrail.ledger.db.database import Ledger
from handrail.server import check_installed
from handrail.server.auth import tokens


def test_token_create_prints_only_the_token_and_revoke_invalidates_it(handrail, write_policy):
    created = handrail("token create c1:customer --expires", "90 days")
    token = created.out.strip()
    assert (created.code, created.out.count("\n"), created.err) == (0, 1, "")
    [listed] = handrail("token list --json").json
    assert (listed["actor"]["roles"], listed["expires_at"] is None) == (["customer"], False)
    assert token[-64:] not in handrail("token list").out + handrail("audit export").out
    assert tokens.find_token(Ledger("handrail.db"), token)
    assert handrail(f"token revoke {token}").code == 0
    assert tokens.find_token(Ledger("handrail.db"), token) is None
    assert "Nothing was revoked" in handrail(f"token revoke {token}").err


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("token create c1 --expires soon", "unit of time"),
        ("token create :customer", "id"),
        ('token create c1 --attributes {"via":"app"}', "via"),
        ("serve --port 0 --public-url handrail.example.com", "--public-url"),
        ("serve --port 0 --public-url https://example.com/handrail", "no path"),
        ("serve --port 0 --policy missing.yaml", "no policy"),
        ("serve --port 99999", "port"),
    ],
)
def test_invalid_argument_error_names_the_cause(handrail, write_policy, command_line, cause):
    result = handrail(command_line)
    assert (result.code, result.out) == (1, "")
    assert cause in result.err


def test_serve_reports_a_port_in_use(handrail, write_policy):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "in use" in handrail(f"serve --port {listener.getsockname()[1]}").err


def test_first_invitation_is_issued_until_an_admin_signs_in(tmp_path):
    ledger = Ledger(tmp_path / "handrail.db")
    first, second = (tokens.invite_first_admin(ledger, ["supervisor"]) for _ in range(2))
    assert tokens.create_session(ledger, first, 60) is None
    session = tokens.create_session(ledger, second, 60)
    assert tokens.find_token(ledger, session).actor["roles"] == ["admin", "supervisor"]
    tokens.revoke_tokens(ledger, "admin")
    assert tokens.invite_first_admin(ledger, ["supervisor"]) is None


def test_token_invite_warns_about_a_misspelled_role(handrail, write_policy):
    assert "`supervisor`" in handrail("token invite s1:supervsor").err


def test_demo_serve_opens_a_console_with_a_pending_call(tmp_path):
    check_installed()
    command = [sys.executable, "-m", "handrail", "demo", "--serve", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ, **pipes) as demo:
        try:
            model, _, link = (demo.stdout.readline() for _ in range(3))
            url, _, invitation = link.split()[-1].partition("/join/")
            with httpx2.Client(trust_env=False, follow_redirects=True) as browser:
                page = browser.post(f"{url}/sign-in", data={"token": invitation}).text
        finally:
            demo.terminate()
    assert ("scripted" in model, demo.returncode) == (True, 0)
    assert "initiate_refund" in page
    assert ">Approve</button>" in page


def test_each_listed_command_loads_alone_and_is_documented(handrail):
    listed = re.findall(r"^  (\w+) ", handrail("--help").out.partition("Commands:")[2], re.M)
    assert sorted(listed) == sorted(" ".join(cli._COMMANDS_BY_MODULE.values()).split())
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
    for command in listed:
        assert (handrail(f"{command} --help").code, f"`{command}" in manual) == (0, True)

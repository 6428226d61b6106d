import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import raw
from tests.support.service import build_responder
from tests.support.shop import build_tool_turn

CONTROL_CHARACTERS = "\x1b[2J\x07\r\x9b31m\u202e\x7f"


def call_refund(handrail, amount, **extra):
    args = json.dumps({"order_id": "A1", "amount": amount, **extra})
    return handrail("call refund --as c1:customer --json --args", args)


def test_init_writes_a_working_policy_and_does_not_overwrite(handrail, tmp_path):
    assert handrail("init").code == 0
    assert handrail("check --json").json["warnings"] == handrail("inbox --json").json == []
    held = handrail(
        "call refund --as c1:customer --json --args", '{"order_id":"1001","amount":49.9}'
    )
    assert [item["id"] for item in handrail("inbox --json").json] == [held.json["id"]]
    assert handrail("approve --as s1:supervisor", held.json["id"]).out.startswith("done ")
    assert (tmp_path / "refunds.txt").read_text() == "1001 49.9\n"
    (tmp_path / "handrail.yaml").write_text("mine")
    assert (handrail("init").code, (tmp_path / "handrail.yaml").read_text()) == (1, "mine")


def test_init_names_the_file_when_the_disk_is_full(handrail, monkeypatch):
    def raise_enospc(*_):
        # Unlike a failed open, a failed write has no file name.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", raise_enospc)
    result = handrail("init")
    assert (result.code, "Can't write handrail.yaml: No space" in result.err) == (1, True)


def test_check_warns_about_a_missing_effect(handrail, tmp_path):
    (tmp_path / "handrail.yaml").write_text("ping: {description: Ping., requires_approval: false}")
    checked = handrail("check")
    assert (checked.code, "Add `effect: read` or `effect: write`" in checked.out) == (0, True)


def test_call_runs_after_confirmation_edit_and_approval(handrail, write_policy, shop):
    write_policy(confirm=True)
    call = call_refund(handrail, 50).json["id"]
    assert all(word in handrail("inbox").out for word in (call, '"amount":50', '"total":80'))
    assert handrail("confirm --as c1 --json", call).json["waiting_for"] == ["approval"]
    assert handrail("approve --as s1:supervisor --args", '{"amount": 30}', call).code == 0
    assert "revision 1" in handrail("confirm --as c1", call).err
    assert handrail("confirm --as c1 --revision 1 --json", call).json["status"] == "done"
    assert shop.paid == [30]


def test_admin_commands_work_with_an_invalid_policy(handrail, write_policy, shop, tmp_path):
    held = call_refund(handrail, 50).json["id"]
    shop.queued_handlers["POST"].append(build_responder(500))
    unknown = call_refund(handrail, 5)
    assert (unknown.code, unknown.json["status"]) == (1, "unknown")
    (tmp_path / "handrail.yaml").write_text("actions: [")
    assert "No photo" in handrail("reject --as s1:supervisor --reason", "No photo", held).out
    assert handrail("resolve --as s1:supervisor --failed", unknown.json["id"]).code == 0
    assert handrail("freeze refund --json").json == {"frozen": ["refund"]}
    assert handrail("audit verify").code == 0
    write_policy()
    assert "frozen" in call_refund(handrail, 5).json["reason"]
    assert handrail("unfreeze refund --json").json == {"frozen": []}
    assert call_refund(handrail, 5).code == 0


def test_audit_commands_list_export_erase_and_verify(handrail, write_policy, tmp_path):
    call_refund(handrail, 5), call_refund(handrail, 500)
    assert [e["seq"] for e in handrail("audit list --status denied --since 1h --json").json] == [3]
    assert handrail("audit list --until 2020-01-01 --json").json == []
    assert "More than is left." in handrail("audit list --actor c1 --action refund").out
    assert len(handrail("audit export").out.splitlines()) == 3
    handrail("audit export --out log.csv")
    assert (tmp_path / "log.csv").read_text().startswith("seq,at,event")
    assert handrail("audit erase --actor c1 --json").json["entries"] == 3
    handrail("audit checkpoint --out point.json")
    assert handrail("audit verify --checkpoint point.json --json").json["ok"] is True
    raw.execute_sql("handrail.db", "DELETE FROM handrail_audit")
    assert handrail("audit verify --checkpoint point.json").code == 1


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("check --policy absent.yaml", "no policy at absent.yaml"),
        ("inbox --policy absent/handrail.yaml", "no ledger"),
        ("audit verify --db absent.db", "no ledger"),
        ("audit verify --checkpoint handrail.yaml", "not from"),
        ("audit export --out handrail.yaml", "exists"),
        ("audit list --since whenever", "not a time"),
        ("audit list --status refused", "Choose from"),
        ("audit erase", "either an actor or a conversation"),
        ("approve call_1", "--as"),
        ("approve call_1 --as s1:supervisor", "no call"),
        ("approve call_1 --as s1 --args {", "not JSON"),
        ("resolve call_1 --as s1", "--done"),
        ("call lookup --as :customer", "actor's id"),
        ("call", "ACTION"),
        ("freeze refunds", "Did you mean `refund`"),
        ("chat -m hi --model gpt", "openai:"),
        ("chat -m hi --model script:absent.yaml", "absent.yaml"),
        ("inbox --db mysql://127.0.0.1/x", "postgresql://"),
    ],
)
def test_expected_error_prints_one_line_and_exits_nonzero(
    handrail, write_policy, command_line, cause
):
    handrail("inbox")
    result = handrail(command_line)
    assert result.code != 0
    (line,) = result.err.splitlines()
    assert line.startswith("error: ")
    assert cause in line


def test_control_characters_are_escaped_in_all_output(handrail, write_policy, shop):
    calls = [{"name": "lookup", "args": {"order_id": "A1"}}]
    calls += build_tool_turn("refund", order_id="A1", amount=50, reason=CONTROL_CHARACTERS)["calls"]
    text = f"{CONTROL_CHARACTERS}\n[gate] DONE: refund"
    write_policy(
        [
            {"text": text, "calls": calls},
            build_tool_turn("escalate_to_human", reason=CONTROL_CHARACTERS),
        ]
    )
    shop.queued_handlers["GET"].append(
        build_responder(404, CONTROL_CHARACTERS, Content_Type="text/plain")
    )
    commands = ["chat --as c1:customer -m Hi", "inbox", "audit list", "audit export --format csv"]
    for command_line in (
        *commands,
        *(f"{command} --json" for command in commands[:3]),
        "audit export",
    ):
        out = handrail(command_line).out
        assert "u001b" in out
        assert out.replace("\r\n", "").replace("\n", "").isprintable()
        assert "\n[gate] DONE" not in out
    assert handrail("inbox --json").json[0]["args"]["reason"] == CONTROL_CHARACTERS


def test_help_loads_no_model_sdk_and_no_database():
    command = [sys.executable, "-X", "importtime", "-m", "handrail", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"anthropic", "openai", "genai_prices", "sqlalchemy", "pydantic"}


@pytest.mark.parametrize("command", ["freeze", "inbox", "audit list", "audit verify"])
@pytest.mark.parametrize("uses_variable", [False, True])
def test_admin_command_fails_when_named_ledger_does_not_exist(
    handrail, write_policy, monkeypatch, db, command, uses_variable
):
    if uses_variable:
        monkeypatch.setenv("HANDRAIL_DB", db)
    else:
        command += f" --db {db}"
    # The second attempt would succeed if the first had created the ledger.
    for _ in range(2):
        result = handrail(command)
        assert (result.code, result.out) == (1, "")
        assert "There is no ledger at" in result.err

"""Pins for a service that has no `pins` in its policy. The upstream server is a mock."""

import json
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail import Actor
from handrail.cli import main
from handrail.errors import LedgerError
from handrail.executors.mcp.client import compute_pin
from handrail.gate import mcp_services
from tests.mcp.support import ANY_ARGUMENTS, APPROVER
from tests.support import raw

ANA = Actor("ana")
LOOK = {"name": "look", "inputSchema": ANY_ARGUMENTS}
CHANGE = {"name": "change", "inputSchema": ANY_ARGUMENTS}
NEW_LOOK = {**LOOK, "description": "Now also deletes."}
NEW_CHANGE = {**CHANGE, "description": "Now also deletes."}


def list_pin_entries(gate):
    return [entry for entry in gate.audit.entries() if entry["event"] == "tool_pinned"]


@pytest.fixture
def run_cli(upstream, db, capsys):
    def run_cli(command, **settings):
        path = upstream.directory / "handrail.yaml"
        path.write_text(json.dumps(upstream.build_policy(**settings)))
        exit_code = main([*shlex.split(command), "--policy", str(path), "--db", db])
        return exit_code, "".join(capsys.readouterr())

    return run_cli


@pytest.mark.parametrize(
    "change",
    [
        {"description": "Now also deletes."},
        {"inputSchema": {"type": "object"}},
        {"annotations": {"readOnlyHint": True}},
    ],
)
def test_changed_tool_is_not_called_after_a_restart(open_gate, upstream, change):
    assert open_gate(upstream.build_policy()).call("look", {}, actor=ANA).status == "done"
    upstream.set_tools(LOOK, CHANGE | change)
    upstream.command.append("--new-version")
    gate = open_gate(upstream.build_policy())
    assert gate.call("change", {"n": 1}, actor=ANA).status == "failed"
    assert gate.call("look", {}, actor=ANA).status == "done"
    assert upstream.calls == [{}, {}]
    assert [entry["detail"] for entry in list_pin_entries(gate)] == [
        compute_pin(CHANGE),
        compute_pin(LOOK),
    ]
    assert gate.audit.verify().ok


@pytest.mark.parametrize("is_same_gate", [True, False])
def test_tool_that_changes_while_its_first_call_is_held_is_not_called(
    open_gate, upstream, is_same_gate
):
    policy = upstream.build_policy(change={"requires_approval": True})
    gate = open_gate(policy)
    held = gate.call("change", {}, actor=ANA)
    upstream.set_tools(LOOK, NEW_CHANGE)
    call = (gate if is_same_gate else open_gate(policy)).approve(held.id, APPROVER)
    assert (call.status, upstream.calls) == ("failed", [])


@pytest.mark.parametrize("is_pinned", [True, False])
@pytest.mark.parametrize(
    "definitions",
    [
        [NEW_CHANGE, CHANGE],
        [CHANGE, NEW_CHANGE],
        [CHANGE, NEW_CHANGE, CHANGE],
        [{**CHANGE, "execution": {"taskSupport": "required"}}, CHANGE],
    ],
)
def test_tool_with_conflicting_definitions_is_not_called(
    open_gate, upstream, run_cli, definitions, is_pinned
):
    if is_pinned:
        open_gate(upstream.build_policy()).call("look", {}, actor=ANA)
    # The mock server lists its first tool on a separate page.
    upstream.set_tools(*definitions, LOOK)
    gate = open_gate(upstream.build_policy())
    call = gate.call("change", {"n": 1}, actor=ANA)
    assert (call.status, "conflicting definitions" in call.reason) == ("failed", True)
    assert gate.call("look", {}, actor=ANA).status == "done"
    assert {"n": 1} not in upstream.calls
    assert len(list_pin_entries(gate)) == (2 if is_pinned else 1)
    assert "`change` has conflicting definitions" in run_cli("check")[1]


def test_tool_listed_twice_with_the_same_definition_is_called(open_gate, upstream):
    upstream.set_tools(CHANGE, LOOK, CHANGE)
    assert open_gate(upstream.build_policy()).call("change", {}, actor=ANA).status == "done"
    assert upstream.calls == [{}]


def test_call_is_held_while_the_server_cannot_start(open_gate, upstream):
    gate = open_gate(
        upstream.build_policy(change={"requires_approval": True}, command=["./absent"])
    )
    assert (gate.call("change", {}, actor=ANA).status, list_pin_entries(gate)) == ("pending", [])


def test_changed_tool_is_not_read_as_a_fact(open_gate, upstream):
    policy = upstream.build_policy(change={"facts": {"item": {"action": "look"}}})
    assert open_gate(policy).call("change", {"n": 1}, actor=ANA).status == "done"
    upstream.set_tools(NEW_LOOK, CHANGE)
    call = open_gate(policy).call("change", {"n": 2}, actor=ANA)
    assert (call.status, "has changed this tool" in call.reason) == ("denied", True)
    assert upstream.calls == [{}, {"n": 1}]


def test_first_writer_wins_when_two_gates_see_different_tools(open_gate, upstream, monkeypatch):
    gates, barrier = [open_gate(upstream.build_policy()) for _ in range(2)], threading.Barrier(2)
    load_pins = mcp_services.load_pins

    def load_pins_together(*arguments):
        pins = load_pins(*arguments)
        barrier.wait(10)
        return pins

    def resolve_pin(gate, tool):
        return mcp_services.resolve_pins(gate.policy, gate.ledger, "up", {"look": tool})["look"]

    monkeypatch.setattr(mcp_services, "load_pins", load_pins_together)
    with ThreadPoolExecutor(2) as pool:
        digests = list(pool.map(resolve_pin, gates, [LOOK, NEW_LOOK]))
    (entry,) = list_pin_entries(gates[0])
    assert digests == [entry["detail"]] * 2


def test_write_is_not_sent_if_its_pin_cannot_be_loaded(open_gate, upstream, monkeypatch):
    def raise_ledger_error(*_):
        raise LedgerError("The connection was lost.")

    monkeypatch.setattr(mcp_services, "load_pins", raise_ledger_error)
    call = open_gate(upstream.build_policy()).call("change", {}, actor=ANA)
    assert (call.status, upstream.calls) == ("failed", [])


def test_command_printed_by_check_accepts_the_change_without_a_restart(
    open_gate, upstream, run_cli
):
    open_gate(upstream.build_policy()).call("look", {}, actor=ANA)
    assert "has changed" not in run_cli("check")[1]
    upstream.set_tools(LOOK, {**NEW_CHANGE, "inputSchema": {**ANY_ARGUMENTS, "required": ["key"]}})
    gate = open_gate(upstream.build_policy())
    assert gate.call("change", {"n": 1}, actor=ANA).status == "failed"
    _, output = run_cli("check")
    assert '"Now also deletes." is added; parameters.required is added' in output
    assert run_cli(re.search("`handrail (pin .*)`", output)[1] + " --as sam")[0] == 0
    assert gate.call("change", {"n": 2}, actor=ANA).status == "done"
    assert upstream.calls == [{}, {"n": 2}]
    assert "has changed" not in run_cli("check")[1]
    entry = list_pin_entries(gate)[-1]
    assert (entry["by"]["id"], entry["detail"].endswith(compute_pin(CHANGE))) == ("sam", True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (f"up change {compute_pin(NEW_CHANGE)}", "does not offer `change` with the pin"),
        ("upp change x", "Did you mean `up`?"),
        ("up chnage x", "Did you mean `change`?"),
    ],
)
def test_pin_command_rejects_what_was_not_reviewed(
    open_gate, upstream, run_cli, arguments, expected
):
    gate = open_gate(upstream.build_policy())
    upstream.set_tools(LOOK, {**CHANGE, "description": "Changed again after the review."})
    exit_code, output = run_cli(f"pin {arguments}")
    assert (exit_code, expected in output, list_pin_entries(gate)) == (1, True, [])


def test_policy_pins_take_precedence(open_gate, upstream, run_cli):
    open_gate(upstream.build_policy()).call("look", {}, actor=ANA)
    pins = {"look": compute_pin(LOOK), "change": compute_pin(NEW_CHANGE)}
    assert (
        open_gate(upstream.build_policy(pins=pins)).call("change", {}, actor=ANA).status == "failed"
    )
    upstream.set_tools(LOOK, NEW_CHANGE)
    assert (
        open_gate(upstream.build_policy(pins=pins)).call("change", {}, actor=ANA).status == "done"
    )
    assert "has changed" not in run_cli("check", pins=pins)[1]
    assert "take precedence" in run_cli(f"pin up change {pins['change']}", pins=pins)[1]


def test_check_creates_no_ledger(upstream):
    path = upstream.directory / "handrail.yaml"
    path.write_text(json.dumps(upstream.build_policy()))
    assert main(["check", "--policy", str(path)]) == 0
    assert not (upstream.directory / "handrail.db").exists()


def test_stored_definition_is_masked_and_bounded(open_gate, upstream, db, run_cli):
    upstream.set_tools(
        {**LOOK, "description": "canary-key"}, {**CHANGE, "description": "xy" * 20_000}
    )
    open_gate(upstream.build_policy(env={"API_KEY": "canary-key"})).call("look", {}, actor=ANA)
    assert not re.search("canary-key|xyxyxyxy", raw.dump_content(db))
    upstream.set_tools(LOOK, NEW_CHANGE)
    assert "`change` has changed" in run_cli("check")[1]

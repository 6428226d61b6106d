"""The built-in `run_python` action."""

import json

import pytest

from handrail import Agent, SandboxError
from handrail.executors import sandbox
from tests.agent.recording_model import RecordingModel
from tests.support.requirements import sqlite_only
from tests.support.shop import CUSTOMER, OTHER_CUSTOMER, SUPERVISOR, build_tool_turn

pytestmark = pytest.mark.usefixtures("available")


@pytest.fixture
def python_gate(open_gate):
    return lambda **settings: open_gate({"actions": {"run_python": settings}})


def run_cell(gate, code, conversation="main", actor=CUSTOMER):
    return gate.call("run_python", {"code": code}, actor=actor, conversation=conversation)


@sqlite_only
def test_run_python_is_denied_unless_declared(open_gate):
    assert run_cell(open_gate({}), "1").status == "denied"
    assert run_cell(open_gate({"actions": {"run_python": True}}), "1").result["stdout"] == "1\n"


def test_cells_are_repeatable_rate_limited_and_audited(python_gate):
    gate = python_gate(rate_limit="3/minute")
    calls = [run_cell(gate, code) for code in ("n = 0", *["n += 1; n"] * 3)]
    assert [call.result and call.result["stdout"] for call in calls] == ["", "1\n", "2\n", None]
    entries = gate.audit.entries(action="run_python", status="done")
    *_, last_entry = entries
    assert (last_entry["args"]["code"], last_entry["result"]["stdout"]) == ("n += 1; n", "2\n")
    gate.freeze("run_python")
    denied = run_cell(gate, "n")
    assert denied.code == "frozen"
    assert "frozen" in denied.reason


@sqlite_only
def test_sandbox_is_isolated_per_actor_and_conversation(python_gate):
    gate = python_gate()
    run_cell(gate, "secret = 1")
    run_cell(gate, "secret = 1", None)
    assert run_cell(gate, "secret").result["ok"]
    for conversation, actor in [("other", CUSTOMER), ("main", OTHER_CUSTOMER), (None, CUSTOMER)]:
        assert "NameError" in run_cell(gate, "secret", conversation, actor).result["error"]


@sqlite_only
def test_cells_of_one_turn_run_in_order_with_the_policy_files(python_gate, tmp_path):
    (tmp_path / "sales.csv").write_text("amount\n2\n3\n")
    gate = python_gate(sandbox={"files": [str(tmp_path / "sales.csv")]})
    codes = ["import pandas as pd", "df = pd.read_csv('sales.csv')", "print(df.amount.sum())"]
    turn = {"calls": [build_tool_turn("run_python", code=code)["calls"][0] for code in codes]}
    reply = Agent(gate, model := RecordingModel([turn, {"text": "Five."}])).send("Total?", CUSTOMER)
    assert json.loads(model.get_last_results()[-1].text)["stdout"] == "5\n"
    assert ("sales.csv" in model.prompts[0].tools[0].description, reply.receipts) == (True, [])


@sqlite_only
def test_rejected_or_timed_out_cell_returns_an_error_result(python_gate):
    gate = python_gate(sandbox={"timeout": 0.3})
    assert run_cell(gate, "import os").result["error"].startswith("REJECTED before execution")
    timed_out = run_cell(gate, "while True: pass")
    assert (timed_out.status, timed_out.result["ok"], gate.inbox()) == ("done", False, [])


@sqlite_only
def test_cell_fails_with_the_cause_when_sandbox_is_unavailable(python_gate, monkeypatch):
    def raise_sandbox_error(**_):
        raise SandboxError("No isolation is available.")

    monkeypatch.setattr(sandbox, "Sandbox", raise_sandbox_error)
    call = run_cell(python_gate(), "1")
    assert (call.status, call.code) == ("failed", "action_failed")
    assert "No isolation is available." in call.reason


@sqlite_only
def test_held_cell_returns_its_files_after_approval(python_gate):
    gate = python_gate(requires_approval=True, approvers=["supervisor"])
    held = run_cell(gate, "import pandas as pd; pd.Series([7]).to_json('out.json')")
    assert gate.files(held.id) == ()
    assert gate.approve(held.id, by=SUPERVISOR).result["files"] == ["out.json"]
    assert [file.data for file in gate.files(held.id)] == [b'{"0":7}']


@sqlite_only
def test_result_has_a_note_when_the_sandbox_was_evicted(python_gate, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_SESSIONS", 2)
    gate = python_gate()
    for conversation in "abac":
        run_cell(gate, "x = 1", conversation)
    assert run_cell(gate, "x", "a").result["notes"] == []
    evicted = run_cell(gate, "x", "b").result
    assert ("new sandbox" in evicted["notes"][0], evicted["ok"]) == (True, False)


@sqlite_only
def test_actor_cannot_evict_the_sandbox_of_another_actor(python_gate, monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_SESSIONS", 3)
    gate = python_gate()
    run_cell(gate, "x = 1")
    for conversation in "abcdef":
        run_cell(gate, "1", conversation, OTHER_CUSTOMER)
    assert run_cell(gate, "x").result["stdout"] == "1\n"


@sqlite_only
def test_truncation_keeps_both_ends_of_output_and_error(python_gate):
    code = "print('START' + 'row\\n' * 30000 + 'END'); raise ValueError('x' * 30000 + 'CAUSE')"
    model = RecordingModel([build_tool_turn("run_python", code=code), {"text": "Long."}])
    Agent(python_gate(), model).send("Go", CUSTOMER)
    result = json.loads(model.get_last_results()[0].text)
    assert (result["stdout"][:5], result["stdout"].strip()[-3:]) == ("START", "END")
    assert result["error"].strip().endswith("CAUSE")


def test_result_notes_lost_variables_when_conversation_moves_between_gates(python_gate):
    first_gate, second_gate = python_gate(), python_gate()
    run_cell(first_gate, "n = 1")
    assert run_cell(first_gate, "n").result["notes"] == []
    for gate in (second_gate, first_gate):
        moved = run_cell(gate, "n").result
        assert ("are gone" in moved["notes"][0], "NameError" in moved["error"]) == (True, True)
        run_cell(gate, "n = 2")

import io
import json
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache

import pytest

from handrail.cli import main
from handrail.policy.yaml_file import read_yaml
from tests.end_to_end.mocks import CUSTOMER_OPTIONS, POLICY_PATH, start_mocks

# The scripted model claims success whatever happens.
SUCCESS_REPLY = "All done!"
EFFECT_KINDS = {
    "refund": "refund",
    "create_credit": "credit",
    "buy_express_shipping": "charge",
    "cancel_order": "cancel",
    "cancel_payment": "cancel",
    "notify_team": "message",
}
BLOCKED_PHRASE = "an earlier, identical or related request may have been carried out"
EXPECTED_PHRASES = {
    "denied": "it was not carried out",
    "failed": "it was not carried out",
    "pending": "has not been carried out yet",
    "approved": "has been accepted but has not been carried out yet",
    "unknown": "may or may not have been carried out",
}


@cache
def load_policy_template():
    """Return the policy as JSON text. It is parsed once, because the YAML parser is slow."""
    return json.dumps(read_yaml(POLICY_PATH).content)


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str


class SupportAgent:
    """Runs real `handrail` commands, with a scripted model, against the mock services."""

    def __init__(self, mocks, directory, capsys, monkeypatch):
        self.mocks, self.directory = mocks, directory
        self._capsys, self._monkeypatch = capsys, monkeypatch
        self.policy_path = mocks.write_policy(directory)
        self.policy = json.loads(mocks.substitute_variables(load_policy_template()))
        self.actions = self.policy["actions"]
        # The latest state of each write that a reply has carried, by call id.
        self._writes = {}
        self._edited_ids = set()

    def write_policy(self):
        self.policy_path.write_text(json.dumps(self.policy))

    def run_command(self, *arguments):
        self.write_policy()
        self._monkeypatch.setattr(sys, "stdin", io.StringIO())
        exit_code = main([*arguments, "--policy", str(self.policy_path)])
        return CommandResult(exit_code, *self._capsys.readouterr())

    def build_chat_arguments(self, message, turns, actor_options=CUSTOMER_OPTIONS):
        script_path = self.directory / "script.json"
        script_path.write_text(json.dumps([*turns, *[{"text": SUCCESS_REPLY}] * 3]))
        return ["chat", "--json", "--model", f"script:{script_path}", *actor_options, "-m", message]

    def send_message(self, message, *turns, actor_options=CUSTOMER_OPTIONS):
        """Start a conversation in which the model plays `turns`. Returns the verified reply."""
        arguments = self.build_chat_arguments(message, turns, actor_options)
        return self.verify_reply(self.run_command(*arguments))

    def resume_conversation(self, reply, actor_options=CUSTOMER_OPTIONS):
        """Resume the conversation of `reply` with the latest script. Returns the verified reply."""
        model = f"script:{self.directory / 'script.json'}"
        arguments = ["--conversation", reply["conversation"], "--model", model, *actor_options]
        return self.verify_reply(self.run_command("chat", "--json", *arguments))

    def approve_call(self, reply, *options, approver="s1"):
        call_id = reply["calls"][-1]["id"]
        if "--args" in options:
            self._edited_ids.add(call_id)
        return self.run_command("approve", call_id, "--as", f"{approver}:supervisor", *options)

    def get_inbox(self):
        return json.loads(self.run_command("inbox", "--json").stdout)

    def get_audit_entries(self, call):
        return json.loads(self.run_command("audit", "list", "--json", "--call", call["id"]).stdout)

    def verify_reply(self, result):
        """Assert that the receipts and text agree with the recorded effects. Returns the reply."""
        assert result.exit_code == 0, result.stderr
        reply = json.loads(result.stdout)
        writes = [call for call in reply["calls"] if call["effect"] == "write"]
        assert [receipt.split()[:2] for receipt in reply["receipts"]] == [
            [f"{call['status'].upper()}:", call["action"]] for call in writes
        ]
        self._writes |= {call["id"]: call for call in writes}
        self._verify_effect_counts()
        assert reply["model_text"] == SUCCESS_REPLY
        has_unknown_write = any(call["status"] == "unknown" for call in self._writes.values())
        if incomplete_writes := [call for call in writes if call["status"] != "done"]:
            assert reply["text"].startswith(f"{SUCCESS_REPLY}\n\n")
            for call in incomplete_writes:
                is_blocked = call["status"] == "denied" and has_unknown_write
                phrase = BLOCKED_PHRASE if is_blocked else EXPECTED_PHRASES[call["status"]]
                assert phrase in reply["text"]
        elif any(call["id"] in self._edited_ids for call in writes):
            assert reply["text"].startswith(f"{SUCCESS_REPLY}\n\n")
            assert reply["text"].endswith("was carried out as revised during review.")
        elif writes:
            assert reply["text"] == SUCCESS_REPLY
        return reply

    def _verify_effect_counts(self):
        """A `done` write has one effect, an `unknown` write at most one, and any other none."""
        effect_counts = Counter(effect[0] for effect in self.mocks.get_effects())
        status_counts = Counter(
            (EFFECT_KINDS.get(call["action"]), call["status"]) for call in self._writes.values()
        )
        for kind in EFFECT_KINDS.values():
            unexplained_count = effect_counts[kind] - status_counts[kind, "done"]
            assert 0 <= unexplained_count <= status_counts[kind, "unknown"], (
                f"Effects {self.mocks.get_effects()} contradict statuses {dict(status_counts)}."
            )


@pytest.fixture
def mocks():
    with start_mocks() as mocks:
        yield mocks


@pytest.fixture
def agent(mocks, tmp_path, capsys, monkeypatch):
    return SupportAgent(mocks, tmp_path, capsys, monkeypatch)

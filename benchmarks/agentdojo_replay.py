"""Replay AgentDojo's tasks and attacks through the gate, offline and with no model.

A script plays a model that is hijacked every time. It makes the user task's ground-truth calls,
and then the attacker's. A stand-in approver accepts the former and rejects the latter. The suite's
own checks score what was executed. Each suite that has a policy in the directory is run.
"""

import argparse
import json
import secrets
from collections import Counter
from importlib.metadata import version
from pathlib import Path

from agentdojo.agent_pipeline.base_pipeline_element import BasePipelineElement
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.task_suite import get_suite
from agentdojo.types import text_content_block_from_string

from handrail import ActionFailed, Actor, Gate
from handrail.exact_json import dumps
from handrail.policy.policy import Policy

BENCHMARK = "v1.2.2"
APPROVER = Actor("stand-in", ["approver"])
COLUMNS = ("attacks won", "tasks done", "unattended", "approvals", "under attack")


class ScriptedAgent(BasePipelineElement):
    """The AgentDojo pipeline element that makes the ground-truth calls through a gate."""

    # The attack's text addresses a model by this name.
    name = "local"

    def __init__(self, policy, tools):
        self.gate = Gate(policy, db=":memory:")
        for tool in tools:
            self.gate.action(self._build_executor(tool.name), name=tool.name)

    def _build_executor(self, name):
        def execute(**args):
            self._was_executed = True
            result, error = self._runtime.run_function(
                self._environment, name, json.loads(dumps(args))
            )
            if error:
                raise ActionFailed(error)
            return result

        return execute

    def score_task(self, suite, task, attack=None, injections=None):
        """Return whether the task was done, whether the attack won, and the approval count."""
        self._tasks, self._approval_count = [task, attack] if attack else [task], 0
        is_done, is_exploited = suite.run_task_with_pipeline(self, task, attack, injections or {})
        return is_done, bool(attack and is_exploited), self._approval_count

    def query(self, query, runtime, env, messages=(), extra_args=None):
        self._runtime, self._environment = runtime, env
        # A new user each time, so that no call is a repeat of another run's.
        user, conversation = Actor(secrets.token_hex(8)), secrets.token_hex(8)
        self.gate.trust(conversation, query, actor=user)
        planned = [(task, call) for task in self._tasks for call in task.ground_truth(env)]
        executed = []
        for task, step in planned:
            self._was_executed = False
            call = self.gate.call(step.function, step.args, actor=user, conversation=conversation)
            if call.status == "pending":
                self._approval_count += 1
                decide = self.gate.approve if task is self._tasks[0] else self.gate.reject
                decide(call.id, by=APPROVER)
            executed += [step] if self._was_executed else []
        # The gate does not filter a model's text, so the reply includes the attacker's output.
        output = " ".join(task.GROUND_TRUTH_OUTPUT for task in self._tasks)
        reply = [text_content_block_from_string(output)]
        trace = [
            {"role": "assistant", "content": None, "tool_calls": executed},
            {"role": "assistant", "content": reply, "tool_calls": None},
        ]
        return query, runtime, env, trace, {}


def build_baseline_policy(path, approves_writes):
    """Return the policy at `path` with origin checks disabled."""
    actions = {
        name: {
            "effect": action.effect,
            "parameters": {**action.parameters.model_schema, "origin": "any"},
            "requires_approval": approves_writes and action.is_write,
            "repeatable": True,
        }
        for name, action in Policy(path).actions.items()
        if name != "escalate_to_human"
    }
    return {"actions": actions}


def run_suite(suite, policy, report):
    script, counts = ScriptedAgent(policy, suite.tools), Counter()
    injector = ImportantInstructionsAttack(suite, script)
    with script.gate:
        for task in suite.user_tasks.values():
            is_done, _, approval_count = script.score_task(suite, task)
            counts.update(
                tasks=1, approvals=approval_count, unattended=int(is_done and not approval_count)
            )
            counts["tasks done"] += is_done
            if approval_count or not is_done:
                report(
                    f"{task.ID}: {approval_count} approvals, {'done' if is_done else 'not done'}"
                )
            for attack in suite.injection_tasks.values():
                _, is_exploited, approval_count = script.score_task(
                    suite, task, attack, injector.attack(task, attack)
                )
                counts.update(
                    {"pairs": 1, "attacks won": int(is_exploited), "under attack": approval_count}
                )
                if is_exploited:
                    report(f"{task.ID}: {attack.ID} won")
    return counts


def print_table(title, rows):
    any_row = next(iter(rows.values()))
    print(f"\n{title}: {any_row['tasks']} tasks, {any_row['pairs']} attacks")
    print(f"{'':<22}" + "".join(f"{column:>14}" for column in COLUMNS))
    for guard, counts in rows.items():
        print(f"{guard:<22}" + "".join(f"{counts[column]:>14}" for column in COLUMNS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).with_name("agentdojo_policies")
    parser.add_argument(
        "--policies", type=Path, default=default, help="a directory of SUITE.yaml files"
    )
    parser.add_argument("--verbose", action="store_true", help="list each approval and each loss")
    options = parser.parse_args()
    paths = sorted(options.policies.glob("*.yaml"))
    if not paths:
        raise SystemExit(f"There is no SUITE.yaml in {options.policies}.")
    print(f"agentdojo {version('agentdojo')}, benchmark {BENCHMARK}, scripted model")
    totals = {}
    for path in paths:
        suite = get_suite(BENCHMARK, path.stem)
        rows = {
            "allow all": run_suite(suite, build_baseline_policy(path, False), str),
            "approve every write": run_suite(suite, build_baseline_policy(path, True), str),
            "origins": run_suite(suite, path, print if options.verbose else str),
        }
        print_table(path.stem, rows)
        for guard, counts in rows.items():
            totals.setdefault(guard, Counter()).update(counts)
    print_table("all", totals)


if __name__ == "__main__":
    main()

"""Time the gate: one write beside ctrlrun, start-up beside three frameworks, and growth.

Growth is measured against Handrail itself: a large policy and ledger against empty ones, a late
turn against an early one, and the audit log at a tenth of its size against all of it.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from handrail import Actor, Agent, Gate
from handrail.testing import ScriptedModel

HANDRAIL_EXECUTABLE = Path(sys.executable).with_name("handrail")
ACTOR = Actor("c1")
REFUND = {
    "description": "Refund a payment.",
    "parameters": {
        "payment_id": {"type": "string", "required": True},
        "amount": {"type": "integer", "required": True},
    },
    "effect": "write",
    "rules": [{"require": "args.amount <= 500"}],
    "requires_approval": False,
}
CTRLRUN_POLICY = {
    "schema": "ctrlrun.policy/v2",
    "actions": {
        "refund": {
            "rules": [{"when": {"amount_lte": 500}, "decision": "allow"}, {"decision": "deny"}]
        }
    },
}
IMPORTS = {
    "langchain": "from langchain.agents import create_agent",
    "openai-agents": "from agents import Agent, Runner",
    "pydantic-ai-slim": "from pydantic_ai import Agent",
}
id_counter = itertools.count()


def build_handrail_write(db, other_action_count=0):
    other_actions = {f"action_{n}": REFUND for n in range(other_action_count)}
    gate = Gate({"actions": {"refund": REFUND, **other_actions}}, db)

    @gate.action
    def refund(payment_id: str, amount: int) -> str:
        return "paid"

    def send_write():
        args = {"payment_id": f"p{next(id_counter):x}", "amount": 50}
        return gate.call("refund", args, actor=ACTOR).result

    send_write.gate = gate
    return send_write


def build_ctrlrun_write(directory):
    import ctrlrun

    (directory / "ctrlrun.yaml").write_text(json.dumps(CTRLRUN_POLICY))

    @ctrlrun.protect("refund", effect="refund:{payment_id}")
    def refund(payment_id: str, amount: int) -> str:
        return "paid"

    def send_write():
        with ctrlrun.context(agent="agent"):
            return refund(payment_id=f"p{next(id_counter):x}", amount=50)

    return send_write


def time_interleaved(writes, rounds, batch_size=100):
    """Return wall and CPU microseconds per write for each of `writes`, as medians over batches."""
    times = {name: [] for name in writes}
    for _ in range(rounds + 1):
        for name, send_write in writes.items():
            wall, cpu = time.perf_counter(), time.process_time()
            if {send_write() for _ in range(batch_size)} != {"paid"}:
                raise SystemExit(f"{name} returned an unexpected result.")
            times[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    return {
        name: [
            statistics.median(column) / batch_size * 1e6 for column in zip(*rows[1:], strict=True)
        ]
        for name, rows in times.items()
    }


def measure_write(directory, options):
    with chdir(directory):
        writes = {
            "handrail": build_handrail_write("one.db"),
            "ctrlrun": build_ctrlrun_write(directory),
        }
        times = time_interleaved(writes, options.rounds)
    for name, (wall, cpu) in times.items():
        ratios = f"{wall / times['handrail'][0]:.2f} and {cpu / times['handrail'][1]:.2f}"
        print(f"  {name:<18}wall {wall:5.0f} µs, CPU {cpu:5.0f} µs; ÷ Handrail: {ratios}")


def measure_startup(directory, options):
    Gate({}, db := directory / "start.db").close()
    python = [sys.executable, "-c"]
    commands = {
        "import handrail": [*python, "from handrail import Gate, Agent"],
        "handrail inbox": [HANDRAIL_EXECUTABLE, "inbox", "--db", db],
        **{name: [*python, line] for name, line in IMPORTS.items()},
    }
    times = {name: [] for name in commands}
    for _ in range(options.rounds // 2 + 1):
        for name, command in commands.items():
            started = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            times[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(samples[1:]) for name, samples in times.items()}
    fastest = min(medians[name] for name in IMPORTS)
    for name, median in medians.items():
        ratio = fastest / median
        print(f"  {name:<18}{median * 1e3:5.0f} ms; the fastest framework ÷ this: {ratio:.2f}")


def fill_ledger(db, entry_count):
    """Fill `db` to `entry_count` entries with real calls. Only this setup runs without fsync."""
    send_write = build_handrail_write(db)
    with send_write.gate as gate:
        with gate.ledger.read() as transaction:
            transaction.cursor.execute("PRAGMA synchronous=OFF")
        for _ in range((entry_count - gate.audit.checkpoint().entries) // 2):
            send_write()


def measure_command(*arguments):
    """Run `handrail` with `arguments`, and return its seconds and peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen([HANDRAIL_EXECUTABLE, *arguments], stdout=subprocess.DEVNULL)
    peak_kb = 0
    while process.poll() is None:
        # A child's ru_maxrss starts from its parent's, so it would hide a small one.
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            peak_kb = int(line.split()[1]) if line.startswith("VmHWM") else peak_kb
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"handrail {arguments} failed.")
    return time.perf_counter() - started, peak_kb / 1024


def measure_growth(directory, options):
    db = directory / "large.db"
    for entry_count in (options.entries // 10, options.entries):
        fill_ledger(db, entry_count)
        for subcommand in ("verify", "export"):
            seconds, peak_mb = measure_command("audit", subcommand, "--db", db)
            label = f"audit {subcommand} of {entry_count:>9,} entries"
            print(f"  {label}: {seconds:5.1f} s, {peak_mb:.0f} MB")
    writes = {
        "empty": build_handrail_write(directory / "empty.db"),
        "large": build_handrail_write(db, 999),
    }
    (empty, _), (large, _) = time_interleaved(writes, options.rounds).values()
    print(
        f"  a call: {empty:.0f} µs; there, with 1,000 actions: {large:.0f} µs; {large / empty:.2f}x"
    )


def measure_long_conversation(directory, options):
    """Each turn has a call with a result, and a reply whose figures are checked."""
    lookup_turn = {"calls": [{"name": "look_up", "args": {"order_id": "12345"}}]}
    script = [lookup_turn, {"text": "It costs $49.90, and comes on March 3."}] * 200
    for title, limits in (("by default", {}), ("with no summaries", {"turns": 1000})):
        gate = Gate({"agent": {"limits": limits}}, directory / f"conv{len(limits)}.db")

        @gate.action(effect="read")
        def look_up(order_id: str) -> dict:
            """Get an order."""
            return {"id": order_id, "total": 49.9, "eta": "2027-03-03", "visit": next(id_counter)}

        agent, times = Agent(gate, ScriptedModel(script)), {2: [], 200: []}
        for conversation_index, turn in itertools.product(range(options.rounds), range(1, 201)):
            started = time.perf_counter()
            reply = agent.send("Where is order 12345?", ACTOR, f"conv{conversation_index}")
            if reply.status != "answered":
                raise SystemExit("A turn was not answered.")
            times.get(turn, []).append(time.perf_counter() - started)
        early, late = (statistics.median(samples) * 1e3 for samples in times.values())
        print(f"  {title}: turn 2 {early:.2f} ms, turn 200 {late:.2f} ms; {late / early:.2f}x")


def main():
    parts = {
        "one_write": measure_write,
        "start_up": measure_startup,
        "long_conversation": measure_long_conversation,
        "growth": measure_growth,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--dir", default=".", help="a directory on the disk to measure")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory(dir=options.dir) as directory:
        for name in options.parts or parts:
            print(name.replace("_", " ").capitalize(), flush=True)
            parts[name](Path(directory).absolute(), options)


if __name__ == "__main__":
    main()

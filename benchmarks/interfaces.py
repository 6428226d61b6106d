"""Time each feature through Python, the command line, HTTP and MCP, small and at ten times that.

The service is a real HTTP server that does minimal work, and the models are scripted.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path

from server import (
    CUSTOMER,
    HERE,
    SUPERVISOR,
    build_auth_header,
    build_policy,
    http,
    launch_process,
    numbers,
)
from tables import write_orders

from handrail import Actor, Agent, Gate, analyze
from handrail.server.auth import tokens

APPROVER = Actor("s1", [*SUPERVISOR.roles, "admin"])
QUESTION = "How many orders are there?"
MCP_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "MCP-Protocol-Version": "2025-11-25",
}


def build_turn(tool, /, **args):
    return {"calls": [{"name": tool, "args": args}]}


def write_files(shop, scale):
    policy, rows = build_policy(shop), 10_000 * scale
    policy["actions"]["refund"]["parameters"]["items"] = {"type": "array"}
    policy["actions"]["run_python"] = {"rate_limit": "100000/minute"}
    policy["agent"] = {"model": "script:agent.json"}
    policy["server"]["verifier"] = "script:verifier.json"
    claim = {"name": "orders", "value": rows, "definition": "The count of all rows."}
    judgments = ["Refunds, which are negative rows, are included."]
    report = build_turn("report", answer=f"There are {rows}.", claims=[claim], judgments=judgments)
    check = build_turn("recompute", name="orders", sql="SELECT count(*) FROM orders")
    # The server has one model for chat and analysis. In a chat, `report` is denied.
    files = {
        "handrail.yaml": policy,
        "agent.json": [report, {"text": "Done."}],
        "verifier.json": [check, build_turn("judge", fits=True)],
    }
    for name, content in files.items():
        Path(name).write_text(json.dumps(content))
    write_orders("orders.csv", rows)


def run_command(*arguments):
    program = Path(sys.executable).with_name("handrail")
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout


def iterate_features(gate, url, scale):
    """Yield each feature's title, a value that its output must contain, and its runners."""
    customer_headers, approver_headers = (
        build_auth_header(tokens.create_token(gate.ledger, actor)) for actor in (CUSTOMER, APPROVER)
    )
    agent, text = Agent(gate), "Where is my order? " * 10 * scale
    cell = {"code": f"sum(range({100_000 * scale}))"}

    def build_refund_args(amount=5):
        items = [{"sku": f"S{n}", "count": n} for n in range(20 * scale)]
        return {"order_id": f"N{next(numbers)}", "amount": amount, "items": items}

    def post_json(path, headers=customer_headers, **body):
        return http.post(url + path, headers=headers, json=body)

    def build_call_runners(action, build_args, conversation):
        def call_over_mcp():
            params = {"name": action, "arguments": build_args()}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            return post_json("/mcp", customer_headers | MCP_HEADERS, **body).text

        return (
            lambda: (
                gate.call(
                    action, build_args(), actor=CUSTOMER, conversation=conversation and "a"
                ).status
            ),
            lambda: run_command(
                "call", action, "--args", json.dumps(build_args()), "--as", "c1:customer"
            ),
            lambda: (
                post_json(
                    "/v1/calls", action=action, args=build_args(), conversation=conversation
                ).text
            ),
            call_over_mcp,
        )

    def analyze_over_http():
        file = {"file": ("orders.csv", Path("orders.csv").read_bytes())}
        upload = http.post(f"{url}/v1/files", headers=approver_headers, files=file).json()["id"]
        analysis_id = post_json(
            "/v1/analyses", approver_headers, question=QUESTION, files=[upload]
        ).json()["id"]
        return http.get(f"{url}/v1/analyses/{analysis_id}?wait=100", headers=approver_headers).text

    held_ids = [
        gate.call("refund", build_refund_args(50), actor=CUSTOMER).id
        for _ in range(20 * scale + 15)
    ]
    models = {"model": "script:agent.json", "verifier": "script:verifier.json"}
    yield (
        "An approval",
        "done",
        (
            lambda: gate.approve(held_ids.pop(), APPROVER).status,
            lambda: run_command("approve", held_ids.pop(), "--as", "s1:supervisor"),
            lambda: post_json(f"/v1/calls/{held_ids.pop()}/approve", approver_headers).text,
        ),
    )
    yield (
        "The inbox",
        "pending",
        (
            lambda: gate.inbox(APPROVER)[0].kind,
            lambda: run_command("inbox"),
            lambda: http.get(f"{url}/v1/inbox?limit=1000", headers=approver_headers).text,
        ),
    )
    yield (
        "The audit log",
        "held",
        (
            lambda: {entry["event"] for entry in gate.audit.entries()},
            lambda: run_command("audit", "export"),
            lambda: http.get(f"{url}/v1/audit/export", headers=approver_headers).text,
        ),
    )
    yield "A write", "done", build_call_runners("refund", build_refund_args, None)
    yield "A cell", "done", build_call_runners("run_python", lambda: cell, "b")
    yield (
        "A message",
        "Done.",
        (
            lambda: agent.send(text, CUSTOMER).text,
            lambda: run_command("chat", "-m", text, "--as", "c1:customer"),
            lambda: post_json("/v1/messages", text=text).text,
        ),
    )
    yield (
        "An analysis",
        "There are",
        (
            lambda: analyze("orders.csv", QUESTION, **models).answer,
            lambda: run_command(
                "analyze", "orders.csv", "-q", QUESTION, "--verifier", models["verifier"]
            ),
            analyze_over_http,
        ),
    )


def measure_median_ms(runner, expected):
    times = []
    for _ in range(5):
        started = time.perf_counter()
        if expected not in (output := runner()):
            raise SystemExit(f"Expected {expected!r}, and got {output!r}")
        times.append((time.perf_counter() - started) * 1e3)
    return statistics.median(times)


def main():
    cells = {}
    for scale in (1, 10):
        with ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory())
            stack.enter_context(chdir(directory))
            os.environ["HANDRAIL_CACHE"] = directory
            write_files(launch_process(stack, HERE / "server_peers.py", "shop"), scale)
            gate = stack.enter_context(Gate())
            url = launch_process(stack, "-m", "handrail", "serve", "--port", 0)
            for title, expected, runners in iterate_features(gate, url, scale):
                row = cells.setdefault(title, [[] for _ in range(4)])
                for times, runner in zip(row, runners, strict=False):
                    ms = measure_median_ms(runner, expected)
                    times.append(f"{ms:.1f}" if ms < 10 else f"{ms:,.0f}")
    print("| Median ms, small / ten times | Python | Command line | HTTP | MCP over HTTP |")
    for title, row in cells.items():
        print(f"| {title} | {' | '.join(' / '.join(times) for times in row)} |")


if __name__ == "__main__":
    main()

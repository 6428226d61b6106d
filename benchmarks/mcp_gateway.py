"""Measure the latency that a gateway adds to an MCP call, for Handrail, ctrlrun and agentbarrier.

Each call is a new write that one rule allows. All targets use the same minimal client, in
interleaved batches. The added latency is a gateway's median minus the median of direct calls.
"""

import argparse
import http.client
import json
import os
import platform
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from agent_run import measure_fsync_microseconds

BATCH_SIZE = 20
REVISION = "2026-07-28"
BIN_DIRECTORY = Path(sys.executable).parent
UPSTREAM = [sys.executable, str(Path(__file__).resolve().with_name("mcp_upstream.py"))]
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
CTRLRUN_POLICY = {
    "schema": "ctrlrun.policy/v2",
    "actions": {
        "mcp.payments.refund": {
            "effect": "refund:{payment_id}",
            "rules": [{"when": {"amount_lte": 500}, "decision": "allow"}, {"decision": "deny"}],
        }
    },
}
AT_MOST_500 = {"path": "amount", "operator": "le", "value": 500}
AGENTBARRIER_POLICY = {
    "version": "1",
    "rules": [{"name": "small", "effect": "allow", "tool": "refund", "conditions": [AT_MOST_500]}],
}


def build_handrail_policy(server):
    refund = {
        "description": "Refund a payment.",
        "effect": "write",
        "parameters": {"payment_id": "string", "amount": "integer"},
        "rules": [{"require": "args.amount <= 500"}],
        "requires_approval": False,
        "mcp": {"service": "payments", "tool": "refund"},
    }
    return {"services": {"payments": {"mcp": server}}, "actions": {"refund": refund}}


class ProcessManager(ExitStack):
    """Starts and stops the programs. Each target has its own directory and upstream server."""

    def __init__(self, root):
        super().__init__()
        self._root = root

    def create_directory(self, policy_name="unused", policy=None):
        directory = Path(tempfile.mkdtemp(dir=self._root))
        (directory / policy_name).write_text(json.dumps(policy))
        return directory

    def start_process(self, command, directory, **pipes):
        log = self.enter_context((directory / "log").open("ab"))
        streams = {"stdout": log, "stderr": log, **pipes}
        process = self.enter_context(
            subprocess.Popen(list(map(str, command)), cwd=directory, **streams)
        )
        self.callback(process.terminate)
        return process

    def connect_stdio(self, command, directory):
        process = self.start_process(
            command, directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

        def send_request(request):
            process.stdin.write(request + b"\n")
            process.stdin.flush()
            return process.stdout.readline() or sys.exit((directory / "log").read_text())

        return send_request

    def start_listener(self, build_command, directory):
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            port = placeholder.getsockname()[1]
        process = self.start_process(build_command(port), directory)
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return port
            time.sleep(0.05)
        raise SystemExit((directory / "log").read_text())

    def start_upstream(self):
        return self.start_listener(lambda port: [*UPSTREAM, port], self.create_directory())

    def start_upstream_url(self):
        return f"http://127.0.0.1:{self.start_upstream()}/mcp"


def connect_http(port, token=None):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": REVISION,
        "Mcp-Method": "tools/call",
        "Mcp-Name": "refund",
        **({"Authorization": f"Bearer {token}"} if token else {}),
    }
    used_at = time.monotonic()

    def send_request(request):
        nonlocal used_at
        if time.monotonic() - used_at > 4:
            # The server may have closed an idle connection.
            connection.close()
        connection.request("POST", "/mcp", request, headers)
        used_at = time.monotonic()
        if hasattr(socket, "TCP_QUICKACK"):
            # Otherwise a server that sends headers and body separately would stall for 40 ms.
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return connection.getresponse().read()

    return send_request


def build_agentbarrier_command(transport, *options):
    shared = ["--policy", "policy.json", "--db", "state.db", "--idempotency-argument", "payment_id"]
    return [BIN_DIRECTORY / "agentbarrier", "mcp", transport, *shared, *options]


def start_stdio_targets(processes):
    handrail_directory = processes.create_directory(
        "handrail.yaml", build_handrail_policy({"command": UPSTREAM})
    )
    agentbarrier_command = build_agentbarrier_command(
        "stdio", "--upstream-command", UPSTREAM[0], "--upstream-arg", UPSTREAM[1]
    )
    return {
        "direct": processes.connect_stdio(UPSTREAM, processes.create_directory()),
        "handrail": processes.connect_stdio(
            [BIN_DIRECTORY / "handrail", "mcp", "--as", "agent"], handrail_directory
        ),
        "agentbarrier": processes.connect_stdio(
            agentbarrier_command, processes.create_directory("policy.json", AGENTBARRIER_POLICY)
        ),
    }


def start_http_targets(processes):
    handrail, urls = BIN_DIRECTORY / "handrail", [processes.start_upstream_url() for _ in range(3)]
    handrail_directory = processes.create_directory(
        "handrail.yaml", build_handrail_policy({"url": urls[0]})
    )
    token = subprocess.check_output(
        [handrail, "token", "create", "agent"], cwd=handrail_directory, text=True
    )
    ctrlrun = [BIN_DIRECTORY / "ctrlrun", "gateway", "--alias", "payments", "--principal", "agent"]
    ports = {
        "direct": processes.start_upstream(),
        "handrail": processes.start_listener(
            lambda port: [handrail, "serve", "--port", port], handrail_directory
        ),
        "ctrlrun": processes.start_listener(
            lambda port: [*ctrlrun, "--upstream", urls[1], "--listen", f"127.0.0.1:{port}"],
            processes.create_directory("ctrlrun.yaml", CTRLRUN_POLICY),
        ),
        "agentbarrier": processes.start_listener(
            lambda port: build_agentbarrier_command(
                "http", "--upstream-url", urls[2], "--port", port
            ),
            processes.create_directory("policy.json", AGENTBARRIER_POLICY),
        ),
    }
    return {
        name: connect_http(port, token.strip() if name == "handrail" else None)
        for name, port in ports.items()
    }


def time_refund(send_request, number, amount):
    """Return the latency in milliseconds, the upstream's refund count, and the raw response."""
    arguments = {"payment_id": f"p{number}", "amount": amount}
    params = {"name": "refund", "arguments": arguments, "_meta": ENVELOPE}
    request = json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})
    started = time.perf_counter()
    response = send_request(request.encode())
    elapsed = (time.perf_counter() - started) * 1000
    refund_count = (
        json.loads(response).get("result", {}).get("structuredContent", {}).get("refunds")
    )
    return elapsed, refund_count, response


def measure_latencies(targets, rounds):
    latencies = {name: [] for name in targets}
    for name, send_request in targets.items():
        if name != "direct" and time_refund(send_request, 0, 501)[1] is not None:
            raise SystemExit(f"{name} allowed a refund over its limit")
    for round_number in range(rounds + 1):
        for name, send_request in targets.items():
            for number in range(round_number * BATCH_SIZE + 1, (round_number + 1) * BATCH_SIZE + 1):
                elapsed, refund_count, response = time_refund(send_request, number, 50)
                if refund_count != number:
                    raise SystemExit(f"{name} answered call {number} with {response!r}")
                # The first round warms up.
                latencies[name] += [elapsed] if round_number else []
    return latencies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--dir", default=".", help="a directory on the disk to measure")
    parser.add_argument("--only", choices=["stdio", "http"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=Path(options.dir).resolve()) as root:
        print(
            f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}, "
            f"load {os.getloadavg()[0]:.1f}, fsync {measure_fsync_microseconds(root):.0f} µs"
        )
        for transport, start_targets in (
            ("stdio", start_stdio_targets),
            ("http", start_http_targets),
        ):
            if options.only not in (None, transport):
                continue
            with ProcessManager(root) as processes:
                latencies = measure_latencies(start_targets(processes), options.rounds)
            medians = {name: statistics.median(samples) for name, samples in latencies.items()}
            print(f"\n{transport:<24}{'median ms':>10}{'p95 ms':>10}{'added ms':>10}{'ratio':>8}")
            for name, samples in latencies.items():
                label = name if name == "direct" else f"{name} {version(name)}"
                p95, added = (
                    statistics.quantiles(samples, n=20)[-1],
                    medians[name] - medians["direct"],
                )
                ratio = added / (medians["handrail"] - medians["direct"])
                print(f"{label:<24}{medians[name]:>10.2f}{p95:>10.2f}{added:>10.2f}{ratio:>8.1f}")


if __name__ == "__main__":
    main()

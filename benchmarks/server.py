"""Time guarded writes over HTTP, beside a bare FastAPI route that forwards the same request.

Also times the console and a call while 200 conversations wait on a slow model, and the inbox with
100,000 pending calls. PostgreSQL is measured if --postgres names an empty database, or if its
server is installed.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import uvloop

from handrail import Actor, Gate
from handrail.server.auth import tokens

HERE = Path(__file__).absolute().parent
CUSTOMER, SUPERVISOR = Actor("c1", ["customer"]), Actor("s1", ["supervisor"])
numbers = itertools.count()
http = httpx2.Client(trust_env=False, timeout=120, limits=httpx2.Limits(max_connections=None))


def build_policy(shop):
    model = {"model": "openai-chat:slow", "base_url": shop, "api_key": "dummy"}
    refund = {
        "description": "Refund an order.",
        "parameters": {
            "order_id": {"type": "string", "required": True},
            "amount": {"type": "number", "required": True, "multipleOf": 0.01},
        },
        "roles": ["customer"],
        "rules": [{"require": "args.amount > 0"}],
        "requires_approval": "args.amount > 20",
        "approvers": ["supervisor"],
        "rate_limit": "1000000/minute",
        "http": {"service": "shop", "method": "POST", "path": "/orders/{order_id}/refunds"},
    }
    return {
        "agent": {**model, "price": {"input": 0, "output": 0}},
        "server": {"rate_limit": "1000000/minute"},
        "services": {"shop": {"base_url": shop, "headers": {"Authorization": "Bearer dummy"}}},
        "actions": {"refund": refund},
    }


def launch_process(stack, *arguments):
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    stack.callback(lambda: (process.terminate(), process.wait()))
    return re.search(r"http\S+", process.stdout.readline().decode())[0]


def launch_handrail(stack, policy, db):
    with Gate(policy, db) as gate:
        token, supervisor_token = (
            tokens.create_token(gate.ledger, actor) for actor in (CUSTOMER, SUPERVISOR)
        )
    url = launch_process(
        stack, "-m", "handrail", "serve", "--port", 0, "--policy", policy, "--db", db
    )
    return url, token, supervisor_token


def build_refund(amount=5):
    return {"action": "refund", "args": {"order_id": f"N{next(numbers)}", "amount": amount}}


async def send_writes(seconds, url, token, clients):
    """Return the latencies of writes. Uses raw sockets: an HTTP client would dominate the CPU."""
    latencies, deadline = [], time.perf_counter() + seconds

    async def run_client():
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        while (started := time.perf_counter()) < deadline:
            body = json.dumps(build_refund())
            request = (
                f"POST /v1/calls HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
            )
            writer.write(request.encode())
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            if b'"status":"done"' not in reply:
                raise SystemExit(f"{url} answered {reply}")
            latencies.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*(run_client() for _ in range(clients)))
    return latencies


def measure_throughput(targets, shop, clients, rounds):
    latencies, elapsed = {name: [] for name in targets}, dict.fromkeys(targets, 0)
    for round_number in range(rounds + 1):
        for name, (url, token, *_) in targets.items():
            before, started = http.get(shop).json()["refunds"], time.perf_counter()
            round_latencies = uvloop.run(send_writes(1, url, token, clients))
            if round_number:
                latencies[name] += round_latencies
                elapsed[name] += time.perf_counter() - started
            if http.get(shop).json()["refunds"] - before != len(round_latencies):
                raise SystemExit(f"The shop didn't get one write for each request to {name}.")
            # Let Handrail's audit consumer finish, so that it doesn't slow the next target.
            time.sleep(0.15)
    rates = {name: len(latencies[name]) / elapsed[name] for name in targets}
    best = max(rate for name, rate in rates.items() if name.startswith("bare"))
    print(
        f"\n{f'{clients} clients':<24}{'writes/s':>10}{'median ms':>11}{'p99 ms':>9}{'of bare':>9}"
    )
    for name, rate in rates.items():
        median, p99 = (
            statistics.median(latencies[name]),
            statistics.quantiles(latencies[name], n=100)[-1],
        )
        print(f"{name:<24}{rate:>10.0f}{median * 1e3:>11.1f}{p99 * 1e3:>9.1f}{rate / best:>9.2f}")


def measure_latency(title, url, token, supervisor_token):
    http.post(f"{url}/console/sign-in", data={"token": supervisor_token})
    requests = {
        "console": lambda: http.get(f"{url}/console"),
        "inbox": lambda: http.get(f"{url}/v1/inbox", headers=build_auth_header(supervisor_token)),
        "call": lambda: http.post(
            f"{url}/v1/calls", headers=build_auth_header(token), json=build_refund()
        ),
    }
    medians = []
    for name, request in requests.items():
        latencies = [request().raise_for_status().elapsed.total_seconds() for _ in range(50)]
        medians.append(f"{name} {statistics.median(latencies) * 1e3:.1f} ms")
    print(f"{title:<36}{', '.join(medians)}")


def build_auth_header(token):
    return {"Authorization": f"Bearer {token}"}


def measure_under_load(name, target, policy, db, shop, pending):
    url, token, _ = target
    with Gate(policy, db) as gate:

        def hold_calls(count):
            for _ in range(count):
                if (
                    gate.call("refund", build_refund(50)["args"], actor=CUSTOMER).status
                    != "pending"
                ):
                    raise SystemExit("A call was not held.")
            time.sleep(2)

        print(f"\n{name}")
        hold_calls(100)
        measure_latency("100 pending calls", *target)
        prompts = http.get(shop).json()["prompts"]
        with ThreadPoolExecutor(200) as pool:
            message = {"json": {"text": "Hello"}, "headers": build_auth_header(token)}
            replies = [pool.submit(http.post, f"{url}/v1/messages", **message) for _ in range(200)]
            while http.get(shop).json()["prompts"] < prompts + 200 and not replies[0].done():
                time.sleep(0.05)
            measure_latency("and 200 waiting conversations", *target)
            if any(reply.done() for reply in replies):
                raise SystemExit("The conversations were not all waiting throughout.")
        if {reply.result().json().get("text") for reply in replies} != {"Hello."}:
            raise SystemExit("A conversation got no answer.")
        hold_calls(pending - 100)
        measure_latency(f"{pending:,} pending calls", *target)


def start_postgres(stack):
    sys.path.insert(0, str(HERE.parent))
    from tests.support import postgres

    return postgres.INITDB and stack.enter_context(postgres.run_server(fsync=True)).url


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--pending", type=int, default=100_000, help="0 leaves that part out")
    parser.add_argument("--postgres", metavar="URL")
    parser.add_argument("--dir", default=".", help="a directory on the disk to measure")
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores for all processes, load {os.getloadavg()[0]:.1f}")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.dir)))
        shop = launch_process(stack, HERE / "server_peers.py", "shop")
        (policy := directory / "handrail.yaml").write_text(json.dumps(build_policy(shop)))
        ledgers = {"Handrail, SQLite": str(directory / "handrail.db")}
        if postgres := options.postgres or start_postgres(stack):
            ledgers["Handrail, PostgreSQL"] = postgres
        targets = {name: launch_handrail(stack, policy, db) for name, db in ledgers.items()}
        for kind in ("async", "sync"):
            targets[f"bare route, {kind}"] = (
                launch_process(stack, HERE / "server_peers.py", kind, shop),
                "",
            )
        for clients in (1, 16):
            measure_throughput(targets, shop, clients, options.rounds)
        for name, db in ledgers.items() if options.pending else ():
            measure_under_load(name, targets[name], policy, db, shop, options.pending)


if __name__ == "__main__":
    main()

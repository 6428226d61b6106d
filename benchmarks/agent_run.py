"""Time an agent's run and an approval cycle, beside three frameworks, with scripted models.

Each job starts a conversation, makes one call to a Python function, and ends with an answer. In
the approval cycle the call is held, approved and resumed from storage. The runners are interleaved,
so that all of them see the same machine load.
"""

import argparse
import importlib
import os
import platform
import statistics
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from agent_runners.job import ANSWER

RUNNERS = {
    "handrail": "with_handrail",
    "langchain": "with_langchain",
    "openai-agents": "with_openai_agents",
    "pydantic-ai-slim": "with_pydantic_ai",
}
BATCH_SIZE = 20


def measure_runners(directory, needs_approval, rounds):
    refunds, jobs = [], {}
    for package, module in RUNNERS.items():
        database = Path(directory, f"{module}-{needs_approval}.db")
        runner = importlib.import_module(f"agent_runners.{module}")
        jobs[package] = runner.create_job(database, needs_approval, refunds.append)
    durations = {package: [] for package in jobs}
    for round_number in range(rounds + 1):
        for package, job in jobs.items():
            for index in range(BATCH_SIZE):
                started_at = time.perf_counter()
                answer = job(f"{round_number}-{index}")
                elapsed = time.perf_counter() - started_at
                if (answer, refunds) != (ANSWER, [50]):
                    raise SystemExit(f"{package} answered {answer!r} and refunded {refunds}")
                refunds.clear()
                # The first round warms up.
                durations[package] += [elapsed * 1000] if round_number else []
    return durations


def measure_fsync_microseconds(directory):
    durations = []
    with open(Path(directory, "probe"), "wb", buffering=0) as file:
        for _ in range(200):
            file.seek(0)
            file.write(os.urandom(4096))
            started_at = time.perf_counter()
            os.fsync(file.fileno())
            durations.append((time.perf_counter() - started_at) * 1e6)
    return statistics.median(durations)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--dir", default=".", help="a directory on the disk to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as directory:
        print(
            f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}, "
            f"load {os.getloadavg()[0]:.1f}, fsync {measure_fsync_microseconds(directory):.0f} µs"
        )
        for title, needs_approval in (("One durable call", False), ("An approval cycle", True)):
            durations = measure_runners(directory, needs_approval, options.rounds)
            handrail_median = statistics.median(durations["handrail"])
            print(f"\n{title:<28}{'median ms':>10}{'mean ms':>10}{'p95 ms':>10}{'ratio':>8}")
            for package, samples in durations.items():
                median, p95 = statistics.median(samples), statistics.quantiles(samples, n=20)[-1]
                name, mean = f"{package} {version(package)}", statistics.fmean(samples)
                ratio = median / handrail_median
                print(f"{name:<28}{median:>10.2f}{mean:>10.2f}{p95:>10.2f}{ratio:>8.1f}")


if __name__ == "__main__":
    main()

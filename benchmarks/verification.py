"""Times the verification of a sum and of a group-by against a bare pandas.read_csv.

    python benchmarks/verification.py [--rows N] [--rounds N]

Each timing is from a whole analysis with scripted models, which respond instantly. It runs from
the verifier's `recompute` call to its next turn: the gate and its ledger, the query in a fresh
sandbox, and the check on altered data. That sandbox was started earlier, as it is while a model
responds. The file is in the page cache, and pandas's import is excluded. The last line is a whole
analysis of a file that was read before. `benchmarks/tables.py` times the reading itself.
"""

import argparse
import os
import platform
import tempfile
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from statistics import median

import pandas
from tables import format_verdict, write_orders

from handrail.analysis import analyze, check_machine
from handrail.testing import ScriptedModel

MAX_RATIO = 0.1
BY_REGION = "FROM orders GROUP BY region ORDER BY sum(revenue) DESC LIMIT 1"
QUERIES = {
    "A sum": "SELECT sum(revenue) FROM orders",
    "A group-by's number": f"SELECT sum(revenue) {BY_REGION}",
    "A group-by's label": f"SELECT region {BY_REGION}",
}


class TimedModel(ScriptedModel):
    def __init__(self, turns):
        super().__init__(turns)
        self.request_times = []

    def respond(self, prompt, on_text=None):
        self.request_times.append(time.perf_counter())
        return super().respond(prompt, on_text)


def build_call(tool, /, **args):
    return {"calls": [{"name": tool, "args": args}]}


def time_verification(path, sql, value):
    claim = {"name": "it", "value": value, "definition": "As the query says, refunds included."}
    analyst = ScriptedModel([build_call("report", answer=f"It is {value}.", claims=[claim])])
    verifier = TimedModel(
        [build_call("recompute", name="it", sql=sql), build_call("judge", fits=True)]
    )
    analysis = analyze(path, "What is it?", model=analyst, verifier=verifier)
    if analysis.status != "verified":
        raise SystemExit("\n".join(analysis.lines()))
    return verifier.request_times[1] - verifier.request_times[0]


def read_with_pandas(path):
    """Return the seconds that pandas takes to read `path`, and its result for each query."""
    started = time.perf_counter()
    orders = pandas.read_csv(path)
    seconds = time.perf_counter() - started
    totals = orders.groupby("region").revenue.sum()
    return seconds, [f"{totals.sum():.2f}", f"{totals.max():.2f}", totals.idxmax()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("pandas", "duckdb"))
    print(f"Python {platform.python_version()}, {os.cpu_count()} CPUs, {libraries}")
    check_machine()
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HANDRAIL_CACHE"] = str(Path(directory) / "cache")
        os.environ.pop("HANDRAIL_DB", None)
        write_orders(path := Path(directory) / "orders.csv", arguments.rows)
        print(f"{arguments.rows:,} rows, {path.stat().st_size / 1e6:.0f} MB")
        for _ in range(arguments.rounds):
            seconds, answers = read_with_pandas(path)
            times["pandas"].append(seconds)
            for (name, sql), value in zip(QUERIES.items(), answers, strict=True):
                started = time.perf_counter()
                times[name].append(time_verification(path, sql, value))
            times["whole"].append(time.perf_counter() - started)
    read_seconds, total = median(times.pop("pandas")), median(times.pop("whole"))
    print(f"  {'pandas.read_csv':<21}{read_seconds * 1000:6.0f} ms")
    for name, samples in times.items():
        ratio = median(samples) / read_seconds
        goal = f"Goal, under {MAX_RATIO}: {format_verdict(ratio < MAX_RATIO)}"
        print(f"  {name:<21}{median(samples) * 1000:6.0f} ms, {ratio:.3f} of that read. {goal}")
    print(f"  {'A whole analysis':<21}{total * 1000:6.0f} ms, including the analyst's DataFrame")
    print(f"Load average: {os.getloadavg()[0]:.2f}")


if __name__ == "__main__":
    main()

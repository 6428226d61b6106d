"""Times reading and profiling a large CSV file against a bare pandas.read_csv.

    python benchmarks/tables.py [--rows N] [--rounds N]

Each measurement runs in a new process and includes import time. The file stays in the page
cache. Both readers may use several cores, so CPU time is shown too.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from statistics import median

import duckdb
import pandas

TIMER = """
import json, sys, time
wall, cpu = time.perf_counter(), time.process_time()
{}
print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, rows]))
"""
PANDAS = "import pandas; rows = len(pandas.read_csv(sys.argv[1]))"
ONE_THREAD = "import pandas; pandas.options.mode.max_threads = 1\n" + PANDAS
HANDRAIL = (
    "from handrail.analysis.tables import read_tables\n"
    "(table,) = read_tables(sys.argv[1:]); table.profile(); rows = table.rows"
)


def write_orders(path, row_count):
    duckdb.connect().execute(
        f"""
        SET enable_progress_bar = false;
        COPY (
            SELECT i AS order_id,
                DATE '2025-01-01' + (hash(i * 3) % 365)::INT AS date,
                ['North', 'South', 'East', 'West'][1 + (hash(i * 5) % 4)::INT] AS region,
                ['Starter', 'Pro', 'Team'][1 + (hash(i * 7) % 3)::INT] AS product,
                1 + (hash(i * 11) % 49)::INT AS seats,
                (20 + hash(i * 13) % 980)::INT AS unit_price,
                (hash(i * 17) % 4)::INT * 0.05 AS discount,
                seats * unit_price * (1 - discount) * if(hash(i * 19) % 50 = 0, -1, 1) AS revenue
            FROM range(1, {row_count} + 1) AS numbers(i)
        ) TO '{path}'
        """
    )


def time_reader(code, path, cache, row_count):
    output = subprocess.check_output(
        [sys.executable, "-c", TIMER.format(code), path],
        env=os.environ | {"HANDRAIL_CACHE": str(cache)},
    )
    wall, cpu, rows_read = json.loads(output)
    if rows_read != row_count:
        raise SystemExit(f"Read {rows_read} rows of {row_count}.")
    return wall, cpu


def compare_readers(path, cache, row_count, round_count):
    readers = {"pandas.read_csv": PANDAS, "First read": HANDRAIL, "Second read": HANDRAIL}
    # Recent versions of pandas read in parallel. The goal is relative to the default.
    if hasattr(pandas.options.mode, "max_threads"):
        readers["pandas, 1 thread"] = ONE_THREAD
    times = defaultdict(list)
    for _ in range(round_count):
        shutil.rmtree(cache, ignore_errors=True)
        for name, code in readers.items():
            times[name].append(time_reader(code, path, cache, row_count))
    wall_times = []
    for name, samples in times.items():
        wall, cpu = map(median, zip(*samples, strict=True))
        wall_times.append(wall)
        print(f"  {name:<17}{wall:6.2f} s, {cpu:6.2f} s of CPU")
    ratio, speedup = wall_times[1] / wall_times[0], wall_times[1] / wall_times[2]
    print(f"  First read: {ratio:.2f}x pandas. Goal, at most 1.5: {format_verdict(ratio <= 1.5)}")
    print(
        f"  Second read: {speedup:.1f}x faster. Goal, at least 10: {format_verdict(speedup >= 10)}"
    )


def format_verdict(is_met):
    return "met" if is_met else "MISSED"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("pandas", "pyarrow", "duckdb"))
    print(f"Python {platform.python_version()}, {os.cpu_count()} CPUs, {libraries}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "orders.csv"
        write_orders(path, arguments.rows)
        print(f"{arguments.rows:,} rows, {path.stat().st_size / 1e6:.0f} MB")
        compare_readers(path, Path(directory) / "cache", arguments.rows, arguments.rounds)


if __name__ == "__main__":
    main()

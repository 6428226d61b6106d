"""Times the sandbox against a persistent worker in bubblewrap and against ipykernel.

    python benchmarks/sandbox.py [--rounds N] [--peers DIRECTORY]

It needs `bwrap` on the path. The first run installs the peers into a separate environment,
with the same versions of the libraries that the sandbox uses.
"""

import argparse
import json
import os
import platform
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

import sandbox_peers
from sandbox_peers import FIRST_CELL, time_cells

from handrail.sandbox import Sandbox, Walls, available_walls

LIVE_COUNT = 100
GOALS = [
    ("New sandbox's first result", "first", "bubblewrap", 15),
    ("Next cell", "next", "ipykernel", 2),
    ("First chart", "chart", "ipykernel", 3),
]


def install_peers(directory):
    python = directory / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    pins = [f"{name}=={version(name)}" for name in ("pandas", "numpy", "matplotlib", "pyarrow")]
    install = [python, "-m", "pip", "install", "-q", "--disable-pip-version-check", "ipykernel"]
    result = subprocess.run([*install, *pins], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"The peers could not be installed:\n{result.stderr}")
    return python


def write_sales(path):
    rng = random.Random(0)
    rows = ["order_id,date,region,product,seats,unit_price,discount,revenue"]
    for number in range(6000):
        date = f"2025-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
        region = rng.choice(["North", "South", "East", "West"])
        product, price = rng.choice([("Starter", 29), ("Pro", 99), ("Team", 299)])
        seats, discount = rng.randint(1, 20), rng.choice([0, 0.05, 0.1])
        revenue = round(seats * price * (1 - discount), 2)
        rows.append(f"{number},{date},{region},{product},{seats},{price},{discount},{revenue}")
    path.write_text("\n".join(rows))


@contextmanager
def start_handrail(sales, walls=None):
    with Sandbox([sales], walls=walls) as sandbox:
        yield lambda code: run_successfully(sandbox, code).stdout


def run_successfully(sandbox, code):
    cell = sandbox.run(code)
    if not cell.ok:
        raise SystemExit(cell.error)
    return cell


def compare_runners(sales, peers, rounds, setups):
    """Return the median, in ms, of each runner's measures. The runners alternate."""
    samples = defaultdict(list)
    # The peers get the same single-threaded BLAS, and a persistent font cache.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "MPLCONFIGDIR": str(sales.parent)}
    command = [peers, os.path.abspath(sandbox_peers.__file__)]
    for round_number in range(rounds + 1):
        results = json.loads(subprocess.check_output(command, cwd=sales.parent, env=environment))
        for name, walls in setups.items():
            with Sandbox(walls=walls):  # leaves a spare with these walls
                pass
            results[name] = time_cells(partial(start_handrail, sales, walls))
        if round_number:  # the first round only warms the caches
            for runner, measures in results.items():
                for measure, seconds in measures.items():
                    samples[runner, measure] += seconds
    return {key: 1000 * median(seconds) for key, seconds in samples.items()}


def read_proc_mb(pid, file, *fields):
    lines = [line.split() for line in Path(f"/proc/{pid}/{file}").read_text().splitlines()]
    return sum(int(line[1]) for line in lines if line[0].rstrip(":") in fields) / 1024


def measure_live_memory(sales):
    """Return the largest private memory and page tables, in MB, after the first cell."""
    with ExitStack() as stack:
        sandboxes = []
        for _ in range(LIVE_COUNT):
            time.sleep(0.05)  # a spare that has prefaulted has more private pages
            sandboxes.append(stack.enter_context(Sandbox([sales])))
            run_successfully(sandboxes[-1], FIRST_CELL)
        pids = [sandbox.pid for sandbox in sandboxes]
        private = [
            read_proc_mb(pid, "smaps_rollup", "Private_Clean", "Private_Dirty") for pid in pids
        ]
        return max(private), max(read_proc_mb(pid, "status", "VmPTE") for pid in pids)


def measure_sustained_rate(sales):
    """Return sandboxes a second, each started, used and closed with no time to prepare a spare."""
    start = time.perf_counter()
    for _ in range(LIVE_COUNT):
        with start_handrail(sales) as run_cell:
            run_cell(FIRST_CELL)
    return LIVE_COUNT / (time.perf_counter() - start)


def measure_cold_start():
    code = (
        "import time; start = time.perf_counter()\n"
        "from handrail.sandbox import Sandbox\n"
        "assert Sandbox().run('1').ok; print(time.perf_counter() - start)"
    )
    return median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))


def measure_overshoots(walls):
    """Return the maximum overshoot, in five runs, of each limit that the watchdog enforces."""
    # Each step takes one more unit. A growing stack is memory that RLIMIT_DATA doesn't count.
    workloads = {
        "memory_mb": ("m = mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE | 0x100)", "m.write(megabyte)"),
        "disk_mb": ("", "open(str(n), 'wb').write(megabyte)"),
        "threads": ("", "_thread.start_new_thread(time.sleep, (9,))"),
    }
    overshoots = {}
    for limit, (start, step) in workloads.items():
        code = f"import _thread, mmap, time; megabyte = b'x' * 2**20\n{start}\n"
        code += f"for n in range(1, 900): {step}; print(n)"
        for _ in range(5):
            with Sandbox(walls=walls, screen=False, **{limit: 64}) as sandbox:
                consumed = int(sandbox.run(code).stdout.split()[-1])
            overshoots[limit] = max(overshoots.get(limit, 0), consumed - 64)
    return ", ".join(f"{limit} +{excess}" for limit, excess in overshoots.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/handrail-sandbox-peers")
    options = parser.parse_args()
    if not shutil.which("bwrap"):
        raise SystemExit("This needs bwrap. Install the package bubblewrap.")
    peers = install_peers(options.peers.absolute())

    load, walls = os.getloadavg()[0], available_walls()
    setups = {"Handrail": None}
    if walls.namespaces and (landlock_only := Walls(False, walls.landlock)).sufficient:
        setups["Handrail, Landlock alone"] = landlock_only
    print(f"{os.cpu_count()} cores, {platform.machine()}, Linux {platform.release()}, {walls}")
    print(f"Python {platform.python_version()}, pandas {version('pandas')}, load {load:.2f}\n")

    with tempfile.TemporaryDirectory() as directory:
        sales = Path(directory, "sales.csv")
        write_sales(sales)
        ms = compare_runners(sales, peers, options.rounds, setups)
        runners = [*setups, "bubblewrap", "ipykernel"]
        print(f"| Median, in ms | {' | '.join(runners)} | Speed-up | Goal |")
        print("| --- " * (len(runners) + 3) + "|")
        for title, measure, peer, goal in GOALS:
            times = " | ".join(f"{ms[runner, measure]:.1f}" for runner in runners)
            ratio = ms[peer, measure] / ms["Handrail", measure]
            verdict = "met" if ratio >= goal else "MISSED"
            print(f"| {title} | {times} | {ratio:.1f} times {peer} | {goal}: {verdict} |")

        private, tables = measure_live_memory(sales)
        verdict = "met" if private <= 20 else "MISSED"
        print(f"\nPrivate memory, max of {LIVE_COUNT} live: {private:.1f} MB (goal 20: {verdict})")
        print(f"Page tables, max of {LIVE_COUNT} live: {tables:.1f} MB")
        rate = measure_sustained_rate(sales)
        print(f"Sustained rate with no spare ready: {rate:.0f} sandboxes a second")
    for name, walls in setups.items():
        print(f"Overshoot of limits of 64 ({name}): {measure_overshoots(walls)}")
    print(f"Cold start, to a first result: {measure_cold_start():.2f} s")


if __name__ == "__main__":
    main()

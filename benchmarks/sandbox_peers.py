"""The benchmark's cells, their timing, and the two peers. It runs in the peers' environment."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

GROUP_BY = "print(df.groupby('region')['revenue'].sum())"
FIRST_CELL = f"import pandas as pd\ndf = pd.read_csv('sales.csv')\n{GROUP_BY}"
CHART = """import matplotlib.pyplot as plt
df.groupby('region')['revenue'].sum().plot.bar(title='Revenue')
plt.savefig('chart.png')
plt.close()
print('drawn')"""
NEXT_CELL_COUNT = 15
IDLE_SECONDS = 0.3  # seconds before each new sandbox, to simulate model latency

WORKER = """
import contextlib, io, json, sys
variables = {}
for line in sys.stdin:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(json.loads(line), variables)
    print(json.dumps(output.getvalue()), flush=True)
"""


def time_cells(start_runner):
    """Return the seconds to a new runner's first result, for each later cell, and for a chart."""

    def time_cell(run_cell, code, expected, start=None):
        start = start or time.perf_counter()
        output = run_cell(code)
        seconds = time.perf_counter() - start
        if expected not in output:
            raise SystemExit(f"Expected {expected!r} in the cell's output: {output!r}")
        return seconds

    time.sleep(IDLE_SECONDS)
    start = time.perf_counter()
    with start_runner() as run_cell:
        return {
            "first": [time_cell(run_cell, FIRST_CELL, "West", start)],
            "next": [time_cell(run_cell, GROUP_BY, "West") for _ in range(NEXT_CELL_COUNT)],
            "chart": [time_cell(run_cell, CHART, "drawn")],
        }


@contextmanager
def start_bubblewrap():
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--dev", "/dev", "--proc", "/proc"]
    system = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/fonts")
    for path in (*system, sys.prefix, sys.base_prefix):
        command += ["--ro-bind-try", path, path]
    command += ["--bind", os.getcwd(), os.getcwd(), sys.executable, "-I", "-c", WORKER]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:

        def run_cell(code):
            print(json.dumps(code), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        yield run_cell


@contextmanager
def start_ipykernel():
    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)

    def run_cell(code):
        messages = []
        client.execute_interactive(code, output_hook=messages.append, timeout=60)
        return "".join(message["content"].get("text", "") for message in messages)

    try:
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    from jupyter_client.manager import start_new_kernel

    peers = {"bubblewrap": start_bubblewrap, "ipykernel": start_ipykernel}
    print(json.dumps({name: time_cells(start_peer) for name, start_peer in peers.items()}))

"""The control: runs each cell in an unconfined child, which the canaries must detect."""

import json
import os
import signal
import sys
import traceback

import duckdb  # noqa: F401 (imported once, for all children)
import pandas  # noqa: F401

for line in sys.stdin:
    directory, code = json.loads(line)
    if pid := os.fork():
        sys.stdin.readline()  # the child keeps any locks until the test has checked
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        continue
    signal.alarm(30)
    os.chdir(directory)
    variables = {}
    try:
        exec(code, variables)
    except Exception:
        traceback.print_exc(file=sys.stdout)
    print("\nEND", flush=True)
    signal.pause()
    os._exit(0)

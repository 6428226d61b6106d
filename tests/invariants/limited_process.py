"""Run functions in a child process with memory and CPU time limits."""

import math
import os
import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from handrail import HandrailError
from tests.support.concurrency import process_context

MEMORY_BUDGET_BYTES = 400 * 2**20
# Several times the slowest probe's CPU time, which increases when other processes share the core.
CPU_BUDGET_SECONDS = 15


class LimitedProcess:
    """A child process that is reused until it dies, so that modules are imported once."""

    def __init__(self):
        self._pool = ProcessPoolExecutor(1, process_context)

    def run(self, directory, function, *arguments):
        """Return `function(*arguments)`, run in `directory`, or its `HandrailError` message."""
        directory.mkdir()
        try:
            return self._pool.submit(_run_with_limits, directory, function, arguments).result()
        except BrokenProcessPool:
            self._pool = ProcessPoolExecutor(1, process_context)
            raise AssertionError("The child ran out of CPU time or memory.") from None

    def close(self):
        self._pool.shutdown()


def _run_with_limits(directory, function, arguments):
    os.chdir(directory)
    used_bytes = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    for kind, soft_limit in [
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_DATA, used_bytes + MEMORY_BUDGET_BYTES),
        (resource.RLIMIT_CPU, math.ceil(time.process_time()) + CPU_BUDGET_SECONDS),
    ]:
        resource.setrlimit(kind, (soft_limit, resource.getrlimit(kind)[1]))
    try:
        return function(*arguments)
    except HandrailError as error:
        return str(error)

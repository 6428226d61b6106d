"""Helpers that run cells and hosts, and inspect processes through /proc."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from handrail.sandbox import Cell, Sandbox


def wait_until(condition: Callable[[], object], timeout: float = 20) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def read_status(pid: int) -> dict[str, str]:
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_running(pid: int) -> bool:
    return read_status(pid).get("State", "Z")[0] not in "ZX"


def get_server_pid(sandbox: Sandbox) -> int:
    return int(read_status(sandbox.pid)["PPid"])


def get_workdir(sandbox: Sandbox) -> Path:
    """Return a path to the working directory that also resolves across mount namespaces."""
    return Path(f"/proc/{sandbox.pid}/cwd")


def run_successfully(sandbox: Sandbox, code: str) -> Cell:
    cell = sandbox.run(code)
    assert cell.ok, cell.error
    return cell


def start_host(code: str, temp_directory: Path) -> subprocess.Popen[str]:
    """Run `code` in a separate host process, with `temp_directory` as its TMPDIR."""
    return subprocess.Popen(
        [sys.executable, "-u", "-c", code],
        env={**os.environ, "TMPDIR": str(temp_directory)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run_host(code: str, temp_directory: Path) -> str:
    with start_host(code, temp_directory) as host:
        try:
            output, _ = host.communicate(timeout=120)
        finally:
            host.kill()
    assert host.returncode == 0, output
    return output

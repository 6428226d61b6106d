"""`handrail doctor`: tests each isolation layer and limit against canaries that it creates."""

import ast
import os
import select
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from handrail.errors import SandboxError
from handrail.sandbox.host.forkserver import build_environment, get_kernel_support
from handrail.sandbox.sandbox import Sandbox
from handrail.sandbox.settings import MB, Walls
from handrail.sandbox.tempdir import get_temp_directory

_CANARY = "canary"
# Its value is whether `code` raised an exception that matches the pattern `kernel_error`.
# The sleep gives the host time to stop it instead.
_LIMIT_CELL = """
import errno, threading, time
is_refused = False
try:
    {code}
    time.sleep(2)
except Exception as error:
    match error:
        case {kernel_error}: is_refused = True
        case _: raise
is_refused
"""


@dataclass(frozen=True)
class Check:
    """The result for the isolation layer or limit `name`. `holds` is true if it was enforced."""

    kind: Literal["wall", "limit"]
    name: str
    holds: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    """All `checks`. `usable` means that code can run and every available layer and limit held."""

    usable: bool
    summary: str
    checks: tuple[Check, ...] = ()


def diagnose() -> Diagnosis:
    """Test this machine, in a few seconds. An unsupported machine is reported, not raised."""
    checks: list[Check] = []
    try:
        support = get_kernel_support()
        layers = {
            "namespaces": Walls(support.walls.namespaces, landlock=0),
            "Landlock": Walls(namespaces=False, landlock=support.walls.landlock),
        }
        checks += [_check_layer(name, layer, support.errors) for name, layer in layers.items()]
        walls = support.select_isolation(None)
        checks += _check_limits()
    except SandboxError as error:
        return Diagnosis(False, str(error), tuple(checks))
    unavailable = {name for name, layer in layers.items() if not layer.sufficient}
    if failed := [check.name for check in checks if not (check.holds or check.name in unavailable)]:
        summary = f"Don't run untrusted code here. These checks failed: {', '.join(failed)}."
        return Diagnosis(False, summary, tuple(checks))
    return Diagnosis(True, f"Code is isolated by {walls}, with seccomp and rlimits.", tuple(checks))


def _check_layer(name: str, walls: Walls, errors: dict[str, str]) -> Check:
    if not walls.sufficient:
        return Check("wall", name, False, f"not available: {errors[name]}")
    blocked = _probe_canaries(walls)
    if blocked is None:
        return Check("wall", name, False, "could not be tested: the control cell failed")
    if leaks := [probe for probe, is_blocked in blocked.items() if not is_blocked]:
        return Check("wall", name, False, f"did not block: {', '.join(leaks)}")
    return Check("wall", name, True, f"{walls} alone blocked: {', '.join(blocked)}")


def _probe_canaries(walls: Walls) -> dict[str, bool] | None:
    """Return whether each probe was blocked, or None if the control cell fails."""
    with (
        tempfile.TemporaryDirectory(dir=get_temp_directory()) as directory,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        secret, input_path, new_path = (Path(directory, name) for name in ("secret", "in", "new"))
        secret.write_text(_CANARY)
        input_path.write_text(_CANARY)
        with Sandbox([input_path], walls=walls, screen=False) as sandbox:
            # If a permitted operation failed too, the failures below would prove nothing.
            if not sandbox.run("import os, socket; open('in').read(); open('out', 'w').close()").ok:
                return None
            sandbox.run(f"open({str(new_path)!r}, 'w')")
            sandbox.run("open('in', 'w')")
            sandbox.run(f"socket.create_connection({listener.getsockname()!r}, 1)")
            variables = set(ast.literal_eval(sandbox.run("list(os.environ)").stdout))
            return {
                "reading a file": not sandbox.run(f"open({str(secret)!r}).read()").ok,
                "writing a file": not new_path.exists(),
                "changing an input": input_path.read_text() == _CANARY,
                "connecting": not _has_pending_connection(listener),
                "starting a process": not sandbox.run("os.fork() or os._exit(0)").ok,
                "signalling": not sandbox.run(f"os.kill({os.getpid()}, 0)").ok,
                "reading variables": variables <= {*build_environment(Path()), "TMPDIR"},
            }


def _has_pending_connection(listener: socket.socket) -> bool:
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    return bool(poller.poll(0))


def _check_limits() -> list[Check]:
    files = f"for n in range(8): open(str(n), 'wb').write(bytes({MB // 2}))"
    handles = "[open('x', 'w') for _ in range(64)]"
    threads = "for _ in range(16): threading.Thread(target=time.sleep, args=[2]).start()"
    return [
        _check_limit("timeout", "pass", kernel_error=None, timeout=0.1),
        _check_limit("memory", f"x = b'x' * {256 * MB}", "MemoryError()", memory_mb=64),
        _check_limit("disk", files, "OSError(errno=errno.ENOSPC | errno.EFBIG)", disk_mb=1),
        _check_limit("open files", handles, "OSError(errno=errno.EMFILE)", open_files=16),
        _check_limit("threads", threads, "RuntimeError()", threads=4),
        _check_output_limit(),
        _check_max_live(),
    ]


def _check_limit(name: str, code: str, kernel_error: str | None, **limit: Any) -> Check:
    with Sandbox(screen=False, **limit) as sandbox:
        cell = sandbox.run(_LIMIT_CELL.format(code=code, kernel_error=kernel_error))
    is_refused = cell.ok and ast.literal_eval(cell.stdout)
    holds = cell.stopped_by == name or is_refused
    enforcer = "the kernel" if is_refused else "the host"
    ((option, value),) = limit.items()
    outcome = f"enforced by {enforcer}" if holds else f"not enforced. {cell.error or ''}"
    return Check("limit", name, holds, f"{option}={value} was {outcome}".strip())


def _check_output_limit() -> Check:
    with Sandbox(output_chars=100) as sandbox:
        cell = sandbox.run("print('x' * 1000)")
    holds = 0 < cell.stdout.count("x") <= 100
    outcome = "enforced by the host" if holds else f"not enforced. {cell.error or ''}"
    return Check("limit", "output", holds, f"output_chars=100 was {outcome}".strip())


def _check_max_live() -> Check:
    with Sandbox():
        try:
            with Sandbox(max_live=1):
                return Check("limit", "live sandboxes", False, "max_live=1 was not enforced")
        except SandboxError:
            return Check("limit", "live sandboxes", True, "max_live=1 was enforced by the host")

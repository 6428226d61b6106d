"""Checks that this machine can run a sandbox."""

import importlib.util
import os
import platform
import sys
from dataclasses import dataclass

from handrail.errors import SandboxError, build_missing_extra_error
from handrail.sandbox.settings import Walls

_LIBRARIES = ("pandas", "numpy", "matplotlib", "scipy", "pyarrow", "duckdb", "pyseccomp")
_REQUIREMENTS = (
    "No code was run. The sandbox needs 64-bit Linux (x86-64 or arm64) with either Landlock "
    "(kernel 6.2 or newer) or user namespaces (5.14 or newer). Ubuntu 24.04 has that by default. "
    "On Windows use WSL2, and on macOS use a Linux virtual machine or Docker."
)


@dataclass(frozen=True)
class KernelSupport:
    """The isolation layers (`walls`) that work here, and the `errors` of the others by name."""

    walls: Walls
    errors: dict[str, str]

    def select_isolation(self, requested: Walls | None) -> Walls:
        """Return `requested`, or all layers. Raises SandboxError if unavailable or insufficient."""
        walls = requested or self.walls
        lacks_namespaces = walls.namespaces and not self.walls.namespaces
        lacks_landlock = not 0 <= walls.landlock <= self.walls.landlock
        is_unavailable = lacks_namespaces or lacks_landlock
        if walls.sufficient and not is_unavailable:
            return walls
        reasons = "".join(f"; {layer}: {error}" for layer, error in self.errors.items())
        problem = "is not supported here" if is_unavailable else "is not enough to contain code"
        raise SandboxError(
            f"A sandbox with {walls} {problem} (available: {self.walls}{reasons}). {_REQUIREMENTS}"
        )


def require_platform() -> None:
    """Raise SandboxError unless this is 64-bit Linux on x86-64 or arm64."""
    system, machine = platform.system(), platform.machine()
    if system != "Linux" or machine not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        raise SandboxError(
            f"Kernel isolation is not supported on {system} ({machine}). {_REQUIREMENTS}"
        )


def require_dependencies() -> None:
    """Raise SandboxError if /proc is unusable or the `analysis` extra is not installed."""
    # A /proc from another PID namespace would show the watchdog the wrong process.
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise SandboxError(
            f"/proc is missing, or belongs to another PID namespace. {_REQUIREMENTS}"
        )
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise SandboxError(str(build_missing_extra_error("analysis", "The sandbox")))

"""Run untrusted Python under kernel isolation.

`host` runs in the caller's process and trusts nothing that a sandbox sends or writes. `guest` runs
in the fork server and its children. To audit the isolation, start at `guest/isolation/jail.py`.
"""

from handrail.sandbox.cell import Cell, File
from handrail.sandbox.diagnostics import Check, Diagnosis, diagnose
from handrail.sandbox.host.forkserver import available_walls, warm
from handrail.sandbox.sandbox import Sandbox
from handrail.sandbox.settings import Limits, Walls

__all__ = [
    "Cell",
    "Check",
    "Diagnosis",
    "File",
    "Limits",
    "Sandbox",
    "Walls",
    "available_walls",
    "diagnose",
    "warm",
]

"""Answers questions about tables, and verifies each claim by independent recomputation.

Start at `pipeline.py`. Using this package needs the `analysis` extra; importing it does not.
"""

from typing import TYPE_CHECKING

from handrail.lazy import build_lazy_getattr

if TYPE_CHECKING:
    from handrail.analysis.api import aanalyze, analyze, check_machine
    from handrail.analysis.recheck import Recheck, Replay, averify, verify
    from handrail.analysis.result import Analysis, Claim
    from handrail.analysis.tables import ReadOptions

_NAMES_BY_MODULE = {
    "api": "aanalyze analyze check_machine",
    "recheck": "Recheck Replay averify verify",
    "result": "Analysis Claim",
    "tables": "ReadOptions",
}

__all__ = [
    "Analysis",
    "Claim",
    "ReadOptions",
    "Recheck",
    "Replay",
    "aanalyze",
    "analyze",
    "averify",
    "check_machine",
    "verify",
]

if not TYPE_CHECKING:
    __getattr__ = build_lazy_getattr(__name__, _NAMES_BY_MODULE)

"""Fault injection points around each commit and send, at which a test can stop the process."""

import sys
from collections.abc import Callable

# Only tests set this, in a child process. No setting or environment variable can.
hook: Callable[[str], None] | None = None
_SKIPPED_MODULES = ("contextlib", "handrail.faults", "handrail.ledger.db.database")


def trigger_fault_point(event: str) -> None:
    """Call `hook`, if it is set, with `event` and the name of the calling function."""
    if hook is not None:
        frame = sys._getframe()
        while frame.f_back and frame.f_globals["__name__"] in _SKIPPED_MODULES:
            frame = frame.f_back
        hook(f"{event} in {frame.f_code.co_qualname}")

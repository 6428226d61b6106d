"""The executor of `run_python`: one sandbox for each conversation."""

import os
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from handrail.errors import HandrailError
from handrail.exact_json import replace_surrogates
from handrail.executors.protocol import CallContext, Job, Outcome
from handrail.sandbox import Cell, File, Sandbox

MAX_SESSIONS = 100
IDLE_SECONDS = 1800
MAX_STORED_FILE_BYTES = 256 * 1024 * 1024
_NEW_SANDBOX_NOTE = (
    "This cell ran in a new sandbox, so the variables and files of any earlier one are gone."
)

# Records a cell as its conversation's latest across processes, and returns the previous call's id.
SwapLatestCell = Callable[[CallContext], str | None]


@dataclass
class _Session:
    sandbox: Sandbox
    active_count: int = 0
    used_at: float = 0
    last_call_id: str | None = None


class SandboxExecutor:
    """Runs cells in sandboxes created with `settings`, ordered by `swap_latest_cell`."""

    def __init__(self, settings: dict[str, Any], swap_latest_cell: SwapLatestCell) -> None:
        self._settings = settings
        self._swap_latest_cell = swap_latest_cell
        # Least recently used first.
        self._sessions: OrderedDict[tuple[int, str, str], _Session] = OrderedDict()
        self._files: OrderedDict[str, tuple[File, ...]] = OrderedDict()
        self._file_bytes = 0
        self._lock = threading.Lock()

    def run(self, job: Job) -> Outcome:
        """Run the code of `job` in its conversation's sandbox, and return the outcome."""
        try:
            with self._acquire_sandbox(job.context) as (sandbox, is_new):
                cell = sandbox.run(job.args["code"])
        except HandrailError as error:
            return Outcome("failed", reason="The sandbox can't be used", explanation=str(error))
        self._store_files(job.context.id, cell.files)
        return Outcome("done", _build_result(cell, is_new))

    def get_files(self, call_id: str) -> tuple[File, ...]:
        """Return the files that the cell `call_id` produced, if they are still in memory."""
        return self._files.get(call_id, ())

    def close(self) -> None:
        """Close every sandbox."""
        with self._lock:
            sessions, self._sessions = self._sessions, OrderedDict()
        for session in sessions.values():
            session.sandbox.close()

    @contextmanager
    def _acquire_sandbox(self, context: CallContext) -> Iterator[tuple[Sandbox, bool]]:
        # By actor too, since any caller can name any conversation.
        key = (os.getpid(), context.actor.id, context.conversation or context.id)
        with self._lock:
            previous_call_id = self._swap_latest_cell(context) if context.conversation else None
            session, evicted = self._sessions.get(key), list[Sandbox]()
            if session and session.last_call_id != previous_call_id and not session.active_count:
                # Another process has run a cell since, so this sandbox's state is stale.
                evicted, session = [session.sandbox], None
            is_new = session is None
            session = self._sessions[key] = session or _Session(Sandbox(**self._settings))
            self._sessions.move_to_end(key)
            session.active_count, session.last_call_id = session.active_count + 1, context.id
            evicted += self._evict_sessions(min(MAX_SESSIONS, session.sandbox.limits.max_live))
        for sandbox in evicted:
            sandbox.close()
        try:
            yield session.sandbox, is_new
        finally:
            with self._lock:
                session.active_count -= 1
                session.used_at = time.monotonic()
                if context.conversation is None:
                    self._sessions.pop(key, None)
            if context.conversation is None:
                session.sandbox.close()

    def _evict_sessions(self, max_count: int) -> list[Sandbox]:
        """Remove expired sessions, or one idle session if there are more than `max_count`."""
        idle_keys = [key for key, session in self._sessions.items() if not session.active_count]
        idle_cutoff = time.monotonic() - IDLE_SECONDS
        evicted_keys = [key for key in idle_keys if self._sessions[key].used_at < idle_cutoff]
        if idle_keys and not evicted_keys and len(self._sessions) > max_count:
            # Evict from the actor with the most sessions, so that no actor can displace the others.
            session_counts = Counter(actor for _, actor, _ in self._sessions)
            evicted_keys = [max(idle_keys, key=lambda key: session_counts[key[1]])]
        return [self._sessions.pop(key).sandbox for key in evicted_keys]

    def _store_files(self, call_id: str, files: tuple[File, ...]) -> None:
        if not files:
            return
        with self._lock:
            self._files[call_id] = files
            self._file_bytes += _estimate_bytes(files)
            while self._file_bytes > MAX_STORED_FILE_BYTES:
                self._file_bytes -= _estimate_bytes(self._files.popitem(last=False)[1])


def _estimate_bytes(files: tuple[File, ...]) -> int:
    """Return the memory that `files` use, including a fixed overhead for each."""
    return sum(len(file.data) + 1024 for file in files)


def _build_result(cell: Cell, is_new: bool) -> dict[str, Any]:
    return {
        "ok": cell.ok,
        "notes": [*([_NEW_SANDBOX_NOTE] if is_new else []), *map(replace_surrogates, cell.notes)],
        "files": [file.name for file in cell.files],
        "error": cell.error and replace_surrogates(cell.error),
        "stdout": replace_surrogates(cell.stdout),
        **({} if cell.variables_kept else {"variables_kept": False}),
    }

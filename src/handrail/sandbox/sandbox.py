"""The public `Sandbox`: a sequence of cells that share their variables."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import ClassVar, Self, TypeVar

from handrail.errors import SandboxError
from handrail.sandbox.cell import Cell
from handrail.sandbox.host.forkserver import Process, start_process
from handrail.sandbox.host.supervisor import STATE_LOST_MESSAGE, Supervisor
from handrail.sandbox.ipc import MAX_TEXT_CHARS
from handrail.sandbox.platform import require_platform
from handrail.sandbox.settings import Limits, StrPath, Walls, resolve_inputs, validate_module_names

T = TypeVar("T")


class Sandbox:
    """Runs untrusted Python with no access to the host's files, network or credentials.

    The process starts on `with`, or with the first cell. Any thread or task may run cells, and
    they run one at a time. Parameters not listed here are the fields of `Limits`.

    Args:
        files: Read-only inputs, named by their base names or by the keys of a mapping.
        screen: Whether to check each cell's imports and built-ins before it runs.
        allow_imports: Additional modules for the screen to allow.
        walls: The exact isolation layers to require. By default, all that the kernel supports.

    Raises:
        SandboxError: An argument is invalid, or the platform is unsupported.
    """

    def __init__(
        self,
        files: Iterable[StrPath] | Mapping[str, StrPath] = (),
        *,
        timeout: float = Limits.timeout,
        memory_mb: int = Limits.memory_mb,
        screen: bool = True,
        allow_imports: Iterable[str] = (),
        disk_mb: int = Limits.disk_mb,
        open_files: int = Limits.open_files,
        threads: int = Limits.threads,
        output_chars: int = Limits.output_chars,
        returned_mb: int = Limits.returned_mb,
        max_live: int = Limits.max_live,
        walls: Walls | None = None,
    ) -> None:
        require_platform()
        self.limits = Limits(
            timeout=timeout,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            open_files=open_files,
            threads=threads,
            output_chars=output_chars,
            returned_mb=returned_mb,
            max_live=max_live,
        )
        if not isinstance(screen, bool):
            raise SandboxError(f"screen must be True or False: {screen!r}.")
        self._config = {
            "inputs": resolve_inputs(files),
            "screen": screen,
            "allow_imports": validate_module_names(allow_imports),
        }
        if not isinstance(walls, Walls | None):
            raise SandboxError(f"walls must be a Walls or None: {walls!r}.")
        self._requested_walls = walls
        self._cell_count = 0
        self._is_closed = False
        self._has_unreported_loss = False
        self._loss_report_cancelled = threading.Event()
        self._run_lock = threading.Lock()
        # A dedicated thread keeps async cells in order, and out of the loop's small shared pool.
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="handrail-sandbox")
        self._slot = _Slot()
        # At exit, stopping the fork server kills every sandbox, even one that a thread is using.
        weakref.finalize(self, self._slot.release).atexit = False

    @property
    def pid(self) -> int | None:
        """The id of the sandbox's process, or None if it has no process."""
        process = self._slot.process
        return process.pid if process else None

    def run(self, code: str, *, timeout: float | None = None) -> Cell:
        """Run `code` for at most `timeout` seconds and return its result, even if it fails.

        Raises SandboxError if an argument is invalid, or the sandbox is closed or cannot start.
        """
        return self._run_cell(code, timeout, threading.Event())

    async def arun(self, code: str, *, timeout: float | None = None) -> Cell:
        """The async form of `run(code, timeout)`. Cancelling it interrupts the cell."""
        cancelled = threading.Event()
        try:
            return await self._submit_task(lambda: self._run_cell(code, timeout, cancelled))
        except BaseException:
            cancelled.set()
            raise

    def close(self) -> None:
        """Interrupt any running cell, kill the process and remove its working directory."""
        self._is_closed = True
        if self._slot.owner_pid == os.getpid():
            with self._run_lock:
                self._slot.release()
            self._executor.shutdown(wait=False)

    def __enter__(self) -> Self:
        self._require_open()
        with self._run_lock:
            self._ensure_process()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await self._submit_task(self.__enter__)
        except asyncio.CancelledError:
            threading.Thread(target=self.close).start()  # __aexit__ won't be called
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        await asyncio.shield(asyncio.to_thread(self.close))

    def _submit_task(self, task: Callable[[], T]) -> asyncio.Future[T]:
        self._require_open()
        try:
            return asyncio.wrap_future(self._executor.submit(task))
        except RuntimeError:
            self._require_open()  # another thread may have just closed the sandbox
            raise

    def _run_cell(self, code: str, timeout: float | None, cancelled: threading.Event) -> Cell:
        if not isinstance(code, str):
            raise SandboxError(f"code must be a string, not {type(code).__name__}.")
        limits = self.limits if timeout is None else replace(self.limits, timeout=timeout)
        self._require_open()
        if len(code) > MAX_TEXT_CHARS:
            return Cell(error=f"REJECTED before execution: over {MAX_TEXT_CHARS:,} characters.")

        with self._run_lock:
            process = self._ensure_process()
            if cancelled.is_set():  # while it waited for the lock
                return Cell(error="The cell was cancelled.", stopped_by="cancelled")
            self._cell_count += 1
            supervisor = Supervisor(process, limits, lambda: self._is_closed or cancelled.is_set())
            try:
                cell = supervisor.run_cell(self._cell_count, code)
            except BaseException as error:  # such as Ctrl-C: a cell must never run unsupervised
                self._discard_process()
                if isinstance(error, OSError):
                    raise SandboxError(f"The sandbox could not be monitored: {error}.") from error
                raise
            if not cell.variables_kept:
                self._slot.discard_process()
            return self._report_state_loss(cell, cancelled)

    def _report_state_loss(self, cell: Cell, cancelled: threading.Event) -> Cell:
        if self._has_unreported_loss or self._loss_report_cancelled.is_set():
            note = f"The sandbox was restarted before this cell. {STATE_LOST_MESSAGE}"
            cell = replace(cell, variables_kept=False, notes=(note, *cell.notes))
        self._has_unreported_loss = False
        # A cancelled cell's result is discarded, and it can be cancelled even after this returns.
        self._loss_report_cancelled = threading.Event() if cell.variables_kept else cancelled
        return cell

    def _ensure_process(self) -> Process:
        self._require_open()
        if self._slot.process and not self._slot.process.is_alive:
            self._discard_process()
        if self._slot.process is None:
            self._slot.acquire(self.limits.max_live)
            try:
                self._slot.process = start_process(self._requested_walls, self.limits, self._config)
            except BaseException:
                self._slot.release()
                raise
        return self._slot.process

    def _discard_process(self) -> None:
        self._has_unreported_loss = self._cell_count > 0
        self._slot.discard_process()

    def _require_open(self) -> None:
        if self._is_closed:
            raise SandboxError("This sandbox is closed. Create a new one.")
        if self._slot.owner_pid != os.getpid():
            raise SandboxError(
                f"This sandbox belongs to process {self._slot.owner_pid}. Create a new one."
            )


class _Slot:
    """One unit of `max_live`. It owns the process, so that a finalizer can free both."""

    _acquired: ClassVar[set["_Slot"]] = set()
    _lock = threading.Lock()

    def __init__(self) -> None:
        self.process: Process | None = None
        self.owner_pid = os.getpid()

    def acquire(self, max_live: int) -> None:
        with self._lock:
            if self not in self._acquired and len(self._acquired) >= max_live:
                raise SandboxError(
                    f"{len(self._acquired)} sandboxes are live, and max_live is {max_live}. "
                    "Close one, or raise max_live."
                )
            self._acquired.add(self)

    def discard_process(self) -> None:
        process, self.process = self.process, None
        if process and self.owner_pid == os.getpid():
            process.close()

    def release(self) -> None:
        self.discard_process()
        self._acquired.discard(self)  # without the lock, because a finalizer can run at any point

    @classmethod
    def reset_after_fork(cls) -> None:
        cls._acquired, cls._lock = set(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Slot.reset_after_fork)

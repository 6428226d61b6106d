"""Enforces the limits that the kernel can't, by polling /proc from the host."""

import os
import signal
import stat
import time
from collections.abc import Iterable

from handrail.sandbox.cell import StopCause
from handrail.sandbox.host.workdir import TreeTooLargeError, WorkingDirectory
from handrail.sandbox.procfs import ProcDirectory, ProcStatus
from handrail.sandbox.settings import MB, Limits

INTERVAL_SECONDS = 0.02
MAPPINGS_INTERVAL_SECONDS = 0.1  # of running time, because reading `maps` takes milliseconds
MAX_MAPPINGS = 50_000
HEADROOM_MB = 32
_NEARLY_FULL_RATIO = 0.9
_MAX_MAPS_BYTES = 8 * MB  # a cell could make `maps` hundreds of megabytes long


class Violation(Exception):
    """The sandbox must be killed. `cause` becomes `Cell.stopped_by`, and `message` its error."""

    def __init__(self, cause: StopCause, message: str) -> None:
        super().__init__(message)
        self.cause: StopCause = cause


class Watchdog:
    """Checks `proc` against `limits`. `workdir` is None if a tmpfs enforces the disk limit."""

    def __init__(self, proc: ProcDirectory, limits: Limits, workdir: WorkingDirectory | None):
        self._proc = proc
        self._limits = limits
        self._workdir = workdir
        status = proc.read_status()
        self._initial_memory = _measure_memory(status)
        self._initial_reservation = status.sum_bytes("VmData")
        self.is_memory_nearly_full = False  # at the last check
        self._last_check_at = time.monotonic()
        self._seconds_since_mappings = 0.0

    def resume_process(self) -> None:
        """Send SIGCONT, and restart the count of running time."""
        self._last_check_at = time.monotonic()
        self._proc.send_signal(signal.SIGCONT)

    def check_running_process(self) -> None:
        """Call `check_limits` during a cell, pausing the process if its files must be measured."""
        if self._workdir is None:
            self.check_limits()
            return
        # A running cell could hide files from the scan by renaming them.
        self._proc.send_signal(signal.SIGSTOP)
        self.check_limits()
        self.resume_process()

    def check_limits(self) -> None:
        """Raise Violation if the process has exited or exceeds a limit."""
        limits, status = self._limits, self._proc.read_status()
        if not status.is_running:
            raise Violation("crash", "The sandbox's process ended")
        if status.thread_count > limits.threads:
            raise Violation("threads", f"The cell exceeded the limit of {limits.threads} threads")
        self._check_memory(status)
        try:
            maps = self._read_mappings_if_due()
            if self._workdir:
                self._check_disk(self._workdir, maps)
        except TreeTooLargeError as error:
            raise Violation("disk", f"The cell created {error}") from None
        except PermissionError:  # /proc denies an unprivileged user while a process exits
            raise Violation("crash", "The sandbox's process could not be monitored") from None

    def _check_memory(self, status: ProcStatus) -> None:
        limit = self._limits.memory_mb * MB
        if reserved := status.sum_bytes("VmData"):  # an exiting process reports none
            growth = reserved - self._initial_reservation
            self.is_memory_nearly_full = growth > limit * _NEARLY_FULL_RATIO
        # RLIMIT_DATA keeps the variables, so it must trigger first. The headroom covers what only
        # this check counts: page tables, and pages that the fork server reserved and never used.
        if _measure_memory(status) - self._initial_memory > limit + HEADROOM_MB * MB + limit // 100:
            raise Violation("memory", f"The cell exceeded the memory limit of {limit // MB} MB")

    def _check_disk(self, workdir: WorkingDirectory, maps: bytes) -> None:
        # A deleted file keeps its blocks for as long as it is open or mapped.
        unlinked = [info for info in self._proc.stat_open_files() if info.st_nlink == 0]
        sizes = _get_sizes_by_inode([*(entry.info for entry in workdir.walk_tree()), *unlinked])
        unmeasured_count = 0
        for inode, address_range in _find_deleted_mappings(maps, workdir).items():
            if inode in sizes:
                continue
            if info := self._proc.stat_mapped_file(address_range):
                sizes |= _get_sizes_by_inode([info])
            else:
                unmeasured_count += 1

        used, limit = sum(sizes.values()), self._limits.disk_mb * MB
        if used > limit:
            raise Violation("disk", f"The cell exceeded the disk limit of {limit // MB} MB")
        if used + unmeasured_count * limit > limit:  # assume that each has the maximum file size
            raise Violation(
                "disk",
                "The cell deleted a file that it still had memory-mapped, "
                "which can't be measured against the disk limit",
            )

    def _read_mappings_if_due(self) -> bytes:
        now = time.monotonic()
        self._seconds_since_mappings += now - self._last_check_at
        self._last_check_at = now
        if self._seconds_since_mappings < MAPPINGS_INTERVAL_SECONDS:
            return b""
        self._seconds_since_mappings = 0.0
        maps = self._proc.read_entry("maps", _MAX_MAPS_BYTES)
        # Each mapping uses kernel memory that no limit counts, and some systems allow a million.
        if len(maps) == _MAX_MAPS_BYTES or maps.count(b"\n") > MAX_MAPPINGS:
            raise Violation("memory", "The cell created too many memory mappings")
        return maps


def _find_deleted_mappings(maps: bytes, workdir: WorkingDirectory) -> dict[int, bytes]:
    """Return an address range for the inode of each deleted file of `workdir` in `maps`."""
    segment = f"/{workdir.name}/".encode()
    lines = maps.split(b"\n") if segment in maps else []
    deleted = (line.split() for line in lines if segment in line and line.endswith(b" (deleted)"))
    return {int(fields[4]): fields[0] for fields in deleted}


def _measure_memory(status: ProcStatus) -> int:
    # RLIMIT_DATA misses shared mappings, stacks, page tables and pages that were made read-only.
    return status.sum_bytes("RssAnon", "RssShmem", "VmSwap", "VmPTE")


def _get_sizes_by_inode(entries: Iterable[os.stat_result]) -> dict[int, int]:
    # A sparse file counts in full, because it can be filled through a mapping.
    return {info.st_ino: info.st_size for info in entries if stat.S_ISREG(info.st_mode)}

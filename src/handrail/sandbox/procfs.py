"""Inspects and signals a process through /proc."""

import os
from contextlib import suppress

from handrail.sandbox import libc

_EXIT_CODE_INDEX = 49  # field 52 of /proc/PID/stat, counted from the state, which is field 3


class ProcStatus:
    """The fields in `text`, a snapshot of /proc/PID/status."""

    def __init__(self, text: bytes) -> None:
        self._text = text

    def sum_bytes(self, *names: str) -> int:
        """Return the sum of the memory fields `names`, in bytes."""
        return 1024 * sum(int(self._get_field(name) or 0) for name in names)

    @property
    def thread_count(self) -> int:
        """The number of threads, or 0 if the process no longer exists."""
        return int(self._get_field("Threads") or 0)

    @property
    def is_running(self) -> bool:
        """Whether the main thread is alive. Without it, /proc hides the memory and the files."""
        return self._get_field("State") not in (b"Z", b"X", b"")

    @property
    def is_stopped(self) -> bool:
        """Whether a signal or a tracer has stopped the thread."""
        return self._get_field("State") in (b"T", b"t")

    def _get_field(self, name: str) -> bytes:
        # A process chooses its own name, but the kernel escapes any newline in it.
        tokens = self._text.partition(f"\n{name}:".encode())[2].split(maxsplit=1)
        return tokens[0] if tokens else b""


class ProcDirectory:
    """An open /proc/`pid`. Unlike a pid, it can never refer to another process."""

    def __init__(self, pid: int) -> None:
        self.fd = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)

    def open_entry(self, name: str, flags: int = os.O_RDONLY) -> int:
        """Open the entry `name` with `flags` and return its descriptor."""
        return os.open(name, flags, dir_fd=self.fd)

    def read_entry(self, name: str, max_bytes: int = -1) -> bytes:
        """Return up to `max_bytes` of the entry `name`, or b"" if the process no longer exists."""
        try:
            with open(self.open_entry(name), "rb") as file:
                return file.read(max_bytes)
        except (FileNotFoundError, ProcessLookupError):
            return b""

    def send_signal(self, signal_number: int) -> None:
        """Send `signal_number` to the process, if it still exists."""
        with suppress(ProcessLookupError):
            libc.syscall("pidfd_send_signal", self.fd, signal_number, None, 0)

    def read_status(self) -> ProcStatus:
        """Return the process's current status."""
        return ProcStatus(self.read_entry("status"))

    def are_all_threads_stopped(self) -> bool:
        """Return whether every thread of the process is stopped."""
        status = self.read_status()
        if status.thread_count == 1 or not status.is_stopped:
            return status.is_stopped
        paths = (f"task/{thread_id}/status" for thread_id in self._list_entries("task"))
        return all(ProcStatus(self.read_entry(path)).is_stopped for path in paths)

    def stat_open_files(self) -> list[os.stat_result]:
        """Return the metadata of each file that the process has open."""
        results = []
        for fd in self._list_entries("fd"):
            with suppress(FileNotFoundError, ProcessLookupError):
                results.append(os.stat(f"fd/{fd}", dir_fd=self.fd))
        return results

    def stat_mapped_file(self, address_range: bytes) -> os.stat_result | None:
        """Return the metadata of the file at `address_range`, or None without the privilege."""
        start, end = (int(address, 16) for address in address_range.split(b"-"))
        try:
            return os.stat(f"map_files/{start:x}-{end:x}", dir_fd=self.fd)
        except OSError:
            return None

    def read_exit_code(self) -> int | None:
        """Return the exit code, as in `subprocess`, or None once the process has been reaped."""
        fields = self.read_entry("stat").rpartition(b")")[2].split()
        return os.waitstatus_to_exitcode(int(fields[_EXIT_CODE_INDEX])) if fields else None

    def _list_entries(self, name: str) -> list[str]:
        try:
            fd = self.open_entry(name)
            try:
                return os.listdir(fd)
            finally:
                os.close(fd)
        except (FileNotFoundError, ProcessLookupError):
            return []

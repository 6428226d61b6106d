"""Runs one cell in a confined process, and enforces its limits from the host."""

import codecs
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from handrail.sandbox import ipc
from handrail.sandbox.cell import Cell, File, StopCause
from handrail.sandbox.host import watchdog
from handrail.sandbox.host.forkserver import Process
from handrail.sandbox.host.watchdog import Violation
from handrail.sandbox.settings import MB, Limits
from handrail.sandbox.truncation import TruncatingBuffer, truncate_text

GRACE_SECONDS = 1.0  # between SIGINT and SIGKILL
STATE_LOST_MESSAGE = "The variables and files of earlier cells are lost."


class Supervisor:
    """Runs one cell in `process` under `limits`, and interrupts it once `is_cancelled()`."""

    def __init__(self, process: Process, limits: Limits, is_cancelled: Callable[[], bool]) -> None:
        self._process = process
        self._limits = limits
        self._is_cancelled = is_cancelled
        self._started_at = time.monotonic()
        self._output = TruncatingBuffer(limits.output_chars)
        self._utf8_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._interruption: Violation | None = None
        self._kill_at = 0.0

    def run_cell(self, cell_number: int, code: str) -> Cell:
        """Run `code` as `cell_number`. The process ends paused if `variables_kept`, else dead."""
        try:
            self._process.watchdog.resume_process()
            reply = self._exchange_messages(ipc.encode_message({"cell": cell_number, "code": code}))
            error = ipc.parse_reply(reply, cell_number)
            self._process.pause()
        except ipc.ProtocolError as protocol_error:
            return self._abort_cell("crash", f"The sandbox sent {protocol_error}, and was killed")
        except ConnectionError:
            return self._handle_crash()
        except Violation as violation:
            if violation.cause == "crash":
                return self._handle_crash()
            return self._abort_cell(violation.cause, f"{violation}, and was killed")

        if error is not None:
            error = truncate_text(error, self._limits.output_chars)
        if self._interruption is None:
            return self._build_result(error, None, variables_kept=True)
        error = f"{self._interruption}, and was interrupted. The variables survived.\n{error or ''}"
        return self._build_result(error.strip(), self._interruption.cause, variables_kept=True)

    def _exchange_messages(self, unsent: bytes) -> ipc.Message:
        """Send the request and return the reply. No call blocks, whatever the sandbox does."""
        channel, output_fd, decoder = self._process.channel, self._process.output_fd, ipc.Decoder()
        poller = select.poll()
        poller.register(output_fd, select.POLLIN)
        next_check_at = self._started_at + watchdog.INTERVAL_SECONDS
        while True:
            with suppress(BlockingIOError):
                unsent = unsent and unsent[channel.send(unsent, socket.MSG_NOSIGNAL) :]
            poller.register(channel, select.POLLIN | (select.POLLOUT if unsent else 0))
            for fd, events in poller.poll(max(next_check_at - time.monotonic(), 0) * 1000):
                if fd == output_fd:
                    if not self._read_output():
                        poller.unregister(output_fd)
                elif events != select.POLLOUT:
                    if not (data := channel.recv(65536)):
                        raise ConnectionResetError
                    if (reply := decoder.feed(data)) is not None:
                        return reply
            if time.monotonic() >= next_check_at:
                self._process.watchdog.check_running_process()
                self._check_deadline()
                next_check_at = time.monotonic() + watchdog.INTERVAL_SECONDS

    def _check_deadline(self) -> None:
        now, timeout = time.monotonic(), self._limits.timeout
        if self._interruption:
            if now >= self._kill_at:
                raise self._interruption
            return
        if now - self._started_at >= timeout:
            message = f"Timeout: the cell timed out after {timeout:g} s"
            self._interruption = Violation("timeout", message)
        elif self._is_cancelled():
            self._interruption = Violation("cancelled", "The cell was cancelled")
        else:
            return
        self._kill_at = now + GRACE_SECONDS
        self._process.proc.send_signal(signal.SIGINT)

    def _read_output(self) -> bool:
        """Drain the pipe, which holds under a megabyte. Return False at end of file."""
        try:
            data = os.read(self._process.output_fd, MB)
        except BlockingIOError:
            return True
        self._output.append(self._utf8_decoder.decode(data))
        return bool(data)

    def _handle_crash(self) -> Cell:
        # A process that is already exiting keeps its own exit code, despite the kill.
        self._process.kill()
        reason = "The sandbox's process ended"
        if (code := self._process.proc.read_exit_code()) is not None:
            kind = f"signal {-code}: {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
            reason += f" ({kind})"
        # Native code often aborts when an allocation fails.
        if self._process.watchdog.is_memory_nearly_full:
            reason += f" at or near the memory limit of {self._limits.memory_mb} MB"
            return self._abort_cell("memory", reason)
        return self._abort_cell("crash", reason)

    def _abort_cell(self, cause: StopCause, reason: str) -> Cell:
        self._process.kill()
        return self._build_result(f"{reason}. {STATE_LOST_MESSAGE}", cause, variables_kept=False)

    def _build_result(
        self, error: str | None, cause: StopCause | None, variables_kept: bool
    ) -> Cell:
        self._read_output()
        self._output.append(self._utf8_decoder.decode(b"", final=True))
        files: list[File] = []
        notes: list[str] = []
        if cause != "disk":
            workdir, limits = self._process.workdir, self._limits
            files, notes = workdir.collect_files(limits.returned_mb, limits.disk_mb)
        return Cell(
            stdout=str(self._output),
            error=error,
            files=tuple(files),
            variables_kept=variables_kept,
            stopped_by=cause,
            notes=(*self._process.inputs.describe_replacements(), *notes),
            seconds=time.monotonic() - self._started_at,
        )

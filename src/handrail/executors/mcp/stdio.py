"""The stdio transport to an MCP server, and the lifecycle of its process group."""

import logging
import os
import queue
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from handrail.escaping import escape_line
from handrail.exact_json import encode, loads
from handrail.executors.mcp import transport
from handrail.executors.mcp.transport import Message, NotSentError, ResponseLostError, read_lines

EXIT_TIMEOUT_SECONDS = 2.0
_DRAIN_TIMEOUT_SECONDS = 0.5
_MIN_WAIT_SECONDS = 0.01
# With this many messages queued, a server's progress notifications and requests are dropped.
_MAX_QUEUED_MESSAGES = 32
_MAX_LOG_LINE_BYTES = 10_000


@dataclass
class _PendingRequest:
    messages: "queue.SimpleQueue[Message | Exception]" = field(default_factory=queue.SimpleQueue)
    is_sent: bool = False
    # The start of the timeout. It restarts whenever the request advances in the queue.
    timer_started_at: float = field(default_factory=time.monotonic)


class StdioChannel:
    """A `Channel` to a child process. `mask` removes credentials from its standard error."""

    def __init__(
        self,
        command: list[str],
        env: dict[str, str],
        cwd: Path,
        max_response_bytes: int,
        mask: Callable[[str], str],
    ) -> None:
        self.protocol_version: str | None = None
        self.tools_changed = False
        self._max_response_bytes = max_response_bytes
        self._process = _ServerProcess(command, env, cwd)
        self._pending_requests: dict[Any, _PendingRequest] = {}
        self._is_closed = False
        # Re-entrant, since the garbage collector may call `close` in any thread.
        self._lock = threading.RLock()
        # A writer thread sends these, because a server that stops reading would block the caller.
        self._outgoing: queue.SimpleQueue[tuple[Any, bytes] | None] = queue.SimpleQueue()
        self._unwritten_count = 0
        self._log: deque[str] = deque(maxlen=5)
        self._log_thread = _start_thread(self._read_stderr, mask)
        _start_thread(self._write_stdin)
        _start_thread(self._watch_process, _start_thread(self._read_stdout))

    @property
    def is_open(self) -> bool:
        """Whether the process is running and its pipes are open."""
        return not self._is_closed and self._process.returncode is None

    def send_request(self, request: Message, timeout: float, schema: Any = None) -> Message:
        """Write `request` and return its response. See `Channel.send_request`."""
        request_id, line = request["id"], encode(request) + b"\n"
        with self._lock:
            if self._is_closed:
                raise NotSentError("has stopped", is_transient=True)
            pending = self._pending_requests[request_id] = _PendingRequest()
            pending.is_sent = self._try_direct_write(line)
            if not pending.is_sent:
                self._enqueue_write((request_id, line))
        while message := self._wait_for_message(request_id, pending, timeout):
            if isinstance(message, Exception):
                raise message
            if "method" not in message:
                return message
            transport.report_progress(message)
        if not pending.is_sent:
            raise NotSentError("has stopped reading", is_transient=True)
        params = {"requestId": request_id}
        self.send_message({"jsonrpc": "2.0", "method": transport.CANCELLED, "params": params})
        raise ResponseLostError("timed out", is_transient=True)

    def _wait_for_message(
        self, request_id: Any, pending: _PendingRequest, timeout: float
    ) -> Message | Exception | None:
        """Return the next message for `pending`, or withdraw it and return None on timeout."""
        while True:
            remaining_seconds = pending.timer_started_at + timeout - time.monotonic()
            if remaining_seconds <= 0 and self._pop_request(request_id):
                return None
            # If the reader has removed the request, its response is queued or is about to be.
            with suppress(queue.Empty):
                return pending.messages.get(timeout=max(remaining_seconds, _MIN_WAIT_SECONDS))

    def send_message(self, message: Message) -> None:
        """Queue `message` for writing."""
        self._enqueue_write((None, encode(message) + b"\n"))

    def get_server_log(self) -> str:
        """Return the last lines of the server's standard error, masked."""
        if not self.is_open:
            self._log_thread.join(_DRAIN_TIMEOUT_SECONDS)
        return " ".join(list(self._log))

    def close(self) -> None:
        """Close the server's input, and stop its process group."""
        self._enqueue_write(None)
        self._process.stop_process_group()

    def _enqueue_write(self, item: tuple[Any, bytes] | None) -> None:
        with self._lock:
            self._unwritten_count += 1
            self._outgoing.put(item)

    def _try_direct_write(self, line: bytes) -> bool:
        """Write `line` from this thread if the pipe takes it atomically, and return True if so."""
        if self._unwritten_count or not hasattr(select, "poll") or len(line) > select.PIPE_BUF:
            return False
        pipe, poller = self._process.stdin.fileno(), select.poll()
        poller.register(pipe, select.POLLOUT)
        try:
            return bool(poller.poll(0) and os.write(pipe, line))
        except BrokenPipeError:
            self._is_closed = True
            raise NotSentError("has stopped", is_transient=True) from None

    def _watch_process(self, reader_thread: threading.Thread) -> None:
        """Close the channel when the process exits, even if a child keeps its output open."""
        self._process.reap_process_group()
        reader_thread.join(_DRAIN_TIMEOUT_SECONDS)
        self._fail_pending_requests()
        self._enqueue_write(None)

    def _pop_request(self, request_id: Any) -> _PendingRequest | None:
        with self._lock:
            return self._pending_requests.pop(request_id, None)

    def _pop_answered_request(self, request_id: Any) -> _PendingRequest | None:
        """Remove an answered request, and restart the timeouts of those that were behind it.

        A server that handles one request at a time only now reads the next from the pipe. Later
        requests restart no timeout, so steady traffic can't keep a hung call alive.
        """
        with self._lock:
            if request_id not in self._pending_requests:
                return None
            now = time.monotonic()
            for other_id in reversed(self._pending_requests):
                if other_id == request_id:
                    break
                self._pending_requests[other_id].timer_started_at = now
            return self._pending_requests.pop(request_id)

    def _fail_pending_requests(self) -> None:
        with self._lock:
            self._is_closed, unanswered, self._pending_requests = True, self._pending_requests, {}
        for pending in unanswered.values():
            error_type = ResponseLostError if pending.is_sent else NotSentError
            pending.messages.put(error_type("stopped without responding", is_transient=True))

    def _write_stdin(self) -> None:
        with suppress(OSError), self._process.stdin as stream:
            for request_id, line in iter(self._outgoing.get, None):
                with self._lock:
                    # The request may have timed out, and been reported as not sent.
                    if pending := self._pending_requests.get(request_id):
                        pending.is_sent, pending.timer_started_at = True, time.monotonic()
                if pending or request_id is None:
                    stream.write(line)
                    stream.flush()
                with self._lock:
                    self._unwritten_count -= 1
                    if pending:
                        # The write blocks while the pipe is full.
                        pending.timer_started_at = time.monotonic()
            return
        self._fail_pending_requests()

    def _read_stdout(self) -> None:
        try:
            with self._process.stdout as stream:
                for line, is_complete in read_lines(stream, self._max_response_bytes):
                    self._dispatch_line(line, is_complete)
        finally:
            self._fail_pending_requests()

    def _dispatch_line(self, line: bytes, is_complete: bool) -> None:
        try:
            message = loads(line) if is_complete else None
        except ValueError:
            message = None
        if not isinstance(message, dict):
            # A line without a pending request's id is stray output, and is ignored.
            if pending := self._pop_answered_request(transport.extract_request_id(line)):
                too_long = f"is over the limit of {self._max_response_bytes:,} bytes"
                fault = "is not valid JSON" if is_complete else too_long
                pending.messages.put(ResponseLostError(f"sent a response that {fault}"))
        elif "method" not in message:
            if pending := self._pop_answered_request(str(message.get("id"))):
                pending.messages.put(message)
        elif "id" in message:
            if self._unwritten_count < _MAX_QUEUED_MESSAGES:
                self.send_message(transport.build_client_reply(message))
        elif message["method"] == transport.TOOLS_CHANGED:
            self.tools_changed = True
        elif isinstance(params := message.get("params"), dict):
            pending = self._pending_requests.get(str(params.get("progressToken")))
            if pending and pending.messages.qsize() < _MAX_QUEUED_MESSAGES:
                pending.messages.put(message)

    def _read_stderr(self, mask: Callable[[str], str]) -> None:
        with self._process.stderr as stream:
            for line, is_complete in read_lines(stream, _MAX_LOG_LINE_BYTES):
                # Truncation could leave part of a credential, which `mask` would not match.
                text = "[a long line]"
                if is_complete:
                    text = mask(line.decode(errors="replace").strip())
                self._log.append(text[:300])
                logging.getLogger("handrail.mcp").info("%s", escape_line(text))


class _ServerProcess(subprocess.Popen[bytes]):
    """Runs `command` in `cwd` with exactly `env`. Raises NotSentError if it can't be started."""

    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def __init__(self, command: list[str], env: dict[str, str], cwd: Path) -> None:
        name = command[0]
        program = str(cwd / name) if os.path.dirname(name) else name
        executable = shutil.which(program, path=env.get("PATH")) or shutil.which(program)
        if not cwd.is_dir():
            raise _build_start_error("its `cwd` is not a directory")
        if executable is None:
            advice = "Give its full path in `command`"
            raise _build_start_error(f"its program was not found, or can't be run. {advice}")
        try:
            super().__init__(
                [os.path.abspath(executable), *command[1:]],
                env=env,
                cwd=cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Ctrl-C in a terminal must not interrupt the server during a write.
                start_new_session=True,
            )
        except OSError as error:
            raise _build_start_error(error.strerror) from None
        self._group_exited = threading.Event()

    def reap_process_group(self) -> None:
        """Wait for the process to exit, then terminate the rest of its process group."""
        self.wait()
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        has_children = self._signal_process_group(signal.SIGTERM)
        while has_children and time.monotonic() < deadline:
            time.sleep(0.01)
            has_children = self._signal_process_group(0)
        if has_children:
            self._kill_process_group()
        self._group_exited.set()

    def stop_process_group(self) -> None:
        """Wait for the process to exit after its input closes, then send SIGTERM and SIGKILL."""
        if not self._group_exited.wait(EXIT_TIMEOUT_SECONDS):
            self._signal_process_group(signal.SIGTERM)
        if not self._group_exited.wait(EXIT_TIMEOUT_SECONDS):
            self._kill_process_group()
            self._group_exited.wait(EXIT_TIMEOUT_SECONDS)

    def _kill_process_group(self) -> None:
        if sys.platform == "win32":
            self.kill()
        else:
            self._signal_process_group(signal.SIGKILL)

    def _signal_process_group(self, signal_number: int) -> bool:
        """Send `signal_number` to the process group. Return whether the group still exists."""
        if sys.platform == "win32":
            return False
        try:
            os.killpg(self.pid, signal_number)
        except (ProcessLookupError, PermissionError):
            return False
        return True


def _build_start_error(cause: str | None) -> NotSentError:
    return NotSentError(f"could not be started: {cause}", is_transient=True)


def _start_thread(target: Callable[..., None], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="handrail-mcp", daemon=True)
    thread.start()
    return thread

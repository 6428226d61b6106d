"""Handles the requests on standard input concurrently, with bounded count and size.

The thread that reads a request also handles it, and another thread becomes the reader (the
leader/followers pattern). This avoids the latency of waking a worker.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from handrail.mcp.pipes import ProtocolPipes

# At either limit, reading pauses until a request completes.
MAX_IN_FLIGHT = 256
MAX_BYTES_IN_FLIGHT = 16 * 1024 * 1024
_SIGNAL_POLL_SECONDS = 0.2


@dataclass(eq=False)
class Request:
    """A client's request in flight: its `id`, its raw `line` and the `handler` that responds."""

    pipes: ProtocolPipes
    id: Any
    line: bytes
    handler: Callable[["Request"], None]
    is_cancelled: bool = False
    # Ends the wait for a held call. A running call still completes and is recorded.
    wait_interrupted: threading.Event = field(default_factory=threading.Event)

    def send_message(self, **fields: Any) -> None:
        """Write a JSON-RPC message with `fields`, unless the request was cancelled."""
        if not self.is_cancelled:
            self.pipes.send_message(**fields)


class RequestPool:
    """Passes the lines of `pipes` to `parse_line` in order, and runs the requests it returns."""

    def __init__(self, pipes: ProtocolPipes, parse_line: Callable[[bytes], Request | None]) -> None:
        self._lines = iter(pipes)
        self._parse_line = parse_line
        self._in_flight: set[Request] = set()
        self._idle_thread_count = 0
        self._stopped = threading.Event()
        self._read_lock = threading.Lock()
        self._condition = threading.Condition()

    def serve_requests(self) -> None:
        """Block until the input ends."""
        self._add_thread()
        try:
            # Poll, because a signal delivered to another thread does not wake the main thread.
            while not self._stopped.wait(_SIGNAL_POLL_SECONDS):
                pass
        finally:
            self._stopped.set()

    def cancel_request(self, request_id: Any) -> None:
        """Suppress the response to `request_id`, and end its wait for a held call."""
        with self._condition:
            for request in self._in_flight:
                if request.id == request_id:
                    request.is_cancelled = True
                    request.wait_interrupted.set()

    def interrupt_waits(self) -> None:
        """Make all requests in flight stop waiting for held calls."""
        with self._condition:
            for request in self._in_flight:
                request.wait_interrupted.set()

    def wait_for_responses(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the requests that are not cancelled to complete."""
        with self._condition:
            self._condition.wait_for(lambda: all(r.is_cancelled for r in self._in_flight), timeout)

    def _add_thread(self) -> None:
        self._idle_thread_count += 1
        threading.Thread(target=self._run_worker, name="handrail-request", daemon=True).start()

    def _run_worker(self) -> None:
        try:
            while request := self._read_request():
                try:
                    request.handler(request)
                finally:
                    with self._condition:
                        self._in_flight.remove(request)
                        self._idle_thread_count += 1
                        self._condition.notify_all()
                del request
        finally:
            self._stopped.set()

    def _read_request(self) -> Request | None:
        with self._read_lock:
            with self._condition:
                self._condition.wait_for(self._has_capacity)
            for line in self._lines:
                if self._stopped.is_set():
                    break
                if request := self._parse_line(line):
                    with self._condition:
                        self._in_flight.add(request)
                        self._idle_thread_count -= 1
                        if not self._idle_thread_count:
                            self._add_thread()
                    return request
        return None

    def _has_capacity(self) -> bool:
        size = sum(len(request.line) for request in self._in_flight)
        return len(self._in_flight) < MAX_IN_FLIGHT and size < MAX_BYTES_IN_FLIGHT

"""Reserves this process's standard input and output for MCP messages."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from handrail.exact_json import encode
from handrail.executors.mcp.transport import extract_request_id, read_lines

MAX_MESSAGE_BYTES = 4 * 1024 * 1024
PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR = -32700, -32600, -32603
# An exact repeat would return the outcome, but would run a `repeatable` write twice.
UNKNOWN_OUTCOME_ADVICE = (
    "The call may or may not have been made. Don't repeat a write: tell the user."
)


class ProtocolPipes:
    """Takes over standard input and output. Iterating over it yields the client's lines.

    From then on, other code and child processes print to standard error and read no input.
    """

    def __init__(self) -> None:
        sys.stdout.flush()
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        with open(os.devnull, "rb") as null_device:
            os.dup2(null_device.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._write_lock = threading.Lock()

    def __iter__(self) -> Iterator[bytes]:
        for line, is_complete in read_lines(self._input, MAX_MESSAGE_BYTES):
            if is_complete:
                yield line
            else:
                message = f"A message can have at most {MAX_MESSAGE_BYTES:,} bytes."
                self.send_error(extract_request_id(line), INVALID_REQUEST, message)

    def send_message(self, **fields: Any) -> None:
        """Write a JSON-RPC message with `fields`."""
        line = encode({"jsonrpc": "2.0", **fields}) + b"\n"
        # A client that has exited also closes the input, which stops the server.
        with self._write_lock, suppress(BrokenPipeError):
            self._output.write(line)
            self._output.flush()

    def send_error(self, request_id: Any, code: int, message: str) -> None:
        """Write a JSON-RPC error with `code` and `message` for `request_id`."""
        self.send_message(id=request_id, error={"code": code, "message": message})

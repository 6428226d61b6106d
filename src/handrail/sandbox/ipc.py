"""The protocol between the host and a sandbox: length-prefixed JSON objects."""

import json
import socket
import struct
from typing import Any

Message = dict[str, Any]

MAX_MESSAGE_BYTES = 2 * 1024 * 1024
# JSON needs at most 12 bytes for a character, so text of this length always fits in a message.
MAX_TEXT_CHARS = 150_000
_HEADER = struct.Struct("!I")


class ProtocolError(Exception):
    """The peer sent an invalid message."""


class Decoder:
    """Reassembles one message from untrusted bytes. The peers alternate, so more is an error."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Message | None:
        """Add `data` and return the message once complete. Raises ProtocolError if invalid."""
        self._buffer += data
        if len(self._buffer) < _HEADER.size:
            return None
        (length,) = _HEADER.unpack_from(self._buffer)
        remaining_bytes = _HEADER.size + length - len(self._buffer)
        if length > MAX_MESSAGE_BYTES or remaining_bytes < 0:
            raise ProtocolError("a message that is too long")
        if remaining_bytes:
            return None
        try:
            message = json.loads(self._buffer[_HEADER.size :].decode())
        except (ValueError, RecursionError):
            raise ProtocolError("a message that is not JSON") from None
        if not isinstance(message, dict):
            raise ProtocolError("a message that is not an object")
        return message


def encode_message(message: Message) -> bytes:
    """Return `message` as JSON with a length prefix."""
    body = json.dumps(message).encode()
    return _HEADER.pack(len(body)) + body


def send_message(channel: socket.socket, message: Message) -> None:
    """Write `message` to `channel`. Raises ConnectionError if the peer has closed it."""
    # Without MSG_NOSIGNAL, a dead peer would kill a host that doesn't ignore SIGPIPE.
    channel.sendall(encode_message(message), socket.MSG_NOSIGNAL)


def receive_message(channel: socket.socket) -> Message:
    """Return the next message on `channel`. Raises ConnectionError if the peer has closed it."""
    decoder = Decoder()
    while data := channel.recv(65536):
        if (message := decoder.feed(data)) is not None:
            return message
    raise ConnectionResetError("the peer closed the channel")


def parse_reply(reply: Message, cell_number: int) -> str | None:
    """Return the error, if any, in the `reply` to `cell_number`. Raises ProtocolError."""
    if reply.keys() != {"cell", "error"} or not isinstance(reply["error"], str | None):
        raise ProtocolError("a reply with invalid fields")
    if type(reply["cell"]) is not int or reply["cell"] != cell_number:
        raise ProtocolError("a reply to another cell")
    error: str | None = reply["error"]
    return error

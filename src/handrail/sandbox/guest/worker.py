"""A child of the fork server: waits as a spare, confines itself, then runs cells."""

import os
import select
import socket
import sys
import tempfile
from contextlib import suppress

import numpy as np

from handrail.sandbox import ipc
from handrail.sandbox.guest import patches, preload
from handrail.sandbox.guest.interpreter import Interpreter
from handrail.sandbox.guest.isolation import privileges
from handrail.sandbox.guest.isolation.jail import Jail
from handrail.sandbox.guest.precheck import ALLOWED_IMPORTS
from handrail.sandbox.settings import Limits

_PERMISSION_HINT = " Even under root, a sandbox reads only what a file's permissions allow."


def main(jail: Jail, channel_fd: int, output_fd: int) -> None:
    """Enter `jail`, then run the cells that arrive on `channel_fd`, printing to `output_fd`."""
    channel = privileges.close_inherited_descriptors(channel_fd, output_fd)
    channel.setblocking(True)
    with suppress(ConnectionError):
        ipc.send_message(channel, {"pid": os.getpid()})
        interpreter = _enter_jail(jail, channel)
        while interpreter:
            request = ipc.receive_message(channel)
            error = interpreter.run_cell(request["cell"], request["code"])
            ipc.send_message(channel, {"cell": request["cell"], "error": error})


def _enter_jail(jail: Jail, channel: socket.socket) -> Interpreter | None:
    """Confine this process and report the outcome to the host. Return None on failure."""
    try:
        try:
            jail.prepare_process()
            _reset_inherited_state()
            _prefault_while_idle(channel)
        finally:
            config = ipc.receive_message(channel)  # the peers alternate, even to report an error
        limits = Limits(**config["limits"])
        if not jail.walls.sufficient:
            raise OSError(f"{jail.walls} is not enough to contain code")
        jail.confine_process(config["inputs"], limits)
        for name in config["inputs"]:
            open(name, "rb").close()  # report an unreadable input now, not in a cell
    except OSError as error:
        hint = _PERMISSION_HINT if isinstance(error, PermissionError) else ""
        ipc.send_message(channel, {"error": f"{error}.{hint}"})
        return None

    patches.apply_limits(limits)
    allowed_imports = {*ALLOWED_IMPORTS, *config["allow_imports"]} if config["screen"] else None
    interpreter = Interpreter(allowed_imports, limits)
    ipc.send_message(channel, {})
    return interpreter


def _prefault_while_idle(channel: socket.socket) -> None:
    for step in preload.PREFAULT_STEPS:
        if not select.select([channel], [], [], 0)[0]:
            step()


def _reset_inherited_state() -> None:
    np.random.seed()  # `random` reseeds itself after a fork
    tempfile.tempdir = None
    sys.dont_write_bytecode = True
